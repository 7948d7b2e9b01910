"""Labels: the weighted sum of a rollout's metrics that is learned, and the labels of turns."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rewardlab.data.corpus import Corpus
from rewardlab.data.lists import grouped
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.turns import Turn
from rewardlab.errors import InputError, listing, unknown
from rewardlab.progress import progress_bar

Label = str | Mapping[str, float] | None
Weights = Mapping[str, float]

RANK_METRIC = "reciprocal_rank"  # what a `rank` column becomes, so that higher is better
_TASK_METRICS = ("success", "match", "soft_success", "soft_match")
# The most trusted first.
_OUTCOMES = (
    f"success passed pass resolved correct reward outcome score preferred {RANK_METRIC} successful succeeded "
    "solved won win ok accepted label correctness accuracy acc exact_match match rating csat csat_score "
    "stars satisfaction satisfaction_score feedback f1 bleu"
).split()
_ABOVE_HALF = math.nextafter(0.5, 1)
_QUALIFIERS = re.compile(
    r"^((is|was|task|tests?|all|final|overall|total|eval|judge|user|customer|logged|episode|star(?!s))_?)+"
)
_RATING = re.compile("rating|csat|stars|satisfaction|feedback|thumb", re.IGNORECASE)
Outcome = Callable[[Rollout], float]


def is_outcome(name: str) -> bool:
    """Whether a name says how well a rollout did, higher being better: `is_correct`, but not `risk_score`."""
    return _rank(name) < math.inf


def _rank(name: str) -> float:
    bare = name.lower() if name.lower() in _OUTCOMES else _QUALIFIERS.sub("", name.lower())
    return _OUTCOMES.index(bare) + (bare != name) / 2 if bare in _OUTCOMES else math.inf


def outcome_metrics(corpus: Corpus) -> list[str]:
    """The metrics whose names say that they are outcomes, or whose values did: `resolved`, `thumbs_up`."""
    by_value = [name for name in corpus.origin.outcomes if name in corpus.metrics]
    outcomes = sorted({*filter(is_outcome, corpus.metrics), *by_value}, key=lambda name: (_rank(name), name))

    def varies(name: str) -> bool:
        return len({rollout.metrics[name] for rollout in corpus.rollouts if name in rollout.metrics}) > 1

    # In an export of closed tickets, every status is "resolved". Elsewhere a suite may truly pass in full.
    is_rated = any(map(varies, filter(_RATING.search, corpus.metrics)))
    return list(filter(varies, outcomes)) if is_rated else outcomes


def default_label(corpus: Corpus) -> dict[str, float]:
    """Empty if no metric is plainly an outcome."""
    if stated := corpus.given.label:
        return dict(stated)
    first = outcome_metrics(corpus)[:1]
    if first == ["success"]:
        return {name: 1.0 for name in _TASK_METRICS if name in corpus.metrics}
    return dict.fromkeys(first, 1.0)


def resolve_label(label: Label, corpus: Corpus) -> dict[str, float]:
    """The weight of each metric. With no `label`, the task's outcome is chosen, or else nothing is."""
    metrics = corpus.metrics
    if label is None and not (label := default_label(corpus)):
        raise _no_outcome(corpus)
    weights = {label: 1.0} if isinstance(label, str) else dict(label)
    if "rank" in weights and RANK_METRIC in metrics:
        weights[RANK_METRIC] = weights.pop("rank")
    for name, weight in weights.items():
        if name not in metrics:
            choices = unknown("metric", name, metrics)
            raise InputError(f"The label needs a metric that the data lacks. {choices}")
        if not isinstance(weight, int | float) or not math.isfinite(weight):
            raise InputError(f"The label's weight for {name!r} must be a number, not {weight!r}.")
    return {name: float(weight) for name, weight in weights.items()}


def _no_outcome(corpus: Corpus) -> InputError:
    others = f" Other fields: {listing(corpus.tags, 20)}." if corpus.tags else ""
    advice = (
        'To read the outcome from another field, pass fields={"success": "NAME"}; '
        'from another file, outcomes="results.csv".'
    )
    if not corpus.metrics:
        return InputError(f"No rollout has a metric, so there is nothing to rank.{others} {advice}")
    first = corpus.metrics[0]
    return InputError(
        f"No metric is plainly an outcome. The candidates are: {listing(corpus.metrics, 20)}. Choose one and "
        f'its direction: label="{first}" if higher is better, or label={{"{first}": -1}} if lower is better '
        f"(in a command, -p label '{{\"{first}\": -1}}').{others} {advice}"
    )


def describe_label(weights: Weights) -> str:
    if len(weights) == 1:
        [(name, weight)] = weights.items()
        return f"{name} ({'higher' if weight > 0 else 'lower'} is better)"
    return f"{as_sum(weights)} (higher is better)" if weights else "none"


def as_sum(weights: Weights) -> str:
    terms = (name if weight == 1 else f"{weight:g} × {name}" for name, weight in weights.items())
    return " + ".join(terms).replace("+ -", "− ")


def main_metric(weights: Weights) -> str:
    """The metric of a label that best says whether a rollout worked."""
    return min(weights, key=_rank, default="")


def label_of(rollout: Rollout, weights: Weights) -> float:
    """NaN if a metric that the label needs is missing."""
    terms = [weight * rollout.metrics.get(name, math.nan) for name, weight in weights.items()]
    # Rounded, so that equal sums of fractions tie in whatever order they were added.
    return round(math.fsum(terms), 12) if terms else math.nan


def source_means(corpus: Corpus, weights: Weights) -> dict[str, float]:
    """The mean label of each source: what can be known without reading a rollout."""
    pairs = ((rollout.source, label_of(rollout, weights)) for rollout in corpus.rollouts)
    labels = grouped((source, label) for source, label in pairs if not math.isnan(label))
    return {source: sum(values) / len(values) for source, values in labels.items()}


class PassRule(NamedTuple):
    """A rollout passes if `sign` × its `metric` is at least `least`."""

    metric: str
    sign: float
    least: float

    def __str__(self) -> str:
        bound = self.sign * self.least
        if self.least == _ABOVE_HALF:
            return f"{self.metric} above 0.5"
        return f"{self.metric} of {bound:g} or {'more' if self.sign > 0 else 'less'}"


def pass_rule(corpus: Corpus, weights: Weights) -> PassRule | None:
    """The fixed bar that a pass must reach. None for an outcome without a known scale, such as a cost."""
    main = main_metric(weights)
    if main in corpus.metrics and (stated := corpus.given.pass_at) is not None:
        sign = math.copysign(1, weights[main])
        return PassRule(main, sign, sign * stated)
    for metric in (main, *outcome_metrics(corpus)[:1]):
        values = [r.metrics[metric] for r in corpus.rollouts if metric in r.metrics]
        sign = math.copysign(1, weights.get(metric, 1))
        if values and set(values) <= {0, 1}:
            return PassRule(metric, sign, max(sign, 0))
        is_share = bool(values) and all(abs(value) <= 1 for value in values)
        if is_share and sign > 0 and (is_outcome(metric) or metric in corpus.origin.outcomes):
            return PassRule(metric, sign, _ABOVE_HALF)
    return None


def passes(corpus: Corpus, weights: Weights) -> dict[Key, bool]:
    """Whether each rollout with an outcome passed. Empty without a `pass_rule`: 2 stars may be the best."""
    if not (rule := pass_rule(corpus, weights)):
        return {}
    judged = (rollout for rollout in corpus.rollouts if rule.metric in rollout.metrics)
    return {r.key: rule.sign * r.metrics[rule.metric] >= rule.least for r in judged}


def is_rated(corpus: Corpus, weights: Weights) -> bool:
    """Whether these are conversations with one rating each, of which nobody says that they pass or fail."""
    main = main_metric(weights)
    if not main or not corpus.is_chats or corpus.has_repeats or corpus.given.pass_at is not None:
        return False
    return bool(_RATING.search(main)) or not is_outcome(main) or not pass_rule(corpus, weights)


def went_well(corpus: Corpus, weights: Weights) -> dict[Key, bool]:
    """The passes, for uses that only need better and worse runs, and call none a pass.

    Without a `pass_rule`, the best attempts at each task went well, or with one attempt at each, those above
    the middle of the range; of ratings, above their mean. A score of 0 never did, unless scores can be lower.
    """
    if passed := passes(corpus, weights):
        return passed
    labels = {r.key: label for r in corpus.rollouts if not math.isnan(label := label_of(r, weights))}
    lowest = min(labels.values(), default=0)
    highest = max(labels.values(), default=0)
    if labels and is_rated(corpus, weights):
        mean = round(math.fsum(labels.values()) / len(labels), 12)
        return {key: label >= mean for key, label in labels.items()}
    if not corpus.has_repeats or len(set(labels.values())) == 2:
        return {key: label >= (lowest + highest) / 2 for key, label in labels.items()}
    best = {task: max(labels.get(r.key, -math.inf) for r in runs) for task, runs in corpus.by_task.items()}
    is_best = {key: label == best[corpus.tasks[key[0]]] for key, label in labels.items()}
    return {key: is_best[key] and not label == lowest == 0 for key, label in labels.items()}


def successful(corpus: Corpus, weights: Weights) -> list[Rollout]:
    passed = went_well(corpus, weights)
    return [rollout for rollout in corpus.rollouts if passed.get(rollout.key)]


def with_metric(corpus: Corpus, name: str, measure: Callable[[Rollout], Any]) -> Corpus:
    """The corpus with one more metric, computed by a user's function. None leaves it missing."""

    def measured(rollout: Rollout) -> Rollout:
        if (value := measure(rollout)) is None:
            return rollout
        if not hasattr(value, "__float__") or not math.isfinite(value):
            raise InputError(
                f"The metric {name} gave {value!r:.80} for {rollout.key}. Return a number or None."
            )
        return replace(rollout, metrics={**rollout.metrics, name: float(value)})

    return corpus.with_rollouts(map(measured, corpus.rollouts))


def turn_labels(rollout: Rollout) -> list[float | None]:
    """People often mark only the wrong step. Where all marks are negative, the other turns count as 0."""
    labels = [turn.label for turn in rollout.turns]
    marks = [label for label in labels if label is not None]
    if marks and max(marks) < 0:
        return [label or 0.0 for label in labels]
    return labels


def ordered_turns(rollout: Rollout) -> list[tuple[int, int]]:
    """The indexes of each two turns whose labels differ, the better first."""
    labelled = [(index, label) for index, label in enumerate(turn_labels(rollout)) if label is not None]
    return [(high, low) for high, better in labelled for low, worse in labelled if better > worse]


def with_pivotal(rollout: Rollout, outcome: Outcome, may_count: Callable[[Turn], bool] = bool) -> Rollout:
    """Blank each response of a successful rollout in turn, and mark those that it needed."""
    passed = outcome(rollout) >= 1
    turns = []
    for index, turn in enumerate(rollout.turns):
        is_needed = passed and may_count(turn) and outcome(rollout.with_turn(index, response="")) < 1
        mark = bool(is_needed) if passed else None
        turns.append(turn if turn.pivotal is mark else replace(turn, pivotal=mark))
    return replace(rollout, turns=tuple(turns))


def mark_pivotal(corpus: Corpus, outcome: Outcome) -> Corpus:
    """Find the pivotal turns. The demo and MultiWOZ come already marked.

    Args:
        corpus: The rollouts.
        outcome: A function that returns True for a success. It must read the turns, and not the metrics.

    Returns:
        A copy of the corpus with `Turn.pivotal` set.

    Example:
        >>> turns = (rl.Turn(response="Hello."), rl.Turn(response="It is 42."))
        >>> corpus = rl.Corpus.from_rollouts([rl.Rollout(dialogue_id="t", rollout_id="a", turns=turns)])
        >>> marked = rl.mark_pivotal(corpus, lambda rollout: "42" in rollout.turns[-1].text)
        >>> [turn.pivotal for turn in marked.rollouts[0].turns]
        [False, True]
    """
    rollouts = progress_bar(corpus.rollouts, desc="Finding pivotal turns", unit="rollout")
    return corpus.with_rollouts(with_pivotal(rollout, outcome) for rollout in rollouts)
