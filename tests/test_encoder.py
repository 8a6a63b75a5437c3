"""The encoder gives the vectors that transformers and sentence-transformers give."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import (
    FAMILIES,
    LONG,
    TEXTS,
    codes,
    cosines,
    embeddings,
    embedpipe,
    encode,
    make_encoder,
    write_csv,
)
from transformers import AutoConfig, AutoModel, AutoTokenizer

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.engine import Encoder
from embedpipe.encoder.probes import FIDELITY_TEXTS
from embedpipe.encoder.tokens import TextTokenizer


def minilm():
    config = try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "modules.json")
    if not isinstance(config, str):
        pytest.skip("`make demo` downloads the model that this test reads")
    return Path(config).parent


def from_transformers(folder, texts, pooling="mean"):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = AutoModel.from_pretrained(folder)
    vectors = []
    for text in texts:
        inputs = tokenizer([text], truncation=True, max_length=310, return_tensors="pt")
        if getattr(network.config, "type_vocab_size", 0) < 2:
            inputs.pop("token_type_ids", None)
        with torch.no_grad():
            output = network(**inputs)
        states = output.last_hidden_state[0]
        pooled = {"mean": states.mean(0), "cls": states[0], "max": states.amax(0)}
        vectors.append(output.pooler_output[0] if pooling == "pooler" else pooled[pooling])
    return torch.stack(vectors).numpy()


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_each_architecture_matches_transformers_on_texts_and_pairs(family, tmp_path):
    folder = make_encoder(tmp_path / family, family)
    texts = [*TEXTS, ("old pie", "new herd"), (LONG, LONG)]
    np.testing.assert_allclose(
        encode(folder, texts, max_length=310), from_transformers(folder, texts), atol=2e-5
    )


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("gpt2", {"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}),
        ("t5", {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2}),
    ],
)
def test_a_language_model_serves_as_an_encoder(family, sizes, encoder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    network = AutoModel.from_config(AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes)).eval()
    for part in network, tokenizer:
        part.save_pretrained(tmp_path / family)
    texts = TEXTS[5:]
    reader = getattr(network, "encoder", network)
    expected = [
        reader(tokenizer(text, return_tensors="pt").input_ids)[0][0].mean(0).detach() for text in texts
    ]
    np.testing.assert_allclose(encode(tmp_path / family, texts), torch.stack(expected), atol=2e-5)


def test_a_long_text_gets_the_mean_of_its_windows(encoder):
    parts = ["old pie core", "new herd hoof", "big red pulp"]
    checkpoint = Checkpoint(encoder)
    spec = replace(checkpoint.spec(max_length=6, prefix="query ", precision="fp32"), windows=2)
    windowed = Encoder(checkpoint, spec, torch.device("cpu"))
    tokens = windowed.tokenize([" ".join(parts[:count]) for count in (1, 2, 3)])
    alone = encode(encoder, parts, prefix="query ")
    np.testing.assert_allclose(windowed.encode(tokens), [alone[0], *[alone[:2].mean(0)] * 2], atol=1e-5)
    assert list(tokens.is_truncated) == [False, False, True]


@pytest.mark.parametrize(
    ("texts", "is_foreign"),
    [
        (["Die Lieferung ist leider beschädigt angekommen", "Mein Passwort funktioniert nicht mehr"], True),
        (["Je voudrais annuler ma commande", "El paquete nunca llegó a mi dirección"], True),
        (["包裹还没有到", "Забыл пароль для входа"], True),
        (["My parcel never arrived", "kx-tg1033s cordless phone", "refund pls"], False),
    ],
)
def test_an_english_encoder_warns_of_other_languages(texts, is_foreign, encoder):
    file = write_csv("in.csv", ["text"], [[text] for text in texts])
    options = "encode", file, "--text", "text", "--out", "out.parquet", "--precision", "fp32"
    assert "not_english" not in codes(embedpipe(*options, "--encoder", encoder))
    assert ("not_english" in codes(embedpipe(*options, "--encoder", minilm()))) == is_foreign


@pytest.mark.parametrize("pooling", ["cls", "pooler", "max"])
def test_each_pooling_matches_transformers(encoder, pooling):
    vectors = encode(encoder, TEXTS, pooling=pooling, max_length=310)
    np.testing.assert_allclose(vectors, from_transformers(encoder, TEXTS, pooling), atol=2e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize(
    "mode", ["mean", "cls", "weightedmean", "lasttoken", ("max", "mean_sqrt_len_tokens")]
)
def test_a_sentence_transformers_checkpoint_gives_its_own_vectors(encoder, tmp_path, mode, include_prompt):
    pooling = modules.Pooling(32, pooling_mode=mode, include_prompt=include_prompt)
    steps = [modules.Transformer(str(encoder), max_seq_length=200), pooling]
    steps += [modules.Dense(32 if isinstance(mode, str) else 64, 8), modules.Normalize()]
    reference = SentenceTransformer(
        modules=steps, prompts={"query": "query: "}, default_prompt_name="query", device="cpu"
    )
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    np.testing.assert_allclose(encode(tmp_path / "saved", TEXTS), reference.encode(TEXTS), atol=2e-5)


def test_minilm_gives_the_vectors_that_sentence_transformers_gives():
    folder = minilm()
    texts = [*TEXTS, *FIDELITY_TEXTS]
    reference = SentenceTransformer(str(folder), device="cpu").encode(texts)
    assert cosines(encode(folder, texts), reference).min() > 0.9999


def test_a_huge_cell_is_not_tokenised_whole(encoder):
    checkpoint = Checkpoint(encoder)
    tokenize = TextTokenizer(checkpoint, checkpoint.spec(max_length=256))
    inner = tokenize._tokenizer
    seen = []

    class Spy:
        def encode_batch(self, texts):
            seen.extend(map(len, texts))
            return inner.encode_batch(texts)

    tokenize._tokenizer = Spy()
    for huge in "savanna " * 1_250_000, "savanna" + " " * 5000 + "orchard " * 1_250_000:
        tokens = tokenize([huge])
        assert tokens.ids.tolist() == inner.encode(huge[:20_000]).ids
        assert tokens.is_truncated.all()
    assert sum(seen) < 50_000


def test_texts_that_differ_late_differ_and_truncated_rows_are_counted(encoder):
    start = "the " * 130
    write_csv("in.csv", ["text"], [[start + "herd"], [start + "pie"], [start * 3], [start * 3]])
    for _ in "cold", "warm":
        result = embedpipe("encode", "in.csv", "--text", "text", "--encoder", encoder, "--out", "out.parquet")
        assert codes(result) == {"cut_texts"}
        assert "2 of 4 rows" in result["warnings"][0]["message"]
    first, second, *_ = embeddings("out.parquet")
    assert np.abs(first - second).max() > 1e-3


@pytest.mark.parametrize("name", ["embeddings.word_embeddings.weight", "encoder.layer.1.output.dense.bias"])
@pytest.mark.parametrize("options", [[], ["--finetune"]])
def test_one_nan_in_the_weights_is_an_error_before_anything_is_cached(
    encoder, train, data, tmp_path, name, options
):
    broken = shutil.copytree(encoder, tmp_path / "broken")
    weights = {key: tensor.clone() for key, tensor in load_file(broken / "model.safetensors").items()}
    weights[name].view(-1)[-1] = float("nan")
    save_file(weights, broken / "model.safetensors")
    assert name in train(data, "--encoder", broken, *options, code=2)
    assert not list(tmp_path.glob("artifacts/cache/*/*.parquet"))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "is not a model"),
        ("config.json", "{", "is damaged"),
        ("model.safetensors", None, "lacks the weight"),
        ("model.safetensors", "cut", "is damaged"),
        ("tokenizer.json", "{}", "is damaged"),
        ("tokenizer.json", None, "has no tokenizer"),
    ],
)
def test_a_broken_encoder_folder_gets_one_message(encoder, train, data, tmp_path, file, content, message):
    broken = shutil.copytree(encoder, tmp_path / "broken")
    (broken / file).write_text(content) if content else (broken / file).unlink()
    assert message in train(data, "--encoder", broken, code=2)
