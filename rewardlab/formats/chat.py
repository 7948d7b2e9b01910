"""Chat logs. Each assistant message is a turn; what came since the last one is its observation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rewardlab.core.corpus import CALL, RESULT, Notes, Rollout, Turn
from rewardlab.core.slots import describe_goal
from rewardlab.errors import InputError
from rewardlab.formats.native import rollout_of
from rewardlab.formats.records import Record
from rewardlab.formats.values import as_text, is_empty, nested
from rewardlab.storage.reading import digest

_ROLES = {
    **dict.fromkeys(("assistant", "gpt", "bot", "model", "ai", "agent", "function_call"), "assistant"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "environment"), "tool"),
}


class Chat(NamedTuple):
    system: str
    turns: tuple[Turn, ...]
    closing: str  # what followed the last assistant message


def as_messages(value: Any, role: str) -> list[Any]:
    """A list of messages as it is; text, or nothing, as that many messages of `role`."""
    parsed = nested(value)
    if isinstance(parsed, Mapping) and _stated_role(parsed):
        return [parsed]
    if isinstance(parsed, list) and any(map(_stated_role, parsed)):
        return parsed
    return [] if is_empty(value) or value == [] else [{"role": role, "content": as_text(value)}]


def role_of(message: object) -> str | None:
    return _ROLES.get(_stated_role(message))


def read_chat(messages: Sequence[Any], place: str) -> Chat:
    system: list[str] = []
    seen: list[str] = []
    turns: list[Turn] = []
    start = 0
    for index, message in enumerate(messages):
        if (role := role_of(message)) is None:
            raise InputError(
                f"{place}, message {index}: expected a role of system, user, assistant or tool, as "
                f'in {{"role": "user", "content": "..."}}; found {as_text(message)[:80]}.'
            )
        text = message_text(message)
        if role == "assistant":
            kind = "tool call" if CALL in text else "reply"
            own = json.loads(json.dumps(messages[start : index + 1], default=str))
            turns.append(Turn(user="\n".join(seen), response=text, kind=kind, messages=own))
            seen, start = [], index + 1
        elif role == "system" and not turns:
            system.append(text)
        else:
            seen.append(f"{RESULT} {text}" if role == "tool" else text)
    return Chat("\n".join(system), tuple(turns), "\n".join(seen))


def chat_rollout(record: Record, notes: Notes) -> Rollout:
    place, values = record
    messages = nested(values.get("messages"))
    if not isinstance(messages, list):
        raise InputError(f'{place}: messages must be a list like [{{"role": "user", "content": "..."}}].')
    if not messages or role_of(messages[0]) == "assistant":
        messages = as_messages(values.get("prompt"), "user") + messages
    chat = read_chat(messages, place)
    if chat.closing and chat.turns:
        notes.add("Rollouts that end on a user or tool message, which earns no reward", place)
    return with_chat(record, chat, notes)


def with_chat(record: Record, chat: Chat, notes: Notes) -> Rollout:
    place, values = record
    if "dialogue_id" not in values:
        notes.add("No task id, so rollouts that open with the same words form a dialogue", place)
        opening = digest([chat.system, [turn.user for turn in chat.turns[:1]]])
        values = {**values, "dialogue_id": opening[:10]}
    rollout = rollout_of(Record(place, values), chat.turns)
    return replace(rollout, goal=joined_goal(chat.system, rollout.goal), closing=chat.closing)


def joined_goal(system: str, goal: str | Mapping[str, Any]) -> str | Mapping[str, Any]:
    """The system prompt is the goal, or the start of it."""
    return "\n".join(filter(None, (system, as_text(goal)))) if system and system != goal else goal


def as_conversation(rollout: Rollout) -> list[dict[str, Any]]:
    """Messages for a chat template, one assistant message for each turn.

    They are the log's own wherever a turn still says what they say.
    """
    messages: list[dict[str, Any]] = []
    for index, turn in enumerate(rollout.turns):
        logged = read_chat(turn.messages or (), str(rollout.key)).turns
        if [(one.user, one.response) for one in logged] == [(turn.user, turn.response)]:
            messages += map(_for_template, turn.messages or ())
            continue
        if index == 0 and rollout.goal:
            messages.append({"role": "system", "content": describe_goal(rollout.goal)})
        if turn.user:
            messages.append({"role": "user", "content": turn.user})
        messages.append({"role": "assistant", "content": turn.response})
    return messages


def _for_template(message: Mapping[str, Any]) -> dict[str, Any]:
    """Templates want a role, text content, and a call's arguments as an object."""
    plain = {key: value for key, value in message.items() if value is not None}
    plain["role"] = role_of(message)
    if not isinstance(calls := plain.get("tool_calls"), list) or not calls:
        plain.pop("tool_calls", None)
        return plain | {"content": message_text(message)}
    plain["content"] = _content_text(message.get("content"))
    plain["tool_calls"] = [
        call | {"function": call["function"] | {"arguments": nested(call["function"].get("arguments", {}))}}
        if isinstance(call, dict) and isinstance(call.get("function"), dict)
        else call
        for call in calls
    ]
    return plain


def _stated_role(message: object) -> str:
    if not isinstance(message, Mapping):
        return ""
    return as_text(message.get("role") or message.get("from")).strip().lower()


def message_text(message: Mapping[str, Any]) -> str:
    content = message.get("value") if message.get("content") is None else message["content"]
    calls = nested(message.get("tool_calls")) or message.get("function_call") or []
    if _stated_role(message) == "function_call":
        content, calls = None, nested(content)
    calls = calls if isinstance(calls, list) else [calls]
    lines = [_content_text(content), as_text(message.get("refusal")), *map(_call_text, calls)]
    return "\n".join(filter(None, lines))


def _content_text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_content_text, content)))
    if not isinstance(content, Mapping) or not isinstance(kind := content.get("type"), str):
        return as_text(content)
    if kind in ("tool_use", "tool_call", "function_call"):
        return _call_text(content)
    if kind == "tool_result":
        return f"{RESULT} {_content_text(content.get('content'))}"
    # A part without text, such as an image, is shown by its type.
    text = content.get("text", content.get(kind))
    return text if isinstance(text, str) and "url" not in kind and "image" not in kind else f"<{kind}>"


def _call_text(call: Any) -> str:
    """The same text whether the arguments are an object or a JSON string. Malformed ones stay."""
    if not isinstance(call, Mapping):
        return f"{CALL} {as_text(call)}"
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    given: Any = next(
        (function[k] for k in ("arguments", "input", "args") if function.get(k) is not None), {}
    )
    arguments = nested(given)
    if isinstance(arguments, Mapping):
        stated = {key: value for key, value in arguments.items() if value is not None}
        arguments = json.dumps(stated, ensure_ascii=False, sort_keys=True, default=str)
    return f"{CALL} {as_text(function.get('name'))}({as_text(arguments)})"
