"""Langfuse's traces, with their observations and scores."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rewardlab.agents.readers import Entry, Format, Notes, Record
from rewardlab.agents.readers.api_calls import answer_of, as_one_answer, request_of
from rewardlab.agents.readers.spans import Span, Trace, by_session, tool_span, trace_records, with_usage
from rewardlab.data.formats.dialects import normalize, result_message
from rewardlab.data.formats.records import FILE, as_list, as_text, at, first_of, nested


def recognizes(values: Entry) -> bool:
    is_trace = "observations" in values and (values.keys() & {"trace", "projectId", "htmlPath", "scores"})
    has_kind = as_text(values.get("type")) in ("GENERATION", "SPAN", "TOOL", "AGENT")
    is_row = has_kind and values.keys() & {"traceId", "trace_id"}
    return bool(is_trace or is_row or at(values, "trace.observations"))


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    traces: dict[str, Trace] = {}
    for place, values in records:
        whole: Any = values.get("trace") or (values if "observations" in values else {})
        listed = as_list(values.get("observations") or whole.get("observations")) if whole else [values]
        rows = [row for row in listed if isinstance(row, dict)]
        name = as_text(whole.get("id") or first_of(values, "traceId", "trace_id"))
        is_new = name not in traces
        trace = traces.setdefault(name, Trace(place, {FILE: values.get(FILE)}))
        trace.spans += [_observation(row, notes) for row in rows]
        generations = (row for row in rows if row.get("type") == "GENERATION")
        models = (first_of(row, "model", "provided_model_name") for row in generations)
        trace.about["source"] = trace.about.get("source") or next(filter(None, models), None)
        if whole and (is_new or "tags" not in trace.about):
            _read_trace(trace, whole, as_list(whole.get("scores") or values.get("scores")), notes)
    return trace_records(by_session(traces, needs_history=True), notes)


def _read_trace(trace: Trace, whole: Entry, scores: Sequence[Any], notes: Notes) -> None:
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
    tags = {key: whole.get(key) for key in "name timestamp environment release version sessionId".split()}
    trace.about["tags"] = tags | {"tags": ", ".join(map(str, whole.get("tags") or ()))}
    trace.about["metadata"] = whole.get("metadata")
    trace.session = as_text(whole.get("sessionId"))
    if not any(span.said for span in trace.spans if span.kind != "tool"):
        as_agent = whole | {"type": "AGENT", "startTime": whole.get("timestamp")}
        trace.spans.append(_observation(as_agent, notes))


def _observation(row: Entry, notes: Notes) -> Span:
    span_id = as_text(row.get("id"))
    parent = as_text(first_of(row, "parentObservationId", "parent_observation_id"))
    start = as_text(first_of(row, "startTime", "start_time"))
    if row.get("type") == "TOOL":
        failed = row.get("level") == "ERROR" or None
        result = result_message(first_of(row, "output", "statusMessage"), "", failed, row.get("name"))
        return tool_span((span_id, parent, start), row.get("input"), result)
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
        repeats_input = said and said[0].role != "assistant"
        return Span(span_id, parent, start, "agent", [] if repeats_input else seen, said)
    tokens = (_tokens(row, side) for side in ("input", "output"))
    cost = at(row, "costDetails.total") or row.get("calculatedTotalCost")
    said = with_usage(as_one_answer(answer_of(answer), notes), *tokens, cost)
    return Span(span_id, parent, start, "model", seen, said)


def _tokens(row: Any, side: str) -> Any:
    """Langfuse counts cached tokens apart, and adds up all the types whose name holds "input"."""
    details = row.get("usageDetails") or {}
    return sum(count or 0 for name, count in details.items() if side in name) or at(row, f"usage.{side}")


FORMAT = Format(recognizes, read, joins_files=True)
