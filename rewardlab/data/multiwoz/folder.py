"""The folder that `rewardlab download multiwoz` writes, for `load_corpus`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardlab.data.corpus import Corpus
from rewardlab.data.multiwoz import rollouts


def load(path: Path, options: Mapping[str, Any]) -> Corpus | None:
    if rollouts.is_root(path):
        return rollouts.load(path, tasks=options["tasks"])
    if path.parent.name == "predictions" and rollouts.is_root(path.parent.parent):
        return rollouts.load(path.parent.parent, predictions=[path], tasks=options["tasks"])
    return None
