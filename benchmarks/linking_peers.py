"""Splink and dedupe on a task of linking.py: `linking_peers.py NAME FOLDER`, in their own environment.

Each writes `NAME.csv` into the folder, with the columns `left_id`, `right_id` and `score`.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import pandas as pd

LABELS = 300
RARE = 40  # records; Splink blocks on the words that no more than these have


def read(folder: Path) -> list[pd.DataFrame]:
    """Both tools ask for clean input: lower case, no punctuation, numeric prices and real nulls."""
    tables = [pd.read_csv(file, dtype=str) for file in sorted(folder.glob("table-*.csv"))]
    for table in tables:
        for name in table.columns.drop("price"):
            words = table[name].str.lower().str.replace("[-/]", "", regex=True).str.findall(r"\w+")
            table[name] = words.str.join(" ").replace("", None)
        prices = table.price.str.replace("[$,]", "", regex=True).astype(float)
        table["price"] = prices.where(prices > 0)
        table.index += 1
    return tables


def splink(folder: Path) -> pd.DataFrame:
    """Its guide asks for several short columns, not a bag of words, so a brand and a code are cut out."""
    import splink.comparison_level_library as levels
    import splink.comparison_library as comparisons
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    tables = read(folder)
    counts = Counter(word for table in tables for title in table.title for word in set(title.split()))
    for table in tables:
        words = table.title.str.split().map(lambda words: list(dict.fromkeys(words)))
        table["unique_id"] = table.index
        table["words"] = words
        table["rare_words"] = words.map(lambda words: [word for word in words if counts[word] <= RARE])
        table["brand"] = words.str[0]
        codes = words.map(lambda words: [word for word in words if re.match(r"(?=.*\d)\w{4}", word)])
        table["code"] = codes.map(lambda codes: max(codes, key=len, default=None))
    prices = [levels.PercentageDifferenceLevel("price", share) for share in (0.05, 0.2, 0.5)]
    settings = SettingsCreator(
        link_type="link_only" if len(tables) == 2 else "dedupe_only",
        comparisons=[
            comparisons.ArrayIntersectAtSizes("words", [7, 5, 4, 3, 2]),
            comparisons.ExactMatch("brand").configure(term_frequency_adjustments=True),
            comparisons.JaroWinklerAtThresholds("code", [0.95, 0.88]).configure(
                term_frequency_adjustments=True
            ),
            comparisons.CustomComparison([levels.NullLevel("price"), *prices, levels.ElseLevel()], "price"),
        ],
        blocking_rules_to_generate_predictions=[
            block_on("brand"),
            block_on("code"),
            block_on("rare_words", arrays_to_explode=["rare_words"]),
        ],
    )
    database = DuckDBAPI()
    named = zip(tables, ("table_0", "table_1"), strict=False)
    linker = Linker([database.register(table, dataset_display_name=name) for table, name in named], settings)
    sure = [block_on("title"), block_on("brand", "code")]
    linker.training.estimate_probability_two_random_records_match(sure, recall=0.5)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e7)
    for column in "code", "brand":
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(column))
    found = linker.inference.predict().as_duckdbpyrelation().df()
    return pd.DataFrame(
        {"left_id": found.unique_id_l, "right_id": found.unique_id_r, "score": found.match_probability}
    )


def dedupe(folder: Path) -> pd.DataFrame:
    """It needs labels, and chooses the pairs to label by its own active learning."""
    import dedupe
    from dedupe import variables

    tables = read(folder)
    truth = set(map(tuple, json.loads((folder / "links.json").read_text())))
    corpora = {name: list(pd.concat(tables)[name].dropna()) for name in tables[0].columns.drop("price")}
    fields = [variables.String("title"), variables.Price("price", has_missing=True)]
    fields += [variables.Text(name, corpus, has_missing=name != "title") for name, corpus in corpora.items()]
    data = [
        {f"{side}-{row}": record | {"row": row} for row, record in rows.to_dict("index").items()}
        for side, rows in enumerate(table.astype(object).where(table.notna(), None) for table in tables)
    ]
    linker = dedupe.RecordLink(fields, num_cores=0) if len(data) == 2 else dedupe.Dedupe(fields, num_cores=0)
    linker.prepare_training(*data)
    for _ in range(LABELS):
        pair = linker.uncertain_pairs()[0]
        rows = tuple(record["row"] for record in pair)
        is_match = (rows if len(data) == 2 else tuple(sorted(rows))) in truth
        linker.mark_pairs({"match": [pair] * is_match, "distinct": [pair] * (not is_match)})
    linker.train()
    if len(data) == 2:
        found = linker.join(*data, threshold=0, constraint="many-to-many")
    else:
        clusters = [records for records, _ in linker.partition(data[0])]
        found = [((a, b), 1) for records in clusters for a in records for b in records if a < b]
    rows = [[*(int(key.partition("-")[2]) for key in keys), score] for keys, score in found]
    return pd.DataFrame(rows, columns=["left_id", "right_id", "score"])


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    {"splink": splink, "dedupe": dedupe}[name](folder).to_csv(folder / f"{name}.csv", index=False)
