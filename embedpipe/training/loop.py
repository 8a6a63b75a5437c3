"""The one training loop."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from embedpipe.encoder.batches import by_length
from embedpipe.encoder.hardware import DTYPES
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.training.backbone import Backbone
from embedpipe.training.schedule import Schedule
from embedpipe.training.state import TrainingState
from embedpipe.training.tasks import Examples, Task

SECONDS_BETWEEN_SAVES = 120.0
_TOKENS_PER_PASS = 4096  # a batch of long texts goes through in parts, which bounds memory


@dataclass(frozen=True)
class Optimization:
    learning_rate: float
    weight_decay: float
    clip_norm: float
    precision: str


def default_learning_rate(hidden_size: int) -> float:
    """3e-5 for a base model, 2e-5 for a large one, 8.5e-5 for MiniLM."""
    return min(3e-5 * (768 / hidden_size) ** 1.5, 1e-3)


def best_epoch(history: Sequence[dict[str, Any]]) -> int:
    """The epoch with the best mean tuning score, then the lowest loss. With no tuning rows, the last."""

    def merit(record: dict[str, Any]) -> tuple[float, float, int]:
        results = record["tuning"].values()
        return sum(r["score"] for r in results), -sum(r["loss"] for r in results), record["epoch"]

    return max(history, key=merit)["epoch"]


class Trainer:
    def __init__(
        self,
        backbone: Backbone,
        tasks: Sequence[Task],
        schedule: Schedule,
        optimization: Optimization,
        device: torch.device,
    ) -> None:
        self._backbone, self._tasks = backbone, tasks
        self._schedule, self._optimization, self._device = schedule, optimization, device
        network = nn.ModuleList([backbone, *tasks]).to(device)
        matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
        biases_and_norms = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "weight_decay": optimization.weight_decay},
            {"params": biases_and_norms, "weight_decay": 0.0},
        ]
        scaler = torch.amp.GradScaler(device.type, enabled=optimization.precision == "fp16")
        self._state = TrainingState(network, torch.optim.AdamW(groups, fused=True), scaler)

    def train(self, save_file: Path, reporter: Reporter) -> list[dict[str, Any]]:
        """Leave the best epoch's weights in the backbone, and return a record of each epoch."""
        state, schedule = self._state, self._schedule
        per_epoch = schedule.steps_per_epoch(self._tasks)
        steps = per_epoch * schedule.epochs
        state.restore(save_file)
        if state.step:
            reporter.note(f"Resuming at step {state.step:,} of {steps:,}")
        with reporter.progress("Fine-tuning", steps - state.step) as advance:
            for epoch in range(len(state.history), schedule.epochs):
                state.network.train()
                saved_at = time.monotonic()
                for task, rows in schedule.batches(self._tasks, epoch)[state.step - epoch * per_epoch :]:
                    loss = self._step(task, task.fit.take(rows), schedule.rate_factor(state.step, steps))
                    state.epoch_loss += loss / per_epoch
                    state.step += 1
                    advance(1)
                    if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        state.save(save_file)
                        saved_at = time.monotonic()
                record = self._end_epoch()
                state.save(save_file)
                reporter.note(_describe(record, schedule.epochs))
        state.network.load_state_dict(state.best_weights)
        return state.history

    def _step(self, task: Task, batch: Examples, rate_factor: float) -> float:
        state, settings = self._state, self._optimization
        # Seeding each step makes dropout after a resume what it would have been without the kill.
        torch.manual_seed(self._schedule.seed * 2**32 + state.step)
        total = 0.0
        for outputs, part in self._passes(task, batch):
            loss = task.loss(outputs, part.targets) / len(batch)
            state.scaler.scale(loss).backward()
            total += loss.item()
        if not np.isfinite(total):
            raise InputError(
                f"Fine-tuning diverged at step {state.step + 1}: the loss is not finite. "
                "Lower finetune.learning_rate, or set finetune.precision to fp32."
            )
        for group in state.optimizer.param_groups:
            group["lr"] = settings.learning_rate * rate_factor
        state.scaler.unscale_(state.optimizer)
        nn.utils.clip_grad_norm_(state.network.parameters(), settings.clip_norm)
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()
        return total

    def _passes(self, task: Task, examples: Examples) -> Iterator[tuple[Tensor, Examples]]:
        precision = self._optimization.precision
        for rows in by_length(examples.lengths, _TOKENS_PER_PASS):
            part = examples.take(rows)
            with torch.autocast(self._device.type, DTYPES[precision], enabled=precision != "fp32"):
                vectors = [self._backbone(side) for side in part.sides]
            yield task(vectors), part

    @torch.no_grad()
    def _end_epoch(self) -> dict[str, Any]:
        state = self._state
        state.network.eval()
        tuning = {task.name: self._assess(task) for task in self._tasks if len(task.tuning)}
        record = {"epoch": len(state.history) + 1, "loss": state.epoch_loss, "tuning": tuning}
        state.history.append(record)
        state.epoch_loss = 0.0
        if best_epoch(state.history) == record["epoch"]:
            state.best_weights = state.weights()
        return record

    def _assess(self, task: Task) -> dict[str, Any]:
        passes = list(self._passes(task, task.tuning))
        outputs = torch.cat([outputs for outputs, _ in passes])
        targets = np.concatenate([part.targets for _, part in passes])
        loss = task.loss(outputs, targets).item() / len(targets)
        return {"metric": task.metric, "score": task.score(outputs, targets), "loss": loss}


def _describe(record: dict[str, Any], epochs: int) -> str:
    scores = [f", {name} tuning {r['metric']} {r['score']:.4f}" for name, r in record["tuning"].items()]
    return f"Epoch {record['epoch']} of {epochs}: loss {record['loss']:.4f}{''.join(scores)}"
