"""The one training loop."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from embedpipe.encoder.batches import by_length
from embedpipe.encoder.memory import is_out_of_memory
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.process_group import ProcessGroup
from embedpipe.training.schedule import History, Schedule, Step
from embedpipe.training.state import TrainingState

SECONDS_BETWEEN_SAVES = 120.0
# A batch of long texts goes through in parts, which bounds memory.
_TOKENS_PER_CPU_PASS, _TOKENS_PER_GPU_PASS = 8192, 16384

T = TypeVar("T")
Log = Callable[[int, Mapping[str, float]], None]  # a step's number, from 1, and what was measured at it


@dataclass(frozen=True)
class Optimization:
    learning_rate: float
    weight_decay: float
    clip_norm: float | Literal["none"]
    precision: str = "fp32"
    loss_weights: Mapping[str, float] = field(default_factory=dict)


def default_learning_rate(hidden_size: int) -> float:
    """3e-5 for a base model, 2e-5 for a large one, 8.5e-5 for MiniLM."""
    return min(3e-5 * (768 / hidden_size) ** 1.5, 1e-3)


def best_epoch(history: History, tasks: Collection[str]) -> int:
    """The epoch with the best mean tuning score, then the lowest loss. With no tuning rows, the last."""

    def merit(record: Mapping[str, Any]) -> tuple[float, float, int]:
        results = [result for task, result in record["tuning"].items() if task in tasks]
        return sum(r["score"] for r in results), -sum(r["loss"] for r in results), record["epoch"]

    return max(history, key=merit)["epoch"]


class Trainer:
    """With no backbone, it trains the tasks' heads on cached features."""

    def __init__(
        self,
        backbone: nn.Module | None,
        tasks: Sequence[Objective],
        schedule: Schedule,
        optimization: Optimization,
        device: torch.device,
        group: ProcessGroup | None = None,
    ) -> None:
        self._team = group or ProcessGroup()
        self._backbone, self._tasks = backbone, {task.name: task for task in tasks}
        self._schedule, self._optimization = schedule, optimization
        self._device = device
        self.tokens_per_pass = _TOKENS_PER_CPU_PASS if device.type == "cpu" else _TOKENS_PER_GPU_PASS
        self._last_pass = np.empty(0, np.int64)  # its rows' lengths
        # The weights, by prefix, that keep one epoch's values. With no backbone, each head stands alone.
        alone = {f"{place}.": [task.name] for place, task in enumerate(tasks, 1)}
        self._parts = {"": list(self._tasks)} if backbone else alone
        network = nn.ModuleList([backbone or nn.Identity(), *tasks]).to(device)
        self._parameters = list(network.parameters())
        matrices = [parameter for parameter in self._parameters if parameter.ndim > 1]
        biases_and_norms = [parameter for parameter in self._parameters if parameter.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "weight_decay": optimization.weight_decay},
            {"params": biases_and_norms, "weight_decay": 0.0},
        ]
        scaler = torch.amp.GradScaler(device.type, enabled=optimization.precision == "fp16")
        # It sets itself up on first use, which a process that has had no rows would not reach.
        scaler.scale(torch.zeros((), device=device))
        self.state = TrainingState(network, torch.optim.AdamW(groups, fused=True), scaler)

    def train(self, save_file: Path, reporter: Reporter, log: Log) -> History:
        """Go on from `state`. Leave the best epoch's weights in place, and return a record of each epoch."""
        state, schedule = self.state, self._schedule
        lengths = {name: task.fit.lengths for name, task in self._tasks.items()}
        saved_at, keeps_state = time.monotonic(), self._team.rank == 0
        if not state.step:
            self._settle()
        for epoch in range(len(state.history), schedule.epochs):
            state.network.train()
            steps = schedule.steps(lengths, state.history)
            done = state.step - (state.history[-1]["step"] if state.history else 0)
            with reporter.progress(f"Epoch {epoch + 1} of {schedule.epochs}", len(steps) - done) as advance:
                for number, step in enumerate(steps[done:], epoch * len(steps) + done):
                    measured = self.step(step, schedule.rate_factor(number, schedule.epochs * len(steps)))
                    log(state.step, measured)
                    advance(1)
                    if keeps_state and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        state.save(save_file)
                        saved_at = time.monotonic()
            record = self._end_epoch(steps)
            log(state.step, _epoch_metrics(record))
            reporter.note(_describe(record))
            if keeps_state and epoch + 1 < schedule.epochs:
                state.save(save_file)
                saved_at = time.monotonic()
        state.network.load_state_dict(state.best_weights)
        return state.history

    @property
    def best_epochs(self) -> list[int]:
        return [best_epoch(self.state.history, tasks) for tasks in self._parts.values()]

    def step(self, step: Step, rate_factor: float) -> dict[str, float]:
        state, settings = self.state, self._optimization
        shares = [settings.loss_weights.get(name, 1.0) / len(step) for name, _ in step]
        own_losses = self._within_memory(lambda: self._backward(step, shares))
        batch_losses = self._team.add_up(self._parameters, own_losses)
        for group in state.optimizer.param_groups:
            group["lr"] = rate = settings.learning_rate * rate_factor
        state.scaler.unscale_(state.optimizer)
        if settings.clip_norm != "none":  # the limit is weighted too, or clipping would undo the weights
            nn.utils.clip_grad_norm_(self._parameters, settings.clip_norm * sum(shares))
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()
        losses: dict[str, list[float]] = {}
        # Reading them waits for a card, so it comes after all of the step's work is queued.
        for (name, _), loss in zip(step, batch_losses.tolist(), strict=True):
            losses.setdefault(name, []).append(self._finite(loss))
        state.step += 1
        for name, values in losses.items():
            state.losses.setdefault(name, []).extend(values)
        return {"learning_rate": rate} | {f"{name}/loss": fmean(values) for name, values in losses.items()}

    def _backward(self, step: Step, shares: Sequence[float]) -> Tensor:
        """This process's part of each batch's mean loss."""
        # Seeding each step makes dropout after a resume what it would have been without the kill.
        self._seed(self._schedule.seed * 2**32 + self.state.step + 1)
        losses = torch.zeros(len(step), device=self._device)
        for batch, ((name, rows), share) in enumerate(zip(step, shares, strict=True)):
            task = self._tasks[name]
            own = self._team.part(rows, batch, is_whole=task.needs_whole_batch)
            for _, loss, _ in self._passes(task, task.fit.take(own)):
                self.state.scaler.scale(loss * (share / len(rows))).backward()
                losses[batch].add_(loss.detach(), alpha=1 / len(rows))
        return losses

    def _seed(self, seed: int) -> None:
        """`torch.manual_seed` seeds every kind of device, which takes as long as a step of an MLP."""
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        elif self._device.type != "cpu":
            torch.manual_seed(seed)

    def _within_memory(self, work: Callable[[], T]) -> T:
        """Start `work` again, in passes of half the size, each time that it runs out of memory."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if len(self._last_pass) <= 1 or not is_out_of_memory(error):
                    raise
            self.tokens_per_pass = int(self._last_pass.sum()) // 2
            self.state.optimizer.zero_grad()

    def _finite(self, loss: float) -> float:
        if not np.isfinite(loss):
            fix = "Lower learning_rate"
            if self._optimization.precision != "fp32":
                fix += ", or train in fp32"
            raise InputError(
                f"Training diverged at step {self.state.step + 1}: the loss is not finite. {fix}."
            )
        return loss

    def _passes(self, task: Objective, examples: Examples) -> Iterator[tuple[Any, Tensor, Tensor]]:
        lengths = examples.lengths
        for rows in by_length(lengths, self.tokens_per_pass):
            self._last_pass = lengths[rows]
            loss, predictions = task(self._backbone, examples.take(rows))
            yield rows, loss, predictions

    @torch.no_grad()
    def _settle(self) -> None:
        self.state.network.eval()
        for task in self._tasks.values():
            task.settle(self._backbone)
            self._team.agree(task.parameters())

    @torch.no_grad()
    def _end_epoch(self, steps: Sequence[Step]) -> dict[str, Any]:
        state = self.state
        self._settle()
        losses = {name: fmean(state.losses[name]) for name in self._tasks}
        record = {
            "epoch": len(state.history) + 1,
            "step": state.step,
            "rows": {
                name: sum(len(r) for step in steps for task, r in step if task == name) for name in losses
            },
            "loss": fmean(losses.values()),
            "losses": losses,
            "tuning": {name: self._assess(task) for name, task in self._tasks.items() if len(task.tuning)},
        }
        state.history.append(record)
        state.losses = {}
        for prefix, best in zip(self._parts, self.best_epochs, strict=True):
            if best == record["epoch"]:
                state.best_weights |= state.weights(prefix)
        return record

    def _assess(self, task: Objective) -> dict[str, Any]:
        def passes() -> list[tuple[Any, Tensor, Tensor]]:
            self._seed(self._schedule.seed)  # every epoch is asked for the same masked tokens
            return list(self._passes(task, task.tuning))

        rows, losses, predictions = zip(*self._within_memory(passes), strict=True)
        score = task.score(torch.cat(predictions).numpy(force=True), task.tuning.take(np.concatenate(rows)))
        return {"metric": task.metric, "score": score, "loss": float(sum(losses)) / len(task.tuning)}


def _epoch_metrics(record: Mapping[str, Any]) -> dict[str, float]:
    metrics = {"epoch": record["epoch"]} | {f"{name}/rows": rows for name, rows in record["rows"].items()}
    for name, result in record["tuning"].items():
        metrics |= {
            f"{name}/tuning_loss": result["loss"],
            f"{name}/tuning_{result['metric']}": result["score"],
        }
    return metrics


def _describe(record: Mapping[str, Any]) -> str:
    scores = [f", {name} tuning {r['metric']} {r['score']:.4f}" for name, r in record["tuning"].items()]
    return f"  loss {record['loss']:.4f}{''.join(scores)}"
