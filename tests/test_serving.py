"""`serve`, through a real client over a real socket."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import httpx
import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import (
    LINEAR_HEAD,
    STORED,
    embedpipe,
    flip_bit,
    foreign_rows,
    labelled_rows,
    start,
    wait_for,
    write_csv,
)

from embedpipe import InputError, errors, load
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.scorer import Scorer
from embedpipe.serving import bodies, limits
from embedpipe.serving.batcher import Batcher
from embedpipe.serving.served_model import ServedModel

pytestmark = pytest.mark.xdist_group("serving")
TEXTS = [text for text, _ in labelled_rows(40, seed=7)]


@contextmanager
def serving(model, *options, token=""):
    environment = os.environ | {"EMBEDPIPE_TOKEN": token}
    process = start("serve", model, "--port", 0, "--threads", 1, *options, env=environment)
    try:
        lines = []
        while lines[-1:] != ["}\n"]:
            lines.append(process.stdout.readline())
            assert lines[-1], process.stderr.read()
        with httpx.Client(base_url=json.loads("".join(lines))["url"], timeout=100, trust_env=False) as client:
            yield client, process
    finally:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as (client, _):
        yield client


def predictions(response):
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def assert_same(answered, expected):
    pd.testing.assert_frame_equal(answered, expected, atol=1e-4, check_dtype=False)


def counter(client, name, **labels):
    samples = (
        sample
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    )
    return sum(
        sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
    )


def test_predict_gives_the_new_columns_of_score(client, model):
    options = {"top_k": 2, "coverage": 0.8, "target_accuracy": 0.8, "scope": 0.9}
    response = client.post("/predict", json={"texts": TEXTS, **options})
    assert_same(predictions(response), load(model).predict(TEXTS, **options))
    info = client.get("/info").json()
    assert response.json().keys() == {"predictions", "model"} and response.json()["model"] == info["digest"]
    assert (info["classes"], info["columns"]) == (load(model).classes, ["text"])
    assert client.get("/health").status_code == client.get("/ping").status_code == 200

    rows = [{"Text ": " cider pie\r\n", "id": [1]}, {"text": None}, {}, {"text": "cider pie"}]
    answers = client.post("/predict", json={"rows": rows}).json()["predictions"]
    assert answers[0] == answers[3] and answers[1] == answers[2] == dict.fromkeys(answers[0])
    assert client.post("/predict", json={"texts": []}).json()["predictions"] == []
    assert len(predictions(client.post("/predict", content=rb'{"texts": ["half an emoji \ud83d"]}'))) == 1


def test_an_explanation_shows_no_training_row(client, model):
    assert Path(f"{model}.review").exists()
    answer = predictions(client.post("/predict", json={"texts": ["the cider pie"], "explain": True}))
    assert answer.key_words[0] and not any("nearest" in name for name in answer)


def test_a_request_gets_the_warnings_that_a_file_would(client):
    texts = [text for text, _ in foreign_rows(60)]
    answer = client.post("/predict", json={"texts": [*texts, "pie " * 400], "coverage": 0.9999}).json()
    assert {warning["code"] for warning in answer["warnings"]} == {"drift", "cut_texts", "unreachable"}
    assert "/" not in str(answer["warnings"])


def test_invocations_takes_mlflows_forms_and_csv(client, model):
    frame = pd.DataFrame({"id": range(5), "text": TEXTS[:5]})
    expected = load(model).predict(TEXTS[:5])
    for body in (
        {"dataframe_split": frame.to_dict("split")},
        {"dataframe_records": frame.to_dict("records")},
        {"inputs": frame.to_dict("list")},
        {"inputs": frame.to_dict("records")},
        {"inputs": TEXTS[:5], "params": {}},
    ):
        assert_same(predictions(client.post("/invocations", json=body)), expected)
    for separator, encoding in (",", "utf-8"), (";", "utf-16"):
        content = frame.to_csv(index=False, sep=separator).encode(encoding)
        headers = {"content-type": f"text/csv; charset={encoding}"}
        assert_same(predictions(client.post("/invocations", content=content, headers=headers)), expected)


def test_a_csv_body_keeps_its_empty_rows_in_place_and_takes_options_from_the_url(client):
    def post(content, charset="utf-8"):
        return client.post(
            "/invocations?top_k=1", content=content, headers={"content-type": f"text/csv; charset={charset}"}
        )

    for content in "text\npie\n\nherd\n\n", "id,text\n1,pie\n,\n \n\n2,herd\n":
        assert list(predictions(post(content)).top_1.fillna("")) == ["apple", "", "zebra"]
    assert post("text\nab+2AA-x\n", "utf-7").status_code == 200
    assert post(b"text\n\xe9\n").status_code == post("text\n", "nonsense").status_code == 400


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        (b'{"texts": ["\xff"]}', 400, "not JSON"),
        (b"[" * 100_000, 400, "nested"),
        (b'{"rows": [{"text": "a", "b": %s1%s}]}' % (b"[" * 30, b"]" * 30), 400, "nested"),
        (["pie"], 422, "not a JSON object"),
        ({"texts": "pie"}, 422, "not a list"),
        ({"texts": [1]}, 422, "must be a string"),
        ({"texts": [["a", "b"]]}, 422, "reads 1 text"),
        ({"texts": [], "rows": []}, 422, "exactly one"),
        ({"rows": [{"body": "pie"}]}, 422, "no column 'text'"),
        ({"rows": [{"text": {"a": 1}}]}, 422, "a list or an object"),
        ({"texts": [], "topk": 1}, 422, "Did you mean 'top_k'"),
        ({"texts": [], "coverage": 90}, 422, "coverage"),
        ({"texts": [], "top_k": True}, 422, "top_k"),
        (rb'{"texts": [], "task": "\ud83d"}', 422, "task"),
        ({"texts": [], "task": "team"}, 422, "The model has no task 'team'"),
        ({"texts": ["a"] * (limits.MAX_ROWS + 1)}, 413, "rows"),
        ({"texts": ["a"] * (limits.MAX_EXPLAINED_ROWS + 1), "explain": True}, 413, "rows"),
        ({"texts": ["a" * (limits.MAX_EXPLAINED_CHARACTERS + 1)], "explain": True}, 413, "characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_its_cause(client, body, status, cause):
    response = client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and cause in response.json()["error"]


def test_a_body_that_is_too_large_is_refused_before_it_has_arrived(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert client.post("/predict", content=(b" " * 100_000 for _ in range(81))).status_code == 413


def test_on_loopback_only_a_local_host_header_is_answered(client):
    for host in "localhost:80", "127.0.0.1", "[::1]:8000":
        assert client.get("/info", headers={"host": host}).status_code == 200
    for host in "site.example", "localhost.site.example", "127.0.0.1.site.example", "[":
        assert client.get("/info", headers={"host": host}).status_code == 400
    assert client.get("/predict").status_code == 405 and "error" in client.get("/none").json()


def test_concurrent_requests_share_batches_and_each_gets_its_own_answer(client, model):
    batches = counter(client, "embedpipe_batch_rows_count")
    texts = TEXTS * 5
    requests = [{"texts": [text if number % 10 else 0]} for number, text in enumerate(texts)]
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda body: client.post("/predict", json=body), requests))
    assert {response.status_code for response in responses[::10]} == {422}
    del responses[::10], texts[::10]
    assert_same(pd.concat(map(predictions, responses), ignore_index=True), load(model).predict(texts))
    assert counter(client, "embedpipe_batch_rows_count") - batches < len(texts)


def query(served, **body):
    return served.query(bodies.predict_body(json.dumps(body).encode()), Reporter())


def served_model(folder):
    return ServedModel(folder, ScoreOptions(), Runtime(threads=1, use_cache=False))


def answer_all(queries, on_batch=lambda rows: None):
    async def run():
        batcher = Batcher(on_batch)
        return await asyncio.gather(*map(batcher.answer, queries), return_exceptions=True)

    return asyncio.run(run())


def test_a_failure_inside_the_model_or_a_full_queue_fails_only_those_requests(model, monkeypatch):
    served = served_model(model)
    prepare = Scorer.prepare
    monkeypatch.setattr(
        Scorer, "prepare", lambda self, cells: 1 / 0 if "bad" in cells.sides[0] else prepare(self, cells)
    )
    batches = []
    queries = [query(served, texts=[text]) for text in ("pie", "bad", "herd")]
    first, failed, third, ranked = answer_all(
        [*queries, query(served, texts=["pie"], top_k=1)], batches.append
    )
    assert batches == [3, 1] and isinstance(failed, ZeroDivisionError)
    assert [each.predictions[0]["prediction"] for each in (first, third, ranked)] == [
        "apple",
        "zebra",
        "apple",
    ]

    for rows, accepted in (1, limits.MAX_WAITING_REQUESTS), (limits.MAX_ROWS, 5):
        *answered, refused = answer_all([query(served, texts=["pie"] * rows)] * (accepted + 1))
        assert refused.status == 429 and all(len(answer.predictions) == rows for answer in answered)


def test_pairs_and_extra_columns_are_read_as_in_python():
    pairs = [["cider pie", "herd"], ["core", "core"]]
    (answer,) = answer_all([query(served_model(STORED / "format-2/pair-model"), texts=pairs)])
    assert_same(pd.DataFrame(answer.predictions), load(STORED / "format-2/pair-model").predict(pairs))

    folder = STORED / "mixed-table-6"
    rows = pd.read_csv(folder / "later.csv")
    served = served_model(folder / "model")
    answers = answer_all([query(served, rows=[row]) for row in rows.to_dict("records")])
    expected = pd.read_csv(folder / "scored.csv").prediction
    assert [answer.predictions[0]["prediction"] for answer in answers] == pytest.approx(
        list(expected), rel=1e-3
    )
    with pytest.raises(InputError, match="also reads the column"):
        query(served, texts=["pie"])


def test_positions_booleans_and_ambiguous_dates_are_read_as_they_are_meant(train):
    days = "01/02/2025", "02/01/2025"
    rows = [
        [f"{n % 2 > 0}{n % 4 > 1}", f"pie {n}", n % 2 > 0, f"2025-0{1 + (n % 4 > 1)}-0{1 + n % 7}"]
        for n in range(120)
    ]
    options = "--no-header", "--text", "2", "--label", "1", "--extra", "3", "--extra", "4"
    train(write_csv("data.csv", None, rows), *options)
    served = served_model(Path("model"))
    frame = pd.DataFrame([["", "pie", 1, days[0]], ["", "pie", 0, days[1]]])
    expected = ["TrueTrue", "FalseFalse"]
    assert list(load("model").predict(frame, date_order="dmy").prediction) == expected
    for key, form in ("dataframe_split", "split"), ("dataframe_records", "records"):
        body = json.dumps({key: frame.to_dict(form), "params": {"date_order": "dmy"}}).encode()
        (answer,) = answer_all([served.query(bodies.mlflow_body(body), Reporter())])
        assert [row["prediction"] for row in answer.predictions] == expected


def test_a_token_guards_all_but_the_probes_and_no_log_holds_a_text(fast_model):
    with serving(fast_model, "--escalate", 0, token="sesame") as (client, process):
        assert client.get("/health").status_code == 200
        for header in "", "Bearer wrong", "Basic sesame", "sesame", b"Bearer \xe9":
            assert (
                client.post("/predict", json={"texts": []}, headers={"authorization": header}).status_code
                == 401
            )
        assert {client.get(path).status_code for path in ("/info", "/metrics", "/openapi.json")} == {401}
        client.headers["authorization"] = "Bearer sesame"
        answer = predictions(client.post("/predict?text=secret", json={"texts": ["secret pie"]}))
        assert_same(answer, load(fast_model).predict("secret pie", escalate=0))
        client.post("/predict", json={"secret": "secret"})
        process.send_signal(signal.SIGINT)
        logs = "".join(process.communicate())
    assert process.returncode == 0 and "secret" not in logs and "sesame" not in logs


def test_what_cannot_be_served_is_a_message(model, monkeypatch):
    assert "has no student" in embedpipe("serve", model, "--fast", code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in embedpipe("serve", model, "--port", taken.getsockname()[1], code=2)
    # The warning comes before anything listens, and here it ends the command.
    monkeypatch.delenv("EMBEDPIPE_TOKEN", raising=False)
    assert "anyone who can reach" in embedpipe(
        "serve", model, "--host", "0.0.0.0", "--port", 0, "--fail-on", "open_server", code=3
    )
    monkeypatch.setattr(errors, "find_spec", lambda package: None)
    assert '"embedpipe[serve]"' in embedpipe("serve", model, code=2)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_fails_through_a_new_model_a_damaged_one_and_sigterm(train, data, model, workers):
    shutil.copytree(model, "model")
    with serving("model", "--workers", workers) as (client, process):
        digests, stopped = [], Event()

        def ask():
            while not stopped.is_set():
                digests.append(client.post("/predict", json={"texts": ["pie"]}).json()["model"])

        def wait_for_reloads(result, count):
            wait_for(
                lambda: counter(client, "embedpipe_reloads_total", result=result) >= count or asking.done()
            )

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(ask)
            try:
                wait_for(lambda: len(psutil.Process(process.pid).children()) >= workers - 1 and digests)
                train(data, "--set", "heads.linear.penalty=5", heads=LINEAR_HEAD)
                new = json.loads(Path("model/model.json").read_text())["checksum"]
                wait_for(lambda: set(digests[-20:]) == {new})
                shutil.copytree(model, "damaged")
                flip_bit("damaged/encoders/main/model.safetensors")
                shutil.rmtree("model")
                Path("damaged").rename("model")
                wait_for_reloads("failed", 1)
                assert digests[-1] == new != digests[0]
                shutil.copytree(model, "model", dirs_exist_ok=True)  # mended in place
                wait_for(lambda: digests[-1] == digests[0])
            finally:
                stopped.set()
            asking.result()

        body = json.dumps({"texts": ["pie"]}).encode()
        with socket.create_connection((client.base_url.host, client.base_url.port), timeout=60) as connection:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
            connection.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
            assert b"100 Continue" in connection.recv(100)
            process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            connection.sendall(body)
            assert b'"apple"' in connection.makefile("rb").read()
        logs = process.communicate()[1]
        assert process.returncode == 0 and "is damaged" in logs and "Traceback" not in logs


@pytest.mark.slow
def test_the_server_keeps_to_its_openapi_document(client):
    program = Path(sys.executable).with_name("schemathesis")
    # A request that fits the schema may still ask for a promise that the model cannot keep. And the server
    # takes more than the schema lists, such as a column's name in other letter case.
    checks = "--checks", "all", "--exclude-checks", "positive_data_acceptance,negative_data_rejection"
    options = (
        "--max-examples",
        "60",
        "--seed",
        "0",
        "--generation-database",
        "none",
        "--suppress-health-check",
        "all",
    )
    command = [program, "run", str(client.base_url.join("/openapi.json")), *checks, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout
    assert counter(client, "embedpipe_requests_total", route="/invocations", status="200") > 10
