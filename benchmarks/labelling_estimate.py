"""How often the interval of `label` holds the true accuracy.

The rounds of one run share their random rows, so they miss together. This takes many short runs. A test file
may be easier or harder than the pool, so the pool's reserved texts that are still unused are a second test.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import arguments, print_table
from labelling import TASKS, Task

from embedpipe.labelling.pool import RESERVED_KEYS

BATCHES = 100, 100, 300, 500  # so it measures at 100, 200, 500 and 1,000 labels
RANDOM_PICKS = 200  # in those batches


def run(task: Task, seed: int) -> list[list[float]]:
    """For each round and each test, whether the interval held, and the estimate's error."""
    session = task.session(seed)
    pool, vectors = session.pool, session.vectors
    unused = [
        pool.row_of_key[key] for key in vectors.keys[vectors.keys < RESERVED_KEYS][RANDOM_PICKS:].tolist()
    ]
    tests = [
        (vectors.of_texts(list(task.test.a)), task.test.label),
        (vectors.of_rows(unused), task.rows.label.iloc[[int(pool.ids[row]) - 1 for row in unused]]),
    ]
    rounds = []
    for batch in (*BATCHES, 0):
        learnt = session.run_round(batch)
        task.fill_in(Path(session.file.name))
        if estimate := learnt.estimate:
            rounds.append([])
            for test_vectors, labels in tests:
                accuracy = np.mean(labels == [names[0] for names in learnt.ranked_classes(test_vectors, 1)])
                low, high = estimate.interval
                rounds[-1] += [low <= accuracy <= high, estimate.accuracy - accuracy]
    return rounds


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    for name in options.sets:
        with TemporaryDirectory() as folder:
            task = Task(name, options.data, Path(folder))
            rounds = [result for seed in range(options.seeds) for result in run(task, seed)]
        header = ["", "Rounds", "Held, test file", "Mean error", "Held, unused pool", "Mean error"]
        print_table(header, [[name, str(len(rounds)), *(f"{mean:.3f}" for mean in np.mean(rounds, axis=0))]])


if __name__ == "__main__":
    main()
