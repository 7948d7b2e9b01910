"""How well totals order the rollouts of each task.

Rollouts are rows of parallel arrays, and `task` numbers their tasks. Every statistic gives a sum and
a count for each task, so that it can be resampled; a task where it is undefined counts 0.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rewardlab.data import Flags, Floats, Ints
from rewardlab.evaluation.bootstrap import Estimate

Sums = tuple[Floats, Floats]

_MAX_CELLS = 2**21  # comparisons held at once
_ROUNDING = 3e-7  # of float32


def pairs(task: Ints, metric: Floats) -> Iterator[tuple[Ints, Ints]]:
    """The rows of the better and of the worse of every two rollouts of a task that differ, some at a time."""
    rows = np.flatnonzero(~np.isnan(metric))
    rows = rows[np.lexsort((metric[rows], task[rows]))]
    places = np.arange(len(rows))
    is_first = np.diff(task[rows], prepend=-1) != 0
    starts = np.maximum.accumulate(places * is_first)
    below = np.maximum.accumulate(places * (is_first | (np.diff(metric[rows], prepend=np.nan) != 0))) - starts
    for part in np.split(places, np.flatnonzero(np.diff(below.cumsum() // _MAX_CELLS)) + 1):
        counts = below[part]
        offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        yield np.repeat(rows[part], counts), rows[np.repeat(starts[part], counts) + offsets]


def levels(task: Ints, totals: Floats) -> Floats:
    """Numbers in the order of each task's totals. Totals that differ only by float32's rounding share one."""
    order = np.lexsort((totals, task))
    noise = _ROUNDING * pd.Series(np.abs(totals)).groupby(task).transform("max").to_numpy()
    ranks = np.empty(len(totals))
    ranks[order] = (np.abs(np.diff(totals[order], prepend=0)) > noise[order]).cumsum()
    return ranks


def wins(level: Floats, better: Ints, worse: Ints) -> Floats:
    """1 where the better rollout has the higher total, and a half for a tie."""
    return (np.sign(level[better] - level[worse]) + 1) / 2


def list_statistics(
    task: Ints, level: Floats, metric: Floats, won: Floats, paired: Floats
) -> dict[str, Sums]:
    """Spearman, Kendall's tau-b, NDCG and best-of-list, given each task's count of pairs and of those won."""
    size = len(paired)
    known = ~np.isnan(metric)
    known &= np.bincount(task[known], minlength=size)[task] > 1
    task = task[known]
    metric = metric[known]
    by_total, by_metric = (pd.Series(values).groupby(task) for values in (level[known], metric))

    def summed(values: Floats) -> Floats:
        return np.bincount(task, values, size).astype(float)

    count = summed(np.ones(len(task)))
    varies = (paired > 0).astype(float)
    # Tied rollouts share the places that they span, which is the mean over all their orders.
    first, last = (by_total.rank(method=end, ascending=False).to_numpy(int) for end in ("min", "max"))
    discounts = np.append(0, 1 / np.log2(np.arange(int(count.max(initial=0))) + 2))
    gains = metric - metric.min(initial=0)
    tied = last - first + 1
    dcg = summed(gains * (discounts.cumsum()[last] - discounts.cumsum()[first - 1]) / tied)
    ideal = summed(gains * discounts[by_metric.rank(method="first", ascending=False).to_numpy().astype(int)])
    a, b = (ranks.rank().to_numpy() - (count[task] + 1) / 2 for ranks in (by_total, by_metric))
    untied = summed(count[task] - tied) / 2
    return {
        "spearman": (_share(summed(a * b), np.sqrt(summed(a * a) * summed(b * b))), varies),
        "kendall": (_share(2 * won - paired, np.sqrt(paired * untied)), varies),
        "ndcg": (varies * _share(dcg, ideal), varies),
        "best_of_list": (summed(metric * (first == 1) / tied), (count > 0).astype(float)),
    }


def _share(above: Floats, below: Floats) -> Floats:
    """0 for a task on which the scorer is constant, so all scorers face the same tasks."""
    return above / np.where(below > 0, below, 1)


def auc(totals: Floats, good: Flags, task: Ints, resamples: Floats, strata: Ints) -> Estimate:
    """`pooled_auc` of the rows as they are, which rests on those whose stratum has both outcomes."""
    mixed = np.isin(strata, np.intersect1d(strata[good], strata[~good]))
    aucs = pooled_auc(totals, good, task, np.vstack([np.ones_like(resamples[0]), resamples]), strata)
    return Estimate(float(aucs[0]), aucs[1:], int(mixed.sum()))


def pooled_auc(totals: Floats, good: Flags, task: Ints, resamples: Floats, strata: Ints) -> Floats:
    """The chance that a good rollout outscores a bad one of any task in its stratum, for each resample."""
    won = np.zeros(len(resamples))
    possible = np.zeros(len(resamples))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        if good[rows].all() or not good[rows].any():
            continue
        rows = rows[np.argsort(totals[rows])]
        ties = np.flatnonzero(np.diff(totals[rows], prepend=np.nan) != 0)  # where equal totals start
        for block in np.array_split(np.arange(len(resamples)), len(resamples) * len(rows) // _MAX_CELLS + 1):
            weights = resamples[np.ix_(block, task[rows])]
            passes = np.add.reduceat(weights * good[rows], ties, axis=1, dtype=float)
            fails = np.add.reduceat(weights * ~good[rows], ties, axis=1, dtype=float)
            weight_below = fails.cumsum(1) - fails
            won[block] += (passes * (weight_below + fails / 2)).sum(1)
            possible[block] += passes.sum(1) * fails.sum(1)
    return won / np.where(possible > 0, possible, np.nan)
