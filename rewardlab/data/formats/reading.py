"""From files to rollouts: choosing the reader by what each file holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rewardlab.data import Notes, Rollout, grouped
from rewardlab.data.formats import native
from rewardlab.data.formats.assembly import Found
from rewardlab.data.formats.fields import found_fields, is_known, standardize
from rewardlab.data.formats.files import read_records
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.native import DECLARED, OUTCOMES, STATED
from rewardlab.data.formats.readers import NATIVE, SHAPES, Placed, Reader, producer_of
from rewardlab.data.formats.records import FILE, LOOKED_AT, SCOPE, Record, as_list, as_text, at
from rewardlab.data.origin import LASTING
from rewardlab.errors import InputError, NotUnderstood, fixed_shape, listing
from rewardlab.files import limits
from rewardlab.files.reading import checksum, read_json
from rewardlab.progress import progress_bar


def read_object(data: Any, name: str, reading: Reading) -> list[Found]:
    if isinstance(data, Mapping):
        raise InputError(f"{name} has the parts {listing(data)}. Pass one of them, or a list of records.")
    from rewardlab.data.formats.frames import object_records

    producer, records = _recognized(object_records(data), reading)
    return _found(_unpacked(producer, records, name, reading.notes), producer, name, None, reading)


def _check_stored(path: Path) -> None:
    """A run's manifest holds a hash of its corpus."""
    if path.name == "corpus.jsonl" and (manifest := path.with_name("run.json")).is_file():
        expected = at(read_json(manifest), "settings") or {}
        if not checksum(path).startswith(expected.get(path.name, "")):
            raise InputError(f"{path} was cut short or changed since the run wrote it. Copy the run again.")


def _found(
    raw: list[Record], producer: Reader | None, name: str, file: Path | None, reading: Reading
) -> list[Found]:
    if not raw:
        if not producer:
            reading.notes.add("Empty files", name)
        return []
    scopes = {place: as_text(values.get(SCOPE)) for place, values in raw} if producer else {}
    if producer:
        raw = [record.without(FILE, SCOPE) for record in raw]
    native.check_whole(raw, name)
    _read_header(raw[0], file, reading)
    is_native = all("dialogue_id" in values and isinstance(values.get("turns"), list) for _, values in raw)
    if is_native and not reading.fields:
        records, shape, title = standardize(raw, {}, name), NATIVE, NATIVE.title
    else:
        from rewardlab.data.formats.shapes import shaped

        records, shape, title = shaped(raw, name, file, reading, is_plain=not producer)
    reading.formats[producer.title if producer else title] = None
    spoken = list(_with_turns(shape.format.rollouts(records, reading), reading.notes))
    rollouts = native.counted_from_zero([rollout for _, rollout in spoken], name, reading.notes)
    pairs = zip((place for place, _ in spoken), rollouts, strict=True)
    return [Found(rollout, place, file, scopes.get(place, ""), shape == NATIVE) for place, rollout in pairs]


def _read_header(first: Record, file: Path | None, reading: Reading) -> None:
    """A corpus that rewardlab saved says on its first line how it was read, and a run's in its manifest."""
    reading.outcomes.update(map(str, as_list(first.values.get(OUTCOMES))))
    given = first.values.get(STATED) or {}
    reading.stated.update({name: given[name] for name in LASTING if name in given})
    reading.writes.update(first.values.get(DECLARED) or {})
    if file and file.name == "corpus.jsonl" and (manifest := file.with_name("run.json")).is_file():
        settings = at(read_json(manifest), "settings") or {}
        reading.stated.update({name: settings[name] for name in LASTING if settings.get(name) is not None})
        reading.writes.update(settings.get("declared_writes") or {})


def _with_turns(placed: Iterable[tuple[str, Rollout]], notes: Notes) -> Placed:
    for place, rollout in placed:
        limits.check_turns(len(rollout.turns), f"{place}: this rollout")
        yield place, rollout if rollout.turns else native.without_reply(rollout, place, notes)


def _recognized(given: Iterable[Record], reading: Reading) -> tuple[Reader | None, Iterator[Record]]:
    """The producer of these records, if they are in no plain shape; and the records again."""
    records = iter(given)
    stated = reading.reader
    if stated in SHAPES or (not stated and reading.fields.keys() & {"messages", "turns", "response"}):
        return None, records
    if stated and not stated.format.read:  # it names only the folder's layout
        stated = None
    start = list[Record]()
    for place, values in islice(records, LOOKED_AT):
        start.append(Record(place, values))
        if stated and stated.format.recognizes(dict(values)):
            return stated, chain(start, records)
        if not stated and (producer := producer_of(values, place)):
            return producer, chain(start, records)
    # A producer's events may also stand in a bare list.
    if stated and start and stated.format.messages(dict(start[0].values), Notes()) is None:
        fields = found_fields(start)
        raise NotUnderstood(f"{start[0].place} is not in the format {stated.name}. Its fields are: {fields}.")
    return None, chain(start, records)


def _unpacked(producer: Reader | None, records: Iterable[Record], name: str, notes: Notes) -> list[Record]:
    """A record for each rollout."""
    if not (producer and (read := producer.format.read)):
        return list(records)
    advice = f"It looks like {producer.title}: export it again, or state its format with format= or fields=."
    with fixed_shape(name, advice):
        return list(read(records, notes))


def read_each(
    files: Sequence[Path], paths: Sequence[Path], groups: Mapping[Path, Path | None], reading: Reading
) -> list[Found]:
    """Where a run may draw on several files, those of one group are read together."""
    notes = reading.notes
    entries: list[Found] = []
    errors = []
    together: dict[tuple[Reader, Path | None], list[Record]] = defaultdict(list)
    for file in progress_bar(files, desc="Reading", unit="file", disable=len(files) == 1):
        _check_stored(file)
        try:
            given = read_records(file, partial(is_known, fields=reading.fields), notes)
            producer, records = _recognized(given, reading)
            if producer and producer.format.joins_files:
                named = [Record(place, {**row, FILE: str(file)}) for place, row in records]
                together[producer, groups.get(file)] += named
            else:
                raw = _unpacked(producer, records, str(file), notes)
                entries += _found(raw, producer, str(file), file, reading)
        except NotUnderstood as error:
            if file in paths:
                raise InputError(str(error)) from None
            errors.append(error)
            notes.add("Files left out, which hold no rollouts in a known form", file)
    for (producer, _), pool in together.items():
        runs = _unpacked(producer, pool, listing(paths, 3), notes)
        for name, raw in grouped((run.values[FILE], run) for run in runs).items():
            entries += _found(raw, producer, name, Path(name), reading)
    if errors and not entries:
        raise InputError(str(errors[0]))
    return entries
