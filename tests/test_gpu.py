"""The GPU path's logic runs on the CPU. The tests that need a card run wherever there is one."""

import numpy as np
import pytest
import torch
from support import FAMILIES, TEXTS, cosines, encode, make_encoder

from embedpipe.encoder import engine, gpu
from embedpipe.encoder.dispatch import GpuDispatcher
from embedpipe.encoder.tokens import Tokens
from embedpipe.errors import InputError

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def unavailable(*arguments):
    raise NotImplementedError


@pytest.mark.parametrize("family", FAMILIES)
def test_a_card_without_the_fast_steps_gives_the_same_vectors(family, tmp_path, monkeypatch):
    folder = make_encoder(tmp_path, family)
    expected = encode(folder, TEXTS)
    monkeypatch.setattr(gpu, "_fused_add_norm", lambda: unavailable)
    monkeypatch.setattr(engine, "_kernels", lambda *_: gpu.GpuKernels(torch.float32, CPU, 32, 2))
    monkeypatch.setattr(engine, "CpuDispatcher", GpuDispatcher)
    np.testing.assert_allclose(encode(folder, TEXTS), expected, atol=2e-5)


@pytest.mark.parametrize("error", [0, 0.5])
def test_flash_attention_is_used_only_if_it_agrees_with_the_plain_kind(monkeypatch, error):
    def varlen_attn(query, key, value, starts, key_starts, longest, longest_key):
        assert starts.dtype == torch.int32
        assert longest == starts.diff().max()
        texts = zip(*(part.split(starts.diff().tolist()) for part in (query, key, value)), strict=True)
        attend = torch.nn.functional.scaled_dot_product_attention
        return (
            torch.cat([attend(*(x.transpose(0, 1) for x in text)).transpose(0, 1) for text in texts]) + error
        )

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen_attn)
    monkeypatch.setattr(gpu, "_fused_add_norm", lambda: unavailable)
    assert gpu.GpuKernels(torch.float32, CPU, 32, 2).uses_flash is (not error)


def dispatch_within(room):
    def forward(tokens):
        if len(tokens.ids) > room:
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


@needs_gpu
@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_gpu_agrees_with_the_cpu(family, precision, tmp_path):
    folder = make_encoder(tmp_path, family)
    assert cosines(encode(folder, TEXTS, "cuda", precision=precision), encode(folder, TEXTS)).min() > 0.999


@needs_gpu
def test_a_recent_card_takes_flash_attention():
    is_recent = torch.cuda.get_device_capability() >= (8, 0)
    assert gpu.GpuKernels(torch.float16, torch.device("cuda"), 384, 12).uses_flash is is_recent
