"""Tables as records: CSV and Excel, as people really save them."""

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from rewardlab.data import Notes
from rewardlab.data.formats.records import IsKnown, Record, as_text, refuse_repeats, suffix_of
from rewardlab.errors import InputError
from rewardlab.files import limits
from rewardlab.files.reading import read_bytes, read_text

_SUMMARY_ROW = re.compile(r"\W*(total|sum|mean|average|note|source)", re.IGNORECASE)
_HEADER_ROWS = 30  # how far down a header is looked for


def sheet_records(path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    if suffix_of(path) == ".xlsx":
        return _excel(path, is_known, notes)
    limits.check_lines(text := read_text(path), path)
    return _csv(text, path, is_known, notes)


def _excel(path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    content = io.BytesIO(read_bytes(path))
    try:
        limits.check_unpacked(sum(part.file_size for part in zipfile.ZipFile(content).infolist()), path)
        book, typed = (openpyxl.load_workbook(content, data_only=flag) for flag in (True, False))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile or its XML parser raises
        raise InputError(f"{path} is not a whole .xlsx file ({error}). Save it again.") from None
    sheets = {}
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheets[f"{path}, sheet {sheet.title}"] = _cells(sheet, typed[sheet.title])
        else:
            notes.add("Hidden sheets left out", f"{path}, sheet {sheet.title}")
    tables = [name for name, rows in sheets.items() if _header(rows, is_known)[0] > 1]
    tables = tables or list(sheets)[:1]
    for name in sheets.keys() - tables:
        notes.add("Sheets left out, which hold no table of rollouts", name)
    return [record for name in tables for record in _table(sheets[name], name, is_known, notes)]


def _cells(sheet: Any, as_typed: Any) -> list[list[Any]]:
    """A sheet's rows, from its stored cells. `sheet.values` would make up all the empty ones."""
    cells = {}
    for place, cell in as_typed._cells.items():
        value = sheet.cell(*place).value
        # Text that starts with = is stored as a formula that has no value, or that names nothing.
        if cell.data_type == "f" and value in (None, "#NAME?") and isinstance(cell.value, str):
            value = cell.value
        if value is not None:
            cells[place] = re.sub("\r\n?", "\n", unescape(value)) if isinstance(value, str) else value
    for merged in sheet.merged_cells.ranges:
        if (top := (merged.min_row, merged.min_col)) in cells:
            cells |= {(row, merged.min_col): cells[top] for row in range(merged.min_row, merged.max_row + 1)}
    rows: list[list[Any]] = [[] for _ in range(max((row for row, _ in cells), default=0))]
    for (row, column), value in sorted(cells.items()):
        rows[row - 1] += [*[None] * (column - 1 - len(rows[row - 1])), value]
    return rows


def _csv(text: str, path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    csv.field_size_limit(2**31 - 1)  # a cell can hold a whole rollout
    top = text.splitlines()[:_HEADER_ROWS]

    def fit(separator: str) -> tuple[int, int]:
        rows = [line.replace('"', "").split(separator) for line in top]
        return _header(rows, is_known)[0], len(rows[0]) if rows else 0

    separator = max(",;\t|", key=fit)
    # A space after each separator is layout if the header has it too, and otherwise part of the text.
    headers = (line for line in top if _header([line.split(separator)], is_known)[0] > 1)
    spaced = any(f"{separator} " in line for line in headers)
    reader = csv.reader(io.StringIO(text, ""), delimiter=separator, skipinitialspace=spaced, strict=True)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(
            f'{path}, row {len(rows) + 1}: broken quoting ({error}). Put such a cell in "..." '
            'and write each quote inside it as "".'
        ) from None
    _check_last_row(rows, _header(rows, is_known)[1], path)
    return _table(rows, str(path), is_known, notes)


def _check_last_row(rows: Sequence[Sequence[str]], header: int, path: Path) -> None:
    """One that alone lacks cells was cut, unless it is a total or a remark."""
    body = [(number, row) for number, row in enumerate(rows, 1) if number > header + 1 and any(row)]
    if body and [number for number, row in body if len(row) < len(rows[header])] == [body[-1][0]]:
        number, last = body[-1]
        is_data = len(last) > 1 or any(row[0].startswith(last[0]) for _, row in body[:-1])
        if is_data and not _SUMMARY_ROW.match(last[0]):
            raise InputError(
                f"{path}, row {number} has {len(last)} cells under {len(rows[header])} headings, so the file "
                "seems cut short. Copy it again, or complete or remove that row."
            )


def _header(rows: Sequence[Sequence[Any]], is_known: IsKnown) -> tuple[int, int]:
    """The count of known names in the likeliest header, and its index."""
    top = [[as_text(cell).strip() for cell in row] for row in rows[:_HEADER_ROWS]]
    known = [sum(map(is_known, set(filter(None, row)))) for row in top]
    if max(known, default=0) > 1:
        return max(known), known.index(max(known))
    filled = [sum(map(bool, row)) for row in top]
    return max(known, default=0), filled.index(max(filled)) if filled else 0


def _table(rows: Sequence[Sequence[Any]], name: str, is_known: IsKnown, notes: Notes) -> list[Record]:
    cells = [[as_text(cell).strip() for cell in row] for row in rows]
    if not any(map(any, cells)):
        return []
    start = _header(rows, is_known)[1]
    header = cells[start]
    refuse_repeats(header, name)
    records = []
    for index, row in enumerate(rows):
        place = f"{name}, row {index + 1}"
        if index == start or not any(cells[index]):
            continue
        if index < start or cells[index] == header:
            notes.add("Titles and repeated headers left out", place)
        elif any(cells[index][len(header) :]):
            raise InputError(
                f"{place} has {len(row)} cells under {len(header)} headings. "
                "Put quotes around each cell that contains the separator."
            )
        else:
            named = zip_longest(header, row[: len(header)])
            records.append(Record(place, {heading: cell for heading, cell in named if heading}))
    for column in (i for i, heading in enumerate(header) if not heading):
        if any(any(row[column : column + 1]) for row in cells[start:]):
            notes.add("Columns left out, which have no heading", f"{name}, column {column + 1}")
    return records
