"""Files as records: JSON, JSON Lines, Parquet, CSV and Excel all become lists of mappings."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rewardlab.data.files import limits
from rewardlab.data.files.reading import next_json, read_bytes, read_lines, read_text, zipped_json
from rewardlab.data.formats.dialects import ROLES, is_message
from rewardlab.data.formats.values import as_text, at
from rewardlab.data.notes import Notes
from rewardlab.errors import InputError, listing

SUFFIXES = (".jsonl", ".ndjson", ".json", ".traj", ".eval", ".parquet", ".csv", ".tsv", ".xlsx")
_SUMMARY_ROW = re.compile(r"\W*(total|sum|mean|average|note|source)", re.IGNORECASE)
_WRAPPERS = (
    "data",
    "results",
    "rows",
    "records",
    "rollouts",
    "episodes",
    "spans",
    "traces",
    "events",
    "items",
)
_OF_ONE_ROLLOUT = {"dialogue_id", "messages", "task_id", "instance_id", "app_name", "appName"}
_HEADER_ROWS = 30  # how far down a header is looked for
_NOT_SPACE = re.compile(r"\S")

SCOPE = "_scope"  # the key of the evaluation in which a record's task id is unique
FILE = "_file"  # the key under which a record names its file, where several files are read together

IsKnown = Callable[[str], bool]


class Record(NamedTuple):
    place: str  # for messages: "logs.csv, row 7"
    values: Mapping[str, Any]


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, is_known: IsKnown, notes: Notes) -> Iterable[Record]:
    """`is_known` says whether a column's name is an expected one, which marks a table's header."""
    suffix = suffix_of(path)
    if not path.exists():  # a mistyped folder is no unknown kind of file
        raise InputError(f"{path} does not exist. Check the path.")
    if suffix in (".eval", ".zip"):
        return _archive(path)
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: cannot read this kind of file. Use one of: {listing(SUFFIXES, 9)}.")
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xlsx":
        return _excel(path, is_known, notes)
    if suffix not in (".csv", ".tsv"):
        return _json(path)
    limits.check_lines(text := read_text(path), path)
    return _csv(text, path, is_known, notes)


def object_records(data: Any) -> list[Record]:
    """Of a DataFrame, a Hugging Face `Dataset`, or a list of mappings."""
    if isinstance(data, pd.DataFrame):
        return frame_records(data)
    is_arrow = hasattr(data, "to_list")
    rows = enumerate(data.to_list() if is_arrow else data)
    return [_record(f"row {i}", _plain(row, f"row {i}", nulls=not is_arrow)) for i, row in rows]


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


def _plain(value: Any, place: str, depth: int = 1, nulls: bool = False) -> Any:
    """pandas holds lists as arrays.

    Arrow may hold text as bytes, and gives objects each other's keys as nulls.
    """
    if depth > limits.MAX_DEPTH:
        raise limits.too_deep(place)
    if isinstance(value, np.ndarray | list | tuple):
        if (
            len(value)
            and all(type(item) is tuple and len(item) == 2 for item in value)
            and len(dict(value)) == len(value)
            and value[0][0] not in ROLES
        ):
            return _plain(dict(value), place, depth, nulls)  # a map, as pandas holds it
        return [_plain(item, place, depth + 1, nulls) for item in value]
    if isinstance(value, Mapping):
        kept = (item for item in value.items() if nulls or item[1] is not None or item[0] == "response")
        return {str(_plain(key, place)): _plain(item, place, depth + 1, nulls) for key, item in kept}
    if isinstance(value, bytes):
        return value.decode(errors="replace") if b"\0" not in value else "<file>"
    if hasattr(value, "model_dump"):  # a message of an SDK, or of LangChain
        return _plain(value.model_dump(), place, depth + 1)
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else str(value)


def _json(path: Path) -> Iterator[Record]:
    values = _json_values(path)
    start = list(islice(values, 2))
    if len(start) == 1 and isinstance(only := start[0][1], dict):
        wrapped = [only[key] for key in _WRAPPERS if isinstance(only.get(key), list)]
        if len(wrapped) == 1 and not only.keys() & _OF_ONE_ROLLOUT:
            start = [(1, wrapped[0])]
    for line, value in chain(start, values):
        if isinstance(value, list) and (len(start) == 1 or not any(map(is_message, value[:3]))):
            yield from (_record(f"{path}, item {i}", item) for i, item in enumerate(value, 1))
        else:
            yield _record(f"{path}, line {line}", value)


def _record(place: str, value: Any) -> Record:
    if isinstance(value, list) and any(map(is_message, value[:3])):
        return Record(place, {"messages": value})
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected an object {{...}}, found {as_text(value)[:40]!r}.")
    return Record(place, value)


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so one reader serves JSON and JSON Lines."""
    lines = read_lines(path)
    for line, text in enumerate(lines, 1):
        if suffix_of(path) in (".jsonl", ".ndjson"):  # in other files, one line may hold every record
            limits.check_lines(text, path, line)
        counted = 0
        end = 0
        while start := _NOT_SPACE.search(text, end):
            at_line = line + text.count("\n", counted, start.start())
            try:
                value, end = next_json(text, start.start(), f"{path}, line {at_line}")
            except InputError:
                if not (rest := "".join(lines)):
                    raise
                text += rest  # the value may go on over several lines
                continue
            line = at_line
            counted = start.start()
            yield line, value


def _archive(path: Path) -> Iterator[Record]:
    """Inspect's log, or a data set in ConvLab's unified format."""
    advice = "Write it again."
    headers = ("header.json", "_journal/start.json")
    header: Any = next((value for _, value in zipped_json(path, headers.__contains__, advice)), {})
    wanted = re.compile(r"samples/.*\.json|(.*/)?dialogues\.json").fullmatch
    for name, value in zipped_json(path, lambda name: bool(wanted(name)), advice):
        for item in value if isinstance(value, list) else [{"eval": at(header, "eval"), "samples": [value]}]:
            yield _record(f"{path}, {name}", item)


def _parquet(path: Path) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = pa.BufferReader(read_bytes(path))
    try:
        file = pq.ParquetFile(content)
        size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        limits.check_unpacked(size, path)
        # That size counts a dictionary's entries once. No cell is larger, so such batches fit in memory.
        batches = max(1, min(4096, 2**28 // max(size, 1)))
        unpacked = 0
        for batch in file.iter_batches(batches):
            limits.check_unpacked(unpacked := unpacked + batch.nbytes, path)
        rows = file.read().to_pylist(maps_as_pydicts="strict")
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Write it again.") from None
    places = [f"{path}, row {i}" for i in range(1, len(rows) + 1)]
    return [
        Record(place, {k: _plain(v, place) for k, v in row.items()})
        for place, row in zip(places, rows, strict=True)
    ]


def _excel(path: Path, is_known: IsKnown, notes: Notes) -> list[Record]:
    import openpyxl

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
    """A sheet's rows.

    Going through its stored cells skips the empty ones that `sheet.values` would make up.
    """
    from openpyxl.utils.escape import unescape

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
            named = zip_longest(header, row[: len(header)])
            records.append(Record(place, {heading: cell for heading, cell in named if heading}))
    for column in (i for i, heading in enumerate(header) if not heading):
        if any(any(row[column : column + 1]) for row in cells[start:]):
            notes.add("Columns left out, which have no heading", f"{name}, column {column + 1}")
    return records


def _refuse_repeats(names: Sequence[str], place: str) -> None:
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{place} has two columns named {listing(twice)}. Rename or remove one.")
