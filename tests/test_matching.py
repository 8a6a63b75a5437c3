import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    FAST_HEADS,
    FILLERS,
    ROOT,
    TOPICS,
    codes,
    embeddings,
    labelled_rows,
    printed,
    read_csv,
    write_csv,
)
from support import embedpipe as command

import embedpipe
from embedpipe import errors
from embedpipe.matching import search
from embedpipe.matching.exact import ExactSearch
from embedpipe.matching.groups import group_centres
from embedpipe.matching.indexed import recall
from embedpipe.matching.similarity import hybrid_vectors, pair_scores

TOPIC = dict(labelled_rows(120))
COLUMNS = ["left_id", "right_id", "rank", "score", "left_text", "right_text"]


@pytest.fixture
def match(encoder):
    def run(*arguments, code=0):
        result = command(
            "match", *arguments, "--text", "text", "--encoder", encoder, "--out", "out.csv", code=code
        )
        return result if code else (result, pd.read_csv("out.csv", dtype={"left_id": str, "right_id": str}))

    return run


def texts_file(texts, name="texts.csv"):
    return write_csv(name, ["key", "text"], [[f"{row:03}", text] for row, text in enumerate(texts)])


@given(
    st.lists(st.text("abc -", min_size=1, max_size=60), min_size=1, max_size=25),
    st.integers(1, 6),
    st.booleans(),
)
def test_exact_search_finds_the_highest_scores(texts, count, is_self_search):
    corpora = [texts] if is_self_search else [texts, texts[::2]]
    vectors = [np.random.default_rng(0).normal(size=(len(each), 5)).astype(np.float32) for each in corpora]
    left, *_, right = hybrid_vectors(corpora, vectors) * 2
    every = left.dense @ right.dense.T + (left.ngrams @ right.ngrams.T).toarray()
    if is_self_search:
        np.fill_diagonal(every, -np.inf)
    found = ExactSearch(left, right, count := min(count, len(right)), threads=2)(np.arange(len(left)))
    np.testing.assert_allclose(found.scores, -np.sort(-every)[:, :count], atol=1e-5)
    lefts, ranks = np.nonzero(found.indices >= 0)
    np.testing.assert_allclose(
        pair_scores(left, right, lefts, found.indices[lefts, ranks]), found.scores[lefts, ranks], atol=1e-5
    )


def test_each_row_gets_its_nearest_others_and_a_text_is_encoded_once(match):
    texts = [*TOPIC, "", *[next(iter(TOPIC))] * 4]
    result, out = match(texts_file(texts), "--top-k", 3)
    assert (result["rows"], result["encoded"], codes(result)) == (125, 120, {"empty_texts"})
    assert list(out) == COLUMNS
    assert list(out.left_id) == [str(row) for row in range(1, 126) if row != 121 for _ in range(3)]
    assert list(out["rank"]) == [1, 2, 3] * 124
    assert (out.left_id != out.right_id).all()
    assert list(out.right_text) == [texts[int(row) - 1] for row in out.right_id]
    assert (out.groupby("left_id").score.diff().dropna() <= 0).all()
    assert out[:3][["right_id", "score"]].to_numpy().tolist() == [["122", 1], ["123", 1], ["124", 1]]
    assert (out.left_text.map(TOPIC) == out.right_text.map(TOPIC)).mean() > 0.95
    assert match("texts.csv")[0]["encoded"] == 0


def test_a_code_is_found_in_another_catalogue_under_other_column_names(match):
    rng = random.Random(0)
    models = [f"{''.join(rng.choices('kxtgsm', k=4))}{rng.randrange(1000, 9999)}" for _ in range(100)]
    ours = texts_file([f"big red pie {model[:2]}-{model[2:]}" for model in models])
    theirs = write_csv(
        "theirs.csv",
        ["sku", "title"],
        [[f"s{row}", f"{model.upper()} pie"] for row, model in enumerate(models)][::-1],
    )
    _, out = match(
        ours,
        theirs,
        "--id",
        "key",
        "--right-id",
        "sku",
        "--right-text",
        "title",
        "--top-k",
        1,
        "--threshold",
        -1,
    )
    assert list(out) == COLUMNS
    assert (out.left_id == [f"{row:03}" for row in range(100)]).all()
    assert (out.right_id == [f"s{row}" for row in range(100)]).mean() > 0.95


def test_a_threshold_keeps_the_pairs_above_it_and_groups_all_copies(match):
    texts = ["herd hoof", "cider pie 17", *["lassi pulp"] * 30, "Cider  PIE 17", "old savanna", "HERD HOOF"]
    result, out = match(texts_file(texts), "--threshold", 1, "--top-k", 2)
    assert (result["groups"], set(out.score)) == (3, {1})
    assert dict(zip(out.left_id.astype(int), out.group, strict=True)) == {
        1: 1,
        35: 1,
        2: 2,
        33: 2,
    } | dict.fromkeys(range(3, 33), 3)
    assert list(match(texts_file(texts[:2]), "--threshold", 1)[1]) == [*COLUMNS, "group"]
    assert match(texts_file(texts[:1]))[0]["pairs"] == 0


@pytest.mark.parametrize(("copies", "top_k"), [((3, 3), 10), ((11, 11), 10), ((16, 8), 30)])
def test_copies_crowd_no_text_out_of_a_group_or_a_sample(match, copies, top_k):
    near = ["herd hoof savanna stripe"] * copies[0] + ["herd hoof savanna stripes"] * copies[1]
    file = texts_file([*near, "cider 17"])
    _, sample = match(file, "--top-k", top_k, "--sample", 50)
    assert len(sample) == 3
    _, out = match(file, "--top-k", top_k, "--threshold", sample.score.max())
    assert (set(out.group), set(out.left_text)) == ({1}, set(near))


@pytest.mark.parametrize(("encoding", "label"), [("utf-16", "1"), ("cp1252", "sí"), ("utf-8", "1,not sure")])
def test_a_labelled_sample_is_kept_however_it_was_saved(match, encoding, label):
    match(texts_file(TOPIC), "--sample", 5)
    match("texts.csv", "--sample", 5)
    Path("out.csv").write_text(Path("out.csv").read_text("utf-8-sig").rstrip() + label, encoding)
    assert "is not just an earlier output" in match("texts.csv", "--sample", 5, code=2)


@given(st.lists(st.integers(0, 60), min_size=2, max_size=40), st.integers(1, 4))
def test_no_group_is_a_chain_and_no_two_centres_match(points, count):
    """Points on a line, which match when they are at most 3 apart. Each knows only its few nearest."""
    gaps = np.abs(np.subtract.outer(points, points)) + 100 * np.eye(len(points))
    known = np.argsort(np.argsort(gaps, kind="stable")) < count
    lefts, rights = np.nonzero(known & (gaps <= 3))
    centre = group_centres(len(points), lefts, rights, lambda first, second: gaps[first, second] <= 3)
    assert (np.abs(np.take(points, centre) - points) <= 3).all()
    assert not ((centre[lefts] == lefts) & (centre[rights] == rights)).any()


def test_a_crowd_of_near_copies_is_one_group_though_each_knows_few():
    ring = np.arange(50)
    assert len(set(group_centres(50, ring, np.roll(ring, 1), lambda first, _: first >= 0))) == 1


def test_the_loop_of_match_label_train_and_match_again(match, train):
    _, every = match(texts_file([*TOPIC, *list(TOPIC)[:5]]), "--top-k", 100)
    _, sample = match("texts.csv", "--top-k", 100, "--sample", 200)
    assert list(sample) == [*COLUMNS, "label"]
    assert (
        len(
            {
                frozenset(pair)
                for pair in zip(sample.left_text, sample.right_text, strict=True)
                if len(set(pair)) == 2
            }
        )
        == 200
    )
    high = every.score.quantile(0.95)
    assert (sample.score > high).mean() > 0.15
    assert match("texts.csv", "--top-k", 100, "--sample", 200)[1].equals(sample)

    is_same = sample.left_text.map(TOPIC) == sample.right_text.map(TOPIC)
    sample.assign(label=np.where(is_same, "alike", "other")).to_csv("out.csv", index=False)
    assert "is not just an earlier output" in match("texts.csv", "--sample", 5, code=2)
    train(
        Path("out.csv").rename("labelled.csv"),
        "--pair",
        "left_text",
        "right_text",
        heads=(*FAST_HEADS, "--set", "tasks.label.heads=linear"),
    )
    _, out = match("texts.csv", "--model", "model", "--top-k", 60, "--threshold", 0.5)
    command("score", "model", "out.csv", "--out", "scored.csv")
    np.testing.assert_allclose(out.score, pd.read_csv("scored.csv").proba_alike, atol=1e-5)
    assert (out.groupby("left_id").score.diff().dropna() <= 0).all()
    assert (out.left_text.map(TOPIC) == out.right_text.map(TOPIC)).mean() > 0.95


def test_a_model_of_numbers_scores_on_its_own_scale(match):
    _, out = match(
        texts_file(list(TOPIC)[:20]), "--model", ROOT / "tests/stored/format-1/pair-model", "--top-k", 2
    )
    loaded = embedpipe.load(ROOT / "tests/stored/format-1/pair-model")
    np.testing.assert_allclose(
        out.score, loaded.predict(out[["left_text", "right_text"]].to_numpy()).prediction, atol=1e-4
    )


@pytest.mark.slow
def test_past_the_limit_an_index_finds_nearly_the_same_and_says_how_nearly(match, monkeypatch):
    _, exact = match(texts_file([text for text, _ in labelled_rows(1500)]))
    monkeypatch.setattr(search, "_MAX_EXACT_PAIRS", 100)
    monkeypatch.setattr(search, "_MIN_TEXTS_FOR_INDEX", 10)
    result, indexed = match("texts.csv")
    measured = recall(
        *(each.score.to_numpy().reshape(-1, 10) + shift for each, shift in ((indexed, 1e-5), (exact, 0)))
    )
    assert measured >= 0.95
    assert result["recall"] == pytest.approx(measured, abs=0.02)
    assert (indexed.left_id != indexed.right_id).all()
    monkeypatch.setattr(errors, "find_spec", lambda package: None)
    assert 'pip install "embedpipe[index]"' in match("texts.csv", code=2)


def test_a_threshold_that_nothing_reaches_is_told_with_the_best_score(match, encoder):
    _, out = match(texts_file(["herd hoof", "cider pie"]))
    options = "--text", "text", "--encoder", encoder, "--threshold", 1, "--out", "out.csv"
    assert f"The best score is {out.score.max():g}." in printed("match", "texts.csv", *options).stderr


def test_recall_counts_a_tie_and_not_a_miss():
    assert recall(np.array([[0.9, 0.5], [0.9, 0.1]]), np.array([[0.9, 0.5], [0.9, 0.8]])) == 0.75


def test_frames_give_what_files_give_with_ids_of_their_own_type(match, encoder):
    frame = pd.DataFrame({"key": range(500, 620), "text": list(TOPIC)}, index=range(120, 0, -1))
    frame.to_csv("texts.csv", index=False)
    match("texts.csv", "--id", "key", "--threshold", 0.8)
    found = embedpipe.match(frame, text="text", id="key", threshold=0.8, encoder=encoder)
    pd.testing.assert_frame_equal(found, pd.read_csv("out.csv", dtype={"group": "Int64"}))
    lists = embedpipe.match(list(TOPIC)[:3], frame.text, top_k=1, encoder=encoder)
    assert lists[["left_id", "right_id", "score"]].to_numpy().tolist() == [[1, 1, 1], [2, 2, 1], [3, 3, 1]]
    records = frame[:3].to_dict("records")
    found = embedpipe.match(records, list(TOPIC), text=frame.columns[1:], id="key", top_k=1, encoder=encoder)
    assert found[["left_id", "right_id"]].to_numpy().tolist() == [[500, 1], [501, 2], [502, 3]]
    with pytest.raises(embedpipe.InputError, match="is one text"):
        embedpipe.match("texts.csv", encoder=encoder)


def test_a_long_text_is_read_past_a_preamble_that_fills_the_first_window(match, encoder):
    preamble = " ".join(random.Random(0).choices(FILLERS, k=330))
    articles = [f"{preamble} {' '.join(words * 100)}" for words in TOPICS.values()]
    file = texts_file(texts := [*articles, *list(TOPIC)[:8]])

    def scores(found):
        return found[found.left_text.isin(articles) & found.right_text.isin(articles)].score

    command("encode", file, "--text", "text", "--encoder", encoder, "--out", "vectors.parquet")
    np.testing.assert_array_equal(*embeddings("vectors.parquet")[:2])
    cut = scores(match(file, "--set", "windows=1")[1])
    result, found = match(file)
    assert (result["encoded"], codes(result)) == (3, set())  # the short texts share the cache of `encode`
    assert scores(found).max() < cut.min() - 0.01
    assert list(scores(embedpipe.match(texts, encoder=encoder))) == list(scores(found))


def test_a_text_that_a_spreadsheet_would_run_is_escaped_and_repeated_ids_are_named(match):
    file = write_csv("texts.csv", ["key", "text"], [["a", "=pie"], ["a", "=pies"]])
    assert codes(match(file, "--id", "key")[0]) == {"repeated_ids"}
    assert read_csv("out.csv")[0]["left_text"] == "'=pie"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--threshold", 80), "no score can reach"),
        (("--threshold", "nan"), "no score can reach"),
        (("--top-k", 5000), "from 1 to 1,000"),
        (("--id", "ky"), "Did you mean 'key'"),
        (("--right-id", "key"), "need a second file"),
        (("--model", ROOT / "tests/stored/format-1/model"), "reads single texts"),
        (("empty.csv",), "empty.csv has no text"),
    ],
)
def test_a_mistake_is_a_message(match, options, message):
    texts_file([""], "empty.csv")
    assert message in match(texts_file(TOPIC), *options, code=2)
    assert not Path("out.csv").exists()
