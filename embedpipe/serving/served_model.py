"""One version of the model that is served, ready to answer."""

import re
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from embedpipe.errors import InputError
from embedpipe.gate_results import enforce
from embedpipe.model.loaded import load_predictor
from embedpipe.model.manifest import SavedTask, read_manifest
from embedpipe.reporting import Notice, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.processor import InputBatch, InputColumns
from embedpipe.scoring.promises import CALIBRATE
from embedpipe.scoring.scorer import Scorer
from embedpipe.serving.bodies import Body, RequestOptions
from embedpipe.serving.limits import check_explained
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import ExtraColumn, adapt_columns
from embedpipe.tables.table import Conventions

_SCORERS_KEPT = 32  # each set of options has its own
_FLAG = re.compile(r"--(task|top-k|coverage|target-accuracy|scope|explain|decimal|date-order)\b")


@dataclass(frozen=True)
class Query:
    """A request that has been checked. Those with the same scorer and extras can share a batch."""

    scorer: Scorer
    extras: list[ExtraColumn]  # as they read this request's cells, whatever other requests hold
    cells: InputBatch
    reporter: Reporter  # for its warnings


class ServedModel:
    def __init__(self, folder: Path, options: ScoreOptions, runtime: Runtime) -> None:
        """Load every task, and run it once. Of `options`, only those for the student count."""
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.tasks = {name: SavedTask(folder, self.manifest, name) for name in self.manifest.tasks}
        self.escalated_shares = {
            name: options.escalated_share(saved.task) if saved.task.student else None
            for name, saved in self.tasks.items()
        }
        self._predictors = {
            name: load_predictor(saved, runtime, self.escalated_shares[name])
            for name, saved in self.tasks.items()
        }
        self._scorers: OrderedDict[RequestOptions, tuple[Scorer, list[Notice]]] = OrderedDict()
        self._lock = Lock()
        for name, saved in self.tasks.items():
            scorer, _ = self._scorer(RequestOptions(task=name), saved)
            sides = [["A first row loads the encoder.", "qzx"]] * (2 if saved.task.columns.is_pair else 1)
            cells = InputBatch(sides, [["", ""]] * len(saved.task.extras))
            list(scorer.embedders)  # a student may send on neither row
            scorer.columns(scorer.finish(scorer.prepare(cells), lambda rows: None))

    def query(self, body: Body, reporter: Reporter) -> Query:
        saved = self.tasks[self.manifest.choose_task(body.options.task, self.folder)]
        scorer, warnings = self._scorer(body.options, saved)
        reporter.warnings += warnings
        table = body.table(saved)
        texts = TextColumns(saved.task.columns.names, saved.task.columns.is_pair)
        source = InputColumns.locate(table, texts, saved.extra_columns)
        cells = InputBatch.join(
            [source.cells(chunk) for chunk in table.chunks()] or [source.cells(table.schema.empty_table())]
        )
        if body.options.explain:
            check_explained(cells)
        conventions = Conventions(body.options.decimal or "auto", body.options.date_order or "auto")
        return Query(scorer, adapt_columns(saved.task.extras, table, conventions), cells, reporter)

    def for_client(self, message: str) -> str:
        """A message in the names of the request's keys, and without the server's paths."""
        message = message.replace(str(self.folder), "the model")
        message = _FLAG.sub(lambda flag: flag[1].replace("-", "_"), message)
        return re.sub(r"(^|\. )the model", r"\1The model", message)

    def _scorer(self, request: RequestOptions, saved: SavedTask) -> tuple[Scorer, list[Notice]]:
        with self._lock:
            if request not in self._scorers:
                if request.explain and self.escalated_shares[saved.name] is not None:
                    raise InputError(
                        "This server answers with a student, which cannot explain. Leave out explain."
                    )
                options = ScoreOptions(
                    top_k=request.top_k,
                    coverage=request.coverage,
                    target_accuracy=request.target_accuracy,
                    explain=bool(request.explain),
                    scope=request.scope,
                    escalate=self.escalated_shares[saved.name],
                    quotes_rows=False,  # whoever may ask for predictions may not read the training rows
                )
                options.check(saved.task, saved.place)
                reporter = Reporter()
                scorer = Scorer(self._predictors[saved.name], options, reporter)
                enforce(scorer.validation_gates, {}, CALIBRATE)
                self._scorers[request] = scorer, reporter.warnings
                if len(self._scorers) > _SCORERS_KEPT:
                    self._scorers.popitem(last=False)
            self._scorers.move_to_end(request)
            return self._scorers[request]
