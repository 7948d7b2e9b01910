"""The English of blame. It is made last, from the values, and nothing reads it back."""

import json
from collections.abc import Sequence
from typing import Any

from rewardlab.agents.diagnosis.associations import Habit
from rewardlab.agents.steps.behaviours import gist_of, message_of
from rewardlab.agents.steps.differences import Difference
from rewardlab.agents.steps.step import Step
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import arguments_of

# Characters shown.
_VALUE = 70
_CALL = 170


def call(step: Step) -> str:
    arguments = arguments_of(step.call)
    if step.commands:
        return f"`{_short(next(str(value) for value in arguments.values() if value), _CALL)}`"
    listed = ", ".join(f"{name}={_value(value)}" for name, value in arguments.items())
    return f"`{step.tool}({_short(listed, _CALL)})`"


def quoted(text: str) -> str:
    return f"“{_short(text, _CALL)}”"


def failure(step: Step) -> str:
    said = gist_of(step.call.result)
    return f"{call(step)} failed" + (f" with “{_short(said, _CALL)}”" if said else "")


def difference(differing: Sequence[Difference], steps: Sequence[Step], basis: str) -> str:
    """Of the first of these differences."""
    first = differing[0]
    is_expected = basis == "expected actions"
    other = "the expected call" if is_expected else "the passing attempt"
    if first.kind == "wrong argument":
        leaf, *rest = first.leaves
        got, expected = _apart(leaf.got, leaf.expected)
        has = f"has no `{leaf.name}`" if leaf.got is None else f"has `{leaf.name}` {got}"
        reason = f"`{first.name}` {has}; {other} has {'none' if leaf.expected is None else expected}"
        if rest:
            names = ", ".join(f"`{further.name}`" for further in rest[:2]) + (", …" if len(rest) > 2 else "")
            reason += f". It also differs in {names}"
    elif first.kind == "wrong order":
        assert first.step
        assert first.reference
        order = "the expected calls have" if is_expected else "the passing attempt has"
        reason = (
            f"{call(first.step)} comes before {call(first.reference)}; {order} the same writes, "
            "with these the other way round"
        )
    elif first.step:
        lacks = "no such call is expected" if is_expected else "the passing attempt made no such call"
        if first.times:
            times = "once" if first.times == 1 else f"{first.times} times"
            lacks = (
                f"it is expected only {times}" if is_expected else f"the passing attempt made it only {times}"
            )
        reason = f"{call(first.step)} is an extra write; {lacks}"
    else:
        assert first.reference
        how = "is expected" if is_expected else "is in the passing attempt"
        tried = any(step.name == first.name and step.status == "failed" for step in steps)
        never = "and never worked here" if tried else "and was never made here"
        if first.times:
            never = "once more than here"
        reason = f"{call(first.reference)} {how}, {never}"
    more = len(differing) - 1
    return reason + (f" (and {more} more write{'s differ' if more > 1 else ' differs'})" if more else "")


def values(differing: Difference) -> tuple[str, str]:
    """What the attempt had, and what was expected."""
    if differing.leaves:
        got, expected = map(_as_cell, (differing.leaves[0].got, differing.leaves[0].expected))
    else:
        got, expected = (
            call(step).strip("`") if step else "" for step in (differing.step, differing.reference)
        )
    return got, expected


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _json(value)


def cause_of(differing: Difference) -> str:
    if differing.leaves:
        return f"`{differing.name}` has a wrong `{differing.leaves[0].path[0]}`"
    if differing.kind == "wrong order":
        return "The writes are in another order"
    return f"`{differing.name}` is {'an extra' if differing.step else 'a missing'} write"


def cause_of_error(step: Step) -> str:
    message = message_of(step.call.result)
    return f"`{step.name}` fails" + (f" with “{message}”" if any(map(str.isalpha, message)) else "")


def deed(step: Step) -> str:
    if step.status == "failed":
        return failure(step)
    if step.is_repeat:
        return f"it repeats {'an empty look-up, ' if step.status == 'empty' else ''}{call(step)}"
    return (
        f"{call(step)} returned nothing"
        if step.status == "empty" and step.effect == "read"
        else f"it called {call(step)}"
    )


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
    same = f"its writes match {other}"
    if not is_equal:
        same = f"its writes differ from {other} only as a pass of this task does too"
    elif not has_writes:
        same = "it wrote nothing, " + (
            "as expected" if basis == "expected actions" else "like a passing attempt"
        )
    return f"not known: {same}, so look at what it said or computed, and at the grading"


def not_known(
    last_write: Step | None, faults: Sequence[tuple[str, int | None]], turn_numbers: Sequence[int]
) -> str:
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
        return (
            f"with {len(got)} item{'s' if len(got) != 1 else ''}, {_short(first, _CALL)}",
            f"{len(expected)}, {_short(second, _CALL)}",
        )
    same = next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b),
        min(len(first), len(second)),
    )
    start = max(same - _VALUE // 3, 0) if max(len(first), len(second)) > _VALUE else 0
    opening = "…" if start else ""
    return opening + _short(first[start:], _VALUE), opening + _short(second[start:], _VALUE)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _value(value: Any) -> str:
    return _short(_json(value), _VALUE)


def _short(text: str, most: int) -> str:
    line = " ".join(text.replace("`", "'").split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
