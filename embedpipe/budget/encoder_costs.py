"""The costs of the nodes that run an encoder, from its measured speed on a sample of their texts."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from embedpipe.budget import probe
from embedpipe.budget.costs import CostEstimate
from embedpipe.budget.task_data import TaskData
from embedpipe.config.training import Adapt, Finetune
from embedpipe.digests import digest_files
from embedpipe.embedding import CachedEmbedder
from embedpipe.encoder.checkpoint import Checkpoint, Text
from embedpipe.encoder.hardware import choose_device
from embedpipe.encoder.precision import load_encoder
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.features.blocks import encoder_inputs
from embedpipe.features.token_vectors import MAX_WIDTH
from embedpipe.pipeline.nodes import Node, Output
from embedpipe.pipeline.results import ENCODER, TRAIN, TUNING, UNLABELLED_FILE, VALID
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.sources import Source
from embedpipe.pipeline.stages.embed import with_windows
from embedpipe.toolbox.sizes import Size
from embedpipe.training.contrastive import is_contrastive, texts_per_epoch

_MAX_TRAINING_PROBE_SECONDS = 2
_TRAINING_STARTUP_SECONDS = 4  # mostly importing transformers
_CHECKPOINT_BYTES_PER_SECOND = 500e6
_FORWARD_PASSES_PER_STEP = 3  # the backward pass costs two


class EncoderCosts:
    """Measures one encoder. Its untrained weights stand in for trained ones, which are just as fast."""

    def __init__(self, name: str, checkpoint: Checkpoint, run: Run, tasks: Mapping[str, TaskData]) -> None:
        self._name = name
        self._checkpoint = checkpoint
        self._run = run
        self._tasks = tasks
        # A later task finds these texts cached.
        self._counted: dict[Output | Source, set[Text]] = defaultdict(set)
        self.size = Size.approximate(checkpoint.folder)

    def embedding(self, node: Node) -> CostEstimate:
        """Return the cost of an `embed` node, with that of loading the encoder. Cached texts cost nothing."""
        data = self._tasks[node.settings["task"]]
        texts: list[Text] = []
        for split in TRAIN, TUNING, VALID:
            if split.texts.name in node.inputs:
                texts += chain(*encoder_inputs(data.texts(split), node.settings["is_joint"]))
            if split is not TUNING and split.extra_texts.name in node.inputs:
                texts += filter(None, chain(*data.extra_texts(split)))
        encoder = node.inputs[ENCODER]
        assert isinstance(encoder, Output)
        counted = self._counted[encoder.node.inputs[ENCODER]]
        new_texts = [text for text in dict.fromkeys(texts) if text not in counted]
        counted.update(new_texts)

        started = time.perf_counter()
        embedder = self._load(encoder.node, node.settings["windows"], node.settings["middle"], data)
        loading_seconds = time.perf_counter() - started

        sample = [new_texts[index] for index in probe.sample_indices(len(new_texts), probe.SAMPLE_ROWS)]
        uncached = embedder.prepare(sample)
        lengths = uncached.tokens.lengths
        scale = len(new_texts) / max(len(sample), 1)
        width = embedder.width * (2 if embedder.spec.middle else 1)
        disk = 4 * width * (len(texts) + int(len(lengths) * scale))  # the result, and the cache
        if not len(lengths):
            return CostEstimate(loading_seconds, disk=disk)
        tokens = int(lengths.sum() * scale)
        seconds = tokens / probe.encoding_speed(embedder, [sample[index] for index in uncached.missing])
        length = min(float(np.average(lengths, weights=lengths)), embedder.spec.max_length)
        flops = tokens * self.size.flops_per_token(length)
        return CostEstimate(loading_seconds + seconds, tokens, flops, disk=disk, encoder_seconds=seconds)

    def vocabulary(self, node: Node) -> CostEstimate:
        """Return the cost of a `distil` node, which encodes each token alone."""
        encoder = node.inputs[ENCODER]
        assert isinstance(encoder, Output)
        data = next(iter(self._tasks.values()))
        embedder = self._load(encoder.node, 1, False, data)
        vocabulary = TextTokenizer(self._checkpoint, embedder.spec).single_tokens()
        tokens = len(vocabulary.ids)
        seconds = tokens / probe.encoding_speed(embedder, data.train_texts[0][: probe.SAMPLE_ROWS])
        flops = tokens * self.size.flops_per_token(int(vocabulary.lengths[0]))
        disk = 2 * min(embedder.width, MAX_WIDTH) * len(vocabulary)
        return CostEstimate(seconds, tokens, flops, disk=disk, encoder_seconds=seconds)

    def _load(self, freeze: Node, windows: int | str, middle: bool, data: TaskData) -> CachedEmbedder:
        """Load the encoder as the `freeze` and `embed` steps would, but without writing anything."""
        checkpoint = self._checkpoint
        runtime = self._run.runtime
        if isinstance(freeze.inputs[ENCODER], Output):  # trained weights would not use this cache
            runtime = replace(runtime, use_cache=False)
        spec = freeze.settings["encoder"].spec(checkpoint, freeze.settings["precision"])
        spec = load_encoder(checkpoint, spec, choose_device(runtime), runtime.reporter).spec
        spec = with_windows(replace(spec, middle=middle), windows, checkpoint, list(chain(*data.train_texts)))
        digests = digest_files(checkpoint.folder, checkpoint.files)
        return CachedEmbedder(self._name, checkpoint, digests, spec, runtime, fills_cache=False)

    def training(self, node: Node) -> CostEstimate:
        """Return the cost of an `adapt` or `finetune` node."""
        size = self.size
        encoder = self._run.pipeline.encoders[self._name]
        settings: Adapt | Finetune = node.settings[node.step]
        if isinstance(settings, Adapt):
            encoder = encoder.model_copy(update={"cross": False})
            epoch = self._adaptation_epoch(node, settings)
            masking_flops = 2 * settings.mask_share * size.vocabulary * size.width  # per token
        else:
            epoch = self._finetuning_epoch(settings)
            masking_flops = 0
        probed = Finetune(batch_size=settings.batch_size, precision=settings.precision)
        encoder = encoder.model_copy(update={"finetune": probed})
        tokenize = TextTokenizer(self._checkpoint, node.settings["encoder"].spec(self._checkpoint, "auto"))

        costs = []
        for sides, rows in epoch:
            sample = probe.sample_rows(sides, probe.SAMPLE_ROWS)
            inputs = encoder_inputs(sample, encoder.cross and len(sides) == 2)
            lengths = np.concatenate([tokenize(side).lengths for side in inputs])
            tokens = int(settings.epochs * rows * lengths.sum() / len(sample[0]))
            forward_flops = size.flops_per_token(float(np.average(lengths, weights=lengths)))
            speed = probe.training_speed(
                self._checkpoint.folder, encoder, sides, self._run.runtime, _MAX_TRAINING_PROBE_SECONDS
            )
            seconds = settings.epochs * rows / speed * (1 + masking_flops / forward_flops)
            flops = _FORWARD_PASSES_PER_STEP * tokens * (forward_flops + masking_flops)
            memory = size.memory(settings.batch_size, int(np.percentile(lengths, 99)))["training"]
            costs.append(CostEstimate(seconds, tokens, flops, memory, encoder_seconds=seconds))
        # A checkpoint takes 16 bytes for each parameter, and the trained weights 4 more.
        saving_seconds = settings.epochs * 16 * size.parameters / _CHECKPOINT_BYTES_PER_SECOND
        overhead = CostEstimate(_TRAINING_STARTUP_SECONDS + saving_seconds, disk=20 * size.parameters)
        return CostEstimate.total([*costs, overhead])

    def _adaptation_epoch(self, node: Node, settings: Adapt) -> Iterator[tuple[probe.Sides, float]]:
        """Yield the unlabelled texts, and the number of rows in one epoch over them."""
        from embedpipe.pipeline.stages.adapt import file_texts  # it imports transformers, which takes seconds

        texts: list[str] = []
        for task in settings.tasks:
            texts += chain(*self._tasks[task].texts_without_tuning_rows())
        file = node.inputs.get(UNLABELLED_FILE)
        if file and not isinstance(file, Output) and (path := file.locate(self._run.runtime, download=False)):
            texts += file_texts(path, settings, self._run.runtime.reporter)
        texts = [text for text in dict.fromkeys(texts) if text]
        if texts:
            yield [texts], len(texts) * (2 if settings.next_sentence else 1)

    def _finetuning_epoch(self, settings: Finetune) -> Iterator[tuple[probe.Sides, float]]:
        """Yield each task's texts, and the number of training rows that cost as much as its epoch."""
        for task in settings.tasks:
            data = self._tasks[task]
            sides = data.texts_without_tuning_rows()
            rows = len(sides[0])
            if is_contrastive(
                settings.contrastive, len(settings.tasks), data.train_rows, data.output, data.is_pair
            ):
                rows = texts_per_epoch(rows)
            yield sides, rows + data.is_tuning.sum() / _FORWARD_PASSES_PER_STEP  # these only go forward
