"""DailyDialog (Li et al., 2017), as ConvLab-3 ships it."""

from pathlib import Path
from typing import Any

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import read_zipped_json
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.errors import fixed_shape

_PARTS = ("test", "validation", "train")  # a dialogue stays in the first of these that has it
_VALENCE = {"happiness": 1.0, "anger": 0.0, "disgust": 0.0, "fear": 0.0, "sadness": 0.0}


def load_dailydialog(archive: Path) -> tuple[list[Corpus], dict[str, float]]:
    """The training, validation and test dialogues, and the valence of each training utterance.

    That is 1 for happiness, 0 for a bad emotion, and a half for surprise or none.
    """
    dialogues = read_zipped_json(archive, "data/dialogues.json", "dailydialog")
    with fixed_shape(archive, "Fetch it with `rewardlab download dailydialog`."):
        return _parts(dialogues)


def _parts(dialogues: list[dict[str, Any]]) -> tuple[list[Corpus], dict[str, float]]:
    notes = Notes()
    seen = dict[tuple[str, ...], str]()
    valences = dict[str, float]()
    parts: dict[str, list[Rollout]] = {part: [] for part in _PARTS}
    for dialogue in sorted(dialogues, key=lambda dialogue: _PARTS.index(dialogue["data_split"])):
        part = dialogue["data_split"]
        name = str(dialogue["original_id"])
        said = [turn["utterance"] for turn in dialogue["turns"]]
        if seen.setdefault(tuple(" ".join(text.lower().split()) for text in said), part) != part:
            notes.add("Dialogues left out, which a later part also has", name)
            continue
        if part == "train":
            valences |= {turn["utterance"]: _VALENCE.get(turn["emotion"], 0.5) for turn in dialogue["turns"]}
        pairs = zip(said[::2], said[1::2], strict=False)
        turns = tuple(Turn(user=user, response=reply) for user, reply in pairs)
        closing = said[-1] if len(said) % 2 else ""
        parts[part].append(Rollout(dialogue_id=name, rollout_id="human", turns=turns, closing=closing))
    return [Corpus.from_rollouts(parts[part], notes=notes) for part in reversed(_PARTS)], valences
