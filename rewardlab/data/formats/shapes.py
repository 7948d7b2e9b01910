"""Which plain shape some records have: pairs, chats, turns, prompts with completions, or a table."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from rewardlab.data import Notes
from rewardlab.data.formats import fields
from rewardlab.data.formats.assembly import without_paths
from rewardlab.data.formats.chat import as_messages
from rewardlab.data.formats.dialects import is_message, normalize
from rewardlab.data.formats.fields import EACH_ROW, OWN_IDS, Fields, names_in
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.preferences import pair_fields
from rewardlab.data.formats.readers import CHAT, COMPLETIONS, NATIVE, PAIRS, SHAPES, TABLE, Reader
from rewardlab.data.formats.records import LOOKED_AT, Record, as_list, as_text, nested, suffix_of
from rewardlab.data.formats.table import conversations, speaker_column
from rewardlab.errors import NotUnderstood, listing

_RECIPE = (
    "For any other format, hand load_corpus a list of messages for each rollout: see "
    '"Any other format" in docs/formats.md.'
)


def shaped(
    raw: list[Record], name: str, file: Path | None, reading: Reading, is_plain: bool
) -> tuple[list[Record], Reader, str]:
    """The records under rewardlab's names, their shape, and its title.

    `is_plain`: no producer unpacked them.
    """
    title = ""
    if is_plain and _is_one_conversation(raw, file, reading):
        named = {"id": file.name.partition(".")[0]} if file else {}
        raw = [Record(name, named | {"messages": [record.values for record in raw]})]
        title = "a list of messages"
    records = _standardized(raw, reading.fields, name)
    start = [record.values for record in records[:LOOKED_AT]]
    is_whole = any(isinstance(values.get(key), list) for values in start for key in ("turns", "messages"))
    if is_plain and not is_whole and (speaker := speaker_column(records)):
        records = conversations(records, speaker, name, reading)
        title = "a table of messages"
    records = _with_task_ids(records, reading)
    names = set(names_in(records))
    fitting = _fitting(names, _has_messages(records[0])) if records else []
    if reading.reader in SHAPES and not title:
        fitting = [shape for shape in fitting if shape == reading.reader]
    if not fitting:
        raise _not_understood(raw, names, name)
    return records, fitting[0], title or fitting[0].title


def _standardized(raw: list[Record], mapping: Fields, name: str) -> list[Record]:
    """Where a record holds a list of messages, a turn's kind and label are fields of those."""
    of_turns = {field: mapping[field] for field in ("kind", "turn_label") if field in mapping}
    of_records = {field: mapping[field] for field in mapping if field not in of_turns}
    records = fields.standardize(raw, of_records, name)
    lists = [as_list(record.values.get("messages")) for record in records] if of_turns else []
    if not any(lists):
        return fields.standardize(raw, mapping, name) if of_turns else records
    entries = [Record(name, entry) for listed in lists for entry in listed if isinstance(entry, dict)]
    named = iter(fields.standardize(entries, of_turns, f"{name}: a message"))

    def with_named(entry: Any) -> Any:
        found = next(named).values if isinstance(entry, dict) else {}
        return entry | {field: found.get(field) for field in of_turns} if found else entry

    pairs = zip(records, lists, strict=True)
    return [record.having(messages=list(map(with_named, listed))) for record, listed in pairs]


def _fitting(names: set[str], replies_are_messages: bool) -> list[Reader]:
    """The shapes that have these fields, the most specific first."""
    is_one_turn = replies_are_messages or names.isdisjoint({"turn", "user", "rollout_id"})
    fits = {
        PAIRS: pair_fields(names),
        CHAT: "messages" in names,
        NATIVE: names >= {"turns", "dialogue_id"} and "response" not in names,
        COMPLETIONS: names >= {"prompt", "response"} and is_one_turn,
        TABLE: "response" in names and names & {"dialogue_id", "conversation_id"},
    }
    return [shape for shape in SHAPES if fits[shape]]


def _is_one_conversation(raw: Sequence[Record], file: Path | None, reading: Reading) -> bool:
    """Whether each record is a message, and none says which conversation it belongs to."""
    if reading.fields.keys() & {"dialogue_id", "messages", "turns", "response"}:
        return False
    if file and suffix_of(file) in (".csv", ".tsv", ".xlsx"):
        return False
    ids = {fields.squeezed(name) for name in (*OWN_IDS[:-2], "dialogue_id", "task_id", "messages")}
    start = raw[:LOOKED_AT]
    has_ids = any(fields.squeezed(key) in ids for key in raw[0].values)
    return not has_ids and 2 * sum(is_message(record.values) for record in start) > len(start)


def _with_task_ids(records: list[Record], reading: Reading) -> list[Record]:
    """Without a field for it, the task is an `id` that several records share, or a `task` that is a name."""
    if reading.fields.get("dialogue_id") == EACH_ROW:
        return [one.having(dialogue_id=fields.own_id(one.values) or Path(one.place).name) for one in records]
    if any("dialogue_id" in record.values for record in records):
        return records
    for column in ("id", "uid", "task"):
        first: dict[str, Mapping[str, Any]] = {}
        ids = [as_text(record.values.get(column)) for record in records]
        repeats = [first.setdefault(task, r.values) != r.values for task, r in zip(ids, records, strict=True)]
        is_name = column == "id" or (len(first) > 1 and not any(" " in task for task in first))
        if all(ids) and any(repeats) and is_name and (column != "task" or _one_request_each(records, ids)):
            pairs = zip(ids, records, strict=True)
            return [record.having(dialogue_id=task, **{column: None}) for task, record in pairs]
    return records


def _one_request_each(records: Sequence[Record], ids: Sequence[str]) -> bool:
    """Whether a field names tasks, and not kinds of task: its rollouts open with nearly the same words."""
    first: dict[str, str] = {}
    for name, record in islice(zip(ids, records, strict=True), LOOKED_AT):
        entries = as_messages(record.values.get("messages") or record.values.get("prompt"), "user")
        asked = next((m.text for m in normalize(entries[:4], Notes()) if m.role == "user"), "")
        if first.setdefault(name, without_paths(asked)) != without_paths(asked):
            return False
    return True


def _has_messages(record: Record) -> bool:
    return any(map(is_message, as_list(record.values.get("response"))[:1]))


def _not_understood(raw: Sequence[Record], names: set[str], name: str) -> NotUnderstood:
    first = {key: nested(value) for key, value in raw[0].values.items()}
    lists = {key: value[0] for key, value in first.items() if isinstance(value, list) and value}
    are_replies = all(isinstance(item, dict) and "response" in item for item in lists.values())
    if len(raw) == 1 and len(lists) > 1 and are_replies:
        return NotUnderstood(
            f"{name} looks like MultiWOZ predictions, which need the corpus: put it in the "
            "predictions folder of `rewardlab download multiwoz`, or use rl.multiwoz.load."
        )
    wanted = {} if "dialogue_id" in names else {"dialogue_id": "<the task's id>"}
    if chats := [key for key, item in lists.items() if is_message(item)]:
        wanted["messages"] = chats[0]
    elif any(isinstance(value, list | dict) for value in first.values()) and "response" not in names:
        return NotUnderstood(
            f"{name} is in no format that rewardlab knows. Its fields are: {fields.found_fields(raw)}. "
            f'If one of them is a list of chat messages, name it: fields={{"messages": "NAME"}}. {_RECIPE}'
        )
    elif not names & {"response", "turns"}:
        wanted["response"] = "<the system's reply>"
    mapping = ", ".join(f'"{field}": "{path}"' for field, path in wanted.items())
    return NotUnderstood(
        f"{name}: cannot find {listing(wanted)}. The fields found are: {fields.found_fields(raw)}. "
        f'Say which is which, with dots for nested ones: fields={{{mapping}, "success": "<the outcome>"}}. '
        'A chat log maps "messages", and a preference pair "chosen" and "rejected", in place of "response". '
        f"{_RECIPE}"
    )
