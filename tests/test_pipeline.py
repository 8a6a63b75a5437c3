"""Stages run when what they read has changed, and only then."""

import json
import os
import random
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import accuracy_score, f1_score
from support import ROOT, codes, contents, embedpipe, flip_bit, labelled_rows, printed, read_csv, write_csv

from embedpipe.config.pipeline_file import load
from embedpipe.pipeline.stages import embed, prepare

PIPELINE = """
data_dir = "data"

[tasks.topic]
train = "topics.csv"
valid = "topics-valid.csv"
text = "text"
label = "label"
encoders = "first"

[tasks.alike]
train = "pairs.csv"
pair = ["left", "right"]
label = "score"

[encoders.first]
model = "encoder"

[encoders.second]
model = "encoder"
pooling = "max"

[heads.forest]
trees = 10

[heads.linear]
"""


@pytest.fixture
def run(encoder):
    Path("project/data").mkdir(parents=True)
    shutil.copytree(encoder, "project/encoder")
    rows = labelled_rows(200)
    write_csv("project/data/topics.csv", ["text", "label"], rows[:120])
    write_csv("project/data/topics-valid.csv", ["text", "label"], rows[120:])
    others = random.Random(0).sample(rows, 200)
    pairs = [[a, b, 3.5 * (x == y) + len(a) / 100] for (a, x), (b, y) in zip(rows, others, strict=True)]
    write_csv("project/data/pairs.csv", ["left", "right", "score"], pairs)
    Path("project/pipeline.toml").write_text(PIPELINE)
    return lambda *options, command="run", code=0: embedpipe(
        command, "project/pipeline.toml", "--threads", 1, *options, code=code
    )


def ran(result):
    return [stage for stage, state in result["stages"].items() if state == "ran"]


def due(run, *options):
    nodes = run(*options, command="status")["nodes"]
    return {f"{node['stage']} {node['name']}": node["reason"] for node in nodes if node["state"] != "cached"}


def test_several_tasks_and_encoders_make_one_model(run):
    result = run("--out", "model")
    topic, alike = result["tasks"]["topic"], result["tasks"]["alike"]
    assert (topic["kind"], topic["rows"]) == ("classify", {"train": 120, "valid": 80, "skipped": 0})
    assert topic["metrics"]["accuracy"] > 0.8 > topic["baseline"]["accuracy"]
    assert alike["kind"] == "regress"
    assert alike["metrics"]["pearson"] > 0.3
    assert list(alike["heads"]) == ["forest", "linear"]
    tasks = json.loads(Path("model/model.json").read_text())["tasks"]
    assert tasks["topic"]["members"][0]["blocks"] == ["first.vector"]
    assert {"first.cosine", "second.concat"} < set(tasks["alike"]["members"][0]["blocks"])
    assert "--task" in embedpipe("score", "model", "project/data/pairs.csv", "--out", "x.csv", code=2)


@pytest.mark.parametrize("cache", [[], ["--no-cache"]])
def test_metrics_from_a_scored_file_equal_the_reported_ones(run, cache):
    pairs = [list(row.values()) for row in read_csv("project/data/pairs.csv")]
    for name, some in ("pairs.csv", pairs[:140]), ("more.csv", pairs[140:]):
        write_csv(f"project/data/{name}", ["left", "right", "score"], some)
    tasks = run("--out", "model", "--set", "tasks.alike.valid=more.csv")["tasks"]
    embedpipe("score", "model", "project/data/topics-valid.csv", "--task", "topic", "--out", "a.csv", *cache)
    truths, guesses = zip(*((row["label"], row["prediction"]) for row in read_csv("a.csv")), strict=True)
    recomputed = {
        "accuracy": accuracy_score(truths, guesses),
        "macro_f1": f1_score(truths, guesses, average="macro"),
    }
    assert tasks["topic"]["metrics"] == pytest.approx(recomputed, abs=1e-12)
    embedpipe("score", "model", "project/data/more.csv", "--task", "alike", "--out", "b.csv", *cache)
    truths, guesses = np.array([(row["score"], row["prediction"]) for row in read_csv("b.csv")], float).T
    assert tasks["alike"]["metrics"]["pearson"] == pytest.approx(pearsonr(truths, guesses)[0], abs=1e-6)


def test_a_second_run_does_nothing_and_loads_no_heavy_library(run):
    first = run()
    for path in Path("project").rglob("*"):
        os.utime(path)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "embedpipe",
        "run",
        "project/pipeline.toml",
        "--json",
    ]
    second = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(second.stdout) == first | {
        "encoded": 0,
        "stages": dict.fromkeys(first["stages"], "cached"),
    }
    imported = {line.rpartition("|")[2].strip() for line in second.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "sklearn", "pandas", "lightgbm", "numba", "transformers"}


def test_a_new_max_features_refits_that_head_alone_and_undoing_it_is_free(run):
    run()
    change = "--set", "heads.forest.max_features=0.5"
    assert due(run, *change)["fit topic.forest"] == "heads.forest.max_features: 'sqrt' -> 0.5"
    assert ran(run(*change)) == ["fit", "evaluate", "export"]
    assert [
        len(list(Path("artifacts/fit", name).iterdir())) for name in ("topic.forest", "topic.linear")
    ] == [2, 1]
    assert ran(run()) == []


def test_a_shuffled_file_with_ten_new_rows_encodes_ten_texts(train):
    rows = labelled_rows(110)
    assert train(write_csv("data.csv", ["text", "label"], rows[:100]))["encoded"] == 100
    random.Random(0).shuffle(rows)
    assert train(write_csv("data.csv", ["text", "label"], rows))["encoded"] == 10


def test_a_new_label_embeds_nothing_and_a_new_valid_file_fits_nothing(run):
    run()
    rows = labelled_rows(200)
    write_csv("project/data/topics.csv", ["text", "label"], [[rows[0][0], "apple"], *rows[1:120]])
    assert due(run)["prepare topic"] == "the content of train changed"
    assert ran(run()) == ["prepare", "fit", "evaluate", "export"]
    write_csv("project/data/topics-valid.csv", ["text", "label"], rows[130:])
    assert "fit" not in ran(run())


def test_an_edit_during_a_run_is_noticed_by_the_next(run, monkeypatch):
    def edit_then(build):
        def edited(job, **settings):
            with Path("project/data/topics.csv").open("a") as file:
                file.write("one more pie,apple\n")
            build(job, **settings)

        return edited

    with monkeypatch.context() as patch:
        patch.setattr(prepare, "prepare", edit_then(prepare.prepare))
        assert "changed while it was being read" in run(code=2)
    monkeypatch.setattr(embed, "embed", edit_then(embed.embed))
    assert run()["tasks"]["topic"]["rows"]["train"] == 121
    assert run()["tasks"]["topic"]["rows"]["train"] == 124


def test_each_stage_command_runs_what_it_lacks_and_no_more(run):
    assert set(due(run).values()) >= {"it has not run before", "if prepare or embed gives a new result"}
    assert not Path("artifacts").exists()
    assert run(command="prepare")["stages"] == {"prepare": "ran"}
    assert run(command="fit")["stages"] == {"prepare": "cached", "embed": "ran", "fit": "ran"}
    assert ran(run(command="evaluate")) == ["evaluate"]
    assert ran(exported := run(command="export")) == ["export"]
    assert Path(exported["report"]).is_file()
    assert due(run) == {}


def test_a_forced_stage_gives_the_same_bytes_so_nothing_after_it_runs(run):
    boosting = "--set", "heads.boosting.trees=5", "--set", "tasks.topic.heads=[boosting,forest,linear]"
    run(*boosting)
    for stage in "prepare", "embed", "fit", "evaluate", "export":
        assert ran(run(*boosting, "--force", stage)) == [stage]


@pytest.mark.slow
def test_workers_fit_the_heads_that_one_thread_does(train, data):
    train(data, "--out", "alone", "--no-cache")
    train(data, "--out", "together", "--threads", 2)
    assert contents("alone/heads") == contents("together/heads")


def test_a_damaged_result_is_built_again(run):
    first = run()
    flip_bit(next(Path("artifacts/embed/topic.first").glob("*/train.npy")))
    assert due(run)["embed topic.first"] == "its result is damaged"
    again = run()
    assert (ran(again), again["tasks"]) == (["embed"], first["tasks"])


def test_the_saved_pipeline_spells_out_every_default_and_runs_from_anywhere(train, data):
    first = train(data, "--max-features", "0.5", "--seed", "3")
    saved = tomllib.loads(Path("model/pipeline.toml").read_text())
    assert saved["heads"]["forest"]["max_features"] == saved["heads"]["boosting"]["max_features"] == 0.5
    assert (saved["seed"], saved["tasks"]["label"]["valid_share"]) == (3, 0.2)
    again = embedpipe("run", "model/pipeline.toml")
    assert (ran(again), again["tasks"]) == ([], first["tasks"])


def test_piped_data_trains_and_is_kept(data, encoder):
    options = "--text", "text", "--label", "label", "--encoder", encoder, "--out", "model", "--threads", 1
    embedpipe("train", "-", *options, stdin=data.read_bytes())
    assert ran(embedpipe("run", "model/pipeline.toml")) == []


def test_init_writes_a_commented_file_that_runs(data, encoder):
    options = "--text", "TEXT", "--label", "label", "--encoder", encoder, "--relabel", "mango=ripe apple"
    embedpipe("init", data, *options, "--out", "sub/pipeline.toml")
    assert "features tried at each split" in Path("sub/pipeline.toml").read_text()
    assert "already exists" in embedpipe("init", data, *options, "--out", "sub/pipeline.toml", code=2)
    shown = printed("run", "sub/pipeline.toml", "--threads", 1)
    assert "always 'zebra'" in shown.stdout
    assert "classify, 3 classes" in shown.stderr


def test_a_class_of_one_row_trains_and_a_cached_warning_is_still_a_gate(train):
    data = write_csv("data.csv", ["text", "label"], [*labelled_rows(150), ["one of a kind", "lonely"]])
    assert codes(train(data)) == {"rare_classes"}
    assert "lonely" in json.loads(Path("model/model.json").read_text())["tasks"]["label"]["classes"]
    assert "'lonely'" in train(data, "--fail-on", "rare_classes", "--out", "gated", code=3)
    assert not Path("gated").exists()


@pytest.mark.parametrize("labels", [["a", "b"], [0.5, 1.5]])
def test_two_rows_are_enough_to_train(train, labels):
    result = train(
        write_csv("data.csv", ["text", "label"], zip(["pie", "herd"], labels, strict=True)),
        "--set",
        "tasks.label.valid_share=0",
    )
    assert "no_valid_rows" in codes(result)
    assert embedpipe("score", "model", "data.csv", "--out", "out.csv")["rows"] == 2


def test_a_label_that_only_valid_rows_have_counts_as_an_error(train, data):
    result = train(
        data,
        "--valid",
        write_csv("valid.csv", ["Label", "Text"], [["ZEBRA", "herd hoof stripe"], ["kiwi", "pie"]]),
    )
    assert result["tasks"]["label"]["metrics"]["accuracy"] == 0.5
    assert "unseen_labels" in codes(result)


def test_boosting_is_left_out_over_many_classes(train, data):
    result = train(data, "--set", "heads.boosting.max_classes=2")
    assert (list(result["tasks"]["label"]["heads"]), codes(result)) == (
        ["forest", "linear", "mlp"],
        set(),
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.topic.train=nowhere.csv", "nowhere.csv does not exist"),
        ("tasks.topic.text=txet", "no column 'txet'. Did you mean 'text'?"),
        ("encoders.first.model=./nowhere", "nowhere is not a folder"),
        ("heads.forest.tress=5", "in [heads.forest], unknown key 'tress'. Did you mean 'trees'?"),
        ("heads.forrest.trees=5", "Did you mean 'forest'?"),
        ("sead=1", "Did you mean 'seed'?"),
        ("tasks.topics.label=x", "Did you mean 'topic'?"),
        ("heads.forest.max_features=1.5", "heads.forest.max_features is 1.5: expected"),
        ("heads.forest.max_depth=0", "greater than or equal to 1 or 'none'"),
        ("encoders.first.pooling=avg", "encoders.first.pooling is 'avg': expected 'auto', 'mean'"),
        ("encoders.first.max_length=999", "reads at most 320 tokens"),
        ("encoders.first.finetune.tasks=[topik]", "Did you mean 'topic'?"),
        ("tasks.topic.pair=[a,b]", "either text"),
        ("tasks.new.train=x.csv", "in [tasks.new], label is missing"),
        ("version=3", "version is 3"),
        ("seed", "not KEY=VALUE"),
    ],
)
def test_a_mistake_in_the_settings_gets_one_message(run, override, message):
    assert message in run("--set", override, code=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [("version = 3", "Upgrade embedpipe"), ("[tasks", "line 1|end of document"), ("", "tasks is missing")],
)
def test_a_pipeline_file_that_cannot_be_used_gets_one_message(text, message):
    Path("pipeline.toml").write_text(text)
    assert any(part in embedpipe("run", "pipeline.toml", code=2) for part in message.split("|"))


def test_a_pipeline_file_saved_on_windows_is_the_same_pipeline():
    Path("clean.toml").write_text(PIPELINE)
    Path("windows.toml").write_text(PIPELINE, encoding="utf-8-sig", newline="\r\n")
    assert load(Path("windows.toml")) == load(Path("clean.toml"))


def test_the_headline_pipeline_finds_its_files_through_data_dir(encoder):
    Path("course").mkdir()
    rows = labelled_rows(60)
    pairs = [[index, rows[index][0], rows[index // 2][0], index % 2, index / 12] for index in range(60)]
    for name in "ids-sst-train.csv", "ids-sst-dev.csv":
        write_csv(f"course/{name}", ["sentence", "sentiment"], rows, delimiter="\t")
    for name in "quora-train.tsv", "quora-dev.csv", "sts-train.csv", "sts-dev.csv":
        write_csv(
            f"course/{name}",
            ["", "sentence1", "sentence2", "is_duplicate", "similarity"],
            pairs,
            delimiter="\t",
        )
    settings = "--set", "data_dir=course", "--set", f"encoders.bert.model={encoder}", "--threads", 1
    result = embedpipe("run", ROOT / "pipelines" / "sentiment-transfer.toml", *settings)
    assert ran(result) == ["prepare", "finetune", "embed", "fit", "evaluate", "export"]
    assert [list(task["heads"]) for task in result["tasks"].values()] == [["boosting", "forest"]] * 3
