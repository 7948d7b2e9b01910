"""The two plots that most figures are: intervals on named rows, and lines."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rewardlab.plots.colours import GREY
from rewardlab.plots.style import INCHES, Width, canvas, legend_above, look, name_rows, wrapped_names

Looks = Callable[[Any], dict[str, Any]]  # from a group's name to its colour, marker and dashes


def interval_plot(
    table: pd.DataFrame,
    row: str,
    label: str,
    ax: Axes | None,
    width: Width,
    *,
    group: str | None = None,
    block: str | None = None,
    looks: Looks | None = None,
    line_at: float | None = None,
    name_inches: float | None = None,
    number_format: str = "z.2f",
) -> Axes:
    """Each `row`'s value and interval: a marker for each `group`, and a heading for each `block`."""
    names: list[Any] = []
    places = pd.Series(0.0, table.index)
    headings = []
    for heading, rows in table.groupby(block, sort=False) if block else [("", table)]:
        if heading:
            headings.append(len(names))
            names.append(heading)
        codes, row_names = pd.factorize(rows[row])
        places[rows.index] = len(names) + codes
        names += list(row_names)
    groups = list(table.groupby(group or (row if looks else np.zeros(len(table))), sort=False))
    spread = len(groups) if group else 1
    name_inches = name_inches or 0.42 * INCHES.get(width, 0)
    names = wrapped_names(names, name_inches)
    lines = max((name.count("\n") + 1 for name in names), default=1)
    height = 0.65 + 0.15 * (spread > 1) + len(names) * max(0.03 + 0.115 * lines, 0.085 * spread)
    with canvas(ax, width, height) as ax:
        for i, (name, rows) in enumerate(groups):
            y = places[rows.index] + ((i - (spread - 1) / 2) * 0.7 / spread if group else 0)
            style: dict[str, Any] = (looks(name) if looks else look(i)) | {"ls": ""}
            if "low" in rows:
                ax.hlines(y, rows["low"], rows["high"], color=style["color"], lw=1)
            ax.plot(rows["value"], y, **style, label=name if spread > 1 else None)
            for place, value in zip(y, rows["value"], strict=True) if spread == 1 and len(names) < 60 else ():
                text = "undefined" if pd.isna(value) else f"{value:{number_format}}".replace("-", "−")
                ax.text(1.02, place, text, transform=ax.get_yaxis_transform(), va="center", size="small")
        for y in range(0, len(names), 2) if spread > 1 else ():
            ax.axhspan(y - 0.5, y + 0.5, color="0.95", lw=0, zorder=0)
        if line_at is not None:
            ax.axvline(line_at, color=GREY, lw=0.6, ls=":", zorder=0)
        name_rows(ax, names)
        for tick, tick_label in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
            tick_label.set_fontweight("bold" if tick in headings else "normal")
        ax.set_xlabel(label)
        legend_above(ax, width)
    return ax


def line_plot(
    table: pd.DataFrame,
    x: str,
    y: str,
    group: str,
    labels: tuple[str, str],
    ax: Axes | None,
    width: Width,
    looks: Looks | None = None,
) -> Axes:
    """A line for each `group`, shaded from `low` to `high` where the table has those."""
    groups = table.groupby(group, sort=False)
    with canvas(ax, width, 2.0 + 0.07 * min(groups.ngroups, 24)) as ax:
        for i, (name, rows) in enumerate(groups):
            style = looks(name) if looks else look(i)
            is_level = rows[y].nunique() == 1 < len(rows) == 2  # a fixed policy, drawn to compare with
            style = dict(style, marker="") if is_level or len(rows) > 60 else style
            ax.plot(rows[x], rows[y], **style, ms=3, label=name)
            if "low" in rows:
                ax.fill_between(rows[x], rows["low"], rows["high"], color=style["color"], alpha=0.18, lw=0)
        if pd.api.types.is_integer_dtype(table[x]):
            ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.grid(axis="y", color=GREY, alpha=0.25, lw=0.4)
        ax.set(xlabel=labels[0], ylabel=labels[1])
        legend_above(ax, width)
    return ax
