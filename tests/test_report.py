"""The report, in headless Chromium."""

import json
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from support import noisy_rows, write_csv

pytestmark = pytest.mark.charts
ATTACK = '<script>document.title="x"</script><img src=x onerror=alert(1)>$\\x{$'
SECTIONS = [
    "The model and its heads",
    "Would more labels help?",
    "Which features matter?",
    "A map of the embeddings",
    "The worst errors",
    "Suspect labels",
    "Training the head label.mlp",
    "Warnings",
    "To reproduce",
]
OF_CLASSES = ["Can the probabilities be believed?", "Which rows can be automated?", "Prediction sets"]
TEXT, PAIR = ("--text", "text"), ("--pair", "text", "other")
TASKS = {
    "classes": (TEXT, lambda n, label: ATTACK + label, ["Confusion matrix", "Each class", *OF_CLASSES]),
    "many classes": (
        TEXT,
        lambda n, label: f"{ATTACK}{label}{n % 26}",
        ["The commonest mix-ups", *OF_CLASSES],
    ),
    "pairs": (PAIR, lambda n, label: len(set(label)) + n / 1000, ["Residuals", "Prediction intervals"]),
    "several labels": (
        (*TEXT, "--kind", "multilabel"),
        lambda n, label: f"{label}|{ATTACK * (n % 2)}",
        ["Each label", *OF_CLASSES],
    ),
}


@pytest.fixture(scope="module")
def browser():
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


@pytest.mark.parametrize("task", TASKS)
def test_it_is_whole_offline_and_shows_text_as_text(train, browser, task):
    options, label, sections = TASKS[task]
    rows = [
        [f"{text} {ATTACK}", text[::-1], label(n, topic)] for n, (text, topic) in enumerate(noisy_rows(400))
    ]
    train(write_csv("data.csv", ["text", "other", "label"], rows), *options)
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page := Path("model/report.html").resolve().as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {page}
    assert browser.get_log("browser") == []

    def each(selector, value):
        return browser.execute_script(
            f"return [...document.querySelectorAll('{selector}')].map(e => {value})"
        )

    assert each("script, [onerror]", "e.outerHTML") == []
    assert set(SECTIONS + sections) <= set(each("h3", "e.innerText"))
    assert each(".rows p", "e.innerText")[0].endswith(ATTACK)
    assert task == "pairs" or any(ATTACK in name for name in each(".legend li", "e.innerText"))
    assert "label, fold 2" in each("details th", "e.textContent")
    assert min(each("img", "e.naturalWidth")) > 0
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert each("html", "e.scrollWidth") <= [360]
