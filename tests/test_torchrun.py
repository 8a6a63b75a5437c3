"""Training in several processes gives the same weights as training in one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import ROOT, embedpipe, free_port, labelled_rows, write_csv
from torch import distributed

from embedpipe.training.loop import Optimization, Trainer
from embedpipe.training.objective import Examples
from embedpipe.training.process_group import ProcessGroup
from embedpipe.training.readers import CachedRows, CacheReader
from embedpipe.training.schedule import Schedule
from embedpipe.training.supervised import CrossEntropy, HeadShape

# An odd batch, a last batch of one row, dropout, heads that a step may not use, and a loss over pairs.
PIPELINE = """
[tasks.topic]
train = "data.csv"
text = "text"
label = "label"
valid_share = 0
tuning_share = 0
[tasks.same]
train = "data.csv"
pair = ["text", "other"]
label = "same"
[encoders.main]
model = "{encoder}"
precision = "fp32"
[encoders.main.finetune]
epochs = 2
batch_size = 7
accumulation = 2
learning_rate = 1e-3
precision = "fp32"
pair_loss = "cosine_ranking"
[heads.finetuned]
"""

# Runs at the start of every process.
SITE = """
import atexit, glob, os, pathlib

os.symlink = None  # as for most users of Windows

@atexit.register
def list_threads():
    names = [pathlib.Path(path).read_text() for path in glob.glob("/proc/self/task/*/comm")]
    pathlib.Path(f"threads-{os.environ.get('RANK')}.txt").write_text("".join(names))
"""


@pytest.mark.slow
def test_two_processes_reach_the_weights_that_one_does(encoder):
    rows = labelled_rows(43)
    pairs = [[*row, other[0], int(row[1] == other[1])] for row, other in zip(rows, rows[::-1], strict=True)]
    write_csv("data.csv", ["text", "label", "other", "same"], pairs)
    Path("p.toml").write_text(PIPELINE.format(encoder=encoder))
    Path("sitecustomize.py").write_text(SITE)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "-m", "embedpipe"]
    process = subprocess.run(
        [*torchrun, "finetune", "p.toml", "--artifacts", "two", "--json"],
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(Path.cwd()), str(ROOT)])},
    )
    assert process.returncode == 0, process.stderr
    assert "in 2 processes" in process.stderr
    for rank in 0, 1:  # a thread of gloo's that is still running can abort the process as it exits
        assert "gloo" not in Path(f"threads-{rank}.txt").read_text()
    assert json.loads(process.stdout)["stages"]["finetune"] == "ran"
    embedpipe("finetune", "p.toml", "--artifacts", "one")
    before = load_file(encoder / "model.safetensors")
    one, two = (
        load_file(next(Path(run).glob("finetune/*/*/encoder/model.safetensors"))) for run in ("one", "two")
    )
    assert max(np.abs(one[name] - before[name]).max() for name in one) > 5e-3
    for name in one:
        if not name.endswith("key.bias"):  # its true gradient is zero, and Adam magnifies the rounding
            np.testing.assert_allclose(two[name], one[name], atol=2e-5, err_msg=name)


def test_a_process_with_no_rows_takes_an_fp16_step(monkeypatch):
    def all_reduce(tensor):
        tensor += 1  # the other process's part

    monkeypatch.setattr(distributed, "all_reduce", all_reduce)
    features = np.eye(2, dtype=np.float32)
    rows = Examples([CachedRows(features, np.arange(2))], np.arange(2.0), np.ones(2))
    objective = CrossEntropy("task", (rows, rows), CacheReader(features, False), HeadShape(), classes=2)
    settings = Schedule(1, 1, 0), Optimization(0.1, 0, 1, "fp16"), torch.device("cpu")
    Trainer(None, [objective], *settings, ProcessGroup(rank=1, size=2)).step([("task", np.array([0]))], 1.0)
    assert (objective.head[0].weight < 0).all()
