"""The human dialogues of MultiWOZ 2.1, as ConvLab-3 ships them, and a system's predictions for them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import read_json, read_zipped_json
from rewardlab.data.multiwoz.slots import DOMAINS, NO_VALUE
from rewardlab.data.multiwoz.states import active_domains, normalize_slots
from rewardlab.data.multiwoz.text import delexicalize
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.errors import InputError, fixed_shape, listing

HUMAN = "human"
FETCH = "Fetch it with `rewardlab download multiwoz`."
PART_FILES = {"test": "test.json.zip", "val": "val.json.zip", "train": "train.json.zip"}
Predictions = dict[str, list[dict[str, Any]]]
_SHAPE = '{"mul0003": [{"response": "...", "state": {domain: {slot: value}}}, ...], ...}'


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


def read_predictions(path: Path) -> Predictions:
    raw = read_json(path)
    if not isinstance(raw, dict) or not raw:
        raise InputError(f"{path} is not a predictions file. Expected {_SHAPE}.")
    for name, turns in raw.items():
        if not isinstance(turns, list):
            raise InputError(f"{path}, dialogue {name}: not a list of turns. Expected {_SHAPE}.")
        for number, turn in enumerate(turns):
            if problem := _problem(turn):
                raise InputError(f"{path}, dialogue {name}, turn {number}: {problem}.")
    predictions = {dialogue_id(name): turns for name, turns in raw.items()}
    if len(predictions) < len(raw):
        raise InputError(f"{path} holds a dialogue under two spellings of its id. Keep one.")
    return predictions


def _problem(turn: object) -> str | None:
    if not isinstance(turn, dict) or not isinstance(turn.get("response"), str):
        return 'it needs a "response" that is text'
    state = turn.get("state", {})
    if not isinstance(state, dict) or not all(isinstance(slots, dict) for slots in state.values()):
        return 'its "state" must be {domain: {slot: value}}'
    domains = turn.get("active_domains", [])
    if not isinstance(domains, list) or not all(isinstance(domain, str) for domain in domains):
        return 'its "active_domains" must be a list of names'
    return None


def system_rollouts(
    path: Path,
    predictions: Predictions,
    humans: Mapping[str, HumanDialogue],
    notes: Notes,
    kept: Container[str],
) -> list[Rollout]:
    """One rollout, as yet without metrics, for each kept dialogue that the system answered in full."""
    if not predictions.keys() & humans.keys():
        raise InputError(
            f"{path} names no dialogue of this MultiWOZ folder: {listing(predictions, 3)}. "
            "Ids look like mul0003."
        )
    all_turns = [turn for turns in predictions.values() for turn in turns]
    is_stated = {key: all(key in turn for turn in all_turns) for key in ("state", "active_domains")}
    for key, everywhere in is_stated.items():
        if not everywhere and any(key in turn for turn in all_turns):
            notes.add(f"Files whose {key!r} is ignored, because only some turns have it", path.name)

    rollouts = []
    for name, turns in predictions.items():
        if name not in humans:
            notes.add(f"Left out of {path.stem}: dialogues that MultiWOZ lacks", name)
            continue
        if name not in kept:
            continue
        human = humans[name].rollout
        if len(turns) != len(human.turns):
            # A list does not say which turn is missing, and a guess would shift the others.
            counts = f"{name} has {len(turns)} for {len(human.turns)}"
            notes.add(f"Left out of {path.stem}: dialogues whose turns cannot be aligned", counts)
            continue
        states: list[Any] = [turn.state for turn in human.turns]
        if is_stated["state"]:
            states = [{d: normalize_slots(s) for d, s in turn["state"].items()} for turn in turns]
        domains = active_domains(states)
        if is_stated["active_domains"]:
            domains = [tuple(turn["active_domains"]) for turn in turns]
        joined = tuple(
            replace(theirs.believing(state), text=turn["response"], domains=active)
            for theirs, turn, state, active in zip(human.turns, turns, states, domains, strict=True)
        )
        attempt = replace(human, rollout_id=path.stem, source=path.stem, is_reference=False)
        rollouts.append(replace(attempt, turns=joined))
    return rollouts
