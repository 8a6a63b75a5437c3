"""The GPU path's logic, run on the CPU. `make gpu-check` runs it on a real GPU."""

import json
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FAMILIES,
    ROOT,
    TEXTS,
    codes,
    cosines,
    embedpipe,
    encode,
    labelled_rows,
    make_encoder,
    make_writer,
    write_csv,
)

from embedpipe import embedding
from embedpipe.encoder import engine, gpu, hardware
from embedpipe.encoder.dispatch import GpuDispatcher
from embedpipe.encoder.tokens import Tokens
from embedpipe.errors import InputError
from embedpipe.threads import overlapped
from embedpipe.training.backbone import Backbone

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def clear_cached_probes():
    probes = (gpu.flash_attention_works, hardware._why_unusable)
    for probe in probes:
        probe.cache_clear()
    yield
    for probe in probes:
        probe.cache_clear()


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_without_flash_attention_gives_the_same_vectors(family, tmp_path, monkeypatch):
    folder = make_encoder(tmp_path, family)
    expected = encode(folder, TEXTS)
    monkeypatch.setattr(engine, "_kernels", lambda *_: gpu.GpuKernels(torch.float32))
    monkeypatch.setattr(engine, "CpuDispatcher", GpuDispatcher)
    np.testing.assert_allclose(encode(folder, TEXTS), expected, atol=2e-5)


@pytest.mark.parametrize("window", [None, 8])
@pytest.mark.parametrize("error", [0, 0.5])
def test_flash_attention_is_used_only_if_it_agrees_with_padded_attention(monkeypatch, error, window):
    def flash(query, key, value, starts, key_starts, max_length, max_key_length, window_size=(99, 99)):
        assert starts.dtype == torch.int32
        assert max_length == starts.diff().max()
        texts = zip(*(part.split(starts.diff().tolist()) for part in (query, key, value)), strict=True)
        attend = torch.nn.functional.scaled_dot_product_attention
        attended = []
        for text in texts:
            is_near = torch.ones(len(text[0]), len(text[0])).triu(-window_size[0]).tril(window_size[1]).bool()
            attended.append(attend(*(x.transpose(0, 1) for x in text), is_near).transpose(0, 1))
        return torch.cat(attended) + error

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", flash)
    assert gpu.flash_attention_works(torch.float32, CPU, 32, 2, window) is (not error)


def test_attention_on_a_gpu_leaves_out_cudnn_and_then_restores_it():
    with hardware.attention_without_cudnn(torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_gpu_that_torch_has_no_kernels_for_is_skipped_unless_it_is_named(model, data, monkeypatch):
    ones = torch.ones
    no_code = RuntimeError("CUDA error: no kernel image is available for execution")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch, "ones", lambda size, device: (failing(no_code) if device == "cuda" else ones)(size)
    )
    command = "score", model, data, "--out", "out.csv"
    assert codes(embedpipe(*command)) == {"unusable_gpu"}
    assert "no kernel image" in embedpipe(*command, "--device", "cuda", code=2)


def dispatch_within(max_tokens):
    def forward(tokens):
        if len(tokens.ids) > max_tokens:
            raise torch.OutOfMemoryError
        return torch.from_numpy(tokens.lengths)

    lengths = np.random.default_rng(0).integers(1, 50, 200)
    ids = np.zeros(lengths.sum(), np.int32)
    return lengths, list(GpuDispatcher(4096)(forward, Tokens(ids, ids, lengths, lengths < 0)))


def test_running_out_of_memory_shrinks_the_batches_and_loses_no_text():
    lengths, batches = dispatch_within(300)
    texts, results = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(texts) == list(range(200))
    assert results.tolist() == lengths[texts].tolist()


def test_no_room_for_one_text_gets_a_message():
    with pytest.raises(InputError, match="--device cpu"):
        dispatch_within(10)


MEMORY_ERRORS = [
    torch.OutOfMemoryError(),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling it"),
]


@pytest.mark.parametrize("error", MEMORY_ERRORS)
@pytest.mark.parametrize(
    ("function", "purpose"),
    [
        ("embedpipe.encoder.engine.read_weights", "load the encoder"),
        ("embedpipe.training.backbone.Backbone.to", "load the encoder"),
        ("embedpipe.training.backbone.Backbone.forward", "train"),
        ("torch.optim.AdamW.step", "train"),
    ],
)
def test_a_lack_of_memory_in_train_is_a_message(train, data, monkeypatch, function, purpose, error):
    monkeypatch.setattr(function, failing(error))
    options = [] if "read_weights" in function else ["--finetune"]
    assert f"too little free memory to {purpose}" in train(data, *options, code=2)


@pytest.mark.parametrize("method", ["to", "generate"])
def test_a_lack_of_memory_in_generate_is_a_message(monkeypatch, method):
    folder = make_writer("writer")
    monkeypatch.setattr(f"transformers.GPT2LMHeadModel.{method}", failing(torch.OutOfMemoryError()))
    assert "--device cpu" in embedpipe("generate", "old", "--model", folder, code=2)


def test_training_in_smaller_passes_reaches_the_same_encoder(train, data, monkeypatch):
    options = "--finetune", "--no-cache", "--device", "cpu"
    for key, value in ("precision", "fp32"), ("contrastive", "false"), ("learning_rate", 1e-3), ("epochs", 1):
        options += "--set", f"encoders.main.finetune.{key}={value}"
    train(data, *options, "--out", "unlimited")
    forward = Backbone.forward
    calls = []

    def limited_forward(backbone, tokens):
        calls.append(len(tokens.ids))
        if len(tokens.ids) > 100 or len(calls) == 4:  # once, when some gradients have been added up
            raise torch.OutOfMemoryError
        return forward(backbone, tokens)

    monkeypatch.setattr(Backbone, "forward", limited_forward)
    train(data, *options)
    unlimited, limited = (encode(Path(name, "encoders/main"), TEXTS) for name in ("unlimited", "model"))
    np.testing.assert_allclose(limited, unlimited, atol=1e-3)


@given(st.integers(0, 12), st.integers(1, 4))
def test_overlapped_work_keeps_its_order_and_reads_only_a_little_ahead(count, at_once):
    read = []
    rng = random.Random(0)

    def items():
        for item in range(count):
            read.append(item)
            yield item

    def finish(item):
        time.sleep(rng.random() / 1000)
        return -item

    results = []
    for result in overlapped(lambda item: 2 * item, finish, items(), at_once):
        results.append(result)
        assert len(read) <= len(results) + at_once
    assert results == [-2 * item for item in range(count)]


def test_scoring_several_chunks_at_once_writes_the_same_file(model, monkeypatch):
    data = write_csv("many.csv", ["text", "label"], labelled_rows(13_000))
    expected = embedpipe("score", model, data, "--out", "one.csv", "--no-cache")
    finish = embedding.CachedEmbedder.finish
    threads = set()

    def watched(*arguments):
        threads.add(threading.get_ident())
        return finish(*arguments)

    monkeypatch.setattr("embedpipe.model.base.chunks_at_once", lambda _: 3)
    monkeypatch.setattr(engine, "CpuDispatcher", GpuDispatcher)
    monkeypatch.setattr(embedding.CachedEmbedder, "finish", watched)
    assert (
        embedpipe("score", model, data, "--out", "three.csv", "--no-cache")["encoded"] == expected["encoded"]
    )
    assert len(threads) > 2
    pd.testing.assert_frame_equal(pd.read_csv("three.csv"), pd.read_csv("one.csv"), atol=1e-2)


@needs_gpu
@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("pooling", ["mean", "cls+max+weightedmean+lasttoken"])
def test_the_gpu_agrees_with_the_cpu(family, precision, pooling, tmp_path):
    folder = make_encoder(tmp_path, family)
    vectors = encode(folder, TEXTS, "cuda", precision=precision, pooling=pooling)
    assert cosines(vectors, encode(folder, TEXTS, pooling=pooling)).min() > 0.999


def gpu_check(*options):
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--out", "check.json", *options]
    code = subprocess.run(command).returncode
    return code, json.loads(Path("check.json").read_text())


@pytest.mark.slow
def test_the_gpu_check_passes_on_the_cpu():
    code, report = gpu_check("--device", "cpu")
    assert {name: part["error"] for name, part in report["parts"].items() if not part["passed"]} == {}
    assert code == 0 and len(report["parts"]) == 8


@pytest.mark.slow
def test_the_gpu_check_fails_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code, report = gpu_check()
    assert code == 1 and "is not available" in report["parts"]["machine"]["error"]
