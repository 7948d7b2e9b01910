"""How much a behaviour goes with the outcome, whether a version changed a rate, and how sure each is."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from rewardlab.data import Flags, Floats, Ints, Rollout
from rewardlab.reward.linear.difficulty import Requests
from rewardlab.reward.linear.regression import summing

MIN_TASKS = 5  # in which a behaviour must vary, or occur
WITHIN_SHARE = 0.2  # of the tasks that show a behaviour, in which it must vary to be compared within tasks
EXPLAINED = 0.8  # of a behaviour's variance; if a control explains more, the two cannot be told apart
_LEFT_BY_SOURCE = 0.04  # the share of that variance within tasks that the source must leave
_MAX_SWEEPS = 50
_MAX_CELLS = 2**23  # of rollouts × behaviours at once
_DRAWS = 20_000
_DRAWS_OF_SCORES = 4_000  # each task is shuffled by itself
_TAIL = 0.025


class Effects(NamedTuple):
    """For each behaviour. Where there is too little to go by, `effect` is NaN and `z` is 0."""

    effect: Floats
    reach: Floats  # of the 95% interval, either way
    z: Floats  # the normal deviate of its p-value
    is_within: Flags  # compared within tasks, and not across them


NOT_MEASURED = Effects(np.array([np.nan]), np.array([np.nan]), np.zeros(1), np.zeros(1, dtype=bool))


def codes(values: Sequence[str] | Ints) -> Ints:
    return pd.factorize(values if isinstance(values, np.ndarray) else np.array(values, object))[0]


class Regression:
    """Least squares of the outcome on one behaviour at a time, with fixed effects for task and source.

    A behaviour that hardly varies within tasks is compared across them. It may then be a needed step of the
    hard tasks, so unless it is a fault in itself, only what the request's words do not predict counts.
    """

    def __init__(
        self, rollouts: Sequence[Rollout], outcome: Floats, tasks: Sequence[str], groups: Sequence[str]
    ) -> None:
        self.rollouts = rollouts
        self.outcome = outcome
        self.task = codes(tasks)
        self.group = codes(groups)
        self.source = codes([rollout.source for rollout in rollouts])
        self.length = np.log([len(rollout.turns) for rollout in rollouts])

    def effects(self, has: sparse.csc_array, is_fault: Flags, rows: Flags, beyond_length: bool) -> Effects:
        """Of each column of `has`, among these rollouts."""
        width = max(_MAX_CELLS // len(rows), 1)
        parts = (slice(start, start + width) for start in range(0, max(has.shape[1], 1), width))
        dense = ((has[:, part].toarray()[rows], is_fault[part]) for part in parts)
        blocks = [self._block(*block, rows, beyond_length) for block in dense]
        return Effects(*map(np.concatenate, zip(*blocks, strict=True)))

    def _block(self, has: Any, is_fault: Flags, rows: Flags, beyond_length: bool) -> Effects:
        task, source, group = (codes(numbers[rows]) for numbers in (self.task, self.source, self.group))
        counts = summing(task) @ has.astype(np.float32)
        sizes = np.bincount(task)[:, None]
        showing = (counts > 0).sum(0)
        varying = ((counts > 0) & (counts < sizes)).sum(0)
        is_within = varying >= np.maximum(MIN_TASKS, WITHIN_SHARE * showing)
        is_across = ~is_within & (showing >= MIN_TASKS) & ((counts < sizes).sum(0) >= MIN_TASKS)

        estimates = np.full((3, has.shape[1]), np.nan)
        comparisons = {"within": is_within, "across": is_across & is_fault}
        comparisons["beyond request"] = is_across & ~is_fault
        for comparison, columns in comparisons.items():
            if not columns.any():
                continue
            values = np.column_stack([self.outcome[rows], self.length[rows], has[:, columns]])
            values = values.astype(np.float32)
            if comparison == "within":
                rest = _demeaned(values, task, source)
                least = _LEFT_BY_SOURCE * _demeaned(values[:, 2:], task).var(0)
                noise = _means(rest[:, 0] ** 2, task) * (sizes / np.maximum(sizes - 1, 1))[task, 0]
            else:
                rest = _demeaned(values, source)
                if comparison == "beyond request":
                    rest = rest - self._requests.among(rows).predicted(rest)
                least = (1 - EXPLAINED) * values[:, 2:].var(0)
                noise = np.full(len(rest), rest[:, 0].var())
            length = rest[:, 1] if beyond_length else None
            slopes = _slopes(rest[:, 2:], rest[:, 0], noise, task, group, length)
            # What the source or the request all but decides cannot be told apart from them.
            estimates[:, columns] = np.where(rest[:, 2:].var(0) > least, slopes, np.nan)
        return Effects(estimates[0], estimates[1], np.nan_to_num(estimates[2]), is_within)

    @cached_property
    def _requests(self) -> Requests:
        return Requests.of(self.rollouts, self.task, MIN_TASKS)


def _slopes(x: Any, y: Any, noise: Any, task: Ints, group: Ints, length: Any) -> tuple[Floats, ...]:
    """Of `y` on each column of `x`: the slope, its interval's reach, and its deviate.

    The test clusters by task, and the interval by group of similar tasks. A clustered error can be near 0
    by luck, so the test must also pass with the error that no effect would give, from each rollout's `noise`.
    """
    y = np.broadcast_to(y[:, None], x.shape)
    if length is not None and length.any():
        unit = length[:, None] / np.linalg.norm(length)
        beyond = x - unit * (unit * x).sum(0)
        is_separable = beyond.var(0) > (1 - EXPLAINED) * x.var(0)
        x = np.where(is_separable, beyond, x)
        y = np.where(is_separable, y - unit * (unit * y).sum(0), y)
    squares = x * x
    spread = squares.sum(0, dtype=float) + 1e-9
    slope = (x * y).sum(0, dtype=float) / spread
    scores = x * (y - slope * x)
    null_error = np.sqrt((squares * noise[:, None]).sum(0, dtype=float)) / spread + 1e-9

    def jackknife(cluster: Ints) -> tuple[Floats, Floats]:
        """Its error, with degrees of freedom. The plain clustered error is too small for a few clusters."""
        spreads = (summing(cluster) @ squares).astype(float)
        left_out = (summing(cluster) @ scores) / np.maximum(spread - spreads, 1e-9)
        count = np.maximum(spread**2 / ((spreads**2).sum(0) + 1e-18), 2)  # as many equal clusters would do
        error = np.sqrt((left_out**2).sum(0) * (count - 1) / count)
        return np.maximum(error, null_error / np.sqrt(count)), count - 1

    error, freedom = jackknife(task)
    p = np.maximum(special.stdtr(freedom, -abs(slope) / error), special.ndtr(-abs(slope) / null_error))
    deviate = np.minimum(-special.ndtri(p), abs(slope) / np.maximum(error, null_error))
    error, freedom = jackknife(group)
    # The error that equal noise would give, which the few tasks of a small corpus cannot undercut by luck.
    error = np.maximum(error, null_error * np.sqrt(((y - slope * x) ** 2).sum(0) / ((y * y).sum(0) + 1e-9)))
    return slope, special.stdtrit(freedom, 0.975) * error, np.sign(slope) * deviate


def _means(values: Any, groups: Ints) -> Any:
    sums = summing(groups) @ values
    return (sums.T / np.bincount(groups)).T.astype(np.float32)[groups]


def _demeaned(values: Any, *effects: Ints) -> Any:
    """Less the fixed effects, by alternating projections."""
    for _ in range(_MAX_SWEEPS):
        for groups in effects:
            means = _means(values, groups)
            values = values - means
        if len(effects) == 1 or abs(means).max(initial=0) < 1e-3:
            break
    return values


def share_with_interval(has: Flags, group: Ints, z: float = 1.96) -> tuple[float, float, float]:
    """With Wilson's interval, for as many independent rollouts as the groups are worth."""
    share = has.mean()
    groups = len(set(group))
    variance = (np.bincount(group, has - share) ** 2).sum() / len(has) ** 2 * groups / max(groups - 1, 1)
    size = min(share * (1 - share) / variance, len(has)) if variance > 1e-12 else groups
    middle = share + z * z / (2 * size)
    reach = z * np.sqrt(share * (1 - share) / size + (z / (2 * size)) ** 2)
    scale = 1 + z * z / size
    return share, min(max((middle - reach) / scale, 0), share), max(min((middle + reach) / scale, 1), share)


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
