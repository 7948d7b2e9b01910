"""SWE-agent's `.traj` files."""

from collections.abc import Iterator

from rewardlab.agents.readers import Entry, Format, Message, Notes, each, swe_ending, with_results, without
from rewardlab.data import Call
from rewardlab.data.formats.dialects import normalize
from rewardlab.data.formats.records import as_text, at


def recognizes(values: Entry) -> object:
    has_steps = at(values, "trajectory.0.action") is not None and "observation" in values["trajectory"][0]
    return has_steps or (at(values, "history.0.role") and at(values, "history.0.agent"))


def _run(log: Entry, notes: Notes) -> Entry:
    """`history` is what the model saw and said. Only `trajectory` has the last observation."""
    entries = [entry for entry in log.get("history") or () if not entry.get("is_demo")]
    if len(entries) < len(log.get("history") or ()):
        notes.add("Demonstrations left out", as_text(log.get("environment")))
    messages: list[Message] = []
    for entry in entries or _swe_steps(log["trajectory"]):
        read = normalize([entry], notes)
        action = as_text(entry.get("action")).strip() if entry.get("role") == "assistant" else ""
        if action and not read[0].calls:
            read[0].text = as_text(entry.get("thought"))
            read[0].calls = [("", Call(action.split()[0], {"command": action}))]
        messages += read
    if messages and messages[-1].calls and (seen := (log.get("trajectory") or [])[-1:]):
        messages.append(Message("tool", as_text(seen[0].get("observation"))))
    task = log.get("environment") if log.get("environment") not in ("main", "swe_main") else None
    rest = without(log, "trajectory", "history", "environment", "replay_config", "info")
    known = {"instance_id": task} if task else {}
    return known | rest | {"messages": with_results(messages), **swe_ending(log)}


def _swe_steps(steps: list[Entry]) -> Iterator[Entry]:
    yield from (entry for entry in at(steps, "0.query") or at(steps, "0.messages") or () if entry)
    for step in steps:
        reply = {"role": "assistant", "content": step.get("response")}
        yield reply | {"action": step["action"], "thought": step.get("thought")}
        yield {"role": "tool", "content": step.get("observation")}


FORMAT = Format(recognizes, each(_run))
