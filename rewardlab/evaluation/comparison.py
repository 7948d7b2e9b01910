"""Does the total reward rank rollouts as the metrics do? As a whole, without shortcuts, and by system."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from rewardlab.data import Flags, Floats, Ints, Scores, main_metric, unique
from rewardlab.data.labels import outcome_metrics
from rewardlab.errors import InputError
from rewardlab.evaluation import rankings
from rewardlab.evaluation.baselines import total_baselines
from rewardlab.evaluation.bootstrap import Estimate, mean_of, ratio, spearman, task_resamples
from rewardlab.evaluation.judging import Judged, Measured, as_table, judged
from rewardlab.evaluation.rankings import auc

SIMILAR_LENGTH = 0.1  # the shorter rollout has at least 90% of the longer one's words
ACCURACIES = ("pairwise_accuracy", "pooled_auc")

Subset = Callable[[Ints, Ints], Flags]  # which pairs count, by the rows of the better and the worse


class _Pairs(NamedTuple):
    """Counts for each task."""

    every: Floats
    won: dict[str, Floats]  # by scorer; a tie counts a half
    tied: dict[str, Floats]


class Ranking:
    """The judged rollouts as parallel arrays, with every scorer's and baseline's totals."""

    def __init__(self, compared: Judged, resamples: int = 1000, seed: int = 0) -> None:
        self.compared = compared
        self.scores = scores = compared.informed
        if not scores.corpus.metrics:
            raise InputError("These rollouts have no metric to compare the reward with. Add an outcome.")
        table = scores.rollouts
        self.task: Ints = scores.corpus.task_numbers
        self.resamples = task_resamples(scores.corpus, resamples, seed)
        tables = {name: own.rollouts for name, own in compared.scorers.items()}
        totals = {name: own["total_reward"].to_numpy(float) for name, own in tables.items()}
        self.totals = totals | total_baselines(scores)
        # A metric that the label counts against a rollout is better where it is lower.
        self.signs = {name: np.sign(scores.label.get(name) or 1) for name in scores.corpus.metrics}
        self.signs |= {"label": 1} if len(scores.label) > 1 else {}
        self.metrics = {name: sign * table[name].to_numpy(dtype=float) for name, sign in self.signs.items()}

    @cached_property
    def levels(self) -> dict[str, Floats]:
        return {name: rankings.levels(self.task, totals) for name, totals in self.totals.items()}

    def is_pooled(self, metric: str) -> bool:
        """Whether most rollouts that have this metric are the only attempt at their task."""
        sizes = np.bincount(self.task[~np.isnan(self.metrics[metric])])
        return bool(2 * sizes[sizes > 1].sum() < sizes.sum())

    def accuracy(self, metrics: Iterable[str], *, every_statistic: bool = False) -> Measured:
        measured: Measured = {}
        for metric in metrics:
            if self.is_pooled(metric):
                measured[metric, "pooled_auc"] = self._pooled(metric, np.zeros_like(self.task))
                if every_statistic and self.scores.corpus.is_chats:
                    measured[metric, "spearman"] = {
                        name: spearman(totals, self.metrics[metric], self.task, self.resamples)
                        for name, totals in self.totals.items()
                    }
                continue
            pairs = self._count(metric)
            measured[metric, "pairwise_accuracy"] = self._accuracies(pairs)
            if balanced := self._balanced(metric):
                measured[metric, "balanced_accuracy"] = balanced
            for name in self.totals if every_statistic else ():
                for statistic, estimate in self._by_list(metric, name, pairs).items():
                    measured.setdefault((metric, statistic), {})[name] = estimate
        return self.compared.without_outcome_readers(measured)

    def without_shortcuts(self, metrics: Iterable[str]) -> Measured:
        length = self.totals["length"]
        known = self.scores.training.source_means
        unseen = np.array([bool(known) and r.source not in known for r in self.scores.corpus.rollouts])
        near = SIMILAR_LENGTH * length
        subsets: dict[str, Subset] = {}
        subsets["similar_length"] = lambda i, j: abs(length[i] - length[j]) <= np.maximum(near[i], near[j])
        strata = {"similar_length": (np.log(length + 0.5) // -np.log(1 - SIMILAR_LENGTH)).astype(np.int64)}
        if unseen.any():
            subsets["unseen_sources"] = lambda i, j: unseen[i] & unseen[j]
            strata["unseen_sources"] = np.where(unseen, -1, np.arange(len(unseen)))
        measured: Measured = {}
        for metric, name in product(metrics, subsets):
            if self.is_pooled(metric):
                measured[metric, name] = self._pooled(metric, strata[name])
            else:
                measured[metric, name] = self._accuracies(self._count(metric, subsets[name]))
        return self.compared.without_outcome_readers(measured)

    def tasks_that_differ(self, metric: str) -> int:
        """How many tasks a figure for this metric rests on."""
        table = pd.Series(self.metrics[metric]).groupby(self.task).nunique()
        ids = self.scores.corpus.ids
        tasks = self.scores.corpus.copies
        return len({tasks[ids[i]] for i in table.index[table > (not self.is_pooled(metric))]})

    def _balanced(self, metric: str) -> dict[str, Estimate]:
        """The mean of the accuracies where the stronger source won, and where it lost. Empty without both."""
        if (mean := self.totals.get("source mean")) is None:
            return {}
        stronger_won = self._count(metric, lambda i, j: mean[i] > mean[j])
        sides = [stronger_won, self._count(metric, lambda i, j: mean[i] < mean[j])]
        if not all(side.every.any() for side in sides):
            return {}
        won, lost = map(self._accuracies, sides)
        return {name: _mean(won[name], lost[name]) for name in won}

    def _by_list(self, metric: str, name: str, pairs: _Pairs) -> dict[str, Estimate]:
        """One scorer's further statistics."""
        counts = pairs.won[name], pairs.every
        sums = rankings.list_statistics(self.task, self.levels[name], self.metrics[metric], *counts)
        best, lists = sums["best_of_list"]
        sums["best_of_list"] = self.signs[metric] * best, lists
        sums = {"tied_pairs": (pairs.tied[name], pairs.every)} | sums
        estimates = {statistic: ratio(*of_tasks, self.resamples) for statistic, of_tasks in sums.items()}
        if pairs.tied[name].sum() == pairs.every.sum():  # a constant scorer has no correlation, not one of 0
            estimates |= dict.fromkeys(("spearman", "kendall"), estimates["spearman"].undefined())
        return estimates

    def _count(self, metric: str, keep: Subset | None = None) -> _Pairs:
        """Of the pairs that differ in a metric."""
        size = self.resamples.shape[1]
        every = np.zeros(size)
        won, tied = ({name: np.zeros(size) for name in self.totals} for _ in range(2))
        for better, worse in rankings.pairs(self.task, self.metrics[metric]):
            if keep:
                kept = keep(better, worse)
                better, worse = better[kept], worse[kept]
            task = self.task[better]
            every += np.bincount(task, minlength=size)
            for name, levels in self.levels.items():
                points = rankings.wins(levels, better, worse)
                won[name] += np.bincount(task, points, size)
                tied[name] += np.bincount(task[points == 0.5], minlength=size)
        return _Pairs(every, won, tied)

    def _accuracies(self, pairs: _Pairs) -> dict[str, Estimate]:
        return {name: ratio(won, pairs.every, self.resamples) for name, won in pairs.won.items()}

    def _pooled(self, metric: str, strata: Ints) -> dict[str, Estimate]:
        """Good means above the metric's mean, which for pass/fail is a pass."""
        known = ~np.isnan(values := self.metrics[metric])
        good = values[known] > values[known].mean()
        judge = partial(auc, good=good, task=self.task[known], resamples=self.resamples, strata=strata[known])
        return {name: judge(totals[known]) for name, totals in self.totals.items()}


def _mean(a: Estimate, b: Estimate) -> Estimate:
    return Estimate((a.value + b.value) / 2, (a.resampled + b.resampled) / 2, a.n + b.n)


def compare(
    scores: Scores,
    *others: Scores,
    against: str | None = None,
    resamples: int = 1000,
    seed: int = 0,
    held_out: bool = True,
) -> pd.DataFrame:
    """How well the total reward ranks each task's rollouts, beside the baselines. References are left out.

    Args:
        scores, *others: The rewards of one or more scorers.
        against: A scorer or baseline. Values are then paired differences from it.
        resamples, seed: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A row for each metric, statistic and scorer, with its `value` from `low` to `high` at 95%; NaN is
        undefined. `n` counts pairs for the pairwise statistics, and tasks for the others. Where most tasks
        have one attempt, a metric gets `pooled_auc`, across tasks, in place of `pairwise_accuracy`, and
        conversations also `spearman`.

    Example:
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=10))
        >>> rl.compare(scores).loc[0, ["metric", "statistic", "value"]].values.astype(str).tolist()
        ['success', 'pairwise_accuracy', '1.0']
    """
    compared = judged([scores, *others], held_out)
    ranking = Ranking(compared, resamples, seed)
    table = as_table(ranking.accuracy(ranking.metrics, every_statistic=True), against)
    table.attrs["main metrics"] = main_metrics(compared.informed)
    return compared.announced(table)


def main_metrics(scores: Scores) -> list[str]:
    """The metrics worth a sentence or a figure: the label's, then other outcomes, but no soft twin of one."""
    outcomes = outcome_metrics(scores.corpus)
    label = scores.label
    names = [main_metric(label), *label, *outcomes] if label else outcomes or list(scores.corpus.metrics)
    soft_twins = {f"soft_{name}" for name in names}
    return [name for name in unique(names) if name in scores.corpus.metrics and name not in soft_twins]


def shortcuts(
    scores: Scores, *others: Scores, resamples: int = 1000, seed: int = 0, held_out: bool = True
) -> pd.DataFrame:
    """Ranking accuracy where neither length nor knowing the source can help.

    Args:
        scores, *others: The rewards of one or more scorers.
        resamples, seed: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        The columns of `compare`. The statistic "similar_length" takes pairs within 10% of each other's word
        count. "unseen_sources" takes pairs of sources that the scorer never trained on, if there are any.

    Example:
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=10))
        >>> rl.shortcuts(scores)["statistic"].unique().tolist()
        ['similar_length']
    """
    compared = judged([scores, *others], held_out)
    ranking = Ranking(compared, resamples, seed)
    return compared.announced(as_table(ranking.without_shortcuts(ranking.metrics)))


def systems(scores: Scores, *, resamples: int = 1000, seed: int = 0, held_out: bool = True) -> pd.DataFrame:
    """How whole systems compare, by the reward and by each metric.

    Args:
        scores: The rewards.
        resamples, seed: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A row for each source, best first. `relative_reward` is its mean distance from the task's mean total,
        or where sources mostly do not share tasks, from the corpus's. That and each metric's mean have a 95%
        interval in `NAME_low` and `NAME_high`. `attrs["spearman"]` correlates the reward with each metric.

    Example:
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=20))
        >>> round(rl.systems(scores).attrs["spearman"]["success"], 2)
        1.0
    """
    compared = judged([scores], held_out)
    corpus = compared.first.corpus
    table = compared.first.rollouts
    metrics = list(corpus.metrics)
    tasks = table.groupby(corpus.task_numbers)
    totals = table["total_reward"]
    is_shared = tasks["source"].transform("nunique") > 1
    centred = totals - totals.mean()
    if is_shared.mean() >= 0.5:
        centred = (totals - tasks["total_reward"].transform("mean"))[is_shared]
    draws = task_resamples(corpus, resamples, seed)
    places = pd.factorize(table["dialogue_id"])[0]
    rows = []
    for source, of_source in table.assign(relative_reward=centred).groupby("source"):
        means: dict[str, float] = {}
        bounds: dict[str, float] = {}
        for name in ("relative_reward", *metrics):
            known = of_source[name].dropna()
            estimate = mean_of(known, places[known.index], draws).columns()
            means[name] = estimate["value"]
            bounds |= {f"{name}_low": estimate["low"], f"{name}_high": estimate["high"]}
        rows.append({"source": source, **means, "rollouts": len(of_source), **bounds})
    result = pd.DataFrame(rows).sort_values("relative_reward", ascending=False, ignore_index=True)
    correlations = result[["relative_reward", *metrics]].corr(method="spearman")
    result.attrs["spearman"] = correlations.loc["relative_reward", metrics].to_dict()
    return compared.announced(result)


def disagreements(scores: Scores, *, most: int = 20, held_out: bool = True) -> pd.DataFrame:
    """The pairs of rollouts that the reward ranks most firmly the wrong way round.

    Args:
        scores: The rewards.
        most: The number of pairs to list for each metric.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A row for each pair: metric, dialogue_id, better, worse, metric_gap and reward_gap, which is negative.

    Example:
        >>> scores = rl.score(lambda rollout: -rollout.metrics["success"], rl.demo_corpus(dialogues=10))
        >>> rl.disagreements(scores, most=1).loc[0, ["metric_gap", "reward_gap"]].astype(float).tolist()
        [1.0, -1.0]
    """
    compared = judged([scores], held_out)
    ranking = Ranking(compared, 1)
    table = compared.first.rollouts
    totals = next(iter(ranking.totals.values()))
    ids = table["rollout_id"].to_numpy()
    rows = []
    for metric in main_metrics(compared.first):
        values = ranking.metrics[metric]
        wrong = []
        for better, worse in rankings.pairs(ranking.task, values):
            gaps = totals[better] - totals[worse]
            worst = np.argsort(gaps, kind="stable")[:most]
            wrong += [(gaps[k], better[k], worse[k]) for k in worst if gaps[k] < 0]
        for gap, i, j in sorted(wrong)[:most]:
            rows.append((metric, table["dialogue_id"][i], ids[i], ids[j], values[i] - values[j], gap))
    columns = ["metric", "dialogue_id", "better", "worse", "metric_gap", "reward_gap"]
    return compared.announced(pd.DataFrame(rows, columns=columns))
