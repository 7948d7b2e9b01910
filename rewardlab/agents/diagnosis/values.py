"""Whether two texts hold the same value, and where a run got a value from."""

import re
from collections.abc import Sequence

from rewardlab.agents.steps.differences import is_prose
from rewardlab.agents.steps.step import Step
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.rollouts import Rollout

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
