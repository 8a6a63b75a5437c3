"""Texts a second beside sentence-transformers in fp16, from strings to vectors in the CPU's memory."""

from functools import partial
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import CachedEmbedder
from embedpipe.encoder.hardware import DTYPES
from embedpipe.runtime import Runtime
from gpu import samples, timing

GOAL, PASSES = 2, 2
PEER_BATCH_SIZES = 32, 256  # its default, and one that suits a large card


def check(device: torch.device, work: Path, figures: dict) -> None:
    shapes, counts = (
        {"MiniLM": samples.MINILM, "BERT-base": samples.BERT_BASE},
        {"short": 32_000, "long": 12_000},
    )
    dtype, precision = torch.float16, "auto"
    if device.type == "cpu":
        shapes, counts = {"small": samples.SMALL}, {"short": 200, "long": 20}
        dtype, precision = torch.float32, "fp32"
    for name, shape in shapes.items():
        folder = samples.make_encoder(work / name, shape)
        runtime = Runtime(work, str(device), use_cache=False)
        embedder = CachedEmbedder.from_settings(
            EncoderSettings(model=str(folder), precision=precision), runtime
        )
        peer = SentenceTransformer(str(folder), device=str(device), model_kwargs={"dtype": dtype})
        rate = timing.matmul_rate(DTYPES[embedder.spec.precision], device)
        for kind, count in counts.items():
            figures[f"{name}, {kind} texts"] = compare(
                embedder, peer, samples.texts(kind, count, shape), shape, rate, device
            )


def compare(
    embedder: CachedEmbedder,
    peer: SentenceTransformer,
    texts: list[str],
    shape: samples.Shape,
    matmul_rate: float,
    device: torch.device,
) -> dict:
    """Each keeps its best pass. So the peer has met every shape before, and cuDNN has its plans."""
    contestants = {size: partial(peer.encode, texts, batch_size=size) for size in PEER_BATCH_SIZES}
    contestants["ours"] = partial(embedder.embed, texts)
    passes = [
        {name: timing.seconds(work, device) for name, work in contestants.items()} for _ in range(PASSES)
    ]
    best = {name: min(times[name] for times in passes) for name in contestants}
    lengths = embedder.prepare(texts).tokens.lengths
    agreement = samples.cosines(embedder.embed(texts[:100]).vectors, peer.encode(texts[:100])).min()
    assert agreement > 0.999, agreement
    ratio = min(best[size] for size in PEER_BATCH_SIZES) / best["ours"]
    return {
        "tokens a text": float(lengths.mean()),
        "precision": embedder.spec.precision,
        "texts a second": len(texts) / best["ours"],
        **{f"peer's, in batches of {size}": len(texts) / best[size] for size in PEER_BATCH_SIZES},
        "ratio to the faster": ratio,
        f"meets the goal of {GOAL}": ratio >= GOAL,
        "matmul TFLOPs a second": matmul_rate / 1e12,
        "share of that rate": shape.flops(lengths) / best["ours"] / matmul_rate,
        "profile": timing.profiled(contestants["ours"], device) | {"seconds": best["ours"]},
    }
