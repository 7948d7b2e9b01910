"""Intervals that resample dialogues, since the rollouts of one dialogue are not independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rewardlab.core.returns import Floats
from rewardlab.errors import InputError


class Estimate(NamedTuple):
    """A figure, the same figure on each resample, and the count that it rests on."""

    value: float
    resampled: Floats
    n: int

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must come from the same resamples."""
        return Estimate(self.value - other.value, self.resampled - other.resampled, self.n)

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


def draw_resamples(dialogues: int, resamples: int, seed: int) -> Floats:
    """[r, d] is how often resample r holds dialogue d."""
    if resamples < 1:
        raise InputError(f"resamples must be at least 1, not {resamples}.")
    if not dialogues:
        raise InputError(
            "There is no dialogue to judge. Select some, with rollouts other than the reference."
        )
    rng = np.random.default_rng(seed)
    draws = (
        np.bincount(rng.integers(dialogues, size=dialogues), minlength=dialogues) for _ in range(resamples)
    )
    return np.array(list(draws), dtype=np.float64)


def ratio(sums: Floats, counts: Floats, resamples: Floats) -> Estimate:
    """Σ sums / Σ counts over dialogues."""
    with np.errstate(invalid="ignore", divide="ignore"):
        value = np.divide(sums.sum(), counts.sum())
        return Estimate(float(value), (resamples @ sums) / (resamples @ counts), round(counts.sum()))
