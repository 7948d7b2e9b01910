"""Figures of training: over steps, over settings, and over amounts of data."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, ScalarFormatter

from rewardlab.plots.style import Width, canvas, interval_plot, legend_above, line_plot, method_look


def learning_curve(history: pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """The losses in `model.history`, as means over the folds. A ring marks the fit that was kept."""
    x = "regularization" if "regularization" in history else "epoch"
    # The folds of a network validate at slightly different epochs.
    means = history.groupby(history.groupby("fold").cumcount())[[x, "valid_loss", "train_loss"]].mean()
    parts = means.rename(columns={"valid_loss": "validation", "train_loss": "training"})
    lines = parts.melt(x, var_name="part")
    ax = line_plot(lines, x, "value", "part", (x, "loss"), ax, width)
    with canvas(ax, width, 0):
        kept = history[history["best"]].groupby("fold").tail(1)[x]
        middle = kept.sort_values().iloc[len(kept) // 2]
        at_mean = np.interp(middle, *means.sort_values(x)[[x, "valid_loss"]].to_numpy().T)
        label = "kept" if kept.nunique() == 1 else "kept by the median fold"
        ax.plot(middle, at_mean, "o", color="black", mfc="none", ms=6, label=label)
        if x == "regularization":
            _log_x(ax, means[x])
        legend_above(ax, width)
    return ax


def progress(curves: pd.DataFrame, *, ax: Axes | None = None, width: Width | None = None) -> Axes:
    """A line for each `method`: the third column against the second, shaded from `low` to `high` if given."""
    x, y = curves.columns[1:3]
    width = width or ("double" if curves["method"].nunique() > 4 else "single")  # room for the legend
    labels = x.replace("_", " "), y.replace("_", " ")
    return line_plot(curves, x, y, "method", labels, ax, width, method_look)


def data_size(curves: pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """Accuracy against the amount of data: as `progress`, on a logarithmic axis."""
    ax = progress(curves, ax=ax, width=width)
    _log_x(ax, curves.iloc[:, 1])
    return ax


def _log_x(ax: Axes, ticks: pd.Series) -> None:
    ax.set_xscale("log")
    ax.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    shown: list[float] = []
    for tick in sorted(set(ticks)):
        if not shown or tick > 1.4 * shown[-1]:
            shown.append(tick)
    ax.set_xticks(shown)


def success_vs_bleu(curves: pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """An arrow for each method, from its start to its last validation. One that runs left loses language."""
    with canvas(ax, width, 3.2) as ax:
        for method, rows in curves.groupby("method", sort=False):
            start, end = rows[["bleu", "success"]].to_numpy()[[0, -1]]
            style: dict[str, Any] = method_look(method) | {"ls": ""}
            arrow = {"arrowstyle": "->", "color": style["color"], "lw": 0.7, "shrinkA": 4, "shrinkB": 4}
            ax.annotate("", tuple(end), tuple(start), arrowprops=arrow)
            if "low" in rows:
                ax.vlines(end[0], rows["low"].iloc[-1], rows["high"].iloc[-1], color=style["color"], lw=1)
            ax.plot(*end, **style, ms=6, label=method)
        starts = curves.groupby("method").head(1)
        ax.plot(starts["bleu"], starts["success"], "o", color="black", mfc="white", ms=6, label="start")
        unit = "%, with a 95% interval over seeds" if "low" in curves else "%"
        ax.set(xlabel="BLEU", ylabel=f"success ({unit})")
        legend_above(ax, width)
    return ax


def sweep(table: pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """Each setting of a sweep, a marker for each metric, with 95% intervals. A star marks the one chosen."""
    keywords = [re.findall(r"(?:^|, )(\w+)=", setting) for setting in table["setting"]]
    values = table["setting"].str.replace(r"(^|, )\w+=", lambda match: " · " if match[1] else "", regex=True)
    names = values.mask(table.get("chosen", pd.Series(False, table.index)), "★ " + values)
    label = f"{'validation ' if 'chosen' in table else ''}accuracy (95% interval)"
    ax = interval_plot(table.assign(setting=names), "setting", label, ax, width, group="metric")
    with canvas(ax, width, 0):
        ax.set_ylabel(" · ".join(keywords[0]).replace("_", " "))
    return ax
