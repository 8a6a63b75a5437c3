"""Linking product catalogues with and without labels, beside Splink and dedupe, and the cost of fields."""

import json
import re
import subprocess
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from matching import spliced_texts
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

Links = set[tuple[int, int]]  # of row numbers, from 1
SEEDS = 3  # of the samples to label


@dataclass(frozen=True)
class Task:
    folder: Path
    links: Links
    fields: list[str]

    @classmethod
    def write(cls, folder: Path, tables: list[pd.DataFrame], are_linked: set[tuple]) -> "Task":
        """Write the tables shuffled and without their index, whose values `are_linked` pairs up."""
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        for side, table in enumerate(tables):
            shuffled = table.sample(frac=1, random_state=side)
            shuffled.to_csv(folder / f"table-{side}.csv", index=False)
            rows.append({key: row for row, key in enumerate(shuffled.index, 1)})
        links = {(rows[0][a], rows[-1][b]) for a, b in are_linked if a in rows[0] and b in rows[-1]}
        if len(tables) == 1:
            links = {(min(link), max(link)) for link in links}
        (folder / "links.json").write_text(json.dumps(sorted(links)))
        return cls(folder, links, [word for name in tables[0].columns[1:] for word in ("--field", name)])

    def match(self, *options: object, out: str = "found.csv") -> pd.DataFrame:
        tables = sorted(self.folder.glob("table-*.csv"))
        common = "--text", "title", *self.fields, "--artifacts", self.folder.parent, "--overwrite"
        embedpipe("match", *tables, *common, *options, "--out", self.folder / out)
        return pd.read_csv(self.folder / out, dtype=str, keep_default_na=False).astype(
            {"left_id": int, "right_id": int, "score": float}
        )

    def peer(self, python: str, name: str) -> pd.DataFrame:
        script = Path(__file__).with_name("linking_peers.py")
        subprocess.run([python, script, name, self.folder], check=True, capture_output=True)
        return pd.read_csv(self.folder / f"{name}.csv")

    def is_link(self, found: pd.DataFrame) -> np.ndarray:
        return np.array([pair in self.links for pair in zip(found.left_id, found.right_id, strict=True)])

    def f1(self, found: pd.DataFrame) -> float:
        return 2 * self.is_link(found).sum() / (len(found) + len(self.links))

    def best_f1(self, found: pd.DataFrame) -> float:
        """At the best threshold in hindsight."""
        found = found.sort_values("score", ascending=False)
        f1 = 2 * self.is_link(found).cumsum() / (np.arange(1, len(found) + 1) + len(self.links))
        return f1[~found.score.duplicated(keep="last")].max()


def abt_buy(data: Path) -> tuple[pd.DataFrame, pd.DataFrame, set[tuple]]:
    abt, buy = (
        pd.read_csv(data / f"abt_buy/AbtBuy_{shop}.csv", dtype=str).rename(
            lambda row, shop=shop: f"{shop} {row}"
        )
        for shop in ("Abt", "Buy")
    )
    links = abt.reset_index().merge(buy.reset_index(), on="unique_id")
    are_linked = set(zip(links.index_x, links.index_y, strict=True))
    return abt.drop(columns="unique_id"), buy.drop(columns="unique_id"), are_linked


def amazon_google(data: Path) -> tuple[pd.DataFrame, pd.DataFrame, set[tuple]]:
    """The distinct records of all the labelled pairs. A pair that has no label counts as no match."""
    files = sorted((data / "amazon_google").glob("*.txt"))
    pairs = [line.split("\t") for file in files for line in file.read_text().splitlines()]
    amazon, google = (
        pd.DataFrame.from_dict(
            {
                pair[side]: [cell.strip() for cell in re.split(r"COL \w+ VAL", pair[side])[1:]]
                for pair in pairs
            },
            orient="index",
            columns=["title", "manufacturer", "price"],
        )
        for side in (0, 1)
    )
    return amazon, google, {(a, b) for a, b, label in pairs if label == "1"}


def two_table_tasks(data: Path, work: Path) -> dict[str, Task]:
    abt, buy, abt_links = abt_buy(data)
    amazon, google, amazon_links = amazon_google(data)
    tables = {
        "Abt-Buy": ([abt, buy], abt_links),
        "Abt against a quarter of Buy": ([abt, buy.sample(frac=0.25, random_state=0)], abt_links),
        "Amazon-Google": ([amazon, google], amazon_links),
        "Google-Amazon": ([google, amazon], {(b, a) for a, b in amazon_links}),
    }
    return {name: Task.write(work / name.replace(" ", "-"), *task) for name, task in tables.items()}


def best_first(found: pd.DataFrame) -> pd.DataFrame:
    """One partner for each row, chosen greedily as the peers' own one-to-one functions do."""
    taken, kept = set(), []
    for pair in found.sort_values("score", ascending=False).itertuples():
        if taken.isdisjoint(rows := {("left", pair.left_id), ("right", pair.right_id)}):
            taken |= rows
            kept.append(pair.Index)
    return found.loc[kept]


def figures(*values: float) -> list[str]:
    return [f"{value:.3f}".removeprefix("0") for value in values]


def no_labels(data: Path, work: Path, peers: str | None) -> None:
    table = []
    for name, task in two_table_tasks(data, work).items():
        splink = task.peer(peers, "splink") if peers else None
        for options in ["--one-to-one"], []:
            scores = [
                task.f1(task.match(*options, "--threshold", "auto")),
                task.best_f1(task.match(*options)),
            ]
            if splink is not None:
                found = best_first(splink) if options else splink
                scores += [task.f1(found[found.score >= 0.5]), task.best_f1(found)]
            table.append([name, "yes" if options else "no", *figures(*scores)])
    header = ["Tables", "One to one", "auto", "Best threshold", "Splink at .5", "Splink's best threshold"]
    print_table(header[: len(table[0])], table)


def labelled_loop(task: Task, seed: int) -> tuple[list[object], list[object]]:
    """Two rounds of 150 labels, given from the true links. Return the options that use them."""
    model: list[object] = []
    files = []
    for number in 1, 2:
        labelled = [word for file in files for word in ("--labelled", file)]
        sample = task.match(*model, *labelled, "--sample", 150, "--seed", seed, out="sample.csv")
        files.append(task.folder / f"round-{number}.csv")
        sample.assign(label=task.is_link(sample).astype(int)).to_csv(files[-1], index=False)
        model = ["--model", task.folder / "model"]
        columns = "--pair", "left_text", "right_text", *task.fields, "--label", "label"
        embedpipe(
            "train", *files, *columns, "--artifacts", task.folder.parent, "--overwrite", "--out", model[1]
        )
    return model, [word for file in files for word in ("--labelled", file)]


def labels(data: Path, work: Path, peers: str | None) -> None:
    tasks, table = two_table_tasks(data, work), []
    for name in "Abt-Buy", "Amazon-Google":
        task = tasks[name]
        runs = []
        for seed in range(SEEDS):
            model, labelled = labelled_loop(task, seed)
            runs.append(
                [
                    [
                        task.f1(task.match(*model, *some, *options, "--threshold", "auto"))
                        for some in (labelled, [])
                    ]
                    for options in (["--one-to-one"], [])
                ]
            )
        dedupe = task.peer(peers, "dedupe") if peers else None
        for is_one_to_one, scores in zip((True, False), np.transpose(runs, (1, 2, 0)), strict=True):
            row = ["{} ({} to {})".format(*figures(each.mean(), each.min(), each.max())) for each in scores]
            if dedupe is not None:
                found = best_first(dedupe) if is_one_to_one else dedupe
                row += figures(task.f1(found[found.score >= 0.5]), task.best_f1(found))
            table.append([name, "yes" if is_one_to_one else "no", *row])
    header = [
        "Tables",
        "One to one",
        "Model and labels",
        "Model alone",
        "dedupe at .5",
        "dedupe's best threshold",
    ]
    print_table(header[: len(table[0])], table)


def one_file(data: Path, work: Path, peers: str | None) -> None:
    abt, buy, are_linked = abt_buy(data)
    task = Task.write(work / "one-file", [pd.concat([abt, buy])], are_linked)
    groups_file = task.folder / "groups.csv"

    def pairwise_f1(groups: np.ndarray) -> float:
        members = pd.Series(np.arange(1, len(groups) + 1)).groupby(groups)
        pairs = [pair for _, rows in members for pair in combinations(rows, 2)]
        return task.f1(pd.DataFrame(pairs, columns=["left_id", "right_id"]))

    scores = {}
    for name, options in ("embedpipe", []), ("embedpipe, one to one", ["--one-to-one"]):
        task.match("--groups", groups_file, *options)
        scores[name] = pairwise_f1(pd.read_csv(groups_file).group.to_numpy())
    if peers:
        found = task.peer(peers, "splink")
        scores["Splink, best threshold"] = max(
            pairwise_f1(connected(found[found.score >= threshold], len(abt) + len(buy)))
            for threshold in found.score.nlargest(3000).iloc[::50]
        )
        scores["dedupe, 300 labels"] = pairwise_f1(connected(task.peer(peers, "dedupe"), len(abt) + len(buy)))
    print_table(list(scores), [figures(*scores.values())])


def connected(pairs: pd.DataFrame, rows: int) -> np.ndarray:
    """The connected components, which is how Splink forms its clusters."""
    graph = csr_array((np.ones(len(pairs)), (pairs.left_id - 1, pairs.right_id - 1)), shape=(rows, rows))
    return connected_components(graph, directed=False)[1]


def cost(data: Path, work: Path, peers: str | None) -> None:
    """Made-up records. Of each table's 100,000, 60,000 are in the other too, with a word less and noise."""
    random = np.random.default_rng(0)
    count = 140_000
    records = pd.DataFrame(
        {
            "title": spliced_texts(data, work / "texts", count),
            "price": random.lognormal(4, 1, count).round(2),
            "date": (np.datetime64("2015-01-01") + random.integers(3650, size=count)).astype(str),
            "phone": [f"{number:_}".replace("_", "-") for number in random.integers(2e8, 1e9, size=count)],
            "city": [
                f"Town {chr(65 + rank % 26)}{'abcdefghij'[rank // 26 % 10]}"
                for rank in random.zipf(1.3, count)
            ],
        }
    )
    left, right = records[:100_000], records[-100_000:].copy()
    right["title"] = [title.rpartition(" ")[0] or title for title in right.title]
    right["price"] = (right.price * random.normal(1, 0.05, len(right))).round(2)
    right = right.mask((random.random(right.shape) < 0.2) & (right.columns != "title"))
    task = Task.write(work / "large", [left, right], {(key, key) for key in records.index})

    tables = sorted(task.folder.glob("table-*.csv"))
    common = "--text", "title", "--artifacts", work, "--overwrite", "--out", task.folder / "found.parquet"
    for file in tables:  # with cached vectors, the fields are a larger share of the time
        embedpipe("encode", file, *common)
    runs = {
        "Texts alone": [],
        "Four fields, every candidate": task.fields,
        "Four fields, one to one, auto": [*task.fields, "--one-to-one", "--threshold", "auto"],
    }
    table, first = [], None
    for name, options in runs.items():
        done = embedpipe("match", *tables, *common, *options)
        first = first or done
        ratios = (f"{done[key] / first[key]:.2f}" for key in ("wall", "megabytes"))
        table.append([name, f"{done['wall']:.0f}", next(ratios), f"{done['megabytes']:,.0f}", next(ratios)])
    print_table(["Run", "Seconds", "Over the first", "Peak MB", "Over the first"], table)
    print("F1 of the last run:", *figures(task.f1(pd.read_parquet(task.folder / "found.parquet"))))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (no_labels, labels, one_file, cost)}
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has splink and dedupe")
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given.data, given.work, given.peers)
    print_machine()
