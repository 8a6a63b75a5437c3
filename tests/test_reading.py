"""Files as people save them give the clean file's rows, or a message that names the cause."""

import datetime
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from support import shared

from embedpipe import InputError
from embedpipe.reporting import Reporter
from embedpipe.tables import lines
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, cells
from embedpipe.tables.writing import table_writer

CLEAN = [["007", "red, ripe", "NA"], ["1.50", 'say "hi"', "null"], ["123456789012345678", "café", "None"]]
COMMAS = 'id,text,label\n007,"red, ripe",NA\n1.50,"say ""hi""",null\n123456789012345678,café,None\n'
PLAIN = 'id|text|label\n007|red, ripe|NA\n1.50|say "hi"|null\n123456789012345678|café|None\n'


def opened(content, required=("text", "label"), reporter=None, **options):
    path = content if isinstance(content, Path) else Path("file.csv")
    if path is not content:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_table(path, path.name, ReadOptions(**options), required, reporter or Reporter())


def rows_of(table, columns=None):
    indices = [table.find(name) for name in columns] if columns else range(len(table.schema))
    rows = [
        list(row) for chunk in table.chunks() for row in zip(*(cells(chunk[i]) for i in indices), strict=True)
    ]
    assert len(rows) == table.rows
    return rows


def workbook(sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


SAME_AS_CLEAN = {
    "clean": COMMAS,
    "bom": "\ufeff" + COMMAS,
    "crlf": COMMAS.replace("\n", "\r\n"),
    "cr": COMMAS.replace("\n", "\r"),
    "no last newline": COMMAS[:-1],
    "pipes": PLAIN,
    "tabs": PLAIN.replace("|", "\t"),
    "semicolons": PLAIN.replace("|", ";"),
    "sep line": "\ufeffsep=;\r\n" + PLAIN.replace("|", ";"),
    "title": "Tickets, March\n\n" + COMMAS,
    "padded title": "Tickets,,\nExported,today,\n,,\n" + COMMAS,
    "title with another separator": "Tickets, all of them, by date\n" + PLAIN.replace("|", ";"),
    "title that names a column": "Text\n" + COMMAS,
    "empty rows": "\n\n" + COMMAS.replace("NA\n", "NA\n\n,,\n  \n") + ",,\n\n",
    "unnamed columns": COMMAS.replace("\n", ",,\n"),
    "unnamed first column": "".join(f",{line}\n" for line in COMMAS.splitlines()),
    "separator after data rows": COMMAS.replace("\n", ",\n").replace("label,", "label"),
    "header case and spaces": COMMAS.replace("id,text,label", "ID, Text ,LABEL"),
    "backslash escapes": COMMAS.replace('say ""hi""', r"say \"hi\""),
    "space before a quote": COMMAS.replace(',"', ', "'),
    "spaces after all separators": COMMAS.replace(",", ", ").replace("red,  ", "red, "),
    "json array": json.dumps([dict(zip(("id", "text", "label"), row, strict=True)) for row in CLEAN]),
    "indented json array": "\ufeff"
    + json.dumps([dict(zip(("id", "text", "label"), row, strict=True)) for row in CLEAN], indent=2),
    "qualtrics": COMMAS.replace("label\n", 'label\nId,Why?,Who?\n"{""ImportId"":""a""}",x,y\n', 1),
    "qualtrics, named by its questions": COMMAS.replace(
        "id,text,label\n", 'id,Q1,Q2\nId,text,label\n{"ImportId":"a"},x,y\n'
    ),
    "qualtrics with two rows": COMMAS.replace("\n", ",R\n").replace(
        "label,R\n", "label,ResponseId\nId,Why?,Who?,Response ID\n"
    ),
    "surveymonkey": COMMAS.replace("\n", ",\n").replace(
        "label,\n", "label,\n,Open-Ended Response,Response,Other\n"
    ),
    "gzip": gzip.compress(COMMAS.encode()),
    "json lines": '{"id": "007", "text": "red, ripe", "label": "NA"}\n\n'
    '{"text": "say \\"hi\\"", "label": "null", "id": 1.50}\n'
    '{"id": 123456789012345678, "text": "caf\\u00e9", "label": "None"}',
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_saved_file_reads_as_the_clean_one(name):
    assert rows_of(opened(SAME_AS_CLEAN[name]), ["id", "text", "label"]) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_asked_for_and_then_reads(encoding):
    content = COMMAS.encode(encoding)
    with pytest.raises(InputError, match=r"line \d.*--encoding"):
        opened(content)
    assert rows_of(opened(content, encoding=encoding)) == CLEAN


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("line", [1, 2, 977, 5000])
def test_bytes_that_do_not_decode_are_placed_on_their_line(newline, line):
    content = [b"text,label"] + [b"some words,a"] * 5000
    content[line - 1] = b"caf\xe9,a"
    with pytest.raises(InputError, match=f"line {line:,}:"):
        opened(newline.join(content))


def test_stray_quotes_in_a_tsv_swallow_no_row():
    table = opened('text\tlabel\n"one\ta\ntwo\tb\nthree\tc"\n')
    assert rows_of(table) == [['"one', "a"], ["two", "b"], ["three", 'c"']]


def test_spaces_after_separators_do_not_make_quotes_part_of_a_text():
    assert rows_of(opened('text, label\none, "a"\n')) == [["one", "a"]]


def test_escaped_quotes_leave_other_backslashes_alone():
    table = opened('text,label\n"say \\"hi\\" now",a\nC:\\temp\\new,b\n')
    assert rows_of(table) == [['say "hi" now', "a"], ["C:\\temp\\new", "b"]]


def test_rows_that_are_left_out_are_told_of():
    reporter = Reporter()
    table = opened("one\ntwo\nthree\n\ntext\nfour\n\nfive\n", ["text"], reporter)
    assert table.form.endswith("header on line 5, 1 empty row left out")
    assert "the 3 rows above it were left out" in reporter.warnings[0].message


def test_a_quoted_tsv_keeps_its_line_breaks():
    assert rows_of(opened('text\tlabel\n"one\n""two"""\ta\n')) == [['one\n"two"', "a"]]


def test_quoting_is_settled_by_a_row_far_down():
    table = opened("text\tlabel\n" + "plain\ta\n" * 9000 + '"Yes," she said\tb\n')
    assert rows_of(table)[-1] == ['"Yes," she said', "b"]


def test_one_column_keeps_commas_and_empty_texts():
    table = opened('text\none, two; three\n"four, five"\n""\n  \n\n', ["text"])
    assert rows_of(table) == [["one, two; three"], ["four, five"], [""], ["  "]]


def test_a_stray_quote_in_one_column_gets_a_printable_message():
    with pytest.raises(InputError, match=r"line 3: .*\(end of line expected after"):
        opened('text\n"a ""b"" c"\n"d" e\n', ["text"])


def test_data_that_spells_a_column_name_is_not_the_header():
    table = opened("body,kind\nhello,a\ntext,label\nbye,b\n")
    with pytest.raises(InputError, match=r"no column 'text'.*'body', 'kind'"):
        table.find("text")


@pytest.mark.parametrize("separator", ",;\t|")
def test_no_header_names_columns_by_position(separator):
    rows = [["a", "one two"], ["b", "three"], ["a", "it's four"]]
    table = opened("".join(separator.join(row) + "\n" for row in rows), ["2", "1"], no_header=True)
    assert rows_of(table, ["1", "2"]) == rows


def test_options_settle_what_a_file_leaves_open():
    table = opened("text:label\n'a:b':\"c\"\n", separator=":", quote="'")
    assert rows_of(table) == [["a:b", '"c"']]


def test_a_short_row_is_padded_with_a_warning():
    reporter = Reporter()
    assert rows_of(opened("text,label\none,a\ntwo\n", reporter=reporter)) == [["one", "a"], ["two", ""]]
    assert "line 3" in reporter.warnings[0].message


REFUSED = {
    "": "is empty",
    "text,label\none,a\ntwo, three,b\n": "line 3: this row has 3 cells",
    'text,label\n"one, two",a\n"three, cut off': "line 3: a quoted cell is not closed",
    '{"text": "a"}\n{"text": \n': "line 2 is not JSON Lines",
    'text,label\n"say ""hi""",a\n"Best" app ever,b\n': "line 3: a quoted cell",
    '{"text": {"0": "a", "1": "b"}, "label": {"0": 1, "1": 2}}': "whole columns",
    b"ARROW1\0\0": "Feather",
    '[{"text": "a"},\n{"text": "b"}': "line 2 is not a JSON array.*ends inside",
    '[\n{"text": "a"},\n{"text": b}]': "line 3 is not a JSON array",
    '// exported\n{"text": "a"}': "line 1 is not JSON Lines",
    '[["a", 1], ["b", 2]]': "this is not an object",
    '[{"text": "a"}, "b"]': "not an object",
    '[{"text": "a"}]\n[{"text": "b"}]': "more follows",
    '{"text": "a"}\n{"text": "b", "x": ' + "[" * 600 + "]" * 600 + "}": "line 2: .* limit of 100 deep",
    '[{"x": ' + '{"a":' * 5000 + "1" + "}" * 5001 + "]": "line 1: .* limit of 100 deep",
    '__label__a,"one, two"\n': "--no-header",
    gzip.compress(COMMAS.encode())[:-12]: "truncated gzip",
    b"PAR1 and then nothing": "truncated Parquet",
    b"PK\x03\x04 and then nothing": "not a readable .xlsx",
    b"\xd0\xcf\x11\xe0": "old .xls",
    "text,label" + ",c" * 20_000: "limit is 20,000",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=REFUSED.values())
def test_a_broken_file_gets_its_cause_named(content, message):
    with pytest.raises(InputError, match=message):
        opened(content)


def test_two_columns_of_one_name_are_not_guessed_between():
    with pytest.raises(InputError, match="2 columns named 'text'"):
        opened("text,text,label\na,b,c\n").find("text")


def test_a_cell_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "MAX_CELL_CHARACTERS", 1000)
    with pytest.raises(InputError, match="line 2: a line or cell is over the limit"):
        opened(f"text,label\n{'x' * 2000},a\n")


def test_parquet_columns_of_any_type_read_as_text():
    columns = {
        "text": pa.array(["b", None, "b"]).dictionary_encode(),
        "label": pa.array([1.0, float("nan"), 0.1], pa.float32()),
        "id": [123456789012345678, None, 7],
        "flag": [True, False, None],
    }
    pq.write_table(pa.table(columns), "table.bin")
    expected = [["b", "1", "123456789012345678", "True"], ["", "", "", "False"], ["b", "0.1", "7", ""]]
    assert rows_of(opened(Path("table.bin"))) == expected


def test_half_an_emoji_in_json_does_not_stop_the_file():
    assert rows_of(opened('{"text": "cut \\ud83d"}\n')) == [["cut \ufffd"]]


def test_a_workbook_reads_as_it_shows():
    data = [
        ["Tickets"],
        [],
        ["id", "text", "label"],
        [7, "a_x000D_\nb", True],
        [],
        [1.5, datetime.date(2024, 3, 1), 2],
    ]
    book = workbook({"Notes": [["Read me"]], "Data": data})
    book["Data"]["A4"].number_format, book["Data"]["A6"].number_format = "000", "0.00"
    book.save("book.dat")
    assert rows_of(opened(Path("book.dat"))) == [["007", "a\r\nb", "TRUE"], ["1.50", "2024-03-01", "2"]]


def test_two_sheets_that_fit_need_a_choice():
    workbook({name: [["text", "label"], [name, "a"]] for name in ("May", "June")}).save("book.xlsx")
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        opened(Path("book.xlsx"))
    with pytest.raises(InputError, match="Did you mean 'June'"):
        opened(Path("book.xlsx"), sheet="Jun")
    for name in "june", "2":
        assert rows_of(opened(Path("book.xlsx"), sheet=name)) == [["June", "a"]]


def rewritten(table, name):
    with table_writer(Path(name), Path(name), table.schema, table.rows, True) as write:
        for chunk in table.chunks():
            write(chunk)
    return Path(name)


def test_a_workbook_s_numbers_and_dates_stay_numbers_and_dates():
    rows = [
        ("text", "amount", "day", "code"),
        ("=a", 1.5, datetime.datetime(2024, 3, 1), "007"),
        ("12", 3, datetime.datetime(2024, 3, 2, 9, 30), "8"),
    ]
    book = workbook({"Data": rows})
    book["Data"]["A2"].data_type = "s"
    book.save("in.xlsx")
    assert list(load_workbook(rewritten(opened(Path("in.xlsx")), "out.xlsx")).active.values) == rows


def test_json_values_come_back_as_typed():
    line = '{"id": 1.50, "text": "007", "tags": ["a", {"n": 1e3}], "ok": true, "gap": null}\n'
    assert rewritten(opened(line), "out.jsonl").read_text() == line


awkward = st.text(st.sampled_from("ab1.0 ,;|\t\r\n\"'\\=_xé\0\U0001f600\u2028"), max_size=8)


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet", ".xlsx"])
@given(rows=st.lists(st.tuples(awkward, awkward), min_size=1, max_size=6))
def test_a_written_table_reads_back_the_same(ending, rows):
    records = [{"id": f"00{index}", "text": text, "label": label} for index, (text, label) in enumerate(rows)]
    source = opened("\n".join(map(json.dumps, records)))
    assert rows_of(opened(rewritten(source, f"out{ending}"))) == [list(record.values()) for record in records]


SENTENCE, PAIR = ["sentence", "sentiment"], ["sentence1", "sentence2"]
PUBLIC_FILES = [
    ("cs224n/ids-sst-train.csv", 8544, SENTENCE, {}),
    ("cs224n/ids-sst-dev.csv", 1101, SENTENCE, {}),
    ("cs224n/quora-train.tsv", 31575, PAIR, {}),
    ("cs224n/quora-dev.csv", 20214, PAIR, {}),
    ("cs224n/sts-train.csv", 6040, PAIR, {}),
    ("cs224n/sts-dev.csv", 863, PAIR, {}),
    ("cs224n/ids-cfimdb-train.csv", 1707, SENTENCE, {}),
    ("cs224n/ids-cfimdb-dev.csv", 245, SENTENCE, {}),
    ("stsb/stsb-en-test.csv", 1379, ["1", "3"], {"no_header": True}),
    ("banking77/train.csv", 10003, ["text", "category"], {}),
    ("banking77/test.csv", 3080, ["text"], {}),
    ("mrpc/msr-para-train.tsv", 3576, ["#1 String", "Quality"], {}),
    ("mrpc/msr-para-val.tsv", 500, ["#1 String", "Quality"], {}),
    ("mrpc/msr-para-test.tsv", 1725, ["#1 String", "Quality"], {}),
    ("abt_buy/train.txt", 5743, ["1", "3"], {"no_header": True}),
    ("abt_buy/test.txt", 1916, ["1", "3"], {"no_header": True}),
    ("goemotions/train.tsv", 43410, ["1", "3"], {"no_header": True}),
    ("goemotions/dev.tsv", 5426, ["1", "3"], {"no_header": True}),
    ("goemotions/test.tsv", 5427, ["1", "3"], {"no_header": True}),
    ("bbc_news/BBC News Train.csv", 1490, ["text", "category"], {}),
    ("sms_spam/spam.csv", 5572, ["v2", "v1"], {"encoding": "latin-1"}),
    ("financial_phrasebank/all-data.csv", 4846, ["2", "1"], {"no_header": True, "encoding": "latin-1"}),
]


@pytest.mark.parametrize(
    ("name", "count", "required", "options"), PUBLIC_FILES, ids=[f[0] for f in PUBLIC_FILES]
)
def test_public_files_have_their_published_row_counts(name, count, required, options):
    assert len(rows_of(opened(shared(name), required, **options), required)) == count
