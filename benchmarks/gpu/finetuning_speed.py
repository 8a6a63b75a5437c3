"""Steps per second, compared with transformers' Trainer on the same model, rows and settings."""

from pathlib import Path

import numpy as np
import torch
from training_speed import WARMUP_STEPS, steps_per_second, train_embedpipe, train_transformers

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import DTYPES, fastest_float
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.training.schedule import Schedule
from gpu import samples, timing
from gpu.learning import make_trainer

GOAL = 1.5  # embedpipe's speed divided by the peer's
PASSES = 2
BATCH_SIZE = 32
STEPS_PROFILED = 10
PEER_SAMPLING = ("random", "group_by_length")  # its default, and one that pads less


def check(device: torch.device, work: Path, figures: dict) -> None:
    if device.type == "cpu":
        shapes = {"small": samples.SMALL}
        steps = 2
    else:
        shapes = {"MiniLM": samples.MINILM, "BERT-base": samples.BERT_BASE}
        steps = 50
    for name, shape in shapes.items():
        folder = samples.make_encoder(work / name, shape)
        for kind in "short", "long":
            texts = samples.texts(kind, BATCH_SIZE * (WARMUP_STEPS + steps), shape)
            figures[f"{name}, {kind} texts"] = compare(folder, texts, shape, device)


def compare(folder: Path, texts: list[str], shape: samples.Shape, device: torch.device) -> dict:
    """Compare the best pass of each. By its second pass, the peer has cuDNN's plan for every input shape."""
    precision = fastest_float(device)
    checkpoint = Checkpoint(folder)
    rows = [(text, row % len(samples.TOPICS)) for row, text in enumerate(texts)]
    job = folder, rows, BATCH_SIZE, precision, device
    best = dict.fromkeys([*PEER_SAMPLING, "ours"], 0.0)
    for _ in range(PASSES):
        for sampling in PEER_SAMPLING:
            best[sampling] = max(best[sampling], steps_per_second(train_transformers(*job, sampling)))
        best["ours"] = max(best["ours"], steps_per_second(train_embedpipe(*job)))
    ratio = best["ours"] / max(best[sampling] for sampling in PEER_SAMPLING)
    lengths = TextTokenizer(checkpoint, checkpoint.spec())(texts).lengths
    # A backward pass costs twice as much as a forward pass.
    flops_per_step = 3 * shape.flops(lengths) * BATCH_SIZE / len(texts)
    matmul_rate = timing.matmul_rate(DTYPES[precision], device)
    return {
        "tokens a text": float(lengths.mean()),
        "precision": precision,
        "steps a second": best["ours"],
        **{f"peer's, with {sampling} sampling": best[sampling] for sampling in PEER_SAMPLING},
        "ratio to the faster": ratio,
        f"meets the goal of {GOAL}": ratio >= GOAL,
        "matmul TFLOPs a second": matmul_rate / 1e12,
        "share of that rate": flops_per_step * best["ours"] / matmul_rate,
        "profile": profile(folder, rows, precision, device),
    }


def profile(folder: Path, rows: list, precision: str, device: torch.device) -> dict:
    """Profile the training steps alone, without the loading of the model."""
    rows = rows[: BATCH_SIZE * STEPS_PROFILED]
    trainer = make_trainer(folder, rows, [], precision, device, Schedule(1, BATCH_SIZE, seed=0))
    trainer.state.network.train()

    def take_steps() -> None:
        for batch in np.split(np.arange(len(rows)), len(rows) // BATCH_SIZE):
            trainer.step([("task", batch)], rate_factor=0.01)

    take_steps()  # the first steps allocate memory
    return {"seconds": timing.seconds(take_steps, device)} | timing.profiled(take_steps, device)
