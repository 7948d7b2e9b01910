"""Advantages: each turn's return against those of the task's other rollouts.

A kept outcome is redistributed first (RUDDER): rₜ = Vₜ − Vₜ₋₁, where Vₜ = E[outcome | the turns up to t].
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from rewardlab.data import Floats, Key, Rollout, Scores, discounted_returns, label_of
from rewardlab.data.returns import check_shares, leave_one_out
from rewardlab.data.scores import with_returns
from rewardlab.data.tasks import hashed_fraction
from rewardlab.errors import InputError, listing
from rewardlab.evaluation.calibration import fit_logistic

RewardsOf = Callable[[Rollout], Floats]

PREFIX_COLUMNS = 3
_FOLDS = 4
_MAX_ROLLOUTS = 3000  # that the calibration is fitted on


def advantages(
    scores: Scores, *, gamma: float = 1.0, keep_outcome: bool | None = None, lam: float = 1.0
) -> pd.DataFrame:
    """Each turn's return, less the mean return of the task's other rollouts at that turn (leave-one-out).

    A task's only attempt is compared with the other tasks' rollouts. A reference is in nobody's baseline.

    Args:
        scores: The rewards.
        gamma: The discount.
        keep_outcome: Whether the scorer only moves credit, so that a rollout's rewards add up to its outcome.
            By default a `RewardModel` does, where outcomes are known. True needs every outcome.
        lam: GAE's λ. At `lam` = `gamma` = 1 the gradient is the outcome's own; lower trusts the model more.

    Returns:
        `scores.turns` with `discounted_return` and `advantage`. Credentials are masked.

    Example:
        >>> scores = rl.score(lambda r: len(r.turns), rl.demo_corpus(dialogues=4), label="success")
        >>> table = rl.advantages(scores, keep_outcome=True)
        >>> totals = table.groupby(["dialogue_id", "rollout_id"])["reward"].sum()
        >>> sorted(set(totals.round(6).abs()))
        [0.0, 1.0]
    """
    check_shares(gamma=gamma, lam=lam)
    moved = redistribution(scores, keep_outcome)
    paid = paying(scores, moved)
    gains = _against_others(paid, moved, gamma * lam if moved else gamma)
    return with_returns(paid, gamma).assign(advantage=np.concatenate([[], *gains]))


def _against_others(scores: Scores, moved: RewardsOf | None, gamma: float) -> list[Floats]:
    """Against the other samples of the rollout's task, or if it has none, those of every task."""

    def counts(rollout: Rollout) -> bool:
        """A guessed outcome is in nobody's baseline."""
        return not (rollout.is_reference or (moved and np.isnan(label_of(rollout, scores.label))))

    def compared(paid: Scores, group: Sequence[Rollout]) -> dict[Key, Floats]:
        is_sample = list(map(counts, group))
        gains = leave_one_out([discounted_returns(paid[r.key], gamma) for r in group], is_sample)
        samples = sum(is_sample)
        return {r.key: gain for r, gain in zip(group, gains, strict=True) if samples > counts(r)}

    by_key: dict[Key, Floats] = {}
    for attempts in scores.corpus.by_task.values():
        by_key |= compared(scores, attempts)
    if len(by_key) < len(scores.rewards):
        whole = paying(scores.selected_from, moved) if scores.selected_from else scores
        by_key = compared(whole, whole.corpus.rollouts) | by_key
    if any(r.key not in by_key and not r.is_reference for r in scores.corpus.rollouts):
        raise InputError("An advantage needs other rollouts to compare with. Score at least two.")
    return [by_key.get(rollout.key, rewards * np.nan) for rollout, rewards in scores.items()]


def redistribution(scores: Scores, keep_outcome: bool | None) -> RewardsOf | None:
    """For these rollouts, and those that they were selected from: rewards that add up to the outcome.

    None if the learned rewards are to be used as they are. The value is the model's predictor of passing,
    read after each turn, or for other scorers their rewards so far. It is calibrated on the other tasks of
    these scores, since it belongs to the policy that made them. The last value is the outcome itself.
    """
    # A function or classifier from elsewhere may be the very thing that its user wants to maximize.
    if not (scores.training.model_id if keep_outcome is None else keep_outcome):
        return None
    whole = scores.whole
    samples = [r for r in whole.corpus.rollouts if not (r.is_reference or np.isnan(label_of(r, whole.label)))]
    if not (samples or keep_outcome):
        return None
    _check(scores, keep_outcome)

    def fold(rollout: Rollout) -> int:
        return int(_FOLDS * hashed_fraction(f"values:{whole.corpus.copies[rollout.dialogue_id]}", 0))

    def rows_of(rollout: Rollout) -> Floats:
        increments = whole.evidence.get(rollout.key, whole[rollout.key])
        # A model that trained on this rollout knows its outcome, which would bias its advantages.
        is_graded = not np.isnan(label_of(rollout, whole.label))
        is_known = is_graded and whole.part_of(rollout.dialogue_id) != "test"
        return prefixes(0 * increments if is_known else increments)

    @cache
    def value_without(part: int) -> Callable[[Floats], Floats]:
        others = [r for r in samples[:: len(samples) // _MAX_ROLLOUTS + 1] if fold(r) != part]
        return fit_value([rows_of(r)[:-1] for r in others], [label_of(r, whole.label) for r in others])

    def rewards_of(rollout: Rollout) -> Floats:
        values = value_without(fold(rollout))(rows_of(rollout))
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
        remark = f"These rollouts have no outcome, so the model's estimate stands in: {listing(unknown, 3)}."
        warnings.warn(remark, stacklevel=4)
    if any(scores.part_of(name) != "test" for name in scores.corpus.ids):
        warnings.warn(
            "The model was trained on some of these tasks, so their advantages use the outcome alone. "
            "To move credit there too, train with folds.",
            stacklevel=4,
        )


def prefixes(increments: Floats) -> Floats:
    """A row before each turn, and one after the last: the sum so far, the worst turn, and the index."""
    earlier = np.append(0, increments)
    return np.column_stack([earlier.cumsum(), np.minimum.accumulate(earlier), np.arange(len(earlier))])


def fit_value(rollouts: Sequence[Floats], outcomes: Sequence[float | Floats]) -> Callable[[Floats], Floats]:
    """From those rows to the expected outcome, within the range of the outcomes."""
    of_rollouts = (np.full(len(rows), outcome) for rows, outcome in zip(rollouts, outcomes, strict=True))
    targets = np.concatenate([[], *of_rollouts])
    if not len(targets) or not np.ptp(targets):
        return lambda rows: np.full(len(rows), targets[0] if len(targets) else 0.0)
    low, span = targets.min(), np.ptp(targets)
    weight = len(rollouts) / len(targets)  # a rollout's turns share one outcome, so they count as one example
    logistic = fit_logistic(np.concatenate(rollouts), (targets - low) / span, weight=weight)
    return lambda rows: low + span * logistic(rows)


def paying(scores: Scores, moved: RewardsOf | None) -> Scores:
    return replace(scores, rewards=list(map(moved, scores.corpus.rollouts))) if moved else scores
