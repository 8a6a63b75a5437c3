"""Reading what calamine leaves out of a sheet: number formats, long numbers, formulas and totals rows."""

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

_BLOCK = 1 << 20  # the bytes that are read at a time
# An XML parser would call Python for each of a million empty cells that have only a style. This skips them.
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c(\s[^>]*+|)(?<!/)>(.*?)</(?:\w+:)?c>", re.DOTALL)
_ROW_END = re.compile(rb".*</(?:\w+:)?row>", re.DOTALL)
_TAG = re.compile(rb"<(?:\w+:)?(row|c)(?=[\s/>])([^>]*)>")
_REFERENCE = re.compile(rb"""\sr=["']([A-Z]*)(\d+)""")
_STYLE = re.compile(rb"""\ss=["'](\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_STORED_VALUE = re.compile(rb"<(?:\w+:)?(?:v(?:\s[^>]*)?>[^<]|is[\s>])")
_EMPTY_TEXT = re.compile(rb"""\st=["']str["'].*<(?:\w+:)?v[\s/>]""", re.DOTALL)
_LONG_NUMBER = re.compile(rb"v>(-?\d{16,})<")
# The number formats that are built into the standard. calamine handles the date formats.
_BUILT_IN_FORMATS = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%"}

Position = tuple[int, int]  # a row from 1, and a column from 0


@dataclass
class SheetDetails:
    """What a sheet's XML says beyond the values of its cells."""

    # The number formats, by row and then by column.
    formats: defaultdict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    # The digits of the numbers that a float would round.
    long_numbers: dict[Position, str] = field(default_factory=dict)
    # By column, the last row whose formula has no stored value.
    formulas_without_value: dict[int, int] = field(default_factory=dict)
    # The rows that hold the totals of the sheet's tables.
    totals_rows: set[int] = field(default_factory=set)
    # By column, a row whose formula has the stored value 0. It is 0 once any formula has another value.
    zero_formulas: dict[int, int] = field(default_factory=dict)


def read_details(path: Path, sheet: str) -> SheetDetails:
    details = SheetDetails()
    with ZipFile(path) as book:
        workbook_part, sheet_part, styles_part = _parts(book, sheet)
        details.totals_rows = set(_totals_rows(book, sheet_part))
        formats = _formats(book, styles_part)
        with book.open(sheet_part) as file:
            for block in _blocks(file):
                if formats or _FORMULA.search(block) or _LONG_NUMBER.search(block):
                    _scan_cells(block, formats, details)
        # XlsxWriter stores 0 for each formula, and asks Excel to calculate them on loading.
        settings = _elements(book, workbook_part, "calcPr")
        if any(element.get("fullCalcOnLoad") in ("1", "true") for element in settings):
            for column, row in details.zero_formulas.items():
                if row:
                    details.formulas_without_value[column] = row
    return details


def _totals_rows(book: ZipFile, sheet: str) -> Iterator[int]:
    for kind, part in _relations(book, sheet).values():
        if kind != "table":
            continue
        table = ElementTree.fromstring(book.read(part))
        if table.get("totalsRowCount") == "1":
            last_cell = table.attrib["ref"].rpartition(":")[2]  # the D20 of A1:D20
            yield int(last_cell.lstrip(ascii_uppercase))


def _scan_cells(block: bytes, formats: dict[bytes, str], details: SheetDetails) -> None:
    """Add the details of the cells in a block of XML to `details`."""
    counted_positions = cache(lambda: _positions(block))  # needed only if a cell does not name its position
    for cell in _FILLED_CELL.finditer(block):
        attributes, content = cell.groups()
        style = _STYLE.search(attributes)
        number_format = formats.get(style[1]) if style else None
        long_number = _LONG_NUMBER.search(content)
        is_formula = _FORMULA.search(content)
        if not (number_format or long_number or is_formula):
            continue
        if reference := _REFERENCE.search(attributes):
            row, column = int(reference[2]), _column_index(reference[1])
        else:
            row, column = counted_positions()[cell.start()]
        if number_format:
            details.formats[row][column] = number_format
        if long_number:
            details.long_numbers[row, column] = long_number[1].decode()
        if not is_formula or row in details.totals_rows:
            continue
        if not (_STORED_VALUE.search(content) or _EMPTY_TEXT.search(cell[0])):
            details.formulas_without_value[column] = row
        elif details.zero_formulas.get(column) != 0:
            details.zero_formulas[column] = row if b"v>0</" in content else 0


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML in blocks of whole rows. Unnumbered rows must be counted, so they form one block."""
    pending = file.read(_BLOCK)
    if not re.search(rb"""row\s[^>]*\br=["']""", pending):
        pending += file.read()
    while more := file.read(_BLOCK):
        if rows := _ROW_END.match(more):
            yield pending + rows[0]
            pending = more[rows.end() :]
        else:
            pending += more
    yield pending


def _positions(block: bytes) -> dict[int, Position]:
    """Map each cell's offset to its position. A row or cell that names none follows the previous one."""
    positions = {}
    row, column = 0, -1
    for tag in _TAG.finditer(block):
        reference = _REFERENCE.search(tag[2])
        if tag[1] == b"row":
            row = int(reference[2]) if reference else row + 1
            column = -1
        else:
            column = _column_index(reference[1]) if reference else column + 1
            positions[tag.start()] = row, column
    return positions


@cache
def _column_index(letters: bytes) -> int:
    """Convert a column's letters to its index: A is 0, and AA is 26."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1


def _parts(book: ZipFile, sheet: str) -> tuple[str, str, str]:
    """Return the names within the zip file of the workbook, of a sheet and of the styles."""
    workbook = next(part for kind, part in _relations(book, "").values() if kind == "officeDocument")
    relations = _relations(book, workbook)
    entry = next(
        element for element in _elements(book, workbook, "sheets/{*}sheet") if element.get("name") == sheet
    )
    relation = next(value for name, value in entry.attrib.items() if name.endswith("}id"))
    styles = next((part for kind, part in relations.values() if kind == "styles"), "xl/styles.xml")
    return workbook, relations[relation][1], styles


def _relations(book: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """Map the id of each part that `part` refers to, to its kind and its name."""
    folder, name = posixpath.split(part)
    relations_part = posixpath.join(folder, "_rels", f"{name}.rels")
    if relations_part not in book.namelist():
        return {}
    relations = {}
    for element in _elements(book, relations_part, "Relationship"):
        kind = posixpath.basename(element.attrib["Type"])
        target = posixpath.normpath(posixpath.join(folder, element.attrib["Target"]))
        relations[element.attrib["Id"]] = kind, target.lstrip("/")
    return relations


def _formats(book: ZipFile, styles: str) -> dict[bytes, str]:
    """Map the index of each style that has a number format to that format."""
    if styles not in book.namelist():
        return {}
    root = ElementTree.fromstring(book.read(styles))
    format_by_id = dict(_BUILT_IN_FORMATS)
    for element in root.iterfind("{*}numFmts/{*}numFmt"):
        format_by_id[element.get("numFmtId", "")] = element.get("formatCode", "")
    formats = {}
    for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
        number_format = format_by_id.get(style.get("numFmtId", ""), "")
        if "0" in number_format:
            formats[b"%d" % index] = number_format
    return formats


def _elements(book: ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    """Find elements in any namespace, because Strict OOXML has its own."""
    return ElementTree.fromstring(book.read(part)).findall(f"{{*}}{path}")
