"""From scores to probabilities of passing (Platt scaling), and whether the scores predict at all."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rewardlab.data import Floats

_LEAST_SLOPE = 1e-3  # so that a higher score is never less likely to pass
_MIN_TASKS = 10


class Logistic(NamedTuple):
    slopes: Sequence[float]
    intercept: float

    def __call__(self, rows: ArrayLike) -> Floats:
        log_odds = np.asarray(rows, dtype=float) @ np.asarray(self.slopes) + self.intercept
        return (1 + np.tanh(log_odds / 2)) / 2


def fit_logistic(rows: ArrayLike, targets: ArrayLike, *, weight: float | Floats = 1.0) -> Logistic:
    """Logistic regression on standardized columns. A target between 0 and 1 counts partly each way."""
    from sklearn.linear_model import LogisticRegression

    x = np.asarray(rows, dtype=float)
    y = np.asarray(targets, dtype=float)
    centre = x.mean(0)
    spread = x.std(0) + 1e-9
    # Half a pass and half a failure at the centre keep the fit finite where all outcomes are the same.
    standard = np.vstack([(x - centre) / spread, np.zeros(x.shape[1])])
    shares = np.append(y, 0.5)
    weights = np.append(np.broadcast_to(weight, len(y)), 1.0)
    both_ways = np.concatenate([weights * shares, weights * (1 - shares)])
    fitted = LogisticRegression().fit(np.vstack([standard] * 2), np.repeat([1, 0], len(standard)), both_ways)
    slopes = fitted.coef_[0] / spread
    return Logistic(slopes.tolist(), float(fitted.intercept_[0] - slopes @ centre))


def fit_platt(scores: Sequence[float], passed: Sequence[bool], groups: Sequence[str] = ()) -> Logistic:
    """Each group counts alike: its rollouts err together, so a large one would set the curve alone."""
    sizes = Counter(groups)
    weight = np.array([len(groups) / len(sizes) / sizes[group] for group in groups]) if groups else 1.0
    fitted = fit_logistic(np.array(scores)[:, None], passed, weight=weight)
    if fitted.slopes[0] >= _LEAST_SLOPE:
        return fitted
    rate = (sum(passed) + 0.5) / (len(passed) + 1)
    return Logistic([_LEAST_SLOPE], float(np.log(rate / (1 - rate)) - _LEAST_SLOPE * np.mean(scores)))


def calibration_gap(probabilities: Sequence[float], passed: Sequence[bool], bins: int = 5) -> float:
    """The mean distance between probability and pass rate, over bins that hold equally many rollouts."""
    order = np.argsort(probabilities, kind="stable")
    errors = (np.array(probabilities) - np.array(passed))[order]
    return float(np.mean([abs(part.mean()) for part in np.array_split(errors, bins) if len(part)]))


def beats_chance(scores: Sequence[float], passed: Sequence[bool], tasks: Sequence[str]) -> bool:
    """Whether passes score above failures, at 97.5% confidence, with errors clustered by task."""
    from scipy import stats

    names, task = np.unique(tasks, return_inverse=True)
    if len(names) < _MIN_TASKS or len(set(passed)) < 2:
        return False
    ranks = stats.rankdata(scores)
    by_task = np.bincount(task, (ranks - ranks.mean()) * (np.array(passed) - np.mean(passed)))
    error = by_task.std(ddof=1) / len(names) ** 0.5
    return bool(by_task.mean() > stats.t.ppf(0.975, len(names) - 1) * error + 1e-9)
