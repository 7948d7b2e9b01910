"""The writes that an attempt left behind, in a form in which equal writes are equal."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rewardlab.agents.steps.profile import Profile
from rewardlab.agents.steps.step import Step
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import arguments_of

_ID = re.compile(r"[\w#-]*\d[\w-]*")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.0+|\.\d*[1-9])?")  # "3.10" is a version, and `007` a name
_SHORTEST_ID = 3
_READ = 2000  # characters of a write's result


class NewId(NamedTuple):
    """Where a new id came from: a place in the result of the n-th write of a tool."""

    tool: str
    write: int
    place: int


class Write(NamedTuple):
    step: Step
    key: Hashable  # equal for equal writes
    origins: Mapping[str, NewId]  # of the values that the attempt's own writes had returned


def writes_of(steps: Iterable[Step]) -> list[Step]:
    """A call that failed changed nothing."""
    return [step for step in steps if step.effect == "write" and step.status != "failed"]


def left_behind(rollout: Rollout, steps: Sequence[Step]) -> list[Write]:
    origins: dict[str, NewId] = {}
    made = Counter[str]()
    writes = []
    for step in writes_of(steps):
        arguments = arguments_of(step.call)
        given = set() if step.commands else set(_ID.findall(str(arguments)))
        # A value that the attempt knew before is not new, even if a write repeats it.
        for value in given & origins.keys():
            if not _is_first_seen_in_a_write(value, rollout, steps):
                del origins[value]
        own = {value: origins[value] for value in given & origins.keys()}
        writes.append(Write(step, (step.tool, comparable(arguments, own)), own))
        made[step.tool] += 1
        for place, value in enumerate(() if step.commands else _ID.findall((step.call.result or "")[:_READ])):
            if len(value) >= _SHORTEST_ID and value not in given:
                origins.setdefault(value, NewId(step.tool, made[step.tool], place))
    return writes


def _is_first_seen_in_a_write(value: str, rollout: Rollout, steps: Sequence[Step]) -> bool:
    first = next(step for step in steps if value in (step.call.result or ""))
    result = first.call.result or ""
    asked = (str(rollout.goal), *(turn.user_text for turn in rollout.turns[: first.turn + 1]))
    # A booking's new id stands under a name that says so, or in a brief answer. Its price does neither.
    is_named = re.search(rf"(?i)(id|number|reference|key|code)\W{{1,4}}{re.escape(value)}", result)
    is_id = bool(is_named) or not result.lstrip().startswith(("{", "["))
    return first.effect == "write" and is_id and not any(value in text for text in asked)


def expected_writes(rollout: Rollout, profile: Profile) -> list[Write] | None:
    if rollout.expected is None:
        return None
    steps = []
    for index, call in enumerate(rollout.expected):
        commands = profile.commands(call)
        steps.append(Step(index, profile.effect(call.name, commands), call=call, commands=commands))
    return left_behind(rollout, steps)


def comparable(value: Any, origins: Mapping[str, NewId]) -> Hashable:
    """Without differences of number format or keys' order, or in one line of text, of case and spacing."""
    if isinstance(value, Mapping):
        items = ((key, comparable(item, origins)) for key, item in value.items())
        return frozenset(item for item in items if item[1] is not None) or None
    if isinstance(value, list | tuple):
        return tuple(comparable(item, origins) for item in value) or None
    if value is None:
        return None
    text = str(value)
    if text in origins:
        return origins[text]
    if _NUMBER.fullmatch(text):
        return float(text)
    return text.strip() if "\n" in text.strip() else " ".join(text.casefold().split()) or None


def keys_of(writes: Iterable[Write]) -> tuple[Hashable, ...]:
    return tuple(write.key for write in writes)
