"""Linking with labels: samples, people's decisions, and pair models that compare fields."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from people import FIELDS, FLAGS, f1, links_of, made_up_people, retyped, two_tables
from support import FAST_HEADS, codes, printed
from support import embedpipe as command

import embedpipe

PAIR = "--pair", "left_text", "right_text"
LINEAR = *FAST_HEADS, "--set", "tasks.label.heads=linear"


def decisions(*rows):
    return pd.DataFrame(rows, columns=["left_id", "right_id", "label"])


def test_two_rounds_of_sampling_labelling_and_training(encoder, train):
    (left, right), truth = two_tables(150, 100, noise=0.25)
    left.to_csv("left.csv", index=False)
    right.rename(columns={"phone": "tel"}).to_csv("right.csv", index=False)
    match = "match", "left.csv", "right.csv", "--text", "name", "--id", "key", "--encoder", encoder
    match += "--field", "phone=tel", "--field", "born", "--field", "city"

    def label(file):
        sample = pd.read_csv(file, dtype=str)
        pairs = list(zip(sample.left_id, sample.right_id, strict=True))
        sample.assign(label=[int(pair in truth) for pair in pairs]).to_csv(file, index=False)
        return set(pairs)

    hint = printed(*match, "--sample", 80, "--out", "round 1.csv").stdout
    assert f"train 'round 1.csv' {' '.join(PAIR)} --field phone:code --field born:date" in hint
    first = label("round 1.csv")
    train("round 1.csv", *PAIR, *FLAGS, heads=LINEAR)
    command(*match, "--model", "model", "--labelled", "round 1.csv", "--sample", 80, "--out", "2.csv")
    second = label("2.csv")
    assert (len(first), len(second), first & second) == (80, 80, set())

    train("round 1.csv", "2.csv", *PAIR, *FLAGS, "--overwrite", heads=LINEAR)
    labelled = "--labelled", "round 1.csv", "--labelled", "2.csv"
    command(*match, "--model", "model", *labelled, "--one-to-one", "--threshold", "auto", "--out", "out.csv")
    found = links_of(pd.read_csv("out.csv"))
    assert found & (first | second) == truth & (first | second)
    assert f1(found, truth) > 0.97
    assert not any(
        phone.encode() in file.read_bytes() for phone in left.phone for file in Path("model").glob("*.*")
    )


def test_a_model_that_is_sure_overrules_the_weights(link, train):
    """Here a match is the same person in the same city."""
    tables, truth = two_tables(300, 300, noise=0.25)
    pairs = link(*tables, top_k=2)
    is_same = [pair in truth for pair in zip(pairs.left_id, pairs.right_id, strict=True)]
    pairs["label"] = (np.array(is_same) & (pairs.city_similarity == 1)).astype(int)
    pairs.to_csv("pairs.csv", index=False)
    train("pairs.csv", *PAIR, *FLAGS)
    wanted = links_of(pairs[pairs.label == 1])
    assert f1(links_of(link(*tables, threshold="auto")), wanted) < 0.9
    assert f1(links_of(link(*tables, field=None, model="model", threshold="auto")), wanted) > 0.97


def test_a_model_learns_from_a_field_and_scores_a_file_that_writes_it_otherwise(train):
    random = np.random.default_rng(0)
    prices, is_match = random.integers(10, 900, 200) + 0.25, random.random(200) < 0.5
    costs = np.where(is_match, prices, random.permutation(prices))
    names = made_up_people(200).name
    pairs = pd.DataFrame(
        {"left_text": names, "right_text": names[::-1].array, "price": prices, "cost": costs}
    )
    pairs.assign(label=is_match.astype(int)).to_csv("pairs.csv", index=False)
    result = train("pairs.csv", *PAIR, "--field", "price=cost")
    assert result["tasks"]["label"]["metrics"]["accuracy"] > 0.95
    assert "Column price against cost" in Path(result["report"]).read_text()
    pairs.to_csv("commas.csv", sep=";", decimal=",", index=False)
    command("score", "model", "commas.csv", "--out", "scored.csv")
    assert (pd.read_csv("scored.csv").prediction == is_match).mean() > 0.95
    assert "has no column 'left_size'" in train("pairs.csv", *PAIR, "--field", "size", code=2)
    assert "two sides of a pair" in train("pairs.csv", "--text", "left_text", "--field", "price=cost", code=2)


def test_a_models_extra_columns_come_from_the_table_of_their_side(link, train):
    tables, _ = two_tables(60, 60)
    pairs = link(*tables, top_k=3)
    pairs.assign(label=(pairs.right_city == "Elsewhere").astype(int)).to_csv("pairs.csv", index=False)
    train("pairs.csv", *PAIR, "--extra", "right_city", "--extra", "left_born", heads=LINEAR)
    found = link(*tables, field=None, model="model", top_k=3)
    left, right = (table.set_index("key") for table in tables)
    rows = found.assign(right_city=found.right_id.map(right.city), left_born=found.left_id.map(left.born))
    np.testing.assert_allclose(found.score, embedpipe.load("model").predict(rows).proba_1, atol=1e-5)
    with pytest.raises(embedpipe.InputError, match="other frame has no column 'city'"):
        link(tables[0], tables[1].drop(columns="city"), field=None, model="model")


@pytest.mark.parametrize("field", [None, FIELDS])
@pytest.mark.parametrize("one_to_one", [False, True])
def test_a_decision_holds_against_the_evidence(link, field, one_to_one):
    tables, _ = two_tables(40, 40, noise=0)
    labelled = decisions(["p0", "p0-1", "no"], ["p1", "p2-1", "Yes"], ["p3", "p3-1", ""])
    options = {"field": field, "one_to_one": one_to_one, "labelled": labelled, "threshold": 0.9, "top_k": 1}
    found = link(*tables, **options)
    assert ("p0", "p0-1") not in links_of(found)
    assert {("p1", "p2-1"), ("p3", "p3-1")} <= links_of(found)
    assert list(found.score[found.left_id == "p1"]) == [1]
    group = link(*tables, groups=True, **options).set_index("key").group
    assert (group["p0"] != group["p0-1"], group["p1"] == group["p2-1"]) == (True, True)


def test_rows_that_were_told_apart_share_no_group_through_a_third_or_as_copies(link):
    people = made_up_people(30)
    copies = people[5:6].assign(key="copy")
    rows = pd.concat([people, retyped(people[:1], 1, 0), retyped(people[:1], 2, 0).assign(born=""), copies])
    assert list(link(rows, groups=True).group_size[-3:]) == [3, 3, 2]
    labelled = decisions(["p0-2", "p0-1", 0], ["p5", "copy", 0])
    group = link(rows, groups=True, labelled=labelled).set_index("key").group
    assert group["p0-1"] != group["p0-2"]
    assert group["p0"] in (group["p0-1"], group["p0-2"])
    assert group["p5"] != group["copy"]


def test_labels_follow_their_rows_when_a_table_is_sorted_and_a_sample_is_saved_again(link):
    (left, right), _ = two_tables(40, 30)
    left["name"] = "=" + left.name
    sample = link(left, right, id=None, sample=20).assign(label=[1.0, 0.0] * 10)
    sample.assign(left_text="'" + sample.left_text).to_excel("round.xlsx", index=False)
    keyed = sample.assign(
        left_id=left.key.array[sample.left_id - 1], right_id=right.key.array[sample.right_id - 1]
    )

    left, right = left[::-1], right.sort_values("phone")
    found = link(left, right, id=None, labelled="round.xlsx", threshold=0.5)
    found = set(zip(left.key.array[found.left_id - 1], right.key.array[found.right_id - 1], strict=True))
    assert found & links_of(keyed) == links_of(keyed[keyed.label == 1])

    fewer = link(left[left.key != keyed.left_id[0]], right, id=None, labelled="round.xlsx")
    assert codes(fewer.attrs) == {"skipped_rows"}
    with pytest.raises(embedpipe.InputError, match="has no pair of the rows"):
        link(right, left, id=None, labelled="round.xlsx")


@pytest.mark.parametrize("id", [None, "key"])
def test_a_label_does_not_move_to_a_namesake_of_a_row_that_is_gone(link, id):
    people = made_up_people(4)
    labelled = link(people, people, id=id, top_k=1).assign(label=1)
    namesake = made_up_people(1, seed=1).assign(key="new", name=people.name[3])
    found = link(people, pd.concat([namesake, people[:3]]), id=id, labelled=labelled, threshold=0.9)
    assert (len(found), codes(found.attrs)) == (3, {"skipped_rows"})


def test_labels_part_copies_whichever_side_they_are_on(link):
    def groups(labelled, *tables):
        options = {"text": None, "id": None, "field": None, "threshold": 0.5}
        return list(link(*tables, labelled=decisions(*labelled), groups=True, **options).group)

    assert groups([[1, 1, 1], [2, 1, 0]], ["pie"] * 2, ["pie"]) == [1, 2, 1]
    assert groups([[1, 1, 1], [1, 2, 0]], ["pie"], ["pie"] * 2) == [1, 1, 2]
    assert groups([[1, 2, 1], [3, 4, 1], [1, 3, 0]], ["pie"] * 4) == [1, 1, 2, 2]


def test_auto_keeps_copies_when_they_are_the_only_matches_of_a_model(link, train):
    names = made_up_people(80).name
    rights = names.where(names.index % 2 == 0, names[::-1].array)
    pd.DataFrame({"left_text": names, "right_text": rights, "label": names == rights}).to_csv("pairs.csv")
    train("pairs.csv", *PAIR, heads=LINEAR)
    found = link(
        ["Kalo Miru", "Kalo Miru", "Zeda Vonopi"],
        text=None,
        id=None,
        field=None,
        model="model",
        threshold="auto",
    )
    assert links_of(found) == {(1, 2), (2, 1)}


def test_the_later_label_holds_and_one_to_one_tells_of_a_second_partner(link):
    tables, _ = two_tables(10, 10)
    rounds = [
        decisions(["p0", "p1-1", 1]),
        decisions(["p0", "p1-1", 0], ["p2", "p2-1", 1], ["p2", "p3-1", 1]),
    ]
    found = links_of(link(*tables, labelled=rounds, top_k=1))
    assert found & links_of(rounds[1]) == {("p2", "p2-1"), ("p2", "p3-1")}
    assigned = link(*tables, labelled=rounds, one_to_one=True)
    assert list(assigned.right_id[assigned.left_id == "p2"]) == ["p2-1"]
    assert codes(assigned.attrs) == {"conflicting_labels"}


def test_a_label_that_is_no_decision_is_named_but_still_leaves_its_pair_out_of_a_sample(link):
    people = made_up_people(3)
    graded = decisions(["p1", "p0", "4"])
    with pytest.raises(embedpipe.InputError, match="row 1: '4' is neither yes nor no"):
        link(people, labelled=graded)
    assert links_of(link(people, labelled=graded, sample=9)) == {("p0", "p2"), ("p1", "p2")}
