"""Real Ray, on loopback. It takes seconds to start, so each test asks several things of one run."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pytest
from support import (
    codes,
    embeddings,
    embedpipe,
    finish,
    free_port,
    labelled_rows,
    noisy_rows,
    start,
    wait_for,
    write_csv,
)

from embedpipe import errors
from embedpipe.scoring import cluster
from embedpipe.scoring.input_file import InputFile

ON_RAY = "--engine", "ray"
ENVIRONMENT = os.environ | cluster.NO_TELEMETRY | {"PYTHONUNBUFFERED": "1"}
ENVIRONMENT |= {"RAY_health_check_period_ms": "300", "RAY_health_check_initial_delay_ms": "0"}
ENVIRONMENT |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
HEAD = "127.0.0.2:6379"


def kill_all(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture
def enclosed():
    """What to put before a command to run it in a network of its own, where no one else can reach Ray."""
    alone = ["unshare", "-rn", "sh", "-c", "ip link set lo up && echo ready && exec sleep 600"]
    if not shutil.which("unshare"):
        pytest.skip("this system has no network namespaces")
    with subprocess.Popen(alone, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot make a network namespace")
        yield "nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"
        holder.kill()


@contextmanager
def node(before, *options):
    ray = Path(sys.executable).with_name("ray")
    command = [*before, ray, "start", "--block", "--num-cpus=1", "--object-store-memory=200000000", *options]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, cwd="/") as process:
        try:
            assert any("Ray runtime started" in line for line in process.stdout)
            yield process
        finally:
            kill_all(process)


def actors(node):
    def is_actor(process):
        with suppress(psutil.Error):
            return " ".join(process.cmdline()).startswith("ray::Actor")

    return list(filter(is_actor, psutil.Process(node.pid).children(recursive=True)))


@pytest.mark.slow
def test_two_nodes_lose_no_row_to_a_killed_node_or_driver(model, enclosed):
    model = Path(shutil.copytree(model, "model")).absolute()
    texts = [text for text, _ in labelled_rows(600)]
    write_csv(
        "in.csv",
        ["id", "text"],
        [[row, f"{texts[row % 600]} {row}" if row % 999 else ""] for row in range(40_000)],
    )
    scoring = "score", model, "in.csv", "--scope", 0.9, "--out"
    on_cluster = *scoring, "out.parquet", *ON_RAY, "--address", HEAD

    def chunks():
        return len(list(Path().glob(".out.parquet.partial/*.npz")))

    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())  # a socket's path must be short
        options = "--head", "--node-ip-address=127.0.0.2", "--include-dashboard=false", f"--temp-dir={folder}"
        head = stack.enter_context(node(enclosed, *options))
        blind = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', model
        other = stack.enter_context(
            node((*enclosed, *blind), f"--address={HEAD}", "--node-ip-address=127.0.0.3")
        )
        driver = start(*on_cluster, before=enclosed, env=ENVIRONMENT)
        wait_for(lambda: chunks() or driver.poll())
        assert len(actors(head)) == len(actors(other)) == 1, driver.poll() and driver.communicate()
        kill_all(other)
        assert any("A Ray worker was lost" in line for line in driver.stderr)
        before = chunks()
        wait_for(lambda: chunks() > before + 1 or driver.poll())
        driver.kill()
        assert driver.communicate()[0] == ""
    saved = chunks()
    result, expected = embedpipe(*scoring, "out.parquet"), embedpipe(*scoring, "expected.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet"), pd.read_parquet("expected.parquet"), atol=1e-6
    )
    assert 0 < result["encoded"] <= 40_000 - 4000 * saved
    assert result["warnings"] == expected["warnings"]


@pytest.mark.slow
def test_with_no_address_a_local_ray_goes_on_with_a_folder_and_leaves_nothing_running(encoder, monkeypatch):
    Path("parts").mkdir()
    for part in range(3):
        write_csv(f"parts/{part}.csv", ["text", "label"], [*labelled_rows(100, part), ["", "none"]])
    encoding = "encode", "parts", "--text", "text", "--encoder", encoder, "--threads", 1, "--out"
    embedpipe(*encoding, "expected.parquet")
    monkeypatch.setattr(InputFile, "has_changed", lambda _: signal.raise_signal(signal.SIGINT))
    embedpipe(*encoding, "out.parquet", code=130)
    next(Path().glob(".out.parquet.partial/*-1.npz")).write_bytes(b"damaged")
    driver = start(*encoding, "out.parquet", *ON_RAY, "--quiet")
    started = wait_for(
        lambda: driver.poll() or (actors(driver) and psutil.Process(driver.pid).children(recursive=True))
    )
    result = finish(driver)
    np.testing.assert_allclose(embeddings("out.parquet"), embeddings("expected.parquet"), atol=1e-6)
    assert (result["rows"], result["encoded"], codes(result)) == (303, 101, {"empty_texts"})
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))


@pytest.mark.slow
def test_ray_scores_extra_texts_and_categories_as_one_process_does(train):
    rows = [[f"old {n}", title, f"s{n % 30}x", label] for n, (title, label) in enumerate(labelled_rows(150))]
    data = write_csv("data.csv", ["text", "title", "shop", "label"], rows)
    train(data, "--extra", "title:text", "--extra", "shop")
    embedpipe("score", "model", data, "--out", "expected.csv")
    finish(start("score", "model", data, "--out", "out.csv", *ON_RAY, "--quiet"))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv("expected.csv"), atol=1e-4)


def test_an_address_with_no_cluster_is_a_message(model, data):
    scoring = "score", model, data, "--out", "out.csv"
    assert "no Ray cluster answers" in embedpipe(
        *scoring, *ON_RAY, "--address", f"127.0.0.1:{free_port()}", code=2
    )
    for address in "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:port":
        assert "is not HOST:PORT" in embedpipe(*scoring, *ON_RAY, "--address", address, code=2)
    assert "Add --engine ray" in embedpipe(*scoring, "--address", "127.0.0.1:1", code=2)


def test_a_port_that_stays_silent_is_given_up(model, data):
    program = "from embedpipe.scoring import cluster; cluster._CONNECT_TIMEOUT = 1; import embedpipe.__main__"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = "--out", "out.csv", *ON_RAY, "--address", f"127.0.0.1:{silent.getsockname()[1]}"
        done = subprocess.run(
            [sys.executable, "-c", program, "score", model, data, *options],
            capture_output=True,
            text=True,
            env=ENVIRONMENT,
            timeout=100,
        )
    assert done.returncode == 2
    assert "no Ray cluster answers there (timed out after 1 s)" in done.stderr


def test_rays_own_reports_fail_before_they_open_a_socket(monkeypatch):
    import requests

    for name, value in cluster.NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    for scheme in "http", "https":
        with pytest.raises(requests.exceptions.InvalidProxyURL):
            requests.get(f"{scheme}://127.0.0.1:{free_port()}")


def test_each_gpu_gets_an_actor_and_else_each_core():
    from embedpipe.scoring.ray_pool import Reservation

    plain, with_gpus = {"CPU": 64.0}, {"CPU": 16.0, "GPU": 8.0}
    assert Reservation.of([plain, with_gpus], "auto") == Reservation(actors=8, gpus=1, cores=2)
    assert Reservation.of([with_gpus, {"CPU": 1.0, "GPU": 2.0}], "auto") == Reservation(10, 1, cores=0)
    assert Reservation.of([plain, with_gpus], "cpu") == Reservation(80, 0, 1)
    assert Reservation.of([plain], "auto") == Reservation(64, 0, 1)
    with pytest.raises(errors.InputError, match="offers no GPU"):
        Reservation.of([plain], "cuda")


@pytest.mark.slow
def test_parts_on_ray_equal_local_ones_after_a_lost_actor_and_a_killed_driver(fast_model):
    Path("parts").mkdir()
    texts = [text for text, _ in noisy_rows(1500)]
    for part in range(40):
        rows = pd.DataFrame({"id": range(part * 1500, (part + 1) * 1500), "text": texts})
        rows.to_parquet(f"parts/part-{part}.parquet")
    scoring = "score", fast_model, "parts", "--escalate", 0.5, "--scope", 0.9, "--out"
    on_ray = *scoring, "out/", *ON_RAY, "--threads", 2

    def finished():
        return {path: path.stat().st_mtime_ns for path in Path("out").glob("*.parquet")}

    driver = start(*on_ray)
    try:
        wait_for(lambda: len(finished()) > 1 or driver.poll())
        actors(driver)[0].kill()
        assert any("A Ray worker was lost" in line for line in driver.stderr)
        before = len(finished())
        wait_for(lambda: len(finished()) > before + 2 or driver.poll())
    finally:
        kill_all(driver)
        driver.communicate()
    done = finished()
    assert len(done) < 40 and not Path("out/_SUCCESS").exists()

    result, expected = finish(start(*on_ray)), embedpipe(*scoring, "expected/")
    assert len(done.items() - finished().items()) <= 2  # an actor may have died before it wrote its receipt
    assert Path("out/_SUCCESS").exists()
    out = pd.read_parquet("out")
    assert list(out.id) == list(range(60_000))
    pd.testing.assert_frame_equal(out, pd.read_parquet("expected"), atol=1e-5)
    assert result["counts"] == expected["counts"]

    write_csv("parts/part-40.csv", ["body"], [["pie"]])
    assert "part-40.csv has no column 'text'" in finish(start(*on_ray), code=2)
    assert not Path("out/_SUCCESS").exists()


@pytest.mark.slow
def test_actors_that_never_start_are_a_message(model, data):
    program = (
        "from embedpipe.scoring import ray_pool; ray_pool._START_TIMEOUT = 1;"
        "ray_pool.reservation_for = lambda device: ray_pool.Reservation(1, 0, cores=999);"
        "import embedpipe.__main__"
    )
    driver = start("score", model, data, "--out", "out.csv", *ON_RAY, program=("-c", program))
    assert "ray status" in finish(driver, code=2)


def test_a_missing_extra_names_its_install_command(model, data, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda package: None)
    assert 'pip install "embedpipe[ray]"' in embedpipe(
        "score", model, data, "--out", "o.csv", *ON_RAY, code=2
    )
