"""Real processes meet real faults. Each ends in the right result, or in one clear message."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import crashing
import pytest
from support import FAST_HEADS, contents, embedpipe, finish, labelled_rows, start, write_csv

from embedpipe.files import workspace
from embedpipe.reporting import Reporter


def wait_for(pattern, process):
    while not any(Path().glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def crash(watched, commands):
    """The state of `watched` after each kill."""
    plan = json.dumps(
        [[part, stride, [*map(str, arguments), "--threads", "1"]] for part, stride, arguments in commands]
    )
    done = subprocess.run([sys.executable, crashing.__file__, watched, plan], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def leftovers():
    return [path for path in Path().rglob(".*") if "cache" not in path.parts and path.name != ".gitignore"]


@pytest.fixture
def whole_training(data, encoder):
    return "train", data, "--text", "text", "--label", "label", "--encoder", encoder, *FAST_HEADS


@pytest.fixture
def training(whole_training):
    """With two heads, as a new process takes seconds to import what the others need."""
    return *whole_training, "--set", "tasks.label.heads=[linear,forest]"


@pytest.fixture
def large():
    return write_csv("large.csv", ["text", "label"], labelled_rows(20_000))


@pytest.mark.slow
def test_kill_9_at_many_points_of_every_stage(whole_training):
    embedpipe(*whole_training, "--finetune", "--no-cache", "--out", "straight")
    strides = {"prepare": 5, "finetune": 6, "embed": 11, "fit": 9, "evaluate": 3, "export": 17}
    kills = crash(
        "none",
        [(f"/{stage}/", stride, [stage, "straight/pipeline.toml"]) for stage, stride in strides.items()],
    )
    counts = Counter(part for part, _ in kills)
    assert min(counts[f"/{stage}/"] for stage in strides) >= 4
    embedpipe("run", "straight/pipeline.toml", "--out", "model")
    timed = {Path("report.html"): b""}  # it tells how long each head took
    assert contents("model") | timed == contents("straight") | timed


@pytest.mark.slow
def test_kill_9_while_a_model_is_replaced_leaves_the_old_or_the_new(training):
    embedpipe(*training, "--out", "model")
    embedpipe(*training, "--seed", 1, "--out", "new")
    old, new = crashing.state_of(Path("model")), crashing.state_of(Path("new"))
    states = [
        state
        for _, state in crash(
            "model", [(".model.partial", 2, ["run", "new/pipeline.toml", "--out", "model"])]
        )
    ]
    assert len(states) > 10
    assert old in states
    assert set(states) <= {old, new}
    assert crashing.state_of(Path("model")) == new


@pytest.mark.slow
def test_kill_9_while_scoring_leaves_the_output_whole_or_absent(model):
    write_csv("in.csv", ["text", "label"], labelled_rows(90) * 100)
    embedpipe("score", model, "in.csv", "--out", "straight.csv")
    whole = crashing.state_of(Path("straight.csv"))
    states = [
        state
        for _, state in crash("out.csv", [(".partial", 2, ["score", model, "in.csv", "--out", "out.csv"])])
    ]
    assert len(states) > 5
    assert set(states) <= {None, whole}
    assert crashing.state_of(Path("out.csv")) == whole
    assert not leftovers()


@pytest.mark.parametrize(("blow", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_a_stopped_score_resumes(model, large, blow, code):
    command = "score", model, large, "--out", "out.csv", "--threads", 1
    process = start(*command)
    wait_for(".out.csv.partial/*-1.npz", process)
    process.send_signal(blow)
    finish(process, code)
    assert not Path("out.csv").exists()
    assert embedpipe(*command)["encoded"] <= 12_000
    embedpipe(*command, "--out", "straight.csv")
    assert Path("out.csv").read_bytes() == Path("straight.csv").read_bytes()


@pytest.mark.parametrize(
    ("kill", "blow", "code"), [(os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130)]
)
@pytest.mark.slow
def test_workers_do_not_outlive_a_stopped_run(training, kill, blow, code):
    process = start(
        *training,
        "--threads",
        2,
        "--set",
        "heads.forest.trees=1000000",
        "--out",
        "model",
        start_new_session=True,
    )
    wait_for("artifacts/fit/label.forest/.*/out", process)
    kill(process.pid, blow)
    finish(process, code)  # it returns once no worker holds the pipes
    assert embedpipe(*training, "--out", "model")["encoded"] == 0


@pytest.mark.slow
def test_two_runs_on_one_folder_share_the_work(training):
    first, second = map(finish, [start(*training, "--out", "model") for _ in range(2)])
    assert first["tasks"] == second["tasks"]
    assert first["encoded"] + second["encoded"] == 150
    assert embedpipe("score", "model", "data.csv", "--out", "out.csv")["rows"] == 150
    assert not leftovers()


def count_in_workspace():
    for _ in range(60):
        with workspace(Path("counter"), Reporter()):
            Path("counter").write_text(str(int(Path("counter").read_text()) + 1))


def test_a_workspace_has_one_holder_though_each_removes_it():
    Path("counter").write_text("0")
    script = "import test_faults; test_faults.count_in_workspace()"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    processes = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert Path("counter").read_text() == "180"


@pytest.fixture
def on_small_disk():
    """The start of a command line under which `disk` is a file system of that many kilobytes."""
    Path("disk").mkdir()

    def prefix(kilobytes):
        return [
            "unshare",
            "-rm",
            "sh",
            "-c",
            f'mount -t tmpfs -o size={kilobytes}k none disk && exec "$@"',
            "sh",
        ]

    if not shutil.which("unshare") or subprocess.run([*prefix(8), "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a test mount a small file system")
    return prefix


@pytest.mark.parametrize("place", ["--artifacts", "--out"])
@pytest.mark.slow
def test_a_full_disk_in_training_is_one_message(training, on_small_disk, place):
    process = start(*training, "--out", "model", place, "disk/place", before=on_small_disk(100))
    assert "Free some space" in finish(process, 2)
    assert not Path("model").exists()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_failed_write_keeps_the_old_output_and_the_finished_work(model, name):
    write_csv("in.csv", ["text", "note"], [[text, os.urandom(500).hex()] for text, _ in labelled_rows(600)])
    Path(name).write_text("old")
    command = "score", model, "in.csv", "--out", name, "--overwrite"
    process = start(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    )
    assert "Free some space" in finish(process, 2)
    assert Path(name).read_text() == "old"
    assert embedpipe(*command)["encoded"] == 0


@pytest.mark.slow
def test_a_failed_write_in_finetuning_is_one_message(training):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # noqa: E731
    assert "Free some space" in finish(start(*training, "--finetune", "--out", "model", preexec_fn=limit), 2)


@pytest.mark.slow
def test_a_read_only_artifacts_folder_serves_what_it_has(training, data):
    embedpipe(*training, "--out", "model")
    for path in [Path("artifacts"), *Path("artifacts").rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    same = start(*training, "--out", "copy", before=unprivileged)
    changed = start(*training, "--seed", 1, "--out", "other", before=unprivileged)
    scoring = start("score", "model", data, "--out", "out.csv", before=unprivileged)
    assert set(finish(same)["stages"].values()) == {"cached"}
    assert "Permission denied. Change its permissions" in finish(changed, 2)
    assert finish(scoring)["encoded"] == 0


@pytest.mark.slow
def test_a_downloaded_encoder_needs_no_network_and_stays_pinned(training, encoder):
    repository = Path("hub/models--maker--tiny")
    for commit in "a" * 40, "b" * 40:
        shutil.copytree(encoder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    with socket.socket() as deaf:  # bound but not listening, so it refuses every connection
        deaf.bind(("127.0.0.1", 0))
        hub = {
            "HF_HUB_CACHE": str(Path("hub").absolute()),
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        }
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | hub
        missing = start(*training, "--encoder", "maker/other", "--out", "model", env=environment)
        assert "could not be fetched" in finish(missing, 2)
        finish(start(*training, "--encoder", "maker/tiny", "--out", "model", env=environment))
        (repository / "refs/main").write_text("b" * 40)
        again = finish(start(*training, "--encoder", "maker/tiny", "--out", "model", env=environment))
    assert set(again["stages"].values()) == {"cached"}
    assert f'revision = "{"a" * 40}"' in Path("model/pipeline.toml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["torch, lightgbm", "lightgbm, torch"])
def test_torch_and_lightgbm_work_in_either_import_order(whole_training, imports):
    script = f"import {imports}; from embedpipe.cli.app import main; main()"
    command = [
        sys.executable,
        "-c",
        script,
        *map(str, whole_training),
        "--threads",
        "2",
        "--out",
        "model",
        "--json",
    ]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["tasks"]["label"]["heads"]["boosting"]["accuracy"] > 0.6


@pytest.mark.slow
def test_memory_levels_off_over_long_distinct_texts(model):
    def peak_megabytes(rows):
        write_csv("in.csv", ["text"], ([f"{index} " + "savanna orchard " * 750] for index in range(rows)))
        process = start("score", "short", "in.csv", "--out", "out.csv", "--threads", 1)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.stderr.read()
        return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    embedpipe(
        "run",
        model / "pipeline.toml",
        "--set",
        "encoders.main.max_length=16",
        "--out",
        "short",
        "--threads",
        1,
    )
    # Holding on to the 7,000 further texts would take 84 MB.
    assert peak_megabytes(10_000) - peak_megabytes(3_000) < 42
