"""Label columns as labelling tools and libraries write them."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes, embedpipe, labelled_rows, read_csv, write_csv

from embedpipe import InputError, TextClassifier
from embedpipe.config.task import Task
from embedpipe.pipeline.task_files import open_task_tables, read_task
from embedpipe.reporting import Reporter

NAMES = ["bug", "log in", "ui"]
LINEAR = "--set", 'tasks.label.heads=["linear"]', "--threads", "1"


def saved(name, columns):
    """With a column of texts. A frame of objects leaves each cell's type to the format."""
    count = len(next(iter(columns.values())))
    frame = pd.DataFrame({"text": [f"text {n}" for n in range(count)], **columns}, dtype=object)
    match name.rpartition(".")[2]:
        case "parquet":
            pq.write_table(pa.table(frame.to_dict("list")), name)
        case "jsonl" | "json" as ending:
            frame.to_json(name, orient="records", lines=ending == "jsonl")
        case "xlsx":
            frame.to_excel(name, index=False, engine="openpyxl")
        case ending:
            frame.to_csv(name, index=False, sep={"tsv": "\t", "ssv": ";"}.get(ending, ","))
    return Path(name)


def read_files(paths, **keys):
    task = Task.model_validate({"train": "train", "text": "text", "label": "label"} | keys)
    return read_task(task, open_task_tables(task, paths, Reporter()), Reporter())


def read(cells, ending="csv", label="label", **keys):
    """The kind, and the labels of each row that is used."""
    rows = read_files({"train": saved(f"train.{ending}", {label: cells})}, label=label, **keys)
    return rows.reader.kind, labels_of(rows.train)


def labels_of(rows):
    return [sorted(filter(None, label.split("\n"))) for label in rows.labels]


def flags(labels):
    return [int(name in labels) for name in NAMES]


STRUCTURES = {
    "list": list,
    "vector": flags,
    "vector of floats": lambda labels: list(map(float, flags(labels))),
    "vector of booleans": lambda labels: list(map(bool, flags(labels))),
    "spacy": lambda labels: dict(zip(NAMES, map(float, flags(labels)), strict=True)),
    "spacy's examples": lambda labels: {"cats": {name: name in labels for name in NAMES}},
    "label studio": lambda labels: {"choices": labels},
    "label studio's taxonomy": lambda labels: [{"taxonomy": [[label] for label in labels]}],
    "codes": lambda labels: list(map(NAMES.index, labels)),
}
PRINTED = {
    "label studio": lambda labels: labels[0] if len(labels) == 1 else json.dumps({"choices": labels}),
    "numpy": lambda labels: str(np.array(labels)),
    "numpy's repr": lambda labels: repr(np.array(labels, object)),
    "numpy's scalars": lambda labels: str(list(np.array(labels))),
    "numpy's vector": lambda labels: str(np.array(flags(labels), float)),
    "tuple": lambda labels: str(tuple(labels)),
    "set": lambda labels: str(set(labels)),
    "spark": lambda labels: f"[{', '.join(labels)}]",
    "postgres": lambda labels: "{" + ",".join(f'"{x}"' if " " in x else x for x in labels) + "}",
    "r": lambda labels: f"c({json.dumps(labels)[1:-1]})" if labels else "character(0)",
    "r's codes": lambda labels: f"c({str(list(map(NAMES.index, labels)))[1:-1]})" if labels else "",
    "scala": lambda labels: f"WrappedArray({', '.join(labels)})",
    "flags with commas": lambda labels: ",".join(map(str, flags(labels))),
    "flags with spaces": lambda labels: " ".join(map(str, flags(labels))),
    "codes with spaces": lambda labels: " ".join(str(NAMES.index(label)) for label in labels),
    **{f"separated by {mark!r}": mark.join for mark in ("|", ";", ", ", "\n", "#")},
}
label_sets = st.lists(st.sets(st.sampled_from(NAMES)).map(sorted), max_size=8).map(
    lambda more: [["bug"], ["log in", "ui"], ["ui"], ["bug", "log in"], *more]
)


@pytest.mark.parametrize("form", STRUCTURES)
@given(rows=label_sets, ending=st.sampled_from(["csv", "tsv", "jsonl", "json", "parquet"]))
def test_lists_vectors_and_objects_read_the_same_in_every_format(form, rows, ending):
    assert read(list(map(STRUCTURES[form], rows)), ending, classes=NAMES) == ("multilabel", rows)


@pytest.mark.parametrize("form", PRINTED)
@given(rows=label_sets, ending=st.sampled_from(["csv", "ssv", "jsonl", "parquet"]))
def test_printed_labels_read_the_same_in_every_format(form, rows, ending):
    cells = list(map(PRINTED[form], rows))
    assert read(cells, ending, kind="multilabel", classes=NAMES) == ("multilabel", rows)


@pytest.mark.parametrize("form", STRUCTURES)
def test_one_label_in_each_structure_is_a_class(form):
    rows = [[name] for name in NAMES]
    assert read(list(map(STRUCTURES[form], rows)), "jsonl", classes=NAMES) == ("classify", rows)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["[bug]|[ui]", "[bug]", "[]"], "multilabel", [["[bug]", "[ui]"], ["[bug]"], []]),
        (["C#", "F#|C#", "#news"], "multilabel", [["C#"], ["C#", "F#"], ["#news"]]),
        (["C#, go", "go", "C#"], "multilabel", [["C#", "go"], ["go"], ["C#"]]),
        (["a, b|c", "c"], "multilabel", [["a, b", "c"], ["c"]]),
        (["a|b", "a, b", "b;a"], "multilabel", [["a", "b"]] * 3),
        (["[0, 1]", "[1]", "[0]"], "auto", [["0", "1"], ["1"], ["0"]]),
        (["[1, 0]", "[-1, -1]", "", "[1, 1]"], "auto", [["0"], ["0", "1"]]),
        (['{"a": 1, "b": 0}', "{}", "nan", '{"a": null, "b": 1}'], "auto", [["a"], ["b"]]),
        (['{"a": "1.0", "b": "0.0"}', '{"a": " yes", "b": "1,0"}'], "auto", [["a"], ["a", "b"]]),
        (['["a"]', "[]", "[null]", "nan", "['it\\'s']", "N/A"], "auto", [["a"], ["it's"], ["N/A"]]),
        (["None", "N/A", "NA", "#N/A", "#REF!"], "auto", [["None"], ["N/A"], ["NA"]]),
        (["[deleted]", "(none)", "(1) low", "(don't know)"], "auto", None),
        (["[0, 10]", "(10, 20]"], "auto", None),
        (["[bug, ui]", "[ui]", "bug"], "auto", [["bug", "ui"], ["ui"], ["bug"]]),
        (["c(1, 3)", "1:3", "2"], "auto", [["1", "3"], ["1", "2", "3"], ["2"]]),
        (["#bug #ui", "#ui"], "multilabel", [["#bug", "#ui"], ["#ui"]]),
        (["App (iOS, web), Cards", "Cards"], "multilabel", [["App (iOS, web)", "Cards"], ["Cards"]]),
        (['{"choices": ["a", "b"]}', "", "a"], "auto", [["a", "b"], ["a"]]),
        (["TRUE", "NA", "FALSE"], "auto", [["TRUE"], ["FALSE"]]),
        (["1", "NA", "2", "\\N"], "auto", [["1"], ["2"]]),
        (["1", "N/A", "-1"], "auto", None),
        (["-1001234567890123456", "-1001234567890123457", "2.0"], "auto", None),
        (['[{"rating": 4}]', '[{"rating": 1}]'], "auto", [["4"], ["1"]]),
        (["[1.785]", "[714]"], "auto", [["1.785"], ["714"]]),
        (["1.5", "NA", "TBD", "2.25", "-"], "auto", [["1.5"], ["2.25"]]),
        (["4.5 out of 5 stars", "3 out of 5 stars"], "regress", [["4.5"], ["3"]]),
    ],
)
def test_cells_give_these_labels(cells, kind, expected):
    assert read(cells, kind=kind)[1] == (expected or [[cell] for cell in cells])


@pytest.mark.parametrize(
    "cell",
    [
        '[[0, 5, "PER"]]',
        '[{"start": 0, "end": 5, "labels": ["PER"]}]',
        '{"a": 0.7, "b": 0.3}',
        "{'label': 'a', 'score': 0.9}",
        '{"a": {"b": 1}}',
        '["a", "b',
        "[('a', 1), ('b', 0)]",
        "{a -> 1, b -> 0}",
        "[0 0 0 ... 1 0 0]",
        "[0.2, 0.8]",
        "(3,[0,2],[1.0,1.0])",
        "OrderedDict([('a', 1)])",
        '["c", "d")',
        "[" * 5000 + "]" * 5000,
    ],
    ids=lambda cell: cell[:20],
)
@pytest.mark.parametrize("kind", ["auto", "classify", "multilabel"])
def test_a_structure_of_anything_else_is_refused(cell, kind):
    with pytest.raises(InputError, match=r"data row 2: .* not one of labels"):
        read(["a", cell], kind=kind)


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["[1, 0, 0]", "[0, 1, 1]", "[0, 1]"], {}, "data row 3: .* of one length"),
        (["[1, 0, 0]", "[0, 1, 1]"], {"classes": ["a", "b"]}, "vectors of 3 flags, but there are 2"),
        (["[1, 0]", "[0, 1]", "[0, 0]"], {}, "data row 3 has no label.*--kind multilabel"),
        (['["a"]', '["a", "b"]'], {"kind": "classify"}, "data row 2 has several labels"),
        (["[0, 1, 1]", "[2]"], {}, "data row 1: .* not one of labels"),
        (["[0, 1, 1]", "[2]"], {"classes": NAMES}, "data row 1: .* not one of labels"),
        (["5k", "300", "12k"], {"kind": "regress"}, "'300' is not a number in 'k'"),
        (["50%", "0.5", "25%"], {"kind": "regress"}, "'0.5' is not a number in '%'"),
        (["0", "5"], {"classes": ["a", "b"]}, "'5' is not in --classes"),
        (["$5", "$6", "¥700"], {"kind": "regress"}, r"'¥700' is not a number in '\$'"),
    ],
)
def test_labels_that_do_not_fit_are_refused(cells, keys, message):
    with pytest.raises(InputError, match=message):
        read(cells, **keys)


CHANCE = random.Random(0)
PRICES = [f"{CHANCE.uniform(1, 90):.2f}" for _ in range(200)]
COUNTS = [str(int(CHANCE.lognormvariate(4, 1))) for _ in range(300)]


@pytest.mark.parametrize(
    ("cells", "column", "outcome"),
    [
        (["a", "1"], "label", "classify"),
        (list(range(20)) * 5, "label", "classify"),
        ([f"{code:03}" for code in range(77)] * 3, "label", "classify"),
        ([*range(20, 60), "negotiable"] * 5, "label", "--relabel 'negotiable='"),
        ([f"class {code}" for code in range(77)], "label", "classify"),
        (list(range(77)) * 3, "label", "--kind classify if they are the codes"),
        (list(range(1000, 5000, 100)) * 5, "label", "--kind classify if they are the codes"),
        (CHANCE.choices(range(77), [1 / rank for rank in range(1, 78)], k=250), "label", "the codes"),
        (CHANCE.choices(range(101), k=90), "label", "regress"),
        (["1", "2", "3", "1,4", "2,4", "2,5"], "label", "'1,4' may be several codes"),
        (["101,104", "101", "102,105"], "label", "'101,104' may be several codes"),
        (COUNTS, "category_id", "--kind classify if they are the codes"),
        (list(range(18, 80)) * 3, "customerAge", "regress"),
        (COUNTS, "label", "regress"),
        ([*PRICES, "TBD", "N/A", "-", "?"], "label", "regress"),
        ([*PRICES, "call us", "free", "sold", "ask", "on request"], "label", "--relabel 'call us='"),
        ([*COUNTS, "call us", "free", "sold", "ask"], "label", "--relabel 'call us='"),
        ([*(f"${price}" for price in PRICES), "ask"], "label", "--kind regress"),
        ([f"{count} customer reviews" for count in COUNTS], "label", "--kind regress"),
        (["1", "2,3", "1,3", "1,2", "3"], "label", "'2,3' may be several codes.*--decimal comma"),
        (["1", "2,3", "1,2,4"], "label", "'1,2,4' may be several codes"),
        (["bug", "ui", "bug#ui"], "label", "'bug#ui' may be several labels"),
        (["bug", "ui", "Bug\nUI"], "label", "may be several labels"),
        (["bug;login", "login;ui", "ui;bug"], "label", "'bug;login' may be several labels"),
        (["1", "2", "3", "1;2"], "label", "'1;2' may be several labels"),
        (["Food, drink"] * 5 + ["Toys", "Toys|Food, drink"], "label", "may be several labels"),
        (["Audio", "Audio|Cables", "Video|Cables", "Video|Screens"], "label", "classify"),
        (["Crime, Thriller", "Thriller", "C", "C#"], "label", "classify"),
        (["Yes, often", "Yes, rarely", "Yes", "No"], "label", "classify"),
        (["red", "blue", "red, blue", "dark, warm", "pale, cold"], "label", "classify"),
        (["1", "1,5", "2", "2,5", "4,5", "5"], "label", "regress"),
        (["1,0", "1,3", "1,7", "2,3", "3,3"], "label", "regress"),
    ],
)
def test_the_kind_is_right_or_asked_for(cells, column, outcome):
    if outcome in ("classify", "regress"):
        assert read(cells, label=column)[0] == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            read(cells, label=column)


def test_an_option_settles_codes_that_look_like_decimals():
    cells = ["1", "2,3", "1,2"]
    assert read(cells, decimal="comma") == ("regress", [["1"], ["2.3"], ["1.2"]])
    assert read(cells, kind="multilabel")[1] == [["1"], ["2", "3"], ["1", "2"]]


def class_labels(name, texts, codes, names, wrap=lambda feature: feature):
    features = {"label": wrap({"names": names, "_type": "ClassLabel"})}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"text": texts, "label": codes}).replace_schema_metadata(metadata), name)
    return Path(name)


def test_a_files_metadata_gives_the_kind_and_the_names():
    def labels(path, **keys):
        return labels_of(read_files({"train": path}, **keys).train)

    names = [f"intent {code}" for code in range(77)]
    many = class_labels("many.parquet", ["a"] * 78, [*range(77), -1], names)
    assert labels(many) == [[name] for name in names]
    assert labels(many, relabel={"0": "first", "intent 1": ""}, where={"label": ["0", "1", "intent 2"]}) == [
        ["first"],
        ["intent 2"],
    ]
    assert labels(class_labels("stars.parquet", ["a", "b"], [1, 2], ["1", "2", "3"])) == [["2"], ["3"]]
    for wrap in (lambda feature: [feature]), (lambda feature: {"feature": feature, "_type": "List"}):
        lists = class_labels("lists.parquet", ["a", "b"], [[0, 1], [1, 2]], NAMES, wrap)
        assert labels(lists) == [NAMES[:2], NAMES[1:]]
    pd.DataFrame({"text": "a", "label": pd.Categorical(map(str, range(77)))}).to_parquet("category.parquet")
    assert read_files({"train": Path("category.parquet")}).reader.kind == "classify"


def test_given_names_replace_stored_ones_in_later_files_too():
    path = class_labels("data.parquet", ["a", "b"], [0, 1], ["LABEL_0", "LABEL_1"])
    assert read_files({"train": path, "valid": path}, classes=["no", "yes"]).valid.labels == ["no", "yes"]


def test_files_that_number_their_classes_differently_are_joined_by_name():
    first = class_labels("1.parquet", ["a", "b"], [0, -1], NAMES)
    second = class_labels("2.parquet", ["c"], [0], NAMES[::-1])
    assert read_files({"train": first, "train 2": second}).train.labels == ["bug", "ui"]
    exported = saved("codes.csv", {"label": [1, -1]})
    assert read_files({"train": first, "train 2": exported}).train.labels == ["bug", "log in"]


def test_codes_stay_codes_in_a_later_file_where_they_look_like_the_names():
    paths = {
        "train": saved("train.csv", {"label": [0, 1, 2]}),
        "valid": saved("valid.csv", {"label": [1, 2]}),
    }
    assert read_files(paths, classes=["1", "2", "3"]).valid.labels == ["2", "3"]


def test_a_surveys_ticked_options_are_labels():
    Path("survey.csv").write_text(
        "Respondent ID,text,Tick all,\n,Open-Ended Response,bug,ui\n1,one,bug,ui\n2,two,,ui\n"
    )
    assert labels_of(read_files({"train": Path("survey.csv")}, label=["bug", "ui"]).train) == [
        ["bug", "ui"],
        ["ui"],
    ]


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        (["a, b|c", "a|b"], ["a, b", "c"], [["a, b"], ["c"]]),
        (["a|b", "c"], ["a;b", "c"], [["a", "b"], ["c"]]),
        (["a|b", "c"], ["['a', 'c']", "['b']"], [["a", "c"], ["b"]]),
        (["[a, b]", "[c]"], ["[a]", "[c]"], [["a"], ["c"]]),
        (["[a]|[b]", "[c]"], ["[a]", "[]"], [["[a]"], []]),
        (["[1, 0]", "[1, 1]"], ["[0, 1]"], [["1"]]),
        (["[0, 1]", "[2]"], ["[0, 1]", "[1, 0]"], [["0", "1"]] * 2),
        (["1,0", "2,0", "0,1", "2"], ["2,0"], [["0", "2"]]),
        (["a#b", "a", "b"], ["b#a"], [["a", "b"]]),
    ],
)
def test_a_later_file_starts_from_the_training_files_reading(trained, later, expected):
    paths = {"train": saved("train.csv", {"label": trained}), "valid": saved("valid.csv", {"label": later})}
    assert labels_of(read_files(paths, kind="multilabel").valid) == expected


def test_columns_of_0_and_1_are_labels():
    def labels(**columns):
        return labels_of(read_files({"train": saved("train.csv", columns)}, label=list(columns)).train)

    assert labels(a=[1, 1, 0, "", -1], b=[0, "1.0", 0, "", -1]) == [["a"], ["a", "b"], []]
    assert labels(a=["x", "X", ""], b=["", "yes", ""]) == [["a"], ["a", "b"], []]
    with pytest.raises(InputError, match="column 'b', data row 2: '3' is not 0 or 1"):
        labels(a=[1, 1], b=[0, 3])


def test_the_model_reads_test_files_and_corrections_as_it_read_its_own(train):
    rows, names = labelled_rows(150), ["mango", "zebra", "apple"]
    texts, numbers = [text for text, _ in rows], [names.index(label) for _, label in rows]
    data = class_labels("data.parquet", texts[:120], numbers[:120], names)
    train(data, heads=LINEAR)
    files = [
        write_csv("names.csv", ["text", "label"], rows[120:]),
        write_csv(
            "codes.csv", ["text", "label"], [*zip(texts[120:], numbers[120:], strict=True), ["new", -1]]
        ),
        class_labels("reversed.parquet", texts[120:], [2 - code for code in numbers[120:]], names[::-1]),
    ]
    for file in files:
        (result,) = embedpipe("test", "model", "--on", file)["models"]
        assert (result["rows"], result["metrics"]["accuracy"]) == (30, 1)
    corrections = write_csv("fixes.csv", ["row", "correct_label"], [[1, "0"], [2, '["mango"]']])
    counts = train(data, "--corrections", corrections, "--dry-run")["tasks"]["label"]["labels"]
    assert sum(counts["mango"].values()) == 42


def test_a_model_of_codes_is_tested_on_a_file_that_names_them(train):
    rows, names = labelled_rows(150), ["mango", "zebra", "apple"]
    texts, numbers = [text for text, _ in rows], [names.index(label) for _, label in rows]
    train(write_csv("data.csv", ["text", "label"], zip(texts[:120], numbers, strict=False)), heads=LINEAR)
    named = class_labels("test.parquet", texts[120:], numbers[120:], names)
    assert embedpipe("test", "model", "--on", named)["models"][0]["metrics"]["accuracy"] == 1


def test_several_label_columns_train_test_and_score(train):
    names = ["apple", "mango", "zebra"]
    rows = [
        [text, *(int(label == name) for name in names), int(label != "zebra")]
        for text, label in labelled_rows(150)
    ]
    data, later = (
        write_csv(f"{n}.csv", ["text", *names, "fruit"], part)
        for n, part in enumerate((rows[:120], rows[120:]))
    )
    result = train(data, *(word for name in (*names, "fruit") for word in ("--label", name)))
    assert result["tasks"]["labels"]["kind"] == "multilabel"
    assert not codes(result)
    assert embedpipe("test", "model", "--on", later)["models"][0]["metrics"]["micro_f1"] > 0.95
    embedpipe("score", "model", later, "--out", "scored.csv")
    assert Counter(row["prediction"] for row in read_csv("scored.csv"))["apple|fruit"] >= 9


def test_classes_come_from_a_list_or_a_file(train):
    data = saved("data.jsonl", {"label": [[1, 0, 1], [0, 1, 0]] * 10})
    Path("names.txt").write_text("\ufeffbug: it is broken\r\n\r\nlog in\r\nui\r\n", encoding="utf-8")
    for names in "names.txt", "bug, log in,ui":
        task = train(data, "--classes", names, "--dry-run")["tasks"]["label"]
        assert list(task["labels"]) == NAMES
        assert task["readings"]["label"].startswith("labels, in vectors of 3 flags")
    fixes = write_csv("fixes.csv", ["row", "correct_label"], [[1, "[0, 1, 0]"], [3, "log in"]])
    counts = train(data, "--classes", names, "--corrections", fixes, "--dry-run")["tasks"]["label"]["labels"]
    assert sum(counts["log in"].values()) == 12
    assert "neither a file nor a list" in train(data, "--classes", "typo.txt", "--dry-run", code=2)


@pytest.mark.parametrize(
    "classes",
    [["[1, 2]", "#N/A", '{"a": 0.5}'], ["1", "2", "NA"], ["true", "false", "NULL"], ["a", "b", "\\N"]],
    ids=str,
)
def test_an_estimators_classes_are_never_taken_for_lists_or_gaps(encoder, classes):
    names = dict(zip(("zebra", "apple", "mango"), classes, strict=True))
    texts, labels = zip(*((text, names[label]) for text, label in labelled_rows(60)), strict=True)
    fitted = TextClassifier(encoder, settings={"tasks.label.heads": ["linear"]}, threads=1).fit(texts, labels)
    assert set(fitted.predict(texts)) == set(names.values())
