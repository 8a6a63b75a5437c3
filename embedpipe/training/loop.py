"""The training loop, which adapting, fine-tuning and MLP heads all use."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from embedpipe.encoder.batches import batches_by_length
from embedpipe.encoder.memory import is_out_of_memory
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.process_group import ProcessGroup
from embedpipe.training.records import (
    EpochRecord,
    StepLogger,
    StepMetrics,
    TuningResult,
    describe_epoch,
    epoch_metrics,
)
from embedpipe.training.schedule import Schedule, StepBatches
from embedpipe.training.state import TrainingState

SECONDS_BETWEEN_SAVES = 120.0
# To bound memory, a batch with more tokens than this is split into several forward and backward passes.
_TOKENS_PER_CPU_PASS = 8192
_TOKENS_PER_GPU_PASS = 16384

T = TypeVar("T")


@dataclass(frozen=True)
class Optimization:
    """The settings of the optimiser, which is AdamW."""

    learning_rate: float
    weight_decay: float
    clip_norm: float | Literal["none"]
    precision: str = "fp32"
    loss_weights: Mapping[str, float] = field(default_factory=dict)  # by objective; the default is 1


class _PassOutput(NamedTuple):
    rows: NDArray[np.int64]
    loss: Tensor  # summed over the rows
    predictions: Tensor


def default_learning_rate(hidden_size: int) -> float:
    """Return a rate that suits the model's width: 8.5e-5 for MiniLM, 3e-5 for base and 2e-5 for large."""
    return min(3e-5 * (768 / hidden_size) ** 1.5, 1e-3)


def best_epoch(history: Sequence[EpochRecord], objectives: Collection[str]) -> int:
    """Return the epoch with the best mean tuning score on these objectives.

    Ties go to the lower tuning loss, and then to the later epoch. So without tuning rows, the last one wins.
    """

    def sort_key(record: EpochRecord) -> tuple[float, float, int]:
        results = [result for name, result in record["tuning"].items() if name in objectives]
        score = sum(result["score"] for result in results)
        loss = sum(result["loss"] for result in results)
        return score, -loss, record["epoch"]

    return max(history, key=sort_key)["epoch"]


class Trainer:
    """Trains a backbone together with the objectives' heads, or only the heads if `backbone` is None."""

    def __init__(
        self,
        backbone: nn.Module | None,
        objectives: Sequence[Objective],
        schedule: Schedule,
        optimization: Optimization,
        device: torch.device,
        group: ProcessGroup | None = None,
    ) -> None:
        self._backbone = backbone
        self._objectives = {objective.name: objective for objective in objectives}
        self._schedule = schedule
        self._optimization = optimization
        self._device = device
        self._group = group or ProcessGroup()
        self.tokens_per_pass = _TOKENS_PER_CPU_PASS if device.type == "cpu" else _TOKENS_PER_GPU_PASS
        self._last_pass_lengths = np.empty(0, np.int64)

        network = nn.ModuleList([backbone or nn.Identity(), *objectives]).to(device)
        self._parameters = list(network.parameters())
        # The weights under each prefix are kept from the epoch that was best for these objectives. A shared
        # backbone ties all of them to one epoch. Without one, each head keeps its own best epoch.
        if backbone:
            self._objectives_by_prefix = {"": list(self._objectives)}
        else:
            self._objectives_by_prefix = {
                f"{index}.": [objective.name] for index, objective in enumerate(objectives, 1)
            }

        scaler = torch.amp.GradScaler(device.type, enabled=optimization.precision == "fp16")
        # The scaler initialises itself on first use, which a process without rows would never reach.
        scaler.scale(torch.zeros((), device=device))
        self.state = TrainingState(network, _optimizer(self._parameters, optimization.weight_decay), scaler)

    def train(self, save_file: Path, reporter: Reporter, log: StepLogger) -> list[EpochRecord]:
        """Continue from `state` to the end, load the best epoch's weights, and return each epoch's record."""
        state = self.state
        schedule = self._schedule
        lengths = {name: objective.fit.lengths for name, objective in self._objectives.items()}
        is_main_process = self._group.rank == 0
        saved_at = time.monotonic()
        if not state.step:
            self._fit_closed_forms()
        for epoch in range(len(state.history), schedule.epochs):
            state.network.train()
            steps = schedule.steps(lengths, state.history)
            total_steps = schedule.epochs * len(steps)  # an estimate, if the schedule is dynamic
            done = state.steps_in_epoch  # more than 0 only after resuming
            with reporter.progress(f"Epoch {epoch + 1} of {schedule.epochs}", len(steps) - done) as advance:
                for index in range(done, len(steps)):
                    rate_factor = schedule.rate_factor(epoch * len(steps) + index, total_steps)
                    metrics = self.step(steps[index], rate_factor)
                    log(state.step, metrics)
                    advance(1)
                    if is_main_process and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                        state.save(save_file)
                        saved_at = time.monotonic()
            record = self._end_epoch(steps)
            log(state.step, epoch_metrics(record))
            reporter.note(describe_epoch(record))
            if is_main_process and epoch + 1 < schedule.epochs:
                state.save(save_file)
                saved_at = time.monotonic()
        state.network.load_state_dict(state.best_weights)
        return state.history

    @property
    def best_epochs(self) -> list[int]:
        """The best epoch so far: one in all if there is a backbone, and otherwise one for each head."""
        return [best_epoch(self.state.history, names) for names in self._objectives_by_prefix.values()]

    def step(self, batches: StepBatches, rate_factor: float) -> StepMetrics:
        """Accumulate the batches' gradients, and update the weights once."""
        state = self.state
        settings = self._optimization
        batch_weights = [settings.loss_weights.get(name, 1.0) / len(batches) for name, _ in batches]
        local_losses = self._retry_on_out_of_memory(lambda: self._backward(batches, batch_weights))
        batch_losses = self._group.all_reduce(self._parameters, local_losses)

        learning_rate = settings.learning_rate * rate_factor
        for parameter_group in state.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        state.scaler.unscale_(state.optimizer)
        if settings.clip_norm != "none":
            # The limit is weighted too, because clipping would otherwise undo the loss weights.
            nn.utils.clip_grad_norm_(self._parameters, settings.clip_norm * sum(batch_weights))
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()

        # Reading the losses waits for the GPU, so it comes after all of the step's work has been queued.
        losses: dict[str, list[float]] = {}
        for (name, _), loss in zip(batches, batch_losses.tolist(), strict=True):
            self._check_finite(loss)
            losses.setdefault(name, []).append(loss)
        state.step += 1
        metrics = {"learning_rate": learning_rate}
        for name, values in losses.items():
            state.losses.setdefault(name, []).extend(values)
            metrics[f"{name}/loss"] = fmean(values)
        return metrics

    def _backward(self, batches: StepBatches, batch_weights: Sequence[float]) -> Tensor:
        """Compute the gradients of this process's rows, and return its part of each batch's mean loss."""
        # With a seed for each step, a resumed run gets the same dropout masks as an uninterrupted one.
        self._seed(self._schedule.seed * 2**32 + self.state.step + 1)
        losses = torch.zeros(len(batches), device=self._device)
        for index, (name, rows) in enumerate(batches):
            objective = self._objectives[name]
            local_rows = self._group.shard(rows, index, keep_whole=objective.needs_whole_batch)
            for output in self._forward_passes(objective, objective.fit.take(local_rows)):
                self.state.scaler.scale(output.loss * (batch_weights[index] / len(rows))).backward()
                losses[index].add_(output.loss.detach(), alpha=1 / len(rows))
        return losses

    def _forward_passes(self, objective: Objective, examples: Examples) -> Iterator[_PassOutput]:
        """Run the objective on the examples, in passes of at most `tokens_per_pass` tokens."""
        lengths = examples.lengths
        for rows in batches_by_length(lengths, self.tokens_per_pass):
            self._last_pass_lengths = lengths[rows]
            loss, predictions = objective(self._backbone, examples.take(rows))
            yield _PassOutput(rows, loss, predictions)

    def _retry_on_out_of_memory(self, work: Callable[[], T]) -> T:
        """Run `work`. Each time that it runs out of memory, start it again with passes of half the size."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if len(self._last_pass_lengths) <= 1 or not is_out_of_memory(error):
                    raise
            self.tokens_per_pass = int(self._last_pass_lengths.sum()) // 2
            self.state.optimizer.zero_grad()

    def _seed(self, seed: int) -> None:
        """Seed only the devices in use. `torch.manual_seed` seeds all, and takes as long as an MLP's step."""
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        elif self._device.type != "cpu":
            torch.manual_seed(seed)

    def _check_finite(self, loss: float) -> None:
        if not np.isfinite(loss):
            fix = "Lower learning_rate"
            if self._optimization.precision != "fp32":
                fix += ", or train in fp32"
            raise InputError(
                f"Training diverged at step {self.state.step + 1}: the loss is not finite. {fix}."
            )

    @torch.no_grad()
    def _fit_closed_forms(self) -> None:
        """Let each objective set the parameters that need no gradients. The network is left in eval mode."""
        self.state.network.eval()
        for objective in self._objectives.values():
            objective.fit_closed_form(self._backbone)
            self._group.broadcast(objective.parameters())

    @torch.no_grad()
    def _end_epoch(self, steps: Sequence[StepBatches]) -> EpochRecord:
        """Evaluate on the tuning rows, record the epoch, and keep its weights if they are the best so far."""
        state = self.state
        self._fit_closed_forms()
        row_counts: Counter[str] = Counter()
        for batches in steps:
            for name, rows in batches:
                row_counts[name] += len(rows)
        losses = {name: fmean(state.losses[name]) for name in self._objectives}
        tuning = {
            name: self._evaluate(objective)
            for name, objective in self._objectives.items()
            if len(objective.tuning)
        }
        record = EpochRecord(
            epoch=len(state.history) + 1,
            step=state.step,
            rows={name: row_counts[name] for name in self._objectives},
            loss=fmean(losses.values()),
            losses=losses,
            tuning=tuning,
        )
        state.history.append(record)
        state.losses = {}
        for prefix, best in zip(self._objectives_by_prefix, self.best_epochs, strict=True):
            if best == record["epoch"]:
                state.best_weights |= state.copy_weights(prefix)
        return record

    def _evaluate(self, objective: Objective) -> TuningResult:
        """Evaluate one objective on its tuning rows."""

        def predict() -> list[_PassOutput]:
            self._seed(self._schedule.seed)  # so that every epoch is evaluated on the same masked tokens
            return list(self._forward_passes(objective, objective.tuning))

        rows, losses, predictions = zip(*self._retry_on_out_of_memory(predict), strict=True)
        examples = objective.tuning.take(np.concatenate(rows))  # in the order of the predictions
        return TuningResult(
            metric=objective.metric,
            score=objective.score(torch.cat(predictions).numpy(force=True), examples),
            loss=float(sum(losses)) / len(examples),
        )


def _optimizer(parameters: Sequence[nn.Parameter], weight_decay: float) -> torch.optim.Optimizer:
    """Return AdamW, with weight decay on matrices but not on biases or layer norms."""
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    biases_and_norms = [parameter for parameter in parameters if parameter.ndim <= 1]
    return torch.optim.AdamW(
        [
            {"params": matrices, "weight_decay": weight_decay},
            {"params": biases_and_norms, "weight_decay": 0.0},
        ],
        fused=True,
    )
