"""Run commands again and again, with `kill -9` a few file operations later each time, until they end well.

Usage: crashing.py WATCHED_PATH '[[PATH_PART, STRIDE, ARGUMENTS], ...]'

Only operations on paths that hold PATH_PART count. Each run is a fork, which saves the imports. After each
kill, a line of JSON holds the part and the digest of whatever is at WATCHED_PATH.
"""

import json
import os
import signal
import sys
from importlib import import_module
from itertools import count
from pathlib import Path

from embedpipe.cli.app import build_app
from embedpipe.digests import digest_file, digest_files, digest_value
from embedpipe.files import files_under

EVENTS = {"open", "os.rename", "os.mkdir", "os.link", "os.remove", "os.rmdir", "shutil.rmtree"}


def run(arguments, part, fatal):
    seen = count(1)

    def hook(event, details):
        if event in EVENTS and part in str(details[:2]) and next(seen) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.dup2(2, 1)
    sys.addaudithook(hook)
    os._exit(build_app()(arguments, standalone_mode=False) or 0)


def state_of(out):
    if out.is_dir():
        return digest_value(digest_files(out, files_under(out)))
    return digest_file(out) if out.exists() else None


if __name__ == "__main__":
    for module in (
        "heads.forest",
        "heads.boosting",
        "heads.linear",
        "scoring.score",
        "pipeline.stages.finetune",
    ):
        import_module(f"embedpipe.{module}")
    for module in (
        "transformers.models.bert.modeling_bert",
        "transformers.models.bert.tokenization_bert",
        "torch._dynamo",
    ):
        import_module(module)
    for part, stride, arguments in json.loads(sys.argv[2]):
        for fatal in count(1, stride):
            if (code := run(arguments, part, fatal)) != -signal.SIGKILL:
                break
            sys.stdout.write(json.dumps([part, state_of(Path(sys.argv[1]))]) + "\n")
            sys.stdout.flush()
        if code:
            sys.exit(code)
