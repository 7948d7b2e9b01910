"""The files of CASPI and Fantastic Rewards: its corpus and its reports of rollouts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewardlab.data import Corpus, Notes, Rollout, Turn, grouped
from rewardlab.data.formats.files import read_records
from rewardlab.data.formats.readers import Choice, Format
from rewardlab.data.formats.records import Record, as_number, as_structure, as_text
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.data.origin import Origin
from rewardlab.errors import InputError, fixed_shape, listing
from rewardlab.files.reading import parse_json, read_json

_REPORT = re.compile(r"reward_report_(\d+)_(soft|hard)_(.+)\.csv")
_DAMD_SHAPE = 'Expected {id: {"goal": ..., "log": [turn]}} as DAMD\'s preprocessing writes it.'
_METRICS = ("success", "match", "bleu")
_HUMAN_METRICS = {"success": 1.0, "match": 1.0, "bleu": 100.0}  # the published S = 4
_STATE_SLOTS = frozenset(
    "area arrive day department departure destination food internet leave name parking people "
    "pricerange stars stay time type".split()
)


def load(path: Path, choice: Choice) -> Corpus | None:
    """Every human dialogue, and the rollouts of all folds of one K and one metric."""
    named = _REPORT.fullmatch(path.name)
    if not (named or path.is_dir() or path.match("data_for_damd*.json")):
        return None
    folder = path if path.is_dir() else path.parent
    notes = Notes()
    k, metric = (int(named[1]), named[2]) if named else (choice.k, choice.metric)
    reports, origin = _choose_reports(folder, k, metric)
    files = [folder / f"data_for_damd_reward_{origin.k}.json", folder / "data_for_damd.json"]
    files = [file for file in dict.fromkeys([*files, path]) if file.is_file() and file.suffix == ".json"]
    if not files:
        raise InputError(f"{folder} has no data_for_damd.json. Put it beside the reward reports.")
    humans = {rollout.dialogue_id: rollout for file in files for rollout in _human_rollouts(file)}

    rollouts = list(humans.values())
    epochs: Counter[str] = Counter()
    for report in reports:
        for record in read_records(report, {"dial_id", "rollout", *_METRICS}.__contains__, Notes()):
            if missing := {"dial_id", "rollout", *_METRICS} - record.values.keys():
                raise InputError(f"{record.place} lacks the columns {listing(sorted(missing))}. Add them.")
            name = record.values["dial_id"]
            if name not in humans:
                notes.add("Rollouts left out, whose dialogue data_for_damd.json lacks", name)
            elif rollout := _policy_rollout(record, humans[name], f"epoch-{epochs[name]}", notes):
                rollouts.append(rollout)
            epochs[name] += 1
    for name in humans.keys() - epochs.keys():
        notes.add("Dialogues with no rollout but the human one", name)
    notes.add("Human rollouts taken as perfect, since the files hold no metrics for them", folder)
    return Corpus.from_rollouts(rollouts, notes=notes, origin=origin)


def _choose_reports(folder: Path, k: int | None, metric: str | None) -> tuple[list[Path], Origin]:
    matches = filter(None, (_REPORT.fullmatch(file.name) for file in sorted(folder.iterdir())))
    sets = grouped(((int(named[1]), named[2]), folder / named[0]) for named in matches)
    if not sets:
        return [], Origin(format="caspi", k=k if metric else None, metric=metric if k else None)
    fitting = [key for key in sets if k in (None, key[0]) and metric in (None, key[1])]
    if len(fitting) != 1:
        choices = "; ".join(f"caspi_k={folds}, caspi_metric={kind!r}" for folds, kind in sets)
        raise InputError(f"{folder} holds these sets of reward reports. Choose one: {choices}.")
    [(k, metric)] = fitting
    return sets[k, metric], Origin(format="caspi", k=k, metric=metric)


def _human_rollouts(file: Path) -> Iterator[Rollout]:
    dialogues = read_json(file)
    if not isinstance(dialogues, dict):
        raise InputError(f"{file} must be an object of dialogues by id, as DAMD's preprocessing writes it.")
    for name, dialogue in dialogues.items():
        with fixed_shape(f"{file}, dialogue {name}", _DAMD_SHAPE):
            turns = tuple(
                Turn(
                    user=as_text(turn["user"]),
                    response=as_text(turn["resp"]),
                    act=as_text(turn["sys_act"]),
                    state=_state(turn["constraint"]),
                    domains=tuple(PLACEHOLDER.findall(turn["turn_domain"])),
                    number=None if int(turn["turn_num"]) == index else int(turn["turn_num"]),
                )
                for index, turn in enumerate(sorted(dialogue["log"], key=lambda t: int(t["turn_num"])))
            )
            goal = as_structure(dialogue["goal"])
        rollout = Rollout(dialogue_id=name, rollout_id="human", source="human", goal=goal, turns=turns)
        yield replace(rollout, is_reference=True, metrics=_HUMAN_METRICS)


def _policy_rollout(record: Record, human: Rollout, epoch: str, notes: Notes) -> Rollout | None:
    place, values = record
    cell = parse_json(values["rollout"], f"{place}, in the rollout cell")
    if not isinstance(cell, dict) or not all(
        key.isdigit() and isinstance(said, dict) and "resp_gen" in said for key, said in cell.items()
    ):
        raise InputError(f'{place}: the rollout cell must be {{"0": {{"resp_gen": ...}}, ...}}.')
    turns: list[Turn] = []
    for number, turn in zip(human.turn_numbers, human.turns, strict=True):
        if (said := cell.pop(str(number), None)) is None:
            notes.add("Turns that a rollout lacks; the others keep their numbers", f"{place}, turn {number}")
            continue
        state = _state(as_text(said["bspn_gen"])) if "bspn_gen" in said else turn.state
        words: dict[str, Any] = {"text": as_text(said["resp_gen"]), "act": as_text(said.get("aspn_gen"))}
        turns.append(replace(turn.believing(state), **words, number=None if number == len(turns) else number))
    # What remains should be the empty surplus turn that the published writer adds.
    if any(said["resp_gen"] for said in cell.values()):
        notes.add("Turns left out, which the dialogue does not have", place)
    if not turns:
        return None
    numbers = {name: as_number(values[name], name, place) for name in _METRICS}
    metrics = {name: number for name, number in numbers.items() if number is not None}
    attempt = replace(human, rollout_id=epoch, source=epoch, is_reference=False)
    return replace(attempt, turns=tuple(turns), metrics=metrics)


def _state(span: str) -> Mapping[str, Mapping[str, str]]:
    """`[hotel] area north stars 4` as {"hotel": {"area": "north", "stars": "4"}}."""
    state: dict[str, dict[str, list[str]]] = {}
    slots: dict[str, list[str]] = {}
    value: list[str] = []
    for word in span.split():
        if domain := PLACEHOLDER.fullmatch(word):
            slots = state.setdefault(domain[1], {})
            value = []
        elif word in _STATE_SLOTS and word not in slots:
            value = slots[word] = []
        else:
            value.append(word)
    return {name: {slot: " ".join(words) for slot, words in part.items()} for name, part in state.items()}


FORMAT = Format(load=load)
