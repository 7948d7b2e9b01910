"""Advantages: each turn's return against those of the task's other rollouts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rewardlab.data.labels import label_of
from rewardlab.data.lists import Floats
from rewardlab.data.returns import check_shares, discounted_returns, leave_one_out
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.scores import Scores, with_returns
from rewardlab.errors import InputError
from rewardlab.export.values import RewardsOf, paying, redistribution


def advantages(
    scores: Scores, *, gamma: float = 1.0, keep_outcome: bool | None = None, lam: float = 1.0
) -> pd.DataFrame:
    """Each turn's return, less the mean return of the task's other rollouts at that turn (leave-one-out).

    A task's only attempt is compared with the other tasks' rollouts. A reference is in nobody's baseline.

    Parameters
    ----------
    scores : The rewards.
    gamma : The discount.
    keep_outcome : Whether the scorer only moves credit, so that a rollout's rewards add up to its outcome.
        By default a `RewardModel` does, where outcomes are known. True needs every outcome.
    lam : GAE's λ. At `lam` = `gamma` = 1 the gradient is the outcome's own; lower trusts the model more.

    Returns
    -------
    `scores.turns` with `discounted_return` and `advantage`. Its credentials are masked, as in every table.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: len(rollout.turns), rl.demo_corpus(dialogues=4), label="success")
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
