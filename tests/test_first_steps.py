"""What a new user does first."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from support import ROOT, embedpipe, printed, read_csv

from embedpipe.config import pipeline_file
from embedpipe.pipeline.graph import Graph


def test_the_demo_trains_scores_and_says_where_the_file_is(encoder):
    output = printed("demo", "--encoder", encoder, "--threads", "1").stdout
    rows = read_csv(re.search(r"new tickets: (.+)", output)[1])
    teams = {row["team"] for row in read_csv(ROOT / "embedpipe/samples/tickets.csv")}
    assert len(rows) == len(read_csv(ROOT / "embedpipe/samples/new-tickets.csv"))
    assert {row["prediction"] for row in rows} <= teams


def test_help_has_four_panels_and_version_has_the_number():
    panels = re.findall(r"─ (\w[\w ]*) ─", printed("--help").stdout)
    assert sorted(panels) == ["Cache", "Everyday work", "Options", "Stages", "Toolbox"]
    assert printed("--version").stdout == f"embedpipe {version('embedpipe')}\n"


def test_a_variable_names_the_artifacts_folder_and_an_option_the_quote(encoder, monkeypatch):
    monkeypatch.setenv("EMBEDPIPE_ARTIFACTS", "elsewhere")
    Path("in.csv").write_text("id,text\n1,~pie, core~\n")
    options = "--text", "text", "--quote", "~", "--engine", "local", "--encoder", encoder
    embedpipe("encode", "in.csv", *options, "--out", "out.csv")
    assert read_csv("out.csv")[0]["text"] == "pie, core"
    assert Path("elsewhere/cache").is_dir()
    assert not Path("artifacts").exists()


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
