"""`load_corpus`: choosing the reader by what a file holds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from rewardlab import multiwoz
from rewardlab.core.corpus import Corpus, Notes, Rollout
from rewardlab.errors import InputError, listing
from rewardlab.formats.caspi import is_caspi, load_caspi
from rewardlab.formats.chat import as_messages, chat_rollout, role_of
from rewardlab.formats.fields import FIELDS, Fields, check_fields, found_fields, is_known, standardize
from rewardlab.formats.metrics import ended_in_error, read_metrics
from rewardlab.formats.native import counted_from_zero, native_rollout
from rewardlab.formats.preferences import pair_fields, pair_rollouts
from rewardlab.formats.records import SUFFIXES, Record, frame_records, read_records, suffix_of
from rewardlab.formats.table import table_rollouts
from rewardlab.formats.values import as_text, nested
from rewardlab.multiwoz.rollouts import is_root
from rewardlab.storage import limits
from rewardlab.storage.reading import PathLike


def load_corpus(
    data: PathLike | pd.DataFrame,
    *,
    fields: Fields | None = None,
    caspi_k: int | None = None,
    caspi_metric: str | None = None,
) -> Corpus:
    """Read a file, a folder or a DataFrame in any format of `docs/formats.md`.

    `fields` maps rewardlab's names to the data's own, as in `{"dialogue_id": "task.id",
    "success": "result.passed"}`. `caspi_k` and `caspi_metric` choose among CASPI's reports.
    """
    fields, notes = fields or {}, Notes()
    check_fields(fields)
    if isinstance(data, pd.DataFrame):
        return _corpus(
            {"": _rollouts(frame_records(data), "The DataFrame", fields, notes)}, "The DataFrame", notes
        )
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a file or folder of rollouts.")
    if is_root(path):
        return multiwoz.load(path)
    if path.parent.name == "predictions" and is_root(path.parent.parent):
        return multiwoz.load(path.parent.parent, predictions=[path])
    if is_caspi(path):
        return load_caspi(path, caspi_k, caspi_metric)

    by_file = {}
    for file in _files(path, notes):
        records = read_records(file, partial(is_known, fields=fields), notes)
        name = file.relative_to(path).as_posix() if path.is_dir() else ""
        by_file[name] = _rollouts(records, str(file), fields, notes)
    return _corpus(by_file, str(path), notes)


def _files(path: Path, notes: Notes) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif (path / "run.json").is_file():
        yield path / "corpus.jsonl"
    else:
        for file in sorted(filter(Path.is_file, path.rglob("*"))):
            hidden = any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
            if not hidden and suffix_of(file) in SUFFIXES:
                yield file
            elif not hidden:
                notes.add("Files left out, of a kind that holds no rollouts", file.name)


def _rollouts(raw: Sequence[Record], name: str, fields: Fields, notes: Notes) -> list[Rollout]:
    if not raw:
        notes.add("Empty files", name)
        return []
    records = _with_ids(standardize(raw, fields, name))
    names = {key for record in records for key in record.values}
    declared = [key.removeprefix("metrics.") for key in fields if key not in FIELDS]
    if pair := pair_fields(names):
        placed = pair_rollouts(records, pair, notes)
    elif "messages" in names or ({"turns", "dialogue_id"} <= names and "response" not in names):
        placed = _whole_rollouts(records, declared, notes)
    elif {"prompt", "response"} <= names and not names & {"turn", "user", "rollout_id"}:
        placed = _whole_rollouts([_as_chat(record) for record in records], declared, notes)
    elif {"dialogue_id", "response"} <= names:
        placed = table_rollouts(records, declared, notes)
    else:
        raise _not_understood(raw, names, name)

    rollouts = []
    places: dict[tuple[str, ...], str] = {}
    for place, rollout in placed:
        limits.check_turns(len(rollout.turns), f"{place}: this rollout")
        key = (*rollout.key, rollout.source)
        if rollout.rollout_id and key in places:
            raise InputError(
                f"{place} repeats rollout {rollout.rollout_id!r} of dialogue {rollout.dialogue_id!r} "
                f"from {places[key]}. Remove it, or give it its own rollout_id."
            )
        places[key] = place
        if rollout.turns:
            rollouts.append(rollout)
        else:
            notes.add("Rollouts left out, in which the system never speaks", place)
    return counted_from_zero(rollouts, name, notes)


def _whole_rollouts(
    records: Sequence[Record], declared: Sequence[str], notes: Notes
) -> Iterator[tuple[str, Rollout]]:
    for record, metrics in zip(records, read_metrics(records, declared, notes), strict=True):
        rollout = (chat_rollout if "messages" in record.values else native_rollout)(record, notes)
        if ended_in_error(record.values):
            notes.add("Trials that ended in an error, whose metrics count as missing", record.place)
            metrics = {}
        yield record.place, replace(rollout, metrics=metrics)


def _as_chat(record: Record) -> Record:
    place, values = record
    reply = as_messages(values.get("response"), "assistant") or [{"role": "assistant"}]
    return Record(place, {**values, "messages": as_messages(values.get("prompt"), "user") + reply})


def _with_ids(records: list[Record]) -> list[Record]:
    """A bare `id` that repeats is the task's."""
    ids = [as_text(record.values.get("id")) for record in records]
    if not all(ids) or len(set(ids)) == len(ids) or any("dialogue_id" in r.values for r in records):
        return records
    return [Record(place, {**values, "dialogue_id": values["id"]}) for place, values in records]


def _corpus(by_file: dict[str, list[Rollout]], name: str, notes: Notes) -> Corpus:
    """Give each rollout an id of its own, and in a folder a source: its file's name."""
    drafts = []
    for file, rollouts in by_file.items():
        stem = file.removesuffix(".gz").rpartition(".")[0] if len(by_file) > 1 else ""
        is_system = len({rollout.dialogue_id for rollout in rollouts}) > 1
        drafts += [(stem, r if r.source or not is_system else replace(r, source=stem)) for r in rollouts]
    if not drafts:
        raise InputError(f"{name} holds no rollouts. {' '.join(f'{note}.' for note in notes)}".strip())
    counts = Counter(rollout.key for _, rollout in drafts)
    taken = {key for key, count in counts.items() if count == 1 and key[1]}
    named = []
    for stem, rollout in drafts:
        if counts[rollout.key] > 1 or not rollout.rollout_id:
            base = "/".join(filter(None, (rollout.source or stem, rollout.rollout_id)))
            options = (f"{base}-{n}" if base and n else base or str(n) for n in range(len(drafts) + 1))
            free = next(option for option in options if (rollout.dialogue_id, option) not in taken)
            if rollout.rollout_id:
                notes.add("Rollout ids used by several sources or files, now prefixed with those", free)
            rollout = replace(rollout, rollout_id=free)
            taken.add(rollout.key)
        named.append(rollout)
    metrics = dict.fromkeys(metric for rollout in named for metric in rollout.metrics)
    for rollout in named:
        for metric in metrics.keys() - rollout.metrics.keys():
            notes.add(f"Rollouts without {metric}, left out of that metric alone", "/".join(rollout.key))
    return Corpus.from_rollouts(named, notes=notes)


def _not_understood(raw: Sequence[Record], names: set[str], name: str) -> InputError:
    first = {key: nested(value) for key, value in raw[0].values.items()}
    lists = {key: value[0] for key, value in first.items() if isinstance(value, list) and value}
    if (
        len(raw) == 1
        and len(lists) > 1
        and all(isinstance(v, dict) and "response" in v for v in lists.values())
    ):
        return InputError(
            f"{name} looks like MultiWOZ predictions, which need the corpus: put it in the "
            "predictions folder of `rewardlab download multiwoz`, or use rl.multiwoz.load."
        )
    wanted = {} if "dialogue_id" in names else {"dialogue_id": "<the task's id>"}
    if chats := [key for key, item in lists.items() if role_of(item)]:
        wanted["messages"] = chats[0]
    elif not names & {"response", "turns"}:
        wanted["response"] = "<the system's reply>"
    mapping = ", ".join(f'"{field}": "{path}"' for field, path in wanted.items())
    return InputError(
        f"{name}: cannot find {listing(wanted)}. The fields found are: {found_fields(raw)}. "
        f'Say which is which, with dots for nested ones: fields={{{mapping}, "success": "<the outcome>"}}. '
        'A chat log maps "messages", and a preference pair "chosen" and "rejected", in place of "response".'
    )
