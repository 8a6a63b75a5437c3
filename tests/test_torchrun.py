import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import embedpipe, free_port, labelled_rows, write_csv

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


@pytest.mark.slow
def test_two_processes_reach_the_weights_that_one_does(encoder):
    rows = labelled_rows(43)
    pairs = [[*row, other[0], int(row[1] == other[1])] for row, other in zip(rows, rows[::-1], strict=True)]
    write_csv("data.csv", ["text", "label", "other", "same"], pairs)
    Path("p.toml").write_text(PIPELINE.format(encoder=encoder))
    place = "--master-addr", "127.0.0.1", "--master-port", str(free_port())
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        *place,
        "-m",
        "embedpipe",
    ]
    team = subprocess.run(
        [*torchrun, "finetune", "p.toml", "--artifacts", "two", "--json"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert team.returncode == 0, team.stderr
    assert "in 2 processes" in team.stderr
    assert json.loads(team.stdout)["stages"]["finetune"] == "ran"
    embedpipe("finetune", "p.toml", "--artifacts", "one")
    before = load_file(encoder / "model.safetensors")
    one, two = (
        load_file(next(Path(each).glob("finetune/*/*/encoder/model.safetensors"))) for each in ("one", "two")
    )
    assert max(np.abs(one[name] - before[name]).max() for name in one) > 5e-3
    for name in one:
        if not name.endswith("key.bias"):  # its true gradient is zero, and Adam magnifies the rounding
            np.testing.assert_allclose(two[name], one[name], atol=2e-5, err_msg=name)
