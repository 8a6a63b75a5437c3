"""Which labels look wrong to a linear head on frozen vectors, and whether more labels would help it.

A fine-tuned encoder could not tell, as it has learnt the wrong labels too.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.evaluation.metrics import Aim
from embedpipe.evaluation.projection import project
from embedpipe.features.blocks import assemble, assemble_sparse
from embedpipe.files import read_json, write_json
from embedpipe.heads.linear import fit_weighted
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Head
from embedpipe.model.decision import Decision, tune
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, ShownRows, load_sources
from embedpipe.pipeline.stages.fit import load_problem
from embedpipe.pipeline.targets import shown_labels
from embedpipe.tables.splits import RARE_CLASS_ROWS
from embedpipe.trust.calibration import Calibrator
from embedpipe.trust.suspects import Audit, ClassAudit, MultiLabelAudit, NumberAudit

_LEAST_SUSPECTS, _MOST_SUSPECTS = 200, 2000
_SURE = 0.9
_ROWS_FOR_DECISION, _MAPPED_ROWS = 5000, 600
_SHARES_OF_ROWS, _LEAST_ROWS = (1 / 3, 1 / 9, 1 / 27), 8
Outputs = NDArray[Any]


def build(job: Job) -> None:
    probe, aim = job.inputs["probe"], Aim(**read_json(job.inputs["aim"]))
    problem, blocks = load_problem(job, job.inputs, read_json(probe / "blocks.json"))
    train, classes = ShownRows.load(job.inputs["rows"]), read_json(job.inputs["summary"])["classes"]
    if len(train.numbers) < len(problem.targets):  # the others are model-written
        problem = problem.take(np.arange(len(train.numbers)))
    held_out, rows = np.load(probe / "held-out.npy"), np.flatnonzero(problem.folds >= 0)
    some = np.random.default_rng(0).permutation(rows)[:_ROWS_FOR_DECISION]
    calibrator = Calibrator.fit(problem.targets[some], held_out[some])
    decision = Decision.plain(problem.targets)
    if len(some):
        decision = tune(decision, aim, problem.targets[some], calibrator(held_out[some]))
    held_out = calibrator(held_out)
    audit: Audit = NumberAudit()
    if aim.kind == "classify":
        audit = ClassAudit.fit(problem.targets[rows], held_out[rows], classes)
        rows = np.union1d(rows, _as_if_held_out(problem, held_out))
    elif aim.kind == "multilabel":
        audit = MultiLabelAudit.fit(problem.targets[rows], held_out[rows])
    suspects = _suspects(audit, train.take(rows), problem.targets[rows], held_out[rows], classes)
    valid, curve = job.inputs_under("valid"), []
    if len(truths := Labels.load(valid["labels"]).targets):
        sources = load_sources(valid)
        features = assemble(blocks, sources)[0], assemble_sparse(blocks, sources)
        outputs = calibrator(Head.load(probe / "head.safetensors").predict(*features))

        def score(outputs: Outputs) -> float | None:
            return decision.answers(aim, truths, outputs).score

        curve = _learning_curve(job, problem, lambda head: score(calibrator(head.predict(*features))))
        curve.append([len(problem.targets), score(outputs)])
        if job.settings["valid_is_split"]:  # only then are they rows of the same file
            shown = ShownRows.load(valid["rows"])
            suspects += _suspects(audit, shown, truths, outputs, classes, are_valid=True)
    settled = {line["row"] for line in read_json(job.inputs["corrections"])}
    ranked = sorted(
        (line for line in suspects if line["row"] not in settled), key=lambda line: -line["suspicion"]
    )
    disputed = sum(line["is_disputed"] for line in ranked) if classes else 0
    listed = ranked[: min(max(disputed, _LEAST_SUSPECTS), _MOST_SUSPECTS)]
    write_json(job.out / "suspects.json", listed)
    write_json(job.out / "audit.json", {"learning_curve": curve, "map": _map(job, problem)})


def _as_if_held_out(problem: Problem, outputs: Outputs) -> NDArray[np.int64]:
    """The rows of a class too rare for folds, such as a typo. Without them it would have no chance."""
    targets = problem.targets.astype(np.int64)
    rows = np.flatnonzero((problem.folds < 0) & (np.bincount(targets)[targets] < RARE_CLASS_ROWS))
    outputs[rows, targets[rows]] = 0
    outputs[rows] /= np.maximum(outputs[rows].sum(axis=1, keepdims=True), 1e-12)
    return rows


def _suspects(
    audit: Audit,
    shown: ShownRows,
    truths: Outputs,
    outputs: Outputs,
    classes: list[str],
    are_valid: bool = False,
) -> list[dict[str, Any]]:
    """The most suspect rows, for which `outputs` come from a head that never saw them.

    A validation row gets a suggestion only where the head is sure of it. Taken unread, the others would let
    the model mark its own work.
    """
    found = audit(truths, outputs)
    rows = np.argsort(-found.suspicion, kind="stable")[: 2 * _MOST_SUSPECTS]  # some may be settled already
    is_sure = np.zeros(len(truths), np.bool_)
    if isinstance(audit, ClassAudit):
        rows = rows[found.suggestions[rows] < len(classes)]  # the head cannot judge a class that it lacks
        is_sure = outputs.max(axis=1) >= _SURE
    return [
        shown[row]
        | {
            "suggested_label": label if is_sure[row] or not are_valid else "",
            "suspicion": float(found.suspicion[row]),
            "is_disputed": label != shown.labels[row],
        }
        for row, label in zip(rows, shown_labels(found.suggestions[rows], classes, digits=4), strict=True)
    ]


def _learning_curve(job: Job, problem: Problem, score: Callable[[Head], float | None]) -> list[list[Any]]:
    """The same head on nested samples of the rows."""
    chosen = read_json(job.inputs["probe"] / "chosen.json")
    order = np.random.default_rng(0).permutation(len(problem.targets))
    sizes = [size for share in _SHARES_OF_ROWS if (size := int(share * len(order))) >= _LEAST_ROWS]

    def fit(size: int) -> Head:
        sample = replace(problem.take(np.sort(order[:size])), folds=np.full(size, -1), threads=1)
        return fit_weighted(sample, **chosen).head

    with threadpool_limits(1), ThreadPoolExecutor(problem.threads) as threads:
        scores = list(threads.map(lambda size: score(fit(size)), sizes))
    return [[size, score] for size, score in zip(sizes, scores, strict=True)][::-1]


def _map(job: Job, problem: Problem) -> dict[str, Any]:
    """A pair stands where the difference of its two vectors does."""
    rows = np.random.default_rng(0).permutation(len(problem.targets))[:_MAPPED_ROWS]
    sides, targets = np.load(job.inputs["mapped"], mmap_mode="r")[:, rows], problem.targets[rows]
    vectors = np.abs(sides[0] - sides[1]) if len(sides) == 2 else sides[0]
    if targets.ndim == 2:  # a row is shown by its commonest label
        targets = np.where(targets.any(axis=1), (targets * problem.targets.sum(axis=0)).argmax(axis=1), -1)
    with threadpool_limits(1):
        return {"points": project(vectors).astype(float).round(2).tolist(), "targets": targets.tolist()}
