"""Codex CLI's session files."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Any

from rewardlab.agents.readers import ABANDONED, COPIED, NO_MESSAGE, SUBAGENTS, Entry, Format, Message, Notes
from rewardlab.data.formats.records import FILE, Record, as_text, at, nested

_TAGS = ("environment_context", "user_instructions", "turn_aborted", "recommended_plugins")
_CONTEXT = ("# AGENTS.md instructions", *(f"<{tag}>" for tag in _TAGS))
_TOOL_IN_SCRIPT = re.compile(
    r"""tools\.(\w+)\(\s*(?:\{[^{}]*?["']?\b(?:cmd|command)["']?\s*:\s*)?("(?:[^"\\]|\\.)*"|'[^'\\]*'|`[^`]*`)?"""
)


def recognizes(values: Entry) -> object:
    return values.get("type") in ("session_meta", "response_item") and "payload" in values


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """A fork repeats its parent's items. Where the parent is read too, they count once."""
    files = groupby(records, lambda record: record.values.get(FILE))
    sessions = [session for _, lines in files if (session := _session(list(lines), notes))]
    items_of = {values.get("id"): values["messages"] for _, values in sessions}
    for place, values in sessions:
        of_parent = items_of.get(values["_parent"], ()) if values["_parent"] else ()
        pairs = zip(values["messages"], of_parent, strict=False)
        if copied := len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))):
            notes.add(COPIED, place)
        yield Record(place, {**values, "messages": values["messages"][copied:]})


def _session(lines: Sequence[Record], notes: Notes) -> Record | None:
    """Its response items are those of the Responses API. Its events mostly repeat them."""
    about: Entry = {}
    items: list[Any] = []
    parent = None
    for place, line in lines:
        kind = line.get("type")
        payload = line.get("payload") or {}
        if kind == "session_meta" and not about:
            if at(payload, "source.subagent"):
                notes.add(SUBAGENTS, place)
                return None
            about = {"id": payload.get("id"), "tags": {"version": payload.get("cli_version")}}
            parent = payload.get("forked_from_id")
        elif kind == "turn_context":
            about.setdefault("source", payload.get("model"))
        elif used := at(payload, "info.total_token_usage"):
            about["usage"] = used
        elif at(payload, "type") == "thread_rolled_back":
            prompts = [index for index, item in enumerate(items) if at(item, "role") == "user"]
            del items[min(prompts[-payload["num_turns"] :], default=len(items)) :]
            notes.add(ABANDONED, place)
        elif kind != "response_item" or as_text(at(payload, "content.0.text")).startswith(_CONTEXT):
            notes.add(NO_MESSAGE, kind if kind != "response_item" else "context of the harness")
        elif type(code := at(output := nested(payload.get("output")), "metadata.exit_code")) is int:
            text = as_text(output.get("output"))
            items.append(Message("tool", text, call_id=payload["call_id"], failed=code != 0))
        elif payload.get("type") == "custom_tool_call" and payload.get("name") == "exec":
            items.append(_script_call(payload))
        else:
            items.append(payload)
    about |= {FILE: lines[0].values.get(FILE), "_parent": parent, "messages": items}
    return Record(lines[0].place, about)


def _script_call(payload: Entry) -> Entry:
    """Newer models write a script that calls the tools. Its commands and patches become one command."""
    commands = []
    for tool, literal in _TOOL_IN_SCRIPT.findall(payload.get("input") or ""):
        text = literal[1:-1]
        with suppress(ValueError):
            text = json.loads(literal, strict=False)
        if tool == "apply_patch":
            commands.append(f"apply_patch <<'PATCH'\n{text}\nPATCH")
        elif text and tool in ("exec_command", "shell", "shell_command"):
            commands.append(text)
    script = {"cmd": "\n".join(commands), "source": payload.get("input")}
    return payload | {"input": script} if commands else payload


FORMAT = Format(recognizes, read, joins_files=True)
