"""Gemini CLI's session files."""

from collections.abc import Iterable, Iterator
from typing import Any

from rewardlab.agents.readers import ABANDONED, NO_MESSAGE, SUBAGENTS, Entry, Format, Notes, Record
from rewardlab.data.formats.dialects import result_message
from rewardlab.data.formats.records import as_list, as_text, at, first_of


def recognizes(values: Entry) -> object:
    return values.keys() >= {"sessionId", "projectHash"}


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """One object, or a line for each change: a message is written again as it grows."""
    (place, header), *lines = records
    if header.get("kind") == "subagent":
        notes.add(SUBAGENTS, place)
        return
    entries: dict[object, Any] = {}
    for line in (header, *(values for _, values in lines)):
        if (whole := line.get("messages", at(line, "$set.messages"))) is not None:
            entries = {entry.get("id", index): entry for index, entry in enumerate(whole)}
        elif line.get("$rewindTo") in entries:
            entries = dict(list(entries.items())[: list(entries).index(line["$rewindTo"])])
            notes.add(ABANDONED, line["$rewindTo"])
        elif "type" in line:
            entries[line.get("id", len(entries))] = line
    messages = [message for entry in entries.values() for message in _messages(entry, notes)]
    source = next((entry["model"] for entry in entries.values() if entry.get("model")), None)
    yield Record(place, {"id": header["sessionId"], "source": source, "messages": messages})


def _messages(entry: Entry, notes: Notes) -> list[Any]:
    if entry.get("type") == "user":
        # A result also stands in its call, and the context is the harness's.
        content = entry.get("content")
        parts = content if isinstance(content, list) else [{"text": content}]
        said = (part for part in parts if not at(part, "functionResponse"))
        own = [part for part in said if not as_text(at(part, "text")).startswith("<session_context>")]
        return [{"role": "user", "content": own}] if own else []
    if entry.get("type") != "gemini":
        notes.add(NO_MESSAGE, entry.get("type"))
        return []
    calls = as_list(entry.get("toolCalls"))
    thoughts = [as_text(thought.get("description")) for thought in as_list(entry.get("thoughts"))]
    usage = {f"{side}_tokens": at(entry, f"tokens.{side}") for side in ("input", "output")}
    reply = {"role": "assistant", "content": entry.get("content"), "reasoning": thoughts}
    messages: list[Any] = [reply | {"tool_calls": calls, "usage": usage}]
    for call in (call for call in calls if call.get("result") is not None):
        response = at(call, "result.0.functionResponse.response")
        is_wrapped = isinstance(response, dict)
        output = first_of(response, "output", "error") or response if is_wrapped else call["result"]
        failed = call.get("status") in ("error", "cancelled") or None
        messages.append(result_message(output, call.get("id"), failed))
    return messages


FORMAT = Format(recognizes, read)
