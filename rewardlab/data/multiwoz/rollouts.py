"""From a MultiWOZ 2.1 folder, as ConvLab-3 ships it, and from systems' predictions, to evaluated rollouts."""

import re
import warnings
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.data import Corpus, Notes, Rollout, Turn
from rewardlab.data.formats.readers import Choice, Format
from rewardlab.data.labels import with_pivotal
from rewardlab.data.memory import without_collecting
from rewardlab.data.multiwoz.evaluator import FETCH, Database, bleu, may_count, task_metrics
from rewardlab.data.multiwoz.slots import DOMAINS, NO_VALUE, active_domains, normalize_slots, slot_kind
from rewardlab.data.origin import Origin
from rewardlab.data.tasks import drawn_tasks
from rewardlab.errors import InputError, fixed_shape, listing, unknown
from rewardlab.files.reading import PathLike, read_json, read_zipped_json
from rewardlab.progress import progress_bar

HUMAN = "human"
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


_CLITIC = re.compile(r" (n't|'s|'re|'m|'ll|'ve|'d)\b")


def delexicalize(text: str, spans: Sequence[Sequence[Any]]) -> str:
    """Replace the annotated spans, `[act, slot, value, first word, last word]`, by placeholders."""
    words = text.split()
    pieces = []
    done = 0
    for _, slot, value, first, last in sorted(spans, key=lambda span: span[3]):
        if first >= done and last >= first and value != "dontcare":
            pieces += [*words[done:first], f"[{slot_kind(slot)}]"]
            done = last + 1
    return _CLITIC.sub(r"\1", " ".join(pieces + words[done:]))


def is_root(path: Path) -> bool:
    return any((path / name).is_file() for name in PART_FILES.values())


@without_collecting()
def load(
    root: PathLike,
    *,
    predictions: Iterable[PathLike] | None = None,
    part: str = "test",
    tasks: int | None = None,
) -> Corpus:
    """Systems' rollouts and the human ones, evaluated, with their pivotal turns marked.

    Args:
        root: The folder that `rewardlab download multiwoz` makes.
        predictions: Files of predictions; by default `root/predictions/*.json`. A source is a file's stem.
        part: With no predictions, which human dialogues to give: "test", "val" or "train".
        tasks: Keep and evaluate only this many dialogues, as in `load_corpus`.

    Returns:
        A corpus with match, success, their soft forms and bleu. `docs/formats.md` has a tested example.
    """
    root = Path(root)
    if part not in PART_FILES:
        raise unknown("part", part, PART_FILES)
    if predictions is None:
        predictions = sorted(root.glob("predictions/*.json"))
    elif isinstance(predictions, str | Path):
        predictions = [predictions]
    files = {Path(path): read_predictions(Path(path)) for path in predictions}
    named = {name for file in files.values() for name in file}
    humans = _human_dialogues(root, named) if files else read_part(root / PART_FILES[part])
    kept = drawn_tasks(humans, tasks)
    database = Database(root / "db")
    notes = Notes()

    rollouts = []
    for path, file in files.items():
        rollouts += system_rollouts(path, file, humans, notes, kept)
        for name in sorted(kept - file.keys()):
            notes.add(f"Dialogues that {path.stem} lacks", name)
    rollouts += [humans[name].rollout for name in kept]
    rollouts.sort(key=lambda rollout: rollout.dialogue_id)

    def outcome(rollout: Rollout) -> float:
        return task_metrics(rollout, humans[rollout.dialogue_id].booked, database)["success"]

    evaluated = [
        with_pivotal(_with_metrics(rollout, humans[rollout.dialogue_id], database), outcome, may_count)
        for rollout in progress_bar(rollouts, desc="Evaluating", unit="rollout")
    ]
    return Corpus.from_rollouts(evaluated, notes=notes, origin=Origin(format="multiwoz"))


def evaluate(predictions: PathLike, *, root: PathLike, soft: bool = False) -> pd.DataFrame:
    """Inform (match), success and BLEU of one system.

    Args:
        predictions: Its file of predictions.
        root: The folder that `rewardlab download multiwoz` makes.
        soft: Whether to give the fractions of domains in place of 0 or 1.

    Returns:
        A row for each dialogue: dialogue_id, match, success, bleu. `attrs["bleu"]` is the corpus BLEU.
    """
    path = Path(predictions)
    root = Path(root)
    notes = Notes()
    if not path.exists() and (root / "predictions" / path).is_file():
        path = root / "predictions" / path
    file = read_predictions(path)
    humans = _human_dialogues(root, file)
    database = Database(root / "db")
    answered = system_rollouts(path, file, humans, notes, humans)
    rollouts = [_with_metrics(rollout, humans[rollout.dialogue_id], database) for rollout in answered]
    for note in notes:
        warnings.warn(note, stacklevel=2)
    names = ("soft_match", "soft_success", "bleu") if soft else ("match", "success", "bleu")
    rows = [(rollout.dialogue_id, *map(rollout.metrics.get, names)) for rollout in rollouts]
    table = pd.DataFrame(rows, columns=["dialogue_id", "match", "success", "bleu"])
    if rollouts:
        said = [reply for rollout in rollouts for reply in rollout.responses]
        meant = [reply for rollout in rollouts for reply in humans[rollout.dialogue_id].rollout.responses]
        table.attrs["bleu"] = bleu(said, meant)
    return table


def _human_dialogues(root: Path, names: Collection[str]) -> dict[str, HumanDialogue]:
    """The named dialogues, from as few of the corpus's parts as hold them."""
    if not is_root(root):
        raise InputError(
            f"{root} is not a MultiWOZ folder: it has no test.json.zip. "
            "Fetch one with `rewardlab download multiwoz`."
        )
    dialogues: dict[str, HumanDialogue] = {}
    for file in PART_FILES.values():
        if len(dialogues) < len(names) and (root / file).is_file():
            part = read_part(root / file)
            dialogues |= {name: dialogue for name, dialogue in part.items() if name in names}
    return dialogues


def _with_metrics(rollout: Rollout, human: HumanDialogue, database: Database) -> Rollout:
    score = bleu(rollout.responses, human.rollout.responses)
    return replace(rollout, metrics=task_metrics(rollout, human.booked, database) | {"bleu": score})


def _of_folder(path: Path, choice: Choice) -> Corpus | None:
    if is_root(path):
        return load(path, tasks=choice.tasks)
    if path.parent.name == "predictions" and is_root(path.parent.parent):
        return load(path.parent.parent, predictions=[path], tasks=choice.tasks)
    return None


FORMAT = Format(load=_of_folder)
