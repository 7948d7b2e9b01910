"""A record with messages as a rollout: in the order of writing, along one branch, and with its log's ids."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from dateutil import parser

from rewardlab.data import Notes, Rollout, Turn, grouped
from rewardlab.data.formats.chat import Chat, as_messages, joined_goal, read_chat
from rewardlab.data.formats.dialects import content_text, normalize, role_of
from rewardlab.data.formats.endings import expected_calls
from rewardlab.data.formats.fields import own_id, squeezed
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.native import measured, native_rollout, rollout_of
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, as_list, as_number, as_text, first_of, is_empty, nested
from rewardlab.data.origin import NO_TASK_ID
from rewardlab.data.tasks import task_hash
from rewardlab.errors import InputError

Entry = Mapping[str, Any]

# Names as `squeezed` writes them, the most trusted first.
_POSITIONS = "turn messageindex uttidx position seq".split()
_TIMES = "timestamp createdat createtime created sentat datetime time ts date".split()
_IDS = "messageid id uuid".split()
_PARENTS = "parentid parentmessageid parent".split()
PLACING = frozenset([*_POSITIONS, *_TIMES, *_IDS, *_PARENTS])

NEWEST_FIRST = "Conversations listed newest first, and read from their oldest message"
_COUNTED = re.compile(r"([^\W\d_]*[-_]?)(\d+(?:\.\d+)?)")  # 7, m7 or msg_7
_DAY_UNKNOWN = datetime(1999, 1, 1)


def chat_rollout(record: Record, reading: Reading) -> Rollout:
    place, values = record
    entries = [] if is_empty(values.get("messages")) else nested(values["messages"])
    notes = reading.notes
    if not isinstance(entries, list):
        raise InputError(f'{place}: messages must be a list like [{{"role": "user", "content": "..."}}].')
    labels = nested(values.get("step_labels"))
    if is_empty(labels):  # they count the entries as the log lists them
        entries = as_written(entries, place, notes)
    messages = normalize(entries, notes, _by_index(labels, len(entries), place))
    if any("<returncode>" in message.text[:40] for message in messages if message.role == "user"):
        from rewardlab.agents.readers.mini_swe_agent import with_calls

        messages = with_calls(messages)
    if next((m.role for m in messages if m.role != "system"), "assistant") == "assistant":
        messages = normalize(as_messages(values.get("prompt"), "user"), notes) + messages
    chat = read_chat(messages, place, notes, reading.speakers)
    if isinstance(labels, list) and labels and len(labels) != len(entries):
        chat = chat._replace(turns=_labelled_in_order(chat, labels, place))
    if chat.closing and chat.turns:
        notes.add("Rollouts that end on a user or tool message, which is no turn of its own", place)
    return with_chat(record, chat, reading)


def _by_index(labels: Any, entries: int, place: str) -> dict[int, Any]:
    if isinstance(labels, list) or is_empty(labels):
        return dict(enumerate(labels)) if labels and len(labels) == entries else {}
    if not isinstance(labels, Mapping) or not all(key.isdecimal() and int(key) < entries for key in labels):
        example = '{"2": 1, "4": -1}'
        raise InputError(f"{place}: step_labels must map indexes in messages to labels, like {example}.")
    return {int(key): value for key, value in labels.items()}


def _labelled_in_order(chat: Chat, labels: list[Any], place: str) -> tuple[Turn, ...]:
    if len(labels) != len(chat.turns):
        raise InputError(
            f"{place}: {len(labels)} step_labels for {len(chat.turns)} turns. Give one for each turn, or map "
            'indexes in messages to labels, like {"2": 1}.'
        )
    numbers = (as_number(label, "a step's label", place) for label in labels)
    return tuple(replace(turn, label=label) for turn, label in zip(chat.turns, numbers, strict=True))


def with_chat(record: Record, chat: Chat, reading: Reading) -> Rollout:
    place, values = record
    if isinstance(goal := nested(values.get("goal")), list):  # Anthropic's system prompt, as parts
        values = {**values, "goal": content_text(goal, reading.notes)}
    if "dialogue_id" not in values:
        reading.notes.add(NO_TASK_ID, place)
        turns = chat.turns or (Turn(user=chat.closing),)
        draft = Rollout(dialogue_id="", rollout_id="", turns=turns, expected=expected_calls(values, place))
        system = chat.system or as_text(values.get("goal"))
        task = task_hash(replace(draft, goal=system, closing=chat.closing if chat.turns else ""))
        values = {**values, "dialogue_id": task}
    if is_empty(values.get("rollout_id")) and (given_id := own_id(values)) != as_text(values["dialogue_id"]):
        values = {**values, "rollout_id": given_id}
    rollout = rollout_of(Record(place, values), chat.turns)
    return replace(rollout, goal=joined_goal(chat.system, rollout.goal), closing=chat.closing)


def _as_chat(record: Record) -> Record:
    values = record.values
    reply = as_messages(values.get("response"), "assistant") or [{"role": "assistant"}]
    # Beside a prompt and its completion, as verifiers and TRL write them, `answer` is the right one.
    if "expected_answer" not in values:
        record = record.having(answer=None, expected_answer=values.get("answer") or None)
    return record.having(messages=as_messages(values.get("prompt"), "user") + reply)


def _is_system_the_agent(records: Sequence[Record]) -> bool:
    """Dialogue corpora call it so. Then nobody else replies, and it speaks after the user."""
    answers = False
    for record in records:
        roles = [message.role for message in normalize(as_list(record.values.get("messages")), Notes())]
        if "assistant" in roles:
            return False
        answers |= ("user", "system") in pairwise(roles)
    return answers


def rollouts(records: Sequence[Record], reading: Reading) -> Placed:
    """Of messages, or of prompts with their completions."""

    def read(record: Record) -> Rollout:
        is_chat = "messages" in record.values
        return chat_rollout(record, reading) if is_chat else native_rollout(record, reading.notes)

    if not reading.speakers and _is_system_the_agent(records):
        reading = replace(reading, speakers=["system"])
    has_messages = any("messages" in record.values for record in records)
    return measured(records if has_messages else list(map(_as_chat, records)), reading, read)


FORMAT = Format(rollouts=rollouts)


def direction(entries: Sequence[Entry]) -> int:
    """1 if their positions, times or ids rise, −1 if they fall, and 0 if they do not say."""
    for name in _named(entries, [*_POSITIONS, *_TIMES, *_IDS]):
        ends = _places([entries[0], entries[-1]], name)
        if ends and ends[0] < ends[1] and squeezed(name) not in _IDS:
            return 1
        if ends and ends[0] > ends[1] and (places := _places(entries, name)):
            return -all(earlier >= later for earlier, later in pairwise(places))
    return 0


def stated_order(entries: Sequence[Entry]) -> list[int]:
    """The indexes of a table's rows by their positions or times. Ties stay as they are."""
    for name in _named(entries, [*_POSITIONS, *_TIMES]):
        places = _places(entries, name)
        # A time without its day starts again at midnight.
        if places and not 0 <= places[0] - _DAY_UNKNOWN.timestamp() < 24 * 3600:
            return sorted(range(len(entries)), key=places.__getitem__)
    return list(range(len(entries)))


def as_written(entries: list[Any], place: str, notes: Notes) -> list[Any]:
    """A log's list of messages, oldest first, without those that were replaced."""
    if not all(isinstance(entry, Mapping) for entry in entries):
        return entries
    if direction(entries) < 0:
        notes.add(NEWEST_FIRST, place)
        entries = entries[::-1]
    branch = _longest_branch(entries)
    if len(branch) < len(entries):
        notes.add("Conversations with a regenerated or edited message, read along the longest branch", place)
    return branch


def _named(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    """Those of these fields that the entries have, as they spell them."""
    spelled = {squeezed(key): key for entry in (*entries[:1], *entries[-1:]) for key in entry}
    return [spelled[name] for name in names if name in spelled]


def _places(entries: Sequence[Entry], name: str) -> list[float]:
    """The field as numbers; empty unless every entry has one."""
    texts = [as_text(entry.get(name)).strip() for entry in entries]
    counts = [match for match in map(_COUNTED.fullmatch, texts) if match]
    if len(counts) == len(texts) and len({match[1] for match in counts}) == 1:
        return [float(match[2]) if "." in match[2] else int(match[2]) for match in counts]
    if squeezed(name) not in _TIMES:
        return []
    with suppress(ValueError):
        return [datetime.fromisoformat(text).timestamp() for text in texts]
    with suppress(ValueError, OverflowError):  # 01/02 is read in the way that keeps the messages closer
        readings = (
            [parser.parse(text, default=_DAY_UNKNOWN, dayfirst=first).timestamp() for text in texts]
            for first in (False, True)
        )
        return min(readings, key=lambda times: max(times) - min(times))
    return []


def _longest_branch(entries: list[Entry]) -> list[Entry]:
    """Messages of one role with one parent are alternatives. Of equally long branches, the last counts."""
    names = [_named(entries, fields)[:1] for fields in (_IDS, _PARENTS)]
    if not all(names):
        return entries
    [own], [parent] = names
    index_of = {as_text(entry[own]): i for i, entry in enumerate(entries) if not is_empty(entry.get(own))}
    parents = (index_of.get(as_text(entry.get(parent))) for entry in entries)
    children = defaultdict(list, grouped((above, index) for index, above in enumerate(parents)))
    roles = [role_of(as_text(first_of(entry, "role", "from", "speaker", "sender"))) for entry in entries]
    forks = [{roles[index] for index in siblings} for siblings in children.values() if len(siblings) > 1]
    # Otherwise a parent means something else, such as a thread, or the call that a result answers.
    if len(children) == 1 or not forks or any(fork not in ({"user"}, {"assistant"}) for fork in forks):
        return entries
    branches = [[index] for index in children[None]]
    for branch in branches:  # the list grows, so the longest come last
        branches += [[*branch, child] for child in children[branch[-1]]]
    return [entries[index] for index in max(branches, key=lambda b: (len(b), b[-1]))] if branches else entries
