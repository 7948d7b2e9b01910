"""The label: the one number that is learned, a weighted sum of a rollout's metrics."""

import math
from collections.abc import Mapping, Sequence

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.errors import InputError, listing, unknown

Label = str | Mapping[str, float] | None

RANK_METRIC = "reciprocal_rank"  # what a `rank` column becomes, so that higher is better
_TASK_METRICS = ("success", "match", "soft_success", "soft_match")
_OUTCOME_METRICS = (
    "success",
    "passed",
    "pass",
    "resolved",
    "correct",
    "reward",
    "outcome",
    "score",
    "preferred",
)


def main_metric(metrics: Sequence[str]) -> str | None:
    """The metric that says whether a rollout worked, if its name gives that away."""
    if len(metrics) == 1:
        return metrics[0]
    return next((name for name in (*_OUTCOME_METRICS, RANK_METRIC) if name in metrics), None)


def resolve_label(label: Label, metrics: Sequence[str]) -> dict[str, float]:
    """The weight of each metric. With no `label`, the task's outcome is chosen by its name."""
    if not metrics:
        raise InputError(
            "No rollout has a metric, so there is nothing to rank. Add one, such as "
            '"metrics": {"success": 1} or a column "success".'
        )
    if label is None:
        if "success" in metrics:
            return {name: 1.0 for name in _TASK_METRICS if name in metrics}
        label = main_metric(metrics)
    if label is None:
        raise InputError(f"Which metric should be learned? Pass label= one of: {listing(metrics, 20)}.")
    weights = {label: 1.0} if isinstance(label, str) else dict(label)
    if "rank" in weights and RANK_METRIC in metrics:
        weights[RANK_METRIC] = weights.pop("rank")
    for name, weight in weights.items():
        if name not in metrics:
            raise InputError(
                f"The label needs a metric that the data lacks. {unknown('metric', name, metrics)}"
            )
        if not isinstance(weight, int | float) or not math.isfinite(weight):
            raise InputError(f"The label's weight for {name!r} must be a number, not {weight!r}.")
    return {name: float(weight) for name, weight in weights.items()}


def label_of(rollout: Rollout, weights: Mapping[str, float]) -> float:
    """NaN if a metric that the label needs is missing."""
    terms = [weight * rollout.metrics.get(name, math.nan) for name, weight in weights.items()]
    # Rounded, so that equal sums of fractions tie in whatever order they were added.
    return round(math.fsum(terms), 12) if terms else math.nan


def source_means(corpus: Corpus, weights: Mapping[str, float]) -> dict[str, float]:
    """The mean label of each source: what can be known without reading a rollout."""
    labels: dict[str, list[float]] = {}
    for rollout in corpus.rollouts:
        if not math.isnan(label := label_of(rollout, weights)):
            labels.setdefault(rollout.source, []).append(label)
    return {source: sum(values) / len(values) for source, values in labels.items()}


def successful(corpus: Corpus, weights: Mapping[str, float]) -> list[Rollout]:
    """The rollouts that passed; without a pass/fail metric, the best of each dialogue."""
    if metric := pass_metric(corpus):
        return [rollout for rollout in corpus.rollouts if rollout.metrics.get(metric) == 1]
    best = []
    for dialogue in corpus:
        labels = [label_of(rollout, weights) for rollout in dialogue.rollouts]
        top = max((label for label in labels if not math.isnan(label)), default=math.nan)
        best += [r for r, label in zip(dialogue.rollouts, labels, strict=True) if label == top]
    return best


def pass_metric(corpus: Corpus) -> str | None:
    """The main metric, if all that it says is pass (1) or fail (0)."""
    metric = main_metric(corpus.metrics)
    if metric and all(rollout.metrics.get(metric, 0) in (0, 1) for rollout in corpus.rollouts):
        return metric
    return None
