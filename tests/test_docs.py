"""The manual's examples run, its links lead somewhere, and its references are up to date."""

import re
import runpy
import shlex
import shutil
import tomllib
from itertools import filterfalse
from pathlib import Path

import pandas as pd
import pytest
from labeller import fill_in
from support import ROOT, finish, labelled_rows, make_writer, start, write_csv
from typer.main import get_command
from typer.testing import CliRunner

from embedpipe.cli.app import build_app
from embedpipe.config import pipeline_file
from embedpipe.encoder import hub
from embedpipe.reporting import Code

FIRST = [ROOT / "README.md", ROOT / "docs/tutorial.md", ROOT / "docs/pipelines.md"]  # others use their files
PAGES = list(
    dict.fromkeys([*FIRST, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))])
)
GENERATOR = runpy.run_path(ROOT / "docs/generate.py")
# Only a parser sees these, as they need a cluster or public data, or never end. Other tests run their like.
NOT_RUNNABLE = re.compile(r"--address|DATA/|^(embedpipe )?serve |^[^#]* --web")
SLOW = re.compile(r"--engine ray|--budget|plan run")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def invoke(words):
    return CliRunner().invoke(build_app(), words, catch_exceptions=False)


def parse(words):
    """Raise for an unknown option, a missing one, or a value that its type refuses."""
    command, words = get_command(build_app()), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("embedpipe", words)


def example_of(command):
    return command.help.partition("Example: embedpipe ")[2]


@pytest.fixture
def readers_folder(encoder, monkeypatch):
    """Tiny models under every Hub name, and the files that the pages leave to the reader."""
    writer = make_writer("writer").absolute()
    monkeypatch.setattr(
        hub, "_download_files", lambda name, *_: writer if re.search("gpt|t5", name) else encoder
    )
    for module in "cli.options", "api.context":
        monkeypatch.setattr(f"embedpipe.{module}.usable_cores", lambda: 1)
    shutil.copytree(ROOT / "embedpipe/samples", "embedpipe/samples")
    tickets = pd.read_csv("embedpipe/samples/tickets.csv")
    tickets.assign(text=tickets.text + " Thanks.").to_csv("labelled.csv", index=False)
    pairs = [
        [left, right, int(a == b)]
        for (left, a), (right, b) in zip(labelled_rows(40), sorted(labelled_rows(40, 1)), strict=True)
    ]
    write_csv("pairs.csv", ["left_text", "right_text", "label"], pairs)
    shop = pd.DataFrame({"title": tickets.text[:40], "price": range(10, 50), "brand": tickets.team[:40]})
    shop.to_csv("ours.csv", index=False)
    shop.rename(columns={"price": "cost"}).to_csv("theirs.csv", index=False)
    rows = list(zip(shop.title, shop.price, strict=True))
    links = [[*rows[row], *rows[row - shift], 1 - shift] for row in range(40) for shift in (0, 1)]
    write_csv("round-1.csv", ["left_text", "left_price", "right_text", "right_price", "label"], links)
    more = {"subject": "Help", "plan": "free", "amount": tickets.id, "opened": "2026-01-31"}
    return lambda: tickets.assign(**more, tags=tickets.team + "|open").to_csv("tickets.csv", index=False)


@pytest.mark.slow
def test_every_example_runs(readers_folder):
    commands = 0
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "cp":
                for source in words[:-1]:
                    shutil.copy(source, words[-1])
            elif program == "embedpipe" and (NOT_RUNNABLE.search(line) or SLOW.search(line)):
                parse(words)
            elif program == "embedpipe":
                result, commands = invoke(words), commands + 1
                is_gate = result.exit_code == 3 and "--require" in words  # a random encoder is a poor one
                assert result.exit_code == 0 or is_gate, f"{page.name}: {line}\n{result.stderr}"
                if words[0] == "label":
                    tickets = pd.read_csv("tickets.csv")
                    fill_in(dict(zip(tickets.text, tickets.team, strict=True)))
        if page.name != "engines.md":  # test_engines.py runs its recipes, and checks their results
            exec("".join(blocks(page, "python")), {})
        if page.name == "tutorial.md":
            readers_folder()
    assert commands > 30


@pytest.mark.slow
def test_the_slow_examples_and_those_in_the_help_run(readers_folder):
    readers_folder()
    tickets = pd.read_csv("tickets.csv").assign(body=lambda rows: rows.text)
    for name in "tickets", "new", "new-tickets", "posts":
        tickets.to_csv(f"{name}.csv", index=False)
    tickets.assign(body=tickets.body + " Thanks.").to_csv("labelled.csv", index=False)
    lines = [
        line.removeprefix("embedpipe ") for page in PAGES for line in "".join(blocks(page, "sh")).splitlines()
    ]
    examples = {name: example_of(command) for name, command in GENERATOR["commands"]()}
    first = [examples.pop("train"), examples.pop("init")]
    first += [first[0].replace("--out model", f"--out {name}") for name in ("old-model", "new-model")]
    slow = [line + " --overwrite" * ("--budget" in line) for line in lines if SLOW.search(line)]
    for line in dict.fromkeys([*first, *filterfalse(NOT_RUNNABLE.search, [*examples.values(), *slow])]):
        if "--engine ray" in line:  # it needs a process of its own
            finish(start(*shlex.split(line), "--threads", 1))
        else:
            assert (result := invoke(shlex.split(line))).exit_code == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize(
    ("wrong", "cause"), [("--kind nonsense", "'classify'"), ("--seed many", "integer"), ("--sed 1", "--sed")]
)
def test_an_example_that_is_only_parsed_can_still_fail(wrong, cause):
    parse(words := shlex.split("train data.csv --text text --label label"))
    with pytest.raises(Exception, match=cause):
        parse([*words, *wrong.split()])


def test_the_pipeline_in_the_docs_is_valid():
    (example,) = blocks(ROOT / "docs/pipelines.md", "toml")
    assert pipeline_file.validate(tomllib.loads(example), Path(), "").heads_of("team") == ["forest"]


@pytest.mark.parametrize(
    ("name", "command"), list(GENERATOR["commands"]()), ids=lambda each: each if isinstance(each, str) else ""
)
def test_a_commands_help_has_an_example_of_it(name, command):
    assert example_of(command).startswith(name)
    parse(shlex.split(example_of(command)))


def test_the_references_are_those_that_make_docs_writes():
    for name, page in GENERATOR["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == page


def test_the_docs_name_every_warning():
    page = (ROOT / "docs/scripting.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page.partition("## Warnings")[2], re.MULTILINE)) == set(Code)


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
