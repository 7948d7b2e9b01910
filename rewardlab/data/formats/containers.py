"""Containers: where each producer keeps its rollouts, their ids and their outcomes.

A container is two functions in `CONTAINERS`: one recognizes a file by one of its first records, and
the other turns its records into a record for each rollout, with `messages` and the usual field names.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.data.formats import sessions, traces
from rewardlab.data.formats.dialects import Entry, Message, is_message, normalize
from rewardlab.data.formats.exchanges import SYSTEM_KEYS, answer_of, request_of
from rewardlab.data.formats.inspect_logs import inspect_logs
from rewardlab.data.formats.records import FILE, SCOPE, Record
from rewardlab.data.formats.values import as_list, as_text, at, first_of, nested
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.notes import Notes
from rewardlab.data.turns import Call

Reader = Callable[[Iterable[Record], Notes], Iterable[Record]]

_REQUESTS = ("request", "body", "responses_create_params")
_BASH = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)
_HEADER = re.compile(r"(?:^|\n|(?<=</tool_call>))(system|user|assistant|tool)\n")
_TAGGED = re.compile(r"<(think|tool_call|tool_response)>\s*(.*?)\s*</\1>", re.DOTALL)


class Container(NamedTuple):
    recognizes: Callable[[Entry], object]
    read: Reader
    joins_files: bool = False  # whether a rollout may draw on several files, so that they are read together


def _each(convert: Callable[[Entry, Notes], Entry]) -> Reader:
    """For formats with a rollout in each record."""
    return lambda records, notes: (Record(place, convert(dict(values), notes)) for place, values in records)


def _without(values: Mapping[str, Any], *names: str) -> Entry:
    return {name: value for name, value in values.items() if name not in names}


def _tau2(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """In its folder form, `results.json` holds all but the simulations, which have a file each."""
    logs = list(records)
    headers = {Path(log[FILE]).parent: log for _, log in logs if "simulation_index" in log and log.get(FILE)}
    for place, log in logs:
        header = headers.get(Path(log.get(FILE) or "").parent.parent, log) if "messages" in log else log
        expected = {
            task.get("id"): at(task, "evaluation_criteria.actions") for task in header.get("tasks") or ()
        }
        for number, run in enumerate([log] if "messages" in log else log.get("simulations") or (), 1):
            shared = {
                FILE: header.get(FILE),
                SCOPE: at(header, "info.environment_info.domain_name") or "tau2",
                "source": at(header, "info.agent_info.llm"),
                "goal": at(header, "info.environment_info.policy"),
                "reward": at(run, "reward_info.reward"),
                "expected_actions": expected.get(run.get("task_id")),
            }
            entries = [
                result
                for entry in run.get("messages") or ()
                for result in entry.get("tool_messages", [entry])
            ]
            yield Record(
                f"{place}, simulation {number}",
                _without(run, "info", "reward_info") | shared | {"messages": entries},
            )


def _swe_agent(log: Entry, notes: Notes) -> Entry:
    """`history` is what the model saw and said. Only `trajectory` has the last observation."""
    entries = [entry for entry in log.get("history") or () if not entry.get("is_demo")]
    if len(entries) < len(log.get("history") or ()):
        notes.add("Demonstrations left out", as_text(log.get("environment")))
    messages: list[Message] = []
    for entry in entries or _swe_steps(log["trajectory"]):
        read = normalize([entry], notes)
        if (
            entry.get("role") == "assistant"
            and (action := as_text(entry.get("action")).strip())
            and not read[0].calls
        ):
            read[0].text = as_text(entry.get("thought"))
            read[0].calls = [("", Call(action.split()[0], {"command": action}))]
        messages += read
    if messages and messages[-1].calls and (seen := log["trajectory"][-1:]):
        messages.append(Message("tool", as_text(seen[0].get("observation"))))
    task = log.get("environment") if log.get("environment") not in ("main", "swe_main") else None
    rest = _without(log, "trajectory", "history", "environment", "replay_config", "info")
    known = {"instance_id": task} if task else {}
    return known | rest | {"messages": _observed(messages), "exit_status": at(log, "info.exit_status")}


def _swe_steps(steps: list[Entry]) -> Iterator[Entry]:
    yield from (entry for entry in at(steps, "0.query") or at(steps, "0.messages") or () if entry)
    for step in steps:
        yield {
            "role": "assistant",
            "content": step.get("response"),
            "action": step["action"],
            "thought": step.get("thought"),
        }
        yield {"role": "tool", "content": step.get("observation")}


def _mini_swe_agent(log: Entry, notes: Notes) -> Entry:
    """Without tool calling, it runs a reply's one block of bash, and the user says the output."""
    messages = normalize(log["messages"], notes)
    for message in messages:
        if (
            message.role == "assistant"
            and not message.calls
            and len(blocks := _BASH.findall(message.text)) == 1
        ):
            message.text = _BASH.sub("", message.text).strip()
            message.calls = [("", Call("bash", {"command": blocks[0]}))]
    about = {"source": at(log, "info.config.model.model_name"), "exit_status": at(log, "info.exit_status")}
    return about | _without(log, "info", "trajectory_format") | {"messages": _observed(messages)}


def _observed(messages: list[Message]) -> list[Message]:
    """In these harnesses, the user's message after a call is its result."""
    for last, message in itertools.pairwise(messages):
        if last.calls and message.role == "user":
            message.role = "tool"
    return messages


def _openhands(log: Entry, notes: Notes) -> Entry:
    """A line of an evaluation's output.jsonl."""
    events = [
        event for entry in log["history"] for event in as_list(entry)
    ]  # once pairs of action and observation
    resolved = first_of(
        {"a": at(log, "report.resolved"), "b": at(log, "test_result.report.resolved")}, "a", "b"
    )
    about = {"source": at(log, "metadata.llm_config.model")} | (
        {} if resolved is None else {"resolved": resolved}
    )
    return (
        about
        | _without(log, "history", "metadata", "metrics", "instruction", "instance")
        | {"messages": events}
    )


def _verl(row: Entry, notes: Notes) -> Entry:
    """Decoded text, in which only the roles' names are left of the template.

    A call is real if it was answered.
    """
    pieces = _HEADER.split(row["input"])
    pairs = list(zip(pieces[1::2], pieces[2::2], strict=True)) or [("user", row["input"]), ("assistant", "")]
    start = pairs.pop()[1] if pairs[-1][0] == "assistant" else ""
    pieces = [
        "assistant",
        *(
            _HEADER.split(start + row["output"])
            if "<tool_response>" in row["output"]
            else [start + row["output"]]
        ),
    ]
    pairs += zip(pieces[::2], pieces[1::2], strict=True)
    entries: list[Entry] = []
    for (role, text), (_, following) in zip(pairs, [*pairs[1:], ("", "")], strict=True):
        tagged = [] if role == "system" else _TAGGED.findall(text)
        if results := [inner for tag, inner in tagged if tag == "tool_response" and role != "assistant"]:
            entries += [{"role": "tool", "content": result} for result in results]
            continue
        real = ("think", "tool_call") if "<tool_response>" in following else ("think",)
        for match in _TAGGED.finditer(text) if role == "assistant" else ():
            text = text.replace(match[0], "") if match[1] in real else text
        by_tag = {
            tag: [inner for name, inner in tagged if name == tag and tag in real and role == "assistant"]
            for tag in ("think", "tool_call")
        }
        entries.append(
            {
                "role": role,
                "content": text.strip(),
                "reasoning": by_tag["think"],
                "tool_calls": by_tag["tool_call"],
            }
        )
    return _without(row, "input", "output", "gts") | {"messages": entries}


def _api_call(log: Entry, notes: Notes) -> Entry:
    """The body of a request to a model, with its response if that was logged too."""
    request = first_of(log, *_REQUESTS)
    log = _without(log, *_REQUESTS) | request if isinstance(request, dict) else log
    response = log["response"] if isinstance(log.get("response"), dict) else log
    said = {key: response.get(key) for key in ("choices", "candidates", "output")}
    answer = (
        answer_of(response if is_message(response) else said)
        if is_message(response) or any(said.values())
        else []
    )
    rest = _without(log, "contents", "input", "response", *said, *SYSTEM_KEYS)
    source = {"model": response["model"]} if response.get("model") and not rest.get("model") else {}
    return rest | source | {"messages": request_of(log, notes, response) + answer}


def _is_api_call(log: Entry) -> bool:
    if log.keys() & {"chosen", "rejected", "output_1", "output_a"}:
        return False
    has_answer = any(at(log, f"{where}choices.0.message") for where in ("", "response."))
    is_wrapped = any(
        at(log, f"{where}.{key}") for where in _REQUESTS for key in ("messages", "input", "contents")
    )
    has_items = any(is_message(at(nested(log.get(key)), "0")) for key in ("contents", "input", "output"))
    return is_wrapped or (
        has_answer or is_message(log.get("response"))
        if "messages" in log
        else has_items and "completion" not in log
    )


def _convlab(dialogue: Entry, notes: Notes) -> Entry:
    turns = []
    said = list[str]()
    state = ""
    for turn in dialogue["turns"]:
        if turn["speaker"] == "user":
            said = [*said, turn["utterance"]]
            state = turn.get("state") or state
            continue
        acts = [act for group in (turn.get("dialogue_acts") or {}).values() for act in group]
        act = " ".join(f"[{act['domain']}] [{act['intent']}] {act['slot']}".strip() for act in acts)
        turns.append({"user": "\n".join(said), "response": turn["utterance"], "state": state, "act": act})
        said = []
    goal = at(dialogue, "goal.description") or flat_text(dialogue.get("goal"))
    return _without(dialogue, "domains") | {"turns": turns, "goal": goal, "closing": "\n".join(said)}


def _message_pair(pair: Entry, notes: Notes) -> Entry:
    return {name.removesuffix("_messages"): value for name, value in pair.items()}


def _has(*names: str) -> Callable[[Entry], bool]:
    return lambda values: all(name in values for name in names)


CONTAINERS = {
    "Inspect": Container(
        lambda v: at(v, "eval.task") or _has("epoch", "messages", "scores", "id")(v), inspect_logs, True
    ),
    "tau2-bench": Container(
        lambda v: (
            v.keys() & {"simulations", "simulation_index"} or _has("reward_info", "messages", "task_id")(v)
        ),
        _tau2,
        True,
    ),
    "ATIF": Container(
        lambda v: as_text(v.get("schema_version")).startswith("ATIF") and "steps" in v, sessions.atif, True
    ),
    "SWE-agent": Container(
        lambda v: at(v, "trajectory.0.action") is not None and "observation" in v["trajectory"][0],
        _each(_swe_agent),
    ),
    "mini-swe-agent": Container(
        lambda v: as_text(v.get("trajectory_format")).startswith("mini-swe"), _each(_mini_swe_agent)
    ),
    "OpenHands": Container(
        lambda v: at(v, "history.0.source") or at(v, "history.0.0.source"), _each(_openhands)
    ),
    "Claude Code": Container(
        lambda v: at(v, "message.role") and v.keys() & {"sessionId", "session_id"} and "type" in v,
        sessions.claude_code,
        True,
    ),
    "Codex CLI": Container(
        lambda v: v.get("type") in ("session_meta", "response_item") and "payload" in v, sessions.codex
    ),
    "Gemini CLI": Container(_has("sessionId", "projectHash"), sessions.gemini_cli),
    "Google ADK": Container(
        lambda v: v.keys() & {"app_name", "appName"} and "events" in v, _each(sessions.adk)
    ),
    "OpenTelemetry": Container(traces.is_otel, traces.otel, True),
    "Langfuse": Container(traces.is_langfuse, traces.langfuse, True),
    "verl": Container(
        lambda v: (
            all(isinstance(v.get(key), str) for key in ("input", "output"))
            and ("gts" in v or _has("score", "step")(v))
        ),
        _each(_verl),
    ),
    "ConvLab": Container(
        lambda v: at(v, "turns.0.speaker") and at(v, "turns.0.utterance") is not None and "dialogue_id" in v,
        _each(_convlab),
    ),
    "LLaMA-Factory pairs": Container(_has("chosen_messages", "rejected_messages"), _each(_message_pair)),
    "model API calls": Container(_is_api_call, _each(_api_call)),
}
