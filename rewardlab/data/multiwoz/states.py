"""Belief states: one spelling for each value, and the domain that a turn is about."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from rewardlab.data.multiwoz.slots import state_slot

State = Mapping[str, Mapping[str, str]]

_INDIFFERENT = {"dontcare", "don't care", "dont care", "do n't care", "do not care", "not mentioned"}
_RESPELLED = {
    "christ college": "christ's college",
    "cafe uno": "caffe uno",
    "the junction": "junction theatre",
    "parkside pools": "parkside swimming pool",
    "cafe jello museum": "cafe jello gallery",
    "modern american": "north american",
    "mutliple sports": "multiple sports",
    "portugese": "portuguese",
    "swimming pool": "swimmingpool",
    "night club": "nightclub",
    "guest house": "guesthouse",
    "free": "yes",
}
_NAMED_TIMES = {"morning": "08:00", "noon": "12:00", "lunch": "12:00", "afternoon": "13:00"}
_CLOCK = re.compile(r"(?:by|after|before)?(\d{1,2}?)[:.]?(\d\d)?(?:([ap])\.?m)?[.,?]?")


def normalize_slots(slots: Mapping[str, Any]) -> dict[str, str]:
    named = {state_slot(slot): str(value) for slot, value in slots.items()}
    return {slot: _normalize_value(slot, value) for slot, value in named.items()}


@lru_cache(maxsize=2**14)
def _normalize_value(slot: str, value: str) -> str:
    value = " ".join(value.lower().replace("&", " and ").split())
    if value in _INDIFFERENT:
        return "dontcare"
    if slot in ("leave", "arrive", "time"):
        return _clock_time(value) or value
    value = value.replace(" '", "'")
    return _RESPELLED.get(value, value)


def _clock_time(value: str) -> str | None:
    """HH:MM for a time however it is written, or None if it cannot be read."""
    value = value.replace(" ", "")
    if value.isdigit() and len(value) <= 2:
        value += ":00"
    if not (clock := _CLOCK.fullmatch(value)):
        return _NAMED_TIMES.get(value)
    hour = int(clock[1])
    if clock[3]:
        hour = hour % 12 + 12 * (clock[3] == "p")
    return f"{hour:02}:{clock[2] or '00'}"


def active_domains(states: Sequence[State]) -> list[tuple[str, ...]]:
    """The domain of each turn, for a system that does not say: it follows the state's changes."""
    domains: list[tuple[str, ...]] = []
    current = None
    before: State = {}
    changed_before: list[str] = []
    for state in states:
        changed = [name for name, slots in state.items() if slots.items() - before.get(name, {}).items()]
        if changed and current not in changed:
            current = max(changed, key=lambda name: len(state[name]))
        elif not changed and len(changed_before) > 1:
            current = next((n for n in changed_before if n in state and n != current), current)
        domains.append((current,) if current else ())
        before = state
        changed_before = changed
    return domains
