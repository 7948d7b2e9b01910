"""Moving credit between turns without changing the goal: the outcome's value after each turn."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from rewardlab.core.corpus import Rollout, hashed_fraction
from rewardlab.core.labels import label_of
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, listing

EVIDENCE = 7  # the columns of `evidence`
_FOLDS = 4
_MAX_TASKS = 500  # that the calibration is fitted on


def outcome_values(scores: Scores) -> list[Floats]:
    """For each rollout, the expected outcome before its first turn and after each. The last is the outcome.

    Nothing in a value depends on a later turn, or on the rollout's own outcome: it comes from the rewards
    so far and from the task's other attempts, by a calibration that was fitted on other tasks.
    """
    whole, tasks = scores.selected_from or scores, scores.corpus.tasks
    if unknown := [r.key for r in scores.corpus.rollouts if np.isnan(label_of(r, scores.label))]:
        raise InputError(
            f"keep_outcome needs every rollout's outcome, and these have none: {listing(unknown, 3)}. "
            "Leave them out, or pass keep_outcome=False."
        )
    if any(scores.part_of(name) != "test" for name in scores.corpus.ids):
        warnings.warn(
            "The model was trained on some of these tasks. If it saw these very rollouts, it knows their "
            "outcomes, and the advantages are biased. Score new rollouts, or train with folds.",
            stacklevel=3,
        )

    def fold(task: str) -> int:
        return int(_FOLDS * hashed_fraction(f"values:{task}", 0))

    sample = [
        (fold(whole.corpus.tasks[dialogue.id]), rows, label_of(rollout, scores.label))
        for dialogue in whole.corpus.dialogues[:_MAX_TASKS]
        for rollout, rows in zip(dialogue.rollouts, _evidence(whole, dialogue.rollouts), strict=True)
        if not rollout.is_reference and not np.isnan(label_of(rollout, scores.label))
    ]
    calibrations = [calibration([row[1:] for row in sample if row[0] != part]) for part in range(_FOLDS)]
    return [
        np.append(
            calibrations[fold(whole.corpus.tasks.get(dialogue.id, tasks[dialogue.id]))](rows),
            label_of(rollout, scores.label),
        )
        for dialogue in scores.corpus
        for rollout, rows in zip(dialogue.rollouts, _evidence(scores, dialogue.rollouts), strict=True)
    ]


def _evidence(scores: Scores, group: Sequence[Rollout]) -> list[Floats]:
    outcomes = [np.nan if rollout.is_reference else label_of(rollout, scores.label) for rollout in group]
    return evidence([scores[rollout.key] for rollout in group], np.array(outcomes))


def evidence(rewards: Sequence[Floats], outcomes: Floats) -> list[Floats]:
    """For each rollout of a task, a row of what is known before each turn. Column 0: the others' outcome."""
    lengths, is_sample = list(map(len, rewards)), ~np.isnan(outcomes)
    longest = max(lengths)
    so_far = np.array([np.cumsum(np.pad(own, (1, longest - len(own)))) for own in rewards])
    known = np.column_stack([np.nan_to_num(outcomes), lengths, so_far])
    total, found = known[is_sample].sum(0), []
    for i, turn in enumerate(map(np.arange, lengths)):
        count = is_sample.sum() - is_sample[i]
        outcome, length, *theirs = (total - is_sample[i] * known[i]) / max(count, 1)
        lead = so_far[i, turn] - np.array(theirs)[turn]
        worst = np.minimum.accumulate(np.diff(lead, prepend=0))
        columns = outcome, count > 0, so_far[i, turn], lead, worst, turn, np.maximum(length - turn, 0)
        found.append(np.column_stack(np.broadcast_arrays(*columns)).astype(float))
    return found


def calibration(sample: Sequence[tuple[Floats, float | Floats]]) -> Callable[[Floats], Floats]:
    """A logistic regression from those rows to the outcome, within the range of the outcomes."""
    y = np.concatenate([[], *(np.full(len(rows), outcome) for rows, outcome in sample)])
    if not len(y) or not np.ptp(y):
        return lambda rows: rows[:, 0]
    x = np.concatenate([rows for rows, _ in sample])
    low, span, centre, spread = y.min(), np.ptp(y), x.mean(0), x.std(0) + 1e-9

    def design(rows: Floats) -> Floats:
        return np.column_stack([np.ones(len(rows)), np.clip((rows - centre) / spread, -10, 10)])

    x, weights = design(x), np.zeros(x.shape[1] + 1)
    ridge = np.eye(len(weights)) * len(x) / len(sample)  # a rollout's turns share one outcome
    for _ in range(8):  # Newton's method
        p = expit(x @ weights)
        gradient = x.T @ (p - (y - low) / span) + ridge @ weights
        weights -= np.linalg.solve((x.T * p * (1 - p)) @ x + ridge, gradient)
    return lambda rows: low + span * expit(design(rows) @ weights)
