"""Match (inform) and success, as defined by Nekvinda and Dušek (2021)."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rewardlab.data.multiwoz.database import DATABASE_DOMAINS, Database
from rewardlab.data.multiwoz.slots import goal_domains, placeholders, requested
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn

Bookings = Sequence[Collection[str]]  # for each turn, the domains that are booked by then
_COUNTED = frozenset(("name", "trainid", "phone", "address", "postcode", "reference"))


def task_metrics(rollout: Rollout, booked: Bookings, database: Database) -> dict[str, float]:
    """Hard and soft match and success."""
    parts = goal_domains(rollout.goal).items()
    verdicts = [_judge_domain(rollout, domain, goal, booked, database) for domain, goal in parts]
    matched, answered = zip(*verdicts, strict=True) if verdicts else ((True,), (True,))
    return {
        "success": float(all(matched) and all(answered)),
        "match": float(all(matched)),
        "soft_success": sum(answered) / len(answered),
        "soft_match": sum(matched) / len(matched),
    }


def may_count(turn: Turn) -> bool:
    """Whether the evaluator looks at any placeholder of this reply."""
    return not _COUNTED.isdisjoint(placeholders(turn.text))


def _judge_domain(
    rollout: Rollout, domain: str, goal: Mapping[str, Any], booked: Bookings, database: Database
) -> tuple[bool, bool]:
    """Whether the right venue was offered, and whether every wanted slot was given."""
    is_train = domain == "train"
    counted = {"trainid", "reference"} if is_train else {"phone", "address", "postcode", "reference"}
    wanted = counted.intersection(requested(goal))
    given: set[str] = set()
    offer: frozenset[str] = frozenset()
    for turn, booked_now in zip(rollout.turns, booked, strict=True):
        if domain not in (turn.domains or ()):
            continue
        said = set(placeholders(turn.response))
        given |= said if domain in booked_now else said - {"reference"}
        if domain in DATABASE_DOMAINS and ("trainid" if is_train else "name") in said:
            slots = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
            venues = frozenset() if slots is None else database.query(domain, slots)
            if not offer or not offer <= venues:
                offer = venues

    needs_no_train = is_train and not offer and "trainid" not in wanted
    needs_no_offer = domain not in DATABASE_DOMAINS or "name" in goal["info"] or needs_no_train
    matched = needs_no_offer or (bool(offer) and offer <= database.query(domain, goal["info"]))
    return matched, wanted <= given
