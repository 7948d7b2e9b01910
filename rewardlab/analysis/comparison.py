"""Does the total reward rank rollouts as the metrics do?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rewardlab.analysis import rankings
from rewardlab.analysis.baselines import BASELINES, total_baselines
from rewardlab.analysis.bootstrap import Estimate, draw_resamples, ratio
from rewardlab.analysis.rankings import Flags, Ints
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown

COLUMNS = ["metric", "statistic", "scorer", "value", "low", "high", "n"]
SIMILAR_LENGTH = 0.1  # the shorter rollout has at least 90% of the longer one's words


@dataclass(frozen=True)
class _Field:
    """The rollouts that compete, which is all but the references, as parallel arrays."""

    dialogue: Ints
    sources: Sequence[str]
    metrics: dict[str, Floats]
    totals: dict[str, Floats]
    resamples: Floats


def compare(
    scores: Scores, *others: Scores, against: str | None = None, resamples: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Agreement with each metric: metric, statistic, scorer, value, low, high, n.

    Rollouts are compared within their dialogue, references left out. `low` and `high` bound a 95%
    interval; `n` counts pairs for the pairwise statistics and dialogues for the others. NaN means
    undefined. With `against`, values are paired differences from that scorer or baseline.
    A metric for which no dialogue has two rollouts gets `pooled_auc`, across dialogues, instead.
    """
    field = _field(scores, others, resamples, seed)
    if against is not None and against not in field.totals:
        raise unknown("scorer", against, field.totals)
    rows = []
    for metric, values in field.metrics.items():
        found = {name: _estimates(field, totals, values) for name, totals in field.totals.items()}
        for statistic in next(iter(found.values())):
            for scorer, estimates in found.items():
                estimate = estimates[statistic]
                if against is not None:
                    estimate = estimate.minus(found[against][statistic])
                rows.append(
                    {"metric": metric, "statistic": statistic, "scorer": scorer, **estimate.columns()}
                )
    return pd.DataFrame(rows, columns=COLUMNS)


def accuracies(scores: Scores) -> dict[str, Estimate]:
    """The scorer's accuracy on each metric, with its resamples, to be combined with other runs'."""
    field = _field(scores, (), 1000, 0)
    totals = next(iter(field.totals.values()))
    return {
        metric: next(iter(_estimates(field, totals, values).values()))
        for metric, values in field.metrics.items()
    }


def shortcuts(scores: Scores, *others: Scores, resamples: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Pairwise accuracy where a shortcut cannot help, in the columns of `compare`.

    "similar_length" takes pairs within 10% of each other's word count. "unseen_sources" takes
    pairs of sources that the scorer never trained on, and appears only if there are any.
    """
    field = _field(scores, others, resamples, seed)
    length = field.totals["length"]
    subsets: dict[str, Callable[[Ints, Ints], Flags]] = {
        "similar_length": lambda i, j: (
            abs(length[i] - length[j]) <= SIMILAR_LENGTH * np.maximum(length[i], length[j])
        )
    }
    unseen = np.array([source not in scores.training.source_means for source in field.sources])
    if scores.training.source_means and unseen.any():
        subsets["unseen_sources"] = lambda i, j: unseen[i] & unseen[j]
    rows = []
    for metric, values in field.metrics.items():
        for subset, keep in subsets.items():
            for scorer, totals in field.totals.items():
                sums = np.zeros((2, field.resamples.shape[1]))
                for dialogues, at in rankings.stacks(field.dialogue, ~np.isnan(values)):
                    pairs = (rankings.order(values[at]) > 0) & keep(at[:, :, None], at[:, None, :])
                    sums[:, dialogues] = rankings.wins(rankings.reward_order(totals[at]), pairs)
                estimate = ratio(sums[0], sums[1], field.resamples)
                rows.append({"metric": metric, "statistic": subset, "scorer": scorer, **estimate.columns()})
    return pd.DataFrame(rows, columns=COLUMNS)


def systems(scores: Scores) -> pd.DataFrame:
    """A row for each source, best first: its mean total reward and the mean of each metric.

    Totals compare only within a dialogue, so `relative_reward` is the mean distance from the dialogue's
    mean total. `attrs["spearman"]` holds the rank correlation of the sources with each metric.
    """
    table = scores.rollouts[~scores.rollouts["is_reference"]]
    centred = table["total_reward"] - table.groupby("dialogue_id")["total_reward"].transform("mean")
    metrics = list(scores.corpus.metrics)
    groups = table[metrics].assign(relative_reward=centred).groupby(table["source"])
    means = groups.mean()[["relative_reward", *metrics]].assign(rollouts=groups.size())
    result = means.sort_values("relative_reward", ascending=False).reset_index()
    result.attrs["spearman"] = means.corr(method="spearman").loc["relative_reward", metrics].to_dict()
    return result


def named_apart(scorers: Sequence[Scores]) -> dict[str, Scores]:
    """Scorers by name, with a number added to a name that is taken."""
    named: dict[str, Scores] = {}
    for scores in scorers:
        options = (scores.name, *(f"{scores.name} {n}" for n in range(2, len(scorers) + 2)))
        named[next(name for name in options if name not in named and name not in BASELINES)] = scores
    return named


def _field(scores: Scores, others: Sequence[Scores], resamples: int, seed: int) -> _Field:
    if not scores.corpus.metrics:
        raise InputError(
            "These rollouts have no metric to compare the reward with. Add one, such as success."
        )
    competing = ~scores.rollouts["is_reference"].to_numpy(dtype=bool)
    table = scores.rollouts[competing]
    dialogue, names = pd.factorize(table["dialogue_id"])
    totals = {
        name: np.array([one[rollout.key].sum() for rollout in scores.corpus.rollouts])
        for name, one in named_apart([scores, *others]).items()
    } | total_baselines(scores)
    metrics = [*scores.corpus.metrics, *(["label"] if len(scores.label) > 1 else [])]
    return _Field(
        dialogue,
        table["source"].tolist(),
        {name: table[name].to_numpy(dtype=float) for name in metrics},
        {name: values[competing] for name, values in totals.items()},
        draw_resamples(len(names), resamples, seed),
    )


def _estimates(field: _Field, totals: Floats, metric: Floats) -> dict[str, Estimate]:
    known = ~np.isnan(metric)
    stacks = list(rankings.stacks(field.dialogue, known))
    if not stacks and known.any():
        return {
            "pooled_auc": _pooled(totals[known], metric[known], field.resamples[:, field.dialogue[known]])
        }
    sums = {name: np.zeros((2, field.resamples.shape[1])) for name in rankings.STATISTICS}
    for dialogues, at in stacks:
        floor = min(np.nanmin(metric), 0)
        for name, found in rankings.list_statistics(totals[at], metric[at], floor).items():
            sums[name][:, dialogues] = found
    estimates = {name: ratio(found[0], found[1], field.resamples) for name, found in sums.items()}
    if estimates["tied_pairs"].value == 1:  # a constant scorer has no correlation, not one of 0
        for name in ("spearman", "kendall"):
            estimates[name] = Estimate(np.nan, estimates[name].resampled * np.nan, 0)
    return estimates


def _pooled(totals: Floats, metric: Floats, weights: Floats) -> Estimate:
    """Good means above the metric's mean, which for pass/fail is a pass."""
    good = metric > metric.mean()
    value = rankings.pooled_auc(totals, good, np.ones((1, len(totals))))[0]
    return Estimate(float(value), rankings.pooled_auc(totals, good, weights), len(totals))
