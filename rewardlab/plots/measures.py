"""Figures of how a reward is judged."""

from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd
from matplotlib.axes import Axes

from rewardlab.data import Scores
from rewardlab.errors import InputError
from rewardlab.evaluation.baselines import BEST_BASELINE
from rewardlab.plots import tables
from rewardlab.plots.style import Width, interval_plot, method_look, shortened

if TYPE_CHECKING:
    from rewardlab.evaluation.probes import Probed

Data: TypeAlias = Scores | pd.DataFrame

_HEADINGS = {"pivotal": "pivotal turns", "turn_label": "turn labels", "wrong_step": "wrong steps"}
_HEADINGS["among_writes"] = "among writes"
_QUANTITIES = {"pairwise_accuracy": "pairwise accuracy", "pooled_auc": "AUC across tasks"}
_CHANCE_IS_HALF = (*_QUANTITIES, "balanced_accuracy", "credit", "similar_length", "unseen_sources")


def agreement(data: Data, *, ax: Axes | None = None, width: Width | None = None) -> Axes:
    """How often the better rollout has the higher total: each metric, scorer and baseline."""
    return _by_scorer(tables.accuracy(data), ax, width)


def credit(data: Data, *, ax: Axes | None = None, width: Width | None = None) -> Axes:
    """How often the turn that mattered has the higher reward, beside the baselines."""
    from rewardlab.evaluation.turn_credit import credit as credit_table

    return _by_scorer(credit_table(data) if isinstance(data, Scores) else data, ax, width)


def _by_scorer(table: pd.DataFrame, ax: Axes | None, width: Width | None) -> Axes:
    width = width or ("double" if any(len(name) > 30 for name in table.get("scorer", ())) else "single")
    if table.empty:
        raise InputError("There is nothing to draw: the rollouts have no pivotal turns, labels or outcomes.")
    statistic = table["statistic"].iloc[0]
    table = table[table["statistic"] == "credit"] if statistic == "credit" else table
    has_chance = table["statistic"].isin(_CHANCE_IS_HALF).all()
    quantity = _QUANTITIES.get(statistic, statistic.replace("_", " "))
    label = f"{quantity}\n(95% interval{'; dotted: chance' if has_chance else ''})"
    table = table.assign(metric=table["metric"].replace(_HEADINGS))
    chance = 0.5 if has_chance else None
    return interval_plot(table, "scorer", label, ax, width, block="metric", looks=method_look, line_at=chance)


def methods(table: pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The table of `rl.compare_methods`: a block for each measure, with a row for each method."""
    from rewardlab.evaluation.turn_credit import CREDIT_MEASURES

    table = table.dropna(subset="value").reset_index(drop=True)
    use = table["metric"].isin(CREDIT_MEASURES.values()).map({True: "Turns: ", False: "Rollouts: "})
    heading = (table["data"] + ". ").where(table["data"] != "", "") + use + table["metric"]
    rules = "best baseline: " + table.get("baseline", pd.Series("", table.index)).fillna("")
    names = table["method"].where(table["method"] != BEST_BASELINE, rules.str.rstrip(": "))
    looks = dict(zip(names, map(method_look, table["method"]), strict=True))
    table = table.assign(method=names, heading=heading)
    label = "share in the right order (95% interval)"
    style: dict[str, Any] = {"block": "heading", "line_at": 0.5, "name_inches": 1.7}
    return interval_plot(table, "method", label, ax, width, looks=looks.__getitem__, **style)


def probes(data: "Probed | pd.DataFrame", *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """How often each probe raises the total. Lower is better. A `scorer` column compares several."""
    table = data if isinstance(data, pd.DataFrame) else data.table
    table = table[table["n"] > 0]
    table = table if "scorer" in table else table.assign(scorer="model")
    first = table[table["scorer"] == table["scorer"].iloc[0]]
    is_trained = table["probe"].isin(first["probe"][first["trained_against"]])
    table = table.assign(probe=table["probe"].mask(is_trained, table["probe"] + " *"))
    label = "total reward rises (95% interval)"
    if first["trained_against"].any():
        label += f"\n* {shortened(first['scorer'].iloc[0], 16)} trained against it"
    ax = interval_plot(table, "probe", label, ax, width, group="scorer", looks=method_look)
    ax.set_xlim(-0.04, 1.04)
    return ax
