"""Did a rate or a score change on these very tasks? A permutation test within tasks.

If two versions are the same agent, any of a task's attempts could have been either's. The count of the
second version's attempts that show something is then hypergeometric, whatever the numbers of attempts.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from rewardlab.data.lists import Floats, Ints

_DRAWS = 20_000
_DRAWS_OF_SCORES = 4_000  # each task is shuffled by itself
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
    could_fall: bool  # whether even the worst result of the new version would be a clear fall


def change_between(old: Counts, new: Counts) -> Change:
    """Of the mean rate over tasks."""
    shuffled = _shuffled_changes(old, new)
    # Where hardly anything varies, that does not prove that nothing can.
    least_width = 3 / min(old.attempts.sum(), new.attempts.sum())
    change = _tested(old.rate, new.rate, shuffled, _could_fall(old, new.attempts), least_width)
    return change._replace(low=max(change.low, -1.0), high=min(change.high, 1.0))


def change_in_score(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Change:
    """Of the mean score over tasks, from each task's scores in the old and in the new version."""
    rng = np.random.default_rng(0)
    shuffled = np.zeros(_DRAWS_OF_SCORES)
    for old, new in tasks:
        drawn = rng.permuted(np.tile([*old, *new], (len(shuffled), 1)), axis=1)
        shuffled += drawn[:, len(old) :].mean(1) - drawn[:, : len(old)].mean(1)
    before, after = np.mean([(np.mean(old), np.mean(new)) for old, new in tasks], axis=0).tolist()
    olds, news = np.array([(len(old), len(new)) for old, new in tasks]).T
    return _tested(before, after, shuffled / len(tasks), _could_fall(Counts(olds, olds), news))


def _could_fall(old: Counts, new_attempts: Ints) -> bool:
    """Whether the worst result, in which no new attempt shows anything, is unlikely by chance."""
    orders = special.comb(old.attempts + new_attempts, old.showing)
    return bool((special.comb(old.attempts, old.showing) / orders).prod() < _TAIL)


def _tested(
    before: float, after: float, shuffled: Floats, could_fall: bool, least_width: float = 0
) -> Change:
    change = after - before
    rounding = 1e-9
    tail = min(np.mean(shuffled <= change + rounding), np.mean(shuffled >= change - rounding))
    lowest, highest = np.quantile(shuffled, [_TAIL, 1 - _TAIL], method="inverted_cdf")
    if lowest == highest == 0:
        lowest, highest = -least_width, least_width
    low, high = np.round([change - highest, change - lowest], 9).tolist()
    return Change(before, after, change, low, high, min(2 * tail + 1 / len(shuffled), 1.0), could_fall)


def _shuffled_changes(old: Counts, new: Counts) -> np.ndarray:
    """The change in many shuffles of the versions' labels. Tasks with equal counts are drawn at once."""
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
