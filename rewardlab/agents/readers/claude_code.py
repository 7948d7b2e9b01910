"""Claude Code's session files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rewardlab.agents.readers import ABANDONED, COPIED, NO_MESSAGE, SUBAGENTS, Entry, Format, Notes, Record
from rewardlab.data.formats.records import FILE, as_text, at, first_of

_REAL_ID = 16  # characters; a shorter id is unique only within its session


def recognizes(values: Entry) -> object:
    return at(values, "message.role") and values.keys() & {"sessionId", "session_id"} and "type" in values


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """A subagent has its own file, and a resumed session repeats the lines of the one that it continues."""
    sessions: dict[tuple[str, str], list[Record]] = defaultdict(list)
    session_of: dict[str, tuple[str, str]] = {}  # by the id of a line
    continues: dict[tuple[str, str], tuple[str, str]] = {}
    for record in records:
        line = record.values
        sidechain = line.get("agentId") or "sidechain"
        agent = sidechain if line.get("isSidechain") else line.get("parent_tool_use_id")
        key = as_text(first_of(line, "sessionId", "session_id")), as_text(agent)
        uuid = as_text(line.get("uuid"))
        if len(uuid) >= _REAL_ID and (earlier := session_of.setdefault(uuid, key)) != key:
            continues.setdefault(key, continues.get(earlier, earlier))
        sessions[continues.get(key, key)].append(record)
    for (session, agent), lines in sessions.items():
        if agent and (session, "") in sessions:
            notes.add(SUBAGENTS, lines[0].place)
        elif (about := _session(lines, notes))["messages"]:
            yield Record(lines[0].place, {"id": "/".join(filter(None, (session, agent))), **about})


def _session(records: Sequence[Record], notes: Notes) -> Entry:
    """A reply is written as a line for each of its parts."""
    lines = list({values.get("uuid") or place: values for place, values in records}.values())
    abandoned = _abandoned(lines)
    about: Entry = {FILE: lines[0].get(FILE), "messages": []}
    replies: dict[str, Entry] = {}
    for line in lines:
        message = line.get("message")
        is_said = line.get("type") in ("user", "assistant") and not line.get("isMeta")
        if not (is_said and isinstance(message, dict)):
            notes.add(NO_MESSAGE, "meta" if line.get("isMeta") else line.get("type"))
        elif message.get("model") == "<synthetic>" or line.get("isApiErrorMessage"):
            notes.add(NO_MESSAGE, "a notice of the harness")
        elif line.get("uuid") in abandoned or line.get("isCompactSummary"):
            notes.add(COPIED if line.get("isCompactSummary") else ABANDONED, line.get("uuid"))
        else:
            content = message["content"]
            parts = list(content) if isinstance(content, list) else [{"type": "text", "text": content}]
            about.setdefault("tags", {name: line.get(name) for name in ("version", "gitBranch", "timestamp")})
            if message.get("id") in replies:
                replies[message["id"]]["content"] += parts
                continue
            about["messages"].append({"role": line["type"], "content": parts, "usage": message.get("usage")})
            if line["type"] == "assistant" and message.get("id"):
                replies[message["id"]] = about["messages"][-1]
                about.setdefault("source", message.get("model"))
    return about


def _abandoned(lines: Sequence[Any]) -> set[str]:
    """After a rewind, a new prompt has the same parent as an old one. Results of parallel calls do so too."""
    prompts: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        is_prompt = line.get("type") == "user" and at(line, "message.content.0.type") != "tool_result"
        if is_prompt and line.get("parentUuid") and not line.get("isMeta"):
            prompts[line["parentUuid"]].append(line["uuid"])
    abandoned = {uuid for siblings in prompts.values() for uuid in siblings[:-1]}
    for line in lines:
        if line.get("parentUuid") in abandoned:
            abandoned.add(line["uuid"])
    return abandoned


FORMAT = Format(recognizes, read, joins_files=True)
