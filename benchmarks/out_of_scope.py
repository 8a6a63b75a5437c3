"""Out-of-scope detection, the gates on real traffic, and calibration on that traffic."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import CLINC150, MORE_SETS, SETS
from sklearn.metrics import roc_auc_score

from embedpipe import load
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.runtime import Runtime
from embedpipe.trust.proportions import wilson_interval

NONE = "oos"
SCOPE = 0.95
TARGETS = 0.8, 0.9
DRAWS = 20
TIMED_PASSES = 15
TEXT = "--text", "a"
PAIR = "--pair", "a", "b"


class Experiment:
    """A model and its files, in one folder. A model that is already there is built from its cache."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.model = folder / "model"
        self.artifacts = folder / "artifacts"

    def write(self, name: str, rows: pd.DataFrame) -> Path:
        rows.to_csv(self.folder / f"{name}.csv", index=False)
        return self.folder / f"{name}.csv"

    def train(self, rows: pd.DataFrame, *options: object) -> None:
        texts = PAIR if "b" in rows else TEXT
        places = "--out", self.model, "--artifacts", self.artifacts, "--overwrite"
        embedpipe("train", self.write("train", rows), *texts, "--label", "label", *options, *places)

    def predict(self, rows: pd.DataFrame, **options: float) -> pd.DataFrame:
        return load(self.model, artifacts=self.artifacts).predict(rows, **options)

    def score(self, rows: pd.DataFrame, *options: object) -> dict:
        places = "--out", self.folder / "scored.parquet", "--artifacts", self.artifacts
        return embedpipe("score", self.model, self.write("new", rows), *options, *places, may_fail_gate=True)


def table(texts: object, labels: object) -> pd.DataFrame:
    return pd.DataFrame({"a": list(texts), "label": list(labels)})


def clinc_split(data: Path, name: str) -> pd.DataFrame:
    return replace(CLINC150, parts=[name]).frames(data)[0]


def read_table(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table(rows.iloc[:, 0], rows.iloc[:, 1].replace("NO_NODES_DETECTED", NONE))


def detection(scored: pd.DataFrame, strangeness: pd.Series) -> list[str]:
    """The AUROC, and the in-scope accuracy at two recalls. A flagged in-scope row counts as an error."""
    is_none = scored.label == NONE
    is_right = scored.prediction == scored.label
    figures = [roc_auc_score(is_none, strangeness)]
    for recall in 0.52, 0.8:
        threshold = strangeness[is_none].quantile(1 - recall, interpolation="lower")
        figures.append((is_right & (strangeness < threshold))[~is_none].mean())
    return [f"{figure:.3f}" for figure in figures]


def detection_rows(name: str, scored: pd.DataFrame) -> list[list[str]]:
    is_none = scored.label == NONE
    flags = [f"{1 - scored.out_of_scope[~is_none].mean():.1%}", f"{scored.out_of_scope[is_none].mean():.1%}"]
    return [
        [f"{name}: novelty", *detection(scored, scored.novelty), *flags],
        [f"{name}: maximum probability", *detection(scored, -scored.confidence), "", ""],
    ]


def print_detection(rows: list[list[str]]) -> None:
    accuracies = "In-scope accuracy at recall .52", "At recall .80"
    print_table(["", "AUROC", *accuracies, f"Kept at {SCOPE}", "Caught"], rows)


def has_drift_warning(scored: pd.DataFrame) -> bool:
    return any(warning["code"] == "drift" for warning in scored.attrs["warnings"])


def print_drift(experiment: Experiment, rows: pd.DataFrame) -> None:
    is_none = rows.label == NONE
    lines = []
    for size in 20, 200, 500, 1000:
        line = [f"{size:,}"]
        for share in 0, 0.15:
            count = round(share * size)
            files = (
                pd.concat(
                    [
                        rows[~is_none].sample(size - count, random_state=seed),
                        rows[is_none].sample(count, random_state=seed),
                    ]
                )
                for seed in range(DRAWS)
            )
            line.append(f"{sum(has_drift_warning(experiment.predict(file)) for file in files)} of {DRAWS}")
        lines.append(line)
    print_table(["Rows in the file", "Drift, with none out of scope", "With 15%"], lines)


def clinc(data: Path, work: Path) -> None:
    experiment = Experiment(work / "CLINC150")
    train = clinc_split(data, "train")
    valid = "--valid", experiment.write("valid", clinc_split(data, "val"))
    test = pd.concat([clinc_split(data, "test"), clinc_split(data, "oos_test")], ignore_index=True)
    experiment.train(pd.concat([train, clinc_split(data, "oos_train")]), *valid, "--none-label", NONE)
    taught = detection_rows("CLINC150 with --none-label", experiment.predict(test, scope=SCOPE))[:1]
    experiment.train(train, *valid)
    print_detection(detection_rows("CLINC150", experiment.predict(test, scope=SCOPE)) + taught)
    print_drift(experiment, test)


def cost(data: Path, work: Path) -> None:
    """Run it after `clinc`. Plain scoring also computes the novelty, for drift, so it is timed alone too."""
    experiment = Experiment(work / "CLINC150")
    rows = clinc_split(data, "test")
    command = "score", experiment.model, experiment.write("new", rows), "--no-cache"
    command += "--out", experiment.folder / "scored.csv"
    passes = [
        [embedpipe(*command, *scope)["seconds"] for scope in ((), ("--scope", SCOPE))]
        for _ in range(TIMED_PASSES)
    ]
    plain, with_scope = np.median(passes, axis=0)

    predictor = Predictor(SavedTask.open(experiment.model, None), Runtime(experiment.artifacts))
    predicted = predictor.finish(predictor.prepare([rows.a.tolist()], None))
    timings = []
    for _ in range(TIMED_PASSES):
        started = time.perf_counter()
        predictor.novelty(predicted)
        timings.append(time.perf_counter() - started)
    alone = np.median(timings)
    megabytes = sum(path.stat().st_size for path in experiment.model.glob("evidence/*/*")) / 1e6
    figures = [
        f"{plain:.1f} s",
        f"{with_scope / plain:.2f}",
        f"{alone / (plain - alone):.1%}",
        f"{megabytes:.1f} MB",
    ]
    print_table(
        [f"Scoring {len(rows):,} rows", "With --scope, ratio", "Novelty over the rest", "Evidence"], [figures]
    )


def banking(data: Path, work: Path) -> None:
    train, test = (read_table(data / f"banking77/{name}.csv") for name in ("train", "test"))
    classes = np.unique(train.label)
    held_out = np.random.default_rng(1).choice(classes, len(classes) // 4, replace=False)
    experiment = Experiment(work / "Banking77-held-out")
    experiment.train(train[~train.label.isin(held_out)])
    test.loc[test.label.isin(held_out), "label"] = NONE
    print_detection(detection_rows("Banking77, 19 classes held out", experiment.predict(test, scope=SCOPE)))
    print_drift(experiment, test)


def best_overall_accuracy(scored: pd.DataFrame, strangeness: pd.Series) -> float:
    """HINT3's measure: the rows above a threshold are answered with "none", at the best threshold."""
    return max(
        np.mean(scored.prediction.where(strangeness <= threshold, NONE) == scored.label)
        for threshold in strangeness.unique()
    )


def automation(scored: pd.DataFrame) -> tuple[int, int]:
    """The number of automated rows, and how many of them are right."""
    automated = scored[~scored.needs_review]
    return len(automated), int((automated.prediction == automated.label).sum())


def curekart(data: Path, work: Path) -> None:
    train, traffic = (read_table(data / f"hint3/curekart_{name}.csv") for name in ("train", "test"))
    experiment = Experiment(work / "Curekart")
    every_row = "--set", "tasks.label.valid_share=0"  # as HINT3's authors train
    lines = []
    for name, options in ("default", ()), ("every row", every_row):
        experiment.train(train, *options)
        scored = experiment.predict(traffic, scope=SCOPE, target_accuracy=0.8)
        automated, right = automation(scored)
        failed = [
            gate["gate"]
            for gate in experiment.score(traffic, "--target-accuracy", 0.8)["gates"]
            if not gate["holds"]
        ]
        for score, strangeness in ("novelty", scored.novelty), ("maximum probability", -scored.confidence):
            auroc = roc_auc_score(scored.label == NONE, strangeness)
            lines.append(
                [
                    f"Curekart, {name}: {score}",
                    f"{auroc:.3f}",
                    f"{best_overall_accuracy(scored, strangeness):.3f}",
                ]
            )
        print(f"{name}: {automated} rows automated, {right / automated:.1%} right; score fails {failed}\n")
    print_table(["", "AUROC", "Overall accuracy at the best threshold"], lines)

    draws = {target: [] for target in TARGETS}
    for seed in range(DRAWS):
        calibration = traffic.sample(frac=0.5, random_state=seed)
        other_half = traffic.drop(calibration.index)
        experiment.train(train, "--calibrate-on", experiment.write("calibration", calibration))
        for target in TARGETS:
            scored = experiment.predict(other_half, target_accuracy=target)
            draws[target].append([*automation(scored), len(scored), has_drift_warning(scored)])
    lines = []
    for target, results in draws.items():
        automated, right, rows, drifts = np.transpose(results)
        reached = [(count, hits / count) for count, hits in zip(automated, right, strict=True) if count]
        short = sum(wilson_interval(accuracy, count)[1] < target for count, accuracy in reached)
        accuracies = [accuracy for _, accuracy in reached]
        lines.append(
            [
                f"{target}",
                f"{automated.sum() / rows.sum():.1%}",
                f"{right.sum() / automated.sum():.1%} ({min(accuracies):.1%} to {max(accuracies):.1%})",
                *(f"{count} of {DRAWS}" for count in (short, DRAWS - len(reached), drifts.sum())),
            ]
        )
    print_table(["Target", "Automated", "Their accuracy", "Clearly short", "Unreachable", "Drift"], lines)


def ordinary_sets(data: Path, work: Path) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """The name, the kind, the training rows and the test rows of every set whose test file is in scope."""
    yield "CLINC150, in scope", "classify", clinc_split(data, "train"), clinc_split(data, "test")
    for name, public in (MORE_SETS | SETS).items():
        if name == "Authors":  # most of its classes have a single training row
            continue
        public.write(data, work / name)
        parts = [
            pd.read_csv(work / name / f"{part}.csv", dtype=str, keep_default_na=False)
            for part in ("train", "valid")
        ]
        yield name, public.kind, *parts


def ordinary(data: Path, work: Path) -> None:
    """No gate may fail on these files. The table also shows what the flags cost on ordinary rows."""
    lines = []
    for name, kind, train, test in ordinary_sets(data, work):
        experiment = Experiment(work / name)
        experiment.train(train, "--kind", kind)
        target = () if kind == "regress" else ("--target-accuracy", 0.8)
        result = experiment.score(test, "--scope", SCOPE, "--coverage", 0.9, *target)
        failed = [gate["gate"] for gate in result["gates"] if not gate["holds"]]
        line = [name, f"{len(test):,}", ", ".join(failed) or "none", "", "", ""]
        if not failed:
            scored = pd.read_parquet(experiment.folder / "scored.parquet")
            line[3] = f"{1 - scored.out_of_scope.mean():.1%}"
            if target:
                line[4:] = [f"{np.mean(scored.confidence < 0.5):.1%}", f"{scored.needs_review.mean():.1%}"]
        lines.append(line)
        print(*line, flush=True)
    print_table(
        ["", "Rows", "Failed gates", f"Kept at {SCOPE}", "Confidence below 0.5", "Needs review at 0.8"], lines
    )


def main() -> None:
    parts = {part.__name__: part for part in (clinc, cost, banking, curekart, ordinary)}
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    options = parser.parse_args()
    print_machine()
    for name in options.only:
        parts[name](options.data, options.work)


if __name__ == "__main__":
    main()
