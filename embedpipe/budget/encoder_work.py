"""What the nodes that run an encoder need, from its measured speed on a sample of their own texts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np

from embedpipe.budget.needs import Needs
from embedpipe.budget.speed import Sides, training_speed
from embedpipe.config.training import Adapt, Finetune
from embedpipe.digests import digest_files
from embedpipe.embedding import CachedEmbedder
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec, Text
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.features.blocks import assemble, encoder_inputs, encoders_of
from embedpipe.pipeline.fit_graph import blocks_of
from embedpipe.pipeline.nodes import Node
from embedpipe.pipeline.rows import Labels, load_texts
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.stages.adapt import file_texts
from embedpipe.runtime import Runtime
from embedpipe.toolbox.sizes import Size
from embedpipe.training.contrastive import is_contrastive, texts_an_epoch

_TEXTS_COUNTED, _SECONDS_TIMED, _STEP_PATIENCE = 3000, 0.8, 4
_BACKWARD = 3  # a training step's FLOPs over a forward pass's
_SECONDS_TO_START_TRAINING, _BYTES_SAVED_A_SECOND = 4, 500e6  # importing transformers; checkpoints


class EncoderWork:
    def __init__(self, real: Run, stand_in: Run, runtime: Runtime) -> None:
        """`real` has the tasks' rows, and `stand_in` the encoders as they are before any training."""
        self._real, self._stand_in, self._runtime = real, stand_in, runtime
        self._pipeline = real.pipeline
        self._sizes = {name: Size.of(self._folder(name)) for name in stand_in.graph.frozen}
        self._counted: dict[Node, set[Text]] = defaultdict(set)  # by encoder; a later task finds them cached
        due = [node for node in chain(*real.graph.groups_before_export()) if node not in real.outcomes]
        self.encodings = {node: self._encoding(node) for node in due if node.step == "embed"}

    def rows_encoded_in(self, seconds: float, task: str) -> float:
        summary = self._real.read(self._real.graph.read[task], "summary.json")
        whole = sum(
            needs.encoder_seconds for node, needs in self.encodings.items() if node.settings["task"] == task
        )
        return summary["rows"]["train"] * seconds / whole if whole else np.inf

    def feature_bytes(self, task: str) -> int:
        blocks = [block for block in blocks_of(self._pipeline, task) if encoders_of([block])]
        sides = len(texts := self._texts(task, "train"))
        vectors = {
            name: np.empty((1 if is_joint else sides, 0, self._sizes[name].width), "f4")
            for name, is_joint in encoders_of(blocks).items()
        }
        return 4 * len(texts[0]) * sum(assemble(blocks, vectors)[1])

    def _encoding(self, node: Node) -> Needs:
        task, name = node.name.split(".")[:2]
        parts = [key.removeprefix("texts/") for key in node.inputs if key.startswith("texts/")]
        inputs = [
            text
            for part in parts
            for side in encoder_inputs(self._texts(task, part), node.settings["joint"])
            for text in side
        ]
        counted = self._counted[node.inputs["encoder"].node]  # type: ignore[union-attr]
        distinct = [text for text in dict.fromkeys(inputs) if text not in counted]
        sample = _sample(distinct, _TEXTS_COUNTED)
        counted.update(distinct)
        is_trained = bool(self._real.graph.trained[name]) and node.name == f"{task}.{name}"
        started = time.perf_counter()
        embedder = self._embedder(task, name, use_cache=not is_trained)
        loading, missing = time.perf_counter() - started, embedder.prepare(sample)
        lengths, scale = missing.tokens.lengths, len(distinct) / max(len(sample), 1)
        tokens = int(lengths.sum() * scale)
        disk = 4 * embedder.width * (len(inputs) + int(len(lengths) * scale))
        if not tokens:
            return Needs(node.stage, node.name, loading, disk=disk)
        seconds = tokens * _seconds_a_token(embedder, [sample[place] for place in missing.missing])
        length = min(float(np.average(lengths, weights=lengths)), embedder.spec.max_length)
        flops = tokens * self._sizes[name].flops_a_token(length)
        return Needs(
            node.stage, node.name, loading + seconds, tokens, flops, disk=disk, encoder_seconds=seconds
        )

    def _embedder(self, task: str, name: str, use_cache: bool) -> CachedEmbedder:
        graph, checkpoint = self._stand_in.graph, Checkpoint(self._folder(name))
        embedded = graph.embedded[task].get(name)
        windows = self._stand_in.read(embedded, "windows.json") if embedded else 1
        spec = EncoderSpec(**self._stand_in.read(graph.frozen[name], "spec.json"), windows=windows)
        digests = digest_files(checkpoint.folder, checkpoint.files)
        runtime = replace(self._real.runtime, use_cache=use_cache)
        return CachedEmbedder(name, checkpoint, digests, spec, runtime, fills_cache=False)

    def training(self, node: Node) -> Needs:
        name = node.name.partition(".")[0]
        size, is_adapting = self._sizes[name], node.step == "adapt"
        settings = (Adapt if is_adapting else Finetune).model_validate(node.settings[node.step])
        encoder = self._pipeline.encoders[name].model_copy(
            update={
                "cross": self._pipeline.encoders[name].cross and not is_adapting,
                "finetune": Finetune(batch_size=settings.batch_size, precision=settings.precision),
            }
        )
        checkpoint = Checkpoint(self._folder(name))
        tokenize = TextTokenizer(checkpoint, checkpoint.spec(**node.settings["encoder"]))
        tokens, flops, seconds, longest = 0.0, 0.0, 0.0, 1
        for sides, rows in self._rows_an_epoch(node, settings):
            sample = [
                _sample(side, _TEXTS_COUNTED)
                for side in encoder_inputs(sides, encoder.cross and len(sides) == 2)
            ]
            lengths = np.concatenate([tokenize(side).lengths for side in sample])
            tokens += (some := settings.epochs * rows * lengths.sum() / len(sample[0]))
            forward = size.flops_a_token(float(np.average(lengths, weights=lengths)))
            guessing = (
                2 * settings.mask_share * size.vocabulary * size.width if isinstance(settings, Adapt) else 0
            )
            flops += _BACKWARD * some * (forward + guessing)
            speed = training_speed(checkpoint.folder, encoder, sides, self._runtime, _STEP_PATIENCE)
            seconds += settings.epochs * rows / speed * (1 + guessing / forward)
            longest = max(longest, int(np.percentile(lengths, 99)))
        saving = 16 * size.parameters * settings.epochs / _BYTES_SAVED_A_SECOND
        return Needs(
            node.stage,
            node.name,
            tokens=int(tokens),
            flops=flops,
            seconds=seconds + saving + _SECONDS_TO_START_TRAINING,
            encoder_seconds=seconds,
            memory=size.memory(settings.batch_size, longest)["training"],
            disk=20 * size.parameters,  # the trained weights, and a checkpoint on the way
        )

    def _rows_an_epoch(self, node: Node, settings: Adapt | Finetune) -> list[tuple[Sides, float]]:
        """Each task's texts, and how many rows of them an epoch is worth. A tuning row only goes forward."""
        if isinstance(settings, Adapt):
            texts = [text for task in settings.tasks for text in chain(*self._fit_texts(task)[0])]
            if settings.file and (path := node.inputs["file"].locate(self._runtime, download=False)):  # type: ignore[union-attr]
                texts += file_texts(path, settings, self._runtime.reporter)
            texts = list(filter(None, dict.fromkeys(texts)))
            return [([texts], len(texts) * (1 + settings.next_sentence))] if texts else []
        found = []
        for task in settings.tasks:
            sides, labels = self._fit_texts(task)
            classes = len(self._real.read(self._real.graph.read[task], "summary.json")["classes"])
            rows = len(sides[0])
            if is_contrastive(settings.contrastive, len(settings.tasks), labels.targets, classes, len(sides)):
                rows = texts_an_epoch(rows)
            found.append((sides, rows + labels.is_tuning.sum() / _BACKWARD))
        return found

    def _fit_texts(self, task: str) -> tuple[Sides, Labels]:
        labels = Labels.load(self._real.folder(self._real.graph.read[task]) / "train-labels.safetensors")
        return [list(compress(side, ~labels.is_tuning)) for side in self._texts(task, "train")], labels

    def _texts(self, task: str, part: str) -> list[list[str]]:
        return load_texts(self._real.folder(self._real.graph.read[task]) / f"{part}-texts.parquet")

    def _folder(self, encoder: str) -> Path:
        return self._stand_in.folder(self._stand_in.graph.frozen[encoder]) / "encoder"


def _seconds_a_token(embedder: CachedEmbedder, texts: Sequence[Text]) -> float:
    """On more and more texts, until they take long enough to time."""
    count = 8
    while True:
        started, pending = time.perf_counter(), embedder.prepare(texts[:count])
        embedder.finish(pending)
        if (seconds := time.perf_counter() - started) > _SECONDS_TIMED or count >= len(texts):
            return seconds / int(pending.tokens.lengths.sum())
        count *= 3


def _sample(texts: Sequence[Text], count: int) -> list[Text]:
    return [texts[place] for place in np.random.default_rng(0).permutation(len(texts))[:count]]
