"""How a turn becomes text.

This is part of every stored model: whatever changes the text must raise INPUT_VERSION and keep
the old way for old models. A turn's text never depends on later turns, and never holds a metric,
an annotation, the source's name or another rollout's words.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rewardlab.corpus import Rollout, Turn
from rewardlab.slots import (
    NO_VALUE,
    PLACEHOLDER,
    flat_text,
    goal_domains,
    placeholders,
    requested,
    slot_kind,
    state_slot,
)

INPUT_VERSION = 1
_OFFERS = frozenset(("name", "trainid"))
_SPLIT_ENDING = re.compile(r" ?-(s|ly)\b")  # "restaurant -s" gives away the system's tokenizer
_WORD = re.compile(r"[^][\s,.!?]+")

Fit = list[tuple[str, str]]  # how the state stands against the goal: ("lacks", "area")


class TurnText(NamedTuple):
    """The parts of a turn's input, in the order in which the encoder reads them.

    With `is_ledger`, the state says what the action achieves, and the two are read apart.
    """

    state: str
    user: str
    action: str
    goal: str
    is_ledger: bool = False


@dataclass
class _Memory:
    """What a rollout has said so far in one domain."""

    said: set[str] = field(default_factory=set)
    offer: Fit | None = None  # how the state stood at the last offer


def turn_texts(rollout: Rollout, style: str, action: str, shared_goal: str = "") -> Iterator[TurnText]:
    """The text of each turn. `shared_goal` is a start that all goals have, and is left out."""
    parts, goal = goal_domains(rollout.goal), goal_text(rollout)
    memories: dict[str, _Memory] = {}
    for turn in rollout.turns:
        said = turn.act if action == "act" else turn.response
        if style == "published":
            yield TurnText(_slot_names(turn.state), "", said, goal)
            continue
        given = _act_slots(said) if action == "act" else placeholders(said)
        state = [] if parts and isinstance(turn.state, Mapping) else [flat_text(turn.state)]
        for domain in (parts or [""]) if turn.domains is None else turn.domains:
            memory, part = memories.setdefault(domain, _Memory()), parts.get(domain, {})
            fit = _fit(turn, domain, part)
            state += [f"{domain} [unasked]" if parts and not part else domain]
            state += [f"[{how}] {slot}" for how, slot in fit] + _recall(memory, part)
            if style == "ledger":
                state += _news(memory, part, given, said)
            memory.said.update(given)
            if _OFFERS.intersection(given):
                memory.offer = fit
        summary = " ".join(filter(None, state))
        if not parts:
            yield TurnText(summary, turn.user, said, goal.removeprefix(shared_goal).strip())
        elif style == "ledger":
            plain = PLACEHOLDER.sub(lambda found: f"[{slot_kind(found[1])}]", _SPLIT_ENDING.sub("", said))
            yield TurnText(summary, "", plain, "", is_ledger=True)
        else:
            yield TurnText(summary, "", said, "")


def goal_text(rollout: Rollout) -> str:
    parts = goal_domains(rollout.goal)
    return " ".join(f"[{name}] {flat_text(part)}" for name, part in parts.items()) or flat_text(rollout.goal)


def _recall(memory: _Memory, part: Mapping[str, Any]) -> list[str]:
    """What was still open before this turn, and what was amiss at the last offer."""
    words = [f"[open] {kind}" for kind in requested(part) if kind not in memory.said]
    if memory.offer is not None:
        words += ["[offered]", *(f"[had_{how}] {slot}" for how, slot in memory.offer if how != "agrees")]
    return words


def _news(memory: _Memory, part: Mapping[str, Any], given: list[str], said: str) -> list[str]:
    """What this turn gives, asked for or not, and which of the goal's values it spells out."""
    asked = requested(part)
    words = [
        f"[{'repeats' if kind in memory.said else 'answers' if kind in asked else 'adds'}] {kind}"
        for kind in sorted(set(given))
    ]
    plain = f" {' '.join(_WORD.findall(PLACEHOLDER.sub('', said).lower()))} "
    stated = [slot for slot, value in part.get("info", {}).items() if f" {str(value).lower()} " in plain]
    return words + [f"[states] {slot}" for slot in sorted(stated)]


def _fit(turn: Turn, domain: str, part: Mapping[str, Any]) -> Fit:
    """The system's own state against the goal's constraints, by comparing their words."""
    if not isinstance(turn.state, Mapping) or not part:
        return []
    slots = turn.state.get(domain, {})
    believed = _filled(slots) if isinstance(slots, Mapping) else {}
    wanted = _filled(part.get("info", {}))
    book = part["book"] if isinstance(part.get("book"), Mapping) else {}
    booking = [slot for slot in book if "invalid" not in slot]
    fit = [
        ("lacks" if slot not in believed else "agrees" if believed[slot] == value else "differs", slot)
        for slot, value in sorted(wanted.items())
    ]
    fit += [("extra", slot) for slot in sorted(believed) if slot not in wanted and slot not in booking]
    if booking and all(slot in believed for slot in booking):
        fit.append(("agrees", "book"))
    return fit


def _filled(slots: Mapping[str, Any]) -> dict[str, str]:
    named = {state_slot(slot): str(value).lower() for slot, value in slots.items()}
    return {slot: value for slot, value in named.items() if value not in NO_VALUE}


def _act_slots(act: str) -> list[str]:
    """An act names its slots as bare words, `[hotel] [inform] name phone`; a request gives none."""
    given = re.sub(r"\[request\][^[]*", " ", act)
    return [slot_kind(word) for word in PLACEHOLDER.sub(" ", given).split()]


def _slot_names(state: str | Mapping[str, Any]) -> str:
    """The published state: `[hotel] area stars`, without the values."""
    if isinstance(state, str):
        return state
    return " ".join(
        f"[{name}] {' '.join(slots)}" if isinstance(slots, Mapping) else name
        for name, slots in state.items()
        if slots
    )
