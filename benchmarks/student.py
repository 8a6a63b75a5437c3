"""`score --fast` beside plain `score`, and the student alone beside fastText and model2vec."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import CLINC150, MORE_SETS, SETS, PublicSet, many_texts
from sklearn.metrics import roc_auc_score

TIMED = {"CLINC150": CLINC150, "Banking77": SETS["Banking77"]}
UNTIMED = {"Emotion": replace(MORE_SETS["Emotion"], metric=""), "SST": SETS["SST"]}
ROWS = 100_000
PEERS = "fastText", "model2vec"


class Task:
    """A public set. The model is measured on its test rows, and learns nothing from them."""

    def __init__(self, public: PublicSet, data: Path, folder: Path, peers: str | None) -> None:
        self.folder = folder
        self.peers = peers
        self.test = folder / "valid.csv"
        self.out = folder / "scored.csv"
        public.write(data, folder)
        places = "--out", folder / "model", "--artifacts", folder.parent / "artifacts"
        embedpipe("train", *public.options(folder), "--fast", *places)
        for peer in PEERS if peers else ():
            if not any(folder.glob(f"{peer.lower()}*")):
                self.run_peer(peer, "train")

    def run_peer(self, peer: str, action: str, *files: Path) -> dict:
        started = time.perf_counter()
        script = Path(__file__).with_name("student_peers.py")
        subprocess.run(
            [self.peers, script, peer, action, self.folder, *files], check=True, capture_output=True
        )
        return {"wall": time.perf_counter() - started}

    def score(self, file: Path, *options: object) -> dict:
        self.out.unlink(missing_ok=True)
        result = embedpipe(
            "score",
            self.folder / "model",
            file,
            "--out",
            self.out,
            "--no-cache",
            *options,
            may_fail_gate=True,
        )
        return result | {"accuracy": self.accuracy() if self.out.exists() else None}

    def score_with_peer(self, peer: str, file: Path) -> dict:
        return self.run_peer(peer, "score", file, self.out) | {"accuracy": self.accuracy()}

    def scored(self) -> pd.DataFrame:
        return pd.read_csv(self.out, dtype={"label": str, "prediction": str, "prediction_set": str})

    def accuracy(self) -> float:
        rows = self.scored()
        return (rows.prediction == rows.label).mean()

    def alone(self) -> dict:
        """The ways to score with no encoder. Each writes a prediction and its confidence."""
        ways = {"--escalate 0": lambda file: self.score(file, "--escalate", 0, "--top-k", 1)}
        return ways | {peer: partial(self.score_with_peer, peer) for peer in PEERS if self.peers}


def escalated(result: dict) -> str:
    return f"{result['counts']['escalated'] / result['rows']:.0%}"


def accuracy(tasks: dict[str, Task]) -> None:
    rows = []
    for name, task in tasks.items():
        full, fast = task.score(task.test), task.score(task.test, "--fast")
        alone = {way: score(task.test) for way, score in task.alone().items()}
        figures = [f"{result['accuracy']:.4f}" for result in (full, fast, *alone.values())]
        rows.append([name, *figures, escalated(fast)])
    print_table(["Accuracy on the test rows", "score", "--fast", *alone, "Sent on by --fast"], rows)


def numbered_texts(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Distinct texts with the same labels, made by adding a ticket number."""
    sample = rows.sample(count, replace=True, random_state=0)
    return sample.assign(a=[f"{text} #{number}" for number, text in enumerate(sample.a, 100_000)])


def write_texts(task: Task, make: Callable, count: int) -> Path:
    path = task.folder / "texts.csv"
    make(pd.read_csv(task.test), count).to_csv(path, index=False)
    return path


def cascade_speed(tasks: dict[str, Task], make: Callable) -> None:
    rows = []
    for name in TIMED:
        file = write_texts(tasks[name], make, ROWS)
        full, fast = tasks[name].score(file), tasks[name].score(file, "--fast")
        times = [f"{full['wall']:.1f}", f"{fast['wall']:.1f}", f"{full['wall'] / fast['wall']:.2f}"]
        rows.append([name, *times, escalated(fast), f"{full['accuracy']:.4f}", f"{fast['accuracy']:.4f}"])
    print_table([make.__name__, "score, s", "--fast, s", "Ratio", "Sent on", "Accuracy", "With --fast"], rows)


def speed_alone(tasks: dict[str, Task]) -> None:
    """Each keeps its best of five passes, which take turns."""
    rows = []
    for name, count in product(TIMED, (ROWS, 10)):
        file = write_texts(tasks[name], many_texts, count)
        ways = tasks[name].alone()
        passes = [[score(file)["wall"] for score in ways.values()] for _ in range(5)]
        rows.append(
            [f"{name}, {count:,} rows", *(f"{min(times):.2f}" for times in zip(*passes, strict=True))]
        )
    print_table(["Seconds", *ways], rows)


def promises(banking: Task, clinc: Task, data: Path) -> None:
    """Whether the promises hold on Banking77, and how well novelty finds CLINC150's rows of no intent."""
    with_foreign = clinc.folder / "with-foreign.csv"
    pd.concat(replace(CLINC150, parts=["test", "oos_test"]).frames(data)).to_csv(with_foreign, index=False)
    rows = []
    for options in (), ("--fast",), ("--escalate", "0"):
        banking.score(banking.test, *options, "--coverage", 0.98, "--target-accuracy", 0.98, "--top-k", 1)
        figures = ["refused", "", ""]
        if banking.out.exists():
            scored = banking.scored()
            automated = scored[~scored.needs_review]
            sets = zip(scored.label, scored.prediction_set.str.split("|"), strict=True)
            covered = sum(label in labels for label, labels in sets) / len(scored)
            figures = [
                f"{covered:.3f}",
                f"{(automated.prediction == automated.label).mean():.3f}",
                f"{len(automated) / len(scored):.0%}",
            ]
        clinc.score(with_foreign, *options, "--scope", 0.95, "--top-k", 1)
        scored = clinc.scored()
        is_foreign = scored.label == "oos"
        figures += [
            f"{1 - scored.out_of_scope[~is_foreign].mean():.3f}",
            f"{scored.out_of_scope[is_foreign].mean():.3f}",
        ]
        rows.append(
            [" ".join(("score", *options)), *figures, f"{roc_auc_score(is_foreign, scored.novelty):.3f}"]
        )
    print_table(
        ["", "Coverage at .98", "Accuracy at .98", "Automated", "Kept at .95", "Caught", "AUROC"],
        rows,
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument(
        "--peers", metavar="PYTHON", help="an interpreter that has fasttext and model2vec[distill,train]"
    )
    parser.add_argument("--only", nargs="+", choices=["accuracy", "promises", "chat", "numbered", "alone"])
    given = parser.parse_args()
    tasks = {
        name: Task(public, given.data, given.work / name, given.peers)
        for name, public in (TIMED | UNTIMED).items()
    }
    parts = {
        "accuracy": partial(accuracy, tasks),
        "promises": partial(promises, tasks["Banking77"], tasks["CLINC150"], given.data),
        "chat": partial(cascade_speed, tasks, many_texts),
        "numbered": partial(cascade_speed, tasks, numbered_texts),
        "alone": partial(speed_alone, tasks),
    }
    print_machine()
    for name in given.only or parts:
        parts[name]()
