"""Traces: OpenTelemetry's GenAI spans and Langfuse's observations, each read as a tree of spans."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, cast

from rewardlab.data.formats.chat import as_messages
from rewardlab.data.formats.dialects import Entry, Message, content_text, normalize, read_call
from rewardlab.data.formats.exchanges import answer_of, as_one_answer, request_of
from rewardlab.data.formats.records import FILE, Record
from rewardlab.data.formats.spans import Span, conversation
from rewardlab.data.formats.values import as_list, as_number, as_text, at, first_of, is_number, nested
from rewardlab.data.notes import Notes
from rewardlab.data.turns import Call

# Older conventions, and OpenInference, flatten a list of messages into numbered attributes.
_FLATTENED = {
    "input": ("gen_ai.prompt.", "llm.input_messages."),
    "output": ("gen_ai.completion.", "llm.output_messages."),
}


_NO_MESSAGE = ("embedding", "embeddings", "retriever", "reranker", "evaluator", "guardrail")


@dataclass
class _Trace:
    place: str
    about: Entry = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    scores: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    session: str = ""

    @property
    def start(self) -> tuple[int, str]:
        return min((span.order for span in self.spans if span.start), default=(0, ""))

    def continue_with(self, later: "_Trace") -> None:
        self.spans += later.spans
        self.scores |= later.scores
        self.about = later.about | self.about


def _records(traces: dict[str, _Trace], notes: Notes) -> Iterator[Record]:
    for name, trace in traces.items():
        if not (messages := conversation(trace.spans, notes)):
            notes.add("Traces left out, which hold no messages; turn on the capture of content", name)
            continue
        # Several scores of one name count as their mean, as Langfuse shows them. Other text is a tag.
        scores = {
            score: fmean(as_number(value, score, trace.place) or 0 for value in values)
            if all(map(is_number, values)) and len(set(map(as_text, values))) > 1
            else values[-1]
            for score, values in trace.scores.items()
        }
        numbers = {score: value for score, value in scores.items() if is_number(value)}
        words = {score: value for score, value in scores.items() if score not in numbers}
        about = {
            "id": name,
            "messages": messages,
            "metrics": numbers,
            "tags": trace.about.get("tags", {}) | words,
        }
        yield Record(f"{trace.place}, trace {name}", trace.about | about)


def _by_session(traces: dict[str, _Trace], needs_history: bool) -> dict[str, _Trace]:
    """A conversation has a trace for each user turn. A Langfuse session may also hold unrelated runs."""
    latest: dict[str, str] = {}
    joined: dict[str, _Trace] = {}
    for name, trace in sorted(traces.items(), key=lambda item: item[1].start):
        earlier = joined.get(latest.get(trace.session, "")) if trace.session else None
        if earlier and (not needs_history or _repeats(trace.spans, earlier.spans)):
            earlier.continue_with(trace)
            if not needs_history and latest[trace.session] != trace.session:
                joined[trace.session] = joined.pop(latest[trace.session])
                latest[trace.session] = trace.session
        else:
            joined[name] = trace
            latest[trace.session] = name
    return joined


def _repeats(later: Sequence[Span], earlier: Sequence[Span]) -> bool:
    said = {message.text for span in earlier for message in span.said if message.role == "assistant"} - {""}
    return any(message.text in said for span in later for message in span.seen if message.role == "assistant")


def _tool_span(ids: Sequence[str], name: str, arguments: Any, result: Message) -> Span:
    call: Call = read_call({"name": name, "arguments": arguments})[1]
    return Span(ids[0], ids[1], ids[2], "tool", said=[result], call=call if name else None)


def is_otel(values: Entry) -> bool:
    has_id = values.keys() & {"spanId", "span_id"} or at(values, "context.span_id")
    return bool(values.keys() & {"resourceSpans", "resource_spans"} or (has_id and "attributes" in values))


def otel(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    traces: dict[str, _Trace] = {}
    exported = set()
    for place, values in records:
        for span in _spans(values):
            name = as_text(first_of(span, "traceId", "trace_id") or at(span, "context.trace_id"))
            trace = traces.setdefault(name, _Trace(place, {FILE: values.get(FILE)}))
            given = _attributes(span.get("attributes"))
            events = [_attributes(event.get("attributes")) for event in as_list(span.get("events"))]
            read = _otel_span(
                span, {key: value for part in (*events, given) for key, value in part.items()}, notes
            )
            if read.id and (name, read.id) in exported:
                continue
            exported.add((name, read.id))
            trace.spans.append(read)
            for evaluation in (part for part in (given, *events) if "gen_ai.evaluation.name" in part):
                score = first_of(evaluation, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
                if score is not None:
                    trace.scores[evaluation["gen_ai.evaluation.name"]].append(score)
            metadata = {
                key.replace(".", "_"): value
                for key, value in given.items()
                if not key.startswith(("gen_ai.", "llm.", "input.", "output.", "tool."))
            }
            trace.about["metadata"] = metadata | trace.about.get("metadata", {})
            trace.about["source"] = trace.about.get("source") or first_of(
                given, "gen_ai.request.model", "llm.model_name"
            )
            if session := as_text(given.get("gen_ai.conversation.id")):
                trace.session = trace.about["session"] = session
    return _records(_by_session(traces, needs_history=False), notes)


def _otel_span(span: Entry, given: Entry, notes: Notes) -> Span:
    span_id = as_text(first_of(span, "spanId", "span_id") or at(span, "context.span_id"))
    parent = as_text(first_of(span, "parentSpanId", "parent_span_id", "parent_id", "parentId"))
    start = as_text(first_of(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
    operation = as_text(first_of(given, "gen_ai.operation.name", "openinference.span.kind")).lower()
    if operation in ("execute_tool", "tool"):
        text = first_of(given, "gen_ai.tool.call.result", "output.value") or at(span, "status.message")
        status = as_text(at(span, "status.code") or at(span, "status.status_code") or span.get("status_code"))
        failed = status == "2" or "ERROR" in status or "error.type" in given
        tool = as_text(first_of(given, "gen_ai.tool.name", "tool.name"))
        call_id = as_text(first_of(given, "gen_ai.tool.call.id", "tool.id"))
        result = Message("tool", content_text(text, None), name=tool, call_id=call_id, failed=failed or None)
        return _tool_span(
            (span_id, parent, start),
            tool,
            first_of(given, "gen_ai.tool.call.arguments", "input.value"),
            result,
        )

    is_agent = operation == "agent" or operation.startswith("invoke_")
    asked, answered = (_span_messages(span, given, side) for side in ("input", "output"))
    if operation in ("llm", "agent"):  # OpenInference may hold the whole request and response instead
        asked = asked or request_of(given.get("input.value"), notes)
        answered = answered or answer_of(given.get("output.value"))
    if operation in _NO_MESSAGE or not (asked or answered):
        notes.add("Spans left out, which hold no message", span.get("name"))
        return Span(span_id, parent, start, "other")
    said = normalize(answered, notes) if is_agent else as_one_answer(answered, notes)
    for message in said:
        message.name = message.name or as_text(given.get("gen_ai.agent.name"))
    return Span(span_id, parent, start, "agent" if is_agent else "model", normalize(asked, notes), said)


def _spans(values: Any) -> Iterator[Entry]:
    inner = first_of(values, "resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans")
    if inner is None and values.keys() & {"name", "attributes"}:
        yield values
    for child in inner or ():
        yield from _spans(child)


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
    messages = as_list(given.get(f"gen_ai.{side}.messages")) or _unflattened(given, _FLATTENED[side])
    for event in (
        () if messages else as_list(span.get("events"))
    ):  # the convention before that: an event a message
        body = _attributes(event.get("attributes"))
        role = re.fullmatch(r"gen_ai\.(\w+)\.message", event["name"])
        if role and side == "input":
            messages.append({"role": role[1]} | body | {"content": nested(body.get("content"))})
        elif event["name"] == "gen_ai.choice" and side == "output":
            messages += as_messages(nested(body.get("message")), "assistant")
    return as_messages(system, "system") + messages


def _unflattened(given: Entry, prefixes: tuple[str, ...]) -> list[Any]:
    tree: Entry = {}
    for key, value in given.items():
        if prefix := next((start for start in prefixes if key.startswith(start)), None):
            *path, last = (
                part
                for part in key.removeprefix(prefix).split(".")
                if part not in ("message", "tool_call", "message_content")
            )
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[last] = value

    def listed(value: Any) -> Any:
        if isinstance(value, dict) and all(map(str.isdigit, value)):
            return [listed(value[key]) for key in sorted(value, key=int)]
        return {key: listed(item) for key, item in value.items()} if isinstance(value, dict) else value

    return [
        {"role": "assistant", "parts": message.get("contents")} | message for message in as_list(listed(tree))
    ]


def is_langfuse(values: Entry) -> bool:
    is_trace = "observations" in values and (values.keys() & {"trace", "projectId", "htmlPath", "scores"})
    is_row = values.keys() & {"traceId", "trace_id"} and as_text(values.get("type")) in (
        "GENERATION",
        "SPAN",
        "TOOL",
        "AGENT",
    )
    return bool(is_trace or is_row or at(values, "trace.observations"))


def langfuse(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    traces: dict[str, _Trace] = {}
    for place, values in records:
        whole: Any = values.get("trace") or (values if "observations" in values else {})
        listed = as_list(values.get("observations") or whole.get("observations")) if whole else [values]
        rows = [row for row in listed if isinstance(row, dict)]
        name = as_text(whole.get("id") or first_of(values, "traceId", "trace_id"))
        is_new = name not in traces
        trace = traces.setdefault(name, _Trace(place, {FILE: values.get(FILE)}))
        trace.spans += [_observation(row, notes) for row in rows]
        models = (
            first_of(row, "model", "provided_model_name") for row in rows if row.get("type") == "GENERATION"
        )
        trace.about["source"] = trace.about.get("source") or next(filter(None, models), None)
        if whole and (is_new or "tags" not in trace.about):
            _read_trace(trace, whole, as_list(whole.get("scores") or values.get("scores")), notes)
    return _records(_by_session(traces, needs_history=True), notes)


def _read_trace(trace: _Trace, whole: Entry, scores: Sequence[Any], notes: Notes) -> None:
    """What Langfuse says of a trace as a whole. A score on its root observation is one of those."""
    ids = {span.id for span in trace.spans}
    roots = [span.id for span in trace.spans if span.parent not in ids]
    for score in (score for score in scores if isinstance(score, dict)):
        is_text = score.get("dataType") in ("CATEGORICAL", "TEXT")
        value = first_of(score, "stringValue", "value") if is_text else score.get("value")
        if score.get("observationId") and roots != [score["observationId"]]:
            notes.add("Scores left out, which judge a single observation", score["name"])
        elif value is not None:
            trace.scores[score["name"]].append(value)
    tags = {
        key: whole.get(key) for key in ("name", "timestamp", "environment", "release", "version", "sessionId")
    }
    trace.about["tags"] = tags | {"tags": ", ".join(map(str, whole.get("tags") or ()))}
    trace.about["metadata"] = whole.get("metadata")
    trace.session = as_text(whole.get("sessionId"))
    if not any(span.said for span in trace.spans if span.kind != "tool"):
        trace.spans.append(
            _observation(whole | {"type": "AGENT", "startTime": whole.get("timestamp")}, notes)
        )


def _observation(row: Entry, notes: Notes) -> Span:
    span_id = as_text(row.get("id"))
    parent = as_text(first_of(row, "parentObservationId", "parent_observation_id"))
    start = as_text(first_of(row, "startTime", "start_time"))
    if row.get("type") == "TOOL":
        name = as_text(row.get("name"))
        text = content_text(first_of(row, "output", "statusMessage"), None)
        result = Message("tool", text, name=name, failed=row.get("level") == "ERROR" or None)
        return _tool_span((span_id, parent, start), name, row.get("input"), result)
    if row.get("type") not in ("GENERATION", "AGENT"):
        notes.add("Observations left out, which are no call to a model or a tool", row.get("type"))
        return Span(span_id, parent, start, "other")
    # An agent's own input and output mostly go unused, so what cannot be read of them is not worth a note.
    is_agent = row["type"] == "AGENT"
    answer = nested(row.get("output"))
    notes = Notes() if is_agent else notes
    seen = normalize(request_of(row.get("input"), notes, answer), notes)
    if is_agent:
        said = normalize(answer_of(answer), notes)
        return Span(
            span_id, parent, start, "agent", [] if said and said[0].role != "assistant" else seen, said
        )
    return Span(span_id, parent, start, "model", seen, as_one_answer(answer_of(answer), notes))
