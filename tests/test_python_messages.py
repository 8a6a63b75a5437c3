"""A Python caller's errors, warnings and log name what that caller can type, and no command-line flag."""

import ast
import logging
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, labelled_rows, write_csv

import embedpipe
from embedpipe.api import flags
from embedpipe.api.flags import ESTIMATOR_SPELLINGS, MATCH_SPELLINGS, MODEL_SPELLINGS, translate_flags

RUN_SPELLINGS = flags.pipeline_spellings("t", "e")
FLAG = re.compile(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*")


def strings_outside_the_command_line():
    """Each string of the package but the docstrings, with its place. `{...}` stands for a formatted value."""
    package = ROOT / "embedpipe"
    for path in sorted(package.rglob("*.py")):
        if path.is_relative_to(package / "cli") or path == Path(flags.__file__):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                text = "".join(
                    part.value if isinstance(part, ast.Constant) else "{...}" for part in node.values
                )
                yield f"{path.relative_to(ROOT)}:{node.lineno}", text
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node.value


def without_code(text):
    """Drop what is in backticks, such as a whole command, unless it is only a flag."""
    return re.sub(r"`([^`]*)`", lambda code: code[0] if code[1].startswith("--") else "", text)


def test_the_table_has_every_flag_that_a_message_names():
    known = {*RUN_SPELLINGS, *flags.COMMAND_LINE_ONLY}
    used = {
        (place, flag)
        for place, text in strings_outside_the_command_line()
        for flag in FLAG.findall(without_code(text))
    }
    assert len({flag for _, flag in used}) > 30
    assert not {(place, flag) for place, flag in used if flag not in known}, "Add it to api/flags.py"


@pytest.mark.parametrize("spellings", [RUN_SPELLINGS, MODEL_SPELLINGS, MATCH_SPELLINGS, ESTIMATOR_SPELLINGS])
def test_no_message_hides_a_flag_from_the_translation(spellings):
    for place, text in strings_outside_the_command_line():
        translated = without_code(translate_flags(text, spellings))
        assert not set(FLAG.findall(translated)) & set(spellings), place


@pytest.mark.parametrize(
    ("spellings", "message", "expected"),
    [
        (MODEL_SPELLINGS, "--top-k 0 is wrong.", "`top_k=0` is wrong."),
        (MODEL_SPELLINGS, "The model's --top-k is 0, so it's off.", "The model's `top_k` is 0, so it's off."),
        (MODEL_SPELLINGS, "Pass --decimal point or --text.", 'Pass `decimal="point"` or `text`.'),
        (MODEL_SPELLINGS, "Try --encoder a/b-2.", 'Try a model trained with `encoders.NAME.model="a/b-2"`.'),
        (MATCH_SPELLINGS, "Try --encoder a/b-2.", 'Try `encoder="a/b-2"`.'),
        (MATCH_SPELLINGS, "No pair reaches --threshold 0.8.", "No pair reaches `threshold=0.8`."),
        (RUN_SPELLINGS, "Pass --kind regress if so.", 'Pass `tasks.t.kind="regress"` if so.'),
        (RUN_SPELLINGS, "(--kind overrides this)", "(`tasks.t.kind` overrides this)"),
        (RUN_SPELLINGS, "Use --relabel 'a=b=', or", 'Use `tasks.t.relabel={"a=b": ""}`, or'),
        (RUN_SPELLINGS, "Pass --quote '\"'.", "Pass `tasks.t.quote='\"'`."),
        (RUN_SPELLINGS, "Pass --overwrite to replace it.", "Pass `overwrite=True` to replace it."),
        (RUN_SPELLINGS, "--set a.b: no.", '`settings["a.b"]`: no.'),
        (RUN_SPELLINGS, "Use --set data_dir=PATH.", 'Use `settings={"data_dir": PATH}`.'),
        (RUN_SPELLINGS, "Drop it with --keep.", "Drop it with the command-line option --keep."),
        (ESTIMATOR_SPELLINGS, "Pass --kind regress.", "Pass the labels to `TextRegressor`."),
        (ESTIMATOR_SPELLINGS, "Drop it with --relabel 'a='.", "Drop it with a change to `y`."),
        (ESTIMATOR_SPELLINGS, "--metric macro_f1 is better.", '`metric="macro_f1"` is better.'),
    ],
)
def test_a_flag_becomes_what_the_caller_can_type(spellings, message, expected):
    assert translate_flags(message, spellings) == expected


@pytest.mark.parametrize(
    "text",
    [
        *map(repr, ["--top-k", "use --kind regress", "it's --set", "both ' and \" --out here"]),
        "a--b.csv",
        "--out.csv",
        "data/--out",
        "--unknown",
        "old --seed 3/data.csv",
        "`embedpipe test --task t`",
    ],
)
def test_the_users_own_text_is_not_rewritten(text):
    translated = translate_flags(
        f"The file's {text} is wrong. Use --device cpu.", RUN_SPELLINGS, ["old --seed 3"]
    )
    assert translated == f'The file\'s {text} is wrong. Use `device="cpu"`.'


def pipeline(encoder, file="data.csv", **task):
    task = {"train": file, "text": "text", "label": "label", "heads": "linear"} | task
    return {"tasks": {"t": task}, "encoders": {"e": {"model": encoder}}}


def message_of(function, *arguments, **options):
    with pytest.raises(embedpipe.InputError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def test_the_errors_of_run(data, encoder):
    Path("my --seed notes").write_text("mine")
    message = message_of(embedpipe.run, pipeline(encoder), out="my --seed notes")
    assert '`out="my --seed notes"`' in message
    assert '`settings["tasks.u.kind"]`' in message_of(
        embedpipe.run, pipeline(encoder), settings={"tasks.u.kind": "regress"}
    )
    assert "`tasks.t.encoding" in message_of(embedpipe.run, pipeline(encoder, encoding="klingon"))
    assert "my --set a--b.toml" in message_of(embedpipe.run, "my --set a--b.toml")


def test_the_warnings_and_the_log_of_run(encoder, caplog):
    rows = [*labelled_rows(60), ["herd pie", "--top-k"], ["pie herd old", "--top-k"]]
    file = write_csv("a--b --seed 1.csv", ["text", "label"], rows)
    with caplog.at_level(logging.INFO, "embedpipe"):
        result = embedpipe.run(pipeline(encoder, file), threads=1)
    (rare,) = (warning["message"] for warning in result["warnings"] if warning["code"] == "rare_classes")
    assert all(part in rare for part in ("a--b --seed 1.csv", "'--top-k'", "`tasks.t.relabel`"))
    assert rare in caplog.text
    assert not FLAG.findall(caplog.text.replace("'--top-k'", "").replace(file.name, ""))


def test_the_errors_of_a_loaded_model_and_of_match(model, encoder):
    loaded = embedpipe.load(shutil.copytree(model, "a --task b"))
    assert "`coverage" in message_of(loaded.predict, "herd", coverage=90)
    message = message_of(loaded.predict, {"a": ["herd"], "b": ["pie"]}, pair=["a", "b"])
    assert "a --task b" in message and "`text`" in message
    assert "`top_k`" in message_of(embedpipe.match, ["a", "b"], top_k=0)
    assert not FLAG.findall(message_of(embedpipe.match, ["a", "b"], model=model))
    pairs = embedpipe.match({"key": [1, 1], "text": ["a", "b"]}, text="text", id="key", encoder=encoder)
    assert "`id`" in pairs.attrs["warnings"][0]["message"]


def test_the_warnings_and_errors_of_an_estimator(encoder):
    rows = pd.DataFrame([*labelled_rows(60), ["herd pie", "rare"]], columns=["text", "label"])
    classifier = embedpipe.TextClassifier(encoder, settings={"tasks.label.heads": "linear"}, threads=1)
    warnings = {each["code"]: each["message"] for each in classifier.fit(rows.text, rows.label).warnings_}
    assert "a change to `y`" in warnings["rare_classes"]
    Path("notes").write_text("mine")
    assert '`path="notes"`' in message_of(classifier.save, "notes")
    assert '`device="cpu"`' in message_of(embedpipe.Embedder(encoder, device="cuda:99").fit, ["herd"])
