"""What a new user does first."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, embedpipe, printed, read_csv

from embedpipe.config import pipeline_file, settings
from embedpipe.encoder import hub
from embedpipe.pipeline.graph import Graph
from embedpipe.reporting import Code


def test_the_demo_trains_scores_and_says_where_the_file_is(encoder):
    output = printed("demo", "--encoder", encoder, "--threads", "1").stdout
    rows = read_csv(re.search(r"new tickets: (.+)", output)[1])
    teams = {row["team"] for row in read_csv(ROOT / "embedpipe/samples/tickets.csv")}
    assert len(rows) == len(read_csv(ROOT / "embedpipe/samples/new-tickets.csv"))
    assert {row["prediction"] for row in rows} <= teams


def test_the_commands_in_the_readme_run(encoder, monkeypatch):
    monkeypatch.setattr(hub, "_download", lambda *_: encoder)
    monkeypatch.setattr("embedpipe.cli.options.usable_cores", lambda: 1)
    shutil.copytree(ROOT / "embedpipe/samples", "embedpipe/samples")
    for command in re.findall(r"^embedpipe (.+ --.+)", (ROOT / "README.md").read_text(), re.MULTILINE):
        embedpipe(*shlex.split(command, comments=True))
    assert "prediction" in read_csv("scored.csv")[0]
    assert Path("pipeline.toml").exists()


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "embedpipe", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not re.search(r"\b(torch|sklearn|pandas|pyarrow|numba)\b", imports)


SECTIONS = [kind for kind in vars(settings).values() if getattr(kind, "__module__", "") == settings.__name__]


@pytest.mark.parametrize("section", [kind for kind in SECTIONS if isinstance(kind, type)])
def test_the_docs_name_every_key(section):
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("pipelines", "training"))
    assert not [key for key in section.model_fields if not re.search(rf"[`.\[]{key}\b", page)]


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/**/*.toml")), ids=lambda path: path.stem)
def test_a_shipped_pipeline_is_valid_and_gives_every_task_a_head(path):
    pipeline = pipeline_file.load(path)
    assert Path(pipeline.data_dir) == (ROOT / "data/cs224n").resolve()
    assert [bool(heads) for heads in Graph(pipeline).fit.heads.values()] == [True] * 3


def test_the_docs_name_every_warning():
    page = (ROOT / "docs/scripting.md").read_text()
    assert not [code for code in Code if f"`{code}`" not in page]
