"""Files as records: JSON, JSON Lines, Parquet, CSV and Excel all become lists of mappings."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rewardlab.core.corpus import Notes
from rewardlab.errors import InputError, listing
from rewardlab.formats.values import as_text
from rewardlab.storage import limits
from rewardlab.storage.reading import next_json, read_bytes, read_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".xlsx")
_WRAPPERS = ("data", "results", "rows", "records", "rollouts", "episodes")
_HEADER_ROWS = 30  # how far down a header is looked for
_NOT_SPACE = re.compile(r"\S")

IsKnown = Callable[[str], bool]


class Record(NamedTuple):
    place: str  # for messages: "logs.csv, row 7"
    values: Mapping[str, Any]


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    """`is_known` says whether a column's name is an expected one, which marks a table's header."""
    suffix = suffix_of(path)
    if not path.exists():  # a mistyped folder is no unknown kind of file
        raise InputError(f"{path} does not exist. Check the path.")
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: cannot read this kind of file. Use one of: {listing(SUFFIXES)}.")
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xlsx":
        return _excel(path, is_known, notes)
    text = read_text(path)
    if suffix != ".json":  # whose one line may hold every record
        limits.check_lines(text, path)
    return _csv(text, path, is_known, notes) if suffix in (".csv", ".tsv") else _json(text, path)


def frame_records(frame: pd.DataFrame) -> list[Record]:
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    _refuse_repeats([str(name) for name in frame.columns], "The DataFrame")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    places = [f"DataFrame row {i}" for i in range(len(rows))]
    return [
        Record(place, {str(name): _plain(value, place) for name, value in row.items()})
        for place, row in zip(places, rows, strict=True)
    ]


def _plain(value: Any, place: str, depth: int = 1) -> Any:
    """pandas holds nested lists as arrays."""
    if depth > limits.MOST_DEPTH:
        raise limits.too_deep(place)
    if isinstance(value, np.ndarray | list | tuple):
        return [_plain(item, place, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, place, depth + 1) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _json(text: str, path: Path) -> list[Record]:
    values = list(_json_values(text, path))
    if len(values) == 1 and isinstance(only := values[0][1], dict):
        wrapped = [only[key] for key in _WRAPPERS if isinstance(only.get(key), list)]
        if len(wrapped) == 1 and "dialogue_id" not in only:
            values = [(1, wrapped[0])]
    records = []
    for line, value in values:
        if isinstance(value, list):
            records += [Record(f"{path}, item {i}", item) for i, item in enumerate(value, 1)]
        else:
            records.append(Record(f"{path}, line {line}", value))
    for place, value in records:
        if not isinstance(value, dict):
            raise InputError(f"{place}: expected an object {{...}}, found {as_text(value)[:40]!r}.")
    return records


def _json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so one reader serves JSON and JSON Lines."""
    line, counted, end = 1, 0, 0
    while start := _NOT_SPACE.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        value, end = next_json(text, counted, f"{path}, line {line}")
        yield line, value


def _parquet(path: Path) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = pa.BufferReader(read_bytes(path))
    try:
        file = pq.ParquetFile(content)
        size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        limits.check_unpacked(size, path)
        rows = file.read().to_pylist()
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Write it again.") from None
    return [Record(f"{path}, row {i}", row) for i, row in enumerate(rows, 1)]


def _excel(path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        limits.check_unpacked(sum(part.file_size for part in zipfile.ZipFile(content).infolist()), path)
        book = openpyxl.load_workbook(content, data_only=True)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile or its XML parser raises
        raise InputError(f"{path} is not a whole .xlsx file ({error}). Save it again.") from None
    sheets = {f"{path}, sheet {sheet.title}": list(sheet.values) for sheet in book.worksheets}
    tables = [name for name, rows in sheets.items() if _header(rows, is_known)[0] > 1]
    tables = tables or list(sheets)[:1]
    for name in sheets.keys() - tables:
        notes.add("Sheets left out, which hold no table of rollouts", name)
    return [record for name in tables for record in _table(sheets[name], name, is_known, notes)]


def _csv(text: str, path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    csv.field_size_limit(2**31 - 1)  # a cell can hold a whole rollout
    top = text.splitlines()[:_HEADER_ROWS]

    def fit(separator: str) -> tuple[int, int]:
        rows = [line.replace('"', "").split(separator) for line in top]
        return _header(rows, is_known)[0], len(rows[0]) if rows else 0

    separator = max(",;\t|", key=fit)
    # A space after each separator is layout if the header has it too, and otherwise part of the text.
    spaced = any(
        f"{separator} " in line and _header([line.split(separator)], is_known)[0] > 1 for line in top
    )
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(
            f'{path}, row {len(rows) + 1}: broken quoting ({error}). Put such a cell in "..." '
            'and write each quote inside it as "".'
        ) from None
    return _table(rows, str(path), is_known, notes)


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
    _refuse_repeats(header, name)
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
            named = zip(header, row, strict=False)
            records.append(Record(place, {heading: cell for heading, cell in named if heading}))
    for column in (i for i, heading in enumerate(header) if not heading):
        if any(any(row[column : column + 1]) for row in cells[start:]):
            notes.add("Columns left out, which have no heading", f"{name}, column {column + 1}")
    return records


def _refuse_repeats(names: Sequence[str], place: str) -> None:
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{place} has two columns named {listing(twice)}. Rename or remove one.")
