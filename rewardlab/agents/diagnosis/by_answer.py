"""Blame by contrast: a failure's answer against the expected one, or against those of the passes."""

import re
from collections.abc import Hashable, Sequence

from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.agents.diagnosis.reasons import quoted
from rewardlab.agents.steps.step import Step
from rewardlab.agents.steps.writes import is_prose
from rewardlab.data import Rollout, unique
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.evaluation.blamed import Basis, Blamed, Kind

_TOKEN = re.compile(
    r"""(?:-\ ?)?(?:\d+|(?<![\w.])(?=\.\d))(?:[.,:/-]\d+)*  # a number or a date, with its sign
    |[^\W\d_]+\#?  # a word, or C#
    |[+^<>=≤≥≠√×÷]
    |(?<![\w-])-(?=\ ?[\w(])  # a minus, and no hyphen
    |(?:(?<=[\w)])|(?<=[\w)]\ ))(?:\*|/)(?=\ ?[\w(])  # times or over, and no emphasis
    """,
    re.VERBOSE,
)
_BULLET = re.compile(r"^\s*[-*] ", re.MULTILINE)
TRACEABLE = 3  # characters; a shorter value turns up anywhere
_CAUSES: dict[Kind, str] = {
    "no answer": "It gives no answer",
    "answer not used": "The right answer came back from a tool, and was not used",
    "answer not found": "The right answer never came back from a tool",
    "wrong answer": "The answer is wrong",
}
Source = tuple[Basis, str]  # of the right answer, with the words for it
_EXPECTED: Source = ("expected answer", "the expected answer is")
_PASSING: Source = ("passing attempt", "a passing attempt answered")
_IN_ALL: Source = ("passing attempt", "every passing attempt ends with")
_TAGGED = re.compile(r"<(solution|answer|final_answer)>(.*?)</\1>", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n")
_FACT = re.compile(r"(?<![\w.])\d+(?:[.,:/-]\d+)*|(?<=[a-z,] )[A-Z][a-z]{2,}")  # numbers, dates and names
_BRIEF = 200  # characters; a longer answer, such as a program, can be right in many ways


def tokens(text: str) -> tuple[str, ...]:
    """Words, numbers and operators, without case, punctuation or the format of numbers.

    >>> tokens("**X** > −1,200.0 or .5!")
    ('x', '>', '-1200', 'or', '0.5')
    """
    found = _TOKEN.findall(_BULLET.sub("", text).casefold().replace("−", "-"))
    bare = (re.sub(r" |,(?=\d{3}\b)|(?<=\d)\.0+$", "", token) for token in found)
    return tuple(re.sub(r"^(-?)\.", r"\g<1>0.", token) for token in bare)


def holds(text: str, value: str) -> bool:
    return f" {' '.join(tokens(value))} " in f" {' '.join(tokens(text))} "


def origin_of(value: object, rollout: Rollout, steps: Sequence[Step], turn: int) -> str:
    """A clause on where a value that was used in this turn came from; empty if that cannot be told."""
    text = str(value)
    if type(value) not in (str, int, float) or is_prose(value) or len("".join(tokens(text))) < TRACEABLE:
        return ""
    numbers = rollout.turn_numbers
    heard = enumerate(rollout.turns[: turn + 1])
    sources = [(f"which the user said before turn {numbers[i]}", one.user_text) for i, one in heard]
    sources += [
        (f"which `{step.name}` returned in turn {numbers[step.turn]}", step.call.result or "")
        for step in steps
        if step.turn < turn and not holds(flat_text(step.call.arguments), text)  # an echo is no source
    ]
    sources.append(("which stands in its instructions", flat_text(rollout.goal)))
    if clause := next((clause for clause, source in sources if holds(source, text)), None):
        return f", {clause}"
    # Its parts may have been put together, as a date's are. Only one that stands nowhere is new.
    seen = {token.lstrip("-") for _, source in sources for token in tokens(source)}
    is_new = not seen.issuperset(token.lstrip("-") for token in tokens(text))
    return ", which neither the user nor a result gave in that form" if is_new else ""


def stated_answer(attempts: Attempts, rollout: Rollout) -> str | None:
    """From the log's field, or else from a tag such as <answer> in the last reply that has one."""
    if rollout.answer is not None and attempts.has_own_answers:
        return rollout.answer.strip()
    texts = (turn.text for turn in reversed(rollout.turns) if "</" in turn.text)
    tagged = (match for text in texts for match in _TAGGED.findall(text)[::-1])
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
    stated = unique(_FACT.findall(rollout.turns[-1].text))
    return [fact for fact in stated if not asked.issuperset(tokens(fact))]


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
    theirs = [stated for other in passes if (stated := stated_answer(attempts, other))]
    is_always_stated = bool(passes) and len(theirs) == len(passes)
    if answer and tokens(answer) in map(tokens, theirs):
        return None
    if (expected := rollout.expected_answer) and (answer is not None or rollout.answer is None):
        if answer is None and not is_always_stated:
            return _by_last_reply(attempts, rollout, expected)
        is_right = tokens(answer or "") == tokens(expected) != ()
        return None if is_right else _blamed(attempts, rollout, answer or "", expected, _EXPECTED)
    if is_always_stated:
        is_comparable = not answer or all(map(_is_brief, theirs))
        shortest = min(theirs, key=len)
        return _blamed(attempts, rollout, answer or "", shortest, _PASSING) if is_comparable else None
    if passes and answer is None:
        return _by_result(attempts, rollout, passes) or _by_facts(attempts, rollout, passes)
    return None


def _by_last_reply(attempts: Attempts, rollout: Rollout, expected: str) -> Blamed | None:
    """Where no answer is marked, the last sentence gives it. What comes before is the working."""
    reply = rollout.turns[-1].text.strip()
    ending = _SENTENCE_END.split(reply)[-1]
    if holds(ending, expected):
        return None
    if not holds(reply, expected):
        return _blamed(attempts, rollout, reply if _is_brief(reply) else ending, expected, _EXPECTED)
    reason = f"its last reply holds the expected {quoted(expected)}, but ends on {quoted(ending)}"
    cause = "The right answer is mentioned, but not given as the answer"
    return Blamed(len(rollout.turns) - 1, reason, "no answer", "expected answer", cause=cause)


def _is_brief(answer: str) -> bool:
    return len(answer) <= _BRIEF and "\n" not in answer and not answer.startswith("def ")


def _by_result(attempts: Attempts, rollout: Rollout, passes: Sequence[Rollout]) -> Blamed | None:
    own = last_result(attempts, rollout)
    theirs = [result[1] for other in passes if (result := last_result(attempts, other))]
    if not own or len(theirs) < len(passes) or rollout.turns[own[0]].calls[-1].failed:
        return None
    right = {frozenset(tokens(result)) for result in theirs}
    if frozenset(tokens(own[1])) in right or len(right) > max(len(theirs) / 2, 1):
        return None  # passes that end in many ways do not answer by their last result
    reason = f"its last look-up returned {quoted(own[1])}; a passing attempt's returned {quoted(theirs[0])}"
    cause = "The last look-up returns something else than in the passes"
    return Blamed(own[0], reason, "wrong answer", "passing attempt", cause=cause)


def _by_facts(attempts: Attempts, rollout: Rollout, passes: Sequence[Rollout]) -> Blamed | None:
    """One long reply holds many facts that nobody asked for, so it takes a second pass to agree."""
    if any(map(attempts.writes, passes)) or (len(passes) < 2 and len(passes[0].turns[-1].text) > _BRIEF):
        return None
    said = " ".join(turn.text for turn in rollout.turns)
    shared = (fact for fact in facts(passes[0]) if all(holds(other.turns[-1].text, fact) for other in passes))
    lacking = next((fact for fact in shared if not holds(said, fact)), None)
    return None if lacking is None else _blamed(attempts, rollout, rollout.turns[-1].text, lacking, _IN_ALL)


def _blamed(attempts: Attempts, rollout: Rollout, answer: str, right: str, source: Source) -> Blamed:
    basis, words = source
    last = len(rollout.turns) - 1
    theirs = f"{words} {quoted(right)}"

    def blamed(kind: Kind, reason: str, index: int = last, cause: str = "") -> Blamed:
        cause = cause or _CAUSES[kind]
        return Blamed(index, reason, kind, basis, cause=cause, got=answer[:_BRIEF], expected=right[:_BRIEF])

    if not answer.strip():
        return blamed("no answer", f"it gave no answer; {theirs}")
    steps = [step for step in attempts.steps(rollout) if step.call.result is not None]
    is_traceable = len("".join(tokens(right))) >= TRACEABLE
    if is_traceable and holds(answer, right):
        reason = f"it answered {quoted(answer)}; {theirs}, with nothing around it"
        return blamed("wrong answer", reason, cause="The answer holds the right value, and more")
    reason = f"it answered {quoted(answer)}{origin_of(answer, rollout, steps, last)}; {theirs}"
    if not (steps and is_traceable):
        return blamed("wrong answer", reason)
    if found := next((step for step in steps if holds(step.call.result or "", right)), None):
        reason += f", which `{found.name}` had returned in this turn"
        return blamed("answer not used", reason, found.turn)
    if any(right.casefold() in (step.call.result or "").casefold() for step in steps):
        return blamed("wrong answer", reason)
    return blamed("answer not found", f"{reason}, which none of its own results holds")
