"""A system's predictions file, joined to the dialogues that it answers."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import read_json
from rewardlab.data.multiwoz.dialogues import HumanDialogue, dialogue_id
from rewardlab.data.multiwoz.states import active_domains, normalize_slots
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, listing

Predictions = dict[str, list[dict[str, Any]]]
_SHAPE = '{"mul0003": [{"response": "...", "state": {domain: {slot: value}}}, ...], ...}'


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
