"""The sessions that agents keep on disk: Claude Code, Codex CLI, Gemini CLI, Google ADK, and ATIF."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rewardlab.data.formats.dialects import Entry, Message, content_text
from rewardlab.data.formats.records import FILE, Record
from rewardlab.data.formats.values import as_list, as_text, at, first_of, nested
from rewardlab.data.notes import Notes

NO_MESSAGE = "Events left out, which are no message"
SUBAGENTS = "Subagents' own steps left out; what they returned is a call's result"
ABANDONED = "Steps left out, which a rewind abandoned"
COPIED = "Steps left out, which were copied from earlier as context"
_REAL_ID = 16  # characters; a shorter id is unique only within its session
_CODEX_CONTEXT = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<turn_aborted>",
)


def claude_code(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """A subagent has its own file, and a resumed session repeats the lines of the one that it continues."""
    sessions: dict[tuple[str, str], list[Record]] = defaultdict(list)
    session_of: dict[str, tuple[str, str]] = {}  # by the id of a line
    continues: dict[tuple[str, str], tuple[str, str]] = {}
    for record in records:
        line = record.values
        agent = (
            line.get("agentId") or "sidechain" if line.get("isSidechain") else line.get("parent_tool_use_id")
        )
        key = as_text(first_of(line, "sessionId", "session_id")), as_text(agent)
        uuid = as_text(line.get("uuid"))
        if len(uuid) >= _REAL_ID and (earlier := session_of.setdefault(uuid, key)) != key:
            continues.setdefault(key, continues.get(earlier, earlier))
        sessions[continues.get(key, key)].append(record)
    for (session, agent), lines in sessions.items():
        if agent and (session, "") in sessions:
            notes.add(SUBAGENTS, lines[0].place)
        elif (about := _claude_session(lines, notes))["messages"]:
            yield Record(lines[0].place, {"id": "/".join(filter(None, (session, agent))), **about})


def _claude_session(records: Sequence[Record], notes: Notes) -> Entry:
    """A reply is written as a line for each of its parts."""
    lines = list({values.get("uuid") or place: values for place, values in records}.values())
    abandoned = _abandoned(lines)
    about: Entry = {FILE: lines[0].get(FILE), "messages": []}
    replies: dict[str, Entry] = {}
    for line in lines:
        message = line.get("message")
        if (
            line.get("type") not in ("user", "assistant")
            or not isinstance(message, dict)
            or line.get("isMeta")
        ):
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
            about["messages"].append({"role": line["type"], "content": parts})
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


def codex(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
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
        elif kind != "response_item" or as_text(at(payload, "content.0.text")).startswith(_CODEX_CONTEXT):
            notes.add(NO_MESSAGE, kind if kind != "response_item" else "context of the harness")
        elif type(code := at(output := nested(payload.get("output")), "metadata.exit_code")) is int:
            items.append(
                Message("tool", as_text(output.get("output")), call_id=payload["call_id"], failed=code != 0)
            )
        else:
            items.append(payload)
    yield Record(lines[0].place, about | {"messages": items})


def gemini_cli(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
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
    messages = [message for entry in entries.values() for message in _gemini_messages(entry, notes)]
    source = next((entry["model"] for entry in entries.values() if entry.get("model")), None)
    yield Record(place, {"id": header["sessionId"], "source": source, "messages": messages})


def _gemini_messages(entry: Entry, notes: Notes) -> list[Any]:
    if entry.get("type") == "user":
        return [{"role": "user", "content": entry.get("content")}]
    if entry.get("type") != "gemini":
        notes.add(NO_MESSAGE, entry.get("type"))
        return []
    calls = as_list(entry.get("toolCalls"))
    thoughts = [as_text(thought.get("description")) for thought in as_list(entry.get("thoughts"))]
    messages: list[Any] = [
        {"role": "assistant", "content": entry.get("content"), "reasoning": thoughts, "tool_calls": calls}
    ]
    for call in (call for call in calls if call.get("result") is not None):
        response = at(call, "result.0.functionResponse.response")
        output = (
            first_of(response, "output", "error") or response
            if isinstance(response, dict)
            else call["result"]
        )
        failed = call.get("status") in ("error", "cancelled") or None
        messages.append(
            Message("tool", content_text(output, None), call_id=as_text(call.get("id")), failed=failed)
        )
    return messages


def adk(session: Entry, notes: Notes) -> Entry:
    """Each event holds Gemini content. A partial one is repeated whole."""
    events: list[Entry] = []
    for event in session["events"]:
        rewound = first_of(
            event.get("actions") or {}, "rewind_before_invocation_id", "rewindBeforeInvocationId"
        )
        invocations = (
            [first_of(earlier, "invocation_id", "invocationId") for earlier in events] if rewound else []
        )
        if rewound in invocations:
            del events[invocations.index(rewound) :]
            notes.add(ABANDONED, rewound)
        elif at(event, "content.parts") and not event.get("partial"):
            events.append(event)
        else:
            notes.add(NO_MESSAGE, event.get("id"))
    messages = [
        {
            **event["content"],
            "role": event["content"].get("role") or ("user" if event["author"] == "user" else "model"),
        }
        | ({} if event["author"] == "user" else {"name": event["author"]})
        for event in events
    ]
    return {"id": session.get("id"), "source": first_of(session, "app_name", "appName"), "messages": messages}


def atif(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """A run may continue in another file, and its subagents have files of their own."""
    logs = list(records)
    by_file = {str(Path(log[FILE])).lower(): log for _, log in logs if log.get(FILE)}

    def beside(log: Any, name: object) -> Any:
        if not (name and log.get(FILE)):
            return None
        return by_file.get(str(Path(log[FILE]).parent / str(name)).lower())

    parts = {id(beside(log, log.get("continued_trajectory_ref"))) for _, log in logs}
    references = [(log, reference) for _, log in logs for reference in _subagent_references(log)]
    subagents = {id(beside(log, reference.get("trajectory_path"))) for log, reference in references}
    for place, log in logs:
        if id(log) in subagents:
            notes.add(SUBAGENTS, place)
        elif id(log) not in parts:
            chain = [log]
            while (
                following := beside(chain[-1], chain[-1].get("continued_trajectory_ref"))
            ) and following not in chain:
                chain.append(following)
            yield Record(place, _atif_run(chain, notes))


def _subagent_references(log: Any) -> Iterator[Entry]:
    for step in log["steps"]:
        for result in as_list(at(step, "observation.results")):
            yield from as_list(result.get("subagent_trajectory_ref"))


def _atif_run(chain: Sequence[Any], notes: Notes) -> Entry:
    log = chain[0]
    steps = []
    for part in chain:
        for step in part["steps"]:
            if at(step, "extra.is_sidechain"):
                notes.add(SUBAGENTS, f"step {step.get('step_id')}")
            elif step.get("is_copied_context") and (part is not log or step.get("source") == "agent"):
                notes.add(COPIED, f"step {step.get('step_id')}")
            elif step.get("model_name") == "<synthetic>":
                notes.add(NO_MESSAGE, "a notice of the harness")
            else:
                steps.append(step)
    used = (
        "steps",
        "agent",
        "schema_version",
        "final_metrics",
        "continued_trajectory_ref",
        "subagent_trajectories",
    )
    return {name: value for name, value in log.items() if name not in used} | {
        "messages": steps,
        "source": at(log, "agent.model_name") or at(log, "agent.name"),
        "metadata": log.get("extra"),
        "tags": {"agent_name": at(log, "agent.name"), "agent_version": at(log, "agent.version")},
        "tools": at(log, "agent.tool_definitions"),
    }
