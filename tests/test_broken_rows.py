"""Damaged delimited files are refused by line, and valid ones that look like them still read."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import labelled_rows
from test_reading import opened, rows_of

from embedpipe import InputError
from embedpipe.reporting import Reporter

ROWS = [
    {"id": f"T-{100 + n}", "text": text, "label": label, "day": f"2024-03-{n % 28 + 1:02}"}
    for n, (text, label) in enumerate(labelled_rows(40))
]
LAYOUTS = ["id,text", "text,label", "label,text", "id,text,label", "text,day,label", "id,day,label,text"]


def typed(layout, texts, separator=","):
    """With no quoting, and with other `texts` in some rows."""
    rows = [row | ({"text": texts[n]} if n in texts else {}) for n, row in enumerate(ROWS)]
    names = layout.split(",")
    return "".join(
        separator.join(line) + "\n" for line in [names, *([row[n] for n in names] for row in rows)]
    )


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("last", [31, 35])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stray_quotes_that_swallow_rows_are_refused(layout, last, separator):
    content = typed(layout, {30: '"Refund me now', last: 'the screen is 15"'}, separator)
    with pytest.raises(InputError, match=r"line 32: a quote opens.*--quote none"):
        opened(content, ["text"])
    assert opened(content, ["text"], quote="none").rows == 40
    assert opened(content, ["text"], quote='"').rows == 70 - last


@pytest.mark.parametrize("between", ["only a text", '"",mango'])
def test_an_odd_row_between_stray_quotes_does_not_hide_them(between):
    lines = typed("text,label", {2: '"one\ntwo"', 10: '"Refund me', 30: 'a 15"'}).splitlines()
    with pytest.raises(InputError, match="line 13: a quote opens"):
        opened("\n".join([*lines[:20], between, *lines[20:]]))


@pytest.mark.parametrize(
    "broken",
    ["a,Hello\nit is late, please help, thanks", "Hi, it is late\nplease help,a", "Hello\nthanks, Ann,a"],
)
def test_a_broken_row_whose_commas_fill_the_columns_is_refused(broken):
    rows = [f"{number},one,two" for number in range(30)]
    with pytest.raises(InputError, match="line 12: this row seems to continue on line 13"):
        opened("\n".join(["id,text,label", *rows[:10], f"50,{broken}", *rows[10:]]))


@pytest.mark.parametrize("footer", ["\nMade by the help desk\nAll rights reserved", "(40 rows)", "Total: 40"])
@pytest.mark.parametrize("first", ["T-", ""])
def test_a_footer_is_no_broken_row(footer, first):
    table = opened(typed("id,label,text", {}).replace("T-", first) + footer)
    assert rows_of(table, ["text"])[:40] == [[row["text"]] for row in ROWS]


def test_stray_quotes_among_free_texts_are_refused():
    with pytest.raises(InputError, match="line 2: a quote opens"):
        opened('text,other\n"one,two\nthree,four\nfive",six\nseven,eight\n', ["text"])


@pytest.mark.parametrize("text", ["my card was\ncharged twice", "my card\n\nwas\ncharged"])
@pytest.mark.parametrize("layout", ["id,text", "label,text", "id,text,label", "id,day,label,text"])
@pytest.mark.parametrize("row", [0, 20, 38])
def test_a_row_broken_over_lines_is_refused(layout, text, row):
    assert opened(typed(layout, {row: text}), ["text"], quote='"').rows > 40
    with pytest.raises(InputError, match=f"line {row + 2}: this row seems to continue"):
        opened(typed(layout, {row: text}), ["text"])


def test_a_broken_first_cell_is_refused_where_the_file_writes_its_empty_cells():
    with pytest.raises(InputError, match="line 5: this row seems to continue"):
        opened("text,label\none,\ntwo,\nthree,\nmy card was\ncharged twice,a\n")


def test_a_broken_first_cell_is_refused_where_it_goes_on_in_lower_case():
    whole = "text,label\n" + "".join(f"Where is {letter}?,a\n" for letter in "abcdefghijklmnopqrst")
    with pytest.raises(InputError, match="line 22: this row seems to continue"):
        opened(whole + "My card was\ncharged twice,a\n")
    assert opened(whole + "My card is late\nI was charged twice,a\n").rows == 22


@pytest.mark.parametrize("layout", ["id,text,label", "text,label,day", "text,label", "id,day,text,label"])
@given(omitted=st.sets(st.integers(1, 40), min_size=1))
def test_rows_that_omit_their_last_cell_read(layout, omitted):
    lines = typed(layout, {}).splitlines()
    content = "\n".join(line.rpartition(",")[0] if n in omitted else line for n, line in enumerate(lines))
    assert rows_of(opened(content, ["text"]), ["text"]) == [[row["text"]] for row in ROWS]


PROSE = [
    "Hi,\nplease help, thanks",
    "Dear Sir,\nit broke, again\nBye, Ann",
    "I paid\n1,200 dollars",
    "paid 1,200\nrefund it",
    'steps:\n1,open the "app"\n2,close it',
    "red,green\nblue",
    "Did it work? Well, mango\nI want a refund",
    "Send it to\nT-12, Baker Street",
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", PROSE)
def test_a_quoted_text_of_several_lines_reads_with_no_warning(layout, text):
    rows, file, reporter = [*ROWS[:9], ROWS[9] | {"text": text}, *ROWS[10:]], io.StringIO(), Reporter()
    writer = csv.DictWriter(file, layout.split(","), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    assert rows_of(opened(file.getvalue(), ["text"], reporter), ["text"]) == [[row["text"]] for row in rows]
    assert not reporter.warnings


def test_a_pasted_table_among_other_texts_of_several_lines_gets_a_warning():
    texts = dict.fromkeys(range(12), '"one\ntwo"') | {19: '"see\nT-1,old\nT-2,new"'}
    assert opened(typed("id,text", texts), ["text"], reporter := Reporter()).rows == 40
    assert [notice.code for notice in reporter.warnings] == ["stray_quotes"]


@pytest.mark.parametrize(
    "content",
    [
        "id,channel,body\n1,email,charged twice\n\n2,text,login fails\n3,email,reset it\n",
        "channel,body\nemail,charged twice\n\ntext,login fails\nemail,reset it\n",
        "who,channel,body\nann,chat,charged twice\n,,\nbob,Text,login fails\n",
        "body,channel\n\ncharged twice,text\nlogin fails,email\n",
        "body\ncharged twice\ntext\nlogin fails\n",
    ],
)
def test_a_data_row_that_spells_the_column_is_no_header(content):
    with pytest.raises(InputError, match=r"no column 'text'.*'body'"):
        opened(content, ["text"]).find("text")


def test_two_titles_above_a_single_column_are_passed_over():
    assert rows_of(opened("My survey\nMarch\ntext\none\n", ["text"])) == [["one"]]


@pytest.mark.parametrize(
    "titles",
    [
        "Tickets\n",
        "Tickets, by date\n\n",
        "Report,Tickets\nExported,2024-03-01\n\n",
        "A\nB\n",
        "Tickets, March\n",
    ],
)
def test_titles_above_a_header_with_one_required_column_are_passed_over(titles):
    assert opened(titles + typed("id,text", {}), ["text"]).rows == 40
