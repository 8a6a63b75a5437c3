"""Accuracy against the number of labels: `label`, random picks and small-text's strategies.

A set's training file is the pool, its true labels stand in for a person, and its test file measures.
"""

import csv
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import CLINC150, MORE_SETS, SETS
from scipy.special import softmax

from embedpipe.config.settings import EncoderSettings
from embedpipe.labelling import learner
from embedpipe.labelling.label_file import LabelFile
from embedpipe.labelling.learner import Classes, Examples
from embedpipe.labelling.pool import Pool
from embedpipe.labelling.session import Session
from embedpipe.labelling.vectors import PoolVectors
from embedpipe.runtime import Runtime
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions

BATCH = 100
MOST_LABELS = 2000
MOST_RANDOM_LABELS = 5000  # to find out how many it needs
SHOWN = 100, 200, 500, 1000, 2000
TRAINED = 200, 500, 1000
TRAINED_AT_RANDOM = 200, 1000, 2000
STRATEGIES = "BreakingTies", "LeastConfidence", "PredictionEntropy", "EmbeddingKMeans", "LightweightCoreset"
GOALS = {"Banking77": 0.90, "CLINC150": 0.90}
# Each set, with the names of its codes, if it has codes.
TASKS = {
    "Banking77": (SETS["Banking77"], []),
    "CLINC150": (CLINC150, []),
    "Emotion": (MORE_SETS["Emotion"], ["anger", "joy", "optimism", "sadness"]),
    "SST": (SETS["SST"], ["very negative", "negative", "neutral", "positive", "very positive"]),
}


class Task:
    """One set's files, in a folder of its own."""

    def __init__(self, name: str, data: Path, folder: Path) -> None:
        public_set, names = TASKS[name]
        self.rows, self.test = (
            frame.assign(label=[names[int(code)] for code in frame.label]) if names else frame
            for frame in public_set.frames(data)
        )
        self.folder = folder
        self.names = sorted(set(self.rows.label))
        self.runtime = Runtime(folder / "artifacts")
        (folder / "classes.txt").write_text("\n".join(self.names), encoding="utf-8")
        self.rows[["a"]].to_csv(folder / "pool.csv", index=False)
        self.test.to_csv(folder / "test.csv", index=False)

    def session(self, seed: int) -> Session:
        """As `label` opens it, but with other random picks for each seed."""
        reporter = self.runtime.reporter
        table = open_table(self.folder / "pool.csv", "pool.csv", ReadOptions(), ["a"], reporter)
        pool = replace(Pool.read(table, ["a"], None), seed=seed)
        file = LabelFile(self.folder / f"labels-{seed}.csv", pool, 0, reporter)
        vectors = PoolVectors(pool, EncoderSettings(), self.runtime)
        return Session(pool, vectors, file, dict.fromkeys(self.names, ""), self.runtime)

    def fill_in(self, path: Path) -> None:
        labels = pd.read_csv(path, dtype=str, keep_default_na=False)
        labels["label"] = self.rows.label.to_numpy()[labels.row.astype(int) - 1]
        labels.to_csv(path, index=False, quoting=csv.QUOTE_ALL)

    def trained_accuracy(self, file: Path, *options: object) -> float:
        """The accuracy on all test rows of the model that `train` makes."""
        model, scored = self.folder / "model", self.folder / "scored.csv"
        shared = "--artifacts", self.runtime.artifacts, "--overwrite"
        classes = "--classes", self.folder / "classes.txt"
        embedpipe("train", file, "--text", "a", *classes, *options, "--out", model, *shared)
        embedpipe("score", model, self.folder / "test.csv", "--out", scored, *shared)
        rows = pd.read_csv(scored, dtype=str, keep_default_na=False)
        return float((rows.prediction == rows.label).mean())


@dataclass
class Peer:
    """`label`'s own vectors, class names and quick model, in the form that small-text's strategies call."""

    pool: Examples
    test: Examples
    classes: Classes

    def curve(self, strategy: str, seed: int, most: int) -> dict[int, float]:
        """A peer sets no rows aside for measuring, so it chooses all of each batch."""
        from small_text import query_strategies

        np.random.seed(seed)
        chooser = getattr(query_strategies, strategy)()
        picked = np.empty(0, np.int64)
        accuracies = {}
        while True:
            self._head = learner.fit(self.classes.with_names(self.pool.take(picked)), len(self.classes))
            accuracies[len(picked)] = np.mean(
                self.predict_proba(self.test.vectors).argmax(axis=1) == self.test.y
            )
            others = np.setdiff1d(np.arange(len(self.pool)), picked)
            if len(picked) >= most or len(others) < BATCH:
                return accuracies
            batch = chooser.query(self, self.pool.vectors, others, picked, self.pool.y[picked], n=BATCH)
            picked = np.concatenate([picked, batch])

    def predict_proba(self, vectors):
        return softmax(learner.logits(self._head, vectors), axis=1)

    def embed(self, vectors, **_):
        return vectors, self.predict_proba(vectors)


def run_seed(task: Task, seed: int, with_train: bool) -> tuple[dict, dict]:
    """Each contestant's accuracy by the number of labels, and `label`'s estimate by the same."""
    session = task.session(seed)
    path = Path(session.file.name)
    test_vectors = session.vectors.of_texts(list(task.test.a))
    curves = defaultdict(dict)
    estimates = {}
    for labels in range(0, MOST_LABELS + 1, BATCH):
        learnt = session.run_round(BATCH)
        predictions = [names[0] for names in learnt.ranked_classes(test_vectors, 1)]
        curves["label"][labels] = np.mean(task.test.label == predictions)
        estimates[labels] = learnt.estimate
        if with_train and labels in TRAINED:
            copy = shutil.copy(path, task.folder / "so-far.csv")
            curves["label, then train"][labels] = task.trained_accuracy(copy, "--label", "label")
        task.fill_in(path)

    rows = list(session.pool.row_of_key.values())
    distinct = task.rows.iloc[[int(session.pool.ids[row]) - 1 for row in rows]]
    peer = Peer(
        Examples(session.vectors.of_rows(rows), np.searchsorted(task.names, distinct.label)),
        Examples(test_vectors, np.searchsorted(task.names, task.test.label)),
        learnt.classes,
    )
    curves["random"] = peer.curve("RandomSampling", seed, MOST_RANDOM_LABELS)
    for strategy in STRATEGIES:
        curves[strategy] = peer.curve(strategy, seed, MOST_LABELS)
    if with_train:
        sample = task.folder / "sample.csv"
        for labels in TRAINED_AT_RANDOM:
            distinct.sample(labels, random_state=seed).to_csv(sample, index=False)
            options = "--label", "label", "--set", "tasks.label.valid_share=0"
            curves["random, then train"][labels] = task.trained_accuracy(sample, *options)
    return curves, estimates


def report(name: str, runs: list[tuple[dict, dict]]) -> None:
    def mean_curve(contestant: str) -> pd.Series:
        return pd.DataFrame([curves[contestant] for curves, _ in runs]).mean()

    def cell(contestant: str, labels: int) -> str:
        scores = [curves[contestant][labels] for curves, _ in runs if labels in curves[contestant]]
        return f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}" if len(scores) > 1 else ""

    best = max(STRATEGIES, key=lambda strategy: mean_curve(strategy).mean())
    rows = []
    for contestant in runs[0][0]:
        curve = mean_curve(contestant)
        reached = curve.index[curve >= GOALS.get(name, np.inf)]
        title = f"{contestant} (small-text's best)" if contestant == best else contestant
        rows.append([title, *(cell(contestant, labels) for labels in SHOWN), str(min(reached, default=""))])
    print_table([name, *map(str, SHOWN), f"labels for {GOALS.get(name, '-')}"], rows)
    gaps = (mean_curve("label") - mean_curve("random")).dropna().drop(0)
    print(f"label minus random, over all rounds: mean {gaps.mean():+.3f}, lowest {gaps.min():+.3f}")
    for contestant in filter(runs[0][0].__contains__, ("label", "label, then train")):
        pairs = [
            (estimates[labels], accuracy)
            for curves, estimates in runs
            for labels, accuracy in curves[contestant].items()
            if estimates[labels]
        ]
        held = sum(estimate.interval[0] <= accuracy <= estimate.interval[1] for estimate, accuracy in pairs)
        bias = np.mean([estimate.accuracy - accuracy for estimate, accuracy in pairs])
        print(f"{contestant}: the interval held in {held} of {len(pairs)} rounds; mean error {bias:+.3f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-train", action="store_true", help="measure only the quick model")
    options = parser.parse_args()
    print_machine()
    for name in options.sets:
        with TemporaryDirectory() as folder:
            task = Task(name, options.data, Path(folder))
            runs = [run_seed(task, seed, not options.no_train) for seed in range(options.seeds)]
            report(name, runs)
            print(f"With no labels: {task.trained_accuracy(task.folder / 'pool.csv'):.3f}\n", flush=True)


if __name__ == "__main__":
    main()
