"""The one solver, and its losses that need no torch. A loss L on the scores Xw has the gradient Xᵀ ∂L/∂(Xw).

The first rows of X are the rollouts' totals, and the next is a *bar*: the total at which a rollout is as
likely to pass as not. It is the intercept, negated, and is in no reward, or a rating's level would be paid.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special
from threadpoolctl import ThreadpoolController

from rewardlab.data import Flags, Floats, Ints

Term = Callable[[Floats], tuple[float, Floats]]  # from each row's score to a loss, and its gradient

_LIMITS = {"maxiter": 200, "ftol": 1e-6}
_threads = cache(ThreadpoolController)
_MAX_PAIRS = 20  # of one task's rollouts
_MAX_RANKED = 200  # rollouts of one task that those are drawn from


def summing(groups: Ints) -> sparse.csr_array:
    """The matrix that adds up the rows of each group."""
    return sparse.csr_array((np.ones(len(groups), dtype=np.float32), (groups, np.arange(len(groups)))))


def fit_weights(
    matrix: sparse.csr_array,
    terms: Sequence[Term],
    penalty: float | Floats,
    signs: Floats,
    start: Floats | None = None,
    prior: float | Floats = 0.0,
) -> Floats:
    """Minimize the sum of the terms + ½ Σ penalty · (w − prior)².

    A weight stays at or below 0 where its sign is −1, and at or above 0 where it is 1.
    """
    transposed = matrix.T

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        scores = matrix @ weights
        losses, by_row = zip(*(term(scores) for term in terms), strict=True)
        loss = sum(losses) + (penalty * (weights - prior) ** 2).sum() / 2
        return float(loss), transposed @ sum(by_row) + penalty * (weights - prior)

    lowest = np.where(signs > 0, 0, -np.inf)
    highest = np.where(signs < 0, 0, np.inf)
    options = {"bounds": optimize.Bounds(lowest, highest) if signs.any() else None, "options": _LIMITS}
    start = np.zeros(len(signs)) if start is None else start
    with _threads().limit(limits=1):  # the vectors are too short to share, and threads would only wait
        best: Floats = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", **options).x
    return best


@dataclass(frozen=True)
class Preferences:
    """Σ weight · log(1 + exp(−margin)), where each row in `better` should score above its row in `worse`."""

    better: Ints
    worse: Ints
    weight: Floats
    owner: Ints  # the rollout that each rests on
    offset: Floats  # what is already known in favour of `better`
    sharpness: float = 1.0  # it multiplies the difference

    @classmethod
    def of(
        cls,
        better: ArrayLike,
        worse: ArrayLike,
        weight: ArrayLike = 1.0,
        *,
        owner: ArrayLike | None = None,
        offset: ArrayLike = 0.0,
        sharpness: float = 1.0,
    ) -> Self:
        """By default the owner is the earlier of the two rows, since the rollouts' rows come first."""
        owner = np.minimum(better, worse) if owner is None else owner
        better, worse, weight, owner, offset = np.broadcast_arrays(better, worse, weight, owner, offset)
        return cls(better.astype(int), worse.astype(int), weight, owner.astype(int), offset, sharpness)

    def __call__(self, scores: Floats) -> tuple[float, Floats]:
        margin = self.sharpness * (scores[self.better] - scores[self.worse]) + self.offset
        pull = self.weight * self.sharpness * special.expit(-margin)
        by_row = np.bincount(self.worse, pull, len(scores)) - np.bincount(self.better, pull, len(scores))
        return float(-self.weight @ special.log_expit(margin)), by_row.astype(float)

    @property
    def size(self) -> float:
        return float(self.weight.sum())

    def among(self, rollouts: Flags) -> Self:
        kept = rollouts[self.owner]
        names = ("better", "worse", "weight", "owner", "offset")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def times(self, factor: float) -> Self:
        return replace(self, weight=factor * self.weight)


class Outcomes(Protocol):
    def __call__(self, scores: Floats) -> tuple[float, Floats]: ...

    @property
    def size(self) -> float:
        """The weight of all that it sums over."""

    def among(self, rollouts: Flags) -> Self: ...


def pairs(tasks: Sequence[Sequence[int]], labels: Floats, rng: Random) -> Preferences:
    """Bradley-Terry within each task. A pair weighs its gap in label, so that near-ties count little."""
    label = labels.tolist()
    drawn = []
    for attempts in tasks:
        ranked = rng.sample(attempts, min(len(attempts), _MAX_RANKED))
        every = [(high, low) for high in ranked for low in ranked if label[high] > label[low]]
        drawn += rng.sample(every, min(len(every), _MAX_PAIRS))
    better, worse = np.array(drawn, dtype=int).reshape(-1, 2).T
    gaps = labels[better] - labels[worse]
    return Preferences.of(better, worse, gaps / gaps.mean() if drawn else gaps)


def against_bar(passed: Flags, offsets: Floats | float = 0.0) -> Preferences:
    """Logistic regression: a pass should stand above the bar, and a failure below it."""
    rollouts, bar = np.arange(len(passed)), len(passed)
    better, worse = np.where(passed, rollouts, bar), np.where(passed, bar, rollouts)
    return Preferences.of(better, worse, offset=np.where(passed, offsets, -offsets))


@dataclass(frozen=True)
class Squares:
    """Ridge regression: Σ (total − bar − target)²."""

    targets: Floats  # of every rollout
    rows: Ints

    def __call__(self, scores: Floats) -> tuple[float, Floats]:
        bar = len(self.targets)
        errors = scores[self.rows] - scores[bar] - self.targets[self.rows]
        by_row = np.bincount(self.rows, 2 * errors, len(scores)).astype(float)
        by_row[bar] = -by_row.sum()
        return float(errors @ errors), by_row

    @property
    def size(self) -> float:
        return len(self.rows)

    def among(self, rollouts: Flags) -> Self:
        return type(self)(self.targets, self.rows[rollouts[self.rows]])
