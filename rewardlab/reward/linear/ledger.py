"""The ledger kind: the features of a task-oriented dialogue with a structured goal.

A turn's *acts* are the entries that its reply adds to the ledger, such as giving a phone number that was
asked for. Each act is a feature alone and with its domain. An *offer* names a venue or a train, and is also
a feature with how the system's belief stands. So a turn without an act earns 0, and other words earn nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from rewardlab.data.corpus import Corpus
from rewardlab.data.multiwoz.ledger import OFFERS, Entries, Line, Values, ledger, values_of
from rewardlab.data.multiwoz.slots import goal_domains, requested
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.reward.kinds import Features
from rewardlab.reward.linear.reader import COST, FREE, GAIN, Damage, Feature, Meaning, Noticed, Reader

# Leaving a right value out, naming a wrong one, and saying a thing again must never pay.
_ACTS = {
    "answers": ("gives the {} that was asked for", FREE),
    "adds": ("gives a first {}", FREE),
    "updates": ("gives the {} for a new belief", FREE),
    "repeats": ("repeats the {}", COST),
    "states": ("names the {} that the user wants", GAIN),
    "contradicts": ("names another {} than the user wants", COST),
}
_SLOTS = {"name": "venue name", "trainid": "train id"}
_BELIEFS = {"right": "right", "extra": "too narrow", "lacks": "incomplete", "differs": "wrong"}
_FAULTS = {"extra": "has a needless", "lacks": "lacks the", "differs": "has a wrong"}
_CONTEXTS = {
    "booking": "once the booking is complete",
    "unasked": "in a domain that the goal lacks",
    "named": "when the goal names the venue",
}
# An offer has several features and an answer has few. Without this, offers would take the answers' credit.
_ANSWER_SCALE = 6.0


@dataclass(frozen=True)
class LedgerReader(Reader):
    damages: ClassVar = {"some spam": Damage(0.5), "any blank": Damage(0.2)}
    predictor_penalties = (3.0,)

    values: Values

    @classmethod
    def of(cls, config: Any, pool: Corpus, features: Features | None, quiet: bool) -> Self:
        return cls(values_of(pool), features=features)

    @classmethod
    def from_json(cls, config: Any, stored: Mapping[str, Any], features: Features | None) -> Self:
        return cls(stored["values"], features=features)

    def as_json(self) -> dict[str, Any]:
        return {"values": self.values}

    def __str__(self) -> str:
        return "it reads what each reply adds to the ledger"

    def read(self, rollout: Rollout) -> Iterator[Noticed]:
        for domain, part in goal_domains(rollout.goal).items():  # what there is to do, for the predictor
            named = ["name"] if "name" in part.get("info", ()) else []
            yield Noticed(0, [("goal", domain, slot) for slot in ("", *named, *requested(part))])
        unpaid: set[tuple[str, str]] = set()  # right values that were named only beside a wrong one
        for turn, lines in enumerate(ledger(rollout, self.values)):
            for line in lines:
                if line.given or line.named:
                    yield Noticed(turn, [*_features(line), *_of_values(line, unpaid)])

    def describe(self, feature: Feature) -> Meaning:
        group, how, slot, *context = feature
        if group == "goal":
            return Meaning(f"the goal has a {how}" + f" with its {slot}" * bool(slot), group, None)
        if group in ("offer", "last offer"):
            belief = "a belief that" if group == "offer" else "a new belief, after one that"
            return Meaning(f"offers with {belief} {_FAULTS[how]} {slot} ({context[0]})", "offer")
        act, sign = _ACTS[how]
        words = act.format(_SLOTS.get(slot, slot))
        if group == "domain":
            words += f" ({context[0]})"
        elif group == "context":
            words += f", {_CONTEXTS[context[0]]}"
        elif group == "belief":
            now, before, domain = context
            words += f", with a belief that is {_BELIEFS[now]}" + (
                f" and was {_BELIEFS[before]}" if before else ""
            )
            words += f" ({domain})" if domain else ""
        return Meaning(words, group, sign)

    def words_in(self, feature: Feature) -> Sequence[str]:
        return ()

    def penalties(self, size: float) -> Sequence[float]:
        """They grow with the data, or offers would come to outweigh answers in a large corpus."""
        return [float(f"{share * size:.2g}") for share in (0.063, 0.021, 0.007)]

    def scales(
        self, features: Sequence[Feature], turns: sparse.csr_array, totals: sparse.csr_array
    ) -> Floats:
        is_answer = [feature[:2] == ("act", "answers") for feature in features]
        return super().scales(features, turns, totals) * np.where(is_answer, _ANSWER_SCALE, 1)


@lru_cache(maxsize=2**16)
def _features(line: Line) -> list[Feature]:
    features: list[Feature] = []
    holds = {
        "booking": ("agrees", "book") in line.belief,
        "unasked": not line.is_in_goal,
        "named": any(slot == "name" and how != "extra" for how, slot in line.belief),
    }
    for how, slot in line.counted:
        features += [("act", how, slot), ("domain", how, slot, line.domain)]
        features += [("context", how, slot, name) for name in holds if holds[name]]
        if slot in OFFERS and not (holds["unasked"] or holds["named"]):
            features += _of_offer(line, how, slot)
    return features


def _of_values(line: Line, unpaid: set[tuple[str, str]]) -> list[Feature]:
    """A reply that names a wrong value earns nothing for its right ones. The reply that corrects it does."""
    wrong = [("act", how, slot) for how, slot in line.named if how == "contradicts"]
    right = {(line.domain, slot) for how, slot in line.named if how == "states"}
    if wrong:
        unpaid |= right
        return wrong
    right |= unpaid & {(line.domain, slot) for _, slot in line.named}
    unpaid -= right
    return [("act", "states", slot) for _, slot in sorted(right)]


def _of_offer(line: Line, how: str, slot: str) -> Iterator[Feature]:
    """A new offer replaces the last one, so what it is worth depends on both."""
    now = _standing(line.belief)
    before = None if line.last_offer is None else _standing(line.last_offer)
    yield from (("belief", how, slot, now, before, domain) for domain in ("", line.domain))
    for group, belief in (
        (("offer", line.belief), ("last offer", line.last_offer)) if how != "repeats" else ()
    ):
        yield from ((group, fault, name, line.domain) for fault, name in _faults(belief or ()))


def _faults(belief: Entries) -> Entries:
    return tuple((how, slot) for how, slot in belief if how != "agrees" and slot != "book")


def _standing(belief: Entries) -> str:
    """The worst way in which a belief misses the goal's constraints."""
    return next((worst for worst in ("differs", "lacks", "extra") if worst in dict(_faults(belief))), "right")
