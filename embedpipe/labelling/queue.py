"""What the page shows and does: one text at a time, while the model learns in the background."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Lock, Thread
from typing import Any

from embedpipe.errors import EmbedpipeError, InputError, first_line
from embedpipe.labelling.label_file import Entry
from embedpipe.labelling.session import Learnt, Session
from embedpipe.tables.gaps import is_spreadsheet_error
from embedpipe.tables.table import whole_text
from embedpipe.tables.typed_labels import class_key

_SUGGESTIONS = 9  # one for each number key
_ANSWERS_PER_ROUND = 10
_MAX_LABEL_CHARACTERS = 200


@dataclass(frozen=True)
class _Action:
    key: int
    label: str  # empty for a skip


class Queue:
    """The texts that wait for a label, in the file's order. Any thread may call its methods."""

    def __init__(self, session: Session, learnt: Learnt, batch: int) -> None:
        self._session = session
        self._learnt = learnt
        self._batch = batch
        self._actions: list[_Action] = []
        self._lock = Lock()
        self._is_due = Event()
        self._is_learning = False
        self._is_stopping = False
        self._has_asked_for_more = False
        self._problem = ""  # that stopped the last round
        self._done_at_last_round = self._done(session.file.current_entries())

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Run the rounds in the background."""
        self._session.vectors.load_encoder()  # for new classes; loading it later would hold up the page
        thread = Thread(target=self._learn)
        thread.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self._is_due.set()
            thread.join()

    def answer(self, key: int, label: str) -> None:
        """The label is on disk when this returns."""
        label = " ".join(whole_text(label).split())
        if not 0 < len(label) <= _MAX_LABEL_CHARACTERS or is_spreadsheet_error(label):
            raise InputError(f"A class needs a name of 1 to {_MAX_LABEL_CHARACTERS} characters.")
        with self._lock, self._session.file.opened() as file:
            label = self._classes(file.entries).get(class_key(label), label)
            earlier = file.label_of(key)
            if earlier is None:
                raise InputError("That text has been removed from the file, so your answer was not saved.")
            if earlier and class_key(earlier) != class_key(label):
                raise InputError(f"That text has just been labelled {earlier!r} elsewhere. That label stays.")
            if not earlier:
                file.set_label(key, label)
                self._actions.append(_Action(key, label))

    def skip(self, key: int) -> None:
        """The row stays in the file, and comes up again when the page is next started."""
        with self._lock:
            self._actions.append(_Action(key, ""))

    def undo(self) -> None:
        with self._lock, self._session.file.opened() as file:
            if self._actions:
                last = self._actions[-1]
                if last.label and file.label_of(last.key) == last.label:  # nobody has changed it since
                    file.set_label(last.key, "")
                self._actions.pop()

    def state(self) -> dict[str, Any]:
        """All that the page shows. If a round is due, this starts it."""
        with self._lock:
            entries = self._session.file.current_entries()
            learnt = self._learnt
            skipped = self._skipped()
            waiting = [entry for entry in entries if not entry.label and entry.key not in skipped]
            classes = self._classes(entries)
            done = abs(self._done(entries) - self._done_at_last_round)
            has_new_class = len(classes) > len(learnt.classes)
            if done >= _ANSWERS_PER_ROUND or (done and (has_new_class or len(waiting) <= self._batch // 2)):
                self._is_due.set()
            if waiting:
                self._has_asked_for_more = False
            elif not self._has_asked_for_more:  # the waiting rows may have been deleted
                self._has_asked_for_more = True
                self._is_due.set()
            last = self._actions[-1] if self._actions else None
        return {
            "file": self._session.file.name,
            "text": self._shown(waiting[0], learnt, list(classes.values())) if waiting else None,
            "classes": sorted(classes.values(), key=str.casefold),
            "labelled": sum(bool(entry.label) for entry in entries),
            "texts": len(self._session.vectors.keys),
            "skipped": len(skipped),
            "estimate": learnt.estimate and vars(learnt.estimate),
            "gain": learnt.gain and str(learnt.gain),
            "typos": learnt.typos,
            "last": last and {"label": last.label},
            "learning": self._is_learning or self._is_due.is_set(),
            "problem": self._problem,
        }

    def _shown(self, entry: Entry, learnt: Learnt, classes: list[str]) -> dict[str, Any]:
        """Classes that the model has not learnt yet come last."""
        (ranked,) = learnt.ranked_classes(self._session.vectors.of_entries([entry]), _SUGGESTIONS)
        suggestions = list(dict.fromkeys([*ranked, *classes]))[:_SUGGESTIONS]
        # JavaScript's numbers cannot hold a key.
        return {"key": str(entry.key), "row": entry.id, "text": entry.text, "suggestions": suggestions}

    def _classes(self, entries: list[Entry]) -> dict[str, str]:
        """By key: those of --classes, and those in the file now that do not look mistyped."""
        known = self._learnt.classes
        classes: dict[str, str] = {}
        for name in [*known.names[: known.declared], *dict.fromkeys(entry.label for entry in entries)]:
            if name and name not in self._learnt.typos:
                classes.setdefault(class_key(name), name)
        return classes

    def _skipped(self) -> frozenset[int]:
        return frozenset(action.key for action in self._actions if not action.label)

    def _done(self, entries: list[Entry]) -> int:
        return sum(bool(entry.label) for entry in entries) + len(self._skipped())

    def _learn(self) -> None:
        while self._is_due.wait() and not self._is_stopping:
            self._is_learning = True
            try:
                with self._lock:
                    self._is_due.clear()
                    self._done_at_last_round = self._done(self._session.file.current_entries())
                    skipped = self._skipped()
                self._learnt = self._session.run_round(self._batch, skipped)
                self._problem = ""
            except (EmbedpipeError, OSError) as error:
                self._problem = str(error)
                self._done_at_last_round = -_ANSWERS_PER_ROUND  # so that the next request tries again
            except Exception as error:  # without this thread, the page would wait for ever
                self._problem = f"The model could not learn ({first_line(error)}). Your answers are saved."
            finally:
                self._is_learning = False
            if self._is_stopping:
                return
