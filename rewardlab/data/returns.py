"""Discounting and advantages, as pure functions.

Index t is a turn: rewards[t] is earned by turn t's response, and returns[t] includes it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rewardlab.data.lists import Floats
from rewardlab.errors import InputError


def check_shares(**shares: object) -> None:
    for name, value in shares.items():
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")


def discounted_returns(rewards: ArrayLike, gamma: float) -> Floats:
    """Gₜ = rₜ + γ Gₜ₊₁ for one rollout. γ = 0 gives the rewards, and γ = 1 their suffix sums."""
    check_shares(gamma=gamma)
    returns = np.asarray(rewards, dtype=np.float64).tolist()
    for turn in reversed(range(len(returns) - 1)):
        returns[turn] += gamma * returns[turn + 1]
    return np.array(returns, dtype=np.float64)


def leave_one_out(returns: Sequence[Floats], counted: Sequence[bool] | None = None) -> list[Floats]:
    """Each return less the mean return of the group's *other* rollouts at the same turn.

    A rollout that has ended counts as 0, which is its true return from there on. The baseline
    depends on nothing that the rollout itself did, its length included, so the policy gradient
    stays unbiased. One that is not `counted` is in nobody's baseline. With no other, the baseline is 0.
    """
    pairs = list(zip(returns, counted or [True] * len(returns), strict=True))
    total = np.zeros(max(map(len, returns), default=0))
    count = sum(share for _, share in pairs)
    for of_rollout, share in pairs:
        total[: len(of_rollout)] += share * of_rollout
    others = (total[: len(own)] - share * own for own, share in pairs)
    return [own - rest / max(count - share, 1) for (own, share), rest in zip(pairs, others, strict=True)]


def positive_returns(returns: Floats) -> Floats:
    """Returns that can weigh a likelihood. A negative weight would let that loss fall without bound.

    Signed returns are standardized and put through a sigmoid, which is the published reward's range.
    """
    if returns.min(initial=0) < 0:
        returns = (1 + np.tanh((returns - returns.mean()) / (2 * (returns.std() or 1)))) / 2
    return returns
