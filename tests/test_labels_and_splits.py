import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes, labelled_rows, printed, write_csv

from embedpipe.tables.splits import hold_out_by_hash, hold_out_latest, in_rare_class, text_key


@pytest.fixture
def preview(train):
    def run(header, rows, *options, code=0):
        result = train(write_csv("data.csv", header, rows), "--dry-run", *options, code=code)
        return result if code else {**next(iter(result["tasks"].values())), "codes": codes(result)}

    return run


def with_labels(labels, copies=10):
    return [[f"text {copy} {index}", label] for copy in range(copies) for index, label in enumerate(labels)]


def sizes(task):
    return {label: sum(rows.values()) for label, rows in task["labels"].items()}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Spam", "spam ", " spam", "ham"], {"ham": 10, "spam": 30}),
        (["1", "1.0", "1,0", "0.00"], {"0": 10, "1": 30}),
        (["null", "NA", "None", "nan"], {"NA": 10, "nan": 10, "None": 10, "null": 10}),
        (["2", "10", "007", "7"], {"2": 10, "007": 10, "7": 10, "10": 10}),
        (["caf\u00e9", "caf\u00e9", "cafe\u0301", "tea"], {"caf\u00e9": 30, "tea": 10}),
    ],
)
def test_spellings_of_one_label_are_one_class(preview, labels, expected):
    assert list(sizes(preview(["text", "label"], with_labels(labels))).items()) == list(expected.items())


@pytest.mark.parametrize("form", ["${:,}.50", "{},5 €", "{}.5%"])
def test_amounts_with_a_unit_are_not_made_a_class_each(preview, form):
    rows = with_labels([form.format(50 * n) for n in range(30)], copies=1)
    assert "--kind regress" in preview(["text", "label"], rows, code=2)
    task = preview(["text", "label"], rows, "--kind", "regress", "--set", "tasks.label.valid_share=0")
    assert task["range"] == [0.5, 1450.5]


def held_out(units, classes, share, salt):
    is_kept = np.zeros(len(units), bool) if classes is None else in_rare_class(units, classes)
    return hold_out_by_hash(units, classes, share, salt, is_kept)


rows_with_classes = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5)), min_size=1, max_size=120)


@given(rows_with_classes, st.floats(0.05, 0.9), st.randoms())
def test_a_split_keeps_units_whole_and_classes_trainable_in_any_order(rows, share, rng):
    def split(rows):
        units, classes = zip(*rows, strict=True)
        return held_out(list(map(str, units)), np.array(classes), share, "salt")

    held, classes = split(rows), np.array([label for _, label in rows])
    sides = {(unit, side) for (unit, _), side in zip(rows, held, strict=True)}
    assert len(sides) == len({unit for unit, _ in rows})
    assert set(classes[~held]) == set(classes)
    assert not held[np.bincount(classes)[classes] < 5].any()
    shuffled = rng.sample(rows, len(rows))
    assert {(unit, side) for (unit, _), side in zip(shuffled, split(shuffled), strict=True)} == sides


@given(st.integers(100, 400), st.integers(1, 400), st.integers())
def test_a_row_keeps_its_side_when_the_file_grows(before, added, seed):
    units, classes = list(map(str, range(before + added))), np.arange(before + added) % 3
    grown = held_out(units, classes, 0.2, str(seed))
    assert (held_out(units[:before], classes[:before], 0.2, str(seed)) == grown[:before]).all()


def test_the_share_is_met_and_the_seed_moves_it():
    first, second = (held_out(list(map(str, range(5000))), None, 0.2, salt) for salt in "ab")
    assert first.mean() == pytest.approx(0.2, abs=0.02)
    assert (first & second).mean() == pytest.approx(0.04, abs=0.02)


def test_repeats_and_swapped_pairs_are_one_unit():
    assert text_key(["Hello  World", "b"]) == text_key(["B", "hello world"]) != text_key(["hello", "world b"])


@given(st.lists(st.integers(0, 20), min_size=2).filter(lambda times: len(set(times)) > 1))
def test_a_time_split_never_trains_on_the_future(times):
    held = hold_out_latest(times := np.array(times, float), 0.2)
    assert times[~held].max() < times[held].min()


def test_group_keeps_a_customer_on_one_side(preview):
    rows = [
        [text, label, f"customer {index // 30}"] for index, (text, label) in enumerate(labelled_rows(600))
    ]
    valid = preview(["text", "label", "who"], rows, "--group", "who")["rows"]["valid"]
    assert valid and valid % 30 == 0


def test_time_measures_on_the_latest_rows(preview):
    rows = [
        [text, "old" if day % 2 and day <= 20 else "new", f"{day}/03/2024"]
        for day, text in enumerate("abcdefghijklmnopqrstuvwxy", 1)
    ]
    task = preview(["text", "label", "day"], rows[::-1], "--time", "day")
    assert task["labels"] == {"new": {"train": 10, "valid": 5}, "old": {"train": 10, "valid": 0}}


def test_split_seed_moves_the_split_and_seed_does_not(preview):
    def split(*options):
        return preview(["text", "label"], labelled_rows(300), *options)["labels"]

    assert split() == split("--seed", "5") != split("--set", "split_seed=5")


def test_where_and_relabel_choose_the_rows(preview):
    rows = [
        [*row, language]
        for row in with_labels(["a", "b", "<=50K", "junk"])
        for language in ("en", "DE ", "fr")
    ]
    options = "--where lang=en --where lang=de --relabel B=a --relabel <=50K=low --relabel junk="
    task = preview(["text", "label", "lang"], rows, *options.split())
    assert sizes(task) == {"a": 40, "low": 20}
    assert task["rows"]["skipped"] == 0


def test_rows_without_text_or_label_are_skipped_and_counted(preview):
    task = preview(["text", "label"], [*with_labels("ab"), ["  ", "a"], ["words", " "], ["text", "label"]])
    assert task["rows"]["skipped"] == 3
    assert sizes(task) == {"a": 10, "b": 10}
    assert "skipped_rows" in task["codes"]


def test_repeated_text_joins_fields_in_order(preview):
    rows = [["body", "", "a"], ["body", " subject", "b"]]
    task = preview(["body", "subject", "label"], rows, "--text", "subject", "--text", "body")
    assert [row["texts"] for row in task["first_rows"]] == [["body"], ["subject body"]]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("aA", [], "only one class"),
        ("11", ["--kind", "regress"], "every training row has the value 1"),
        ("1x", ["--kind", "regress"], "data row 2: 'x' is not a number"),
        ("ab", ["--where", "label=c"], "'label' holds 'a', 'b'"),
        ("ab", ["--relabel", "aa=b"], "Did you mean 'a'"),
        ("ab", ["--relabel", "a"], "has no = sign"),
        ("ab", ["--label", "text"], "both a text and the label"),
        ([f"class {number}" for number in range(2001)], [], "limit is 2,000 classes"),
    ],
)
def test_unusable_labels_get_one_message(preview, labels, options, message):
    assert message in preview(["text", "label"], with_labels(labels, copies=2), *options, code=2)


def test_dry_run_shows_the_plan_and_writes_nothing(data, encoder, tmp_path):
    shown = printed(
        "train", data, "--text", "text", "--label", "label", "--encoder", encoder, "--dry-run"
    ).stdout
    for expected in "comma-separated text, 150 rows", "mango", "classify", "would run":
        assert expected in shown
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
