"""What a task's training texts look like to one encoder, so that scoring can notice others."""

import numpy as np

from embedpipe.pipeline.jobs import Job
from embedpipe.trust.drift import UsualTexts


def build(job: Job) -> None:
    (folder := job.out / "usual").mkdir()
    # A text lies so close to its near copies that, with them, every fresh one would look unusual.
    rows = np.load(job.inputs["rows"])
    if usual := UsualTexts.fit(np.load(job.inputs["vectors"], mmap_mode="r"), rows):
        usual.save(folder / "usual.safetensors")
