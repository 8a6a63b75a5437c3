import bz2
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import boto3
import botocore.handlers
import pandas as pd
import pytest
from pyarrow import fs
from support import embedpipe, finish, free_port, labelled_rows, read_csv, start, write_csv

from embedpipe import s3

ROWS = labelled_rows(30)


@pytest.fixture
def parts():
    """The rows in three formats and two orders of columns, among files that are not data."""
    Path("parts/later").mkdir(parents=True)
    Path("elsewhere").mkdir()
    Path("parts/rest").symlink_to("../elsewhere")
    Path("parts/part-3.csv").touch()
    write_csv("parts/part-2.csv", ["text", "label"], ROWS[:10])
    pd.DataFrame([row[::-1] for row in ROWS[10:20]], columns=["Label", "TEXT"]).to_parquet(
        "parts/part-10.parquet"
    )
    pd.DataFrame(ROWS[20:], columns=["text", "label"]).to_json(
        "elsewhere/part-11.jsonl.gz", orient="records", lines=True
    )
    write_csv("parts/later/empty.csv", ["text"], [])
    for name in "_SUCCESS", ".part-2.csv.crc", "README.md", "~$open.xlsx":
        Path("parts", name).write_text("not rows")
    write_csv("whole.csv", ["text", "label"], ROWS)
    return Path("parts")


def test_a_folder_scores_as_its_rows_in_one_file_would(model, parts):
    for name in parts, "whole.csv":
        embedpipe("score", model, name, "--out", f"{name}.out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("parts.out.csv"), pd.read_csv("whole.csv.out.csv"), atol=1e-5)


def test_a_column_that_differs_between_files_loses_no_value(model):
    Path("parts").mkdir()
    for name, columns in {"a": {"id": [7], "n": [1]}, "b": {"id": ["007"], "n": [2], "note": ["x"]}}.items():
        pd.DataFrame({"text": ["pie"], **columns}).to_parquet(f"parts/{name}.parquet")
    embedpipe("score", model, "parts", "--out", "out.parquet")
    out = pd.read_parquet("out.parquet").fillna("")
    assert out[["id", "n", "note"]].to_numpy().tolist() == [["7", 1, ""], ["007", 2, "x"]]


def test_a_fault_in_a_folder_names_its_file(model, parts):
    assert "in the input folder" in embedpipe("score", model, parts, "--out", parts / "out.csv", code=2)
    assert "gs://bucket/o.csv: only s3" in embedpipe(
        "score", model, parts, "--out", "gs://bucket/o.csv", code=2
    )
    (packed := parts / "more.csv.bz2").write_bytes(bz2.compress(b"text\npie\n"))
    assert "more.csv.bz2 is compressed with" in embedpipe("score", model, parts, "--out", "o.csv", code=2)
    packed.unlink()
    write_csv(parts / "odd.csv", ["body", "label"], ROWS)
    assert "parts/odd.csv has no column 'text'" in embedpipe(
        "score", model, parts, "--out", "out.csv", code=2
    )


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    program = shutil.which("minio") or pytest.skip("the MinIO server is not on the PATH")
    port, folder = free_port(), tmp_path_factory.mktemp("minio")
    keys = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "only-for-tests"}
    quiet = {
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "HOME": str(folder),
    }
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=os.environ | keys | quiet, stderr=subprocess.DEVNULL) as server:
        try:
            store = fs.S3FileSystem(
                access_key="tester", secret_key="only-for-tests", region="us-east-1",
                endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True,
            )  # fmt: skip
            for _ in range(100):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    store.create_dir("bucket")
                    break
                time.sleep(0.1)
            yield store, port
        finally:
            server.kill()


@pytest.fixture
def store(minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{minio[1]}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "only-for-tests")
    return minio[0]


@pytest.mark.xdist_group("s3")
def test_the_model_the_input_and_the_output_may_all_be_urls(store, model, parts, train):
    for local, key in (
        (parts, "bucket/new parts"),
        (model, "bucket/model"),
        (Path("whole.csv"), "bucket/whole.csv"),
    ):
        fs.copy_files(str(local.absolute()), key, destination_filesystem=store)
    embedpipe("score", model, parts, "--out", "expected.csv")
    result = embedpipe(
        "score", "s3://bucket/model", "s3://bucket/new parts/", "--out", "s3://bucket/out/scored.csv"
    )
    assert result["out"] == "s3://bucket/out/scored.csv"
    assert store.open_input_file("bucket/out/scored.csv").read() == Path("expected.csv").read_bytes()
    assert not any(Path("artifacts/uploads").iterdir())
    assert sum(train("s3://bucket/whole.csv")["tasks"]["label"]["rows"].values()) == len(ROWS)
    assert "must be a local path" in train("whole.csv", "--out", "s3://bucket/model", code=2)
    assert not Path("s3:").exists()


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
def test_ray_scores_from_the_store_to_the_store(store, model, parts):
    for local, key in (parts, "bucket/ray/parts"), (model, "bucket/ray/model"):
        fs.copy_files(str(local.absolute()), key, destination_filesystem=store)
    fs.copy_files(f"{model}.review", "bucket/ray/model.review", destination_filesystem=store)
    urls = "s3://bucket/ray/model", "s3://bucket/ray/parts", "--out", "s3://bucket/ray/scored.csv"
    assert finish(start("score", *urls, "--explain", "--engine", "ray"))["encoded"] > 0
    embedpipe("score", model, parts, "--explain", "--out", "expected.csv")
    with store.open_input_file("bucket/ray/scored.csv") as scored:
        pd.testing.assert_frame_equal(pd.read_csv(scored), pd.read_csv("expected.csv"), atol=1e-5)


@pytest.mark.xdist_group("s3")
def test_an_object_is_replaced_only_if_it_is_an_earlier_output(store, model, data):
    fs.copy_files(str(data.absolute()), "bucket/mine.csv", destination_filesystem=store)
    command = "score", model, data, "--out", "s3://bucket/mine.csv"
    assert "--overwrite" in embedpipe(*command, code=2)
    assert store.open_input_file("bucket/mine.csv").read() == data.read_bytes()
    embedpipe(*command, "--overwrite")
    assert embedpipe(*command)["rows"] == 150


@pytest.mark.xdist_group("s3")
def test_explanations_quote_rows_once_the_review_folder_is_uploaded_too(store, model):
    for name, last_column in ("model", "key_words"), ("model.review", "nearest_3_similarity"):
        fs.copy_files(str(model.with_name(name)), f"bucket/explained/{name}", destination_filesystem=store)
        file = write_csv("new.csv", ["text"], [["pie"]])
        embedpipe("score", "s3://bucket/explained/model", file, "--explain", "--out", "out.csv")
        assert list(read_csv("out.csv")[0])[-1] == last_column


@pytest.mark.xdist_group("s3")
def test_a_failed_upload_loses_no_work(store, model, data, monkeypatch):
    upload = s3.upload
    with monkeypatch.context() as patch:
        patch.setattr(s3, "upload", lambda file, url: upload(file, s3.Url("gone", "out.csv")))
        assert "s3://gone/out.csv" in embedpipe("score", model, data, "--out", "s3://bucket/out.csv", code=2)
    assert embedpipe("score", model, data, "--out", "s3://bucket/out.csv")["encoded"] == 0
    fs.copy_files("bucket/out.csv", str(Path("out.csv").absolute()), store)
    assert len(read_csv("out.csv")) == 150


@pytest.mark.xdist_group("s3")
def test_a_wrong_url_or_key_is_a_message(store, model, data, monkeypatch):
    assert "s3://bucket/no.csv does not exist" in embedpipe(
        "score", model, "s3://bucket/no.csv", "--out", "o.csv", code=2
    )
    assert "not in a bucket that exists" in embedpipe(
        "score", model, data, "--out", "s3://nowhere/o.csv", code=2
    )
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "AWS credentials" in embedpipe("score", model, data, "--out", "s3://bucket/o.csv", code=2)


@pytest.fixture
def on_request(store, monkeypatch):
    """Have boto3 call a function before each request of one kind."""
    handlers = list(botocore.handlers.BUILTIN_HANDLERS)
    monkeypatch.setattr(botocore.handlers, "BUILTIN_HANDLERS", handlers)
    return lambda operation, handler: handlers.append((f"before-send.s3.{operation}", handler))


@pytest.mark.xdist_group("s3")
@pytest.mark.parametrize("url", ["s3://bucket/changing/rows.csv", "s3://bucket/changing"])
def test_an_object_that_is_replaced_during_its_download_is_not_used(store, on_request, model, url):
    def write(word):
        with store.open_output_stream("bucket/changing/rows.csv") as file:
            file.write(f"text\n{word}\n".encode())

    write("old")
    on_request("GetObject", lambda **_: write("new"))
    assert "changed while it was being read" in embedpipe("score", model, url, "--out", "o.csv", code=2)


@pytest.mark.xdist_group("s3")
def test_no_work_is_done_for_a_place_that_may_not_be_written(store, model, data, monkeypatch):
    client, everything = boto3.Session().client("s3"), ["arn:aws:s3:::public", "arn:aws:s3:::public/in/*"]
    client.create_bucket(Bucket="public")
    client.upload_file(str(data), "public", "in/data.csv")
    rights = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [rights | {"Resource": everything}]}
    client.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "none")
    assert "AccessDenied" in embedpipe("score", model, data, "--out", "s3://public/out.csv", code=2)
    assert not Path("artifacts").exists()
    assert embedpipe("score", model, "s3://public/in/", "--out", "out.csv")["rows"] == 150


@pytest.mark.xdist_group("s3")
def test_an_upload_is_read_from_the_disk_in_parts_that_grow_with_the_file(store, on_request):
    class EnoughError(Exception):
        pass

    def stop(request, **_):
        sizes.append(int(request.headers["Content-Length"]))
        raise EnoughError

    with Path("large").open("wb") as file:
        file.truncate(size := 120 * 10**9)  # it is sparse
    sizes = []
    on_request("UploadPart", stop)
    with pytest.raises(EnoughError):
        s3.upload(Path("large"), s3.Url("bucket", "large"))
    assert size / 10_000 < max(sizes) < size / 4_000
    assert "Uploads" not in boto3.Session().client("s3").list_multipart_uploads(Bucket="bucket")


@pytest.mark.xdist_group("s3")
def test_requests_go_to_the_region_and_the_key_that_were_given(store, on_request, model, data, monkeypatch):
    requests = []
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    on_request("CreateMultipartUpload", lambda request, **_: requests.append(request))
    url = "s3://bucket/a//./b.csv"
    assert url in embedpipe("score", model, data, "--out", url, code=2)  # MinIO takes no such key
    assert "/bucket/a//./b.csv" in requests[0].url
    assert b"/eu-west-3/s3/" in requests[0].headers["Authorization"]


@pytest.mark.parametrize("option", ["--out", "--artifacts"])
@pytest.mark.parametrize("url", ["s3://bucket/tokenizer", "gs://bucket/tokenizer"])
def test_a_url_never_becomes_a_local_folder(data, option, url):
    options = "--text", "text", "--algorithm", "bpe", "--vocab-size", 100, "--out", "tokenizer"
    assert f"{option} {url}: " in embedpipe("tokenizer", "train", data, *options, option, url, code=2)
    assert list(Path().iterdir()) == [data]


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_parts_go_from_the_store_to_the_store_and_are_not_done_twice(store, model, parts, engine):
    folder = f"bucket/folders-{engine}"
    fs.copy_files(str(parts.absolute()), f"{folder}/in", destination_filesystem=store)
    scoring = "score", model, f"s3://{folder}/in/", "--out", f"s3://{folder}/out/", "--no-cache"
    result = finish(start(*scoring, "--engine", "ray")) if engine == "ray" else embedpipe(*scoring)
    assert result["rows"] == result["encoded"] == len(ROWS)
    embedpipe("score", model, parts, "--out", "expected/")
    for name in "part-02.csv", "later/empty.csv", "_SUCCESS":
        with store.open_input_stream(f"{folder}/out/{name}") as file:
            assert file.read() == Path("expected", name).read_bytes()
    assert not store.get_file_info(fs.FileSelector(f"{folder}/out/_receipts", allow_not_found=True))
    with store.open_output_stream(f"{folder}/in/z.csv") as file:
        file.write(b"body\npie\n")
    assert "z.csv has no column" in embedpipe(*scoring, code=2)
    store.delete_file(f"{folder}/in/z.csv")
    assert store.get_file_info(f"{folder}/out/_SUCCESS").type == fs.FileType.NotFound
    store.delete_file(f"{folder}/out/part-02.csv")
    assert embedpipe(*scoring)["encoded"] == 10
    store.delete_file(f"{folder}/in/part-2.csv")
    assert "holds 'part-02.csv'" in embedpipe(*scoring, code=2)
    assert embedpipe(*scoring, "--overwrite")["rows"] == 20
    assert store.get_file_info(f"{folder}/out/part-02.csv").type == fs.FileType.NotFound
