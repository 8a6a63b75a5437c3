"""Translating the command-line flags in a message to what a Python caller can type.

The rest of the package names flags in its errors, warnings and notes. A table of spellings maps each flag to
its replacement, in which `{}` marks the place of `=VALUE` if the message gives a value. A key may also be a
flag with one particular value. Entry points differ, so each has its own table.
"""

import ast
import json
import re
from collections.abc import Collection, Mapping

Spellings = Mapping[str, str]

# Flags whose twin is an argument of the same name.
_ARGUMENTS = (
    "--artifacts", "--coverage", "--device", "--escalate", "--explain", "--groups", "--id", "--labelled",
    "--model", "--one-to-one", "--out", "--right-id", "--right-text", "--sample", "--scope", "--seed",
    "--target-accuracy", "--task", "--threads", "--threshold", "--top-k",
)  # fmt: skip
# Flags whose twin is a task's pipeline key of the same name.
_TASK_KEYS = (
    "--all-rows", "--calibrate-on", "--classes", "--corrections", "--date-order", "--decimal", "--encoding",
    "--extra", "--fast", "--field", "--group", "--kind", "--label", "--metric", "--none-label", "--pair",
    "--quote", "--relabel", "--separator", "--sheet", "--text", "--time", "--valid", "--where",
)  # fmt: skip
# Flags of features that only the command line has. A message keeps them, and says so.
COMMAND_LINE_ONLY = (
    "--address", "--beams", "--budget", "--by", "--engine", "--gpu", "--gpu-table", "--host", "--keep",
    "--lowercase", "--max-tokens", "--only-if-better", "--over", "--port", "--report", "--require",
    "--strategy", "--temperature", "--top-p", "--vocab-size", "--workers",
)  # fmt: skip


def _same_names(*flags: str, prefix: str = "") -> dict[str, str]:
    return {flag: f"`{prefix}{flag.removeprefix('--').replace('-', '_')}{{}}`" for flag in flags}


def pipeline_spellings(task: str = "NAME", encoder: str = "NAME") -> dict[str, str]:
    """Return the spellings for `run`, where most flags are pipeline keys. The other tables build on them."""
    return {
        **_same_names(*_ARGUMENTS),
        **_same_names(*_TASK_KEYS, prefix=f"tasks.{task}."),
        "--encoder": f"`encoders.{encoder}.model{{}}`",
        "--no-header": f"`tasks.{task}.no_header=True`",
        "--overwrite": "`overwrite=True`",
        "--precision": f"`encoders.{encoder}.precision{{}}`",
        "--set": "`settings{}`",
    }


_FRAME_SPELLINGS = pipeline_spellings() | {"--no-header": "`header=None` to `pd.read_csv`"}
MODEL_SPELLINGS = {
    **_FRAME_SPELLINGS,
    **_same_names("--date-order", "--decimal", "--fast", "--pair", "--text"),
    "--encoder": "a model trained with `encoders.NAME.model{}`",
}
MATCH_SPELLINGS = {
    **_FRAME_SPELLINGS,
    **_same_names("--date-order", "--decimal", "--encoder", "--extra", "--field", "--text"),
    "--pair": "the task key `pair{}`",
}
ESTIMATOR_SPELLINGS = {
    **pipeline_spellings(task="label", encoder="main"),
    **_same_names("--encoder", "--extra", "--metric"),
    "--classes": "the classes of `y`",
    "--kind": "the choice of estimator",
    "--kind classify": "the labels to `TextClassifier`",
    "--kind multilabel": "`y` as a matrix of 0s and 1s",
    "--kind ordinal": "the labels to `embedpipe.run` as an ordinal task",
    "--kind regress": "the labels to `TextRegressor`",
    "--label": "`y`",
    "--out": "`path{}`",
    "--pair": "`pair=True`",
    "--relabel": "a change to `y`",
    "--seed": "`random_state{}`",
    "--text": "`X`",
}

_FLAG = r"(?<![^\s(])--[a-z]+(?:-[a-z]+)*"  # so not the middle of a--b.csv
_END_OF_WORD = r"(?=[.,;:?)]*(?:\s|$))"  # so not the start of --out.csv
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""  # as repr() writes a user's text
_COMMAND = r"`[^`\n]*`"  # such as `embedpipe test --on FILE`, which is right as it is
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|inf|nan)"

# What tells a flag's value from the next word of the sentence.
_CHOICES = "classify|regress|multilabel|ordinal|point|comma|dmy|mdy|cpu|none"
_IDENTIFIER = r"[\w.-]*[_/][\w./-]*\w"  # such as macro_f1 or a Hub name
_SETTING = r"[\w.-]+=\S+?|[^\s:]+(?=:)"  # KEY=VALUE, or a key that begins a message
_ECHOING_FLAGS = (
    "--artifacts",
    "--encoding",
    "--groups",
    "--out",
)  # their messages repeat the caller's own value


def translate_flags(message: str, spellings: Spellings, user_values: Collection[str] = ()) -> str:
    """Return `message` with each flag replaced by its spelling in Python.

    Quoted texts and commands in backticks stay as they are. So do `user_values`, the caller's paths and
    settings, which a message may show without quotes.
    """
    if "--" not in message:
        return message
    longest_first = sorted(filter(None, user_values), key=len, reverse=True)
    user_patterns = [re.escape(value) for value in longest_first if value in message]
    protected = [_QUOTED, _COMMAND, *(pattern for pattern in user_patterns if re.escape("--") in pattern)]
    next_token = re.compile(f"{'|'.join(protected)}|(?P<flag>{_FLAG}){_END_OF_WORD}")

    pieces = []
    position = 0
    while token := next_token.search(message, position):
        pieces.append(message[position : token.start()])
        position = token.end()
        flag = token["flag"]
        if flag in spellings:
            value = _value_pattern(flag, user_patterns).match(message, position)
            pieces.append(_spell(flag, value["value"] if value else None, spellings))
            if value:
                position = value.end()
        elif flag in COMMAND_LINE_ONLY:
            pieces.append(f"the command-line option {flag}")
        else:
            pieces.append(token[0])
    return "".join(pieces) + message[position:]


def _value_pattern(flag: str, user_patterns: list[str]) -> re.Pattern[str]:
    """Return a pattern that matches the flag's value, directly after the flag."""
    if flag == "--set":
        alternatives = [_SETTING]
    elif flag in _ECHOING_FLAGS:
        alternatives = [*user_patterns, _QUOTED, _IDENTIFIER]
    else:
        alternatives = [_QUOTED, _NUMBER, _CHOICES, _IDENTIFIER]
    return re.compile(f" (?P<value>{'|'.join(alternatives)}){_END_OF_WORD}")


def _spell(flag: str, value: str | None, spellings: Spellings) -> str:
    """Return the flag, with its value if it has one, as Python."""
    if value is None:
        return spellings[flag].replace("{}", "")
    spelling = spellings.get(f"{flag} {value}", spellings[flag])
    if flag == "--set":
        key, equals, setting = value.partition("=")
        if not equals:
            return spelling.replace("{}", f"[{_string(key)}]")
        is_literal = setting.isupper() or re.fullmatch(_NUMBER, setting)  # PATH stands for the caller's own
        return spelling.replace("{}", f"={{{_string(key)}: {setting if is_literal else _string(setting)}}}")
    if flag == "--relabel":
        old, _, new = _unquoted(value).rpartition("=")
        return spelling.replace("{}", f"={{{_string(old)}: {_string(new)}}}")
    if re.fullmatch(_NUMBER, value) and flag not in _ECHOING_FLAGS:
        return spelling.replace("{}", f"={value}")
    return spelling.replace("{}", f"={_string(_unquoted(value))}")


def _unquoted(value: str) -> str:
    try:
        return ast.literal_eval(value) if re.fullmatch(_QUOTED, value) else value
    except (SyntaxError, ValueError):  # it only looks like the result of repr()
        return value


def _string(text: str) -> str:
    """Return `text` as a Python literal, in double quotes unless it contains one."""
    return repr(text) if '"' in text else json.dumps(text, ensure_ascii=False)
