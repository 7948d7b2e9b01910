"""The folder that `rewardlab download multiwoz` writes, for `load_corpus`."""

from pathlib import Path

from rewardlab.data.corpus import Corpus
from rewardlab.data.formats.readers import Choice, Format
from rewardlab.data.multiwoz import rollouts


def load(path: Path, choice: Choice) -> Corpus | None:
    if rollouts.is_root(path):
        return rollouts.load(path, tasks=choice.tasks)
    if path.parent.name == "predictions" and rollouts.is_root(path.parent.parent):
        return rollouts.load(path.parent.parent, predictions=[path], tasks=choice.tasks)
    return None


FORMAT = Format(load=load)
