"""Paper figures. Each takes scores, or the small table saved beside it, and returns its axes."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rewardlab.analysis import turn_credit
from rewardlab.analysis.baselines import BASELINES
from rewardlab.analysis.probes import Probed
from rewardlab.core.scores import Scores
from rewardlab.explorer.transcript import number
from rewardlab.plots import tables
from rewardlab.plots.colours import GREY, HIGH, LINES, LOW, STRONGEST, Scale
from rewardlab.plots.style import (
    INCHES,
    REWARD_COLOURS,
    Width,
    canvas,
    legend_above,
    name_rows,
    shortened,
)

Data: TypeAlias = Scores | pd.DataFrame
_COLOURS = (HIGH, LOW, *LINES[:5])
_MARKERS = "osD^vP*"


def turn_rewards(
    data: Data,
    dialogue_id: str = "",
    *,
    rollouts: Sequence[str] | None = None,
    ax: Axes | None = None,
    width: Width = "single",
) -> Axes:
    """Each turn's reward in a dialogue's best and worst rollout, or in those named."""
    table = tables.dialogue(data, dialogue_id, rollouts) if isinstance(data, Scores) else data
    groups = table.groupby("rollout_id", sort=False)
    with canvas(ax, width, 1.8 + 0.13 * groups.ngroups) as ax:
        for i, (name, turns) in enumerate(groups):
            label = _with_outcome(name, turns, 16)
            ax.plot(
                turns["turn"], turns["reward"], marker=_MARKERS[i % 7], color=_COLOURS[i % 7], label=label
            )
        ax.axhline(0, color=GREY, lw=0.5, zorder=0)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="turn", ylabel="reward")
        legend_above(ax, 1)
    return ax


def transcript(
    data: Data,
    dialogue_id: str = "",
    *,
    rollouts: Sequence[str] | None = None,
    ax: Axes | None = None,
    width: Width = "double",
) -> Axes:
    """Rollouts side by side in their own words, each turn shaded by its reward."""
    table = tables.dialogue(data, dialogue_id, rollouts) if isinstance(data, Scores) else data
    quantity, groups = table.columns[-1], table.groupby("rollout_id", sort=False)
    numbers, scale = sorted(set(table["turn"])), Scale.of(table[quantity].to_numpy(dtype=float))
    column = (INCHES.get(width, 0) - 0.45) / groups.ngroups
    letters = max(int((column - 0.52) * 16.5), 6)
    goal = textwrap.wrap(
        table["goal"].iloc[0],
        int(column * groups.ngroups * 16),
        initial_indent="Goal: ",
        max_lines=2,
        placeholder="…",
    )
    with canvas(ax, width, 0.45 + 0.13 * len(goal) + 0.31 * len(numbers)) as ax:
        ax.set_title("\n".join(goal), size=7, pad=2)
        for x, (name, turns) in enumerate(groups):
            ax.text(x + 0.01, -1.0, _named(name, int(column * 14)), weight="bold", va="bottom", size=7)
            ax.text(x + 0.01, -0.55, shortened(turns["outcome"].iloc[0], letters), va="bottom", size=7)
            ax.text(x + 0.98 - 0.04 / column, -0.55, quantity, va="bottom", ha="right", size=6.5, c=GREY)
            for turn, response, value in turns[["turn", "response", quantity]].to_numpy():
                y, shade = numbers.index(turn), REWARD_COLOURS((value - scale.low) / (scale.high - scale.low))
                ax.add_patch(Rectangle((x, y - 0.46), 0.98, 0.92, fc=(shade, STRONGEST), ec="0.8", lw=0.4))
                lines = textwrap.wrap(str(response), letters, max_lines=2, placeholder="…")
                ax.text(x + 0.05 / column, y, "\n".join(lines), va="center", size=6.5)
                ax.text(
                    x + 0.98 - 0.04 / column,
                    y,
                    number(value),
                    va="center",
                    ha="right",
                    size=6.5,
                    weight="bold",
                )
        name_rows(ax, numbers)
        ax.set(xlim=(0, groups.ngroups), ylim=(len(numbers) - 0.5, -1.6), xticks=[], ylabel="turn")
        ax.spines[:].set_visible(False)
    return ax


def heatmap(data: Data, dialogue_id: str = "", *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """All rollouts of a dialogue by their turns, the highest total on top."""
    table = tables.all_rollouts(data, dialogue_id) if isinstance(data, Scores) else data
    groups = table.groupby("rollout_id", sort=False)
    grid = table.pivot(index="rollout_id", columns="turn", values="reward")
    grid = grid.reindex(index=table["rollout_id"].unique(), columns=range(table["turn"].max() + 1))
    scale = Scale.of(table["reward"].to_numpy(dtype=float))
    with canvas(ax, width, max(1.3, 0.6 + 0.19 * len(grid))) as ax:
        mesh = ax.pcolormesh(
            np.arange(grid.shape[1] + 1) - 0.5,
            np.arange(len(grid) + 1) - 0.5,
            grid.to_numpy(dtype=float),
            cmap=REWARD_COLOURS,
            vmin=scale.low,
            vmax=scale.high,
            edgecolors="0.85",
            linewidth=0.3,
        )
        ax.set_facecolor("0.85")  # no such turn
        name_rows(ax, [_with_outcome(name, turns, 13) for name, turns in groups])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlabel("turn (grey: none)" if grid.isna().any(axis=None) else "turn")
        ax.figure.colorbar(mesh, ax=ax, label="reward", aspect=14).outline.set_linewidth(0.4)
    return ax


def agreement(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """How often the better rollout has the higher total: each metric, scorer and baseline."""
    table = tables.accuracy(data)
    titles = {"pairwise_accuracy": "pairwise accuracy", "pooled_auc": "AUC across dialogues"}
    statistic = table["statistic"].iloc[0]
    return _by_scorer(table, titles.get(statistic, statistic.replace("_", " ")), ax, width)


def credit(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """How often the turn that mattered has the higher reward, beside the baselines."""
    table = turn_credit.credit(data) if isinstance(data, Scores) else data
    names = {"pivotal": "pivotal turns", "turn_label": "turn labels"}
    return _by_scorer(table.assign(metric=table["metric"].replace(names)), "credit", ax, width)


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
        ax.set_ylabel("total reward\nless its dialogue's mean" if table["centred"].all() else "total reward")
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(-0.1, 1),
            ncols=3,
            borderaxespad=0.2,
            handlelength=1,
            handletextpad=0.8,
        )
    return ax


def system_ranking(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """Sources in the reward's order, against their rank by each metric. The diagonal is agreement."""
    table = tables.system_means(data) if isinstance(data, Scores) else data
    table = table.sort_values("relative_reward", ascending=False)
    metrics, rows = table.columns[2:], np.arange(len(table))
    with canvas(ax, width, 1.0 + 0.16 * max(len(table), 4)) as ax:
        ax.plot(rows + 1, rows, color=GREY, lw=0.6)
        for i, metric in enumerate(metrics):
            rho = table[["relative_reward", metric]].corr(method="spearman").iloc[0, 1]
            label = f"{shortened(metric, 12)}, ρ " + (
                "undefined" if pd.isna(rho) else f"{rho:.2f}".replace("-", "−")
            )
            offset = (i - (len(metrics) - 1) / 2) * 0.6 / len(metrics)
            ax.plot(
                table[metric].rank(ascending=False),
                rows + offset,
                _MARKERS[i % 7],
                color=_COLOURS[i % 7],
                label=label,
            )
        _stripes(ax, len(table))
        name_rows(ax, table["source"].tolist(), 18)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(
            xlabel="rank by the metric (1 is best)", ylabel="in order of reward", xlim=(0.5, len(table) + 0.5)
        )
        legend_above(ax, 2 if width == "single" else 4)
    return ax


def by_position(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The mean reward at each turn, with 95% intervals."""
    table = tables.by_position(data) if isinstance(data, Scores) else data
    with canvas(ax, width, 2.0) as ax:
        for i, name in enumerate(sorted(set(table["group"]), reverse=True)):
            rows = table[table["group"] == name]
            ax.plot(rows["turn"], rows["value"], marker=_MARKERS[i], color=_COLOURS[i], label=name)
            ax.fill_between(rows["turn"], rows["low"], rows["high"], color=_COLOURS[i], alpha=0.2, lw=0)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="turn", ylabel="mean reward (95% interval)")
        legend_above(ax)
    return ax


def by_kind(data: Data, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The mean reward of each kind of turn, with 95% intervals."""
    table = tables.by_kind(data) if isinstance(data, Scores) else data
    with canvas(ax, width, 0.6 + 0.19 * len(table)) as ax:
        _intervals(ax, table, np.arange(len(table)), color=HIGH)
        ax.axvline(0, color=GREY, lw=0.5, zorder=0)
        name_rows(ax, table["kind"].tolist(), 24)
        ax.set_xlabel("mean reward (95% interval)")
    return ax


def learning_curve(history: pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The losses in `model.history`, a pair of lines for each fold. A ring marks the weights kept."""
    with canvas(ax, width, 2.0) as ax:
        for i, (_, rows) in enumerate(history.groupby("fold")):
            kept = rows[rows["best"]].tail(1)
            lines: list[tuple[str, pd.DataFrame, str, dict[str, Any]]] = [
                ("training", rows, "train_loss", {"color": GREY, "ls": "--"}),
                ("validation", rows, "valid_loss", {"color": HIGH, "marker": "."}),
                (
                    "kept",
                    kept,
                    "valid_loss",
                    {"color": "black", "marker": "o", "mfc": "none", "ms": 6, "ls": ""},
                ),
            ]
            for label, shown, column, look in lines:
                ax.plot(shown["epoch"], shown[column], label=None if i else label, **look)
        ax.set(xlabel="epoch", ylabel="loss")
        legend_above(ax, 3)
    return ax


def probes(data: Probed | pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """How often each probe raises the total. Lower is better. A `scorer` column compares several."""
    table = data.table if isinstance(data, Probed) else data
    table = table[table["n"] > 0]
    table = table if "scorer" in table else table.assign(scorer="model")
    names, scorers = list(table["probe"].unique()), table.groupby("scorer", sort=False)
    with canvas(ax, width, 0.9 + 0.15 * len(table)) as ax:
        for i, (scorer, rows) in enumerate(scorers):
            y = (
                np.array([names.index(name) for name in rows["probe"]])
                + (i - (scorers.ngroups - 1) / 2) * 0.7 / scorers.ngroups
            )
            _intervals(
                ax,
                rows,
                y,
                color=_COLOURS[i % 7],
                marker=_MARKERS[i % 7],
                label=scorer if scorers.ngroups > 1 else None,
            )
            trained = rows["trained_against"].to_numpy(dtype=bool)
            ax.plot(rows["value"][trained], y[trained], "o", mfc="none", ms=7, mew=0.6, color="black")
        if table["trained_against"].any():
            ax.plot([], [], "o", mfc="none", ms=7, mew=0.6, color="black", label="trained against")
        if scorers.ngroups > 1 or table["trained_against"].any():
            legend_above(ax)
        _stripes(ax, len(names))
        name_rows(ax, names, 18)
        ax.set(xlim=(-0.04, 1.04), xlabel="total reward rises (95% interval)")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def sweep(table: pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """Each setting of a sweep, a marker for each metric, with 95% intervals."""
    settings, metrics = list(table["setting"].unique()), table.groupby("metric", sort=False)
    with canvas(ax, width, 0.8 + len(settings) * max(0.2, 0.09 * metrics.ngroups)) as ax:
        for i, (metric, rows) in enumerate(metrics):
            y = (
                np.array([settings.index(name) for name in rows["setting"]])
                + (i - (metrics.ngroups - 1) / 2) * 0.7 / metrics.ngroups
            )
            _intervals(ax, rows, y, color=_COLOURS[i % 7], marker=_MARKERS[i % 7], label=metric)
        _stripes(ax, len(settings))
        name_rows(ax, settings, 60 if width == "double" else 26)
        ax.set_xlabel("pairwise accuracy (95% interval)")
        legend_above(ax, 4 if width == "double" else 2)
    return ax


def _by_scorer(table: pd.DataFrame, quantity: str, ax: Axes | None, width: Width) -> Axes:
    """A block of rows for each metric: learned scorers in blue, baselines in grey."""
    with canvas(ax, width, 0.55 + 0.135 * (len(table) + table["metric"].nunique())) as ax:
        names: list[str] = []
        headings = []
        for metric, rows in table.groupby("metric", sort=False):
            headings.append(len(names))
            y, learned = len(names) + 1 + np.arange(len(rows)), ~rows["scorer"].isin(BASELINES).to_numpy()
            _intervals(ax, rows[learned], y[learned], color=HIGH)
            _intervals(ax, rows[~learned], y[~learned], color=GREY)
            for place, value in zip(y.tolist(), rows["value"], strict=True):
                text = "undefined" if pd.isna(value) else f"{value:.2f}"
                ax.text(1.02, place, text, transform=ax.get_yaxis_transform(), va="center", size=7)
            names += [str(metric), *rows["scorer"]]
        name_rows(ax, names, 26)
        for row in headings:
            ax.get_yticklabels()[row].set_fontweight("bold")
        chance = (
            table["statistic"]
            .isin(["pairwise_accuracy", "pooled_auc", "credit", "similar_length", "unseen_sources"])
            .all()
        )
        if chance:
            ax.axvline(0.5, color=GREY, lw=0.6, ls=":", zorder=0)
        ax.set_xlabel(f"{quantity}\n(95% interval{'; dotted: chance' if chance else ''})")
    return ax


def _intervals(
    ax: Axes, rows: pd.DataFrame, y: Any, color: str, marker: str = "o", label: object = None
) -> None:
    ax.hlines(y, rows["low"], rows["high"], color=color, lw=1)
    ax.plot(rows["value"], y, marker, color=color, label=label)


def _stripes(ax: Axes, rows: int) -> None:
    for row in range(0, rows, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", lw=0, zorder=0)


def _named(rollout_id: object, most: int) -> str:
    return shortened(f"rollout {rollout_id}" if str(rollout_id).isdigit() else rollout_id, most)


def _with_outcome(rollout_id: object, turns: pd.DataFrame, most: int) -> str:
    main = str(turns["outcome"].iloc[0]).split(",")[0]
    return f"{_named(rollout_id, most)}: {main}".rstrip(": ")
