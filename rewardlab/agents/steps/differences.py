"""How the writes of two attempts differ. Where an agent acts on the world, its outcome depends on those."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Literal, NamedTuple

from rewardlab.agents.steps.profile import Profile
from rewardlab.agents.steps.step import LONG_VALUE, Step
from rewardlab.agents.steps.words import name_parts
from rewardlab.data.alignment import plain, signature_of
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Call, arguments_of

Kind = Literal["wrong argument", "extra write", "missing write"]
Path = tuple[str | int, ...]  # into a call's arguments: ("flights", 1, "date")
Part = tuple[str, ...]  # a tool, or a tool and the keys of a path

# A part is free if passes of one task differ in it in this many tasks, and in this share of those that could.
FREE_TASKS = 3
FREE_SHARE = 0.4
_MAX_COMPARED = 8  # different sets of writes in one task
_HAND_OVER = frozenset(("human", "escalate", "handoff", "handover"))


class Leaf(NamedTuple):
    """One value in which two calls differ. None stands for a value that is not given."""

    path: Path
    got: Any
    expected: Any

    @property
    def name(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path).removeprefix(
            "."
        )

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key in self.path if isinstance(key, str))

    @property
    def is_prose(self) -> bool:
        return all(
            isinstance(text, str) and len(text.split()) > LONG_VALUE for text in (self.got, self.expected)
        )


class Difference(NamedTuple):
    kind: Kind
    step: Step | None  # the attempt's own write; None if it is missing
    reference: Step | None  # the other side's; None if it has no such write
    leaves: tuple[Leaf, ...] = ()
    times: int = 0  # that the other side made the very call that is extra here

    @property
    def name(self) -> str:
        return next(step.name for step in (self.step, self.reference) if step)


@dataclass(frozen=True)
class Tolerance:
    """Which differences do not matter. Where passes have not shown it, prose and hand-overs do not."""

    free: frozenset[Part] = frozenset()
    fixed: frozenset[Part] = frozenset()  # passes were seen to agree in these
    is_exact: bool = False

    def ignores_tool(self, name: str) -> bool:
        is_hand_over = not self.is_exact and bool(_HAND_OVER.intersection(name_parts(name)))
        return (name,) in self.free or is_hand_over

    def ignores(self, name: str, leaf: Leaf) -> bool:
        part = (name, *leaf.keys)
        return part in self.free or (not self.is_exact and part not in self.fixed and leaf.is_prose)


EXACT = Tolerance(is_exact=True)


def writes_of(steps: Iterable[Step]) -> list[Step]:
    """A call that failed changed nothing."""
    return [step for step in steps if step.effect == "write" and step.status != "failed"]


def expected_writes(rollout: Rollout, profile: Profile) -> list[Step] | None:
    def as_step(index: int, call: Call) -> Step:
        commands = profile.commands(call)
        effect = profile.effect(call.name, commands)
        return Step(index, effect, call=call, commands=commands, signature=signature_of(call))

    if rollout.expected is None:
        return None
    return writes_of(as_step(index, call) for index, call in enumerate(rollout.expected))


def signatures(writes: Iterable[Step]) -> tuple[Hashable, ...]:
    """Equal for the same calls in the same order."""
    return tuple(step.signature for step in writes)


def distinct(attempts: Iterable[Sequence[Step]]) -> list[Sequence[Step]]:
    """The first few different sets of writes."""
    by_calls = {signatures(writes): writes for writes in attempts}
    return list(by_calls.values())[:_MAX_COMPARED]


def differences(made: Sequence[Step], reference: Sequence[Step], tolerance: Tolerance) -> list[Difference]:
    """Wrong and extra writes in their order, and then the missing ones.

    Equal writes cancel. The nearest ones of the same tool pair up, and what is left is extra or missing.
    """
    made = [step for step in made if not tolerance.ignores_tool(step.name)]
    reference = [step for step in reference if not tolerance.ignores_tool(step.name)]
    times = Counter(step.signature for step in reference)
    made, reference = _without(made, reference), _without(reference, made)
    candidates = []
    for (i, step), (j, other) in product(enumerate(made), enumerate(reference)):
        if step.name == other.name:
            every = _leaves((), arguments_of(step.call), arguments_of(other.call))
            leaves = tuple(leaf for leaf in every if not tolerance.ignores(step.name, leaf))
            candidates.append((_distance(leaves), i, j, leaves))

    partners: dict[int, tuple[int, tuple[Leaf, ...]]] = {}
    taken: set[int] = set()
    for _, i, j, leaves in sorted(candidates, key=lambda candidate: candidate[:3]):
        if i not in partners and j not in taken:
            partners[i] = j, leaves
            taken.add(j)
    differing = []
    for i, step in enumerate(made):
        if i not in partners:
            differing.append(Difference("extra write", step, None, times=times[step.signature]))
        elif partners[i][1]:
            differing.append(Difference("wrong argument", step, reference[partners[i][0]], partners[i][1]))
    return differing + [
        Difference("missing write", None, step) for j, step in enumerate(reference) if j not in taken
    ]


def size_of(differing: Sequence[Difference]) -> tuple[int, int]:
    """By which the nearest reference is chosen."""
    return len(differing), sum(len(difference.leaves) or LONG_VALUE for difference in differing)


def _without(steps: Sequence[Step], others: Sequence[Step]) -> list[Step]:
    left = Counter(step.signature for step in others)
    kept = []
    for step in steps:
        left[step.signature] -= 1
        if left[step.signature] < 0:
            kept.append(step)
    return kept


def _distance(leaves: Sequence[Leaf]) -> tuple[int, int, int]:
    """A call on the same record is nearer than one on another, however much else differs."""
    ids = sum(len(leaf.path) == 1 and name_parts(str(leaf.path[0]))[-1:] == ["id"] for leaf in leaves)
    return ids, len({leaf.path[:1] for leaf in leaves}), len(leaves)


def _leaves(path: Path, got: Any, expected: Any) -> Iterator[Leaf]:
    if isinstance(got, Mapping) and isinstance(expected, Mapping):
        # Inside a list's item, agents often pass on more of a record than the tool reads.
        in_item = any(isinstance(key, int) for key in path) and bool(got.keys() & expected.keys())
        for key in {**got, **expected}:
            if not in_item or (key in got and key in expected):
                yield from _leaves((*path, key), got.get(key), expected.get(key))
    elif isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        # The order of a list seldom matters.
        unmatched = []
        left = list(expected)
        for index, item in enumerate(got):
            twin = next(
                (k for k, other in enumerate(left) if not any(_leaves((*path, index), item, other))), None
            )
            if twin is None:
                unmatched.append(index)
            else:
                del left[twin]
        for index, other in zip(unmatched, left, strict=True):
            yield from _leaves((*path, index), got[index], other)
    elif _comparable(got) != _comparable(expected):
        yield Leaf(path, got, expected)


def _comparable(value: Any) -> Hashable:
    return None if value in ("", [], {}) else plain(value)


def fit_tolerance(tasks: Iterable[Sequence[Sequence[Step]]]) -> Tolerance:
    """From the writes of each task's passing attempts, among which its expected calls may stand."""
    differed = Counter[Part]()
    compared = Counter[Part]()
    for attempts in tasks:
        if len(attempts) < 2:
            continue
        varied: set[Part] = set()
        for first, second in combinations(distinct(attempts), 2):
            for difference in differences(first, second, EXACT):
                varied.update(
                    [(difference.name, *leaf.keys) for leaf in difference.leaves] or [(difference.name,)]
                )
        users = Counter(part for writes in attempts for part in {p for step in writes for p in _parts(step)})
        differed.update(varied)
        compared.update(varied | {part for part, count in users.items() if count > 1})
    free = {part for part, count in differed.items() if count >= max(FREE_TASKS, FREE_SHARE * compared[part])}
    fixed = {
        part
        for part, count in compared.items()
        if count >= FREE_TASKS and differed[part] < FREE_SHARE * count
    }
    return Tolerance(frozenset(free), frozenset(fixed))


def _parts(step: Step) -> Iterator[Part]:
    def below(part: Part, value: Any) -> Iterator[Part]:
        yield part
        if isinstance(value, Mapping):
            for key, item in value.items():
                yield from below((*part, key), item)
        elif isinstance(value, list):
            for item in value:
                yield from below(part, item)

    return below((step.name,), arguments_of(step.call))
