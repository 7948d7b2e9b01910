"""Codex CLI's session files."""

from collections.abc import Iterable, Iterator
from typing import Any

from rewardlab.agents.readers.common import ABANDONED, NO_MESSAGE, SUBAGENTS
from rewardlab.data.formats.dialects import Entry, Message
from rewardlab.data.formats.records import Record
from rewardlab.data.formats.values import as_text, at, nested
from rewardlab.data.notes import Notes

_CONTEXT = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<turn_aborted>",
)


def recognizes(values: Entry) -> object:
    return values.get("type") in ("session_meta", "response_item") and "payload" in values


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """Its response items are those of the Responses API. Its events mostly repeat them."""
    lines = list(records)
    about: Entry = {}
    items: list[Any] = []
    for place, line in lines:
        kind = line.get("type")
        payload = line.get("payload") or {}
        if kind == "session_meta" and not about:
            if at(payload, "source.subagent"):
                notes.add(SUBAGENTS, place)
                return
            about = {"id": payload.get("id"), "tags": {"version": payload.get("cli_version")}}
        elif kind == "turn_context":
            about.setdefault("source", payload.get("model"))
        elif at(payload, "type") == "thread_rolled_back":
            prompts = [index for index, item in enumerate(items) if at(item, "role") == "user"]
            del items[min(prompts[-payload["num_turns"] :], default=len(items)) :]
            notes.add(ABANDONED, place)
        elif kind != "response_item" or as_text(at(payload, "content.0.text")).startswith(_CONTEXT):
            notes.add(NO_MESSAGE, kind if kind != "response_item" else "context of the harness")
        elif type(code := at(output := nested(payload.get("output")), "metadata.exit_code")) is int:
            items.append(
                Message("tool", as_text(output.get("output")), call_id=payload["call_id"], failed=code != 0)
            )
        else:
            items.append(payload)
    yield Record(lines[0].place, about | {"messages": items})
