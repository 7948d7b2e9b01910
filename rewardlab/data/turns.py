"""Call and Turn: what was said and called, held once, and the text that is rendered from it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

# In rendered text, they open a tool call and what a tool returned.
CALL = "<call>"
RESULT = "<result>"
NO_REPLY = "no reply"  # the kind of the one empty turn of a run that ended before its first reply


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call.

    Args:
        name: The tool's name.
        arguments: A mapping, or text if the log's arguments are no JSON object.
        result: What the tool returned; None until there is a result.
        failed: Whether the call failed.

    Example:
        >>> str(Call("refund", {"order": 7}))
        'refund({"order": 7})'
    """

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    result: str | None = None
    failed: bool = False

    def __str__(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.name}({self.arguments})"
        stated = {name: value for name, value in self.arguments.items() if value is not None}
        return f"{self.name}({json.dumps(stated, ensure_ascii=False, sort_keys=True, default=str)})"


class Usage(NamedTuple):
    """What a turn or a rollout used. None is unknown."""

    input_tokens: float | None = None
    output_tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None


UNKNOWN_USAGE = Usage()


class Observation(NamedTuple):
    """One thing that the system saw: a message, or a tool's result."""

    text: str
    is_result: bool = False


@dataclass(frozen=True, slots=True, init=False)
class Turn:
    """What the system saw, and what it said and did.

    Args:
        response: What the system said. Reading it back gives `text`, followed by a line for each call.
        user: What the user said. Reading it back gives all of `observations`, results included.
        calls: The calls that were made. A call that is only typed into the response is text.
        state, act, domains: The belief state, dialogue act and domains of a task-oriented dialogue.
        kind, label, pivotal: Annotations for judging a reward, and never part of a model's input.

    Example:
        >>> turn = Turn(user="Refund order 7.", response="On it.", calls=[Call("refund", {"order": 7})])
        >>> turn.text
        'On it.'
        >>> print(turn.response)
        On it.
        <call> refund({"order": 7})
    """

    text: str
    observations: tuple[Observation, ...]  # since the previous turn
    state: str | Mapping[str, Any]
    # The corpus's own, where the system predicted another.
    human_state: str | Mapping[str, Any] | None = field(repr=False)
    act: str
    domains: tuple[str, ...] | None  # None: not stated, so any domain of the goal
    number: int | None  # set only where turns before this one are missing
    kind: str
    label: float | None
    pivotal: bool | None
    calls: tuple[Call, ...]
    reasoning: str
    speaker: str  # in a log of several agents
    usage: Usage = field(compare=False, repr=False)
    # A chat log's messages since the last turn, then this turn's own, without calls and their results.
    messages: Sequence[Mapping[str, Any]] | None = field(compare=False, repr=False)

    def __init__(
        self,
        *,
        response: str | None = None,
        user: str | None = None,
        text: str = "",
        observations: Iterable[Observation] = (),
        state: str | Mapping[str, Any] = "",
        human_state: str | Mapping[str, Any] | None = None,
        act: str = "",
        domains: tuple[str, ...] | None = None,
        number: int | None = None,
        kind: str = "",
        label: float | None = None,
        pivotal: bool | None = None,
        calls: Sequence[Call] = (),
        reasoning: str = "",
        speaker: str = "",
        usage: Usage = UNKNOWN_USAGE,
        messages: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if response is not None:
            text = _without_calls(response, calls)
        if user is not None:
            observations = [Observation(user)] if user else []
        assign = object.__setattr__  # the class is frozen
        assign(self, "text", text.strip() if calls else text)
        assign(self, "observations", tuple(observations))
        assign(self, "state", state)
        assign(self, "human_state", human_state)
        assign(self, "act", act)
        assign(self, "domains", domains)
        assign(self, "number", number)
        assign(self, "kind", kind)
        assign(self, "label", label)
        assign(self, "pivotal", pivotal)
        assign(self, "calls", tuple(calls))
        assign(self, "reasoning", reasoning)
        assign(self, "speaker", speaker)
        assign(self, "usage", usage)
        assign(self, "messages", messages)

    @property
    def response(self) -> str:
        return as_response(self.text, self.calls)

    @property
    def user(self) -> str:
        return as_observed(self.observations)

    @property
    def user_text(self) -> str:
        """What the user said, without the results of calls."""
        return user_text(self.observations)

    @property
    def kinds(self) -> list[str]:
        """People list several kinds of one turn, such as its strategies, with commas."""
        return [kind for kind in dict.fromkeys(map(str.strip, self.kind.split(","))) if kind]

    def believing(self, state: str | Mapping[str, Any]) -> Self:
        """A human's turn with a system's belief in place of its own, which it keeps where they differ."""
        return replace(self, state=state, human_state=None if state == self.state else self.state)

    def saying(self, text: str, calls: Sequence[Call] = ()) -> Self:
        """The turn with these words and calls in place of its own."""
        return replace(self, text=text, calls=tuple(calls), messages=None)


def text_or_json(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def arguments_of(call: Call) -> Mapping[str, Any]:
    return {"input": call.arguments} if isinstance(call.arguments, str) else call.arguments


def as_response(text: str, calls: Sequence[Call]) -> str:
    return "\n".join(filter(None, (text, *(f"{CALL} {call}" for call in calls)))) if calls else text


def as_observed(observations: Iterable[Observation]) -> str:
    return "\n".join(f"{RESULT} {text}" if is_result else text for text, is_result in observations)


def user_text(observations: Iterable[Observation]) -> str:
    return "\n".join([text for text, is_result in observations if not is_result])


def results_of(calls: Iterable[Call]) -> list[Observation]:
    return [Observation(call.result, is_result=True) for call in calls if call.result is not None]


# The native format stores `response` and `user` as rendered text beside the calls. The next two functions
# take out of that text exactly what the calls render to, so no text of a user is mistaken for structure.


def _without_calls(response: str, calls: Sequence[Call]) -> str:
    for call in calls if CALL in response else ():
        before, _, after = response.rpartition(f"{CALL} {call}")
        response = before + after
    return response


def as_observations(rendered: str, results: Iterable[Observation]) -> list[Observation]:
    """The inverse of `as_observed`, given the results that the text may hold."""
    if RESULT not in rendered:
        return [Observation(rendered)] if rendered else []
    candidates = sorted(results, key=lambda result: -len(result.text))
    for result in candidates:
        before, line, after = f"\n{rendered}\n".partition(f"\n{RESULT} {result.text}\n")
        if line:
            earlier, later = (as_observations(text, candidates) for text in (before[1:], after[:-1]))
            observations = [*earlier, result, *later]
            if as_observed(observations) == rendered:
                return observations
    return [Observation(rendered)]
