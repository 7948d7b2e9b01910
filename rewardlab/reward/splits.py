"""Which tasks each member of a model trains on, validates on, and never sees."""

import math
from typing import NamedTuple

from rewardlab.data import Corpus, Dialogue, Weights, label_of
from rewardlab.data.tasks import hashed_fraction
from rewardlab.errors import NothingToLearn

DEFAULT_FOLDS = 3
VALID_SHARE = 0.2  # of the training tasks, when no others are given


class Split(NamedTuple):
    train: Corpus
    valid: Corpus
    held_out: Corpus

    @property
    def seen(self) -> Corpus:
        return Corpus(self.train.dialogues + self.valid.dialogues, origin=self.train.origin)


def learnable(corpus: Corpus, weights: Weights, within_tasks: bool) -> list[Dialogue]:
    """The tasks that teach anything, with their labelled rollouts only. Ranking needs two labels."""
    dialogues = []
    for task, attempts in corpus.by_task.items():
        labelled = tuple(r for r in attempts if not math.isnan(label_of(r, weights)))
        if len({label_of(rollout, weights) for rollout in labelled}) > within_tasks:
            dialogues.append(Dialogue(task, labelled))
    return dialogues


def splits_of(
    pool: Corpus, valid: Corpus, folds: int | None, weights: Weights, within_tasks: bool
) -> list[Split]:
    """One split, or one for each fold. They are the same for every seed. `pool` includes `valid`."""
    tasks = pool.grouping.of

    def part(names: set[str]) -> Corpus:
        return pool.select(name for name in pool.ids if tasks[name] in names)

    if len(valid) and not folds:
        given = set(valid.ids)
        parts = {"train": pool.select(name for name in pool.ids if name not in given), "valid": valid}
        for name, corpus in parts.items():
            if not learnable(corpus, weights, within_tasks):
                raise NothingToLearn(
                    f"Nothing to rank in the {name} part: no task there has rollouts with different "
                    "labels. Make it larger, or cross-validate with folds=5."
                )
        return [Split(parts["train"], valid, Corpus(()))]
    useful = {tasks[dialogue.id] for dialogue in learnable(pool, weights, within_tasks)}
    # Tasks with something to rank come first, so that every fold gets its share of them.
    order = sorted(set(tasks.values()), key=lambda task: (task not in useful, hashed_fraction(task, 0)))
    splits = []
    for fold in range(folds or 1):
        held = set(order[fold::folds]) if folds else set()
        usable = sorted(useful - held, key=lambda task: hashed_fraction(f"valid:{task}", fold))
        if len(usable) < 2 or len(order) < (folds or 1):
            raise NothingToLearn(
                f"Too little to rank: {len(useful)} of {len(order)} tasks have rollouts with different "
                "labels. Training needs 2, cross-validation 4 and one for each fold. Add more."
            )
        chosen = set(usable[: math.ceil(VALID_SHARE * len(usable))])
        splits.append(Split(part(set(order) - held - chosen), part(chosen), part(held)))
    return splits


def default_folds(pool: Corpus, weights: Weights, within_tasks: bool) -> int | None:
    """For cross-fitting. With too few tasks for that, there is one fit."""
    useful = {pool.grouping.of[dialogue.id] for dialogue in learnable(pool, weights, within_tasks)}
    return DEFAULT_FOLDS if len(useful) > DEFAULT_FOLDS else None
