"""How a turn stands against a structured goal, by rules. The network's input and a baseline read this."""

from collections.abc import Mapping
from typing import Any

from rewardlab.data.multiwoz.slots import NO_VALUE, goal_domains, placeholders, requested, state_slot
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn

OFFERS = frozenset(("name", "trainid"))


Beliefs = dict[str, str]  # the system's own state in one domain


Comparison = list[tuple[str, str]]  # how the state stands against the goal: ("lacks", "area")


def beliefs_of(turn: Turn, domain: str) -> Beliefs:
    slots = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
    return _filled(slots) if isinstance(slots, Mapping) else {}


def compare_with_goal(believed: Beliefs, part: Mapping[str, Any]) -> Comparison:
    """The system's own state against the goal's constraints, by comparing their words."""
    wanted = _filled(part.get("info", {}))
    book = part["book"] if isinstance(part.get("book"), Mapping) else {}
    booking = {slot: value for slot, value in _filled(book).items() if "invalid" not in slot}
    compared = [
        ("lacks" if slot not in believed else "agrees" if believed[slot] == value else "differs", slot)
        for slot, value in sorted(wanted.items())
    ]
    compared += [("extra", slot) for slot in sorted(believed) if slot not in wanted and slot not in booking]
    if booking and booking.keys() <= believed.keys():
        compared.append(("agrees" if booking.items() <= believed.items() else "differs", "book"))
    return compared


def _filled(slots: Mapping[str, Any]) -> dict[str, str]:
    named = {state_slot(slot): str(value).lower() for slot, value in slots.items()}
    return {slot: value for slot, value in named.items() if value not in NO_VALUE}


def rule_rewards(rollout: Rollout) -> list[float]:
    """An untrained rule over the ledger: +1 for each [answers], +1 while the latest offer lacks and differs
    in nothing.
    """
    parts = goal_domains(rollout.goal)
    rewards = []
    answered: set[tuple[str, str]] = set()
    offer_fits: dict[str, bool] = {}
    for turn in rollout.turns:
        before = len(answered) + sum(offer_fits.values())
        given = placeholders(turn.response)
        for domain in parts.keys() & (parts if turn.domains is None else turn.domains):
            answered |= {(domain, kind) for kind in given if kind in requested(parts[domain])}
            if OFFERS.intersection(given):
                compared = (
                    compare_with_goal(beliefs_of(turn, domain), parts[domain])
                    if isinstance(turn.state, Mapping)
                    else []
                )
                offer_fits[domain] = not any(how in ("lacks", "differs") for how, _ in compared)
        rewards.append(float(len(answered) + sum(offer_fits.values()) - before))
    return rewards
