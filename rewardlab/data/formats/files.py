"""Files as records: JSON, JSON Lines, Parquet, CSV and Excel all become lists of mappings."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rewardlab.data import Notes
from rewardlab.data.formats.records import IsKnown, Record, as_record_at, at, holds_messages, suffix_of
from rewardlab.errors import InputError, listing
from rewardlab.files import limits
from rewardlab.files.reading import next_json, read_lines, zipped_json

SUFFIXES = (".jsonl", ".ndjson", ".json", ".traj", ".eval", ".parquet", ".csv", ".tsv", ".xlsx")
_WRAPPERS = "data results rows records rollouts episodes spans traces events items".split()
_OF_ONE_ROLLOUT = {"dialogue_id", "messages", "task_id", "instance_id", "app_name", "appName"}
_NOT_SPACE = re.compile(r"\S")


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
        from rewardlab.data.formats.frames import parquet_records

        return parquet_records(path)
    if suffix in (".csv", ".tsv", ".xlsx"):
        from rewardlab.data.formats.sheets import sheet_records

        return sheet_records(path, is_known, notes)
    return _json(path)


def _json(path: Path) -> Iterator[Record]:
    values = _json_values(path)
    start = list(islice(values, 2))
    if len(start) == 1 and isinstance(only := start[0][1], dict):
        wrapped = [only[key] for key in _WRAPPERS if isinstance(only.get(key), list)]
        if len(wrapped) == 1 and not only.keys() & _OF_ONE_ROLLOUT:
            start = [(1, wrapped[0])]
    for line, value in chain(start, values):
        if isinstance(value, list) and (len(start) == 1 or not holds_messages(value)):
            yield from (as_record_at(f"{path}, item {i}", item) for i, item in enumerate(value, 1))
        else:
            yield as_record_at(f"{path}, line {line}", value)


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
            yield as_record_at(f"{path}, {name}", item)
