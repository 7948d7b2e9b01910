"""Figures of where the reward goes: by feature, within one task, and over a corpus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rewardlab.data import Scores
from rewardlab.errors import InputError
from rewardlab.plots import style, tables
from rewardlab.plots.colours import GREY, HIGH, LOW, Scale
from rewardlab.plots.style import INCHES, Width, canvas, interval_plot, line_plot, name_rows, wrapped_names
from rewardlab.plots.view import all_rollouts, dialogue

if TYPE_CHECKING:
    from rewardlab.reward.model import RewardModel

Data: TypeAlias = Scores | pd.DataFrame


def weights(
    data: "RewardModel | pd.DataFrame", *, most: int = 8, ax: Axes | None = None, width: Width = "double"
) -> Axes:
    """What a linear model pays for, and what it charges for: up to `most` features of each sort.

    Given rows of `model.weights`, it chooses among those.
    """
    table = tables.strongest(data if isinstance(data, pd.DataFrame) else data.weights, most)
    if table.empty:
        raise InputError("There is nothing to draw: no feature has a weight.")
    names = wrapped_names(table["feature"].str.replace("`", "").tolist(), 0.55 * INCHES.get(width, 0))
    lines = max(name.count("\n") + 1 for name in names)
    with canvas(ax, width, 0.6 + len(names) * (0.05 + 0.115 * lines)) as ax:
        colours = [HIGH if weight > 0 else LOW for weight in table["weight"]]
        bars = ax.barh(range(len(table)), table["weight"], height=0.65, color=colours)
        ax.bar_label(bars, [f"{w:+.2g}".replace("-", "−") for w in table["weight"]], padding=2, size="small")
        ax.axvline(0, color="black", lw=0.6)
        ax.margins(x=0.16)
        ax.use_sticky_edges = False
        name_rows(ax, names)
        ax.set_xlabel("weight in a turn's reward")
    return ax


def turn_rewards(
    data: Scores | pd.DataFrame,
    dialogue_id: str = "",
    *,
    rollouts: Sequence[str] | None = None,
    ax: Axes | None = None,
    width: Width = "single",
) -> Axes:
    """Each turn's reward in a task's best and worst rollout, or in those named."""
    table = dialogue(data, dialogue_id, rollouts) if isinstance(data, Scores) else data
    names = {name: _with_outcome(name, turns) for name, turns in table.groupby("rollout_id")}
    table = table.assign(name=table["rollout_id"].map(names))
    return line_plot(table, "turn", "reward", "name", ("turn", "reward"), ax, width)


def heatmap(
    data: Scores | pd.DataFrame, dialogue_id: str = "", *, ax: Axes | None = None, width: Width = "single"
) -> Axes:
    """The rollouts of a task by their turns, the highest total on top."""
    table = all_rollouts(data, dialogue_id) if isinstance(data, Scores) else data
    groups = table.groupby("rollout_id", sort=False)
    grid = table.pivot(index="rollout_id", columns="turn", values="reward")
    grid = grid.reindex(index=table["rollout_id"].unique(), columns=range(table["turn"].max() + 1))
    scale = Scale.of(table["reward"].to_numpy(dtype=float))
    names = wrapped_names([_with_outcome(name, turns) for name, turns in groups], 1.5)
    lines = max(name.count("\n") + 1 for name in names)
    with canvas(ax, width, max(1.3, 0.6 + (0.07 + 0.12 * lines) * len(grid))) as ax:
        y, x = (np.arange(count + 1) - 0.5 for count in grid.shape)
        colours: dict[str, Any] = {"cmap": style.REWARD_COLOURS, "vmin": scale.low, "vmax": scale.high}
        edge = 0.3 if grid.size < 1500 else 0
        mesh = ax.pcolormesh(x, y, grid.to_numpy(dtype=float), **colours, edgecolors="0.85", linewidth=edge)
        ax.set_facecolor("0.85")  # no such turn
        name_rows(ax, names)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        ax.set_xlabel("turn (grey: none)" if grid.isna().any(axis=None) else "turn")
        ax.figure.colorbar(mesh, ax=ax, label="reward", aspect=14).outline.set_linewidth(0.4)
    return ax


def _with_outcome(rollout_id: object, turns: pd.DataFrame) -> str:
    return f"{rollout_id}: {str(turns['outcome'].iloc[0]).split(',')[0]}".rstrip(": ")


def by_position(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The mean reward at each turn, with 95% intervals."""
    table = tables.by_position(data) if isinstance(data, Scores) else data
    table = table.sort_values(["group", "turn"], ascending=[False, True])
    return line_plot(table, "turn", "value", "group", ("turn", "mean reward (95% interval)"), ax, width)


def by_kind(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The mean reward of each kind of turn, or of each tool, with 95% intervals."""
    table = tables.by_kind(data) if isinstance(data, Scores) else data
    digits = "z.3f" if table["value"].abs().max() < 0.1 else "z.2f"
    label = "mean reward (95% interval)"
    ax = interval_plot(table, "kind", label, ax, width, line_at=0, number_format=digits)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return ax


def total_vs_metric(
    data: Data, metric: str = "success", *, ax: Axes | None = None, width: Width = "single"
) -> Axes:
    """Total reward at each level of a metric: the median, the middle half, and 5% to 95%."""
    table = tables.totals_by_metric(data, metric) if isinstance(data, Scores) else data
    x = np.arange(len(table))
    with canvas(ax, width, 2.0) as ax:
        ax.vlines(x, table["p5"], table["p95"], color=HIGH, lw=0.8, label="5% to 95%")
        ax.vlines(x, table["p25"], table["p75"], color=HIGH, lw=9, alpha=0.45, label="middle half")
        ax.plot(x, table["median"], "o", color="black", label="median")
        ax.set_xticks(x, [f"{level}\nn = {n:,}" for level, n in zip(table["level"], table["n"], strict=True)])
        ax.set(xlim=(-0.6, len(x) - 0.4), xlabel=table["metric"].iloc[0])
        ax.set_ylabel("total reward\nless its task's mean" if table["centred"].all() else "total reward")
        spacing = {"borderaxespad": 0.2, "handlelength": 1, "handletextpad": 0.8}
        ax.legend(loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=3, **spacing)
    return ax


def system_ranking(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """Sources in the reward's order, against their rank by each metric. The diagonal is agreement."""
    table = tables.system_means(data) if isinstance(data, Scores) else data
    table = table.dropna(subset="relative_reward").sort_values("relative_reward", ascending=False)
    metrics = table.columns[2:]
    rows = np.arange(len(table))
    names = wrapped_names(table["source"].tolist(), 1.4)
    lines = max((name.count("\n") + 1 for name in names), default=1)
    with canvas(ax, width, 1.0 + (0.05 + 0.11 * lines) * max(len(table), 4)) as ax:
        ax.plot(rows + 1, rows, color=GREY, lw=0.6)
        for i, metric in enumerate(metrics):
            rho = table[["relative_reward", metric]].corr(method="spearman").iloc[0, 1]
            shown = "undefined" if pd.isna(rho) else f"{rho:.2f}".replace("-", "−")
            offset = (i - (len(metrics) - 1) / 2) * 0.6 / len(metrics)
            label = f"{style.shortened(metric, 12)}, ρ {shown}"
            look: dict[str, Any] = style.look(i) | {"ls": "", "label": label}
            ax.plot(table[metric].rank(ascending=False), rows + offset, **look)
        name_rows(ax, names)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="rank by the metric (1 is best)", ylabel="in order of reward")
        ax.set_xlim(0.5, len(table) + 0.5)
        style.legend_above(ax, width)
    return ax
