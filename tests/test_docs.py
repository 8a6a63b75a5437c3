"""The manual's examples run, its links lead somewhere, and its references are up to date."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, labelled_rows, make_writer, write_csv
from typer.testing import CliRunner

from embedpipe.cli.app import build_app
from embedpipe.config import pipeline_file
from embedpipe.encoder import hub
from embedpipe.reporting import Code

FIRST = [ROOT / "README.md", ROOT / "docs/tutorial.md", ROOT / "docs/pipelines.md"]  # others use their files
PAGES = list(dict.fromkeys([*FIRST, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]))
GENERATOR = runpy.run_path(ROOT / "docs/generate.py")
# These need a cluster, public data or minutes, so only their options are checked. Other tests run their like.
TOO_LARGE = re.compile(r"--engine ray|DATA/|--budget|plan run")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def invoke(words):
    return CliRunner().invoke(build_app(), words, catch_exceptions=False)


@pytest.fixture
def readers_folder(encoder, monkeypatch):
    """Tiny models under every Hub name, and the files that the pages leave to the reader."""
    writer = make_writer("writer").absolute()
    monkeypatch.setattr(hub, "_fetch", lambda name, *_: writer if re.search("gpt|t5", name) else encoder)
    for module in "cli.options", "api.surroundings":
        monkeypatch.setattr(f"embedpipe.{module}.usable_cores", lambda: 1)
    shutil.copytree(ROOT / "embedpipe/samples", "embedpipe/samples")
    tickets = pd.read_csv("embedpipe/samples/tickets.csv")
    tickets.assign(text=tickets.text + " Thanks.").to_csv("labelled.csv", index=False)
    pairs = [
        [left, right, int(a == b)]
        for (left, a), (right, b) in zip(labelled_rows(40), sorted(labelled_rows(40, 1)), strict=True)
    ]
    write_csv("pairs.csv", ["left_text", "right_text", "label"], pairs)
    more = {"subject": "Help", "plan": "free", "amount": tickets.id, "opened": "2026-01-31"}
    return lambda: tickets.assign(**more, tags=tickets.team + "|open").to_csv("tickets.csv", index=False)


def test_every_example_runs(readers_folder):
    commands = 0
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "cp":
                for source in words[:-1]:
                    shutil.copy(source, words[-1])
            elif program == "embedpipe":
                result, commands = invoke(words + ["--help"] * bool(TOO_LARGE.search(line))), commands + 1
                is_gate = result.exit_code == 3 and "--require" in words  # a random encoder is a poor one
                assert result.exit_code == 0 or is_gate, f"{page.name}: {line}\n{result.stderr}"
        exec("".join(blocks(page, "python")), {})
        if page.name == "tutorial.md":
            readers_folder()
    assert commands > 30


def test_the_pipeline_in_the_docs_is_valid():
    (example,) = blocks(ROOT / "docs/pipelines.md", "toml")
    assert pipeline_file.validate(tomllib.loads(example), Path(), "").heads_of("team") == ["forest"]


@pytest.mark.parametrize(
    ("name", "command"), list(GENERATOR["commands"]()), ids=lambda each: each if isinstance(each, str) else ""
)
def test_a_commands_help_has_an_example_of_it(name, command):
    example = command.help.partition("Example: embedpipe ")[2]
    assert example.startswith(name)
    assert invoke([*shlex.split(example), "--help"]).exit_code == 0


def test_the_references_are_those_that_make_docs_writes():
    for name, page in GENERATOR["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == page


def test_the_docs_name_every_warning():
    page = (ROOT / "docs/scripting.md").read_text()
    assert not [code for code in Code if f"`{code}`" not in page]


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {path}#{anchor}"
            )
