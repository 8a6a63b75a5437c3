"""The end of fit: weigh a task's heads, calibrate their blend, and settle how it becomes a prediction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.metrics import Aim
from embedpipe.files import read_json, write_json
from embedpipe.model.decision import Decision, tune
from embedpipe.model.ensemble import Ensemble
from embedpipe.model.manifest import Member
from embedpipe.model.selection import row_losses, select
from embedpipe.pipeline.blend import Blend
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, OutOfFold, load_sources
from embedpipe.reporting import Code
from embedpipe.trust.calibration import Calibrator
from embedpipe.trust.record import TrackRecord

_IMBALANCE, _GAIN_WORTH_A_WARNING, _OVERWHELMING_SHARE = 3, 0.003, 0.8
_MOST_TRUSTED_FIRST = "linear", "mlp"
Outputs = Mapping[str, NDArray[Any]]


def build(job: Job) -> None:
    aim, labels = Aim(**read_json(job.inputs["aim"])), Labels.load(job.inputs["labels"])
    folders = {name: folder for name, folder in job.inputs_under("heads").items() if any(folder.glob("*"))}
    weights, decision = dict.fromkeys(folders, 1 / len(folders)), Decision.plain(labels.targets)
    losses, outputs = np.full(len(labels.targets), np.nan), _held_out(job, folders, labels)
    if job.settings["stacked"]:
        weights = _weigh(outputs, labels, aim)

    def blended(each: Outputs) -> NDArray[np.float64]:
        return np.sum([weight * each[name] for name, weight in weights.items() if weight], axis=0, dtype="f8")

    blend = blended(outputs)
    truths, blend = labels.targets[rows := _known(blend)], blend[rows]
    calibrator = Calibrator.fit(truths, blend) if job.settings["calibrate"] else Calibrator()
    blend = calibrator(blend)
    if job.settings["stacked"] and len(rows):
        decision, losses[rows] = tune(decision, aim, truths, blend), row_losses(truths, blend, aim.metric)
        if aim.kind == "classify" and not aim.is_chosen:
            _check_balance(job, truths, blend)
    blocks = {name: read_json(folder / "blocks.json") for name, folder in folders.items()}
    model = Blend(
        weights={name: weights[name] for name in folders},
        blocks=blocks,
        calibrator=calibrator,
        decision=decision,
    )
    write_json(job.out / "blend.json", model.model_dump())
    np.save(job.out / "losses.npy", losses)
    lone = np.load(job.inputs["lone"])
    _out_of_fold(np.load(job.inputs["rare"]), lone, outputs, folders, labels).save(
        job.out / "out-of-fold.safetensors"
    )
    if len(lone) and len(rows):  # or the promises would hold only for the classes that folds can hold out
        lone = lone[:: round((len(labels.targets) - len(lone)) / len(rows))]
        truths = np.concatenate([truths, labels.targets[lone]])
        blend = np.vstack([blend, calibrator(blended(_without_own_class(lone, folders, labels)))])
    _track_record(decision, truths, blend).save(job.out / "record.safetensors")


def _out_of_fold(
    rare: NDArray[np.int64],
    lone: NDArray[np.int64],
    outputs: Outputs,
    folders: Mapping[str, Path],
    labels: Labels,
) -> OutOfFold:
    """Where only the tuning rows are held out, the rare rows among them stand for the others."""
    if not len(rare):
        return OutOfFold(rare, np.empty(0), np.empty(0), {})
    held = _known(np.hstack([each[rare, :1] for each in outputs.values()]))
    missed = np.flatnonzero(np.isin(rare, lone)) if len(held) else np.arange(len(rare))
    weights = np.ones(len(held) + len(missed))
    weights[: len(held)] = (len(rare) - len(missed)) / max(len(held), 1)
    places, unlearnt = np.concatenate([held, missed]), _without_own_class(rare[missed], folders, labels)
    joined = {name: np.vstack([each[rare[held]], unlearnt[name]]) for name, each in outputs.items()}
    return OutOfFold(places, labels.targets[rare[places]], weights, joined)


def _without_own_class(rows: NDArray[np.int64], folders: Mapping[str, Path], labels: Labels) -> Outputs:
    """What each head would say of rows if it had never met their class, as it would not without them."""
    classes = labels.targets.astype(np.int64)
    shares, outputs = np.bincount(classes) / len(classes), {}
    for name, folder in folders.items():
        probabilities = np.tile(1e-9 * shares, (len(rows), 1))  # for a head that gives the others nothing
        if not _is_finetuned(name):
            probabilities += np.load(folder / "held-out.npy", mmap_mode="r")[rows]
        probabilities[np.arange(len(rows)), classes[rows]] = 0
        outputs[name] = probabilities / probabilities.sum(axis=1, keepdims=True)
    return outputs


def _track_record(decision: Decision, truths: NDArray[Any], outputs: NDArray[Any]) -> TrackRecord:
    if outputs.shape[1] == 1:
        return TrackRecord.of_numbers(truths, outputs[:, 0])
    return TrackRecord.of_classes(truths, outputs, decision.decide(outputs), decision.confidence(outputs))


def _held_out(job: Job, folders: Mapping[str, Path], labels: Labels) -> Outputs:
    """Each head's outputs for the training rows that it never saw, and NaN for the others."""
    outputs, is_held = {}, np.load(job.inputs["judged"])
    for name in dict.fromkeys(name for name in (*_MOST_TRUSTED_FIRST, *folders) if name in folders):
        folder = folders[name]
        if _is_finetuned(name):
            member = Member(
                name=name, path="head.safetensors", weight=1, blocks=read_json(folder / "blocks.json")
            )
            tuning = Ensemble.load([member], Calibrator(), folder).predict(load_sources(job.inputs))
            outputs[name] = np.full((len(is_held), tuning.shape[1]), np.nan)
            outputs[name][labels.is_tuning] = tuning
        else:
            outputs[name] = np.where(is_held[:, None], np.load(folder / "held-out.npy"), np.nan)
    return outputs


def _weigh(outputs: Outputs, labels: Labels, aim: Aim) -> dict[str, float]:
    """The fitted heads are weighed on all their folds. Their blend then meets the fine-tuned heads."""

    def weigh(some: Outputs) -> dict[str, float]:
        rows = _known(np.hstack([each[:, :1] for each in some.values()]))
        known = {name: each[rows] for name, each in some.items()}
        return select(known, labels.targets[rows], labels.weights[rows], aim.metric)

    finetuned = {name: each for name, each in outputs.items() if _is_finetuned(name)}
    fitted = {name: each for name, each in outputs.items() if name not in finetuned}
    if not (fitted and finetuned):
        return weigh(outputs)
    inner = weigh(fitted)
    outer = weigh({"": np.sum([inner[name] * fitted[name] for name in fitted], axis=0), **finetuned})
    return {name: outer[name] if name in finetuned else outer[""] * inner[name] for name in outputs}


def _is_finetuned(head: str) -> bool:
    return head.startswith("finetuned")


def _known(outputs: NDArray[Any]) -> NDArray[np.int64]:
    return np.flatnonzero(~np.isnan(outputs).any(axis=1))


def _check_balance(job: Job, truths: NDArray[Any], outputs: NDArray[Any]) -> None:
    shares = np.unique(truths, return_counts=True)[1] / len(truths)
    if shares.max() < _IMBALANCE * shares.min():
        return
    aim = Aim("classify", "macro_f1")
    now, then = (
        aim.measure(truths, outputs, rule.decide(outputs))
        for rule in (Decision(), tune(Decision(), aim, truths, outputs))
    )
    gain = (then["macro_f1"] or 0) - (now["macro_f1"] or 0)
    if gain >= _GAIN_WORTH_A_WARNING or shares.max() >= _OVERWHELMING_SHARE:
        job.warn(
            Code.IMBALANCED,
            f"{job.settings['task']}: the largest class has {shares.max():.1%} of the rows, and the smallest "
            f"{shares.min():.1%}. On held-out training rows, --metric macro_f1 would take macro F1 from "
            f"{now['macro_f1']:.3f} to {then['macro_f1']:.3f}, and accuracy from {now['accuracy']:.3f} to "
            f"{then['accuracy']:.3f}.",
        )
