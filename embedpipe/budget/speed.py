"""How fast this machine scores and trains, measured on a task's own texts."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from embedpipe.config.settings import EncoderSettings
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import choose_device, fastest_float
from embedpipe.encoder.memory import needing_memory
from embedpipe.features.blocks import encoder_inputs, feature_names
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import extra_features
from embedpipe.training.backbone import Backbone
from embedpipe.training.loop import Optimization, Trainer
from embedpipe.training.objective import Examples
from embedpipe.training.readers import TextReader
from embedpipe.training.schedule import Schedule
from embedpipe.training.supervised import HeadShape, supervised

Sides = Sequence[Sequence[str]]
_CHARACTERS_SCORED, _ROWS_TOKENISED, _STEPS_TIMED = 30_000, 1000, 5


def scoring_speed(model: Path, task: str, sides: Sides, runtime: Runtime) -> float:
    """Rows a second, once the model is loaded, with no cache."""
    predictor = Predictor(SavedTask.open(model, task), replace(runtime, use_cache=False, reporter=Reporter()))
    characters = sum(len(text) for side in sides for text in side)
    sample = _sample(sides, max(4, len(sides[0]) * _CHARACTERS_SCORED // characters))
    for some in _sample(sample, 2), sample:  # the first call loads compiled code
        started, gaps = time.perf_counter(), [[""] * len(some[0])] * len(predictor.task.extras)
        predictor.predict(some, extra_features(predictor.task.extras, gaps))
    return len(sample[0]) / (time.perf_counter() - started)


@needing_memory("train")
def training_speed(
    folder: Path, encoder: EncoderSettings, sides: Sides, runtime: Runtime, patience: float
) -> float:
    """Rows a second, from a few real steps. It takes no more of them after `patience` seconds."""
    assert encoder.finetune
    device, checkpoint = choose_device(runtime), Checkpoint(folder)
    precision = fastest_float(device) if encoder.finetune.precision == "auto" else encoder.finetune.precision
    spec = checkpoint.spec(encoder.pooling, encoder.max_length, encoder.known_prefix, precision)
    backbone, sample = Backbone(checkpoint, spec), _sample(sides, _ROWS_TOKENISED)
    features = feature_names(len(sides) == 2, encoder.cross, encoder.finetune.pair)
    tokens = [backbone.tokenize(side) for side in encoder_inputs(sample, features == ["joint"])]
    rows = Examples(tokens, np.resize([0.0, 1.0], len(sample[0])), np.ones(len(sample[0])))
    task = supervised("", (rows, rows), TextReader(features, backbone.width, False), HeadShape(), classes=2)
    schedule = Schedule(1, encoder.finetune.batch_size, seed=0)
    trainer = Trainer(backbone, [task], schedule, Optimization(1e-6, 0.01, 1.0, spec.precision), device)
    trainer.state.network.train()
    # A step has a fixed cost too, so those of about the mean size stand for them all.
    steps = schedule.steps({"": rows.lengths}, [])
    sizes = np.array([rows.lengths[step[0][1]].sum() for step in steps])
    typical = np.resize(np.argsort(np.abs(sizes - sizes.mean())), 1 + _STEPS_TIMED)
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < len(typical) and sum(seconds) < patience):
        started = time.perf_counter()
        trainer.step(steps[typical[len(seconds)]], 1.0)
        if device.type != "cpu":
            torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - started)
    return len(rows) / len(steps) / float(np.median(seconds[1:]))  # the first step allocates


def _sample(sides: Sides, count: int) -> Sides:
    rows = np.random.default_rng(0).permutation(len(sides[0]))[:count]
    return [[side[row] for row in rows] for side in sides]
