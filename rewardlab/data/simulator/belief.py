"""What the system believes, how each of the user's turns changes it, and the actions that it allows."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rewardlab.data.simulator.acts import Act, Hypotheses
from rewardlab.data.simulator.domain import ANY, Domain, Found, Pairs

Chances = Mapping[str, float]

WAYS = ("constraints", "name", "alternatives", "finished")
_WAY_OF = {"request": "name", "alternatives": "alternatives", "bye": "finished"}
_TOP = 3  # values of a slot that a policy sees
_COUNTS = (0, 1, 2, 4, 8)  # the lower ends of the buckets for how many venues fit
Mask = NDArray[np.bool_]

_FOR_EACH_SLOT = ("request", "confirm", "select")  # they need no, one and two values
_OTHERS = ("inform", "inform by name", "alternatives", "request more", "bye")


@dataclass(frozen=True)
class Belief:
    """A slot's values come likeliest first. What they leave of 1 is the chance that it is still untold."""

    domain: Domain
    slots: Mapping[str, Chances]
    requested: Chances = field(default_factory=dict)
    ways: Chances = field(default_factory=lambda: {"constraints": 1.0})
    offered: tuple[int, ...] = ()

    @classmethod
    def blank(cls, domain: Domain) -> "Belief":
        return cls(domain, {slot: {} for slot in domain.slots})

    def after(self, act: Act | None, heard: Hypotheses) -> "Belief":
        """The belief once the system has made this act and heard this reply."""
        told: dict[str, dict[str, float]] = {slot: defaultdict(float) for slot in self.slots}
        asked: dict[str, float] = defaultdict(float)
        ways: dict[str, float] = defaultdict(float)
        denied = 0.0
        confirmed = dict(act.pairs) if act and act.kind == "confirm" else {}
        for utterance, score in heard:
            kinds = [item.kind for item in utterance]
            informed = {item.slot: item.value for item in utterance if item.kind == "inform"}
            for slot, value in ((confirmed if "affirm" in kinds else {}) | informed).items():
                told[slot][value] += score
            for slot in {item.slot for item in utterance if item.kind == "request"}:
                asked[slot] += score
            denied += score * ("negate" in kinds)
            ways[next((_WAY_OF[kind] for kind in kinds if kind in _WAY_OF), "constraints")] += score

        slots = {slot: dict(values) for slot, values in self.slots.items()}
        for slot, value in confirmed.items():
            slots[slot][value] *= 1 - denied
        given = act.slots if act and act.kind in ("answer", "evade") else []
        requested = {slot: chance for slot, chance in self.requested.items() if slot not in given}
        return replace(
            self,
            slots={slot: focus(slots[slot], told[slot]) for slot in slots},
            requested=requested | {slot: p + (1 - p) * requested.get(slot, 0) for slot, p in asked.items()},
            ways=focus(self.ways, ways),
            offered=(*self.offered, act.venue) if act and act.venue is not None else self.offered,
        )

    @cached_property
    def constraints(self) -> Pairs:
        """Each slot's likeliest value, where that is likelier than the slot being untold."""
        return tuple(
            (slot, next(iter(values)))
            for slot, values in self.slots.items()
            if values and max(values.values()) > 1 - sum(values.values())
        )

    @property
    def found(self) -> Found:
        return self.domain.search(self.constraints)

    @property
    def narrowing(self) -> list[str]:
        """The open slots whose value would rule out some of the venues that fit."""
        known = dict(self.constraints)
        differing = self.found.differing
        return [slot for slot in self.slots if slot not in known and slot in differing]

    @property
    def way(self) -> str:
        return next(iter(self.ways))

    def vector(self) -> NDArray[np.float32]:
        """Values are ranked, not named: how to act depends on how sure the system is, not of what."""
        flat = []
        narrowing = self.narrowing
        count = len(self.found.venues)
        for slot, values in self.slots.items():
            flat += [*[*values.values(), *[0.0] * _TOP][:_TOP], 1 - sum(values.values())]
            flat += [values.get(ANY, 0), slot in narrowing]
        flat += [self.requested.get(slot, 0) for slot in self.domain.details]
        flat += [self.ways.get(way, 0) for way in WAYS]
        flat += [bool(self.offered), bool(self.offered) and self.offered[-1] in self.found.venues]
        bucket = max(low for low in _COUNTS if low <= count)
        return np.array([*flat, *(low == bucket for low in _COUNTS)], dtype=np.float32).clip(0, 1)


def focus(before: Chances, heard: Chances) -> dict[str, float]:
    """b′(v) = p(v) + (1 − Σp)·b(v), likeliest first (Henderson et al., 2014)."""
    rest = 1 - sum(heard.values())
    after = {value: heard.get(value, 0) + rest * before.get(value, 0) for value in (*heard, *before)}
    return {value: after[value] for value in sorted(after, key=lambda v: -after[v]) if after[value] > 1e-9}


def action_names(domain: Domain) -> list[str]:
    return [*(f"{kind} {slot}" for kind in _FOR_EACH_SLOT for slot in domain.slots), *_OTHERS]


def admissible(belief: Belief) -> Mask:
    way = belief.way
    offered = bool(belief.offered)
    by_slot = [len(values) >= needed for needed in range(3) for values in belief.slots.values()]
    may_inform = way == "constraints" and not belief.narrowing
    others = [may_inform, offered, offered and way == "alternatives", offered, way == "finished"]
    return np.array(by_slot + others)


def full_act(belief: Belief, action: int) -> Act:
    """An action that the belief cannot fill in, which only happens without masks, is empty."""
    slots = belief.domain.slots
    fitting = belief.found.venues
    needed, place = divmod(action, len(slots))
    if needed < len(_FOR_EACH_SLOT):
        values = list(belief.slots[slots[place]])[:needed]
        pairs = tuple((slots[place], value) for value in values or [""])
        return Act(_FOR_EACH_SLOT[needed], pairs) if len(values) == needed else Act("empty")
    name = _OTHERS[action - len(_FOR_EACH_SLOT) * len(slots)]
    current = belief.offered[-1:]
    if name == "inform":
        if not fitting:
            return Act("no match", belief.constraints)
        return Act("offer", venue=next(venue for venue in (*current, *fitting) if venue in fitting))
    if name in ("request more", "bye"):
        return Act(name.removeprefix("request "))
    if not current:
        return Act("empty")
    if name == "alternatives":
        fresh = [venue for venue in fitting if venue not in belief.offered]
        return Act("offer", venue=fresh[0]) if fresh else Act("no other", belief.constraints)
    bar = min(0.5, max(belief.requested.values(), default=1))
    asked = tuple((slot, "") for slot in belief.domain.details if belief.requested.get(slot, 0) >= bar)
    return Act("answer" if asked else "offer", asked, current[0])
