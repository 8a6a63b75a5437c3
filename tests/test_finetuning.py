import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from support import contents, embeddings, embedpipe, encode, labelled_rows, read_csv, write_csv

from embedpipe.encoder.hardware import fastest_float
from embedpipe.training import loop
from embedpipe.training.schedule import Schedule


def finetune(**settings):
    defaults = {"learning_rate": 0.003, "batch_size": 8, "precision": "fp32", "contrastive": "false"}
    settings = defaults | settings
    return [
        word for key, value in settings.items() for word in ("--set", f"encoders.main.finetune.{key}={value}")
    ]


def history():
    (path,) = Path("artifacts/finetune").glob("*/*/training/epochs.json")
    return json.loads(path.read_text())


DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_finetuning_learns_in_each_precision(train, data, precision, device):
    result = train(data, *finetune(precision=precision), "--device", device)
    losses = [epoch["loss"] for epoch in history()["epochs"]]
    assert losses[-1] < losses[0] / 2
    assert result["tasks"]["label"]["metrics"]["accuracy"] > 0.9
    assert "(kept)" in Path("model/report.html").read_text()


def test_finetuning_learns_a_number_from_pairs(train):
    rows = labelled_rows(120)
    pairs = [
        [a, b, 4.5 * (x == y)] for shift in (1, 3) for (a, x), (b, y) in zip(rows, rows[shift:], strict=False)
    ]
    result = train(write_csv("pairs.csv", ["a", "b", "label"], pairs), "--pair", "a", "b", *finetune())
    assert history()["epochs"][-1]["tuning"]["label"]["score"] > 0.8
    assert result["tasks"]["label"]["metrics"]["pearson"] > 0.8


def test_the_epoch_that_is_best_on_the_tuning_rows_is_the_one_saved(train, data, monkeypatch):
    scores, weights, assess = iter([0.5, 0.9, 0.7]), [], loop.Trainer._evaluate

    def scripted(trainer, task):
        weights.append(trainer._backbone.model.embeddings.LayerNorm.bias.detach().clone())
        return assess(trainer, task) | {"score": next(scores)}

    monkeypatch.setattr(loop.Trainer, "_evaluate", scripted)
    train(data, *finetune(), "--set", "tasks.label.heads=linear")
    saved = SentenceTransformer("model/encoders/main", device="cpu")[0].auto_model.embeddings.LayerNorm.bias
    assert [torch.equal(saved, epoch) for epoch in weights] == [False, True, False]


def test_an_interrupted_run_resumes_to_the_same_weights(train, data, monkeypatch):
    train(data, *finetune(), "--no-cache", "--out", "straight")
    step, steps = loop.Trainer.step, []

    def counted(trainer, *arguments):
        steps.append(trainer.state.step)
        if len(steps) == 20:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop.Trainer, "step", counted)
    assert "Interrupted" in train(data, *finetune(), code=130)
    train(data, *finetune())
    assert steps[18:22] == [18, 19, 19, 20]
    assert contents("model/encoders") == contents("straight/encoders")


def test_a_prefix_used_in_finetuning_is_used_in_scoring(train, data):
    valid = write_csv("valid.csv", ["text", "label"], labelled_rows(30, seed=1))
    settings = "--set", "encoders.main.prefix=query: ", "--set", "encoders.main.precision=fp32"
    train(data, "--valid", valid, *settings, *finetune())
    embedpipe("score", "model", valid, "--out", "cached.csv")
    assert embedpipe("score", "model", valid, "--out", "fresh.csv", "--no-cache")["encoded"] == 30
    cached, fresh = (
        [float(row["confidence"]) for row in read_csv(name)] for name in ("cached.csv", "fresh.csv")
    )
    assert fresh == pytest.approx(cached, abs=1e-5)
    # The saved encoder carries the prefix itself, for embedpipe and for sentence-transformers.
    embedpipe(
        "encode",
        valid,
        "--text",
        "text",
        "--encoder",
        "model/encoders/main",
        "--precision",
        "fp32",
        "--out",
        "v.parquet",
    )
    theirs = SentenceTransformer("model/encoders/main", device="cpu")
    texts = [row["text"] for row in read_csv(valid)]
    np.testing.assert_allclose(embeddings("v.parquet"), theirs.encode(texts), atol=2e-5)
    np.testing.assert_allclose(
        theirs.encode(texts), theirs.encode([f"query: {t}" for t in texts], prompt=""), atol=2e-5
    )


def test_divergence_is_a_message(train, data):
    assert "Lower learning_rate" in train(data, *finetune(learning_rate=1e30), code=2)


def test_an_epoch_sees_each_row_once_in_batches_of_similar_length():
    lengths = np.random.default_rng(0).integers(5, 60, 3000)
    schedule = Schedule(epochs=2, batch_size=32, warmup=0.1, seed=0)
    first, second = (
        [rows for ((_, rows),) in schedule.steps({"task": lengths}, history)] for history in ([], [{}])
    )
    assert sorted(np.concatenate(first)) == list(range(3000))
    assert sum(lengths[rows].max() * len(rows) for rows in first) < 1.05 * lengths.sum()
    assert not np.array_equal(first[0], second[0])
    rates = [schedule.rate_factor(step, 100) for step in (0, 9, 10, 55, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 1 / 90])


@pytest.mark.parametrize(
    ("abilities", "expected"), [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")]
)
def test_a_cpu_gets_bf16_only_where_it_is_native(monkeypatch, abilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities)
    assert fastest_float(torch.device("cpu")) == expected


def test_few_labels_pull_a_class_together_with_a_bounded_number_of_pairs(train):
    rows = labelled_rows(24)
    texts, labels = (np.array(column) for column in zip(*labelled_rows(60, seed=1), strict=True))
    data, valid = (write_csv(f"{name}.csv", ["text", "label"], rows) for name in ("data", "valid"))
    gaps = {}
    for setting in "auto", "false":
        train(data, "--valid", valid, "--finetune", "--set", f"encoders.main.finetune.contrastive={setting}")
        vectors = encode(Path("model/encoders/main"), list(texts))
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        alike, is_kin = units @ units.T, labels[:, None] == labels
        gaps[setting] = alike[is_kin].mean() - alike[~is_kin].mean()
        steps = [json.loads(line) for line in Path("model/training.jsonl").read_text().splitlines()]
        assert max(step["step"] for step in steps if step["run"] == "finetune.main") <= 30
    assert gaps["auto"] > 2 * gaps["false"]
