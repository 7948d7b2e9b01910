"""The small table of numbers behind each figure."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rewardlab.analysis.bootstrap import draw_resamples, ratio
from rewardlab.analysis.comparison import compare, systems
from rewardlab.core.corpus import Turn
from rewardlab.core.labels import pass_metric
from rewardlab.core.scores import Scores
from rewardlab.core.slots import describe_goal, placeholders
from rewardlab.errors import unknown
from rewardlab.explorer.catalogue import Catalogue
from rewardlab.explorer.transcript import Column, outcome_text

_MOST_POSITIONS = 30
_MOST_KINDS = 12


def of_columns(columns: Sequence[Column], gamma: float = 0.0) -> pd.DataFrame:
    """goal, rollout_id, outcome, turn, response, and the reward or (for γ > 0) the return."""
    rows = [
        (
            describe_goal(c.rollout.goal)[:300],
            c.rollout.rollout_id,
            outcome_text(c.rollout),
            number,
            turn.response,
            value,
        )
        for c in columns
        for turn, (number, value) in zip(
            c.rollout.turns, next(iter(c.shown(gamma).values())).items(), strict=True
        )
    ]
    return pd.DataFrame(
        rows, columns=["goal", "rollout_id", "outcome", "turn", "response", "return" if gamma else "reward"]
    )


def dialogue(scores: Scores, dialogue_id: str, rollouts: Sequence[str] | None = None) -> pd.DataFrame:
    """The turns of some rollouts: by default the best and the worst."""
    catalogue = Catalogue([scores.select([dialogue_id])])
    known = [rollout.rollout_id for rollout in scores.corpus[dialogue_id].rollouts]
    for name in set(rollouts or ()) - set(known):
        raise unknown("rollout", name, known)
    return of_columns(catalogue.columns(dialogue_id, rollouts or catalogue.default_rollouts(dialogue_id)))


def all_rollouts(scores: Scores, dialogue_id: str) -> pd.DataFrame:
    """The turns of every rollout of a dialogue, the highest total first."""
    ranked = sorted(scores.corpus[dialogue_id].rollouts, key=lambda r: -scores[r.key].sum())
    return dialogue(scores, dialogue_id, [rollout.rollout_id for rollout in ranked])


def accuracy(table: Scores | pd.DataFrame) -> pd.DataFrame:
    """The rows of `compare` that say how often the better rollout wins."""
    table = compare(table) if isinstance(table, Scores) else table
    main = table["statistic"].isin(["pairwise_accuracy", "pooled_auc"]) & table["metric"].isin(
        headline(table["metric"])
    )
    return table[main] if main.any() else table


def headline(metrics: Sequence[str] | pd.Series) -> list[str]:
    """The metrics worth a figure: not the label that sums them, nor the soft twins of others."""
    names = list(dict.fromkeys(metrics))
    return [
        name for name in names if name != "label" and not (name.startswith("soft_") and name[5:] in names)
    ]


def totals_by_metric(scores: Scores, metric: str) -> pd.DataFrame:
    """Quantiles of the total reward, less its dialogue's mean, at each level of a metric."""
    if metric not in scores.corpus.metrics:
        raise unknown("metric", metric, scores.corpus.metrics)
    table = scores.rollouts[~scores.rollouts["is_reference"]].dropna(subset=metric)
    by_dialogue = table.groupby("dialogue_id")["total_reward"]
    grouped = len(table) > by_dialogue.ngroups
    totals = table["total_reward"] - (by_dialogue.transform("mean") if grouped else 0)
    levels = table[metric] if table[metric].nunique() <= 5 else pd.qcut(table[metric], 5, duplicates="drop")
    rows = []
    for _, values in table[metric].groupby(levels, observed=True):
        level = "–".join(
            dict.fromkeys(
                f"{end:.0f}" if abs(end) >= 10 else f"{end:.2g}" for end in (values.min(), values.max())
            )
        )
        quantiles = np.percentile(totals[values.index], [5, 25, 50, 75, 95])
        rows.append((metric, level, *quantiles, len(values), grouped))
    return pd.DataFrame(
        rows, columns=["metric", "level", "p5", "p25", "median", "p75", "p95", "n", "centred"]
    )


def system_means(scores: Scores) -> pd.DataFrame:
    return systems(scores)[["source", "relative_reward", *headline(scores.corpus.metrics)]]


def by_position(scores: Scores) -> pd.DataFrame:
    """The mean reward at each turn, for passes and fails apart where there are those."""
    metric = pass_metric(scores.corpus)
    names: dict[float, str] = {1: f"{metric} = 1", 0: f"{metric} = 0"}
    groups = [
        (names.get(r.metrics.get(metric, -1), "not evaluated") if metric else "all rollouts", number)
        for r in scores.corpus.rollouts
        for number in r.turn_numbers
    ]
    table = _means(scores, pd.DataFrame(groups, columns=["group", "turn"]))
    return table[(table["turn"] < _MOST_POSITIONS) & (table["n"] >= min(10, table["n"].max()))]


def by_kind(scores: Scores) -> pd.DataFrame:
    """The mean reward of the commonest kinds of turn."""
    kinds = [_kind(turn) for rollout in scores.corpus.rollouts for turn in rollout.turns]
    table = _means(scores, pd.DataFrame({"kind": kinds}))
    return table.nlargest(_MOST_KINDS, "n").sort_values("value", ascending=False)


def _kind(turn: Turn) -> str:
    """The corpus's own word for a turn, or else a plain description."""
    if turn.kind:
        return turn.kind
    given = set(placeholders(turn.response))
    for kind, slots in (
        ("gives a reference", {"reference"}),
        ("gives contact details", {"phone", "address", "postcode"}),
        ("names a venue or train", {"name", "trainid"}),
    ):
        if given & slots:
            return kind
    return "question" if "?" in turn.response else "statement" if turn.response.strip() else "empty"


def _means(scores: Scores, keys: pd.DataFrame) -> pd.DataFrame:
    dialogue_index, ids = pd.factorize(scores.turns["dialogue_id"])
    draws, rewards, rows = draw_resamples(len(ids), 1000, 0), scores.turns["reward"].to_numpy(), []
    for _, group in keys.groupby(list(keys)):
        at = group.index.to_numpy()
        sums, counts = (
            np.bincount(dialogue_index[at], weights, len(ids)).astype(float)
            for weights in (rewards[at], np.ones(len(at)))
        )
        rows.append({**group.iloc[0], **ratio(sums, counts, draws).columns()})
    return pd.DataFrame(rows)
