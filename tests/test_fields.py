"""A field's kind, and the comparison of its cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedpipe.features.field_similarity import FieldSimilarity
from embedpipe.reporting import Reporter
from embedpipe.tables.extras import FieldSide, field_columns
from embedpipe.tables.fields import code_key, infer_field_kind, words_key
from embedpipe.tables.frames import frame_table
from embedpipe.tables.table import Conventions


def similarities(lefts, rights):
    table = frame_table(pd.DataFrame({"left": lefts, "right": rights}), "pairs")
    sides = FieldSide(table, "left", lefts), FieldSide(table, "right", rights)
    left, right = field_columns(*sides, None, Conventions(), Reporter())
    values, indices = np.unique(left.field_values(lefts) + right.field_values(rights), return_inverse=True)
    return FieldSimilarity(left.compared_as, values.tolist())(*np.split(indices, 2)).tolist()


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", ["$44.00", "$1,299.00", "", "$5"]),
        ("number", ["12 kg", "7 kg", "130 kg"]),
        ("number", ["1200", "3500", "4999", "1850"]),
        ("number", ["51.5072", "48.8566", "-33.8688"]),
        ("date", ["2024-03-05", "1999-12-31", "n/a"]),
        ("date", ["5 March 2024", "17 June 1980"]),
        ("code", ["(212) 555-0134", "+44 20 7946 0958", "310/246-1501"]),
        ("code", ["555-0134", "555-0177", "555-0102"]),
        ("code", ["02134", "94107", "10001"]),
        ("code", ["1999.0", "2003.0", "2011.0"]),
        ("code", ["SW1A 1AA", "M1 1AE", "B33 8TH"]),
        ("code", ["SKU-1041", "SKU-2077", "SKU-3"]),
        ("code", ["a.b@example.com", "c@example.org"]),
        ("name", ["12 Main St", "4 Elm Road", "350 Fifth Avenue"]),
        ("name", ["Adobe", "3M", "Hewlett Packard", "Sony"]),
        ("text", ["A red kettle that boils a litre in a minute", "Seven cups and saucers in a box of oak"]),
    ],
)
def test_the_kind_of_a_field(kind, cells):
    assert infer_field_kind(cells, cells[::-1]) == kind
    assert infer_field_kind(["", "n/a"], cells) == kind


@pytest.mark.parametrize(
    ("lefts", "rights"),
    [
        (["$1,299.50", "$5"], ["1.299,50", "5,00"]),
        (["1299", "4512"], ["$1299.00", "$4512.00"]),
        (["2024-03-25", "1984-02-01"], ["25/03/2024", "01/02/1984"]),
        (["2024-03-25", "1984-02-01"], ["20240325", "19840201"]),
        (["(212) 555-0134", "020 7946 0958"], ["+1 212.555.0134", "+44 (0)20 7946 0958"]),
        (["1-212-555-0134", "0049 30 901820"], ["2125550134", "030/901820"]),
        (["1955-04-23", "1975-06-25"], ["04/23/55", "06/25/75"]),
        (["1989-01-20", "2024-03-05"], ["32528", "45356"]),
        (["02134", "94107"], ["2134", "94107"]),
        (["001-23-4567", "987-65-4321"], ["001234567", "987654321"]),
        (["0501234567", "0229876001"], ["٠٥٠١٢٣٤٥٦٧", "٠٢٢٩٨٧٦٠٠١"]),
        (["C++", "C#"], ["c++", "c#"]),
        (["02134", "94107"], ["2134.0", "94107.0"]),
        (["123456789012", "987654321098"], ["1.23456789012e+11", "9.87654321098e+11"]),
        (["kx-tg 1033", "Ann@Example.com"], ["KXTG1033", "ann@example.com"]),
        (["Zoë O'Neil", "STRASSE"], ["zoe o neil", "Straße"]),
    ],
)
def test_one_value_in_two_spellings_is_equal(lefts, rights):
    assert similarities(lefts, rights) == [1, 1]
    assert max(similarities(lefts, rights[::-1])) < 0.7


@pytest.mark.parametrize("gap", ["", "n/a", "N/A", "0000", "000-000-0000", "-", "unknown", "xxx", "#N/A"])
@pytest.mark.parametrize("value", ["555-0134", "Adobe", "$4.50", "2024-03-25"])
def test_a_placeholder_is_a_gap_in_any_kind(gap, value):
    np.testing.assert_array_equal(similarities([value, gap, gap], [value, gap, value]), [1, np.nan, np.nan])


def test_near_values_are_nearer_than_far_ones():
    assert similarities(["100", "100", "0", "-5"], ["80", "400", "3", "5"]) == pytest.approx(
        [0.8, 0.25, 0, 0]
    )
    next_day, swapped, slip, other = similarities(
        ["1984-02-11"] * 4, ["1984-02-12", "1984-11-02", "1934-02-11", "1991-07-23"]
    )
    assert next_day > swapped == slip == pytest.approx(0.8)
    assert other < 0.1
    emails = similarities(["jsmith12@example.com"] * 2, ["jsmith12@exmaple.com", "jsmith13@example.com"])
    assert emails == pytest.approx([0.95, 0], abs=0.01)
    assert similarities(["94107", "555-0134"], ["94107-1234", "555-0134 x27"]) == pytest.approx([0.9, 0.9])
    assert similarities(["Adobe", "Sony"], ["Adobe Systems", "Intuit"]) == pytest.approx([0.9, 0.2], abs=0.01)


def test_a_code_that_a_spreadsheet_rounded_is_a_gap_and_names_keep_their_vowel_signs():
    assert code_key("1.23457E+11") == ""
    assert words_key("राम") != words_key("रोम")
    assert words_key("東京都") == "東 京 都"


@given(
    st.sampled_from(["code", "name", "text"]), st.lists(st.text("ab 1", min_size=1), min_size=2, unique=True)
)
def test_similarity_is_symmetric_and_only_equal_values_reach_one(kind, values):
    lefts, rights = np.indices((len(values), len(values))).reshape(2, -1)
    matrix = FieldSimilarity(kind, values)(lefts, rights).reshape(len(values), -1)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-6)
    np.testing.assert_array_equal(matrix == 1, np.eye(len(values), dtype=bool))
    assert matrix.min() >= 0
