"""Linking by fields: weights, the threshold, partners and groups. The people are made up."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from people import FIELDS, FLAGS, f1, links_of, made_up_people, retyped, two_tables
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logit
from support import codes, printed, read_csv, shared
from support import embedpipe as command

import embedpipe
from embedpipe.matching import assignment
from embedpipe.matching.candidates import Candidates
from embedpipe.matching.competition import Competition
from embedpipe.matching.threshold import best_threshold


@pytest.fixture
def match(encoder):
    def run(*arguments, code=0):
        options = "--text", "name", "--id", "key", "--encoder", encoder, "--out", "out.csv"
        result = command("match", *arguments, *options, code=code)
        return result if code else (result, pd.read_csv("out.csv"))

    return run


def save(*tables):
    for name, table in zip(("left.csv", "right.csv"), tables, strict=False):
        table.to_csv(name, index=False)
    return ["left.csv", "right.csv"][: len(tables)]


@pytest.mark.parametrize("common", [180, 20])
@pytest.mark.parametrize("one_to_one", [False, True])
def test_auto_finds_the_links_whether_most_rows_have_a_partner_or_few(link, common, one_to_one):
    tables, truth = two_tables(200, common)
    found = link(*tables, threshold="auto", one_to_one=one_to_one)
    assert f1(links_of(found), truth) > 0.95
    assert found.attrs["warnings"] == []
    again = link(*tables, threshold=found.attrs["threshold"], one_to_one=one_to_one)
    pd.testing.assert_frame_equal(again, found)
    by_names = link(*tables, field=None, threshold="auto", one_to_one=one_to_one)
    assert f1(links_of(by_names), truth) < f1(links_of(found), truth)


def test_tables_with_nobody_in_common_give_no_link(link):
    assert link(*two_tables(200, 0)[0], threshold="auto").empty


@pytest.mark.parametrize("duplicates", [0, 15])
def test_neighbours_who_share_a_postcode_and_so_a_city_are_no_matches(link, duplicates):
    people = made_up_people(1500)
    rows = pd.concat([people, retyped(people[:duplicates], 1, noise=0.05)])
    district = rows.index % 150
    rows = rows.assign(zip=district + 10_000, city=people.city.unique()[district % 6])
    found = links_of(link(rows, field=[*FIELDS, "zip:code"], threshold="auto"))
    assert found >= {(key, f"{key}-1") for key in people.key[:duplicates]}
    assert len(found) <= 2 * (duplicates + 2)  # two neighbours may have the same name


@pytest.mark.parametrize("duplicates", [0, 100])
def test_relatives_who_share_a_phone_are_no_matches(link, duplicates):
    people, others = made_up_people(300), made_up_people(60, seed=1)
    names = others.name.str.split().str[0] + " " + people.name[:60].str.split().str[1]
    relatives = people[:60].assign(key=others.key + "r", name=names, born=others.born)
    rows = pd.concat([people, relatives, retyped(people[300 - duplicates :], 1, noise=0.05)])
    groups = link(rows, groups=True).set_index("key")
    assert (groups.group_size[relatives.key] > 1).sum() <= 3
    assert (groups.group_size[people.key[200:]] == 2).sum() >= 0.97 * duplicates


def test_namesakes_whose_user_names_repeat_the_name_are_no_matches(link):
    tables, _ = two_tables(1000, 0, noise=0)
    numbers = np.random.default_rng(0).integers(1000, size=(2, 1000)).astype(str)
    tables = [
        table.assign(user=table.name.str.replace(" ", ".") + own)
        for table, own in zip(tables, numbers, strict=True)
    ]
    assert len(link(*tables, field=["user", "phone"], one_to_one=True, threshold="auto")) <= 3


def test_a_field_that_says_nothing_gets_no_weight_and_does_no_harm(link):
    tables, truth = two_tables(200, 150)
    random = np.random.default_rng(0)
    tables = [table.assign(ticket=random.integers(10**6, 10**7, 200)) for table in tables]
    found = link(*tables, field=[*FIELDS, "ticket"], threshold="auto")
    assert f1(links_of(found), truth) > 0.97
    assert found.attrs["weights"]["ticket"]["different"] > -0.5


def test_many_rows_may_have_the_same_partner(link):
    people = made_up_people(60)
    orders = pd.concat([retyped(people, seed) for seed in range(4)], ignore_index=True)
    found = link(orders, people, id=None, threshold="auto")
    assert f1(links_of(found), {(row + 1, row % 60 + 1) for row in range(240)}) > 0.97


def test_the_command_prints_its_weights_and_says_why_each_pair_matches(match, link, encoder):
    (left, right), _ = two_tables(100, 80)
    files = save(left, right.rename(columns={"phone": "Tel"}))
    options = "--field", "Phone=tel", "--field", "born", "--threshold", "auto", "--no-escape-formulas"
    result, out = match(*files, *options)
    assert list(out)[6:] == [
        "left_phone", "right_phone", "left_born", "right_born", "text_similarity",
        "phone_similarity", "phone_weight", "born_similarity", "born_weight",
    ]  # fmt: skip
    assert [summary["kind"] for summary in result["weights"].values()] == ["code", "date"]
    assert result["weights"]["phone"]["equal"] > 0 > result["weights"]["phone"]["different"]
    assert out.score.min() >= result["threshold"]
    has_gap = out.left_phone.isna() | out.right_phone.isna()
    assert has_gap.any()
    assert out.phone_similarity.isna().equals(has_gap)
    assert (out.phone_weight[has_gap] == 0).all()
    pd.testing.assert_frame_equal(
        link(left, right, field=["phone", "born"], threshold="auto").replace("", np.nan),
        out,
        check_dtype=False,
    )

    lines = printed(
        "match", *files, *options, "--text", "name", "--encoder", encoder, "--out", "out.csv"
    ).stdout
    assert f"phone (code): equal {result['weights']['phone']['equal']:+.1f}" in lines
    assert f"Chose the threshold {result['threshold']}" in lines


def test_a_gap_lies_between_agreement_and_disagreement_and_a_rare_value_weighs_more(link):
    (left, right), _ = two_tables(100, 80)
    left.loc[:50, "city"] = right.loc[:50, "city"] = "Bigtown"
    found = link(left, right, top_k=100)
    equal = found[found.city_similarity == 1]
    assert 0 <= equal.city_weight[equal.left_city == "Bigtown"].max() < 1.5
    assert equal.city_weight[equal.left_city != "Bigtown"].min() > 2.5

    phone = left.phone[0]
    twins = left.iloc[[0, 0, 0]].assign(key=["same", "gap", "other"], phone=[phone, "", "(700) 123-9876"])
    found = link(left, pd.concat([right, twins]), field="phone").query("left_id == @left.key[0]")
    assert [key for key in found.right_id if key in set(twins.key)] == ["same", "gap", "other"]


def test_a_rare_shared_value_finds_a_row_whose_text_is_another_or_none(link):
    (left, right), truth = two_tables(100, 100, noise=0)
    right.loc[0, "name"], right.loc[1, "name"] = "Completely Different", ""
    found = link(left, right, threshold="auto")
    assert links_of(found) == truth
    assert found.attrs["warnings"] == []


def test_a_name_that_many_share_is_linked_by_a_field_that_many_share_too(link):
    towns = [f"{start}{end}" for start in ("Kalo", "Miru", "Tesa", "Vono", "Pilu") for end in "bdfghk"]
    namesakes = made_up_people(30).assign(name="Kalo Miru", city=towns)
    others = made_up_people(450, seed=5).assign(city=towns * 15, key="other")
    found = link(namesakes, pd.concat([others, namesakes]), field="city", top_k=1)
    assert list(found.left_id) == list(found.right_id)


@pytest.mark.parametrize(
    ("column", "placeholder"),
    [("phone", "n/a"), ("phone", "0000"), ("born", "1900-01-01"), ("phone", "555-555-0100"), ("name", "N/A")],
)
def test_a_placeholder_makes_no_group(link, column, placeholder):
    people = made_up_people(200)
    people.loc[:80, column] = placeholder
    assert link(people, groups=True).group_size.max() <= 2
    if column == "name":
        by_names = link(people, field=None, threshold=1, groups=True)
        assert (by_names.group_size[:81] == 1).all()
    else:
        found = link(people)
        assert (found[f"{column}_weight"][found[f"left_{column}"] == placeholder] == 0).all()


def test_the_groups_of_one_file_have_every_row_once_and_in_order(match):
    people = made_up_people(80)
    rows = pd.concat([people, retyped(people[:30], 1), retyped(people[:10], 2), people[:3]]).sample(
        frac=1, random_state=0
    )
    rows = rows.assign(person=rows.index, key=range(len(rows)), note="=1+1").reset_index(drop=True)
    rows.loc[len(rows)] = dict.fromkeys(rows, "") | {"key": 999, "person": -1}
    result, out = match(*save(rows), *FLAGS, "--groups", "groups.csv")
    groups = pd.read_csv("groups.csv")
    assert list(groups) == [*rows, "group", "group_size"]
    assert list(groups.key) == list(rows.key)
    assert read_csv("groups.csv")[0]["note"] == "'=1+1"
    assert list(groups.group) == list(pd.factorize(groups.group)[0] + 1)
    assert groups.group_size.equals(groups.group.map(groups.group.value_counts()))
    assert result["groups"] == groups.group[groups.group_size > 1].nunique()

    def pairs(column):
        return {pair for _, keys in groups.key.groupby(groups[column]) for pair in combinations(keys, 2)}

    assert f1(pairs("group"), pairs("person")) > 0.95
    grouped = out.dropna(subset="group")
    assert list(grouped.group) == list(grouped.right_id.map(groups.set_index("key").group))
    assert match("left.csv", *FLAGS, "--groups", "groups.csv")[0]["groups"] == result["groups"]


@pytest.mark.parametrize("options", [[], ["--one-to-one"]])
def test_the_groups_of_two_files_have_the_rows_and_columns_of_both(match, link, options):
    (left, right), truth = two_tables(50, 30)
    right = right.assign(shop="theirs")
    match(*save(left, right), *FLAGS, *options, "--groups", "groups.parquet")
    groups = pd.read_parquet("groups.parquet")
    assert list(groups) == [*left, "shop", "group", "group_size"]
    assert list(groups.key) == [*left.key, *right.key]
    assert list(groups.shop.notna()) == [False] * 50 + [True] * 50
    assert {tuple(keys) for _, keys in groups.key.groupby(groups.group) if len(keys) > 1} == truth
    assert list(link(left, right, groups=True, one_to_one=bool(options)).group) == list(groups.group)
    link(left, right, groups="frames.csv", one_to_one=bool(options))
    assert list(pd.read_csv("frames.csv").group) == list(groups.group)


def test_the_groups_of_two_frames_keep_long_integers_and_join_columns_as_files_do(link):
    left = pd.DataFrame([["red kettle", 2**53 + 1, "a", "b"]], columns=["Name", "serial", "x", "x"])
    groups = link(left, pd.DataFrame({"name": ["red kettle"]}), field=None, id=None, groups=True)
    assert list(groups) == ["Name", "serial", "x", "x", "group", "group_size"]
    assert (groups.serial[0], list(groups.Name)) == (2**53 + 1, ["red kettle"] * 2)


def test_groups_replace_no_file_of_the_user(match):
    files = save(*two_tables(10, 5)[0])
    Path("notes.csv").write_text("a,b\n1,2\n")
    assert "--groups notes.csv exists" in match(*files, "--groups", "notes.csv", code=2)
    assert "--groups right.csv is the input file" in match(*files, "--groups", "right.csv", code=2)
    assert "are both out.csv" in match(*files, "--groups", "out.csv", code=2)


@pytest.mark.parametrize("field", [None, FIELDS])
def test_copies_pair_off_one_to_one(link, field):
    people = made_up_people(3)
    left, right = people.iloc[[0] * 40 + [1] * 2 + [2]], people.iloc[[0] * 35 + [1] * 5]
    found = link(left, right, id=None, field=field, one_to_one=True, threshold=0.9)
    assert (len(found), found.left_id.nunique(), found.right_id.nunique()) == (37, 37, 37)
    within = link(left, id=None, field=field, one_to_one=True, threshold=0.9)
    assert links_of(within) == {(right, left) for left, right in links_of(within)}
    assert (len(within), within.left_id.nunique()) == (42, 42)


def test_one_to_one_reaches_past_top_k_for_a_second_choice(link):
    left = pd.DataFrame({"name": ["red kettle kx100 steel", "red kettle kx100"]})
    right = pd.DataFrame({"name": ["red kettle kx100", "kettle kx100 of steel, boxed"]})
    options = {"id": None, "field": None, "top_k": 1}
    assert list(link(left, right, **options).right_id) == [1, 1]
    assert list(link(left, right, one_to_one=True, **options).right_id) == [2, 1]


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_tiny_table_is_linked_by_the_usual_weights(link, rows):
    people = made_up_people(rows + 1)
    assert links_of(link(people[:-1], people, threshold="auto")) == {(key, key) for key in people.key[:-1]}
    assert link(people[:-1], people[-1:], threshold="auto").empty
    assert list(link(people[:-1], groups=True).group_size) == [1] * rows


@given(st.integers(0, 10_000), st.sampled_from([3, 2000]))
def test_the_assignment_has_the_highest_expected_number_of_matches(seed, pairs_per_call):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 12, 2)
    probabilities = random.choice([0.05, 0.5, random.uniform(0.02, 0.99), 0.9], shape)
    probabilities *= random.random(shape) < 0.25
    lefts, rights = np.nonzero(probabilities)
    options = Candidates(lefts, rights, probabilities[lefts, rights], logit(probabilities[lefts, rights]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "_PAIRS_PER_CALL", pairs_per_call)
        chosen = assignment.assign(options, options.take(slice(0)), *shape)
    assert len(set(chosen.lefts)) == len(set(chosen.rights)) == len(chosen)
    best = probabilities[linear_sum_assignment(probabilities, maximize=True)].sum()
    assert chosen.scores.sum() == pytest.approx(best, abs=1e-4)


def test_a_part_too_large_for_the_solver_is_still_assigned(monkeypatch):
    monkeypatch.setattr(assignment, "_MAX_PART_ROWS", 10)
    lefts, rights = np.repeat(np.arange(100), 2), np.arange(1, 201) // 2
    scores = np.tile([0.9, 0.2], 100)
    options = Candidates(lefts, rights, scores, logit(scores))
    assert list(assignment.assign(options, options.take(slice(0)), 100, 101).rights) == list(range(100))


def test_two_equal_rivals_share_the_probability_if_rows_have_one_partner():
    lefts, rights = np.array([*range(30), 0]), np.arange(30, 61)
    competition = Competition(lefts, rights, [slice(0, 30), slice(30, 61)], is_one_to_one=True)
    log_odds = np.array([-2.0, *[3.0] * 29, -2.0])
    for _ in range(3):
        probabilities = expit(competition(log_odds, 20))
    assert probabilities[0] == pytest.approx(probabilities[-1])
    assert 0.4 < probabilities[0] < 0.55
    assert probabilities[1:-1].min() > 0.99


@given(st.lists(st.tuples(st.integers(0, 50), st.floats(0.34, 1)), min_size=1, max_size=30))
def test_the_threshold_has_the_highest_expected_f1(pairs):
    scores, probabilities = np.array(pairs).T / [[50], [1]]

    def expected_f1(threshold):
        is_kept = scores >= threshold
        return 2 * probabilities[is_kept].sum() / (is_kept.sum() + probabilities.sum())

    assert expected_f1(best_threshold(scores, probabilities)) == pytest.approx(max(map(expected_f1, scores)))


@pytest.mark.parametrize(
    ("cell", "cause"), [("", "is empty"), ("n/a", "is empty"), ("Acme", "the same value")]
)
def test_an_empty_or_constant_field_is_named_and_changes_no_score(match, cell, cause):
    files = save(*(table.assign(firm=cell) for table in two_tables(30, 20)[0]))
    _, without = match(*files, *FLAGS)
    result, out = match(*files, *FLAGS, "--field", "firm")
    assert codes(result) == {"unused_field"}
    assert "'firm'" in result["warnings"][0]["message"]
    assert cause in result["warnings"][0]["message"]
    assert out.score.equals(without.score)


def test_an_ambiguous_date_asks_for_its_order(match):
    people = made_up_people(2)
    files = save(
        people.assign(born=["1984-02-01", "1990-04-03"]), people.assign(born=["01/02/1984", "03/04/1990"])
    )
    assert "--date-order" in match(*files, "--field", "born", code=2)
    out = match(*files, "--field", "born", "--date-order", "dmy", "--top-k", 1)[1]
    assert list(out.born_similarity) == [1, 1]


def test_a_stated_kind_replaces_the_inferred_one(link):
    people = made_up_people(3).assign(pay=[40959, 31207, 52333])
    raised = people.assign(wage=people.pay + 55)
    assert link(people, raised, field="pay=wage", top_k=1).pay_similarity.max() < 0.9
    assert link(people, raised, field="pay=wage:number", top_k=1).pay_similarity.min() > 0.99


def test_a_field_called_id_keeps_the_column_of_ids(link):
    people = made_up_people(5).rename(columns={"phone": "id"})
    found = link(people, people, field="id", top_k=1)
    assert (list(found.left_id), list(found.left_id_2)) == (list(people.key), list(people["id"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("right.csv", "--field", "phone=fone"), "right.csv has no column 'fone'"),
        (("--field", "phone=city"), "only one table"),
        (("--field", "phone="), "lacks a column's name"),
        (("--threshold", "best"), "or auto"),
        (("--sample", 5, "--groups", "groups.csv"), "one at a time"),
    ],
)
def test_a_mistake_is_a_message(match, options, message):
    save(*two_tables(10, 5)[0])
    assert message in match("left.csv", *options, code=2)
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_abt_buy_is_linked_without_labels():
    abt, buy = (
        pd.read_csv(shared(f"abt_buy/AbtBuy_{shop}.csv")).sample(frac=1, random_state=0)
        for shop in ("Abt", "Buy")
    )
    found = embedpipe.match(
        abt,
        buy,
        text="title",
        field=["description", "price"],
        id="unique_id",
        one_to_one=True,
        threshold="auto",
    )
    assert 2 * (found.left_id == found.right_id).sum() / (len(found) + len(abt)) > 0.95
