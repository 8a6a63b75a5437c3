"""The fit stage of a task with no labels."""

import numpy as np
from threadpoolctl import threadpool_limits

from embedpipe.heads import prototypes
from embedpipe.pipeline.blend import FittedHead
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import HEAD, TRAIN, UNLABELLED


def self_train(job: Job, *, block: str) -> None:
    """Fit a head on the names of the classes and on the unlabelled texts."""
    (examples,) = np.asarray(job.inputs.load(TRAIN.vectors))
    (texts,) = np.asarray(job.inputs.load(UNLABELLED.vectors))
    with threadpool_limits(job.runtime.threads):
        head = prototypes.self_train(examples, job.inputs.load(TRAIN.labels).y, texts)
    job.save(HEAD, FittedHead(head, [block], {}, head.predict(examples).astype(np.float32)))
