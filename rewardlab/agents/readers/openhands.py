"""OpenHands: an evaluation's `output.jsonl`, and the events of its SDK and of the releases before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rewardlab.agents.readers import NO_MESSAGE, Entry, Format, Message, Notes, Record, without
from rewardlab.data import Call
from rewardlab.data.formats import dialects
from rewardlab.data.formats.endings import usage_of
from rewardlab.data.formats.records import FILE, as_list, as_text, at, first_of


def recognizes(values: Entry) -> object:
    return _is_sdk_event(values) or at(values, "history.0.source") or at(values, "history.0.0.source")


def _run(log: Entry, notes: Notes) -> Entry:
    """A line of an evaluation's output.jsonl."""
    # Older releases wrote pairs of an action and its observation.
    events = [event for entry in log["history"] for event in as_list(entry)]
    resolved = at(log, "report.resolved")
    resolved = at(log, "test_result.report.resolved") if resolved is None else resolved
    about = {
        "source": at(log, "metadata.llm_config.model"),
        "patch": at(log, "test_result.git_patch"),
        "expected_patch": at(log, "instance.patch"),
        "stop_reason": log.get("error"),
        "usage": usage_of(log.get("metrics"), at(log, "metrics.accumulated_token_usage"))._asdict(),
    } | ({} if resolved is None else {"resolved": resolved})
    rest = without(log, "history", "metadata", "metrics", "instruction", "instance")
    return about | rest | {"messages": events}


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """The SDK saves a conversation as a folder, `events`, with a numbered file for each."""
    conversations: dict[Path, list[Record]] = defaultdict(list)
    for record in records:
        if "history" in record.values:
            yield Record(record.place, _run(dict(record.values), notes))
        else:
            file = Path(record.values.get(FILE) or "")
            conversations[file.parent.parent if file.name.startswith("event-") else file].append(record)
    for path, events in conversations.items():
        about = {FILE: events[0].values.get(FILE), "id": path.name.partition(".")[0]}
        yield Record(events[0].place, about | {"messages": [dict(event) for _, event in events]})


def _is_sdk_event(entry: Entry) -> bool:
    return "source" in entry and as_text(entry.get("kind")).endswith(("Event", "Observation", "Condensation"))


def messages(entry: Entry, notes: Notes) -> list[Message] | None:
    """The SDK's events have `action` and `observation` too, so they are tried first."""
    current = _sdk_event(entry, notes)
    return _older_event(entry, notes) if current is None else current


def _older_event(entry: Entry, notes: Notes) -> list[Message] | None:
    """The event stream of OpenHands before its SDK."""
    is_event = entry.keys() & {"action", "observation"}
    if not is_event or entry.get("source") not in ("agent", "user", "environment"):
        return None
    kind = entry.get("action") or entry.get("observation")
    call = entry.get("tool_call_metadata")
    arguments = entry["args"] if isinstance(entry.get("args"), dict) else {}
    call_id = as_text(at(call, "tool_call_id") or first_of(entry, "cause", "id"))
    if kind in ("null", "agent_state_changed", "change_agent_state", "recall", "condensation", "initialize"):
        notes.add(NO_MESSAGE, kind)
        return []
    if "observation" in entry:
        code = first_of(at(entry, "extras.metadata") or entry.get("extras") or {}, "exit_code")
        failed = kind == "error" or (code > 0 if isinstance(code, int) else None)
        return [dialects.result_message(entry.get("content"), call_id, failed)]
    if kind in ("system", "message") or entry["source"] != "agent":
        role = "system" if kind == "system" else "assistant" if entry["source"] == "agent" else "user"
        images = ["<image>"] * len(as_list(arguments.get("image_urls")))
        text = as_text(arguments.get("content") or entry.get("message"))
        return [Message(role, "\n".join([text, *images]))]
    made = list(map(dialects.read_call, as_list(at(call, "model_response.choices.0.message.tool_calls"))))
    matching = [pair for pair in made if pair[0] == call_id]
    rest = {key: value for key, value in arguments.items() if key != "thought" and value not in (None, "")}
    calls = matching[:1] or [(call_id, Call(as_text(at(call, "function_name") or kind), rest))]
    is_later = bool(matching) and made[0][0] != call_id  # one reply's calls are separate events
    thought = "" if is_later else as_text(arguments.get("thought"))
    return [Message("assistant", thought, calls, is_fragment=is_later)]


def _sdk_event(entry: Entry, notes: Notes) -> list[Message] | None:
    kind = entry.get("kind")
    if not _is_sdk_event(entry):
        return None
    if kind == "MessageEvent":
        return dialects.read_entry(entry.get("llm_message"), notes) or []
    if kind == "SystemPromptEvent":
        return [Message("system", dialects.content_text(entry.get("system_prompt"), notes))]
    if kind == "ActionEvent":
        text = dialects.content_text(entry.get("thought"), notes)
        reasoning = dialects.content_text(entry.get("reasoning_content"), notes)
        calls = [dialects.read_call(entry.get("tool_call"))]
        return [Message("assistant", text, calls, reasoning, is_fragment=not (text or reasoning))]
    if "tool_call_id" in entry:
        seen = entry["observation"] if isinstance(entry.get("observation"), dict) else entry
        output = first_of(seen, "content", "output", "error", "rejection_reason")
        return [dialects.result_message(output, entry["tool_call_id"], dialects.states_failure(seen))]
    notes.add(NO_MESSAGE, kind)
    return []


FORMAT = Format(recognizes, read, joins_files=True, messages=messages)
