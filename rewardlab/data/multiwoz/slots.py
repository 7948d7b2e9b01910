"""Placeholders, goals and states: the vocabulary of task-oriented dialogue.

A structured goal has MultiWOZ's shape,
`{domain: {"info": {slot: value}, "reqt": [slot], "book": {slot: value}}}`,
and a structured state is `{domain: {slot: value}}`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

PLACEHOLDER = re.compile(r"\[([A-Za-z][\w ]{0,39})\]")
DOMAINS = ("attraction", "hospital", "hotel", "police", "restaurant", "taxi", "train")
NO_VALUE = frozenset(("", "none", "not mentioned", "dontcare"))

_OTHER_SPELLINGS = {
    "trainid": "train id",
    "address": "addr",
    "postcode": "post",
    "reference": "ref",
    "type": "car cartype",
    "price": "pricerange entrancefee fee ticket",
    "time": "booktime duration leave leaveat arrive arriveby",
    "day": "bookday",
    "place": "departure depart destination dest",
    "count": "choice stars people bookpeople stay bookstay",
    "open": "openhours",
}
_KINDS = {spelling: kind for kind, words in _OTHER_SPELLINGS.items() for spelling in words.split()}
KNOWN_KINDS = {*_OTHER_SPELLINGS, "name", "id", "phone", "area", "food", "internet", "parking", "department"}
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


@lru_cache(maxsize=4096)
def slot_kind(name: str) -> str:
    """One word for all spellings of a slot: `hotel_phone` and `value_phone` are `phone`.

    A slot that MultiWOZ lacks keeps its own name.
    """
    name = name.lower().replace(" ", "")
    owner, _, rest = name.partition("_")
    if rest and (owner == "value" or owner in DOMAINS):
        if rest == "id" and owner not in ("value", "train"):
            return "id"
        name = rest
    return _KINDS.get(name, name)


def placeholders(text: str) -> list[str]:
    """The kinds of the placeholders in a text, in order, repeats included."""
    return [slot_kind(name) for name in PLACEHOLDER.findall(text)]


@lru_cache(maxsize=4096)
def state_slot(name: str) -> str:
    """A state's slot name without case and spaces, so that `leaveAt` is `leave`."""
    name = name.lower().replace(" ", "")
    return {"leaveat": "leave", "arriveby": "arrive"}.get(name, name)


def goal_domains(goal: object) -> dict[str, Mapping[str, Any]]:
    """The parts of a structured goal by domain; empty for a goal of any other shape."""
    if not isinstance(goal, Mapping):
        return {}
    return {
        domain: part
        for domain, part in goal.items()
        if isinstance(part, Mapping)
        and ("info" in part or "reqt" in part)
        and isinstance(part.get("info", {}), Mapping)
        and isinstance(part.get("reqt", []), list | tuple | Mapping)
    }


def requested(part: Mapping[str, Any]) -> list[str]:
    """The kinds of slot that one domain's goal asks for; a booking asks for its reference."""
    kinds = [slot_kind(str(slot)) for slot in part.get("reqt", ())]
    return sorted({*kinds, *(["reference"] if part.get("book") else [])})


def unanswered(goal: object, replies: Iterable[str]) -> list[str]:
    """The slots that a goal requests, and that no reply gives."""
    wanted = [kind for part in goal_domains(goal).values() for kind in requested(part)]
    given = {kind for reply in replies for kind in placeholders(reply)} if wanted else set()
    return [kind for kind in wanted if kind not in given]


def flat_text(value: object) -> str:
    """A nested goal or state as plain words."""
    if isinstance(value, Mapping):
        filled = {key: flat_text(item) for key, item in value.items()}
        return " ".join(f"{key} {text}" for key, text in filled.items() if text)
    if isinstance(value, list | tuple):
        return " ".join(map(flat_text, value))
    return "" if value is None else str(value)


def describe_goal(goal: object) -> str:
    """A goal for people to read, a line for each domain."""
    lines = []
    for domain, part in goal_domains(goal).items():
        clauses = [", ".join(f"{slot} {value}" for slot, value in part.get("info", {}).items())]
        if part.get("book"):
            clauses.append(f"book {flat_text(part['book'])}")
        if part.get("reqt"):
            clauses.append(f"ask for {', '.join(map(str, part['reqt']))}")
        lines.append(f"{domain}: {'; '.join(filter(None, clauses))}")
    return "\n".join(lines) or flat_text(goal)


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
