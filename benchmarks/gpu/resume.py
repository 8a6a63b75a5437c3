"""Fine-tuning that is killed and resumed reaches the same weights as an uninterrupted run."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from gpu import samples

MAX_DIFFERENCE = 0.01  # as a fraction of how far training moved the weights
PIPELINE = """
[tasks.topic]
train = "rows.csv"
text = "text"
label = "label"
tuning_share = 0
[encoders.main]
model = "./encoder"
[encoders.main.finetune]
epochs = 3
learning_rate = 1e-3
precision = "fp16"  # the loss scale is part of what is saved
"""


def check(device: torch.device, work: Path, figures: dict) -> None:
    start = weights(samples.make_encoder(work / "encoder", samples.SMALL))
    samples.write_labelled(work / "rows.csv", 1500, seed=0)
    (work / "pipeline.toml").write_text(PIPELINE)

    def finetune(artifacts: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "embedpipe", "finetune", "pipeline.toml", "--artifacts", artifacts]
        command += ["--device", str(device), "--threads", "1"]
        return subprocess.Popen(command, cwd=work, stderr=subprocess.PIPE, text=True)

    uninterrupted = finetune("uninterrupted")
    killed = finetune("resumed")
    while not any((work / "resumed").rglob("state.safetensors")):
        assert killed.poll() is None, killed.stderr.read()
        time.sleep(0.01)
    killed.kill()
    killed.wait()
    resumed = finetune("resumed")
    for process in uninterrupted, resumed:
        log = process.communicate()[1]
        assert process.returncode == 0, log
    figures["resumed"] = next((line for line in log.splitlines() if line.startswith("Resuming")), None)
    assert figures["resumed"] and f"on {device.type} in fp16" in log, log

    expected = weights(next(work.glob("uninterrupted/finetune/*/*/encoder")))
    reached = weights(next(work.glob("resumed/finetune/*/*/encoder")))
    figures["difference"] = float(np.linalg.norm(reached - expected) / np.linalg.norm(expected - start))
    assert figures["difference"] < MAX_DIFFERENCE


def weights(folder: Path) -> np.ndarray:
    """Return all of an encoder's weights as one vector."""
    tensors = load_file(folder / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])
