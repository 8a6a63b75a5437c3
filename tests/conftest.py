import gc
import os
import shutil
import signal

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # several test processes share the cores

import pytest
from hypothesis import settings
from labeller import ROWS
from people import FIELDS
from support import FAST_HEADS, LINEAR_HEAD, embedpipe, labelled_rows, make_encoder, noisy_rows, write_csv

gc.set_threshold(100_000)  # as the command line does
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts deaf to it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EMBEDPIPE_ARTIFACTS", raising=False)


@pytest.fixture(autouse=True)
def few_charts(request, monkeypatch):
    """Drawing takes a third of a tiny training, so only tests with the mark `charts` do it."""
    if not request.node.get_closest_marker("charts"):
        for chart in "reliability", "automation", "residuals", "learning_curve", "epochs", "embedding_map":
            monkeypatch.setattr(f"embedpipe.evaluation.report.charts.{chart}", lambda *_: "")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture
def data():
    return write_csv("data.csv", ["text", "label"], labelled_rows(150))


@pytest.fixture
def train(encoder):
    """Run `train` on a file with `text` and `label` columns, and return its JSON."""

    def run(file, *options, heads=FAST_HEADS, code=0):
        defaults = {"--encoder": encoder, "--label": "label", "--out": "model"}
        defaults |= {} if "--pair" in options else {"--text": "text"}
        rest = [word for name, value in defaults.items() if name not in options for word in (name, value)]
        return embedpipe("train", file, *rest, *heads, *options, code=code)

    return run


@pytest.fixture(scope="session")
def model(tmp_path_factory, encoder):
    """A trained classifier that no test may change."""
    folder = tmp_path_factory.mktemp("trained")
    file = write_csv(folder / "data.csv", ["text", "label"], labelled_rows(150))
    options = "--text", "text", "--label", "label", "--encoder", encoder, "--no-cache", *FAST_HEADS
    embedpipe("train", file, *options, "--out", folder / "model")
    return folder / "model"


@pytest.fixture(scope="session")
def fast_model(tmp_path_factory, encoder):
    """A classifier with a student, trained on rows of which some are unclear. No test may change it."""
    folder = tmp_path_factory.mktemp("fast")
    file = write_csv(folder / "data.csv", ["text", "label"], noisy_rows(1500))
    options = "--text", "text", "--label", "label", "--encoder", encoder, "--no-cache", *LINEAR_HEAD
    embedpipe("train", file, *options, "--fast", "--out", folder / "model")
    return folder / "model"


@pytest.fixture
def link(encoder):
    """`embedpipe.match`, set up for the tables of people.py."""
    from embedpipe import match

    def run(*tables, **options):
        options = {"text": "name", "field": FIELDS, "id": "key", "encoder": encoder} | options
        return match(*tables, **options, threads=1)

    return run


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
    ]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def label(encoder):
    """Run `label` on pile.csv, which has texts and no labels, and return its JSON."""
    write_csv("pile.csv", ["text"], [[text] for text, _ in ROWS])

    def run(*options, out="labels.csv", batch=20, code=0):
        common = "--text", "text", "--encoder", encoder, "--threads", 1, "--batch", batch
        return embedpipe("label", "pile.csv", *common, "--out", out, *options, code=code)

    return run
