"""Summary actions: which are admissible, and the full act that each stands for."""

import numpy as np
from numpy.typing import NDArray

from rewardlab.data.simulator.acts import Act
from rewardlab.data.simulator.belief import Belief
from rewardlab.data.simulator.domain import Domain

Mask = NDArray[np.bool_]

_FOR_EACH_SLOT = ("request", "confirm", "select")  # they need no, one and two values
_OTHERS = ("inform", "inform by name", "alternatives", "request more", "bye")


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
