"""From a MultiWOZ folder to evaluated rollouts."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike
from rewardlab.data.formats.readers import Choice, Format
from rewardlab.data.groups import drawn_tasks
from rewardlab.data.memory import without_collecting
from rewardlab.data.multiwoz.dialogues import (
    PART_FILES,
    HumanDialogue,
    read_part,
    read_predictions,
    system_rollouts,
)
from rewardlab.data.multiwoz.evaluator import Database, may_count, task_metrics
from rewardlab.data.multiwoz.text import bleu
from rewardlab.data.notes import Notes
from rewardlab.data.origin import Origin
from rewardlab.data.pivotal import with_pivotal
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, unknown
from rewardlab.progress import progress_bar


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
        A row for each dialogue: dialogue_id, match, success, bleu. The corpus BLEU, which papers report, is
        in `attrs["bleu"]`.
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
