"""Steps a second beside transformers' Trainer, on the same model, rows, batch size and precision."""

from pathlib import Path

import numpy as np
import torch
from training_speed import UNTIMED_STEPS, ours, speed, theirs

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import DTYPES, fastest_float
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.training.schedule import Schedule
from gpu import samples, timing
from gpu.learning import make_trainer

GOAL, PASSES, BATCH_SIZE, STEPS_PROFILED = 1.5, 2, 32, 10
PEER_SAMPLING = "random", "group_by_length"  # its default, and one that pads less


def check(device: torch.device, work: Path, figures: dict) -> None:
    shapes, steps = {"MiniLM": samples.MINILM, "BERT-base": samples.BERT_BASE}, 50
    if device.type == "cpu":
        shapes, steps = {"small": samples.SMALL}, 2
    for name, shape in shapes.items():
        folder = samples.make_encoder(work / name, shape)
        for kind in "short", "long":
            texts = samples.texts(kind, BATCH_SIZE * (UNTIMED_STEPS + steps), shape)
            figures[f"{name}, {kind} texts"] = compare(folder, texts, shape, device)


def compare(folder: Path, texts: list[str], shape: samples.Shape, device: torch.device) -> dict:
    """Each keeps its best pass. So the peer has met every shape before, and cuDNN has its plans."""
    precision, checkpoint = fastest_float(device), Checkpoint(folder)
    rows = [(text, row % len(samples.TOPICS)) for row, text in enumerate(texts)]
    job = folder, rows, BATCH_SIZE, precision, device
    passes = [
        {sampling: speed(theirs(*job, sampling)) for sampling in PEER_SAMPLING} | {"ours": speed(ours(*job))}
        for _ in range(PASSES)
    ]
    best = {name: max(speeds[name] for speeds in passes) for name in passes[0]}
    ratio = best["ours"] / max(best[sampling] for sampling in PEER_SAMPLING)
    lengths = TextTokenizer(checkpoint, checkpoint.spec())(texts).lengths
    flops_a_step = 3 * shape.flops(lengths) * BATCH_SIZE / len(texts)
    matmul_rate = timing.matmul_rate(DTYPES[precision], device)
    return {
        "tokens a text": float(lengths.mean()),
        "precision": precision,
        "steps a second": best["ours"],
        **{f"peer's, with {sampling} sampling": best[sampling] for sampling in PEER_SAMPLING},
        "ratio to the faster": ratio,
        f"meets the goal of {GOAL}": ratio >= GOAL,
        "matmul TFLOPs a second": matmul_rate / 1e12,
        "share of that rate": flops_a_step * best["ours"] / matmul_rate,
        "profile": profile(folder, rows, precision, device),
    }


def profile(folder: Path, rows: list, precision: str, device: torch.device) -> dict:
    """Of the steps alone, without loading the model."""
    rows = rows[: BATCH_SIZE * STEPS_PROFILED]
    trainer = make_trainer(folder, rows, [], precision, device, Schedule(1, BATCH_SIZE, seed=0))
    trainer.state.network.train()

    def take_steps() -> None:
        for batch in np.split(np.arange(len(rows)), len(rows) // BATCH_SIZE):
            trainer.step([("task", batch)], rate_factor=0.01)

    take_steps()  # the first ones allocate
    return {"seconds": timing.seconds(take_steps, device)} | timing.profiled(take_steps, device)
