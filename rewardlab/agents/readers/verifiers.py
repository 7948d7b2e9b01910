"""verifiers' `traces.jsonl`: episodes, in which each agent's trace is a graph of messages."""

from collections.abc import Iterable, Iterator

from rewardlab.agents.readers import ABANDONED, Entry, Format, Notes, Record
from rewardlab.data.formats.endings import total_usage, usage_of
from rewardlab.data.formats.records import as_text, at, first_of
from rewardlab.files.reading import digest


def recognizes(values: Entry) -> object:
    return at(values, "traces.0.verifiers") or ("nodes" in values and at(values, "verifiers.version"))


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    for place, episode in records:
        for number, trace in enumerate(episode.get("traces", [episode]), 1):
            about = _about(trace, at(episode, "env.id"))
            about["messages"] = _last_branch(trace["nodes"], place, notes)
            yield Record(f"{place}, trace {number}", about)


def _about(trace: Entry, environment: str | None) -> Entry:
    data = at(trace, "task.data") or {}
    task = at(trace, "task.key") or first_of(data, "idx", "name")
    name = digest(data)[:10] if task is None else as_text(task)
    rewards = [one["score"] * one.get("weight", 1) for one in (trace.get("rewards") or {}).values() if one]
    return {
        "dialogue_id": "/".join(filter(None, (environment, name))),
        "rollout_id": trace.get("id"),
        "source": at(trace, "agent.config.model"),
        "reward": sum(rewards) if rewards else None,
        "error": at(trace, "errors.0.type"),
        "stop_reason": trace.get("stop_condition"),
        "usage": total_usage(usage_of(call.get("usage")) for call in trace.get("calls") or ())._asdict(),
    }


def _last_branch(nodes: list[Entry], place: str, notes: Notes) -> list[Entry]:
    """A node's parent comes before it."""
    messages = []
    index = len(nodes) - 1
    while index >= 0:
        messages.append(nodes[index]["message"])
        parent = nodes[index].get("parent")
        index = -1 if parent is None else min(parent, index - 1)
    if len(messages) < len(nodes):
        notes.add(ABANDONED, place)
    return messages[::-1]


FORMAT = Format(recognizes, read)
