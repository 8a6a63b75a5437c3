"""Texts to vectors: each distinct text once, from the cache if it is there, else through the encoder.

The modules that import torch are imported late, when an encoder is loaded.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from embedpipe.cache.parts import PART_PATTERN, DamagedPartError, Entries, keys_of, read_width
from embedpipe.cache.upkeep import DESCRIPTION
from embedpipe.cache.vectors import VectorCache
from embedpipe.digests import digest_files, digest_value
from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec, Text
from embedpipe.encoder.language import foreign_share, is_english
from embedpipe.encoder.tokens import TextTokenizer, Tokens
from embedpipe.encoder.versions import ENGINE_VERSION, earliest_engine
from embedpipe.errors import counted
from embedpipe.files import read_json, write_json
from embedpipe.privacy import artifact_folder
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.runtime import Runtime, cache_root
from embedpipe.threads import overlapped

if TYPE_CHECKING:
    from embedpipe.config.settings import EncoderSettings
    from embedpipe.encoder.engine import Encoder

AUTO_WINDOWS = 8
_TEXTS_PER_PART = 4_000  # the most work that a kill can lose
_CHUNKS_AT_ONCE_ON_GPU = 4


@dataclass(frozen=True)
class Embedded:
    """The encoder's results for several texts."""

    vectors: NDArray[np.float32]
    middle: NDArray[np.float32]  # the middle layer's vectors; it has no columns unless the spec asks for them
    is_truncated: NDArray[np.bool_]


@dataclass(frozen=True)
class Pending:
    """A chunk that only the encoder still has to work on."""

    entries: list[Entries]  # one for each distinct text: of the vectors, and then of any middle vectors
    lacking: list[NDArray[np.bool_]]  # which of those their caches did not have
    missing: NDArray[np.int64]
    tokens: Tokens  # of the missing entries
    entry_of_text: NDArray[np.int64]


class CachedEmbedder:
    def __init__(
        self,
        name: str,
        checkpoint: Checkpoint,
        digests: Mapping[str, str],
        spec: EncoderSpec,
        runtime: Runtime,
        fills_cache: bool,
    ) -> None:
        self._encoder = _load(checkpoint, digests, spec, runtime)
        self.name = name
        self.checkpoint = checkpoint
        self.digests = dict(digests)
        self.spec = self._encoder.spec  # with the precision that it really runs in
        self.width = self._encoder.width
        self.encoded = 0  # texts that the cache did not have
        self._counting = Lock()
        # On a CPU, one chunk fills every core. A card would wait while one thread tokenises or runs heads.
        is_on_gpu = self._encoder.device.type == "cuda"
        self.chunks_at_once = min(_CHUNKS_AT_ONCE_ON_GPU, runtime.threads) if is_on_gpu else 1
        self._is_english = is_english(checkpoint, self._encoder.tokenize)
        self._fills_cache = fills_cache
        # The middle vectors have a cache of their own, so that every command shares that of the vectors.
        self._widths = {replace(self.spec, middle=False): self.width}
        if self.spec.middle:
            self._widths[self.spec] = self._encoder.middle_width
        self._caches = []
        if runtime.use_cache:
            self._caches = [self._open_cache(spec, width, runtime) for spec, width in self._widths.items()]

    def _open_cache(self, spec: EncoderSpec, width: int, runtime: Runtime) -> VectorCache:
        folder = _cache_folder(self.checkpoint, self.digests, spec, self._encoder.tokenize, runtime)
        if self._fills_cache:
            if not folder.exists() or os.access(folder, os.W_OK):
                artifact_folder(runtime.artifacts, folder.parent.name, folder.name)
            if not (folder / DESCRIPTION).exists():
                write_json(folder / DESCRIPTION, {"encoder": self.name, **spec.identity})
        return VectorCache(folder, width, runtime.reporter, runtime.umask)

    @classmethod
    def from_settings(cls, settings: "EncoderSettings", runtime: Runtime) -> "CachedEmbedder":
        """A frozen encoder, outside any pipeline."""
        checkpoint, digests, spec = _locate(settings, runtime)
        return cls(PurePath(settings.model).name, checkpoint, digests, spec, runtime, fills_cache=True)

    def are_truncated(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Which texts are over the limit. Most are plainly too short to need tokenising."""
        is_truncated = np.array([len(text.encode()) > self.spec.tokens_read // 2 for text in texts], np.bool_)
        for start in range(0, len(texts), _TEXTS_PER_PART):
            rows = start + np.flatnonzero(is_truncated[start : start + _TEXTS_PER_PART])
            is_truncated[rows] = self._encoder.tokenize([texts[row] for row in rows.tolist()]).is_truncated
        return is_truncated

    def prepare(self, texts: Sequence[Text]) -> Pending:
        """The steps before the encoder. They may run in a thread while `finish` does the last chunk."""
        distinct, entry_of_text = distinct_texts(texts)
        keys = keys_of(distinct)
        lookups = [cache.get(keys) for cache in self._caches]
        if not lookups:
            none_found = np.zeros(len(keys), np.bool_)
            lookups = [(Entries.empty(keys, width), none_found) for width in self._widths.values()]
        lacking = [~found for _, found in lookups]
        missing = np.flatnonzero(np.any(lacking, axis=0))
        tokens = self._encoder.tokenize([distinct[i] for i in missing])
        return Pending([entries for entries, _ in lookups], lacking, missing, tokens, entry_of_text)

    def finish(self, pending: Pending, advance: Advance = lambda texts: None) -> Embedded:
        """The results for each text of the chunk, in order."""
        missing = pending.missing
        advance(len(pending.entry_of_text) - len(missing))
        encoded = np.hsplit(self._encoder.encode(pending.tokens, advance), [self.width])
        for entries, lacks, vectors in zip(pending.entries, pending.lacking, encoded, strict=False):
            entries.vectors[lacks] = vectors[lacks[missing]]
            entries.is_truncated[missing] = pending.tokens.is_truncated
        with self._counting:
            self.encoded += len(missing)
        if self._fills_cache:
            for cache, entries, lacks in zip(self._caches, pending.entries, pending.lacking, strict=False):
                cache.put(entries.take(np.flatnonzero(lacks)))
        last, *middle = (entries.take(pending.entry_of_text) for entries in pending.entries)
        return Embedded(last.vectors, middle[0].vectors if middle else last.vectors[:, :0], last.is_truncated)

    def check_language(self, texts: Sequence[str], place: str, reporter: Reporter) -> None:
        if self._is_english and (share := foreign_share(texts, self._encoder.tokenize)) > 0.5:
            reporter.warn(
                Code.NOT_ENGLISH,
                f"{place}: about {share:.0%} of the texts do not look English, and {self.name} knows only "
                "English. Try --encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2.",
            )

    def empty(self, texts: int) -> Embedded:
        """Uninitialised results, for the caller to fill in."""
        return Embedded(
            vectors=np.empty((texts, self.width), np.float32),
            middle=np.empty((texts, self._encoder.middle_width), np.float32),
            is_truncated=np.empty(texts, np.bool_),
        )

    def embed(self, texts: Sequence[Text], advance: Advance = lambda texts: None) -> Embedded:
        """The results for any number of texts, in order."""
        whole = self.empty(len(texts))
        chunks = [slice(start, start + _TEXTS_PER_PART) for start in range(0, len(texts), _TEXTS_PER_PART)]
        finish = partial(self.finish, advance=advance)
        parts = overlapped(self.prepare, finish, (texts[rows] for rows in chunks), self.chunks_at_once)
        for rows, part in zip(chunks, parts, strict=True):
            whole.vectors[rows] = part.vectors
            whole.middle[rows] = part.middle
            whole.is_truncated[rows] = part.is_truncated
        return whole


def filled_caches(settings: "EncoderSettings", runtime: Runtime) -> list[VectorCache]:
    """A frozen encoder's caches, of any precision. Finding them is far quicker than loading it."""
    checkpoint, digests, spec = _locate(settings, runtime)
    tokenize = TextTokenizer(checkpoint, spec)
    caches = []
    for precision in "int8", "bf16", "fp16", "fp32":
        folder = _cache_folder(checkpoint, digests, replace(spec, precision=precision), tokenize, runtime)
        with suppress(StopIteration, DamagedPartError, OSError):
            width = read_width(next(folder.glob(PART_PATTERN)))
            caches.append(VectorCache(folder, width, runtime.reporter, runtime.umask))
    return caches


def _locate(settings: "EncoderSettings", runtime: Runtime) -> tuple[Checkpoint, dict[str, str], EncoderSpec]:
    """A frozen encoder's checkpoint, the digests of its files, and how to run it."""
    checkpoint = Checkpoint(hub.locate(settings.model, settings.revision, runtime.pins, runtime.reporter))
    spec = checkpoint.spec(settings.pooling, settings.max_length, settings.known_prefix, settings.precision)
    spec = replace(spec, windows=1 if settings.windows == "auto" else settings.windows)
    return checkpoint, digest_files(checkpoint.folder, checkpoint.files), spec


def _cache_folder(
    checkpoint: Checkpoint,
    digests: Mapping[str, str],
    spec: EncoderSpec,
    tokenize: TextTokenizer,
    runtime: Runtime,
) -> Path:
    engine = earliest_engine(checkpoint, tokenize.truncates_left)
    return cache_root(runtime.artifacts) / digest_value([dict(digests), spec.identity, engine])


def stored_spec(spec: EncoderSpec, runtime: Runtime) -> EncoderSpec:
    """How to run a stored encoder here. A half precision that this machine lacks is replaced by fp32."""
    from embedpipe.encoder.hardware import choose_device, is_emulated

    return replace(spec, precision="fp32") if is_emulated(spec.precision, choose_device(runtime)) else spec


def _load(
    checkpoint: Checkpoint, digests: Mapping[str, str], spec: EncoderSpec, runtime: Runtime
) -> "Encoder":
    """Trying the precisions takes a second or more, so the choice is remembered."""
    from embedpipe.encoder.hardware import choose_device
    from embedpipe.encoder.precision import candidates, load_encoder

    device = choose_device(runtime)
    if spec.precision != "auto":
        return load_encoder(checkpoint, spec, device, runtime.reporter)
    key = [dict(digests), spec.identity, ENGINE_VERSION, device.type, candidates(checkpoint, device)]
    choice_file = runtime.artifacts / "precisions" / f"{digest_value(key)}.json"
    with suppress(FileNotFoundError, ValueError):
        spec = replace(spec, precision=read_json(choice_file))
    encoder = load_encoder(checkpoint, spec, device, runtime.reporter)
    if spec.precision == "auto":
        artifact_folder(runtime.artifacts, choice_file.parent.name)
        write_json(choice_file, encoder.spec.precision)
    return encoder


def chunks_at_once(embedders: Iterable[CachedEmbedder]) -> int:
    return max((embedder.chunks_at_once for embedder in embedders), default=1)


def distinct_texts(texts: Sequence[Text]) -> tuple[list[Text], NDArray[np.int64]]:
    """The distinct texts in order of appearance, and the index of each text among them."""
    indices: dict[Text, int] = {}
    index_of_text = np.array([indices.setdefault(text, len(indices)) for text in texts], np.int64)
    return list(indices), index_of_text


def truncation_message(truncated: int, rows: int, max_length: int) -> str:
    return (
        f"{truncated:,} of {counted(rows, 'row')} had a text over the encoder's limit of {max_length} "
        "tokens. Such a text is truncated."
    )
