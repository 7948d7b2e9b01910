"""How a turn becomes text.

This is part of every stored model: whatever changes the text must raise INPUT_VERSION and keep
the old way for old models. A turn's text never depends on later turns, and never holds a metric,
an annotation, the source's name or another rollout's words.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import digest
from rewardlab.data.multiwoz.ledger import OFFERS, Beliefs, Comparison, beliefs_of, compare_with_goal
from rewardlab.data.multiwoz.slots import (
    PLACEHOLDER,
    flat_text,
    goal_domains,
    placeholders,
    requested,
    slot_kind,
)
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import CALL, Turn, as_response
from rewardlab.reward.kinds import Features, user_features

INPUT_VERSION = 3
_SPLIT_ENDING = re.compile(r" ?-(s|ly)\b")  # "restaurant -s" gives away the system's tokenizer
_WORD = re.compile(r"[^][\s,.!?]+")
_DISTINCTIVE_VALUE = re.compile(r"[^\W\d_]{4,}")  # "yes" and "4" turn up in any reply


class TurnText(NamedTuple):
    """The parts of a turn's input, in the order in which the encoder reads them.

    In a ledger, the state says what the action achieves, and the network reads that alone.
    `silence` is then the state as it would be had the turn said nothing.
    """

    state: str
    user: str
    action: str
    goal: str
    silence: str | None = None


@dataclass
class _Memory:
    """What a rollout has said so far in one domain."""

    said: dict[str, Beliefs] = field(default_factory=dict)  # each kind, with the state when last given
    stated: set[str] = field(default_factory=set)  # the slots whose right values it has spelled out
    offer: Comparison | None = None  # how the state stood at the last offer


@dataclass(frozen=True)
class Style:
    """How one model writes its turns, with what it took from the training goals. Stored with it."""

    input: str
    action: str = "response"
    shared_start: Sequence[Any] = (
        0,
        "",
    )  # the length and hash of a start that all goals have, which is left out
    values: Mapping[str, Sequence[str]] = field(default_factory=dict)  # "hotel area": ["east", ...]
    version: int = INPUT_VERSION

    @classmethod
    def of(cls, corpus: Corpus, input: str, action: str) -> "Style":
        goals = list({goal_text(rollout) for rollout in corpus.rollouts} - {""})
        shared = os.path.commonprefix(goals)
        if len(goals) > 1:
            shared = shared[: max(shared.rfind(" "), shared.rfind("\n")) + 1]
        # Where replies have a placeholder for a slot, a value that is spelled out is only a word.
        replies = {turn.text for rollout in corpus.rollouts for turn in rollout.turns}
        delexicalized = {kind for reply in replies for kind in placeholders(reply)}
        values: dict[str, set[str]] = {}
        for dialogue in corpus:
            for domain, part in goal_domains(dialogue.goal).items():
                for slot, value in part.get("info", {}).items():
                    word = str(value).lower()
                    if _DISTINCTIVE_VALUE.fullmatch(word) and slot_kind(slot) not in delexicalized:
                        values.setdefault(f"{domain} {slot}", set()).add(word)
        return cls(input, action, [len(shared), digest(shared)], {k: sorted(v) for k, v in values.items()})

    def without_shared_start(self, goal: str) -> str:
        length, expected = self.shared_start
        return (goal[length:] if digest(goal[:length]) == expected else goal).strip()

    def said(self, turn: Turn) -> str:
        if self.action == "act":
            return turn.act
        if self.version == 1:
            return turn.response
        return as_response(turn.text.replace(CALL, "call"), turn.calls)  # a typed call is text


def turn_texts(rollout: Rollout, style: Style, features: Features | None = None) -> Iterator[TurnText]:
    by_act = style.action == "act"
    parts = goal_domains(rollout.goal)
    goal = goal_text(rollout)
    memories: dict[str, _Memory] = {}
    own_goal = style.without_shared_start(goal)
    for turn, names in zip(rollout.turns, user_features(features, rollout), strict=True):
        said = style.said(turn)
        if style.input == "published":
            is_own = style.version < 3 or turn.human_state is None
            believed_slots = _slot_names(turn.state if is_own else turn.human_state or "")
            yield TurnText(" ".join([believed_slots, *names]), "", said, goal)
            continue
        given = _act_slots(said) if by_act else placeholders(said)
        state = [] if parts and isinstance(turn.state, Mapping) else [flat_text(turn.state)]
        silence = list(state)
        for domain in (parts or [""]) if turn.domains is None else turn.domains:
            memory = memories.setdefault(domain, _Memory())
            part = parts.get(domain, {})
            believed = beliefs_of(turn, domain)
            compared = compare_with_goal(believed, part) if part and isinstance(turn.state, Mapping) else []
            before = [f"{domain} [unasked]" if parts and not part else domain]
            before += [f"[{how}] {slot}" for how, slot in compared] + _open_and_offered(memory, part)
            silence += before
            state += before
            if style.input == "ledger":
                # From version 2, a slot that nobody asked for is only words.
                counted = [
                    k for k in given if style.version == 1 or not parts or k in OFFERS or k in requested(part)
                ]
                state += _slots_given(memory, part, counted, believed) + _values_named(
                    said, domain, part, style, memory
                )
            memory.said |= dict.fromkeys(given, believed)
            if OFFERS.intersection(given):
                memory.offer = compared
        summary = " ".join(filter(None, [*state, *names]))
        if not parts:
            yield TurnText(summary, turn.user, said, own_goal)
        elif style.input == "ledger":
            plain = PLACEHOLDER.sub(lambda match: f"[{slot_kind(match[1])}]", _SPLIT_ENDING.sub("", said))
            yield TurnText(summary, "", plain, "", " ".join(filter(None, silence)))
        else:
            yield TurnText(summary, "", said, "")


def goal_text(rollout: Rollout) -> str:
    parts = goal_domains(rollout.goal)
    return " ".join(f"[{name}] {flat_text(part)}" for name, part in parts.items()) or flat_text(rollout.goal)


def _open_and_offered(memory: _Memory, part: Mapping[str, Any]) -> list[str]:
    """What was still open before this turn, and what was amiss at the last offer."""
    words = [f"[open] {kind}" for kind in requested(part) if kind not in memory.said]
    if memory.offer is not None:
        words += ["[offered]", *(f"[had_{how}] {slot}" for how, slot in memory.offer if how != "agrees")]
    return words


def _slots_given(memory: _Memory, part: Mapping[str, Any], given: list[str], believed: Beliefs) -> list[str]:
    """What this turn gives. Once the state has changed, the same slot may hold something new."""
    asked = requested(part)
    entries = []
    for kind in sorted(set(given)):
        if kind in memory.said:
            entries.append(f"[{'repeats' if memory.said[kind] == believed else 'updates'}] {kind}")
        else:
            entries.append(f"[{'answers' if kind in asked else 'adds'}] {kind}")
    return entries


def _values_named(
    said: str, domain: str, part: Mapping[str, Any], style: Style, memory: _Memory
) -> list[str]:
    """Which of the goal's values the turn newly spells out, and for which it names another goal's."""
    words = _WORD.findall(PLACEHOLDER.sub("", said).lower())
    plain = f" {' '.join(words)} "
    claims = []
    for slot, value in sorted(part.get("info", {}).items()):
        others = style.values.get(f"{domain} {slot}", ())
        if f" {str(value).lower()} " in plain:
            if style.version < 3 or (others and slot not in memory.stated):
                claims.append(f"[states] {slot}")
            memory.stated.add(slot)
        elif not set(words).isdisjoint(others):
            claims.append(f"[contradicts] {slot}")
            memory.stated.discard(slot)
    return claims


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
