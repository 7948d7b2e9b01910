"""The ledger: what each turn achieves against a structured goal, written down by rules.

Stored models read it, so a change to an entry's meaning needs a new version of their input.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rewardlab.data import Corpus, Rollout, Turn
from rewardlab.data.multiwoz import slots
from rewardlab.data.multiwoz.slots import NO_VALUE, PLACEHOLDER

OFFERS = frozenset(("name", "trainid"))
_WORD = re.compile(r"[^][\s,.!?]+")
_DISTINCTIVE_VALUE = re.compile(r"[^\W\d_]{4,}")  # "yes" and "4" turn up in any reply

Beliefs = dict[str, str]  # the system's own state in one domain
Entries = tuple[tuple[str, str], ...]  # each says how a slot stands, as in ("lacks", "area")
Values = Mapping[str, Sequence[str]]  # those that goals have, as in {"hotel area": ["east", "north"]}


class Line(NamedTuple):
    """One turn in one domain."""

    domain: str
    is_in_goal: bool
    asked: tuple[str, ...]  # the slots that the goal requests
    open: tuple[str, ...]  # those of them that no earlier reply gave
    belief: Entries  # the state against the goal: agrees, lacks, differs or extra
    last_offer: Entries | None  # the same, when a venue was last named
    given: Entries  # the reply's placeholders: answers, adds, repeats or updates
    named: Entries  # the goal's values that it spells out: states, restates or contradicts

    @property
    def counted(self) -> Entries:
        """Of the given slots, those that can matter. One that nobody asked for is only words."""
        return tuple((how, slot) for how, slot in self.given if slot in OFFERS or slot in self.asked)


@dataclass
class _Memory:
    """What a rollout has said so far in one domain."""

    said: dict[str, Beliefs] = field(default_factory=dict)  # each slot, with the state when last given
    stated: set[str] = field(default_factory=set)  # the slots whose right values it has spelled out
    offer: Entries | None = None
    latest: tuple[object, Beliefs, Entries] | None = None  # the state, as given and as compared

    def following(self, turn: Turn, domain: str, part: Mapping[str, Any]) -> tuple[Beliefs, Entries]:
        """This turn's belief, and how it stands against the goal. Most turns leave it as it was."""
        if self.latest is None or self.latest[0] != turn.state:
            believed = beliefs_of(turn, domain)
            is_known = part and isinstance(turn.state, Mapping)
            self.latest = turn.state, believed, compare_with_goal(believed, part) if is_known else ()
        return self.latest[1:]


def ledger(
    rollout: Rollout,
    values: Values,
    replies: Sequence[str] | None = None,
    slots_in: Callable[[str], list[str]] = slots.placeholders,
    every_value: bool = False,
) -> Iterator[list[Line]]:
    """For each turn, a line for each of its domains. `replies` stand in for the turns' own, as acts can.

    Only the values of slots in `values` are looked for, unless `every_value` is set.
    """
    parts = slots.goal_domains(rollout.goal)
    asked = {domain: tuple(slots.requested(part)) for domain, part in parts.items()}
    sought = {
        domain: {slot: info[slot] for slot in info if every_value or f"{domain} {slot}" in values}
        for domain, info in ((domain, part.get("info", {})) for domain, part in parts.items())
    }
    memories: dict[str, _Memory] = defaultdict(_Memory)
    for turn, reply in zip(rollout.turns, replies or [turn.text for turn in rollout.turns], strict=True):
        given = sorted(set(slots_in(reply)))
        lines = []
        for domain in (parts or [""]) if turn.domains is None else turn.domains:
            memory = memories[domain]
            part = parts.get(domain, {})
            wanted = asked.get(domain, ())
            believed, belief = memory.following(turn, domain, part)
            seeks = sought.get(domain)
            line = Line(
                domain,
                is_in_goal=bool(part),
                asked=wanted,
                open=tuple(slot for slot in wanted if slot not in memory.said),
                belief=belief,
                last_offer=memory.offer,
                given=tuple((_how_given(slot, wanted, believed, memory), slot) for slot in given),
                named=_values_named(reply, domain, sought[domain], values, memory) if seeks else (),
            )
            lines.append(line)
            memory.said |= dict.fromkeys(given, believed)
            if OFFERS.intersection(given):
                memory.offer = line.belief
        yield lines


def _how_given(slot: str, asked: Sequence[str], believed: Beliefs, memory: _Memory) -> str:
    """Once the state has changed, the same slot may hold something new."""
    if slot in memory.said:
        return "repeats" if memory.said[slot] == believed else "updates"
    return "answers" if slot in asked else "adds"


def _values_named(
    reply: str, domain: str, sought: dict[str, Any], values: Values, memory: _Memory
) -> Entries:
    words = _WORD.findall(PLACEHOLDER.sub("", reply).lower())
    plain = f" {' '.join(words)} "
    named = []
    for slot, value in sorted(sought.items()):
        others = values.get(f"{domain} {slot}", ())
        if f" {str(value).lower()} " in plain:
            named.append(("states" if others and slot not in memory.stated else "restates", slot))
            memory.stated.add(slot)
        elif others and not set(words).isdisjoint(others):
            named.append(("contradicts", slot))
            memory.stated.discard(slot)
    return tuple(named)


def values_of(corpus: Corpus) -> Values:
    """Where replies have a placeholder for a slot, a value that is spelled out is only a word."""
    replies = {turn.text for rollout in corpus.rollouts for turn in rollout.turns}
    delexicalized = set(slots.placeholders("\n".join(replies)))
    values: dict[str, set[str]] = {}
    for dialogue in corpus:
        for domain, part in slots.goal_domains(dialogue.goal).items():
            for slot, value in part.get("info", {}).items():
                word = str(value).lower()
                if _DISTINCTIVE_VALUE.fullmatch(word) and slots.slot_kind(slot) not in delexicalized:
                    values.setdefault(f"{domain} {slot}", set()).add(word)
    return {name: sorted(words) for name, words in values.items()}


def beliefs_of(turn: Turn, domain: str) -> Beliefs:
    state = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
    return _filled(state) if isinstance(state, Mapping) else {}


def compare_with_goal(believed: Beliefs, part: Mapping[str, Any]) -> Entries:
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
    return tuple(compared)


def _filled(given: Mapping[str, Any]) -> dict[str, str]:
    named = {slots.state_slot(slot): str(value).lower() for slot, value in given.items()}
    return {slot: value for slot, value in named.items() if value not in NO_VALUE}


def rule_rewards(rollout: Rollout) -> list[float]:
    """A baseline: +1 for each request that is answered, and +1 while the latest offer fits the goal."""
    parts = slots.goal_domains(rollout.goal)
    rewards = []
    answered: set[tuple[str, str]] = set()
    offer_fits: dict[str, bool] = {}
    for turn in rollout.turns:
        before = len(answered) + sum(offer_fits.values())
        given = slots.placeholders(turn.response)
        for domain in parts.keys() & (parts if turn.domains is None else turn.domains):
            answered |= {(domain, kind) for kind in given if kind in slots.requested(parts[domain])}
            if OFFERS.intersection(given):
                is_known = isinstance(turn.state, Mapping)
                compared = compare_with_goal(beliefs_of(turn, domain), parts[domain]) if is_known else ()
                offer_fits[domain] = not any(how in ("lacks", "differs") for how, _ in compared)
        rewards.append(float(len(answered) + sum(offer_fits.values()) - before))
    return rewards
