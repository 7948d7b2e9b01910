"""How well totals order the rollouts of each dialogue.

Lists of one size are stacked as (dialogues, rollouts). Every statistic gives a sum and a count
for each dialogue, so that it can be resampled; a dialogue where it is undefined counts 0.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rewardlab.core.returns import Floats

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Sums = tuple[Floats, Floats]

STATISTICS = ("pairwise_accuracy", "tied_pairs", "spearman", "kendall", "ndcg", "best_of_list")


def stacks(dialogue: Ints, usable: Flags) -> Iterator[tuple[Ints, Ints]]:
    """For each list size from 2 up: the dialogues, and the rows of their usable rollouts."""
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(dialogue[rows], kind="stable")]
    names, starts, sizes = np.unique(dialogue[rows], return_index=True, return_counts=True)
    for size in np.unique(sizes[sizes > 1]):
        yield names[sizes == size], rows[starts[sizes == size, None] + np.arange(size)]


def order(values: Floats, tolerance: float = 0.0) -> Floats:
    """[d, i, j] is 1 where i is above j, -1 where it is below, and 0 for a tie."""
    gaps = values[:, :, None] - values[:, None, :]
    noise = tolerance * np.abs(values).max(axis=1)[:, None, None]
    return np.where(np.abs(gaps) > noise, np.sign(gaps), 0.0)


def reward_order(totals: Floats) -> Floats:
    """Totals that differ only by float32's rounding are tied."""
    return order(totals, tolerance=3e-7)


def wins(by_total: Floats, pairs: Flags) -> Sums:
    """The pairs in which the better rollout has the higher total; a tie counts a half."""
    return ((by_total + 1) / 2 * pairs).sum((1, 2)), pairs.sum((1, 2)).astype(float)


def list_statistics(totals: Floats, metric: Floats, floor: float) -> dict[str, Sums]:
    """`floor` is subtracted from the metric to make NDCG's gains, which cannot be negative."""
    by_total, by_metric = reward_order(totals), order(metric)
    pairs = by_metric > 0
    varies = pairs.any((1, 2)).astype(float)

    # Tied rollouts share the places that they span, which is the mean over all their orders.
    above, tied = (by_total < 0).sum(2), (by_total == 0).sum(2)
    discounts = 1 / np.log2(np.arange(totals.shape[1]) + 2)
    summed = np.concatenate([[0], discounts.cumsum()])
    gains = metric - floor
    dcg = (gains * (summed[above + tied] - summed[above]) / tied).sum(1)
    ideal = np.sort(gains, axis=1)[:, ::-1] @ discounts
    first = above == 0
    return {
        "pairwise_accuracy": wins(by_total, pairs),
        "tied_pairs": ((pairs & (by_total == 0)).sum((1, 2)).astype(float), pairs.sum((1, 2)).astype(float)),
        # The row sums of an order are twice the centred mid-ranks.
        "spearman": (_cosine(by_total.sum(2), by_metric.sum(2)), varies),
        "kendall": (_cosine(*(o.reshape(len(o), -1) for o in (by_total, by_metric))), varies),
        "ndcg": (varies * dcg / np.where(ideal > 0, ideal, 1), varies),
        "best_of_list": ((metric * first).sum(1) / first.sum(1), np.ones(len(metric))),
    }


def _cosine(a: Floats, b: Floats) -> Floats:
    """0 for a list on which the scorer is constant, so all scorers face the same dialogues."""
    norms = np.sqrt((a * a).sum(1) * (b * b).sum(1))
    result: Floats = (a * b).sum(1) / np.where(norms > 0, norms, 1)
    return result


def pooled_auc(totals: Floats, good: Flags, weights: Floats) -> Floats:
    """The chance that a good rollout outscores a bad one of any dialogue, for each row of weights."""
    ascending = np.argsort(totals, kind="stable")
    starts = np.unique(totals[ascending], return_index=True)[1]
    passes, fails = (
        np.add.reduceat((weights * kind)[:, ascending], starts, axis=1) for kind in (good, ~good)
    )
    with np.errstate(invalid="ignore"):
        result: Floats = (passes * (fails.cumsum(1) - fails / 2)).sum(1) / (passes.sum(1) * fails.sum(1))
    return result
