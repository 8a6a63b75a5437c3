"""Files as Excel, Spark, fastText and Label Studio write them, in and out."""

import datetime
import json
import os
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook
from openpyxl.worksheet.table import Table as ExcelTable
from support import embedpipe, finish, labelled_rows, read_csv, start, write_csv
from test_reading import opened, rewritten, rows_of, workbook

from embedpipe import InputError
from embedpipe.tables import json_records, sheet_xml

TRANSITIONAL = (
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
)
STRICT = (
    "http://purl.oclc.org/ooxml/spreadsheetml/main",
    "http://purl.oclc.org/ooxml/officeDocument/relationships",
)
HEADER = '<row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="s"><v>1</v></c></row>'


def exported(rows, strings=(), namespaces=TRANSITIONAL, header=HEADER, settings=""):
    """A workbook in another exporter's XML. Style 1 is a date, and style 2 has two decimals."""
    main, relations = namespaces

    def related(kind, target):
        package = "http://schemas.openxmlformats.org/package/2006/relationships"
        one = f'<Relationship Id="r1" Type="{relations}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{package}">{one}</Relationships>'

    shared = "".join(f"<si><t>{text}</t></si>" for text in ("text", "label", *strings))
    parts = {
        "_rels/.rels": related("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": related("worksheet", "/xl/worksheets/data.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{main}" xmlns:r="{relations}"><sheets>'
        f'<sheet name="Data" sheetId="1" r:id="r1"/></sheets>{settings}</workbook>',
        "xl/styles.xml": f'<styleSheet xmlns="{main}"><fills><fill/></fills><cellXfs><xf numFmtId="0">'
        '<extLst><ext uri="x"/></extLst></xf><xf numFmtId="14"/><xf numFmtId="2"/></cellXfs></styleSheet>',
        "xl/sharedStrings.xml": f'<sst xmlns="{main}">{shared}</sst>',
        "xl/worksheets/data.xml": f'<worksheet xmlns="{main}"><sheetData>{header}{rows}</sheetData>'
        "</worksheet>",
    }
    with zipfile.ZipFile("book.xlsx", "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)
    return Path("book.xlsx")


def row(number, cell):
    return f'<row r="{number}"><c r="A{number}" t="s"><v>2</v></c><c r="B{number}"{cell}</c></row>'


CELLS = {
    ' t="e"><f>X()</f><v>#N/A</v>': "",
    ' t="e"><v>#SPILL!</v>': "",
    ' s="1"><v>45000</v>': "2023-03-15",
    ' t="d"><v>2024-03-01T10:00:00</v>': "2024-03-01 10:00:00",
    ' s="2"><v>1.5</v>': "1.50",
    ' s="2"><v>1.125</v>': "1.125",
    "><v>123456789012345678</v>": "123456789012345678",
    "><f>1+1</f><v>2</v>": "2",
    ' t="str"><f>""</f><v></v>': "",
    ' t="b"><v>0</v>': "FALSE",
}


@pytest.mark.parametrize("namespaces", [TRANSITIONAL, STRICT])
@pytest.mark.parametrize("block", [1 << 20, 300])
def test_another_exporters_workbook_reads_as_it_shows(namespaces, block, monkeypatch):
    monkeypatch.setattr(sheet_xml, "_BLOCK", block)
    rows = "".join(row(number, cell) for number, cell in enumerate(CELLS, 2))
    rows += "".join(f'<row r="{n}"><c r="XFD{n}" s="2"/></row>' for n in range(20, 2000))
    table = opened(exported(rows, ["img_x005F_x1080_y"], namespaces))
    assert rows_of(table, ["text", "label"]) == [["img_x1080_y", shown] for shown in CELLS.values()]


def test_cells_that_name_no_position_keep_their_formats():
    header = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    path = exported('<row><c s="2"/><c s="2"><v>3</v></c></row>', header=header)
    assert rows_of(opened(path)) == [["", "3.00"]]


def test_a_table_away_from_the_corner_keeps_its_formats():
    book = workbook({"Data": [[], [None, None, "text", "label"], [None, None, "a", 7]]})
    book["Data"]["D3"].number_format = "000"
    book.save("book.xlsx")
    assert rows_of(opened(Path("book.xlsx")), ["text", "label"]) == [["a", "007"]]


def test_a_formula_with_no_value_is_refused_only_in_a_column_that_is_needed(train):
    rows = [[text, label, "=UPPER(B2)"] for text, label in labelled_rows(30)]
    workbook({"Data": [["text", "label", "copy"], *rows]}).save("book.xlsx")
    assert train("book.xlsx", "--dry-run")["tasks"]["label"]["kind"] == "classify"
    for option in "--label", "--extra", "--text":
        message = train("book.xlsx", option, "copy", "--dry-run", code=2)
        assert "column 'copy', row 31: a formula has no stored value" in message


def test_the_zeros_that_stand_for_formulas_not_yet_worked_out_are_no_values():
    def table(*values):
        path = exported(
            "".join(row(n, f"><f>X()</f><v>{value}</v>") for n, value in enumerate(values, 2)),
            ["a"],
            settings='<calcPr fullCalcOnLoad="1"/>',
        )
        return rows_of(opened(path), ["label"])

    assert table(0, 5, 0) == [["0"], ["5"], ["0"]]
    with pytest.raises(InputError, match="row 3: a formula has no stored value"):
        table(0, 0)


def test_the_totals_of_a_table_are_no_row():
    book = workbook({"Data": [["text", "label"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]]})
    book["Data"].add_table(ExcelTable(displayName="Rows", ref="A1:B4", totalsRowCount=1))
    book.save("book.xlsx")
    assert rows_of(opened(Path("book.xlsx")), ["text", "label"]) == [["a", "1"], ["b", "2"]]


def test_a_stray_far_cell_is_refused():
    with pytest.raises(InputError, match="spans too many cells"):
        opened(exported('<row r="1000000"><c r="XFD1000000"><v>1</v></c></row>'))


def test_a_workbooks_types_and_formats_come_back():
    book = workbook(
        {"Data": [["text", "price", "share", "paid"], ["a", 1.5, 0.25, True], ["b", 2.25, 1, False]]}
    )
    for line in 2, 3:
        book["Data"][f"B{line}"].number_format, book["Data"][f"C{line}"].number_format = "0.00", "0%"
    book.save("in.xlsx")
    sheet = load_workbook(rewritten(opened(Path("in.xlsx")), "out.xlsx")).active
    assert list(sheet.values)[1:] == [("a", 1.5, 0.25, True), ("b", 2.25, 1, False)]
    assert [cell.number_format for cell in sheet[3][1:3]] == ["0.00", "0%"]
    assert sheet["D2"].data_type == "b"


def test_a_long_number_of_a_workbook_keeps_its_digits():
    table = opened(exported(row(2, "><v>123456789012345678</v>"), ["a"]))
    assert load_workbook(rewritten(table, "out.xlsx")).active["B2"].value == "123456789012345678"


def parquet(columns, **options):
    pq.write_table(pa.table(columns), "in.parquet", **options)
    return opened(Path("in.parquet"), ["text"])


def test_parquets_types_reach_a_workbook():
    moment = datetime.datetime(2024, 3, 1, 9, 30)
    columns = {
        "price": pa.array([Decimal("1.50")], pa.decimal128(38, 18)),
        "long": [Decimal("1234567890.123456789")],
        "day": [moment.date()],
        "old": [datetime.date(1850, 1, 2)],
        "moment": [moment],
        "paid": [True],
        "id": [123456789012345678],
    }
    _, written = load_workbook(rewritten(parquet(columns), "out.xlsx")).active.values
    day = datetime.datetime(2024, 3, 1)
    assert written == (1.5, "1234567890.123456789", day, "1850-01-02", moment, True, "123456789012345678")


def test_sparks_last_day_stays_in_9999():
    last = pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))
    table = parquet({"to": last}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert rows_of(table) == [["9999-12-31 00:00:00"]]


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".xlsx"])
def test_odd_parquet_values_are_written_plainly(ending):
    far = pa.array([4_000_000], pa.date32())
    columns = {
        "far": far,
        "nested_far": pa.ListArray.from_arrays([0, 1], far),
        "zero": pa.array([Decimal(0)], pa.decimal128(38, 8)),
        "nested": [{"scores": [1.0, float("nan")]}],
    }
    out = rewritten(parquet(columns), f"out{ending}")
    ((far, nested_far, zero, _),) = rows_of(opened(out, ["far"]))
    assert (far, nested_far, zero) == ("12921-08-18", '["12921-08-18"]', "0.00000000")
    if ending == ".jsonl":
        assert json.loads(out.read_text(), parse_constant=pytest.fail)["nested"] == {"scores": [1.0, None]}


def test_bytes_that_are_no_utf8_are_named():
    broken = pa.array([b"fine"] * 300 + [b"caf\xe9"]).view(pa.string())
    with pytest.raises(InputError, match="column 'text', data row 301: these bytes are not UTF-8"):
        rows_of(parquet({"text": broken}))
    with pytest.raises(InputError, match=r"caf.*not UTF-8.*--keep"):
        rows_of(parquet({"other": broken}))


def test_string_views_pass_a_filter(train):
    texts, labels = zip(*labelled_rows(60), strict=True)
    columns = {"text": texts, "label": labels, "source": "ab" * 30}
    try:
        parquet({name: pa.array(list(cells), pa.string_view()) for name, cells in columns.items()})
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow writes no string views")
    rows = train("in.parquet", "--where", "source=a", "--dry-run")["tasks"]["label"]["rows"]
    assert rows["train"] + rows["valid"] == 30


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize("named", ["lake", "lake/orders", "lake/orders/year=2026"])
def test_a_folder_with_a_table_log_is_refused(model, log, named):
    for path in Path("lake/orders", log), Path("lake/orders/year=2026/part-0.csv"):
        path.parent.mkdir(parents=True)
        path.write_text("text\nherd\n")
    message = embedpipe("score", model, named, "--out", "out.csv", code=2)
    assert "orders is a table of" in message
    assert log.partition("/")[0] in message


def test_fasttext_lines_give_texts_and_labels():
    assert rows_of(opened("__label__a one, two\n\nthree\tfour __label__b\n")) == [
        ["one, two", "a"],
        ["three\tfour", "b"],
    ]
    assert rows_of(opened("__label__a __label__b one\ntwo\n")) == [["one", '["a", "b"]'], ["two", "[]"]]
    assert rows_of(opened("__label__a\tone\n", ["1", "2"], no_header=True)) == [["__label__a", "one"]]


def test_label_studios_full_export_gives_a_row_for_each_annotation():
    def answer(*choices, **more):
        return {"result": [{"from_name": "label", "type": "choices", "value": {"choices": choices}}], **more}

    annotations = [answer("a"), answer("b", was_cancelled=True)], [], [answer("a", "b"), answer("b")]
    tasks = [{"id": n, "data": {"text": f"t{n}"}, "annotations": each} for n, each in enumerate(annotations)]
    assert rows_of(opened(json.dumps(tasks)), ["text", "label"]) == [
        ["t0", '{"choices": ["a"]}'],
        ["t1", ""],
        ["t2", '{"choices": ["a", "b"]}'],
        ["t2", '{"choices": ["b"]}'],
    ]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=30), st.lists, max_leaves=4
)


@given(st.lists(st.fixed_dictionaries({"text": values, "x": values}), min_size=1), st.sampled_from([None, 1]))
def test_an_array_reads_as_its_lines_do_wherever_its_blocks_end(records, indent):
    expected = rows_of(opened("\n".join(map(json.dumps, records))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "_BLOCK", 16)
        assert rows_of(opened(json.dumps(records, indent=indent))) == expected


def test_several_files_and_a_folder_train_as_one_table(train):
    rows = labelled_rows(90)
    whole = train(write_csv("whole.csv", ["text", "label"], rows), "--dry-run")["tasks"]["label"]["labels"]
    Path("parts").mkdir()
    write_csv("parts/1.csv", ["label", "text"], [row[::-1] for row in rows[:40]], delimiter=";")
    Path("parts/2.json").write_text(json.dumps([{"text": text, "label": label} for text, label in rows[40:]]))
    assert train("parts", "--dry-run")["tasks"]["label"]["labels"] == whole
    result = train("parts/1.csv", "parts/2.json", "parts/1.csv")
    assert sum(result["tasks"]["label"]["rows"].values()) == 90
    assert str(Path.cwd()) not in Path("model/pipeline.toml").read_text()
    assert set(embedpipe("run", "model/pipeline.toml")["stages"].values()) == {"cached"}
    assert "in the input folder" in train("parts", "--out", "parts/model", code=2)
    train("parts")
    write_csv("parts/3.csv", ["text", "label"], [["herd hoof", "zebra"]])
    assert sum(embedpipe("run", "model/pipeline.toml")["tasks"]["label"]["rows"].values()) == 91


@pytest.mark.slow
def test_an_ascii_locale_fails_no_job(encoder):
    rows = [[text, f"{label}é"] for text, label in labelled_rows(30)]
    write_csv("données.csv", ["tête", "label"], rows)
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = "--text", "tête", "--label", "label", "--encoder", encoder
    finish(start("train", "données.csv", *options, "--out", "modèle", env=ascii_locale))
    command = [sys.executable, "-m", "embedpipe", "train", "données.csv", *options, "--dry-run"]
    shown = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert b"zebra\\xe9" in shown.stdout


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_closed_standard_error_fails_no_job(model, data, redirection):
    shell = "sh", "-c", f'exec "$@" {redirection}', "sh"
    assert finish(start("score", model, data, "--out", "out.csv", before=shell))["rows"] == 150
    assert len(read_csv("out.csv")) == 150
