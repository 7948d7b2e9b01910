"""K-fold rollouts as the `reward_report` files that CASPI's and Fantastic Rewards' scripts read."""

import json
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike
from rewardlab.data.files.writing import write
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, unknown

_METRICS = ("soft", "hard")


def report_metrics(metric: str, known: Collection[str]) -> list[str]:
    """Our names for the success and match of a "soft" or "hard" report."""
    if metric not in _METRICS:
        raise unknown("CASPI metric", metric, _METRICS)
    names = [f"soft_{name}" if metric == "soft" else name for name in ("success", "match")]
    if missing := [name for name in names if name not in known]:
        raise InputError(f"CASPI's {metric} reports need the metric {missing[0]}, which this task lacks.")
    return names


def write_reports(rollouts: Corpus, folds: list[list[Rollout]], metric: str, folder: PathLike) -> None:
    """A file for each fold, with a row for each dialogue and epoch. These policies have no acts to write."""
    names = report_metrics(metric, rollouts.metrics)
    for fold, held in enumerate(folds):
        rows = [
            (rollout.dialogue_id, *map(rollout.metrics.get, (*names, "bleu")), _cell(rollout, human))
            for human in held
            for rollout in rollouts[human.dialogue_id].rollouts
            if not rollout.is_reference
        ]
        table = pd.DataFrame(rows, columns=["dial_id", "success", "match", "bleu", "rollout"])
        write(Path(folder, f"reward_report_{len(folds)}_{metric}_{fold}_dp.csv"), table.to_csv)


def _cell(rollout: Rollout, human: Rollout) -> str:
    turns = {
        number: {"resp": theirs.response, "resp_gen": ours.response, "aspn": theirs.act, "aspn_gen": ""}
        for number, ours, theirs in zip(human.turn_numbers, rollout.turns, human.turns, strict=True)
    }
    # The published writer starts with an empty surplus turn.
    return json.dumps({max(turns) + 1: dict.fromkeys(turns[min(turns)], "")} | turns)
