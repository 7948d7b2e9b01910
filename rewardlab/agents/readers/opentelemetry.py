"""OpenTelemetry's GenAI spans, and OpenInference's."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

from rewardlab.agents.readers import Entry, Format, Notes, Record
from rewardlab.agents.readers.api_calls import answer_of, as_one_answer, request_of
from rewardlab.agents.readers.spans import Span, Trace, by_session, tool_span, trace_records, with_usage
from rewardlab.data.formats.chat import as_messages
from rewardlab.data.formats.dialects import content_text, normalize, result_message
from rewardlab.data.formats.records import FILE, as_list, as_text, at, first_of, nested

_OLDER_NAMES = {"input": "prompt", "output": "completion"}
# OTLP's own levels, Tempo's and Jaeger's.
_NESTING = (
    "resourceSpans resource_spans scopeSpans scope_spans batches instrumentationLibrarySpans data spans"
)
_OF_CALLS = ("gen_ai.", "llm.", "input.", "output.", "tool.")
_NO_MESSAGE = ("embedding", "embeddings", "retriever", "reranker", "evaluator", "guardrail")


def recognizes(values: Entry) -> bool:
    has_id = values.keys() & {"spanId", "span_id"} or at(values, "context.span_id")
    is_otlp = values.keys() & {"resourceSpans", "resource_spans"} or at(values, "trace.resourceSpans")
    is_tempo = at(values, "batches.0.resource") is not None
    is_jaeger = at(values, "data.0.spans.0.spanID") or at(values, "spans.0.spanID")
    return bool(is_otlp or is_tempo or is_jaeger or (has_id and "attributes" in values))


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    traces: dict[str, Trace] = {}
    exported = set()
    for place, values in records:
        for span in _spans(values):
            name = as_text(first_of(span, "traceId", "trace_id") or at(span, "context.trace_id"))
            trace = traces.setdefault(name, Trace(place, {FILE: values.get(FILE)}))
            given = _attributes(span.get("attributes"))
            events = [_attributes(event.get("attributes")) for event in as_list(span.get("events"))]
            attributes = {key: value for part in (*events, given) for key, value in part.items()}
            read = _otel_span(span, attributes, notes)
            if read.id and (name, read.id) in exported:
                continue
            exported.add((name, read.id))
            trace.spans.append(read)
            for evaluation in (part for part in (given, *events) if "gen_ai.evaluation.name" in part):
                score = first_of(evaluation, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
                if score is not None:
                    trace.scores[evaluation["gen_ai.evaluation.name"]].append(score)
            metadata = {key.replace(".", "_"): given[key] for key in given if not key.startswith(_OF_CALLS)}
            trace.about["metadata"] = metadata | trace.about.get("metadata", {})
            model = first_of(given, "gen_ai.request.model", "llm.model_name")
            trace.about["source"] = trace.about.get("source") or model
            if session := as_text(given.get("gen_ai.conversation.id")):
                trace.session = trace.about["session"] = session
    return trace_records(by_session(traces, needs_history=False), notes)


def _otel_span(span: Entry, given: Entry, notes: Notes) -> Span:
    span_id = as_text(first_of(span, "spanId", "span_id") or at(span, "context.span_id"))
    parent = first_of(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    parent = as_text(parent or at(span, "parent.span_id"))
    start = as_text(first_of(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
    operation = as_text(first_of(given, "gen_ai.operation.name", "openinference.span.kind")).lower()
    if operation in ("execute_tool", "tool"):
        text = first_of(given, "gen_ai.tool.call.result", "output.value", "gen_ai.output")
        status = as_text(at(span, "status.code") or at(span, "status.status_code") or span.get("status_code"))
        failed = status == "2" or "ERROR" in status or "error.type" in given
        tool = first_of(given, "gen_ai.tool.name", "tool.name")
        call_id = first_of(given, "gen_ai.tool.call.id", "tool.id")
        result = result_message(text or at(span, "status.message"), call_id, failed or None, tool)
        arguments = first_of(given, "gen_ai.tool.call.arguments", "input.value", "gen_ai.tool.args")
        return tool_span((span_id, parent, start), arguments, result)

    is_agent = operation == "agent" or operation.startswith("invoke_")
    asked, answered = (_span_messages(span, given, side) for side in ("input", "output"))
    if operation in ("llm", "agent"):  # OpenInference may hold the whole request and response instead
        asked = asked or request_of(given.get("input.value"), notes)
        answered = answered or answer_of(given.get("output.value"))
    answered = answered or _any_agent_answer(given.get("gen_ai.output"))
    if operation in _NO_MESSAGE or not (asked or answered):
        notes.add("Spans left out, which hold no message", span.get("name"))
        return Span(span_id, parent, start, "other")
    said = normalize(answered, notes) if is_agent else as_one_answer(answered, notes)
    with_usage(said, _tokens(given, "input"), _tokens(given, "output"), given.get("llm.cost.total"))
    for message in said:
        message.name = message.name or as_text(given.get("gen_ai.agent.name"))
    return Span(span_id, parent, start, "agent" if is_agent else "model", normalize(asked, notes), said)


def _tokens(given: Entry, side: str) -> Any:
    older = (f"gen_ai.usage.{_OLDER_NAMES[side]}_tokens", f"llm.token_count.{_OLDER_NAMES[side]}")
    return first_of(given, f"gen_ai.usage.{side}_tokens", *older)


def _any_agent_answer(output: Any) -> list[Any]:
    """any-agent writes a model's answer as text, or as a list of its calls."""
    listed = (call for call in as_list(output) if isinstance(call, dict) and "tool.name" in call)
    calls = [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in listed]
    return [{"role": "assistant", "tool_calls": calls}] if calls else as_messages(output, "assistant")


def _spans(values: Any) -> Iterator[Entry]:
    inner = first_of(values, *_NESTING.split()) or at(values, "trace.resourceSpans")
    if "spanID" in values:
        yield _from_jaeger(values)
    elif inner is None and values.keys() & {"name", "attributes"}:
        yield values
    for child in inner or ():
        yield from _spans(child)


def _from_jaeger(span: Entry) -> Entry:
    events = [_attributes(log.get("fields")) for log in span.get("logs") or ()]
    return {
        "traceId": span["traceID"],
        "spanId": span["spanID"],
        "parentSpanId": at(span, "references.0.spanID"),
        "name": span.get("operationName"),
        "startTime": span.get("startTime"),
        "attributes": (tags := _attributes(span.get("tags"))),
        "status_code": tags.get("otel.status_code"),
        "events": [{"name": event.get("event", ""), "attributes": event} for event in events],
    }


def _attributes(given: Any) -> Entry:
    """OTLP wraps each value in its type. Other exporters write a plain mapping."""
    if isinstance(given := nested(given), list):
        return {pair["key"]: _unwrapped(pair.get("value")) for pair in given}
    return dict(given or {})


def _unwrapped(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", cast(Any, None)))
    if kind.startswith("array"):
        return [_unwrapped(item) for item in inner.get("values", ())]
    return _attributes(inner.get("values", [])) if kind.startswith("kvlist") else inner


def _span_messages(span: Entry, given: Entry, side: str) -> list[Any]:
    system = content_text(nested(given.get("gen_ai.system_instructions")), None) if side == "input" else ""
    messages = as_list(given.get(f"gen_ai.{side}.messages")) or _unflattened(given, side)
    for event in () if messages else as_list(span.get("events")):  # before that, each message was an event
        body = _attributes(event.get("attributes"))
        role = re.fullmatch(r"gen_ai\.(\w+)\.message", event["name"])
        if role and side == "input":
            messages.append({"role": role[1]} | body | {"content": nested(body.get("content"))})
        elif event["name"] == "gen_ai.choice" and side == "output":
            messages += as_messages(nested(body.get("message")), "assistant")
    return as_messages(system, "system") + messages


def _unflattened(given: Entry, side: str) -> list[Any]:
    """Older conventions, and OpenInference, flatten a list of messages into numbered attributes."""
    prefixes = (f"gen_ai.{_OLDER_NAMES[side]}.", f"llm.{side}_messages.")
    tree: Entry = {}
    for key, value in given.items():
        if prefix := next((start for start in prefixes if key.startswith(start)), None):
            parts = key.removeprefix(prefix).split(".")
            *path, last = (part for part in parts if part not in ("message", "tool_call", "message_content"))
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[last] = value

    def listed(value: Any) -> Any:
        if isinstance(value, dict) and all(map(str.isdigit, value)):
            return [listed(value[key]) for key in sorted(value, key=int)]
        return {key: listed(item) for key, item in value.items()} if isinstance(value, dict) else value

    return [{"role": "assistant", "parts": one.get("contents")} | one for one in as_list(listed(tree))]


FORMAT = Format(recognizes, read, joins_files=True)
