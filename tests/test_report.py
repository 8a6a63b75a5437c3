"""The report, in headless Chromium."""

import json
import re
from datetime import date
from pathlib import Path

import pytest
from support import embedpipe, labelled_rows, noisy_rows, write_csv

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
OF_CLASSES = ["Are the probabilities calibrated?", "Which rows can be automated?", "Prediction sets"]
LINEAR = "--set", "tasks.label.heads=linear", "--threads", "1"
ARABIC = "\u0645\u0631\u062d\u0628\u0627 " * 12
BROKEN_WORDS = """[...e.childNodes].filter(node => node.nodeType == 3).flatMap(node =>
    [...node.data.matchAll(/[a-z]+/g)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }))"""
TEXT, PAIR = ("--text", "text"), ("--pair", "text", "other")
TASKS = {
    "classes": (TEXT, lambda n, label: ATTACK + label, ["Confusion matrix", "Each class", *OF_CLASSES]),
    "many classes": (
        TEXT,
        lambda n, label: f"{ATTACK}{label}{n % 26}",
        ["The most common confusions", *OF_CLASSES],
    ),
    "pairs": (PAIR, lambda n, label: len(set(label)) + n / 1000, ["Residuals", "Prediction intervals"]),
    "several labels": (
        (*TEXT, "--kind", "multilabel"),
        lambda n, label: f"{label}|{ATTACK * (n % 2)}",
        ["Each label", *OF_CLASSES],
    ),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_it_is_whole_offline_and_shows_text_as_text(train, browser, task):
    options, label, sections = TASKS[task]
    rows = [
        [f"{text} {ATTACK}", text[::-1], label(n, topic)] for n, (text, topic) in enumerate(noisy_rows(400))
    ]
    train(write_csv("data.csv", ["text", "other", "label"], rows), *options)
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page := Path("model.review/report.html").resolve().as_uri())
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

    new_rows = [
        [f"new {text}", other, label, ATTACK * (n % 2)] for n, (text, other, label) in enumerate(rows)
    ]
    new = write_csv("new.csv", ["text", "other", "label", ATTACK], new_rows)
    embedpipe("test", "model", "model", "--on", new, "--by", ATTACK, "--scope", 0.9, "--report", "test.html")
    browser.get(Path("test.html").resolve().as_uri())
    assert browser.get_log("browser") == []
    assert each("script, [onerror]", "e.outerHTML") == []
    assert {"Scores", f"By {ATTACK}", "Which rows are out of scope?", *sections} <= set(
        each("h3", "e.innerText")
    )
    assert each(".rows p", "e.innerText")[0].endswith(ATTACK)
    assert each("html", "e.scrollWidth") <= [360]


@pytest.fixture
def report(train, browser):
    """Train, and open the full report at a phone's width. Return a function from a selector to its texts."""

    def opened(rows, *options):
        train(write_csv("tickets.csv", ["text", "label"], rows), *options, heads=LINEAR)
        metrics = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(Path("model.review/report.html").resolve().as_uri())
        return lambda selector, value="e.innerText": browser.execute_script(
            f"return [...document.querySelectorAll('{selector}')].map(e => {value})"
        )

    return opened


def test_only_a_sound_model_gets_a_green_box_under_its_data_encoder_and_date(report, encoder):
    each = report(labelled_rows(1200))
    assert each(".verdict", "e.className") == ["verdict good"]
    assert all(word in each(".origin")[0] for word in ("tickets.csv", encoder.name, str(date.today().year)))
    each = report(labelled_rows(150))
    assert each(".verdict", "e.className") == ["verdict doubtful"]
    assert "measured on only 27 rows" in each(".verdict")[0]


def test_the_verdict_names_a_label_that_is_never_predicted(report):
    rows = [[text, label + "|urgent" * (n % 29 == 0)] for n, (text, label) in enumerate(labelled_rows(1200))]
    each = report(rows, "--kind", "multilabel")
    assert each(".verdict", "e.className") == ["verdict doubtful"]
    assert each(".verdict li") == ["It never predicted 1 of its 4 labels: 'urgent'."]
    assert each("[data-name=Precision]")[0] == "undefined"


def test_the_verdict_names_an_unsuitable_encoder_and_a_target_out_of_reach(report, monkeypatch):
    monkeypatch.setattr("embedpipe.embedding.is_english", lambda *_: True)
    monkeypatch.setattr("embedpipe.embedding.foreign_share", lambda *_: 0.9)
    rows = [[text, "ab"[n % 2]] for n, (text, _) in enumerate(noisy_rows(400))]
    concerns = " ".join(report(rows)(".verdict li"))
    assert "knows only English" in concerns
    assert "cannot be reached" in concerns


def test_a_missed_target_is_marked_with_its_rows_and_interval(report):
    rows = labelled_rows(390)
    valid = [[text, "zebra" if label == "apple" else label] for text, label in rows[300:]]
    each = report(rows[:300], "--valid", write_csv("valid.csv", ["text", "label"], valid))
    (tested,) = embedpipe("test", "model", "--on", "valid.csv", "--target-accuracy", "0.9")["models"]
    share, accuracy, (low, high), count = tested["automated"].values()
    assert 0.6 < accuracy < 0.72
    line = f"90% {share:.1%} {count} {accuracy:.1%} {low:.1%} to {high:.1%} missed"
    assert line in [" ".join(row.split()) for row in each("tr")]
    assert f"Asked for a target accuracy of 80%, it gave only {accuracy:.1%}." in each(".verdict li")


def test_a_regression_gives_its_typical_error_beside_the_targets_range(report):
    rows = [
        [text, {"zebra": 100, "apple": 200, "mango": 300}[label] + n % 2 * 21]
        for n, (text, label) in enumerate(labelled_rows(300))
    ]
    said = re.search(
        r"off by ([\d.]+), .* runs from 100 to 321", report(rows, "--kind", "regress")(".verdict")[0]
    )
    assert 5 < float(said[1]) < 20


def test_many_classes_show_their_confusions_whole_on_a_phone(report):
    rows = [
        [
            f"@user_with_a_long_name {ARABIC} {text}" if n % 2 else text,
            f"card_payment_{label}_wrong_exchange_rate_{n % 8}",
        ]
        for n, (text, label) in enumerate(labelled_rows(400))
    ]
    each = report(rows)
    confused = each(".cards .confused", "[e.parentNode.cells[0].textContent, e.textContent]")
    assert len(confused) == 24
    assert sum(name.split("_")[2] in others for name, others in confused) > 18
    assert all(each(".scroll", "e.scrollWidth <= e.clientWidth"))
    assert each("td.words", BROKEN_WORDS) == [[]] * len(each("td.words"))
    directions = dict(each(".rows p", "[e.innerText.startsWith(`@`), getComputedStyle(e).direction]"))
    assert directions == {True: "rtl", False: "ltr"}
