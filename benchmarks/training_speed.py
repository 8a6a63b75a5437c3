"""Training steps a second beside transformers' Trainer, on the same model, rows, batch size and precision."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import MINILM, arguments, column, print_machine, print_table

from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import fastest_float
from embedpipe.reporting import Reporter
from embedpipe.training.backbone import Backbone
from embedpipe.training.loop import Optimization, Trainer
from embedpipe.training.objective import Examples
from embedpipe.training.readers import TextReader
from embedpipe.training.schedule import Schedule
from embedpipe.training.supervised import Classification, HeadShape

CLASSES, UNTIMED_STEPS = 5, 3
Rows = list[tuple[str, int]]


def ours(folder: Path, rows: Rows, batch_size: int, precision: str, device: torch.device) -> list[float]:
    """When each step ended."""
    checkpoint, (texts, labels), ends = Checkpoint(folder), zip(*rows, strict=True), {}
    backbone = Backbone(checkpoint, checkpoint.spec(precision=precision))
    examples = Examples([backbone.tokenize(texts)], np.array(labels, float), np.ones(len(rows)))
    reader = TextReader(["vector"], backbone.width, checkpoint.normalizes)
    task = Classification("task", examples.split(np.zeros(len(rows), bool)), reader, HeadShape(), CLASSES)
    trainer = Trainer(
        backbone, [task], Schedule(1, batch_size, 0), Optimization(5e-5, 0, 1, precision), device
    )
    with tempfile.TemporaryDirectory() as work:
        trainer.train(
            Path(work, "state"), Reporter(), lambda step, _: ends.setdefault(step, time.perf_counter())
        )
    return list(ends.values())


def theirs(
    folder: Path, rows: Rows, batch_size: int, precision: str, device: torch.device, sampling: str = "random"
) -> list[float]:
    ends, tokenizer = [], transformers.AutoTokenizer.from_pretrained(folder)

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as work:
        settings = transformers.TrainingArguments(
            work,
            per_device_train_batch_size=batch_size,
            num_train_epochs=1,
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            use_cpu=device.type == "cpu",
            train_sampling_strategy=sampling,
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=CLASSES),
            settings,
            train_dataset=[{**tokenizer(text, truncation=True), "label": label} for text, label in rows],
            processing_class=tokenizer,  # so it pads each batch to its longest text, and no further
            callbacks=[Clock()],
        ).train()
    return ends


def speed(step_ends: list[float]) -> float:
    """Steps a second, after the first few."""
    timed = step_ends[UNTIMED_STEPS - 1 :]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", default=MINILM)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--steps", type=int, default=40)
    options, rows = parser.parse_args(), []
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as pins:
        folder = hub.locate(options.encoder, "main", Path(pins), Reporter())
    file, precision = options.data / "cs224n/ids-sst-train.csv", fastest_float(options.device)
    sst = list(zip(column(file, "sentence", "\t"), map(int, column(file, "sentiment", "\t")), strict=True))
    for batch_size in 8, 32:  # Trainer's default, and ours
        job = (
            folder,
            sst[: batch_size * (options.steps + UNTIMED_STEPS)],
            batch_size,
            precision,
            options.device,
        )
        passes = [[contestant(*job) for contestant in (theirs, ours)] for _ in range(2)]
        peer, own = np.max([[speed(ends) for ends in both] for both in passes], 0)
        rows.append([str(batch_size), f"{peer:.2f}", f"{own:.2f}", f"{own / peer:.2f}"])
    print_machine()
    print_table([f"{options.encoder}, {precision}: batch size", "Trainer", "embedpipe", "Ratio"], rows)


if __name__ == "__main__":
    main()
