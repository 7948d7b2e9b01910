"""The ledger kind: the features of a task-oriented dialogue with a structured goal.

A turn's *acts* are the entries that its reply adds to the ledger, such as giving a phone number that was
asked for. Each act is a feature alone and with its domain. So a turn without an act earns 0, and other words
earn nothing. An *offer* names a venue or a train. It earns by how the system's belief stands, and a new offer
gives back what the last one earned, so that offering in every turn cannot pay.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from rewardlab.data import Corpus, Floats, Rollout
from rewardlab.data.multiwoz.ledger import Entries, Line, Values, ledger, values_of
from rewardlab.data.multiwoz.slots import goal_domains, requested
from rewardlab.reward.kinds import Features
from rewardlab.reward.linear.reader import COST, FREE, GAIN, Damage, Feature, Matrix, Meaning, Noticed, Reader

# Leaving a right value out, naming a wrong one, and saying a thing again must never pay.
_ACTS = {
    "answers": ("gives the {} that was asked for", FREE),
    "updates": ("gives the {} again, for a new belief", COST),
    "volunteers": ("gives a {} that the goal does not need", COST),
    "repeats": ("repeats the {}", COST),
    "states": ("names the {} that the user wants", GAIN),
    "contradicts": ("names another {} than the user wants", COST),
}
_SLOTS = {"name": "venue name", "trainid": "train id"}
_BELIEFS = {"right": "right", "extra": "too narrow", "lacks": "incomplete", "differs": "wrong"}
_FAULTS = {"extra": "has a needless", "lacks": "lacks the", "differs": "has a wrong"}
# An offer has several features and an answer has few. Without this, offers would take the answers' credit.
_ANSWER_SCALE = 6.0


@dataclass(frozen=True)
class LedgerReader(Reader):
    damages: ClassVar = {"some spam": Damage(0.5), "more offers": Damage(0.08), "any blank": Damage(0.2)}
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
        offered: dict[str, Entries] = {}  # in each domain, the belief of the offer that stands
        for turn, lines in enumerate(ledger(rollout, self.values)):
            for line in (line for line in lines if line.given or line.named):
                yield Noticed(turn, [*_acts(line), *_of_values(line, unpaid)])
                last = offered.get(line.domain)
                if _is_offer(line) and (last is None or _replaces(line.belief, last)):
                    offered[line.domain] = line.belief
                    yield Noticed(turn, _of_offer(line.domain, line.belief))
                    if last is not None:
                        yield Noticed(turn, _of_offer(line.domain, last), -1.0, self._taken_back)

    def _taken_back(self, feature: Feature) -> list[str]:
        return [self.describe(feature).words.replace("offers", "replaces an offer", 1)]

    def describe(self, feature: Feature) -> Meaning:
        group, how, slot, *context = feature
        if group == "goal":
            return Meaning(f"the goal has a {how}" + f" with its {slot}" * bool(slot), group, None)
        if group == "offer":
            belief = f"{_FAULTS[how]} {slot}" if slot else f"is {_BELIEFS[how]}"
            words, sign = f"offers with a belief that {belief}", FREE
        else:
            act, sign = _ACTS[how]
            words = act.format(_SLOTS.get(slot, slot))
            words += ", once the booking is complete" if group == "booked" else ""
        return Meaning(words + "".join(f" ({domain})" for domain in context), group, sign)

    def words_in(self, feature: Feature) -> Sequence[str]:
        return ()

    def penalties(self, size: float) -> Sequence[float]:
        """They grow with the data, or offers would come to outweigh answers in a large corpus."""
        return [float(f"{share * size:.2g}") for share in (0.036, 0.012, 0.004)]

    def scales(self, features: Sequence[Feature], turns: Matrix, totals: Matrix) -> Floats:
        is_answer = [feature[:2] == ("act", "answers") and len(feature) == 3 for feature in features]
        return super().scales(features, turns, totals) * np.where(is_answer, _ANSWER_SCALE, 1)


@lru_cache(maxsize=2**16)
def _acts(line: Line) -> list[Feature]:
    features: list[Feature] = []
    for how, slot in line.counted:
        if how == "adds" and not _is_offer(line):
            how = "volunteers"
        # A first offer earns by its belief alone. A reference may have been given before it was valid.
        if how != "adds" and (slot != "reference" or how == "answers"):
            features += [("act", how, slot), ("act", how, slot, line.domain)]
            features += [("booked", how, slot)] * (("agrees", "book") in line.belief)
    return features


def _is_offer(line: Line) -> bool:
    """Where the goal names the venue, or lacks the domain, there is nothing to offer."""
    is_named = any(slot == "name" and how != "extra" for how, slot in line.belief)
    offering = "trainid" if line.domain == "train" else "name"
    return line.is_in_goal and not is_named and any(slot == offering for _, slot in line.given)


def _replaces(belief: Entries, last: Entries) -> bool:
    """A belief that has only lost some slots still allows the venue that was offered."""
    return not {entry for entry in belief if entry[0] != "lacks"} <= set(last)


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


@lru_cache(maxsize=2**12)
def _of_offer(domain: str, belief: Entries) -> list[Feature]:
    faults = [("offer", how, slot, domain) for how, slot in _faults(belief)]
    return [("offer", _standing(belief), ""), ("offer", _standing(belief), "", domain), *faults]


def _faults(belief: Entries) -> Entries:
    return tuple((how, slot) for how, slot in belief if how != "agrees" and slot != "book")


def _standing(belief: Entries) -> str:
    """The worst way in which a belief misses the goal's constraints."""
    return next((worst for worst in ("differs", "lacks", "extra") if worst in dict(_faults(belief))), "right")
