"""What the readers of traces share: a trace's spans and scores, and sessions of several traces."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rewardlab.agents.readers.spans import Span, conversation
from rewardlab.data.formats.dialects import Entry, Message, read_call
from rewardlab.data.formats.records import Record
from rewardlab.data.formats.values import as_number, as_text, is_number
from rewardlab.data.notes import Notes
from rewardlab.data.turns import Usage


@dataclass
class Trace:
    place: str
    about: Entry = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    scores: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    session: str = ""

    @property
    def start(self) -> tuple[int, str]:
        return min((span.order for span in self.spans if span.start), default=(0, ""))

    def continue_with(self, later: "Trace") -> None:
        self.spans += later.spans
        self.scores |= later.scores
        self.about = later.about | self.about


def trace_records(traces: dict[str, Trace], notes: Notes) -> Iterator[Record]:
    for name, trace in traces.items():
        if not (messages := conversation(trace.spans, notes)):
            notes.add("Traces left out, which hold no messages; turn on the capture of content", name)
            continue
        scores = {score: _combined(values, score, trace.place) for score, values in trace.scores.items()}
        numbers = {score: value for score, value in scores.items() if is_number(value)}
        words = {score: value for score, value in scores.items() if score not in numbers}
        tags = trace.about.get("tags", {}) | words
        about = {"id": name, "messages": messages, "metrics": numbers, "tags": tags}
        yield Record(f"{trace.place}, trace {name}", trace.about | about)


def _combined(values: Sequence[Any], name: str, place: str) -> Any:
    """Several scores of one name count as their mean, as Langfuse shows them. Of text, the last counts."""
    is_mean = all(map(is_number, values)) and len(set(map(as_text, values))) > 1
    return fmean(as_number(value, name, place) or 0 for value in values) if is_mean else values[-1]


def by_session(traces: dict[str, Trace], needs_history: bool) -> dict[str, Trace]:
    """A conversation has a trace for each user turn. A Langfuse session may also hold unrelated runs."""
    latest: dict[str, str] = {}
    joined: dict[str, Trace] = {}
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


def tool_span(ids: tuple[str, str, str], arguments: Any, result: Message) -> Span:
    _, call = read_call({"name": result.name, "arguments": arguments})
    return Span(*ids, "tool", said=[result], call=call if result.name else None)


def with_usage(said: list[Message], *used: Any) -> list[Message]:
    """An answer, with its span's input tokens, output tokens and cost."""
    numbers = (as_number(value, "usage", "A span") if is_number(value) else None for value in used)
    for message in said[:1]:
        message.extras["usage"] = Usage(*numbers)
    return said
