"""From files to rollouts: choosing the reader by what each file holds."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rewardlab.data.files import limits
from rewardlab.data.files.reading import checksum, read_json
from rewardlab.data.formats.assembly import Found, by_job, without_paths
from rewardlab.data.formats.chat import as_messages, without_reply
from rewardlab.data.formats.dialects import is_message, normalize
from rewardlab.data.formats.fields import (
    EACH_ROW,
    OWN_IDS,
    found_fields,
    is_known,
    squeezed,
    standardize,
)
from rewardlab.data.formats.logs import NO_TASK_ID, own_id
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.native import (
    DECLARED,
    KEPT_OPTIONS,
    OUTCOMES,
    STATED,
    check_whole,
    counted_from_zero,
)
from rewardlab.data.formats.readers import (
    COMPLETIONS,
    NATIVE,
    SHAPES,
    TABLE,
    Reader,
    producer_of,
    shape_of,
    with_files,
)
from rewardlab.data.formats.records import (
    FILE,
    SCOPE,
    SUFFIXES,
    Record,
    object_records,
    read_records,
    suffix_of,
)
from rewardlab.data.formats.values import as_list, as_text, at, nested
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, fixed_shape, listing

_LOOKED_AT = 200  # a file's first records, by which its container is recognized
_OTHER_FILES = "Files left out, of a kind that holds no rollouts"
_RECIPE = (
    "For any other format, hand load_corpus a list of messages for each rollout: see "
    '"Any other format" in docs/formats.md.'
)


class NotUnderstood(InputError):
    """A whole file holds no rollouts in any known form."""


def read_object(data: Any, name: str, reading: Reading) -> list[Found]:
    if isinstance(data, Mapping):
        raise InputError(f"{name} has the parts {listing(data)}. Pass one of them, or a list of records.")
    producer, records = _recognized(object_records(data), reading)
    return _rollouts(_unpacked(producer, records, name, reading.notes), producer, name, None, reading)


def read_files(paths: Sequence[Path], reading: Reading, skipped: Iterable[object]) -> list[Found]:
    """`skipped` are the tables of outcomes and labels, which may lie among the logs."""
    notes = reading.notes
    left_out = {Path(path).expanduser().resolve() for path in skipped if isinstance(path, str | os.PathLike)}
    top_of = {file: path if path.is_dir() else None for path in paths for file in _files(path, notes)}
    files = [file for file in top_of if file in paths or not left_out or file.resolve() not in left_out]
    in_folders = [file for file in files if file not in paths]
    layouts = []
    for find in with_files("layout", in_folders, reading.reader):
        if layout := find(in_folders, paths):
            layouts.append(layout)
            in_folders = layout.transcripts
            notes.discard(_OTHER_FILES)
    kept = {*paths, *in_folders}
    groups = top_of | {file: trial for layout in layouts for file, trial in layout.trials.items()}
    entries = _read_each([file for file in files if file in kept], paths, groups, reading)
    for layout in layouts:
        entries = layout.placed(entries, notes)
    if layouts and all(entry.scope for entry in entries):
        notes.discard(NO_TASK_ID)
    return by_job(entries)


def _read_each(
    files: Sequence[Path], paths: Sequence[Path], groups: Mapping[Path, Path | None], reading: Reading
) -> list[Found]:
    """Where a run may draw on several files, those of one group are read together."""
    notes = reading.notes
    entries: list[Found] = []
    errors = []
    together: dict[tuple[Reader, Path | None], list[Record]] = defaultdict(list)
    for file in tqdm(files, desc="Reading", unit="file", delay=2, disable=len(files) == 1):
        try:
            producer, records = _recognized(
                read_records(file, partial(is_known, fields=reading.fields), notes), reading
            )
            if producer and hasattr(producer.module, "JOINS_FILES"):
                together[producer, groups[file]] += (
                    Record(place, {**row, FILE: str(file)}) for place, row in records
                )
            else:
                entries += _rollouts(
                    _unpacked(producer, records, str(file), notes), producer, str(file), file, reading
                )
        except NotUnderstood as error:
            if file in paths:
                raise InputError(str(error)) from None
            errors.append(error)
            notes.add("Files left out, which hold no rollouts in a known form", file)
    for (producer, _), pool in together.items():
        by_file: dict[str, list[Record]] = defaultdict(list)
        for place, values in _unpacked(producer, pool, listing(paths, 3), notes):
            by_file[values[FILE]].append(Record(place, values))
        for name, raw in by_file.items():
            entries += _rollouts(raw, producer, name, Path(name), reading)
    if errors and not entries:
        raise InputError(str(errors[0]))
    return entries


def _files(path: Path, notes: Notes) -> Iterator[Path]:
    if path.is_file():
        _check_stored(path)
        yield path
    elif (path / "run.json").is_file() and (path / "corpus.jsonl").is_file():
        yield from _files(path / "corpus.jsonl", notes)
    else:
        for file in sorted(filter(Path.is_file, path.rglob("*"))):
            hidden = any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
            if not hidden and suffix_of(file) in SUFFIXES:
                yield file
            elif not hidden:
                notes.add(_OTHER_FILES, file.name)


def _check_stored(path: Path) -> None:
    """A run's manifest holds a hash of its corpus."""
    if path.name == "corpus.jsonl" and (manifest := path.with_name("run.json")).is_file():
        expected = at(read_json(manifest), "settings") or {}
        if not checksum(path).startswith(expected.get(path.name, "")):
            raise InputError(f"{path} was cut short or changed since the run wrote it. Copy the run again.")


def _rollouts(
    raw: list[Record], producer: Reader | None, name: str, file: Path | None, reading: Reading
) -> list[Found]:
    form = producer.title if producer else ""
    if not raw:
        if not form:
            reading.notes.add("Empty files", name)
        return []
    if not form and _is_one_conversation(raw, file, reading):
        named = {"id": file.name.partition(".")[0]} if file else {}
        raw = [Record(name, named | {"messages": [record.values for record in raw]})]
        form = "a list of messages"
    scopes = {place: as_text(values.get(SCOPE)) for place, values in raw} if form else {}
    if form:
        raw = [
            Record(place, {k: v for k, v in values.items() if k not in (FILE, SCOPE)})
            for place, values in raw
        ]
    check_whole(raw, name)
    _read_header(raw[0], file, reading)
    records = standardize(raw, reading.fields, name)
    is_whole = any(
        isinstance(r.values.get(key), list) for r in records[:_LOOKED_AT] for key in ("turns", "messages")
    )
    if not form and not is_whole and (speaker := TABLE.module.speaker_column(records)):
        records = TABLE.module.conversations(records, speaker, name, reading)
        form = "a table of messages"
    records = _with_task_ids(records, reading)
    names = {key for record in records for key in record.values}
    shape = shape_of(names, _has_messages(records[0])) if records else None
    if reading.reader in SHAPES and not form and shape != reading.reader:
        shape = reading.reader if shape and {shape, reading.reader} == {COMPLETIONS, TABLE} else None
    if not shape:
        raise _not_understood(raw, names, name)
    reading.formats[form or shape.title] = None
    placed = shape.module.rollouts(records, reading)
    spoken = list(_with_turns(placed, reading.notes))
    rollouts = counted_from_zero([rollout for _, rollout in spoken], name, reading.notes)
    return [
        Found(rollout, place, file, scopes.get(place, ""), shape == NATIVE)
        for (place, _), rollout in zip(spoken, rollouts, strict=True)
    ]


def _read_header(first: Record, file: Path | None, reading: Reading) -> None:
    """A corpus that rewardlab saved says on its first line how it was read, and a run's in its manifest."""
    reading.outcomes.update(map(str, as_list(first.values.get(OUTCOMES))))
    reading.stated.update(first.values.get(STATED) or {})
    reading.writes.update(first.values.get(DECLARED) or {})
    if file and file.name == "corpus.jsonl" and (manifest := file.with_name("run.json")).is_file():
        settings = at(read_json(manifest), "settings") or {}
        reading.stated.update(
            {name: settings[name] for name in KEPT_OPTIONS if settings.get(name) is not None}
        )
        reading.writes.update(settings.get("declared_writes") or {})


def _with_turns(placed: Iterable[tuple[str, Rollout]], notes: Notes) -> Iterator[tuple[str, Rollout]]:
    for place, rollout in placed:
        limits.check_turns(len(rollout.turns), f"{place}: this rollout")
        yield place, rollout if rollout.turns else without_reply(rollout, place, notes)


def _recognized(given: Iterable[Record], reading: Reading) -> tuple[Reader | None, Iterator[Record]]:
    """The producer of these records, if they are in no plain shape; and the records again."""
    records = iter(given)
    stated = reading.reader
    if stated in SHAPES or (not stated and reading.fields.keys() & {"messages", "turns", "response"}):
        return None, records
    if stated and not hasattr(stated.module, "read"):  # it names only the folder's layout
        stated = None
    start = list[Record]()
    for place, values in islice(records, _LOOKED_AT):
        start.append(Record(place, values))
        if stated and stated.module.recognizes(dict(values)):
            return stated, chain(start, records)
        if not stated and (producer := producer_of(values, place)):
            return producer, chain(start, records)
    # A producer's events may also stand in a bare list.
    if stated and start and not (hasattr(stated.module, "messages") and is_message(start[0].values)):
        raise NotUnderstood(
            f"{start[0].place} is not in the format {stated.name}. Its fields are: {found_fields(start)}."
        )
    return None, chain(start, records)


def _unpacked(producer: Reader | None, records: Iterable[Record], name: str, notes: Notes) -> list[Record]:
    """A record for each rollout."""
    if not producer:
        return list(records)
    advice = f"It looks like {producer.title}: export it again, or state its format with format= or fields=."
    with fixed_shape(name, advice):
        return list(producer.module.read(records, notes))


def _is_one_conversation(raw: Sequence[Record], file: Path | None, reading: Reading) -> bool:
    """Whether each record is a message, and none says which conversation it belongs to."""
    if reading.fields.keys() & {"dialogue_id", "messages", "turns", "response"}:
        return False
    if file and suffix_of(file) in (".csv", ".tsv", ".xlsx"):
        return False
    ids = {squeezed(name) for name in (*OWN_IDS[:-2], "dialogue_id", "task_id", "messages")}
    start = raw[:_LOOKED_AT]
    has_ids = any(squeezed(key) in ids for key in raw[0].values)
    return not has_ids and 2 * sum(is_message(record.values) for record in start) > len(start)


def _has_messages(record: Record) -> bool:
    return any(map(is_message, as_list(record.values.get("response"))[:1]))


def _with_task_ids(records: list[Record], reading: Reading) -> list[Record]:
    """Without a field for it, the task is a bare `id` that different records share, or a `task` that is a
    name.
    """
    if reading.fields.get("dialogue_id") == EACH_ROW:
        names = (own_id(values) or Path(place).name for place, values in records)
        return [
            Record(r.place, {**r.values, "dialogue_id": name}) for r, name in zip(records, names, strict=True)
        ]
    if any("dialogue_id" in record.values for record in records):
        return records
    for column in ("id", "uid", "task"):
        first: dict[str, Mapping[str, Any]] = {}
        ids = [as_text(record.values.get(column)) for record in records]
        repeats = [first.setdefault(task, r.values) != r.values for task, r in zip(ids, records, strict=True)]
        is_name = column == "id" or (len(first) > 1 and not any(" " in task for task in first))
        if all(ids) and any(repeats) and is_name and (column != "task" or _one_request_each(records, ids)):
            return [
                Record(r.place, {**r.values, "dialogue_id": task, column: None})
                for task, r in zip(ids, records, strict=True)
            ]
    return records


def _one_request_each(records: Sequence[Record], ids: Sequence[str]) -> bool:
    """Whether a field names tasks, and not kinds of task: its rollouts open with nearly the same words."""
    first: dict[str, str] = {}
    for name, record in islice(zip(ids, records, strict=True), _LOOKED_AT):
        entries = as_messages(record.values.get("messages") or record.values.get("prompt"), "user")
        asked = next((m.text for m in normalize(entries[:4], Notes()) if m.role == "user"), "")
        if first.setdefault(name, without_paths(asked)) != without_paths(asked):
            return False
    return True


def _not_understood(raw: Sequence[Record], names: set[str], name: str) -> NotUnderstood:
    first = {key: nested(value) for key, value in raw[0].values.items()}
    lists = {key: value[0] for key, value in first.items() if isinstance(value, list) and value}
    if (
        len(raw) == 1
        and len(lists) > 1
        and all(isinstance(v, dict) and "response" in v for v in lists.values())
    ):
        return NotUnderstood(
            f"{name} looks like MultiWOZ predictions, which need the corpus: put it in the "
            "predictions folder of `rewardlab download multiwoz`, or use rl.multiwoz.load."
        )
    wanted = {} if "dialogue_id" in names else {"dialogue_id": "<the task's id>"}
    if chats := [key for key, item in lists.items() if is_message(item)]:
        wanted["messages"] = chats[0]
    elif any(isinstance(value, list | dict) for value in first.values()) and "response" not in names:
        return NotUnderstood(
            f"{name} is in no format that rewardlab knows. Its fields are: {found_fields(raw)}. "
            f'If one of them is a list of chat messages, name it: fields={{"messages": "NAME"}}. {_RECIPE}'
        )
    elif not names & {"response", "turns"}:
        wanted["response"] = "<the system's reply>"
    mapping = ", ".join(f'"{field}": "{path}"' for field, path in wanted.items())
    return NotUnderstood(
        f"{name}: cannot find {listing(wanted)}. The fields found are: {found_fields(raw)}. "
        f'Say which is which, with dots for nested ones: fields={{{mapping}, "success": "<the outcome>"}}. '
        'A chat log maps "messages", and a preference pair "chosen" and "rejected", in place of "response". '
        f"{_RECIPE}"
    )
