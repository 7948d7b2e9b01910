"""Conversations from traces: trees of spans, in which each call to a model repeats the history."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from rewardlab.agents.readers import SUBAGENTS, Entry, Message, Notes, Record
from rewardlab.data import Call, Usage
from rewardlab.data.formats.dialects import read_call
from rewardlab.data.formats.records import as_number, as_text, is_number


@dataclass(frozen=True)
class Span:
    id: str
    parent: str
    start: str
    kind: Literal["model", "tool", "agent", "other"]
    seen: list[Message] = field(default_factory=list)
    said: list[Message] = field(default_factory=list)  # a model's answer, or a tool's result
    call: Call | None = None  # of a tool

    @property
    def order(self) -> tuple[int, str]:
        return len(self.start) if self.start.isdigit() else 0, self.start


def conversation(spans: Sequence[Span], notes: Notes) -> list[Message]:
    """Each message once, however many layers or later calls recorded it."""
    once = {span.id or str(index): span for index, span in enumerate(spans)}
    history = _History()
    chosen, wrappers = _own_spans(sorted(once.values(), key=lambda span: span.order), notes)
    names_calls = any(message.calls for span in chosen for message in (*span.seen, *span.said))
    for span in chosen:
        if span.kind != "tool":
            history.read(span)
        elif names_calls or span.call is None:
            history.results += span.said
        else:  # the model wrote its call as text, and the framework made it
            history.add([Message("assistant", calls=[("", span.call)], is_fragment=True), *span.said])
    history.add(history.results)
    # A trace may end before the last inner call, while the outer one holds the answer.
    if wrappers and history.messages and history.messages[-1].role == "tool":
        history.add([message for message in wrappers[-1].said[-1:] if message.text and not message.calls])
    # A run that crashed in its first call to a model has only what that call was asked.
    return history.messages or next((span.seen for span in spans if span.seen), [])


def _own_spans(spans: Sequence[Span], notes: Notes) -> tuple[list[Span], list[Span]]:
    """The agent's own calls to models and tools, and the calls to models that only wrap those."""
    by_id = {span.id: span for span in spans if span.id}

    def ancestors(span: Span) -> Iterator[Span]:
        visited = {span.id}
        while span.parent in by_id and span.parent not in visited:
            visited.add(span.parent)
            span = by_id[span.parent]
            yield span

    outside = [span for span in spans if not any(above.kind == "tool" for above in ancestors(span))]
    outside_ids = {span.id for span in outside}
    if not any(span.kind in ("model", "agent") and span.said for span in outside):
        outside = list(spans)
    elif any(span.kind == "model" for span in spans if span.id not in outside_ids):
        notes.add(SUBAGENTS, spans[0].id)
    models = [span for span in outside if span.kind == "model" and span.said]
    if not models:  # whole runs of an agent serve if nothing finer does
        agents = [span for span in outside if span.kind == "agent" and span.said]
        outer_ids = {above.id for span in agents for above in ancestors(span)}
        return [span for span in agents if span.id not in outer_ids], []
    wrapping = {above.id for span in models for above in ancestors(span)}
    for outer in (span for span in models if span.id in wrapping and span.said[0].calls):
        inner = [span for span in models if span.parent == outer.id]
        if len(inner) == 1 and not inner[0].said[0].calls:  # only the outer layer recorded the calls
            inner[0].said[:] = outer.said
    kept = [one for one in outside if one.kind == "tool" or (one.kind == "model" and one.id not in wrapping)]
    return kept, [span for span in models if span.id in wrapping]


def _parts(message: Message) -> list[object]:
    """What a message is known by. Spans may split one message or join several, so each call counts alone."""
    if message.role == "tool":
        return [("tool", message.call_id or message.text.strip())]
    text = [(message.role, message.text.strip())] if message.text.strip() else []
    return [*text, *(str(call) for _, call in message.calls)]


class _History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.results: list[Message] = []  # of tools' own spans, until the history shows what the model saw
        self._counts = Counter[object]()
        self._calls = 0
        self._unanswered = 0

    def read(self, span: Span) -> None:
        has_history = any(message.role == "assistant" for message in span.seen)
        new = self._new(span.seen)
        if not has_history and self.messages:  # this producer logs only what was added
            results = [message for message in span.seen if message.role == "tool"]
            others = [message for message in new if message.role != "tool"]
            new = [*(results[-self._unanswered :] if self._unanswered else ()), *others]
            if not new and span.seen and span.seen[-1].role == "user" and not self._unanswered:
                new = span.seen[-1:]  # the user said the same again
        shown = [message for message in new if message.role == "tool"]
        self._mark_failures(shown)
        self.add([*(() if shown else self.results), *new, *span.said])
        self.results = []

    def add(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self.messages.append(message)
            self._counts.update(_parts(message))
            self._calls += len(message.calls)
            self._unanswered = max(self._unanswered + len(message.calls) - (message.role == "tool"), 0)

    def _new(self, seen: Sequence[Message]) -> list[Message]:
        new = []
        times = Counter[object]()
        is_answered = False  # whether the latest calls are known, and all have their results
        known_calls = 0
        for message in seen:
            parts = _parts(self._as_said(message))
            times.update(parts)
            is_new = any(times[part] > self._counts[part] for part in parts)
            if message.calls:
                is_new = any(times[str(call)] > self._counts[str(call)] for _, call in message.calls)
                known_calls += 0 if is_new else len(message.calls)
                is_answered = not is_new and known_calls <= self._calls - self._unanswered
            if is_new and not (message.role == "tool" and is_answered):
                new.append(replace(message))
        return new

    def _as_said(self, seen: Message) -> Message:
        """A framework may complete a reply before it repeats it, as smolagents closes a block of code."""
        if seen.role != "assistant" or all(map(self._counts.get, _parts(seen))):
            return seen
        said = (message.text for message in self.messages if message.role == "assistant")
        start = max((text for text in said if seen.text.startswith(text)), key=len, default="")
        return replace(seen, text=start or seen.text)

    def _mark_failures(self, shown: Sequence[Message]) -> None:
        """A tool's own span knows whether it failed."""
        by_id = {result.call_id: result for result in self.results if result.call_id}
        for index, message in enumerate(shown):
            tool = message.name or None
            named = [one for one in self.results if one.text == message.text or one.name == tool]
            in_order = self.results[index] if len(self.results) == len(shown) and not by_id else None
            result = by_id.get(message.call_id) or (named[0] if len(named) == 1 else in_order)
            if result and result.failed:
                message.failed = True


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
