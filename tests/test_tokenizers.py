"""Training and inspecting tokenizers, and adding words to an encoder."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import FAMILIES, codes, embedpipe, encode, labelled_rows, make_encoder, printed, write_csv
from transformers import AutoModel, AutoTokenizer

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.vocabulary import words_of, words_worth_adding
from embedpipe.toolbox.wordpiece import Merger, character_pieces
from embedpipe.training.backbone import Backbone

HUGS = {"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}


def trained(texts, algorithm, size, *options, folder=Path(), code=0):
    file = write_csv(folder / "texts.csv", ["text"], [[text] for text in texts])
    options = (
        "--text",
        "text",
        "--algorithm",
        algorithm,
        "--vocab-size",
        size,
        "--out",
        folder / "tok",
        *options,
    )
    result = embedpipe("tokenizer", "train", file, *options, code=code)
    return result if code else (AutoTokenizer.from_pretrained(folder / "tok"), result)


def test_wordpiece_merges_the_likeliest_pair_and_bpe_the_commonest():
    """u and g meet 20 times, but u is everywhere; g and s meet 5 times, and s is nowhere else."""
    texts = list(Counter(HUGS).elements())
    assert trained(texts, "wordpiece", 5 + 7 + 1)[0].convert_ids_to_tokens(12) == "##gs"
    assert trained(texts, "bpe", 2 + 8 + 1)[0].convert_ids_to_tokens(10) == "ug"


@given(st.dictionaries(st.text("abc", min_size=1, max_size=7), st.integers(1, 9), min_size=1, max_size=8))
def test_every_merge_has_the_highest_score_of_a_fresh_count(counts):
    merger = Merger(counts)

    def scores():
        pieces, pairs = Counter(), Counter()
        for word, repeats in zip(merger._words, merger._word_counts, strict=True):
            pieces.update(word * repeats)
            pairs.update(list(pairwise(word)) * repeats)
        return {pair: Fraction(count, pieces[pair[0]] * pieces[pair[1]]) for pair, count in pairs.items()}

    before = scores()
    for piece in merger.merges():
        best = [pair for pair, score in before.items() if score == max(before.values())]
        made = {merger.pieces[a] + merger.pieces[b].removeprefix("##") for a, b in best}
        assert piece in made or made & set(merger.pieces[:-1])
        before = scores()
    assert set(counts) | {piece for word in counts for piece in character_pieces(word)} <= set(merger.pieces)
    assert len(set(merger.pieces)) == len(merger.pieces)


@pytest.mark.parametrize(("algorithm", "size"), [("bpe", 60), ("byte-bpe", 300), ("wordpiece", 70)])
def test_a_tokenizer_has_the_size_asked_for_and_gives_its_texts_back(algorithm, size):
    texts = [text for text, _ in labelled_rows(100)]
    tokenizer, result = trained(texts, algorithm, size)
    assert len(tokenizer) == result["vocab_size"] == size
    assert (
        tokenizer.batch_decode(tokenizer(texts, padding=True)["input_ids"], skip_special_tokens=True) == texts
    )
    assert (
        embedpipe("tokenizer", "inspect", "texts.csv", "--text", "text", "--encoder", "tok")["unknown_share"]
        == 0
    )
    assert "alone take" in trained(texts, algorithm, 20, code=2)
    assert codes(trained(texts, algorithm, 5000)[1]) == {"small_vocabulary"}


@pytest.fixture(scope="module")
def byte_bpe(tmp_path_factory):
    return trained(
        [text for text, _ in labelled_rows(50)], "byte-bpe", 300, folder=tmp_path_factory.mktemp("bytes")
    )[0]


@given(st.text() | st.sampled_from(["a <|endoftext|> b", " x .  n't\r\n\t", "e\u0301\0"]))
def test_byte_bpe_gives_any_text_back(byte_bpe, text):
    assert byte_bpe.decode(byte_bpe.encode(text), skip_special_tokens=True) == text


def test_case_is_kept_unless_asked():
    for algorithm in "bpe", "wordpiece":
        for options, distinct in ((), 2), (("--lowercase",), 1):
            tokenizer = trained(["Hug hug"], algorithm, 30, *options)[0]
            assert len({tuple(tokenizer.encode(word)) for word in ("Hug", "hug")}) == distinct


def test_what_cannot_be_trained_is_refused(encoder):
    assert "has no text" in trained([" "], "bpe", 50, code=2)
    assert "left as it is" in trained(["hug"], "bpe", 50, "--out", encoder, code=2)


def test_inspect_counts_what_the_encoder_sees(encoder):
    file = write_csv(
        "texts.csv", ["text"], [["Herd zzzzzz"], ["ab ab ab ab ab ab ab ~"], [""], ["pie " * 400]]
    )
    options = "tokenizer", "inspect", file, "--text", "text", "--encoder", encoder
    found = embedpipe(*options)
    assert (found["rows"], found["tokens"], found["limit"]) == (3, 7 + 15 + 400, 320)
    assert (found["tokens_per_word"], found["unknown_share"]) == (422 / 410, 1 / 422)
    assert (found["lengths"]["p50"], found["lengths"]["p100"]) == (17, 402)
    assert (found["cut_share"]["320"], found["cut_share"]["512"]) == (1 / 3, 0)
    assert [[each["word"] for each in found[key]] for key in ("shattered", "costliest")] == [
        ["zzzzzz", "ab"],
        ["ab", "zzzzzz"],
    ]
    assert "z ##z ##z" in printed(*options).stdout


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_a_new_word_starts_as_the_mean_of_its_pieces(family):
    checkpoint = Checkpoint(make_encoder("tiny", family))
    backbone = Backbone(checkpoint, checkpoint.spec(precision="fp32"))
    old = backbone.words[backbone.tokenize(["kiwi"]).ids[1:-1]].mean(0)
    words = words_worth_adding(["Kiwi kiwi herd", "kiwi herd herd fig"], backbone.tokenizer, 10)
    assert [word.word for word in words] == ["kiwi"]
    backbone.add_words(words)
    tokens = backbone.tokenize(["KIWI", "kiwis"])
    assert tokens.lengths.tolist() == [3, 7]
    torch.testing.assert_close(backbone.words[tokens.ids[1]], old)


def test_a_word_keeps_its_vowel_signs_and_a_piece_its_vector():
    assert list(words_of(["हिन्दी, w2 x"])) == ["हिन्दी"]
    tokenizer = trained(["xoffs"] * 3 + ["yoffs"] * 3, "byte-bpe", 260)[0]
    assert "offs" in tokenizer.get_vocab()
    assert [each.word for each in words_worth_adding(["offs kiwi"] * 3, tokenizer, 10)] == ["kiwi"]


def test_an_encoder_with_new_words_trains_and_loads_in_transformers(train):
    rows = [[f"{text} {label}fruit", label] for text, label in labelled_rows(60)]
    adapt = "--set", "encoders.main.adapt={new_words=2, epochs=1}", "--set", "tasks.label.heads=linear"
    train(write_csv("data.csv", ["text", "label"], rows), *adapt)
    folder = Path("model/encoders/main")
    tokens = AutoTokenizer.from_pretrained(folder)("applefruit mangofruit zebrafruit", return_tensors="pt")
    assert tokens["input_ids"].shape[1] == 2 + 1 + 1 + 10
    theirs = AutoModel.from_pretrained(folder)(**tokens).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(encode(folder, ["applefruit mangofruit zebrafruit"]), theirs, atol=1e-5)
