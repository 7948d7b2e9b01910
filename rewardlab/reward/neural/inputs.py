"""How a turn becomes text.

This is part of every stored model: whatever changes the text must raise INPUT_VERSION, and keep the old way
in `stored.py`. A turn's text never depends on later turns, and never holds a metric, an annotation, the
source's name or another rollout's words.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rewardlab.data import Corpus, Rollout, Turn
from rewardlab.data.multiwoz.ledger import Entries, Line, Values, ledger, values_of
from rewardlab.data.multiwoz.slots import PLACEHOLDER, flat_text, goal_domains, placeholders, slot_kind
from rewardlab.data.turns import CALL, as_response
from rewardlab.files.reading import digest
from rewardlab.reward.kinds import Features, user_features

INPUT_VERSION = 3
_SPLIT_ENDING = re.compile(r" ?-(s|ly)\b")  # "restaurant -s" gives away the system's tokenizer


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


@dataclass(frozen=True)
class Style:
    """How one model writes its turns, with what it took from the training goals. Stored with it."""

    input: str
    action: str = "response"
    shared_start: Sequence[Any] = (0, "")  # the length and hash of a start that all goals have
    values: Values = field(default_factory=dict)
    version: int = INPUT_VERSION

    @classmethod
    def of(cls, corpus: Corpus, input: str, action: str) -> "Style":
        goals = list({goal_text(rollout) for rollout in corpus.rollouts} - {""})
        shared = os.path.commonprefix(goals)
        if len(goals) > 1:
            shared = shared[: max(shared.rfind(" "), shared.rfind("\n")) + 1]
        return cls(input, action, [len(shared), digest(shared)], values_of(corpus))

    def without_shared_start(self, goal: str) -> str:
        length, expected = self.shared_start
        return (goal[length:] if digest(goal[:length]) == expected else goal).strip()

    def said(self, turn: Turn) -> str:
        """A call that is only typed is text."""
        return turn.act if self.action == "act" else as_response(turn.text.replace(CALL, "call"), turn.calls)

    def published_state(self, turn: Turn) -> str | Mapping[str, Any]:
        return turn.state if turn.human_state is None else turn.human_state

    def acts(self, line: Line, has_goal: bool) -> Entries:
        """What a reply adds to the ledger."""
        new = (entry for entry in line.named if entry[0] != "restates")
        return (*(line.counted if has_goal else line.given), *new)


def turn_texts(rollout: Rollout, style: Style, features: Features | None = None) -> Iterator[TurnText]:
    has_goal = bool(goal_domains(rollout.goal))
    goal = goal_text(rollout)
    own_goal = style.without_shared_start(goal)
    replies = list(map(style.said, rollout.turns))
    slots_in = _act_slots if style.action == "act" else placeholders
    ledgers = ledger(rollout, style.values, replies, slots_in, every_value=style.version < INPUT_VERSION)
    own = map(_as_words, user_features(features, rollout))
    for turn, said, lines, names in zip(rollout.turns, replies, ledgers, own, strict=True):
        if style.input == "published":
            yield TurnText(" ".join([_slot_names(style.published_state(turn)), *names]), "", said, goal)
            continue
        state = [] if has_goal and isinstance(turn.state, Mapping) else [flat_text(turn.state)]
        silence = list(state)
        for line in lines:
            silence += (context := _context(line, has_goal))
            state += context + _written(style.acts(line, has_goal) if style.input == "ledger" else ())
        summary = " ".join(filter(None, [*state, *names]))
        if not has_goal:
            yield TurnText(summary, turn.user, said, own_goal)
        elif style.input == "ledger":
            plain = PLACEHOLDER.sub(lambda match: f"[{slot_kind(match[1])}]", _SPLIT_ENDING.sub("", said))
            yield TurnText(summary, "", plain, "", " ".join(filter(None, silence)))
        else:
            yield TurnText(summary, "", said, "")


def goal_text(rollout: Rollout) -> str:
    parts = goal_domains(rollout.goal)
    return " ".join(f"[{name}] {flat_text(part)}" for name, part in parts.items()) or flat_text(rollout.goal)


def _context(line: Line, has_goal: bool) -> list[str]:
    """How the state stands, what was still open before this turn, and what was amiss at the last offer."""
    words = [f"{line.domain} [unasked]" if has_goal and not line.is_in_goal else line.domain]
    words += [*_written(line.belief), *(f"[open] {slot}" for slot in line.open)]
    if line.last_offer is not None:
        words += ["[offered]", *(f"[had_{how}] {slot}" for how, slot in line.last_offer if how != "agrees")]
    return words


def _written(entries: Entries) -> list[str]:
    return [f"[{how}] {slot}" for how, slot in entries]


def _as_words(features: Sequence[tuple[str, float | None]]) -> list[str]:
    return [name if number is None else f"{name} {number:.2g}" for name, number in features]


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
