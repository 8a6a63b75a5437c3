"""What a new user does first."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, printed, read_csv

from embedpipe.config import pipeline_file
from embedpipe.pipeline.graph import Graph


def test_the_demo_trains_scores_and_says_where_the_file_is(encoder):
    output = printed("demo", "--encoder", encoder, "--threads", "1").stdout
    rows = read_csv(re.search(r"new tickets: (.+)", output)[1])
    teams = {row["team"] for row in read_csv(ROOT / "embedpipe/samples/tickets.csv")}
    assert len(rows) == len(read_csv(ROOT / "embedpipe/samples/new-tickets.csv"))
    assert {row["prediction"] for row in rows} <= teams


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "embedpipe", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not re.search(r"\b(torch|sklearn|pandas|pyarrow|numba)\b", imports)


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/**/*.toml")), ids=lambda path: path.stem)
def test_a_shipped_pipeline_is_valid_and_gives_every_task_a_head(path):
    pipeline = pipeline_file.load(path)
    assert Path(pipeline.data_dir) == (ROOT / "data/cs224n").resolve()
    assert [bool(heads) for heads in Graph(pipeline).fit.heads.values()] == [True] * 3
