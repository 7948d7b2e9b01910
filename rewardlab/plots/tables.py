"""The small table of numbers behind each figure."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rewardlab.data import Scores, Turn, is_rated, passes, unique, went_well
from rewardlab.data.labels import is_outcome
from rewardlab.data.multiwoz.slots import placeholders
from rewardlab.errors import unknown
from rewardlab.evaluation.bootstrap import mean_of, task_resamples
from rewardlab.evaluation.comparison import ACCURACIES, compare, main_metrics, systems
from rewardlab.evaluation.judging import judged

_MAX_POSITIONS = 30
_MAX_KINDS = 12
_MAX_METRICS = 4


def accuracy(table: Scores | pd.DataFrame) -> pd.DataFrame:
    """The rows of `compare` that say how often the better rollout wins."""
    table = compare(table) if isinstance(table, Scores) else table
    metrics = table.attrs.get("main metrics", table["metric"].unique())[:_MAX_METRICS]
    main = table["statistic"].isin(ACCURACIES) & table["metric"].isin(metrics)
    return table[main] if main.any() else table


def headline(metrics: Iterable[str]) -> list[str]:
    """The metrics worth a figure: outcomes if there are any, but not the soft twins of others."""
    names = [name for name in dict.fromkeys(metrics) if name != "label" and not name.startswith("soft_")]
    return (list(filter(is_outcome, names)) or names)[:_MAX_METRICS]


def strongest(weights: pd.DataFrame, most: int = 8) -> pd.DataFrame:
    """The features that pay most, and those that cost most. A rare one counts for less.

    Their weights are multiplied by the root of their tasks, and of several with one weight, one is kept.
    """
    weights = weights[~weights["weight"].round(6).duplicated()]
    strength = weights["weight"] * weights["tasks"].fillna(1) ** 0.5
    chosen = [*strength[strength > 0].nlargest(most).index, *strength[strength < 0].nsmallest(most).index]
    return weights.loc[chosen].sort_values("weight", ascending=False)


def totals_by_metric(scores: Scores, metric: str) -> pd.DataFrame:
    """Quantiles of the total reward, less its task's mean, at each level of a metric."""
    if metric not in scores.corpus.metrics:
        raise unknown("metric", metric, scores.corpus.metrics)
    scores = judged([scores]).first
    table = scores.rollouts.dropna(subset=metric)
    by_dialogue = table.groupby(table["dialogue_id"].map(scores.corpus.tasks))["total_reward"]
    grouped = scores.corpus.has_repeats
    totals = table["total_reward"] - (by_dialogue.transform("mean") if grouped else 0)
    levels = table[metric] if table[metric].nunique() <= 5 else pd.qcut(table[metric], 5, duplicates="drop")
    rows = []
    for _, values in table[metric].groupby(levels, observed=True):
        ends = (f"{end:.0f}" if abs(end) >= 10 else f"{end:.2g}" for end in (values.min(), values.max()))
        level = "–".join(unique(ends))
        quantiles = np.percentile(totals[values.index], [5, 25, 50, 75, 95])
        rows.append((metric, level, *quantiles, len(values), grouped))
    return pd.DataFrame(rows, columns="metric level p5 p25 median p75 p95 n centred".split())


def system_means(scores: Scores) -> pd.DataFrame:
    return systems(scores)[["source", "relative_reward", *main_metrics(scores)[:_MAX_METRICS]]]


def by_position(scores: Scores) -> pd.DataFrame:
    """The mean reward at each turn, for passes and fails apart where there are those."""
    scores = judged([scores]).first
    passed = passes(scores.corpus, scores.label)
    names = {True: "passed", False: "failed", None: "not evaluated"}
    if is_rated(scores.whole.corpus, scores.label):
        passed = went_well(scores.corpus, scores.label)
        names = {True: "rated higher", False: "rated below the mean", None: "not rated"}
    group = {r.key: names[passed.get(r.key)] if passed else "all rollouts" for r in scores.corpus.rollouts}
    turns = [(group[r.key], number) for r in scores.corpus.rollouts for number in r.turn_numbers]
    table = _means(scores, pd.DataFrame(turns, columns=["group", "turn"]))
    return table[(table["turn"] < _MAX_POSITIONS) & (table["n"] >= min(10, table["n"].max()))]


def by_kind(scores: Scores) -> pd.DataFrame:
    """The mean reward of the commonest kinds of turn, without references, as in every other figure."""
    scores = scores.on(scores.corpus.filter(lambda rollout: not rollout.is_reference))
    turns = (turn for rollout in scores.corpus.rollouts for turn in rollout.turns)
    kinds = [turn.kinds if turn.kinds and not turn.calls else [_kind(turn)] for turn in turns]
    table = _means(scores, pd.DataFrame({"kind": kinds}).explode("kind"))
    table["kind"] = table["kind"].replace("reply", "other replies")
    return table.nlargest(_MAX_KINDS, "n").sort_values("value", ascending=False)


def _kind(turn: Turn) -> str:
    """A turn's tool, or else a plain description."""
    if turn.calls:
        return turn.calls[0].name + ", failed" * turn.calls[0].failed
    given = set(placeholders(turn.response))
    for kind, slots in (
        ("gives a reference", {"reference"}),
        ("gives contact details", {"phone", "address", "postcode"}),
        ("names a venue or train", {"name", "trainid"}),
    ):
        if given & slots:
            return kind
    if not turn.response.strip():
        return "empty"
    return "question" if "?" in turn.response else "statement"


def _means(scores: Scores, keys: pd.DataFrame) -> pd.DataFrame:
    tasks = pd.factorize(scores.turns["dialogue_id"])[0]
    draws = task_resamples(scores.corpus)
    rewards = scores.turns["reward"].to_numpy()
    rows = []
    for _, group in keys.groupby(list(keys)):
        rows.append({**group.iloc[0], **mean_of(rewards[group.index], tasks[group.index], draws).columns()})
    return pd.DataFrame(rows)
