"""What calamine leaves out of a sheet: number formats, long numbers, formulas and the totals of tables."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from string import ascii_uppercase
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

_BLOCK = 1 << 20
# A parser would call Python for each of a million empty cells that only have a style. This passes over them.
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c(\s[^>]*+|)(?<!/)>(.*?)</(?:\w+:)?c>", re.DOTALL)
_ROW_END = re.compile(rb".*</(?:\w+:)?row>", re.DOTALL)
_TAG = re.compile(rb"<(?:\w+:)?(row|c)(?=[\s/>])([^>]*)>")
_REFERENCE = re.compile(rb"""\sr=["']([A-Z]*)(\d+)""")
_STYLE = re.compile(rb"""\ss=["'](\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_STORED_VALUE = re.compile(rb"<(?:\w+:)?(?:v(?:\s[^>]*)?>[^<]|is[\s>])")
_EMPTY_TEXT = re.compile(rb"""\st=["']str["'].*<(?:\w+:)?v[\s/>]""", re.DOTALL)
_LONG_NUMBER = re.compile(rb"v>(-?\d{16,})<")
# The standard's own formats for numbers. calamine deals with those for dates.
_BUILT_IN_FORMATS = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%"}

Position = tuple[int, int]  # a row from 1, and a column from 0


@dataclass
class SheetDetails:
    formats: defaultdict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # by row
    long_numbers: dict[Position, str] = field(default_factory=dict)  # a float would round them
    bare_formulas: dict[int, int] = field(default_factory=dict)  # the last row of one, by column
    totals_rows: set[int] = field(default_factory=set)  # of the sheet's tables
    zero_formulas: dict[int, int] = field(default_factory=dict)  # a row of one, or 0 if another is not zero


def read_details(path: Path, sheet: str) -> SheetDetails:
    details = SheetDetails()
    with ZipFile(path) as book:
        workbook, sheet_part, styles_part = _parts(book, sheet)
        details.totals_rows = set(_totals_rows(book, sheet_part))
        formats = _formats(book, styles_part)
        with book.open(sheet_part) as file:
            for block in _blocks(file):
                if formats or _FORMULA.search(block) or _LONG_NUMBER.search(block):
                    _note_cells(block, formats, details)
        # XlsxWriter stores 0 for each formula, and asks Excel to work them out.
        if any(each.get("fullCalcOnLoad") in ("1", "true") for each in _elements(book, workbook, "calcPr")):
            details.bare_formulas |= {column: row for column, row in details.zero_formulas.items() if row}
    return details


def _totals_rows(book: ZipFile, sheet: str) -> Iterator[int]:
    for kind, part in _relations(book, sheet).values():
        if (
            kind == "table"
            and (table := ElementTree.fromstring(book.read(part))).get("totalsRowCount") == "1"
        ):
            yield int(table.attrib["ref"].rpartition(":")[2].lstrip(ascii_uppercase))


def _note_cells(block: bytes, formats: dict[bytes, str], details: SheetDetails) -> None:
    counted_positions = cache(lambda: _positions(block))
    for cell in _FILLED_CELL.finditer(block):
        attributes, content = cell.groups()
        number_format = formats.get(style[1]) if (style := _STYLE.search(attributes)) else None
        long_number = _LONG_NUMBER.search(content)
        is_formula = _FORMULA.search(content)
        if not (number_format or long_number or is_formula):
            continue
        if reference := _REFERENCE.search(attributes):
            row, column = int(reference[2]), _column(reference[1])
        else:
            row, column = counted_positions()[cell.start()]
        if number_format:
            details.formats[row][column] = number_format
        if long_number:
            details.long_numbers[row, column] = long_number[1].decode()
        if not is_formula or row in details.totals_rows:
            continue
        if not (_STORED_VALUE.search(content) or _EMPTY_TEXT.search(cell[0])):
            details.bare_formulas[column] = row
        elif details.zero_formulas.get(column) != 0:
            details.zero_formulas[column] = row if b"v>0</" in content else 0


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Whole rows. Where they have no numbers, only counting tells them, so those come as one block."""
    waiting = file.read(_BLOCK)
    if not re.search(rb"""row\s[^>]*\br=["']""", waiting):
        waiting += file.read()
    while more := file.read(_BLOCK):
        if rows := _ROW_END.match(more):
            yield waiting + rows[0]
            waiting = more[rows.end() :]
        else:
            waiting += more
    yield waiting


def _positions(block: bytes) -> dict[int, Position]:
    """Of each cell, by its offset. A row or cell that names no position follows the one before it."""
    positions, row, column = {}, 0, -1
    for tag in _TAG.finditer(block):
        reference = _REFERENCE.search(tag[2])
        if tag[1] == b"row":
            row, column = int(reference[2]) if reference else row + 1, -1
        else:
            column = _column(reference[1]) if reference else column + 1
            positions[tag.start()] = row, column
    return positions


@cache
def _column(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1


def _parts(book: ZipFile, sheet: str) -> tuple[str, str, str]:
    """The names in the zip file of the workbook, of a sheet, and of the styles if there are any."""
    workbook = next(part for kind, part in _relations(book, "").values() if kind == "officeDocument")
    relations = _relations(book, workbook)
    entry = next(each for each in _elements(book, workbook, "sheets/{*}sheet") if each.get("name") == sheet)
    relation = next(value for name, value in entry.attrib.items() if name.endswith("}id"))
    styles = next((part for kind, part in relations.values() if kind == "styles"), "xl/styles.xml")
    return workbook, relations[relation][1], styles


def _relations(book: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and the name of each part that `part` refers to, by its id."""
    folder, name = posixpath.split(part)
    if (listed := posixpath.join(folder, "_rels", f"{name}.rels")) not in book.namelist():
        return {}
    return {
        each.attrib["Id"]: (
            posixpath.basename(each.attrib["Type"]),
            posixpath.normpath(posixpath.join(folder, each.attrib["Target"])).lstrip("/"),
        )
        for each in _elements(book, listed, "Relationship")
    }


def _formats(book: ZipFile, styles: str) -> dict[bytes, str]:
    """By a style's number."""
    if styles not in book.namelist():
        return {}
    root = ElementTree.fromstring(book.read(styles))
    codes = _BUILT_IN_FORMATS | {
        each.get("numFmtId", ""): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/{*}numFmt")
    }
    used = (codes.get(each.get("numFmtId", ""), "") for each in root.iterfind("{*}cellXfs/{*}xf"))
    return {b"%d" % number: code for number, code in enumerate(used) if "0" in code}


def _elements(book: ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    """In any namespace, as Strict OOXML has its own."""
    return ElementTree.fromstring(book.read(part)).findall(f"{{*}}{path}")
