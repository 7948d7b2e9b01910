"""The English of blame. It is made last, from the values, and nothing reads it back."""

import json
import os
from collections.abc import Sequence
from typing import Any

from rewardlab.agents.diagnosis.associations import Habit
from rewardlab.agents.steps.behaviours import gist_of, message_of
from rewardlab.agents.steps.step import Step
from rewardlab.agents.steps.writes import Difference
from rewardlab.data import Rollout, arguments_of, text_or_json
from rewardlab.evaluation.blamed import Basis, Blamed

# Characters shown.
_VALUE = 70
_CALL = 170
_BEFORE_ERROR = 50


def call(step: Step, most: int = _CALL) -> str:
    arguments = arguments_of(step.call)
    if step.commands:
        return f"`{_short(next(str(value) for value in arguments.values() if value), most)}`"
    listed = ", ".join(f"{name}={_short(_json(value), _VALUE)}" for name, value in arguments.items())
    return f"`{step.tool}({_short(listed, most)})`"


def quoted(text: str) -> str:
    return f"“{_short(text, _CALL)}”"


def failure(step: Step) -> str:
    """The error says more than the arguments, so a long call gives way to it."""
    said = gist_of(step.call.result)
    return f"{call(step, _BEFORE_ERROR)} failed with {quoted(said)}" if said else f"{call(step)} failed"


def of_difference(
    differing: Sequence[Difference], steps: Sequence[Step], basis: Basis, origin: str = ""
) -> Blamed:
    """Of the first of these differences. `origin` says where a wrong value came from."""
    first = differing[0]
    is_expected = basis == "expected actions"
    got, expected = (call(step).strip("`") if step else "" for step in (first.step, first.reference))
    argument = top_argument = ""
    if first.leaves:
        leaf = first.leaves[0]
        argument, top_argument = leaf.name, str(leaf.path[0])
        got, expected = _as_cell(leaf.got), _as_cell(leaf.expected)
        cause = f"Wrong `{top_argument}` in `{first.name}`"
        reason = _wrong_argument(first, is_expected, origin)
    elif first.step and first.reference:
        cause = "The writes are in another order"
        order = "the expected calls have" if is_expected else "the passing attempt has"
        reason = f"{call(first.step)} comes before {call(first.reference)}; "
        reason += f"{order} the same writes, with these the other way round"
    elif first.step:
        cause = f"Extra call to `{first.name}`"
        reason = f"{call(first.step)} is an extra write; {_not_due(first.times, is_expected)}"
    else:
        assert first.reference
        cause = f"Missing call to `{first.name}`"
        tried = any(step.name == first.name and step.status == "failed" for step in steps)
        never = "and never worked here" if tried else "and was never made here"
        how = "is expected" if is_expected else "is in the passing attempt"
        reason = f"{call(first.reference)} {how}, {'once more than here' if first.times else never}"
    if more := len(differing) - 1:
        reason += f" (and {more} more write{'s differ' if more > 1 else ' differs'})"
    index = first.step.turn if first.step else None
    shared = first.name, top_argument
    return Blamed(index, reason, first.kind, basis, first.name, argument, cause, got, expected, first, shared)


def _wrong_argument(difference: Difference, is_expected: bool, origin: str) -> str:
    leaf, *rest = difference.leaves
    got, expected = _apart(leaf.got, leaf.expected)
    has = f"has no `{leaf.name}`" if leaf.got is None else f"has `{leaf.name}` {got}{origin}"
    other = "the expected call" if is_expected else "the passing attempt"
    reason = f"`{difference.name}` {has}; {other} has {'none' if leaf.expected is None else expected}"
    names = ", ".join(f"`{further.name}`" for further in rest[:2]) + (", …" if len(rest) > 2 else "")
    return f"{reason}. It also differs in {names}" if rest else reason


def _not_due(times: int, is_expected: bool) -> str:
    if not times:
        return "no such call is expected" if is_expected else "the passing attempt made no such call"
    count = "once" if times == 1 else f"{times} times"
    return f"it is expected only {count}" if is_expected else f"the passing attempt made it only {count}"


def _as_cell(value: object) -> str:
    return "" if value is None else text_or_json(value)


def cause_of_error(step: Step) -> str:
    message = message_of(step.call.result)
    return f"`{step.name}` fails" + (f" with “{message}”" if any(map(str.isalpha, message)) else "")


def deed(step: Step, reaction: str) -> str:
    """What a step did, or of a reply, how the user took it. Empty if there is nothing to say."""
    if step.effect == "reply":
        return f"the user answered {quoted(reaction)}" if reaction.strip() else ""
    if step.status == "failed":
        return failure(step)
    if step.is_repeat:
        return f"it repeats {'an empty look-up, ' if step.status == 'empty' else ''}{call(step)}"
    is_empty = step.status == "empty" and step.effect == "read"
    return f"{call(step)} returned nothing" if is_empty else f"it called {call(step)}"


def patch_not_known(rollout: Rollout, has_pass: bool) -> str:
    if not (has_pass or rollout.expected_patch):
        return "not known, with no other patch to compare with"
    other = "a patch that works" if has_pass else "the expected patch"
    return f"not known: it changed the same place as {other}, and the log names no failed test"


def habit(shown: Habit, step: Step | None, effect: float) -> str:
    """What is no fault in itself is a reason only by its effect, so that is given with it."""
    sentence = shown.sentence
    if not shown.behaviour.is_own:
        sentence = sentence[0].lower() + sentence[1:]
    if step and step.effect != "reply":
        sentence += f": {failure(step) if step.status == 'failed' else call(step)}"
    elif step and step.text.strip():
        sentence += f": “{_short(step.text, _CALL)}”"
    return sentence if shown.is_fault else f"{sentence}; such runs have an outcome lower by {-effect:.2f}"


def same_writes(basis: str, has_writes: bool, is_equal: bool) -> str:
    other = "the expected ones" if basis == "expected actions" else "those of a passing attempt"
    if not is_equal:
        return f"not known: its writes differ from {other} only in ways that do not decide this task"
    return f"not known: its writes match {other}" if has_writes else "not known"


def not_known(last_write: Step | None, faults: list[tuple[str, int | None]], turn_numbers: list[int]) -> str:
    """With what can be said all the same: a guess, and the faults that the run ends with."""
    parts = ["not known, with no passing attempt to compare with"]
    if last_write:
        parts.append(f"As a guess, its last write: {call(last_write)}")
    for sentence, turn in faults[::-1][:2]:
        parts.append(sentence if turn is None else f"{sentence} (turn {turn_numbers[turn]})")
    return ". ".join(parts)


def _apart(got: Any, expected: Any) -> tuple[str, str]:
    """Two values, shortened so that the place where they part stays in view."""
    first = _json(got)
    second = _json(expected)
    if isinstance(got, list) and isinstance(expected, list) and max(len(first), len(second)) > _VALUE:
        items = f"{len(got)} item{'s' if len(got) != 1 else ''}"
        return f"with {items}, {_short(first, _CALL)}", f"{len(expected)}, {_short(second, _CALL)}"
    same = len(os.path.commonprefix([first, second]))
    start = max(same - _VALUE // 3, 0) if max(len(first), len(second)) > _VALUE else 0
    opening = "…" if start else ""
    return opening + _short(first[start:], _VALUE), opening + _short(second[start:], _VALUE)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _short(text: str, most: int) -> str:
    line = " ".join(text.replace("`", "'").split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
