"""Figures of where the reward goes."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rewardlab.data.scores import Scores
from rewardlab.plots import tables
from rewardlab.plots.basic import interval_plot, line_plot
from rewardlab.plots.colours import GREY, HIGH
from rewardlab.plots.style import Width, canvas, legend_above, look, name_rows, shortened, wrapped_names

Data: TypeAlias = Scores | pd.DataFrame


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
            style: dict[str, Any] = look(i) | {"ls": "", "label": f"{shortened(metric, 12)}, ρ {shown}"}
            ax.plot(table[metric].rank(ascending=False), rows + offset, **style)
        name_rows(ax, names)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="rank by the metric (1 is best)", ylabel="in order of reward")
        ax.set_xlim(0.5, len(table) + 0.5)
        legend_above(ax, width)
    return ax
