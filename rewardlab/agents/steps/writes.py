"""The writes that an attempt left behind, and how those of two attempts differ. Its outcome rests on them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from rewardlab.agents.steps.step import LONG_VALUE, Profile, Step
from rewardlab.data import Rollout, arguments_of, grouped
from rewardlab.data.alignment import plain
from rewardlab.data.words import name_parts
from rewardlab.evaluation.blamed import OfWrites

_ID = re.compile(r"[\w#-]*\d[\w-]*")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.0+|\.\d*[1-9])?")  # "3.10" is a version, and `007` a name
_UNDOING = frozenset("remove delete cancel undo revert unset unassign clear".split())
_SHORTEST_ID = 3
_READ = 2000  # characters of a write's result
Path = tuple[str | int, ...]  # into a call's arguments: ("flights", 1, "date")
Part = tuple[str, ...]  # a tool, or a tool and the keys of a path; empty for the order of the writes

_MIN_TASKS = 3  # in which passes must differ in a part, for that to be known
_MAX_COMPARED = 8  # different sets of writes in one task
_CANDIDATES = 6  # partners that are tried for one write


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


def undone(writes: Sequence[Write]) -> Iterator[int]:
    """The `id` of each step whose write a later one took back, and of that one."""
    by_arguments: dict[Hashable, list[Step]] = defaultdict(list)
    for step, _, origins in writes:
        earlier = by_arguments[comparable(arguments_of(step.call), origins)]
        undoes = step.arguments and _UNDOING.intersection(name_parts(step.name))
        if undoes and earlier and earlier[-1].name != step.name:
            yield from (id(earlier.pop()), id(step))
        else:
            earlier.append(step)


class Leaf(NamedTuple):
    """One value in which two calls differ. None stands for a value that is not given."""

    path: Path
    got: Any
    expected: Any
    is_slight: bool = False  # prose, a list's order, or more of a record than the other side passed on

    @property
    def name(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return "".join(steps).removeprefix(".")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key in self.path if isinstance(key, str))


class Difference(NamedTuple):
    kind: OfWrites
    step: Step | None  # the attempt's own write; None if it is missing
    reference: Step | None  # the other side's; None if it has no such write
    leaves: tuple[Leaf, ...] = ()
    times: int = 0  # that the side which lacks this write made the very same call

    @property
    def name(self) -> str:
        return next(step.name for step in (self.step, self.reference) if step)

    @property
    def parts(self) -> list[Part]:
        whole = () if self.kind == "wrong order" else (self.name,)
        return [(self.name, *leaf.keys) for leaf in self.leaves] or [whole]

    @property
    def holds_text(self) -> bool:
        calls = (step.call for step in (self.step, self.reference) if step)
        return any(is_prose(value) for call in calls for value in arguments_of(call).values())

    @property
    def marks(self) -> list[Hashable]:
        """For each part: equal where two attempts depart from one reference in the same way."""
        step = self.step or self.reference
        assert step
        whole = (self.kind, step.name, comparable(arguments_of(step.call), {}))
        values = ((one.keys, comparable(one.got, {}), comparable(one.expected, {})) for one in self.leaves)
        return [(self.name, *of_leaf) for of_leaf in values] or [whole]


def differences(made: Sequence[Write], reference: Sequence[Write]) -> list[Difference]:
    """Wrong and extra writes in their order, and then the missing ones; or else a wrong order.

    Equal writes cancel. The nearest ones of the same tool pair up, and what is left is extra or missing.
    """
    ours, theirs = Counter(keys_of(made)), Counter(keys_of(reference))
    if ours == theirs:
        swapped = ((one, other) for one, other in zip(made, reference, strict=True) if one.key != other.key)
        return [Difference("wrong order", one.step, other.step) for one, other in swapped][:1]
    made = [made[i] for i in _unmatched(keys_of(made), theirs)]
    reference = [reference[i] for i in _unmatched(keys_of(reference), ours)]
    partners = _partners(made, reference)
    differing = []
    for i, write in enumerate(made):
        partner, leaves = partners.get(i, (None, ()))
        if partner is None:
            differing.append(Difference("extra write", write.step, None, times=theirs[write.key]))
        elif leaves:
            differing.append(Difference("wrong argument", write.step, reference[partner].step, leaves))
    taken = {j for j, _ in partners.values()}
    missing = (write for j, write in enumerate(reference) if j not in taken)
    return differing + [Difference("missing write", None, one.step, times=ours[one.key]) for one in missing]


def _partners(made: Sequence[Write], reference: Sequence[Write]) -> dict[int, tuple[int, tuple[Leaf, ...]]]:
    """Each write tries only the few with which it shares its rarest arguments, so time is linear."""

    def traits(write: Write) -> list[Hashable]:
        tool = write.step.name
        arguments = arguments_of(write.step.call).items()
        return [*((tool, name, comparable(value, write.origins)) for name, value in arguments), tool]

    places = ((trait, j) for j, one in enumerate(reference) for trait in traits(one))
    having = defaultdict(list, grouped(places))
    candidates = []
    for i, write in enumerate(made):
        sharing = sorted((having[trait] for trait in traits(write)), key=len)
        for j in list(dict.fromkeys(j for indexes in sharing for j in indexes[:_CANDIDATES]))[:_CANDIDATES]:
            leaves = _leaves_between(write, reference[j])
            candidates.append((_distance(leaves), i, j, leaves))
    partners: dict[int, tuple[int, tuple[Leaf, ...]]] = {}
    taken: set[int] = set()
    for _, i, j, leaves in sorted(candidates, key=lambda candidate: candidate[:3]):
        if i not in partners and j not in taken:
            partners[i] = j, leaves
            taken.add(j)
    left = {name: (j for j in having[name] if j not in taken) for name in {write.step.name for write in made}}
    for i, write in enumerate(made):
        if i not in partners and (free := next(left[write.step.name], None)) is not None:
            partners[i] = free, _leaves_between(write, reference[free])
    return partners


def size_of(differing: Sequence[Difference]) -> tuple[int, int, int]:
    """By which the nearest reference is chosen."""
    in_writes = (one.leaves for one in differing if one.kind != "wrong order")
    sizes = [sum(not leaf.is_slight for leaf in leaves) if leaves else LONG_VALUE for leaves in in_writes]
    return sum(map(bool, sizes)), sum(sizes), len(differing)


def _distance(leaves: Sequence[Leaf]) -> tuple[int, int, int]:
    """A call on the same record is nearer than one on another, however much else differs."""
    grave = [leaf for leaf in leaves if not leaf.is_slight]
    ids = sum(len(leaf.path) == 1 and name_parts(str(leaf.path[0]))[-1:] == ["id"] for leaf in grave)
    return ids, len({leaf.path[:1] for leaf in grave}), len(leaves)


def _leaves_between(ours: Write, theirs: Write) -> tuple[Leaf, ...]:
    def is_same(got: Any, expected: Any) -> bool:
        is_number = isinstance(got, int | float) or isinstance(expected, int | float)
        is_equal = got == expected or comparable(got, ours.origins) == comparable(expected, theirs.origins)
        return is_equal or (is_number and plain(got) == plain(expected))

    def below(path: Path, got: Any, expected: Any) -> Iterator[Leaf]:
        if isinstance(got, Mapping) and isinstance(expected, Mapping):
            for key in {**got, **expected}:
                yield from below((*path, key), got.get(key), expected.get(key))
        elif is_same(got, expected):
            return
        elif isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
            own = [comparable(item, ours.origins) for item in got]
            other = [comparable(item, theirs.origins) for item in expected]
            if Counter(own) == Counter(other):
                yield Leaf(path, got, expected, is_slight=True)
                return
            for i, j in zip(_unmatched(own, other), _unmatched(other, own), strict=True):
                yield from below((*path, i), got[i], expected[j])
        else:
            is_passed_on = None in (got, expected) and len(path) > 2 and isinstance(path[-2], int)
            yield Leaf(path, got, expected, is_passed_on or (is_prose(got) and is_prose(expected)))

    return tuple(below((), arguments_of(ours.step.call), arguments_of(theirs.step.call)))


def _unmatched(items: Sequence[Hashable], others: Iterable[Hashable]) -> Iterator[int]:
    left = Counter(others)
    for index, item in enumerate(items):
        left[item] -= 1
        if left[item] < 0:
            yield index


def is_prose(value: object) -> bool:
    return isinstance(value, str) and len(value.split(maxsplit=LONG_VALUE)) > LONG_VALUE


def distinct(attempts: Iterable[Sequence[Write]]) -> list[Sequence[Write]]:
    """The first few different sets of writes."""
    return list({keys_of(writes): writes for writes in attempts}.values())[:_MAX_COMPARED]


def variation(tasks: Iterable[Sequence[Sequence[Write]]]) -> dict[Part, float]:
    """For each part, the share of tasks whose passes differ in it. Expected calls count as a pass."""
    differed = Counter[Part]()
    compared = Counter[Part]()
    for attempts in (attempts for attempts in tasks if len(attempts) > 1):
        found = (one for pair in pairwise(distinct(attempts)) for one in differences(*pair))
        varied = {part for one in found for part in one.parts}
        users = Counter(part for writes in attempts for part in _parts(writes))
        differed.update(varied)
        compared.update(varied | {part for part, count in users.items() if count > 1})
    return {part: count / compared[part] for part, count in differed.items() if count >= _MIN_TASKS}


def _parts(writes: Sequence[Write]) -> set[Part]:
    def below(part: Part, value: Any) -> Iterator[Part]:
        yield part
        if isinstance(value, Mapping):
            for key, item in value.items():
                yield from below((*part, key), item)
        elif isinstance(value, list):
            for item in value:
                yield from below(part, item)

    order: set[Part] = {()} if len(writes) > 1 else set()
    return order.union(*(below((write.step.name,), arguments_of(write.step.call)) for write in writes))
