"""The embedding cache never returns a wrong vector, and its commands maintain it."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes, embeddings, embedpipe, flip_bit, labelled_rows, make_encoder, printed, write_csv

from embedpipe.cache import upkeep
from embedpipe.cache.parts import Entries, keys_of
from embedpipe.cache.vectors import VectorCache
from embedpipe.reporting import Reporter


def entries_for(numbers):
    numbers = np.array(numbers, np.int64)
    vectors = (numbers[:, None] + np.arange(4) / 7).astype(np.float32)
    return Entries(keys_of(list(map(str, numbers))), vectors, numbers % 3 == 0)


def hits(cache, numbers):
    """Return the numbers that the cache has, and check that their vectors are right."""
    expected = entries_for(numbers)
    entries, found = cache.get(expected.keys)
    assert (entries.vectors[found] == expected.vectors[found]).all()
    assert (entries.is_truncated[found] == expected.is_truncated[found]).all()
    return set(np.array(numbers)[found].tolist())


def parts():
    return sorted(Path("artifacts/cache").glob("*/*.parquet"))


@pytest.fixture
def encode(encoder):
    def run(rows, *options):
        write_csv("in.csv", ["text", "label"], rows)
        return embedpipe(
            "encode", "in.csv", "--text", "text", "--encoder", encoder, "--out", "out.parquet", *options
        )

    return run


spans = st.builds(lambda start, size: range(start, start + size), st.integers(0, 300), st.integers(0, 150))


@given(st.lists(spans | st.sampled_from(["reopen", "compact"]), max_size=8), st.randoms())
def test_the_cache_returns_what_was_put_and_nothing_else(steps, rng):
    with tempfile.TemporaryDirectory() as root:
        cache = VectorCache(Path(root, "e"), 4, Reporter())
        stored = set()
        for step in steps:
            if step == "compact":
                upkeep.compact(Path(root), False, Reporter())
            if isinstance(step, str):
                cache = VectorCache(Path(root, "e"), 4, Reporter())
            else:
                cache.put(entries_for(step))
                stored |= set(step)
            queried = rng.sample(range(450), 200)
            assert hits(cache, queried) == stored & set(queried)


def test_a_pair_is_not_the_text_of_its_halves():
    assert len({key.tobytes() for key in keys_of(["ab", ("a", "b"), ("ab", ""), ("b", "a")])}) == 4


def test_no_flipped_bit_or_truncated_file_gives_a_wrong_vector(tmp_path):
    VectorCache(tmp_path / "whole", 4, Reporter()).put(entries_for(range(100)))
    (part,) = (tmp_path / "whole").iterdir()
    whole = part.read_bytes()
    noticed = 0
    flips = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(0, len(whole), 3)
    ]
    for content in flips + [whole[:end] for end in range(0, len(whole), 97)]:
        part.write_bytes(content)
        reporter = Reporter()
        hits(VectorCache(part.parent, 4, reporter), range(100))
        noticed += bool(reporter.warnings)
    assert noticed > 0.8 * len(flips)


def test_a_vector_that_is_not_finite_is_never_stored(tmp_path):
    entries = entries_for([1])
    entries.vectors[0, 0] = np.inf
    with pytest.raises(ValueError, match="not finite"):
        VectorCache(tmp_path, 4, Reporter()).put(entries)


def test_cold_and_warm_vectors_are_the_same(encode):
    rows = labelled_rows(50)
    assert encode(rows * 3)["encoded"] == 50
    cold = embeddings("out.parquet")[:50]
    assert encode(rows[::-1])["encoded"] == 0
    assert (embeddings("out.parquet")[::-1] == cold).all()


@pytest.mark.parametrize("change", ["max_length=64", "pooling=cls", "prefix=query: ", "precision=bf16"])
def test_a_change_of_one_setting_misses_the_cache(encode, change):
    rows = labelled_rows(10)
    counts = [encode(rows, "--precision", "fp32", *more)["encoded"] for more in ([], ["--set", change], [])]
    assert counts == [10, 10, 0]


def test_the_weights_decide_a_hit_and_their_location_does_not(encode, encoder, tmp_path):
    rows = labelled_rows(10)
    copy = shutil.copytree(encoder, tmp_path / "copy")
    assert [encode(rows)["encoded"], encode(rows, "--encoder", copy)["encoded"]] == [10, 0]
    shutil.copyfile(
        make_encoder(tmp_path / "other", seed=1) / "model.safetensors", copy / "model.safetensors"
    )
    assert encode(rows, "--encoder", copy)["encoded"] == 10


def test_no_cache_leaves_no_artifacts(encode, train, data):
    assert [encode(labelled_rows(10), "--no-cache")["encoded"] for _ in range(2)] == [10, 10]
    train(data, "--no-cache")
    assert not Path("artifacts").exists()


@pytest.mark.parametrize("damage", [flip_bit, lambda path: os.truncate(path, path.stat().st_size - 9)])
def test_a_damaged_part_is_set_aside_and_encoded_again(encode, damage):
    rows = labelled_rows(60)
    encode(rows[:40])
    encode(rows)
    expected = embeddings("out.parquet")
    damage(parts()[0])
    result = encode(rows)
    assert (result["encoded"], codes(result)) == (40, {"cache_damaged"})
    assert (embeddings("out.parquet") == expected).all()
    assert (encode(rows)["encoded"], embedpipe("cache", "prune")["removed"]) == (0, 1)


def test_info_verify_and_compact(encode):
    rows = labelled_rows(60)
    for end in 20, 40, 60:
        encode(rows[:end])
    assert "60 vectors" in printed("cache", "info").stdout
    assert embedpipe("cache", "verify")["damaged"] == []
    flip_bit(parts()[1])
    assert "cache_damaged" in embedpipe("cache", "verify", "--dry-run", "--fail-on", "cache_damaged", code=3)
    assert embedpipe("cache", "compact", "--dry-run")["parts_before"] == len(parts()) == 3
    assert len(embedpipe("cache", "verify")["damaged"]) == 1
    embedpipe("cache", "compact")
    info = embedpipe("cache", "info")
    assert (info["rows"], info["parts"], encode(rows)["encoded"]) == (40, 1, 20)


def test_prune_goes_by_last_use(encode):
    rows = labelled_rows(60)
    for start in 0, 20, 40:
        encode(rows[start : start + 20])
    for days, part in zip((50, 40, 10), parts(), strict=True):
        os.utime(part, (time.time() - days * 86400,) * 2)
    encode(rows[:20])
    oldest_but_used, _, recent = parts()
    assert embedpipe("cache", "prune", "--max-size", "0", "--dry-run")["removed"] == len(parts()) == 3
    embedpipe("cache", "prune", "--older-than", "30d")
    assert parts() == [oldest_but_used, recent]
    embedpipe("cache", "prune", "--max-size", f"{recent.stat().st_size * 1.5 / 1000:.1f}kB")
    assert parts() == [oldest_but_used]
    assert "with a unit" in embedpipe("cache", "prune", "--older-than", "30", code=2)


def test_a_job_goes_on_when_its_parts_are_pruned(tmp_path):
    reporter = Reporter()
    cache = VectorCache(tmp_path / "e", 4, reporter)
    cache.put(entries_for(range(10)))
    upkeep.prune(tmp_path, None, 0, dry_run=False)
    cache.put(entries_for(range(5, 15)))
    assert hits(cache, range(20)) == set(range(5, 15))
    assert not reporter.warnings
