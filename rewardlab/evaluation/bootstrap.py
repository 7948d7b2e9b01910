"""Intervals that resample tasks, since the rollouts of one task are not independent."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rewardlab.data import Corpus, Floats
from rewardlab.data.lists import Ints
from rewardlab.errors import InputError


class Estimate(NamedTuple):
    """A figure, the same figure on each resample, and the count that it rests on."""

    value: float
    resampled: Floats
    n: int

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must come from the same resamples."""
        return Estimate(self.value - other.value, self.resampled - other.resampled, self.n)

    def undefined(self) -> "Estimate":
        return Estimate(np.nan, self.resampled * np.nan, 0)

    def columns(self) -> dict[str, float]:
        """The value with its 95% percentile interval; NaN where it is undefined."""
        defined = self.resampled[~np.isnan(self.resampled)]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        return {"value": self.value, "low": low, "high": high, "n": self.n}


def over_seeds(estimates: Sequence[Estimate], rng: np.random.Generator) -> Estimate:
    """The mean of several seeds' estimates. Each resample also draws the seeds."""
    resampled = np.stack([estimate.resampled for estimate in estimates])
    drawn = np.take_along_axis(resampled, rng.integers(len(estimates), size=resampled.shape), axis=0)
    return Estimate(float(np.mean([estimate.value for estimate in estimates])), drawn.mean(0), estimates[0].n)


def draw_resamples(tasks: Sequence[str], resamples: int = 1000, seed: int = 0) -> Floats:
    """[r, i] is how often resample r holds `tasks[i]`. Entries that name one task are drawn together."""
    if resamples < 1:
        raise InputError(f"resamples must be at least 1, not {resamples}.")
    if not len(tasks):
        raise InputError("There is no task to judge. Select some, with rollouts other than the reference.")
    numbers, names = pd.factorize(np.asarray(tasks, dtype=object))
    rng = np.random.default_rng(seed)
    counts = np.empty((resamples, len(tasks)), dtype=np.float32)
    for row in counts:
        row[:] = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[numbers]
    return cast(Floats, counts)


def task_resamples(corpus: Corpus, resamples: int = 1000, seed: int = 0) -> Floats:
    """A column for each of `corpus.ids`."""
    return draw_resamples([corpus.grouping.of[name] for name in corpus.ids], resamples, seed)


def ratio(sums: Floats, counts: Floats, resamples: Floats) -> Estimate:
    """Σ sums / Σ counts over tasks."""
    with np.errstate(invalid="ignore", divide="ignore"):
        value = np.divide(sums.sum(), counts.sum())
        above, below = (resamples @ np.stack([sums, counts], axis=1).astype(resamples.dtype)).T.astype(float)
        return Estimate(float(value), above / below, round(counts.sum()))


def mean_of(values: ArrayLike, task: ArrayLike, resamples: Floats) -> Estimate:
    """The mean of all rows. `task` is each row's column in the resamples."""
    task = np.asarray(task, dtype=int)
    sums, counts = (np.bincount(task, weights, resamples.shape[1]) for weights in (values, None))
    return ratio(sums.astype(float), counts.astype(float), resamples)


def spearman(first: Floats, second: Floats, task: Ints, resamples: Floats) -> Estimate:
    """The rank correlation of all rows in which `second` is known. A resample repeats whole tasks' rows."""
    known = ~np.isnan(second)
    levels = [np.unique(values[known].round(9), return_inverse=True)[1] for values in (first, second)]
    owners = task[known]

    def correlation(weights: Floats) -> float:
        counts = (np.bincount(level, weights) for level in levels)
        x, y = ((n.cumsum() - n / 2 - n.sum() / 2)[level] for n, level in zip(counts, levels, strict=True))
        spread = np.sqrt((weights * x * x).sum() * (weights * y * y).sum())
        return float((weights * x * y).sum() / spread) if spread else np.nan

    resampled = np.array([correlation(row[owners]) for row in resamples])
    return Estimate(correlation(np.ones(len(owners))), resampled, len(owners))
