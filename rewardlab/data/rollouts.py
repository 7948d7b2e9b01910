"""Rollout: one attempt at a task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rewardlab.data.turns import Call, Turn, Usage, as_observations, as_observed, results_of, user_text

Key = tuple[str, str]  # dialogue_id and rollout_id


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    """One attempt at a task.

    Args:
        dialogue_id, rollout_id: The task, and the attempt at it. Together they are its `key`.
        turns: What the system said and did.
        metrics: Named numbers, such as success. One that is missing is absent.
        source: The system that made it.
        goal: The system prompt, or a structured goal.
        is_reference: Whether it is a gold rollout, which is trained on and left out of comparisons.
        answer, patch: What it handed in; None if the log does not say.
        expected, expected_answer, expected_patch, stop_reason, failed_checks: For diagnosis alone.
        usage: Its input_tokens, output_tokens, cost and seconds, as far as they are known.

    Example:
        >>> rollout = rl.Rollout(dialogue_id="t", rollout_id="a", turns=(rl.Turn(response="Hello."),))
        >>> rollout.with_turn(0, response="Goodbye.").turns[0].text
        'Goodbye.'
    """

    dialogue_id: str
    rollout_id: str
    turns: tuple[Turn, ...]
    metrics: Mapping[str, float] = field(default_factory=dict)
    source: str = ""
    goal: str | Mapping[str, Any] = ""
    is_reference: bool = False
    closing: str = ""  # what the user or a tool said after the last turn
    tags: Mapping[str, str] = field(default_factory=dict)  # to group and filter by; no model reads them
    expected: tuple[Call, ...] | None = None  # the task's right calls
    # Stored policy runs know their dialogues by `repr`, so later fields stay out of it.
    answer: str | None = field(default=None, repr=False)
    patch: str | None = field(default=None, repr=False)
    expected_answer: str | None = field(default=None, repr=False)
    expected_patch: str | None = field(default=None, repr=False)
    stop_reason: str = field(default="", repr=False)
    failed_checks: tuple[str, ...] = field(default=(), repr=False)
    usage: Usage = field(default=Usage(), repr=False)
    grades_writes: bool = field(default=True, repr=False)  # False: the log says that no extra write failed it

    @property
    def key(self) -> Key:
        return self.dialogue_id, self.rollout_id

    @property
    def turn_numbers(self) -> list[int]:
        """0, 1, 2, ... but for the turns that the file lacked."""
        numbers = []
        last = -1
        for turn in self.turns:
            last = max(last + 1, turn.number or 0)
            numbers.append(last)
        return numbers

    def unjudged(self) -> Rollout:
        """Without all that a harness or a grader recorded."""
        graded: dict[str, Any] = dict.fromkeys(("expected", "expected_answer", "expected_patch"))
        graded |= {"stop_reason": "", "failed_checks": (), "grades_writes": True}
        return replace(self, metrics={}, tags={}, **graded)

    def until(self, index: int) -> Rollout:
        """The rollout as it stood after one of its turns, not yet judged."""
        end = max(index + 1 if index >= 0 else len(self.turns) + index + 1, 1)
        return replace(self, turns=self.turns[:end], metrics={}, closing="")

    def with_turn(self, index: int, **changes: Any) -> Rollout:
        """A copy with one turn's fields changed.

        A new `response` is text: it keeps none of the old calls. The next turn sees the results of new calls.
        """
        turns = list(self.turns)
        index = range(len(turns))[index]
        has_new_calls = "calls" in changes
        if "response" in changes:
            changes = {"calls": (), "reasoning": ""} | changes
        if changes.keys() & {"text", "calls", "user", "reasoning"}:
            changes = {"messages": None} | changes
        turns[index] = replace(turns[index], **changes)
        closing = self.closing
        if has_new_calls and turns[index].calls != self.turns[index].calls:
            results = results_of(turns[index].calls)
            if index + 1 < len(turns):
                said = [seen for seen in turns[index + 1].observations if not seen.is_result]
                turns[index + 1] = replace(turns[index + 1], observations=(*results, *said))
            else:
                closing = "\n".join(filter(None, (as_observed(results), self.closing_text)))
        return replace(self, turns=tuple(turns), closing=closing)

    @property
    def closing_text(self) -> str:
        """What the user said after the last turn, without the results of its calls."""
        return user_text(as_observations(self.closing, results_of(self.turns[-1].calls)))

    @property
    def reactions(self) -> list[str]:
        """What followed each turn: the user's next message, with the results of any calls."""
        return [*(turn.user for turn in self.turns[1:]), self.closing]

    @property
    def responses(self) -> list[str]:
        return [turn.response for turn in self.turns]

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn.calls]

    def user_texts(self) -> Iterator[str]:
        """What the user said before each turn, without the results of calls."""
        return (turn.user_text for turn in self.turns)
