"""Texts per second, compared with sentence-transformers in fp16, from strings to vectors in CPU memory."""

from functools import partial
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import CachedEmbedder
from embedpipe.encoder.hardware import DTYPES
from embedpipe.runtime import Runtime
from gpu import samples, timing

GOAL = 2  # embedpipe's speed divided by the peer's
PASSES = 2
PEER_BATCH_SIZES = (32, 256)  # its default, and one that suits a large GPU


def check(device: torch.device, work: Path, figures: dict) -> None:
    if device.type == "cpu":
        shapes = {"small": samples.SMALL}
        counts = {"short": 200, "long": 20}
        peer_dtype = torch.float32
        precision = "fp32"
    else:
        shapes = {"MiniLM": samples.MINILM, "BERT-base": samples.BERT_BASE}
        counts = {"short": 32_000, "long": 12_000}
        peer_dtype = torch.float16
        precision = "auto"
    for name, shape in shapes.items():
        folder = samples.make_encoder(work / name, shape)
        settings = EncoderSettings(model=str(folder), precision=precision)
        embedder = CachedEmbedder.from_settings(settings, Runtime(work, str(device), use_cache=False))
        peer = SentenceTransformer(str(folder), device=str(device), model_kwargs={"dtype": peer_dtype})
        matmul_rate = timing.matmul_rate(DTYPES[embedder.spec.precision], device)
        for kind, count in counts.items():
            texts = samples.texts(kind, count, shape)
            figures[f"{name}, {kind} texts"] = compare(embedder, peer, texts, shape, matmul_rate, device)


def compare(
    embedder: CachedEmbedder,
    peer: SentenceTransformer,
    texts: list[str],
    shape: samples.Shape,
    matmul_rate: float,
    device: torch.device,
) -> dict:
    """Compare the best pass of each. By its second pass, the peer has cuDNN's plan for every input shape."""
    runs = {size: partial(peer.encode, texts, batch_size=size) for size in PEER_BATCH_SIZES}
    runs["ours"] = partial(embedder.embed, texts)
    passes = []
    for _ in range(PASSES):
        passes.append({name: timing.seconds(run, device) for name, run in runs.items()})
    best = {name: min(seconds[name] for seconds in passes) for name in runs}
    lengths = embedder.prepare(texts).tokens.lengths
    min_cosine = samples.cosines(embedder.embed(texts[:100]).vectors, peer.encode(texts[:100])).min()
    assert min_cosine > 0.999, min_cosine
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
        "profile": timing.profiled(runs["ours"], device) | {"seconds": best["ours"]},
    }
