"""One round of labelling: learn from the file, measure the model, and add the next rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from embedpipe.config.settings import EncoderSettings
from embedpipe.errors import InputError, counted, listing
from embedpipe.heads.prototypes import MAX_TEXTS, self_train
from embedpipe.heads.stored import Head
from embedpipe.labelling import learner
from embedpipe.labelling.estimate import Estimate, Gain, measure
from embedpipe.labelling.label_file import Entry, LabelFile, Pick
from embedpipe.labelling.learner import Classes, Examples, Indices
from embedpipe.labelling.picking import Opinion, pick_informative
from embedpipe.labelling.pool import RANDOM_SHARE, RESERVED_KEYS, Pool
from embedpipe.labelling.vectors import PoolVectors
from embedpipe.privacy import PRIVATE, umask_for
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.tables.class_names import name_examples
from embedpipe.tables.folder import files_of
from embedpipe.tables.labels import MAX_CLASSES
from embedpipe.tables.picks import INFORMATIVE, LABEL
from embedpipe.tables.reading import is_stream, open_table, rereadable_file
from embedpipe.tables.table import ReadOptions
from embedpipe.tables.typed_labels import TypedLabels, class_key
from embedpipe.vectors import Vectors


@dataclass(frozen=True)
class Source:
    """The file of texts, and how to read it."""

    file: Location
    options: ReadOptions
    text_columns: Sequence[str]
    id_column: str | None = None

    def umask(self, destination: Path) -> int:
        """Whatever is made from the texts is no more readable than they are."""
        if isinstance(self.file, Path) and not is_stream(self.file):
            return umask_for(files_of(self.file), destination)
        return PRIVATE


@dataclass(frozen=True)
class Learnt:
    """What the labels so far have taught."""

    classes: Classes
    head: Head | None  # None until there are two classes
    estimate: Estimate | None = None
    gain: Gain | None = None
    typos: dict[str, str] = field(default_factory=dict)

    def ranked_classes(self, vectors: Vectors, count: int) -> list[list[str]]:
        """The likeliest classes of each text, the best first."""
        names = self.classes.names
        if not self.head:
            return [names[:count] for _ in vectors]
        order = np.argsort(-learner.logits(self.head, vectors), axis=1, kind="stable")[:, :count]
        return [[names[index] for index in row] for row in order]


class Session:
    """`described` has the names of --classes, each with its description or an empty string."""

    def __init__(
        self,
        pool: Pool,
        vectors: PoolVectors,
        file: LabelFile,
        described: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        self.pool = pool
        self.vectors = vectors
        self.file = file
        self._described = described
        self._runtime = runtime
        self._head_from_names: Head | None = None

    @classmethod
    def open(
        cls,
        source: Source,
        out: Path,
        described: Mapping[str, str],
        encoder: EncoderSettings,
        runtime: Runtime,
    ) -> "Session":
        """Read both files, so that a fault in either shows at once, and then embed the texts."""
        reporter = runtime.reporter
        with rereadable_file(source.file) as (path, name):
            if out.resolve().is_relative_to(path.resolve()):
                raise InputError(f"--out {out} is the input, or is in its folder. Name another file.")
            table = open_table(path, name, source.options, source.text_columns, reporter)
            pool = Pool.read(table, source.text_columns, source.id_column)
        file = LabelFile(out, pool, source.umask(out), reporter)
        file.current_entries()
        runtime = replace(runtime, umask=source.umask(runtime.artifacts))
        return cls(pool, PoolVectors(pool, encoder, runtime), file, described, runtime)

    def run_round(self, batch: int, skipped: frozenset[int] = frozenset()) -> Learnt:
        """Add rows until `batch` of them are waiting for a label, apart from the `skipped` texts.

        The file is not locked while the model learns, so people can go on answering.
        """
        with self.file.opened() as file:
            entries = list(file.entries)
            offered = file.offered()
        self._warn_of_changed_source(entries)
        position = {key: index for index, key in enumerate(offered)}
        entries.sort(key=lambda entry: position[entry.key])
        learnt, informative = self._learn(entries)

        def room(entries: Sequence[Entry]) -> int:
            return max(batch - sum(not entry.label and entry.key not in skipped for entry in entries), 0)

        rows = self._pick(room(entries), entries, offered, informative, learnt.classes)
        ranked = learnt.ranked_classes(self.vectors.of_rows(rows), 1)
        picks = [Pick(row, names[0] if learnt.head else "") for row, names in zip(rows, ranked, strict=True)]
        with self.file.opened() as file:
            taken = set(file.offered())
            file.add([pick for pick in picks if self.pool.keys[pick.row] not in taken][: room(file.entries)])
        return learnt

    def _warn_of_changed_source(self, entries: Sequence[Entry]) -> None:
        if changed := [entry for entry in entries if not entry.is_in_place]:
            self._runtime.reporter.warn(
                Code.SOURCE_CHANGED,
                f"{self.pool.name} has changed, or texts were edited in {self.file.name}: the two files "
                f"disagree on the text of {counted(len(changed), 'row')}, such as row "
                f"{changed[0].id[:40]!r}. Each label stays with its text, but do not join the two files on "
                "the column 'row'.",
            )

    def _learn(self, entries: Sequence[Entry]) -> tuple[Learnt, Examples]:
        """Also return the labelled rows that were not picked at random."""
        labelled = self._labelled_once(entries)
        typed = TypedLabels.read([entry.label for entry in labelled], list(self._described))
        typed.warn_of_typos(f"{self.file.name}, column {LABEL!r}", self._runtime.reporter)
        typos = typed.typos
        labelled = [entry for entry in labelled if typed.class_of(entry.label)]

        classes = self._classes(list(typed.classes.values()))
        index_of = {key: index for index, key in enumerate(typed.classes)}
        y = np.array([index_of[class_key(entry.label)] for entry in labelled], np.int64)
        examples = Examples(self.vectors.of_entries(labelled), y)
        is_random = np.array([entry.is_random for entry in labelled], np.bool_)
        informative = examples.take(~is_random)
        if len(set(classes.with_names(examples).y)) < 2:
            return Learnt(classes, None, typos=typos), informative
        estimate, gain = measure(examples, is_random, classes, self._runtime.threads) or (None, None)
        return Learnt(classes, self._head(examples, classes), estimate, gain, typos), informative

    def _labelled_once(self, entries: Sequence[Entry]) -> list[Entry]:
        """Two people's files have the same random rows. Joined, each copy would give away the other."""
        by_key: dict[int, Entry] = {}
        conflicts = []
        for entry in entries:
            if entry.label and class_key(by_key.setdefault(entry.key, entry).label) != class_key(entry.label):
                conflicts.append(entry.text)
        if conflicts:
            self._runtime.reporter.warn(
                Code.CONFLICTING_LABELS,
                f"{self.file.name} has different labels for the same text: {listing(conflicts)}. The first "
                "one is used. Keep one row of each.",
            )
        return list(by_key.values())

    def _classes(self, names: list[str]) -> Classes:
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"{self.file.name} has {len(names):,} different labels, and the limit is {MAX_CLASSES:,} "
                f"classes. Check its column {LABEL!r}."
            )
        examples = [name_examples(name, self._described.get(name, "")) for name in names]
        vectors = self.vectors.of_texts([text for texts in examples for text in texts])
        y = np.repeat(np.arange(len(names)), list(map(len, examples)))
        return Classes(names, len(self._described), Examples(vectors, y))

    def _head(self, examples: Examples, classes: Classes) -> Head:
        """Until there is a label for each class on average, the names and the pool suggest better."""
        names = classes.examples
        are_all_named = len(set(names.y)) == len(classes) == classes.declared
        if len(examples) >= len(classes) or not are_all_named:
            return learner.fit(classes.with_names(examples), len(classes))
        if not self._head_from_names:
            sample = self.vectors.distinct[self.vectors.indices[:MAX_TEXTS]]
            self._head_from_names = self_train(names.vectors, names.y, sample)
        return self._head_from_names

    def _pick(
        self,
        count: int,
        entries: Sequence[Entry],
        offered: Sequence[int],
        informative: Examples,
        classes: Classes,
    ) -> list[int]:
        """Return rows of the pool, with the random ones spread evenly among the others."""
        if not count:
            return []
        keys = self.vectors.keys
        is_free = ~np.isin(keys, np.array(offered, np.uint64))
        reserved = keys[is_free & (keys < RESERVED_KEYS)]
        is_candidate = is_free & (keys >= RESERVED_KEYS)
        candidates = keys[is_candidate]
        # Counted over the whole file, so that the share holds for batches of any size.
        picked = [entry for entry in entries if entry.picked]
        owed = round(RANDOM_SHARE * (len(picked) + count)) - sum(entry.is_random for entry in picked)
        usual = RANDOM_SHARE * count
        random_count = int(np.clip(owed, np.floor(usual), np.ceil(usual)))
        random_keys = reserved[: max(random_count, count - len(candidates))].tolist()

        indices = self.vectors.indices[is_candidate]
        taken = self.vectors.of_entries([entry for entry in entries if entry.picked == INFORMATIVE])
        opinion = self._opinion(indices, informative, classes)
        chosen = pick_informative(self.vectors.distinct, indices, taken, opinion, count - len(random_keys))
        informative_keys = candidates[chosen].tolist()
        places = {
            key: (index + 0.5) / len(some)
            for some in (informative_keys, random_keys)
            for index, key in enumerate(some)
        }
        return [self.pool.row_of_key[key] for key in sorted(places, key=places.__getitem__)]

    def _opinion(self, candidates: Indices, informative: Examples, classes: Classes) -> Opinion | None:
        """It ignores the random rows. Picks would avoid their neighbourhoods, and make them look hard."""
        examples = informative.concat(classes.examples)
        known = np.unique(examples.y)
        if len(known) < 2:
            return None
        logits = learner.logits(learner.fit(examples, len(classes)), self.vectors.distinct)[candidates]
        class_rows = np.bincount(informative.y, minlength=len(classes))
        if len(known) < len(classes):
            logits, class_rows = logits[:, known], class_rows[known]
        return Opinion(logits, class_rows, knows_all_classes=classes.declared == len(classes))
