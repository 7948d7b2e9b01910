"""Did a rate change on these very tasks? A permutation test within tasks.

If two versions are the same agent, any of a task's attempts could have been either's. The count of the
second version's attempts that show something is then hypergeometric, whatever the numbers of attempts.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import stats

from rewardlab.evaluation.rankings import Ints

_DRAWS = 20_000
_TAIL = 0.025


class Counts(NamedTuple):
    """For each task: how many of one version's attempts show something, and how many it has."""

    showing: Ints
    attempts: Ints

    @property
    def rate(self) -> float:
        return float(np.mean(self.showing / self.attempts))


class Change(NamedTuple):
    before: float
    after: float
    change: float
    low: float  # the 95% interval leaves out 0 just where the test rejects
    high: float
    p: float  # two-sided


def change_between(old: Counts, new: Counts) -> Change:
    """Of the mean rate over tasks."""
    change = new.rate - old.rate
    shuffled = _shuffled_changes(old, new)
    rounding = 1e-9
    tail = min(np.mean(shuffled <= change + rounding), np.mean(shuffled >= change - rounding))
    lowest, highest = np.quantile(shuffled, [_TAIL, 1 - _TAIL], method="inverted_cdf")
    if lowest == highest == 0:  # hardly anything varies, which does not prove that nothing can
        highest = 3 / min(old.attempts.sum(), new.attempts.sum())
        lowest = -highest
    low, high = np.clip([change - highest, change - lowest], -1, 1).round(9)
    return Change(old.rate, new.rate, change, float(low), float(high), min(2 * tail + 1 / _DRAWS, 1.0))


def _shuffled_changes(old: Counts, new: Counts) -> np.ndarray:
    """The change in each of many shuffles of the versions' labels.

    Tasks with equal counts are drawn at once.
    """
    rng = np.random.default_rng(0)
    totals = np.zeros(_DRAWS)
    alike = Counter(zip(old.showing + new.showing, old.attempts, new.attempts, strict=True))
    for (showing, olds, news), tasks in sorted(alike.items()):
        if 0 < showing < olds + news:
            in_new = np.arange(max(showing - olds, 0), min(showing, news) + 1)
            chances = stats.hypergeom.pmf(in_new, olds + news, showing, news)
            changes = in_new / news - (showing - in_new) / olds
            totals += rng.multinomial(tasks, chances / chances.sum(), _DRAWS) @ changes
    return totals / len(old.attempts)
