"""Discounting and advantages, as pure functions.

Index t is a turn: rewards[t] is earned by turn t's response, and returns[t] includes it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rewardlab.errors import InputError

Floats = NDArray[np.float64]


def discounted_returns(rewards: ArrayLike, gamma: float) -> Floats:
    """Gₜ = rₜ + γ Gₜ₊₁ for one rollout. γ = 0 gives the rewards, and γ = 1 their suffix sums."""
    if not isinstance(gamma, int | float) or not 0 <= gamma <= 1:
        raise InputError(f"gamma must be a number from 0 to 1, not {gamma!r}.")
    returns = np.asarray(rewards, dtype=np.float64).tolist()
    for turn in reversed(range(len(returns) - 1)):
        returns[turn] += gamma * returns[turn + 1]
    return np.array(returns, dtype=np.float64)


def advantages_from_values(values: Floats, gamma: float, lam: float) -> Floats:
    """Aₜ = Σₖ (γλ)ᵏ δₜ₊ₖ (Schulman et al., 2016), where δₜ is the change in value across turn t."""
    for name, value in {"gamma": gamma, "lam": lam}.items():
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return discounted_returns(np.diff(values), gamma * lam)


def leave_one_out(returns: Sequence[Floats]) -> list[Floats]:
    """Each return less the mean return of the group's *other* rollouts at the same turn.

    A rollout that has ended counts as 0, which is its true return from there on. The baseline
    depends on nothing that the rollout itself did, its length included, so the policy gradient
    stays unbiased. A rollout alone in its group has a baseline of 0.
    """
    total = np.zeros(max(map(len, returns), default=0))
    for own in returns:
        total[: len(own)] += own
    others = max(len(returns) - 1, 1)
    return [own - (total[: len(own)] - own) / others for own in returns]


def positive_returns(returns: Floats) -> Floats:
    """Returns that can weigh a likelihood. A negative weight would let that loss fall without bound.

    Signed returns are standardized and put through a sigmoid, which is the published reward's range.
    """
    if returns.min(initial=0) < 0:
        returns = (1 + np.tanh((returns - returns.mean()) / (2 * (returns.std() or 1)))) / 2
    return returns
