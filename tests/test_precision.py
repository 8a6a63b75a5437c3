"""Lower precisions are near fp32, do not depend on the batch, and are chosen_precision only when faithful."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import LONG, TEXTS, codes, cosines, embeddings, embedpipe, encode, make_encoder, write_csv

from embedpipe.encoder import precision
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.int8.tile import IS_SUPPORTED

needs_int8 = pytest.mark.skipif(not IS_SUPPORTED, reason="needs an x86 CPU with AVX2")
PRECISIONS = ["fp32", "bf16", "fp16", pytest.param("int8", marks=needs_int8)]


def encode_file(encoder, texts, *options):
    write_csv("in.csv", ["text"], [[text] for text in texts])
    options = "--encoder", encoder, "--device", "cpu", "--out", "out.parquet", *options
    return embedpipe("encode", "in.csv", "--text", "text", *options), embeddings("out.parquet")


def chosen_precision(encoder):
    assert not codes(encode_file(encoder, ["herd"])[0])
    (cached,) = embedpipe("cache", "info")["encoders"]
    return cached["precision"]


@pytest.mark.parametrize("name", PRECISIONS)
def test_every_precision_is_finite_and_near_fp32_on_an_empty_text_too(encoder, name):
    assert cosines(encode(encoder, TEXTS, precision=name), encode(encoder, TEXTS)).min() > 0.999


@pytest.mark.parametrize("name", PRECISIONS)
def test_a_vector_is_the_same_alone_beside_others_and_from_the_cache(encoder, name):
    _, (alone,) = encode_file(encoder, ["old cider"], "--precision", name, "--no-cache")
    texts = ["old cider", LONG, *TEXTS]
    _, cold = encode_file(encoder, texts, "--precision", name)
    result, warm = encode_file(encoder, texts, "--precision", name)
    rounding = {"int8": 0, "fp32": 1e-5, "fp16": 2e-3, "bf16": 2e-2}[name]
    np.testing.assert_allclose(cold[0], alone, atol=rounding, rtol=0)
    np.testing.assert_array_equal(warm, cold)
    assert result["encoded"] == 0


def test_auto_takes_the_fastest_precision_when_it_is_faithful(encoder):
    assert (
        chosen_precision(encoder)
        == [*precision.candidates(Checkpoint(encoder), torch.device("cpu")), "fp32"][0]
    )


def test_auto_keeps_fp32_for_an_encoder_that_is_sensitive_to_rounding(tmp_path):
    assert (
        chosen_precision(make_encoder(tmp_path / "chaotic", initializer_range=5.0, num_hidden_layers=6))
        == "fp32"
    )


def test_auto_skips_a_precision_that_overflows(encoder, tmp_path, monkeypatch):
    overflowing = shutil.copytree(encoder, tmp_path / "overflowing")
    weights = load_file(encoder / "model.safetensors")
    weights["encoder.layer.0.output.dense.weight"] = weights["encoder.layer.0.output.dense.weight"] * 1e6
    save_file(weights, overflowing / "model.safetensors")
    monkeypatch.setattr(precision, "candidates", lambda *_: ["fp16", "bf16"])
    assert chosen_precision(overflowing) == "bf16"


def test_int8_on_another_architecture_falls_back_with_a_warning(tmp_path):
    folder = make_encoder(tmp_path / "electra", "electra")
    result, vectors = encode_file(folder, ["herd"], "--precision", "int8")
    assert codes(result) == {"precision_fallback"}
    np.testing.assert_allclose(vectors, encode(folder, ["herd"]), atol=1e-6)


@pytest.mark.parametrize(
    ("cosine", "rows", "expected"),
    [(0.996, 100, True), (0.994, 100, False), (0.985, 5, True), (0.975, 5, False)],
)
def test_faithful_means_a_high_mean_and_a_high_first_percentile(cosine, rows, expected):
    exact = np.tile([3.0, 0.0], (100, 1))
    vectors = exact.copy()
    vectors[:rows] = cosine, (1 - cosine**2) ** 0.5
    assert precision.is_faithful(vectors, exact) is expected
