"""Suspect labels, corrections, and warnings about the data."""

import random
from pathlib import Path

import pandas as pd
import pytest
from support import TOPICS, codes, contents, embedpipe, labelled_rows, noisy_rows, read_csv, write_csv

from embedpipe.config.task import Task
from embedpipe.errors import InputError
from embedpipe.pipeline.stages.prepare import prepare_task
from embedpipe.pipeline.task_files import open_task_tables
from embedpipe.reporting import Reporter

SUSPECTS = Path("model.review/suspect-labels.csv")
LINEAR = "--set", "tasks.label.heads=linear", "--threads", "1"


@pytest.fixture
def planted():
    """The right label of each data row that has a wrong one."""
    rows, right = labelled_rows(400), {}
    for place in range(7, 400, 40):
        right[place + 1], rows[place][1] = rows[place][1], rows[place + 1][1]
    write_csv("data.csv", ["text", "label"], rows)
    return right


@pytest.mark.parametrize("options", [(), ("--finetune", "--set", "encoders.main.finetune.epochs=1")])
def test_planted_labels_come_first_with_the_right_one(train, planted, options):
    train("data.csv", *options)
    suspects, data = read_csv(SUSPECTS), read_csv("data.csv")
    assert len(suspects) == 200
    assert {int(line["row"]): line["suggested_label"] for line in suspects[:10]} == planted
    assert all(
        data[int(line["row"]) - 1] == {"text": line["text"], "label": line["label"]} for line in suspects
    )


def test_corrections_last_from_model_to_model_and_encode_nothing(train, planted):
    train("data.csv", heads=LINEAR)
    for half in 5, 10:
        lines = pd.read_csv(SUSPECTS, dtype=str)
        lines.loc[:4, "correct_label"] = lines.suggested_label[:5]
        lines.to_csv(SUSPECTS, index=False)
        edited = SUSPECTS.read_bytes()
        result = train("data.csv", "--corrections", SUSPECTS, heads=LINEAR)
        assert edited in contents("model.review").values()
        assert result["encoded"] == 0
        carried = {
            int(line["row"]): line["correct_label"] for line in read_csv(SUSPECTS) if line["correct_label"]
        }
        assert len(carried) == half
    assert carried == planted
    assert result["tasks"]["label"]["metrics"]["accuracy"] == 1
    assert embedpipe("run", "model/pipeline.toml")["stages"]["fit"] == "cached"


def test_a_suspect_text_is_no_formula_and_its_line_comes_back(train):
    rows = [[f"={text}", f"@{label}"] for text, label in labelled_rows(60)]
    train(write_csv("data.csv", ["text", "label"], rows), heads=LINEAR)
    first, *_ = lines = read_csv(SUSPECTS)
    assert {line[name][0] for line in lines for name in ("text", "label", "suggested_label")} == {"'"}
    first["correct_label"] = first["suggested_label"]
    write_csv("fix.csv", list(first), [line.values() for line in lines])
    assert corrected(Path("fix.csv").read_text())[1].corrections[0].row == int(first["row"])


def corrected(content, **keys):
    Path("fix.csv").write_text(content)
    task = Task(train="data.csv", text="text", label="label", valid_share=0, **keys)
    tables = open_task_tables(
        task, {"train": Path("data.csv"), "corrections": Path("fix.csv")}, reporter := Reporter()
    )
    prepared = prepare_task("label", task, tables, 0, "auto", reporter)
    labels = dict(
        zip(prepared.train.rows.numbers, prepared.target.decode(prepared.train.labels.y), strict=True)
    )
    return labels, prepared, {notice.code for notice in reporter.warnings}


@pytest.mark.parametrize(
    "content",
    [
        "row,label\n1,mango\n2,(drop)\n",
        "row,label,correct_label\n1,zebra, MANGO \n2,apple,(Drop)\n3,mango,\n",
        "\ufeffRow;Label;Correct Label;note\r\n1.0;mango;;sure\r\n2;apple;(drop);\r\n;;;\r\n",
        "task,row,correct_label\nlabel,1,mango\nlabel,2,(drop)\nother,3,unknown\n",
    ],
)
def test_corrections_as_people_write_them(data, content):
    labels = corrected(content)[0]
    assert (labels[1], labels.get(2), labels[3], len(labels)) == ("mango", None, "mango", 149)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("row,label\n1,mangoo\n", "Did you mean 'mango'"),
        ("row,label\n151,mango\n", "from 1 to 150"),
        ("row,label\n0,mango\n", "from 1 to 150"),
        ("row,label\n1,mango\n1,apple\n", "two labels"),
        ("row,label,text\n1,mango,another text\n", "is no longer 'another text'"),
        ("line,label\n1,mango\n", "no column 'row'"),
        ("row,suggested_label\n1,mango\n", "no column 'correct_label'"),
    ],
)
def test_corrections_that_cannot_be_right(data, content, cause):
    with pytest.raises(InputError, match=cause):
        corrected(content)


def test_an_unedited_line_does_not_undo_a_change_to_the_data(data):
    content = "row,label,correct_label,label_as_listed\n1,gone,,gone\n2,mango,,mango\n3,zebra,,mango\n"
    labels = corrected(content)[0]
    assert [labels[1], labels[2], labels[3]] == ["zebra", "apple", "zebra"]


def test_a_shifted_row_is_noticed_in_any_script():
    write_csv("data.csv", ["text", "label"], [["привет", "a"], ["пока", "b"], ["да", "b"]])
    with pytest.raises(InputError, match="is no longer"):
        corrected("row,correct_label,text\n1,b,пока\n")


def test_corrections_of_rows_that_are_left_out_are_carried_on(data):
    prepared = corrected("row,correct_label\n2,zebra\n3,apple\n", relabel={"mango": ""})[1]
    assert [(line.row, line.correct_label) for line in prepared.corrections] == [
        (2, "zebra"),
        (3, "apple"),
    ]


def test_a_mistyped_label_is_suspect(train):
    rows = labelled_rows(90)
    rows[2][1] = "mangoo"
    train(write_csv("data.csv", ["text", "label"], rows), heads=LINEAR)
    assert {name: read_csv(SUSPECTS)[0][name] for name in ("row", "suggested_label")} == {
        "row": "3",
        "suggested_label": "mango",
    }


def test_a_model_of_no_vectors_is_audited(train):
    rows = [[text, text[::-1], label] for text, label in labelled_rows(60)]
    train(
        write_csv("data.csv", ["a", "b", "label"], rows),
        "--pair",
        "a",
        "b",
        "--set",
        "features.pair=lexical",
        heads=LINEAR,
    )
    assert len(read_csv(SUSPECTS)) == 60
    embedpipe("score", "model", "data.csv", "--explain", "--out", "out.csv")
    assert list(read_csv("out.csv")[0])[-1] == "key_words"


def test_an_unedited_list_is_noticed(data):
    assert "no_corrections" in corrected("row,label,suggested_label,correct_label\n1,zebra,apple,\n")[2]


@pytest.mark.parametrize(
    ("label", "keys", "content", "first_two"),
    [
        (
            lambda n: f"{n / 3}",
            {},
            "row;label;correct_label\n1;0;7,5\n2;0,333333333;\n",
            ["7.5", "0.333333333333"],
        ),
        (lambda n: f"00{n % 3 + 7}", {}, "row,label\n1,9\n2,8\n", ["009", "008"]),
        (
            lambda n: "a,b" if n % 2 else "c",
            {"kind": "multilabel"},
            "row,label\n1,b|a\n2,[]\n",
            ["a|b", "[]"],
        ),
        (lambda n: "abc"[n % 3], {"relabel": {"a": "z", "c": "z"}}, "row,label\n1,z\n2,z\n", ["z", "z"]),
    ],
)
def test_every_kind_of_label_is_corrected(label, keys, content, first_two):
    write_csv("data.csv", ["text", "label"], [[f"text {n}", label(n)] for n in range(30)])
    labels = corrected(content, **keys)[0]
    assert [labels[1], labels[2]] == first_two


def test_shared_texts_and_conflicts_are_counted(train):
    rows = labelled_rows(90)
    write_csv("data.csv", ["text", "label"], [*rows[:60], [rows[0][0].upper(), "mango"], rows[1]])
    write_csv("valid.csv", ["text", "label"], rows[57:])
    warnings = {
        each["code"]: each["message"]
        for each in train("data.csv", "--valid", "valid.csv", heads=LINEAR)["warnings"]
    }
    assert "3 of 33 validation rows" in warnings.pop("shared_texts")
    assert "1 repeated text with labels that differ, such as that of data rows 1, 61" in warnings.pop(
        "conflicting_labels"
    )
    assert not warnings


@pytest.mark.parametrize("options", [(), ("--metric", "macro_f1"), ("--kind", "multilabel")])
def test_labels_that_the_texts_do_not_tell_give_a_warning(train, options):
    chance = random.Random(0)
    rows = [[text, chance.choice(list(TOPICS))] for text, _ in labelled_rows(300)]
    assert codes(train(write_csv("data.csv", ["text", "label"], rows), *options, heads=LINEAR)) == {
        "no_better_than_baseline"
    }
    assert "is not clearly better than" in Path("model/report.html").read_text()


def test_a_class_that_the_head_has_not_learnt_is_no_evidence_against_a_row(train):
    """Nothing in the texts tells `urgent`, so the head doubts every row that has it."""
    rows = labelled_rows(300)
    urgent = {row for row in range(300) if row % 29 == 0}
    for kind, label in ("multilabel", "{}|urgent"), ("classify", "urgent"):
        labelled = [
            [text, label.format(topic) if row in urgent else topic] for row, (text, topic) in enumerate(rows)
        ]
        labelled[1][1] = "zebra"
        write_csv("data.csv", ["text", "label"], labelled)
        train("data.csv", "--kind", kind, "--set", "tasks.label.valid_share=0", heads=LINEAR)
        first, *others = read_csv(SUSPECTS)
        assert (first["row"], first["suggested_label"]) == ("2", "apple")
        assert all("urgent" in line["suggested_label"] for line in others if "urgent" in line["label"])


def test_suggestions_that_are_taken_unread_do_not_flatter_the_score(train):
    write_csv("data.csv", ["text", "label"], noisy_rows(900)[:600])
    write_csv("fresh.csv", ["text", "label"], noisy_rows(1600)[600:])
    train("data.csv", heads=LINEAR)
    lines = pd.read_csv(SUSPECTS, dtype=str)
    lines.assign(correct_label=lines.suggested_label).to_csv("taken.csv", index=False)
    low, high = train("data.csv", "--corrections", "taken.csv", heads=LINEAR)["tasks"]["label"]["intervals"][
        "accuracy"
    ]
    assert low < embedpipe("test", "model", "--on", "fresh.csv")["models"][0]["metrics"]["accuracy"] < high
