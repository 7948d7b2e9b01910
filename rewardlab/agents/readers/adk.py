"""Google ADK's saved sessions, and the results of its evaluations."""

from collections.abc import Iterable, Iterator

from rewardlab.agents.readers import ABANDONED, NO_MESSAGE, Entry, Format, Notes, Record
from rewardlab.data.formats.records import at, first_of


def recognizes(values: Entry) -> object:
    return "eval_case_results" in values or (values.keys() & {"app_name", "appName"} and "events" in values)


def _session(session: Entry, notes: Notes) -> Entry:
    """Each event holds Gemini content. A partial one is repeated whole."""
    events: list[Entry] = []
    for event in session["events"]:
        actions = event.get("actions") or {}
        rewound = first_of(actions, "rewind_before_invocation_id", "rewindBeforeInvocationId")
        invocations = [first_of(earlier, "invocation_id", "invocationId") for earlier in events if rewound]
        if rewound in invocations:
            del events[invocations.index(rewound) :]
            notes.add(ABANDONED, rewound)
        elif at(event, "content.parts") and not event.get("partial"):
            events.append(event)
        else:
            notes.add(NO_MESSAGE, event.get("id"))
    messages = list(map(_message, events))
    return {"id": session.get("id"), "source": first_of(session, "app_name", "appName"), "messages": messages}


def _message(event: Entry) -> Entry:
    speaker = {"role": "user"} if event["author"] == "user" else {"role": "model", "name": event["author"]}
    return {**event["content"], **speaker, "role": event["content"].get("role") or speaker["role"]}


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    for place, values in records:
        if "eval_case_results" not in values:
            yield Record(place, _session(dict(values), notes))
        for number, case in enumerate(values.get("eval_case_results", ()), 1):
            yield Record(f"{place}, case {number}", _case(case))


def _case(case: Entry) -> Entry:
    """Of `adk eval`. Its status is 1 for a pass, 2 for a failure, and 3 if it was not evaluated."""
    turns = case["eval_metric_result_per_invocation"]
    expected = [turn.get("expected_invocation") for turn in turns]
    expected = [invocation for invocation in expected if at(invocation, "intermediate_data")]
    parts = (part for turn in expected for content in _contents(turn) for part in content.get("parts") or ())
    calls = [part["function_call"] for part in parts if part.get("function_call")]
    failed = (one for one in case.get("overall_eval_metric_results") or () if one.get("eval_status") == 2)
    return {
        "dialogue_id": f"{case['eval_set_id']}/{case['eval_id']}",
        "success": {1: True, 2: False}.get(case["final_eval_status"]),
        "failed_checks": [f"`{result['metric_name']}` is below its threshold" for result in failed],
        "expected_actions": calls if expected else None,
        "messages": [content for turn in turns for content in _contents(turn["actual_invocation"])],
    }


def _contents(invocation: Entry) -> list[Entry]:
    """Older versions list the calls and their responses, and newer ones the events."""
    data = invocation.get("intermediate_data") or {}
    steps = [event["content"] for event in data.get("invocation_events") or () if event.get("content")]
    if calls := data.get("tool_uses"):
        steps.append({"role": "model", "parts": [{"function_call": call} for call in calls]})
    if results := data.get("tool_responses"):
        steps.append({"role": "user", "parts": [{"function_response": result} for result in results]})
    final = [invocation["final_response"] | {"role": "model"}] if invocation.get("final_response") else []
    return [invocation["user_content"] | {"role": "user"}, *steps, *final]


FORMAT = Format(recognizes, read)
