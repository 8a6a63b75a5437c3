"""Training steps per second, compared with transformers' Trainer on the same model, rows and settings."""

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
from embedpipe.training.records import StepMetrics
from embedpipe.training.schedule import Schedule
from embedpipe.training.supervised import CrossEntropy, HeadShape

CLASSES = 5
WARMUP_STEPS = 3  # these are not timed
PASSES = 2

LabelledTexts = list[tuple[str, int]]


def train_embedpipe(
    folder: Path, rows: LabelledTexts, batch_size: int, precision: str, device: torch.device
) -> list[float]:
    """Train for one epoch, and return the time at which each step ended."""
    checkpoint = Checkpoint(folder)
    backbone = Backbone(checkpoint, checkpoint.spec(precision=precision))
    texts, labels = zip(*rows, strict=True)
    examples = Examples([backbone.tokenize(texts)], np.array(labels, float), np.ones(len(rows)))
    splits = examples.split(is_tuning=np.zeros(len(rows), bool))
    reader = TextReader(["vector"], backbone.width, checkpoint.normalizes)
    objective = CrossEntropy("task", splits, reader, HeadShape(), CLASSES)
    schedule = Schedule(epochs=1, batch_size=batch_size, seed=0)
    optimization = Optimization(learning_rate=5e-5, weight_decay=0, clip_norm=1, precision=precision)
    trainer = Trainer(backbone, [objective], schedule, optimization, device)
    step_ends = {}

    def log(step: int, metrics: StepMetrics) -> None:
        step_ends.setdefault(step, time.perf_counter())  # the last step is logged again after the epoch

    with tempfile.TemporaryDirectory() as work:
        trainer.train(Path(work, "state"), Reporter(), log)
    return list(step_ends.values())


def train_transformers(
    folder: Path,
    rows: LabelledTexts,
    batch_size: int,
    precision: str,
    device: torch.device,
    sampling: str = "random",
) -> list[float]:
    """Train for one epoch, and return the time at which each step ended."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    step_ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            step_ends.append(time.perf_counter())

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
            processing_class=tokenizer,  # so that each batch is padded only to its longest text
            callbacks=[Clock()],
        ).train()
    return step_ends


def steps_per_second(step_ends: list[float]) -> float:
    timed = step_ends[WARMUP_STEPS - 1 :]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--encoder", default=MINILM)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as pins:
        folder = hub.locate(options.encoder, "main", Path(pins), Reporter())
    precision = fastest_float(options.device)
    file = options.data / "cs224n/ids-sst-train.csv"
    sst = list(zip(column(file, "sentence", "\t"), map(int, column(file, "sentiment", "\t")), strict=True))

    table = []
    for batch_size in 8, 32:  # Trainer's default, and embedpipe's
        rows = sst[: batch_size * (options.steps + WARMUP_STEPS)]
        job = (folder, rows, batch_size, precision, options.device)
        peer_speed = 0.0
        our_speed = 0.0
        for _ in range(PASSES):
            peer_speed = max(peer_speed, steps_per_second(train_transformers(*job)))
            our_speed = max(our_speed, steps_per_second(train_embedpipe(*job)))
        ratio = our_speed / peer_speed
        table.append([str(batch_size), f"{peer_speed:.2f}", f"{our_speed:.2f}", f"{ratio:.2f}"])
    print_machine()
    print_table([f"{options.encoder}, {precision}: batch size", "Trainer", "embedpipe", "Ratio"], table)


if __name__ == "__main__":
    main()
