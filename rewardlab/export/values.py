"""Moving credit between turns without changing the goal: the outcome's value after each turn."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.special import expit

from rewardlab.core.corpus import Rollout, hashed_fraction
from rewardlab.core.labels import label_of
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, listing

RewardsOf = Callable[[Rollout], Floats]

EVIDENCE = 3  # the columns of `evidence`
_FOLDS = 4
_MAX_ROLLOUTS = 3000  # that the calibration is fitted on


def redistribution(scores: Scores, keep_outcome: bool | None) -> RewardsOf | None:
    """For these rollouts, and those that they were selected from: rewards that add up to the outcome.

    None if the learned rewards are to be used as they are. A turn earns its change to the expected outcome.
    That comes from the learned rewards so far, by a calibration that was fitted on other tasks, so it
    depends on no later turn. The last value is the outcome itself, if it is known.
    """
    # A function or classifier from elsewhere may be the very thing that its user wants to maximize.
    if not (scores.training.model_id if keep_outcome is None else keep_outcome):
        return None
    whole = scores.selected_from or scores
    samples = [r for r in whole.corpus.rollouts if not (r.is_reference or np.isnan(label_of(r, whole.label)))]
    if not (samples or keep_outcome):
        return None
    _check(scores, keep_outcome)

    def fold(rollout: Rollout) -> int:
        return int(_FOLDS * hashed_fraction(f"values:{whole.corpus.tasks[rollout.dialogue_id]}", 0))

    known = [
        (fold(r), evidence(whole[r.key])[:-1], label_of(r, whole.label))
        for r in samples[:: len(samples) // _MAX_ROLLOUTS + 1]
    ]
    calibrated = cache(lambda part: calibration([row[1:] for row in known if row[0] != part]))

    def rewards_of(rollout: Rollout) -> Floats:
        values = calibrated(fold(rollout))(evidence(whole[rollout.key]))
        if not np.isnan(outcome := label_of(rollout, whole.label)):
            values[-1] = outcome
        return np.diff(values[1:], prepend=0)

    return rewards_of


def _check(scores: Scores, needs_every_outcome: bool | None) -> None:
    if unknown := [r.key for r in scores.corpus.rollouts if np.isnan(label_of(r, scores.label))]:
        if needs_every_outcome:
            raise InputError(
                f"keep_outcome needs every rollout's outcome, and these have none: {listing(unknown, 3)}. "
                "Leave them out, or pass keep_outcome=False."
            )
        warnings.warn(
            f"These rollouts have no outcome, so the model's estimate stands in: {listing(unknown, 3)}.",
            stacklevel=4,
        )
    if any(scores.part_of(name) != "test" for name in scores.corpus.ids):
        warnings.warn(
            "The model was trained on some of these tasks. If it saw these very rollouts, it knows their "
            "outcomes, and the advantages are biased. Score new rollouts, or train with folds.",
            stacklevel=4,
        )


def evidence(rewards: Floats) -> Floats:
    """A row before each turn, and one after the last: the sum so far, the worst reward, and the turn."""
    earlier = np.append(0, rewards)
    return np.column_stack([earlier.cumsum(), np.minimum.accumulate(earlier), np.arange(len(earlier))])


def calibration(sample: Sequence[tuple[Floats, float | Floats]]) -> Callable[[Floats], Floats]:
    """A logistic regression from those rows to the outcome, within the range of the outcomes."""
    y = np.concatenate([[], *(np.full(len(rows), outcome) for rows, outcome in sample)])
    if not len(y) or not np.ptp(y):
        return lambda rows: np.full(len(rows), y[0] if len(y) else 0.0)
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
