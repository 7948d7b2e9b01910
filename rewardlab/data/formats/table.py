"""Tables with a turn, or a message, in each row."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from rewardlab.data import Notes, grouped, unique
from rewardlab.data.formats.dialects import role_of
from rewardlab.data.formats.fields import METRIC_NAMES, OWN_IDS, names_in, squeezed
from rewardlab.data.formats.logs import NEWEST_FIRST, PLACING, direction, stated_order
from rewardlab.data.formats.metrics import Reading, is_outage, read_metrics, without_outage
from rewardlab.data.formats.native import in_order, read_turn, rollout_of
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, as_number, as_text, is_empty, is_missing, is_number
from rewardlab.data.labels import RANK_METRIC, is_outcome
from rewardlab.errors import InputError, listing

_OF_TURNS = ("calls", "reasoning")
_TURN_CONTENT = ("response", "user", "prompt", "act", "rollout_id")
NO_TURN = "Rows left out, which hold a total or a remark and no turn"
_TEXT_COLUMNS = ("response", "text", "content", "message", "utterance", "body", "value")
_OF_MESSAGES = ("tool_calls", "tool_call_id", "name", "reasoning_content", "is_error", "kind", "turn_label")
_OF_OTHER_SHAPES = ("messages", "turns", "user", "prompt", "chosen")
_AS_LABELS = "Columns read as the labels of turns, since they change from message to message"
_BY_SPEAKER = (
    "Columns with a value for each speaker. NAME is the rewarded speaker's own, and other_NAME "
    "the other side's"
)
Rows = list[Record]  # of one conversation


def rollouts(records: Sequence[Record], reading: Reading) -> Placed:
    """Each rollout with its place. Its metrics and goal may stand on all its rows, or on one."""
    notes = reading.notes
    named = [Record(place, {"dialogue_id": row.get("conversation_id"), **row}) for place, row in records]
    records = _without_totals(named, notes)
    measured = read_metrics([record.without(*_OF_TURNS) for record in records], reading)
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
        own_rows = (records[i] for i in group)
        turns = [read_turn(Record(at, {"user": row.get("prompt"), **row})) for at, row in own_rows]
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
    keys = [tuple(map(record.text, ("dialogue_id", "rollout_id", "source"))) for record in records]
    sources = {(task, attempt): source for task, attempt, source in unique(keys) if attempt and source}
    whole = ((task, attempt, source or sources.get((task, attempt), "")) for task, attempt, source in keys)
    return list(grouped((key, row) for row, key in enumerate(whole)).values())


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


def _without_totals(records: Sequence[Record], notes: Notes) -> list[Record]:
    """A total or a footnote is a row with a name of its own, and with no words or attempt."""
    names = [record.text("dialogue_id") for record in records]
    counts = Counter(names)
    kept = []
    for name, record in zip(names, records, strict=True):
        if counts[name] == 1 and all(is_empty(record.values.get(field)) for field in _TURN_CONTENT):
            notes.add(NO_TURN, record.place)
        else:
            kept.append(record)
    return kept


FORMAT = Format(rollouts=rollouts)


class _Scope(Enum):
    """What one value of a column is about."""

    CONVERSATION = auto()
    SPEAKER = auto()
    MESSAGE = auto()


def speaker_column(records: Sequence[Record]) -> str | None:
    """The column that says who spoke, if each row is a message: by its name, or because it holds roles."""
    start = [record.values for record in records[:200]]
    for name in names_in(records[:200]):
        said = {as_text(values.get(name)).strip().lower() for values in start} - {""}
        roles = [role for role in map(role_of, said) if role]
        is_named = name == "role" and all(values.keys().isdisjoint(_OF_OTHER_SHAPES) for values in start)
        holds_roles = len(said) > 1 and "user" in roles and 2 * len(roles) >= len(said)
        # In a table of turns, "human" may be the name of a source.
        is_of_turns = name in ("response", "user") or (name == "source" and "response" in start[0])
        if is_named or (holds_roles and not is_of_turns):
            return name
    return None


def conversations(records: Sequence[Record], speaker: str, name: str, reading: Reading) -> list[Record]:
    """A record with `messages` for each conversation."""
    columns = names_in(records)
    text = next((key for key in _TEXT_COLUMNS if key in columns), None)
    id_column = next((key for key in OWN_IDS[:-2] if key in columns), None)
    keys = [key for key in ("dialogue_id", "rollout_id", id_column) if key in columns]
    if not text or not keys:
        wanted = '"response": "<the text>"' if keys else '"dialogue_id": "<the conversation\'s id>"'
        raise InputError(
            f"{name} has a message in each row. Say which of {listing(columns, 30)} is which: "
            f"fields={{{wanted}}}."
        )
    tables = _in_written_order(_by_conversation(records, keys, speaker, text, reading.notes), name, reading)
    others = [name for name in columns if name not in (speaker, text, "id", "turn", *_OF_MESSAGES)]
    scopes = {column: _scope(tables, column, speaker) for column in others}
    # Each field of a message, with its column.
    of_messages = {name: name for name in columns if name in _OF_MESSAGES or squeezed(name) in PLACING}
    for column in [column for column in scopes if scopes[column] != _Scope.CONVERSATION]:
        if column in of_messages:
            del scopes[column]
        elif scopes[column] == _Scope.MESSAGE:
            del scopes[column]
            of_messages |= _as_turn_label(tables, column, "turn_label" in of_messages, reading)
    of_messages |= {"role": speaker, "content": text}

    chats = []
    for rows in tables:
        shared = _shared(rows, scopes, speaker, reading)
        task = {} if "dialogue_id" in shared or not id_column else {"dialogue_id": shared.get(id_column)}
        messages = [
            {field: value for field, column in of_messages.items() if not is_empty(value := row.get(column))}
            | {"role": as_text(row[speaker])}
            for _, row in rows
        ]
        chats.append(Record(rows[0].place, shared | task | {"messages": messages}))
    return chats


def _by_conversation(
    records: Sequence[Record], keys: Sequence[str], speaker: str, text: str, notes: Notes
) -> list[Rows]:
    groups: dict[tuple[str, ...], Rows] = defaultdict(list)
    for record in records:
        if is_empty(record.values.get(speaker)):
            if not is_empty(record.values.get(text)):
                raise InputError(f"{record.place}: {speaker} is empty. Say who spoke.")
            notes.add(NO_TURN, record.place)
            continue
        ids = tuple(map(record.text, keys))
        if not any(ids):
            raise InputError(f"{record.place}: {keys[0]} is empty. Name the conversation on every row.")
        groups[ids].append(record)
    return list(groups.values())


def _in_written_order(tables: list[Rows], name: str, reading: Reading) -> list[Rows]:
    """A table is sorted as a whole, so other conversations settle the order of messages with equal times."""
    if sum(direction([row.values for row in rows]) for rows in tables) < 0:
        reading.notes.add(NEWEST_FIRST, name)
        tables = [rows[::-1] for rows in tables]
    return [[rows[i] for i in stated_order([row.values for row in rows])] for rows in tables]


def _distinct(rows: Rows, column: str) -> dict[object, Record]:
    """A column's values, each with its first row. 4 and 4.0 are one value, and n/a is none."""
    first = {as_text(row.values.get(column)): row for row in reversed(rows)}
    if len(first) == 1:
        return {text: row for text, row in first.items() if text}
    return {
        as_number(text, column, row.place, True) if is_number(text) else text: row
        for text, row in reversed(first.items())
        if not is_missing(text)
    }


def _by_speaker(rows: Rows, speaker: str) -> dict[str, Rows]:
    return grouped((row.text(speaker), row) for row in rows)


def _scope(tables: Sequence[Rows], column: str, speaker: str) -> _Scope:
    varying = [rows for rows in tables if len(_distinct(rows, column)) > 1]
    if not varying:
        return _Scope.CONVERSATION
    of_speakers = (own for rows in varying for own in _by_speaker(rows, speaker).values())
    return _Scope.MESSAGE if any(len(_distinct(own, column)) > 1 for own in of_speakers) else _Scope.SPEAKER


def _as_turn_label(tables: Sequence[Rows], column: str, has_labels: bool, reading: Reading) -> dict[str, str]:
    """Of a column that changes from message to message. Ratings become the turns' labels."""
    if not (is_outcome(column) or column in reading.declared):
        reading.notes.add(
            "Columns not read, because they change from message to message. To use one, pass "
            'fields={"kind": NAME} or fields={"turn_label": NAME}',
            column,
        )
        return {}
    values = [list(_distinct(rows, column).values()) for rows in tables]
    varying = [rows for rows in values if len(rows) > 1]
    if has_labels or column in reading.declared or len(varying) < max(len(values) / 10, 2):  # a slip
        raise InputError(
            f"{max(row.place for row in varying[0])}: {column} differs between the messages of one "
            "conversation. An outcome judges all of it: give it once. If it rates each reply, "
            f'pass fields={{"turn_label": "{column}"}}.'
        )
    reading.notes.add(_AS_LABELS, column)
    return {"turn_label": column}


def _shared(rows: Rows, scopes: Mapping[str, _Scope], speaker: str, reading: Reading) -> dict[str, Any]:
    """The fields of a whole conversation. Where each side has its own, the rewarded side's count."""
    sides: dict[bool, Rows] = {True: [], False: []}
    for name, said in _by_speaker(rows, speaker).items():
        rewarded = reading.speakers or ("assistant", "system")
        sides[name in reading.speakers or role_of(name) in rewarded] += said
    shared: dict[str, Any] = {}
    for column, scope in scopes.items():
        own = list(_distinct(rows if scope == _Scope.CONVERSATION else sides[True], column).values())
        if len(own) > 1 and is_number(own[0].values[column]):
            raise InputError(
                f"{own[1].place}: each speaker has their own {column}, so one rollout cannot hold the turns "
                'of several. Load one side at a time, with speakers=["NAME"].'
            )
        if len(own) == 1:
            shared[column] = own[0].values[column]
        others = list(_distinct(sides[False], column).values()) if scope == _Scope.SPEAKER else []
        if len(others) == 1 and is_number(others[0].values[column]):
            shared[f"other_{column}"] = others[0].values[column]
            reading.notes.add(_BY_SPEAKER, column, once=True)
    return shared | ({} if all(is_outage(row.values) for row in rows) else {"error": None})
