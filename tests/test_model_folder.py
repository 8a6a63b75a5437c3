import json
import shutil
from pathlib import Path

import pytest
from support import codes, contents, embedpipe, flip_bit, labelled_rows, read_csv, write_csv

from embedpipe.encoder import precision


def test_a_model_holds_no_pickle_and_scores_alone_when_moved(train, data, encoder):
    train(data, "--encoder", shutil.copytree(encoder, "encoder"))
    embedpipe("score", "model", data, "--out", "before.csv")
    assert {path.suffix for path in contents("model")} == {
        ".json",
        ".jsonl",
        ".toml",
        ".html",
        ".safetensors",
    }
    shutil.move("model", "elsewhere")
    shutil.rmtree("encoder")
    shutil.rmtree("artifacts")
    embedpipe("score", "elsewhere", data, "--out", "after.csv")
    before, after = (read_csv(name) for name in ("before.csv", "after.csv"))
    assert [row["prediction"] for row in after] == [row["prediction"] for row in before]


@pytest.mark.parametrize(
    "damage", [flip_bit, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_damage_to_any_file_that_scoring_reads_is_named(model, data, damage):
    for name in ["model.json", *json.loads((model / "model.json").read_text())["files"]]:
        shutil.copytree(model, "copy", dirs_exist_ok=True)
        damage(Path("copy", name))
        assert name in embedpipe("score", "copy", data, "--out", "out.csv", code=2)


def test_a_newer_format_asks_for_an_upgrade_and_is_not_replaced(model, train, data):
    Path(shutil.copytree(model, "model"), "model.json").write_text('{"format": 99, "unheard_of": true}')
    assert "Upgrade embedpipe" in embedpipe("score", "model", data, "--out", "out.csv", code=2)
    assert "left as it is" in train(data, code=2)


def test_a_newer_engine_asks_for_an_upgrade(train, data, monkeypatch):
    monkeypatch.setattr("embedpipe.pipeline.stages.export.ENGINE_VERSION", 99)
    train(data)
    assert "Upgrade embedpipe" in embedpipe("score", "model", data, "--out", "out.csv", code=2)


@pytest.mark.parametrize("name", ["thesis.docx", "model.json"])
def test_a_folder_that_is_not_a_model_is_refused_before_any_work(train, data, name):
    Path("model").mkdir()
    Path("model", name).write_text('{"format": "layers-model"}')
    assert "left as it is" in train(data, code=2)
    assert list(contents("model")) == [Path(name)]
    assert not Path("artifacts").exists()


@pytest.mark.parametrize("out", [".", "..", "data.csv", "data.csv/model"])
def test_out_that_cannot_be_a_model_folder_is_refused(train, data, out):
    assert "--out" in train(data, "--out", out, code=2)


def test_replacing_a_model_keeps_the_users_files_and_none_of_the_old_model(train, data):
    train(data)
    Path("model/heads/notes.txt").write_text("mine")
    shutil.copy(data, "model/data.csv")
    Path("link").symlink_to("model")
    write_csv("other.csv", ["text", "topic"], labelled_rows(150))
    train("other.csv", "--label", "topic", "--out", "link")
    assert Path("link").is_symlink()
    assert sorted(path.name for path in Path("model/heads").iterdir()) == ["notes.txt", "topic"]
    assert Path("model/data.csv").read_bytes() == data.read_bytes()


def test_a_precision_that_the_machine_lacks_falls_back_with_a_warning(model, data, monkeypatch):
    monkeypatch.setattr(precision, "can_run", lambda *_: False)
    assert codes(embedpipe("score", model, data, "--out", "out.csv")) == {"precision_fallback"}


def test_a_label_stays_text_in_the_report(train, data):
    train(data, "--relabel", "zebra=<script>alert(1)</script>")
    report = Path("model/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in report
    assert "<script" not in report
