"""An unusual checkpoint gives the vectors that its own library gives, or is refused with the reason."""

import json
import os
import pickle
import shutil
import socketserver
import threading
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import (
    LONG,
    TEXTS,
    embeddings,
    embedpipe,
    encode,
    finish,
    labelled_rows,
    make_encoder,
    start,
    write_csv,
)
from tokenizers import Tokenizer
from transformers import AutoModel, BertTokenizer, ByT5Tokenizer

from embedpipe.encoder import pretrained
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hub import _is_hub_reachable

MIXED = [*TEXTS, "Old PIE", "herd " * 3000 + "old pie", "herd " * 50 + " " * 9000 + "pie"]


def change(path, **settings):
    existing = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(existing | settings))


def save_sentence_model(encoder, *output_layers):
    steps = [modules.Transformer(str(encoder), max_seq_length=40), modules.Pooling(32), *output_layers]
    SentenceTransformer(modules=steps, device="cpu").save("saved", create_model_card=False)
    return Path("saved").absolute()


def encode_file(model, *options, code=0):
    write_csv("in.csv", ["text"], [[text] for text in MIXED[1:]])
    options = "--text", "text", "--precision", "fp32", "--out", "out.parquet", *options
    return embedpipe("encode", "in.csv", "--encoder", model, *options, code=code)


def assert_gives_its_own_vectors(folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(MIXED)
    np.testing.assert_allclose(encode(folder, MIXED), expected, atol=2e-5)


def truncate_dim(folder):
    change(folder / "config_sentence_transformers.json", truncate_dim=8)


def left_in_the_config(folder):
    change(folder / "tokenizer_config.json", truncation_side="left")


def left_in_the_tokenizer(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(40, direction="left")
    tokenizer.save(str(folder / "tokenizer.json"))


def older_name(folder):
    (folder / "sentence_bert_config.json").unlink()
    change(folder / "sentence_distilbert_config.json", max_seq_length=6, do_lower_case=True)
    vocabulary = BertTokenizer.from_pretrained(folder).get_vocab()
    BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)


def stray_weights(folder):
    shutil.copy(make_encoder("other", seed=1) / "model.safetensors", folder / "model_old.safetensors")


def shards_beside_stray_weights(folder):
    network = AutoModel.from_pretrained(folder)
    network.save_pretrained("sharded", max_shard_size="30KB")
    (folder / "model.safetensors").unlink()
    shutil.copytree("sharded", folder, dirs_exist_ok=True)
    stray_weights(folder)


UNUSUAL = [truncate_dim, left_in_the_config, left_in_the_tokenizer, older_name]


@pytest.mark.parametrize("alter", [*UNUSUAL, stray_weights, shards_beside_stray_weights])
def test_an_unusual_setting_or_file_gives_the_librarys_vectors(encoder, alter):
    folder = save_sentence_model(encoder, modules.Normalize())
    alter(folder)
    assert_gives_its_own_vectors(folder)
    assert "model_old.safetensors" not in Checkpoint(folder).files


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "mpnet"])
@pytest.mark.parametrize("pad", [0, 4])
def test_positions_follow_the_pad_id_where_the_architecture_says_so(family, pad):
    assert_gives_its_own_vectors(save_sentence_model(make_encoder("tiny", family, pad_token_id=pad)))


@pytest.mark.parametrize("alter", UNUSUAL)
def test_vectors_that_the_first_engine_got_wrong_are_not_taken_from_its_cache(encoder, alter, monkeypatch):
    folder = save_sentence_model(encoder)
    alter(folder)
    with monkeypatch.context() as patch:
        patch.setattr("embedpipe.embedding.earliest_engine", lambda *_: 1)
        encode_file(folder)
    assert encode_file(folder)["encoded"] == len(MIXED[1:])


@pytest.mark.parametrize("options", [[], ["--finetune"]])
def test_a_trained_model_keeps_reading_the_end_of_a_text(encoder, train, data, options):
    folder = save_sentence_model(encoder)
    left_in_the_tokenizer(folder)
    truncate_dim(folder)
    train(data, "--encoder", folder, "--set", "features.text=vector", *options)
    write_csv("new.csv", ["text"], [[f"{first} {LONG}"] for first in ("herd hoof " * 30, "pie core " * 30)])
    embedpipe("score", "model", "new.csv", "--out", "scored.csv", "--keep", "text")
    first, second = (line.partition(",")[2] for line in Path("scored.csv").read_text().splitlines()[1:])
    assert first == second
    assert_gives_its_own_vectors(Path("model/encoders/main"))


@pytest.mark.parametrize("options", [[], ["--finetune"]])
@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"auto_map": {"AutoConfig": "own.Config"}, "model_type": "own"}, "auto_map"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "auto_map"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"position_embedding_type": "relative_key_query"}, "relative_key_query"),
        ("config.json", {"position_embedding_type": "alibi"}, "alibi"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(encoder, train, data, file, settings, named, options):
    folder = Path(shutil.copytree(encoder, "own"))
    change(folder / file, **settings)
    (folder / "own.py").write_text("open('ran', 'w')")
    assert named in train(data, "--encoder", folder, *options, code=2)
    assert not Path("ran").exists()


def test_generate_never_offers_to_run_a_checkpoints_code(encoder, monkeypatch):
    folder = Path(shutil.copytree(encoder, "own"))
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    change(folder / "config.json", auto_map=own, model_type="own")
    (folder / "own.py").write_text("open('ran', 'w')")
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    assert "custom code" in embedpipe("generate", "old", "--model", folder, code=2)
    assert not Path("ran").exists()


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_a_pickle_that_would_run_code_is_refused(family):
    class Code:
        def __reduce__(self):
            return open, ("ran", "w")

    folder = make_encoder("tiny", family)
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Code(), protocol=2))
    assert "could run code" in encode_file(folder, code=2)
    assert not Path("ran").exists()


def test_transformers_is_told_to_fetch_no_kernels(encoder):
    model_class = Mock(wraps=AutoModel)
    assert not pretrained.load_pretrained(model_class, Checkpoint(encoder)).train().use_kernels
    assert model_class.from_pretrained.call_args.kwargs["use_kernels"] is False


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("options", [[], ["--finetune"]])
def test_an_lfs_pointer_is_named_as_one(encoder, train, data, name, options):
    folder = Path(shutil.copytree(encoder, "cloned"))
    (folder / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    assert "git lfs pull" in train(data, "--encoder", folder, *options, code=2)


@pytest.fixture
def without_tokenizer(encoder):
    return Path(shutil.copytree(encoder, "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*")))


def test_a_python_only_tokenizer_is_named(without_tokenizer):
    ByT5Tokenizer().save_pretrained(without_tokenizer)
    assert "only in Python (ByT5Tokenizer)" in encode_file(without_tokenizer, code=2)


def test_a_sentencepiece_tokenizer_names_what_to_install(without_tokenizer, monkeypatch):
    (without_tokenizer / "spiece.model").write_bytes(b"\n\x0e\n\x05<unk>")
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    assert "pip install sentencepiece protobuf" in encode_file(without_tokenizer, code=2)


@pytest.fixture
def hub(encoder, monkeypatch):
    """A mock Hub with one model, which has a Dense module. A download copies the files that it asks for."""
    repository = save_sentence_model(encoder, modules.Dense(32, 8))

    def download(name, revision, allow_patterns, ignore_patterns):
        snapshot = Path(f"models--{name.replace('/', '--')}", "snapshots", "a" * 40).absolute()
        files = [str(path.relative_to(repository)) for path in repository.rglob("*") if path.is_file()]
        for file in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repository / file, snapshot / file)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "model_info", Mock(side_effect=ConnectionError))
    return repository


def test_a_dense_modules_pickle_is_fetched_beside_safetensors(hub):
    torch.save(load_file(hub / "2_Dense/model.safetensors"), hub / "2_Dense/pytorch_model.bin")
    (hub / "2_Dense/model.safetensors").unlink()
    encode_file("maker/tiny")
    expected = SentenceTransformer(str(hub), device="cpu").encode(MIXED[1:])
    np.testing.assert_allclose(embeddings("out.parquet"), expected, atol=2e-5)


def test_status_finds_the_encoder_of_a_saved_pipeline_by_its_commit(hub, train):
    train(write_csv("data.csv", ["text", "label"], labelled_rows(60)), "--encoder", "maker/tiny")
    assert embedpipe("status", "model/pipeline.toml")["stages"]["embed"] == "cached"


@pytest.mark.parametrize("content", ["", "{}", "null"])
def test_a_damaged_pin_is_made_again(hub, content):
    encode_file("maker/tiny")
    (pin,) = Path("artifacts/pins").glob("*.json")
    pin.write_text(content)
    assert encode_file("maker/tiny")["encoded"] == 0
    assert json.loads(pin.read_text())["commit"] == "a" * 40


def test_a_copy_that_transformers_left_is_completed_once_the_hub_is_reachable(hub, monkeypatch):
    shutil.move(hub / "modules.json", ".")
    assert "has no modules.json" in encode_file("sentence-transformers/tiny", code=2)
    encode_file("maker/tiny")
    assert embeddings("out.parquet").shape[1] == 32
    shutil.move("modules.json", hub)
    monkeypatch.setattr(huggingface_hub, "model_info", Mock())
    _is_hub_reachable.cache_clear()  # as in a later process
    encode_file("maker/tiny")
    assert embeddings("out.parquet").shape[1] == 8


@pytest.mark.parametrize(
    ("files", "missing"),
    [("model.safetensors", "weights"), ("tokenizer.json", "tokenizer"), ("1_Pooling", "config")],
)
def test_part_of_a_model_is_not_pinned(hub, files, missing):
    Path("aside").mkdir()
    for file in list(hub.glob(files)):
        shutil.move(file, "aside")
    assert f"has no {missing}" in encode_file("maker/tiny", code=2)
    assert not list(Path("artifacts/pins").glob("*.json"))
    shutil.copytree("aside", hub, dirs_exist_ok=True)
    assert encode_file("maker/tiny")["encoded"]


@pytest.mark.slow
def test_a_proxys_refusal_is_a_message(data):
    class Refusing(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment["https_proxy"] = f"http://127.0.0.1:{proxy.server_address[1]}"
        environment["HF_ENDPOINT"] = "https://hub.invalid"
        options = "--text", "text", "--encoder", "maker/tiny", "--out", "out.parquet"
        assert "407" in finish(start("encode", data, *options, env=environment), 2)
        proxy.shutdown()
