"""A record with messages as a rollout, with the ids that its log gives or implies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from rewardlab.data.formats.chat import Chat, as_messages, joined_goal, read_chat
from rewardlab.data.formats.dialects import content_text, normalize
from rewardlab.data.formats.endings import expected_calls
from rewardlab.data.formats.fields import own_id
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.native import measured, native_rollout, rollout_of
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, as_list, as_number, as_text, is_empty, nested
from rewardlab.data.formats.threads import as_written
from rewardlab.data.notes import NO_TASK_ID, Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.data.tasks import task_hash
from rewardlab.data.turns import Turn
from rewardlab.errors import InputError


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
