"""The human dialogues of MultiWOZ 2.1, as ConvLab-3 ships them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import read_zipped_json
from rewardlab.data.multiwoz.slots import DOMAINS, NO_VALUE
from rewardlab.data.multiwoz.states import active_domains, normalize_slots
from rewardlab.data.multiwoz.text import delexicalize
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.errors import fixed_shape

HUMAN = "human"
FETCH = "Fetch it with `rewardlab download multiwoz`."
PART_FILES = {"test": "test.json.zip", "val": "val.json.zip", "train": "train.json.zip"}


@dataclass(frozen=True)
class HumanDialogue:
    rollout: Rollout
    booked: tuple[frozenset[str], ...]  # for each turn, the domains that have a booking


def dialogue_id(name: str) -> str:
    return name.lower().removesuffix(".json")


def read_part(path: Path) -> dict[str, HumanDialogue]:
    raw = read_zipped_json(path, path.stem, "multiwoz")
    with fixed_shape(path, FETCH):
        return {dialogue_id(name): _dialogue(dialogue_id(name), dialogue) for name, dialogue in raw.items()}


def _dialogue(name: str, raw: Mapping[str, Any]) -> HumanDialogue:
    users = raw["log"][0::2]
    systems = raw["log"][1::2]
    if not systems:
        raise ValueError(f"the dialogue {name!r} has no system turn")
    states = [_state(system["metadata"]) for system in systems]
    replies = (delexicalize(system["text"], system.get("span_info", ())) for system in systems)
    turns = tuple(
        Turn(user=str(user["text"]), response=reply, state=state, domains=domains)
        for user, reply, state, domains in zip(users, replies, states, active_domains(states), strict=False)
    )
    goal = {d: _goal(raw["goal"][d]) for d in raw["goal"] if d in DOMAINS and raw["goal"][d]}
    parts = (system["metadata"].items() for system in systems)
    booked = tuple(frozenset(domain for domain, part in items if part["book"]["booked"]) for items in parts)
    rollout = Rollout(dialogue_id=name, rollout_id=HUMAN, source=HUMAN, goal=goal, turns=turns)
    return HumanDialogue(replace(rollout, is_reference=True), booked)


def _goal(raw: Mapping[str, Any]) -> dict[str, Any]:
    goal: dict[str, Any] = {"info": normalize_slots(raw.get("info", {}))}
    if raw.get("reqt"):
        goal["reqt"] = list(map(str, raw["reqt"]))
    if raw.get("book"):
        goal["book"] = {slot: value for slot, value in raw["book"].items() if "invalid" not in slot}
    return goal


def _state(metadata: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    state = {}
    for domain, part in metadata.items():
        slots = normalize_slots({k: v for k, v in (part["semi"] | part["book"]).items() if k != "booked"})
        if filled := {slot: value for slot, value in slots.items() if value not in NO_VALUE}:
            state[domain] = filled
    return state
