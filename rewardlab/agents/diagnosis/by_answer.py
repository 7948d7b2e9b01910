"""Blame by contrast: a failure's answer against the expected one, or against those of the passes."""

import re
from collections.abc import Hashable, Sequence

from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.agents.diagnosis.reasons import quoted
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.rollouts import Rollout
from rewardlab.evaluation.blamed import Basis, Blamed, Kind

_CAUSES: dict[Kind, str] = {
    "no answer": "It gives no answer",
    "answer not used": "The right answer came back from a tool, and was not used",
    "answer not found": "The right answer never came back from a tool",
    "wrong answer": "The answer is wrong",
}
_TAGGED = re.compile(r"<(solution|answer|final_answer)>(.*?)</\1>", re.DOTALL)
_TOKEN = re.compile(r"\d+(?:[.,:/-]\d+)*|[^\W\d_]+")
_FACT = re.compile(r"(?<![\w.])\d+(?:[.,:/-]\d+)*|(?<=[a-z,] )[A-Z][a-z]{2,}")  # numbers, dates and names
_TRACEABLE = 3  # characters; a shorter answer turns up in any result
_BRIEF = 200  # characters; a longer answer, such as a program, can be right in many ways


def tokens(text: str) -> tuple[str, ...]:
    """Without case, punctuation, separators of thousands and a decimal .0."""
    return tuple(re.sub(r",(?=\d{3}\b)|\.0+$", "", token) for token in _TOKEN.findall(text.casefold()))


def stated_answer(attempts: Attempts, rollout: Rollout) -> str | None:
    """From the log's field, or else from a tag such as <answer> in the last reply that has one."""
    if rollout.answer is not None and attempts.has_own_answers:
        return rollout.answer.strip()
    tagged = (
        match
        for turn in reversed(rollout.turns)
        for match in _TAGGED.findall(turn.text)[::-1]
        if "</" in turn.text
    )
    return next((text.strip() for _, text in tagged), None)


def last_result(attempts: Attempts, rollout: Rollout) -> tuple[int, str] | None:
    """Where a run never replies, it answers with what its last look-up returned."""
    last = attempts.last_step(rollout)
    if last and last.effect == "read" and last.call.result is not None:
        return last.turn, last.call.result
    return None


def facts(rollout: Rollout) -> list[str]:
    """Of the last reply, without those that the user gave."""
    asked = set(tokens(" ".join([flat_text(rollout.goal), *rollout.user_texts()])))
    return [
        fact
        for fact in dict.fromkeys(_FACT.findall(rollout.turns[-1].text))
        if not asked.issuperset(tokens(fact))
    ]


def answer_key(attempts: Attempts, rollout: Rollout) -> Hashable:
    """Equal for equal answers."""
    if (answer := stated_answer(attempts, rollout)) is not None:
        return tokens(answer)
    if result := last_result(attempts, rollout):
        return frozenset(tokens(result[1]))
    return frozenset(token for fact in facts(rollout) for token in tokens(fact))


def by_answer(attempts: Attempts, rollout: Rollout) -> Blamed | None:
    passes = attempts.passes_beside(rollout)[:16]
    answer = stated_answer(attempts, rollout)
    theirs = [stated_answer(attempts, other) for other in passes]
    if rollout.expected_answer and (answer is not None or rollout.answer is None):
        given = rollout.turns[-1].text if answer is None else answer
        is_right = (
            _holds(given, rollout.expected_answer)
            if answer is None
            else tokens(given) == tokens(rollout.expected_answer)
        )
        if is_right or (answer and tokens(answer) in [tokens(other or "") for other in theirs]):
            return None
        return _blamed(attempts, rollout, given, rollout.expected_answer, "expected answer")
    if passes and all(theirs):
        right = [other for other in theirs if other]
        if not answer or (all(map(_is_brief, right)) and tokens(answer) not in map(tokens, right)):
            return _blamed(attempts, rollout, answer or "", min(right, key=len), "passing attempt")
        return None
    return (
        (_by_result(attempts, rollout, passes) or _by_facts(attempts, rollout, passes))
        if passes and answer is None
        else None
    )


def _is_brief(answer: str) -> bool:
    return len(answer) <= _BRIEF and "\n" not in answer and not answer.startswith("def ")


def _holds(text: str, answer: str) -> bool:
    return f" {' '.join(tokens(answer))} " in f" {' '.join(tokens(text))} "


def _by_result(attempts: Attempts, rollout: Rollout, passes: Sequence[Rollout]) -> Blamed | None:
    own = last_result(attempts, rollout)
    theirs = [result[1] for other in passes if (result := last_result(attempts, other))]
    if not own or len(theirs) < len(passes) or rollout.turns[own[0]].calls[-1].failed:
        return None
    right = {frozenset(tokens(result)) for result in theirs}
    if frozenset(tokens(own[1])) in right or len(right) > max(len(theirs) / 2, 1):
        return None  # passes that end in many ways do not answer by their last result
    reason = f"its last look-up returned {quoted(own[1])}; a passing attempt's returned {quoted(theirs[0])}"
    return Blamed(
        own[0],
        reason,
        "wrong answer",
        "passing attempt",
        cause="The last look-up returns something else than in the passes",
    )


def _by_facts(attempts: Attempts, rollout: Rollout, passes: Sequence[Rollout]) -> Blamed | None:
    """One long reply holds many facts that nobody asked for, so it takes a second pass to agree."""
    if any(map(attempts.writes, passes)) or (len(passes) < 2 and len(passes[0].turns[-1].text) > _BRIEF):
        return None
    said = " ".join(turn.text for turn in rollout.turns)
    shared = (
        fact for fact in facts(passes[0]) if all(_holds(other.turns[-1].text, fact) for other in passes)
    )
    lacking = next((fact for fact in shared if not _holds(said, fact)), None)
    return (
        None
        if lacking is None
        else _blamed(attempts, rollout, rollout.turns[-1].text, lacking, "passing attempt", is_part=True)
    )


def _blamed(
    attempts: Attempts, rollout: Rollout, answer: str, right: str, basis: Basis, *, is_part: bool = False
) -> Blamed:
    theirs = (
        "the expected answer is"
        if basis == "expected answer"
        else "every passing attempt ends with"
        if is_part
        else "a passing attempt answered"
    )
    reason = (
        f"{f'it answered {quoted(answer)}' if answer.strip() else 'it gave no answer'}; "
        f"{theirs} {quoted(right)}"
    )
    kind: Kind = "wrong answer" if answer.strip() else "no answer"
    index = len(rollout.turns) - 1
    steps = [step for step in attempts.steps(rollout) if step.call.result is not None]
    if kind == "wrong answer" and steps and len("".join(tokens(right))) >= _TRACEABLE:
        if found := next((step for step in steps if _holds(step.call.result or "", right)), None):
            kind, index = "answer not used", found.turn
            reason += f", which `{found.name}` had returned in this turn"
        elif not any(right.casefold() in (step.call.result or "").casefold() for step in steps):
            kind = "answer not found"
            reason += ", which none of its own results holds"
    return Blamed(index, reason, kind, basis, cause=_CAUSES[kind])
