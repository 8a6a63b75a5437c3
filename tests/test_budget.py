import json
import random
import time
from pathlib import Path

import numpy as np
import pytest
from support import FILLERS, codes, contents, embedpipe, labelled_rows, make_encoder, printed, write_csv

from embedpipe.budget import planner
from embedpipe.budget.clock import Clock, OutOfTime
from embedpipe.budget.trials import Trial
from embedpipe.cli.quantities import SECONDS, quantity
from embedpipe.errors import InputError
from embedpipe.pipeline.stages import finetune
from embedpipe.training import contrastive


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(planner, "_MOST_EPOCHS", 2)
    monkeypatch.setattr(contrastive, "_FEW_ROWS_A_CLASS", 20)
    monkeypatch.setattr(planner, "_MORE_HEADS", {"mlp": {"epochs": 2}})


def names(result):
    return [trial["name"] for trial in result["leaderboard"]]


@pytest.mark.slow
def test_an_ample_budget_tries_everything_and_ships_the_kept_trial(train, encoder, monkeypatch):
    monkeypatch.setattr(planner, "DEFAULT_ENCODER", str(encoder))
    monkeypatch.setattr(planner, "LARGER", str(make_encoder(Path("wide").resolve(), width=64)))
    monkeypatch.setattr(planner, "_QUICK_ROWS", 50)
    result = train(write_csv("data.csv", ["text", "label"], labelled_rows(150)), "--budget", "1h")
    assert names(result) == [
        "a linear head, on 50 rows",
        "the default ensemble",
        "+ wide",
        "+ wide fine-tuned, 2 epochs",
        f"+ {encoder.name} fine-tuned, 2 epochs",
        "+ larger heads",
    ]
    (kept,) = (trial for trial in result["leaderboard"] if trial["kept"])
    stored = json.loads(Path("model/model.json").read_text())["tasks"]["label"]
    assert kept["metrics"] == result["tasks"]["label"]["metrics"] == stored["metrics"]
    assert all(trial["rows_per_second"] > 0 for trial in result["leaderboard"])
    assert embedpipe("score", "model", "data.csv", "--out", "scored.csv")["rows"] == 150
    assert set(embedpipe("status", "model/pipeline.toml")["stages"].values()) == {"cached"}


@pytest.mark.slow
def test_pairs_get_a_cross_encoder_and_a_person_gets_a_leaderboard(encoder, monkeypatch):
    monkeypatch.setattr(planner, "DEFAULT_ENCODER", str(encoder))
    monkeypatch.setattr(planner, "_LARGER_COST", 10**9)
    monkeypatch.setattr(planner, "RERANKER", str(make_encoder(Path("reranker").resolve())))
    chance = random.Random(0)
    rows = [[" ".join(chance.choices(FILLERS, k=4)) for _ in "ab"] + [n % 2] for n in range(80)]
    data = write_csv("data.csv", ["a", "b", "label"], rows)
    options = "--pair", "a", "b", "--label", "label", "--encoder", encoder, "--threads", "1"
    shown = printed("train", data, *options, "--budget", "1h", "--out", "model").stdout
    assert "+ reranker as a cross-encoder" in shown
    assert "scored rows/s" in shown


def test_few_labels_get_contrastive_training(train):
    result = train(write_csv("data.csv", ["text", "label"], labelled_rows(45)), "--budget", "1h")
    assert names(result)[-1].endswith("contrastive")


def test_a_budget_too_short_for_anything_still_gives_a_model(train, data):
    result = train(data, "--budget", "0.01s")
    assert names(result) == ["a linear head"]
    assert result["tasks"]["label"]["metrics"]["accuracy"] > 0.8
    before, rare = (
        contents("model"),
        write_csv("rare.csv", ["text", "label"], [*labelled_rows(150), ["one", "lonely"]]),
    )
    train(rare, "--budget", "0.01s", "--fail-on", "rare_classes", "--overwrite", code=3)
    assert contents("model") == before


def test_the_deadline_stops_work():
    clock = Clock(seconds=60, started=time.monotonic() - 56.7)
    with pytest.raises(OutOfTime), clock.enforced():
        while clock.spent < 120:
            time.sleep(0.01)


@pytest.mark.parametrize("end", [OutOfTime(), InputError("It diverged."), MemoryError()])
def test_a_trial_that_ends_badly_leaves_the_best_so_far_in_place(train, data, monkeypatch, end):
    def fail(job):
        assert Path("model/model.json").exists()
        raise end

    monkeypatch.setattr(finetune, "build", fail)
    result = train(data, "--budget", "1h")
    goes_on = not isinstance(end, OutOfTime)
    assert names(result) == ["a linear head", "the default ensemble", *["+ larger heads"] * goes_on]
    assert ("run_failed" in codes(result)) == goes_on
    assert embedpipe("score", "model", data, "--out", "scored.csv")["rows"] == 150


def test_a_trial_must_gain_more_than_noise_on_the_rows_that_both_held_out():
    def trial(*losses):
        return Trial("", None, np.array(losses), 0, 1, 1)

    old = trial(0.5, 0.5, 0.5, 0.0)
    assert trial(0.4, 0.4, 0.4, np.nan).beats(old)
    assert not trial(0.0, 0.9, 0.4, np.nan).beats(old)
    assert not old.beats(old)
    assert trial(1, 1, 1, 1, 1).beats(old)


def test_a_sample_of_a_large_file_keeps_its_rare_class(train, monkeypatch):
    monkeypatch.setattr(planner, "_QUICK_ROWS", 20)
    monkeypatch.setattr(planner, "_QUICK_VALID_ROWS", 30)
    rows = [[text, "rare" if place < 3 else "usual"] for place, (text, _) in enumerate(labelled_rows(900))]
    result = train(write_csv("data.csv", ["text", "label"], rows), "--budget", "0.01s")
    assert result["tasks"]["label"]["rows"] == {"train": 20, "valid": 30, "skipped": 0, "out_of_fold": 3}


@pytest.mark.parametrize(("typed", "seconds"), [("90s", 90), ("10m", 600), ("10 Min", 600), ("1h30m", 5400)])
def test_a_budget_is_read_as_people_type_it(typed, seconds):
    assert quantity("--budget", typed, SECONDS, "") == seconds


@pytest.mark.parametrize("typed", ["10", "-5m", "soon", "10 parsecs"])
def test_an_unclear_budget_is_refused(train, data, typed):
    assert "90s or 10m" in train(data, "--budget", typed, code=2)
