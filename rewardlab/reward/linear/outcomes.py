"""The losses on outcomes that need no torch. The first rows are the rollouts' totals, and the next is a bar.

The bar is the total at which a rollout is as likely to pass as not. It is the intercept, negated, and is in
no reward: otherwise the level of a rating's scale would be paid to the turns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, Self

import numpy as np

from rewardlab.data.lists import Flags, Floats, Ints
from rewardlab.reward.linear.regression import Preferences

_MAX_PAIRS = 20  # of one task's rollouts
_MAX_RANKED = 200  # rollouts of one task that those are drawn from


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
