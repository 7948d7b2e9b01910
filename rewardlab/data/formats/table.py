"""Tables with a turn in each row, or a message in each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rewardlab.data.formats.dialects import role_of
from rewardlab.data.formats.fields import METRIC_NAMES, OWN_IDS
from rewardlab.data.formats.metrics import Reading, is_outage, read_metrics, without_outage
from rewardlab.data.formats.native import in_order, read_turn, rollout_of
from rewardlab.data.formats.records import Record
from rewardlab.data.formats.values import as_number, as_text, is_empty, is_number
from rewardlab.data.labels import RANK_METRIC, is_outcome
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, listing

_TEXT_COLUMNS = ("response", "text", "content", "message", "utterance", "body", "value")
_ORDERS = ("turn", "message_index", "utt_idx", "position", "seq", "timestamp")
_OF_MESSAGES = ("tool_calls", "tool_call_id", "name", "reasoning_content", "is_error")
_OF_TURNS = ("calls", "reasoning")
_TURN_CONTENT = ("response", "user", "prompt", "act", "rollout_id")
_NO_TURN = "Rows left out, which hold a total or a remark and no turn"


def rollouts(records: Sequence[Record], reading: Reading) -> Iterator[tuple[str, Rollout]]:
    """Each rollout with its place. Its metrics and goal may stand on all its rows, or on one."""
    notes = reading.notes
    records = _without_totals(
        [Record(place, {"dialogue_id": row.get("conversation_id"), **row}) for place, row in records], notes
    )
    measured = read_metrics(
        [Record(place, {k: v for k, v in row.items() if k not in _OF_TURNS}) for place, row in records],
        reading,
    )
    metrics = [numbers for numbers, _ in measured]
    rows = _rows_by_rollout(records)
    varying = _first_changes(rows, metrics)
    if varying and not any(name in record.values for record in records for name in ("turn", "rollout_id")):
        notes.add("No turn or rollout_id column, so each row is a rollout of one turn", records[0].place)
        rows = [[i] for i in range(len(records))]
        varying = {}
    for name, i in varying.items():
        if name in {*METRIC_NAMES, *reading.declared, RANK_METRIC}:
            raise InputError(
                f"{records[i].place}: {name} differs between the turns of one rollout. A metric "
                "judges a whole rollout: give each attempt its own rollout_id, or call a column "
                "of per-turn values turn_label."
            )
        notes.add("Columns not read, because they change from turn to turn", name)

    for group in rows:
        place = records[group[0]].place
        shared = {k: v for i in reversed(group) for k, v in records[i].values.items() if not is_empty(v)}
        turns = [read_turn(_with_prompt(records[i])) for i in group]
        rollout = rollout_of(Record(place, shared), in_order(turns, place))
        # An error on some turns alone is a failed step, not a failed trial.
        is_ended = is_outage(shared | {"error": None}) or all(is_outage(records[i].values) for i in group)
        of_rollout = {name: value for i in group for name, value in metrics[i].items() if name not in varying}
        if is_ended:
            of_rollout = without_outage(of_rollout, place, notes)
        tags = {name: tag for i in reversed(group) for name, tag in measured[i][1].items()}
        yield place, replace(rollout, metrics=of_rollout, tags=tags)


def _rows_by_rollout(records: Sequence[Record]) -> list[list[int]]:
    """Rows with a rollout_id but no source belong to the rollout that has both."""
    keys = [
        tuple(as_text(values.get(name)).strip() for name in ("dialogue_id", "rollout_id", "source"))
        for _, values in records
    ]
    sources = {(task, attempt): source for task, attempt, source in dict.fromkeys(keys) if attempt and source}
    rows: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for row, (task, attempt, source) in enumerate(keys):
        rows[task, attempt, source or sources.get((task, attempt), "")].append(row)
    return list(rows.values())


def _first_changes(rows: Sequence[Sequence[int]], metrics: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """For each metric that changes within a rollout, the first row at which it does."""
    changes: dict[str, int] = {}
    for group in rows:
        first: dict[str, float] = {}
        for row in group:
            for name, value in metrics[row].items():
                if first.setdefault(name, value) != value:
                    changes.setdefault(name, row)
    return changes


def speaker_column(records: Sequence[Record]) -> str | None:
    """The column that says who spoke, if each row is a message: by its name, or because it holds roles."""
    start = [record.values for record in records[:200]]
    for name in dict.fromkeys(name for values in start for name in values):
        said = {as_text(values.get(name)).strip().lower() for values in start} - {""}
        roles = [role for role in map(role_of, said) if role]
        is_named = name == "role" and not any(
            values.keys() & {"messages", "turns", "user", "prompt", "chosen"} for values in start
        )
        holds_roles = len(said) > 1 and "user" in roles and 2 * len(roles) >= len(said)
        # In a table of turns, "human" may be the name of a source.
        is_of_turns = name in ("response", "user") or (name == "source" and "response" in start[0])
        if is_named or (holds_roles and not is_of_turns):
            return name
    return None


def conversations(records: Sequence[Record], speaker: str, name: str, reading: Reading) -> list[Record]:
    """A record with `messages` for each conversation in a table of messages."""
    columns = dict.fromkeys(key for record in records for key in record.values)
    text = next((key for key in _TEXT_COLUMNS if key in columns), None)
    id_column = next((key for key in OWN_IDS[:-2] if key in columns), None)
    keys = [key for key in ("dialogue_id", "rollout_id", id_column) if key in columns]
    if not text or not keys:
        wanted = '"response": "<the text>"' if keys else '"dialogue_id": "<the conversation\'s id>"'
        raise InputError(
            f"{name} has a message in each row. Say which of {listing(columns, 30)} is which: "
            f"fields={{{wanted}}}."
        )
    roles = {role_of(as_text(record.values.get(speaker)).strip()) for record in records}
    grouped = []
    for rows in _rows_by_conversation(records, keys, speaker, text, reading.notes):
        messages = [_as_message(row, speaker, text, "assistant" in roles) for row in rows]
        shared = _shared(rows, {speaker, text, "turn_label", "id", *_OF_MESSAGES, *_ORDERS}, reading)
        task = {} if "dialogue_id" in shared or not id_column else {"dialogue_id": shared.get(id_column)}
        grouped.append(Record(rows[0].place, shared | task | {"messages": messages}))
    return grouped


def _rows_by_conversation(
    records: Sequence[Record], keys: Sequence[str], speaker: str, text: str, notes: Notes
) -> list[list[Record]]:
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for record in records:
        if is_empty(record.values.get(speaker)):
            if not is_empty(record.values.get(text)):
                raise InputError(f"{record.place}: {speaker} is empty. Say who spoke.")
            notes.add(_NO_TURN, record.place)
            continue
        ids = tuple(as_text(record.values.get(key)).strip() for key in keys)
        if not any(ids):
            raise InputError(f"{record.place}: {keys[0]} is empty. Name the conversation on every row.")
        groups[ids].append(record)
    return list(map(_in_stated_order, groups.values()))


def _in_stated_order(rows: list[Record]) -> list[Record]:
    column = next((name for name in _ORDERS if all(is_number(row.values.get(name)) for row in rows)), None)
    if column is None:
        return rows
    return sorted(rows, key=lambda row: as_number(row.values[column], "", row.place) or 0)


def _as_message(row: Record, speaker: str, text: str, has_assistant: bool) -> dict[str, Any]:
    role = as_text(row.values[speaker]).strip()
    if role.lower() == "system" and not has_assistant:  # as dialogue corpora call the assistant
        role = "assistant"
    message = {name: row.values.get(name) or None for name in _OF_MESSAGES}
    return message | {
        "role": role,
        "content": row.values.get(text),
        "turn_label": row.values.get("turn_label"),
    }


def _shared(rows: Sequence[Record], skipped: Collection[str], reading: Reading) -> dict[str, Any]:
    """The fields of a whole conversation, which stand on one of its rows or on all."""
    shared: dict[str, Any] = {}
    for place, values in rows:
        for name, value in values.items():
            if name in skipped or is_empty(value) or shared.setdefault(name, value) == value:
                continue
            if is_outcome(name) or name in reading.declared:
                raise InputError(
                    f"{place}: {name} differs between the messages of one conversation. "
                    "An outcome judges all of it: give it once, "
                    "or call a column of per-message values turn_label."
                )
            reading.notes.add(
                "Columns that change from message to message, of which the first value is kept",
                name,
                once=True,
            )
    return shared | ({} if all(is_outage(row.values) for row in rows) else {"error": None})


def _without_totals(records: Sequence[Record], notes: Notes) -> list[Record]:
    """A total or a footnote is a row with a name of its own, and with no words or attempt."""
    names = [as_text(record.values.get("dialogue_id")).strip() for record in records]
    counts = Counter(names)
    kept = []
    for name, record in zip(names, records, strict=True):
        if counts[name] == 1 and all(is_empty(record.values.get(field)) for field in _TURN_CONTENT):
            notes.add(_NO_TURN, record.place)
        else:
            kept.append(record)
    return kept


def _with_prompt(record: Record) -> Record:
    return Record(record.place, {"user": record.values.get("prompt"), **record.values})
