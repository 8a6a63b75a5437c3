"""The labelling page: its server, and the page itself in headless Chromium."""

import json
import signal
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import httpx
import openpyxl
import pytest
from labeller import CLASSES, ROWS, TRUTH, fill_in, read_labels, save_labels
from support import ROOT, TOPICS, start, wait_for, write_csv

from embedpipe.config.settings import EncoderSettings
from embedpipe.labelling.queue import Queue
from embedpipe.labelling.session import Session, Source
from embedpipe.labelling.web import PageServer
from embedpipe.runtime import Runtime
from embedpipe.tables.table import ReadOptions

ATTACK = '<img src=x onerror="document.title=1"><b>'


@pytest.fixture
def page(encoder):
    """Serve the page from a thread, and yield a client."""

    @contextmanager
    def serve(classes=TOPICS, batch=20, texts=None, out="labels.csv"):
        pile = write_csv("pile.csv", ["text"], [[text] for text in texts or TRUTH])
        source = Source(pile, ReadOptions(), ["text"])
        settings = EncoderSettings(model=str(encoder))
        session = Session.open(source, Path(out), dict.fromkeys(classes, ""), settings, Runtime(threads=1))
        with PageServer(0) as server:
            server.queue = Queue(session, session.run_round(batch), batch)
            Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                with server.queue.learning(), httpx.Client(base_url=server.url, trust_env=False) as client:
                    yield client
            finally:
                server.shutdown()

    return serve


def next_text(client):
    return wait_for(lambda: client.get("/state").json()["text"])


def answer(client, label=None):
    shown = next_text(client)
    return client.post("/answer", json={"key": shown["key"], "label": label or TRUTH[shown["text"]]})


def labels():
    return [row["label"] for row in read_labels() if row["label"]]


def test_each_answer_is_on_disk_and_the_model_learns_meanwhile(page):
    with page(classes=(), batch=10) as client:
        for count in range(1, 121):
            assert answer(client).json()["labelled"] == len(labels()) == count
        state = wait_for(lambda: (state := client.get("/state").json())["estimate"] and state)
    assert state["estimate"]["accuracy"] > 0.8
    assert state["classes"] == sorted(TOPICS)
    assert all(row["label"] in ("", TRUTH[row["text"]]) for row in read_labels())


def test_skip_and_undo(page):
    with page() as client:
        first = next_text(client)
        second = client.post("/skip", json={"key": first["key"]}).json()["text"]
        answer(client, " MANGO ")
        assert [row["label"] for row in read_labels()[:2]] == ["", "mango"]
        for expected in second, first, first:
            assert client.post("/undo", json={}).json()["text"]["key"] == expected["key"]
    assert labels() == []


def test_a_label_from_elsewhere_is_not_replaced(page):
    with page() as client:
        shown = next_text(client)
        fill_in(dict.fromkeys(TRUTH, "theirs"), count=1)
        response = client.post("/answer", json={"key": shown["key"], "label": "mine"})
        assert (response.status_code, labels()) == (409, ["theirs"])
        answer(client, "mine")
        wait_for(lambda: not client.get("/state").json()["learning"])
        save_labels([row | {"label": row["label"] and "theirs"} for row in read_labels()])
        client.post("/undo", json={})
    assert labels() == ["theirs", "theirs"]


def test_answers_that_a_spreadsheet_saved_over_are_put_back(page, label):
    with page(batch=4) as client:
        older = read_labels()
        for _ in range(7):
            answer(client)
        client.post("/undo", json={})
    answered = {row["text"]: row["label"] for row in read_labels() if row["label"]}
    save_labels([older[0] | {"label": "changed"}, *older[1:]])
    assert label(*CLASSES)["labelled"] == len(answered) == 6
    assert {row["text"]: row["label"] for row in read_labels() if row["label"]} == answered | {
        older[0]["text"]: "changed"
    }


def test_an_answer_that_cannot_be_saved_is_refused(page):
    with page() as client:
        shown = next_text(client)
        Path(".~lock.labels.csv#").touch()
        assert "open in a spreadsheet" in answer(client).json()["error"]
        assert next_text(client)["key"] == shown["key"]
        Path(".~lock.labels.csv#").unlink()
        assert answer(client).json()["labelled"] == 1


def test_a_file_that_is_moved_away_is_not_started_again(page):
    with page() as client:
        answer(client)
        Path("labels.csv").rename("away.csv")
        assert "moved or emptied" in client.get("/state").json()["error"]
        Path("away.csv").rename("labels.csv")
        assert answer(client).json()["labelled"] == 2


def test_more_texts_come_when_the_waiting_rows_are_deleted(page):
    with page() as client:
        answer(client)
        save_labels(read_labels()[:1])
        assert next_text(client)["text"] in TRUTH


def test_a_workbook_with_a_picture_takes_answer_after_answer(page, label):
    label(out="labels.xlsx")
    book = openpyxl.load_workbook("labels.xlsx")
    book.create_sheet("Guide").add_image(openpyxl.drawing.image.Image(ROOT / "docs/labelling.png"))
    book.save("labels.xlsx")
    with page(out="labels.xlsx") as client:
        assert [answer(client).json()["labelled"] for _ in range(3)] == [1, 2, 3]
    assert len(openpyxl.load_workbook("labels.xlsx")["Guide"]._images) == 1


def test_only_the_page_itself_can_read_or_answer(page):
    with page() as client:
        body = json.dumps({"key": next_text(client)["key"], "label": "mango"})
        as_json = {"Content-Type": "application/json"}
        for headers in (
            as_json | {"Origin": "http://other.example"},
            as_json | {"Origin": "null"},
            as_json | {"Origin": "http://127.0.0.1:1"},
            as_json | {"Host": "other.example", "Origin": "http://other.example"},
            {"Content-Type": "text/plain"},
        ):
            assert client.post("/answer", content=body, headers=headers).status_code == 403
        assert client.get("/state", headers={"Host": "127.0.0.1.other.example"}).status_code == 403
        assert "access-control-allow-origin" not in client.options("/answer").headers
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
        assert client.get("/../labels.csv").status_code == client.get("/web.py").status_code == 404
        for bad in "[", '{"key": "x"}', " " * 20_000:
            assert client.post("/answer", content=bad, headers=as_json).status_code == 400
        assert (
            answer(client, " ").status_code == client.post("/answer", json={"label": "a"}).status_code == 409
        )
    assert labels() == []


def shown_text(browser):
    return browser.find_element("id", "text").get_attribute("textContent")


def press(browser, *keys):
    """Press keys that lead to another text, and wait for it."""
    before = shown_text(browser)
    for key in keys:
        browser.switch_to.active_element.send_keys(key)
    wait_for(lambda: shown_text(browser) != before)


@pytest.mark.slow
def test_the_page_works_by_keyboard_and_shows_text_as_text(page, browser):
    from selenium.webdriver import Keys

    classes = [*TOPICS, *(f"other_{letter}{ATTACK}" for letter in "abcdefghi")]
    with page(classes, texts=[f"{text} {ATTACK}" for text in TRUTH]) as client:
        browser.get_log("performance")
        browser.get(url := str(client.base_url))
        first = wait_for(lambda: shown_text(browser))
        assert first == read_labels()[0]["text"]
        buttons = browser.find_elements("css selector", "#suggestions bdi")
        assert len(buttons) == 9
        second_class = buttons[1].text
        press(browser, "2")
        press(browser, "z", "eb", Keys.ENTER)
        press(browser, "o", "ther", Keys.ARROW_DOWN, Keys.ENTER)
        press(browser, "=", "new 1", Keys.ENTER)
        assert labels() == [second_class, "zebra", classes[4], "'=new 1"]
        press(browser, Keys.ARROW_RIGHT)
        assert "1 skipped" in browser.find_element("id", "progress").text
        for _ in range(5):
            press(browser, Keys.ARROW_LEFT)
        assert (shown_text(browser), labels()) == (first, [])

        assert browser.title == "embedpipe label"
        assert browser.find_elements("css selector", "img, b") == []
        assert browser.get_log("browser") == []
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        asked = [
            each["params"]["request"]["url"]
            for each in events
            if each["method"] == "Network.requestWillBeSent"
        ]
        assert asked and all(address.startswith((url, "data:")) for address in asked)
    wait_for(lambda: "not running" in browser.find_element("id", "problem").text)
    browser.get("about:blank")


@pytest.mark.slow
def test_the_page_fits_a_phone(page, browser):
    metrics = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    with page([*TOPICS, "long" * 30], texts=[f"{text} {'w' * 300}" for text in TRUTH]) as client:
        browser.get(str(client.base_url))
        wait_for(lambda: shown_text(browser))
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
        assert min(button.size["height"] for button in browser.find_elements("tag name", "button")) >= 44
        browser.find_element("css selector", "#suggestions button").click()
        wait_for(lambda: browser.find_element("id", "labelled").text == "1")
        browser.get("about:blank")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert len(labels()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 0)])
def test_the_command_serves_on_loopback_and_its_answers_outlive_it(label, encoder, stop, code):
    server = start(
        "label", "pile.csv", "--text", "text", "--encoder", encoder, "--out", "labels.csv", "--web"
    )
    try:
        url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
        assert url.startswith("http://127.0.0.1:")
        assert "Cannot listen" in label("--web", "--port", url.rpartition(":")[2], code=2)
        with httpx.Client(base_url=url, trust_env=False) as client:
            for _ in range(12):
                answer(client)
    finally:
        server.send_signal(stop)
        errors = server.communicate(timeout=60)[1]
    assert (server.returncode, "Traceback" in errors) == (code, False)
    assert label()["labelled"] == 12
    assert all(ROWS[int(row["row"]) - 1][1] == row["label"] for row in read_labels()[:12])
