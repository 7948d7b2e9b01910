"""Logistic regression on differences between rows of a sparse matrix, with weights of a given sign."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from threadpoolctl import threadpool_limits

from rewardlab.data.returns import Floats


class Preference(NamedTuple):
    """Row `better` should score above row `worse`."""

    better: int
    worse: int
    weight: float = 1.0
    sharpness: float = 1.0  # multiplies the difference; a high one asks for its sign more than its size
    offset: float = 0.0  # what is already known in favour of `better`


def margins(matrix: sparse.csr_array, weights: Floats, preferences: Sequence[Preference]) -> Floats:
    better, worse, _, sharpness, offset = np.array(preferences).T
    scores = matrix @ weights
    margin: Floats = sharpness * (scores[better.astype(int)] - scores[worse.astype(int)]) + offset
    return margin


def mean_loss(matrix: sparse.csr_array, weights: Floats, preferences: Sequence[Preference]) -> float:
    losses = np.logaddexp(0, -margins(matrix, weights, preferences))
    return float(np.average(losses, weights=[preference.weight for preference in preferences]))


def fit_weights(
    matrix: sparse.csr_array,
    preferences: Sequence[Preference],
    penalty: float | Floats,
    signs: Floats,
    start: Floats | None = None,
    prior: float | Floats = 0.0,
) -> Floats:
    """Minimize Σ weight · log(1 + exp(−margin)) + ½ Σ penalty · (w − prior)².

    A weight stays at or below 0 where its sign is −1, and at or above 0 where it is 1.
    """
    first, second, weight, sharpness, offset = np.array(preferences).T
    better = first.astype(int)
    worse = second.astype(int)
    rows = matrix.shape[0]
    transposed = matrix.T.tocsr()

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        scores = matrix @ weights
        margin = sharpness * (scores[better] - scores[worse]) + offset
        pull = weight * sharpness * special.expit(-margin)
        by_row = np.bincount(worse, pull, rows) - np.bincount(better, pull, rows)
        loss = (weight * np.logaddexp(0, -margin)).sum() + (penalty * (weights - prior) ** 2).sum() / 2
        return float(loss), transposed @ by_row + penalty * (weights - prior)

    lowest = np.where(signs > 0, 0, -np.inf)
    highest = np.where(signs < 0, 0, np.inf)
    bounds = optimize.Bounds(lowest, highest) if signs.any() else None
    start = np.zeros(len(signs)) if start is None else start
    limits = {"maxiter": 200, "ftol": 1e-6}
    with threadpool_limits(1):  # the vectors are too short to share, and threads would only wait
        best: Floats = optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits
        ).x
    return best
