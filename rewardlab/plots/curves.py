"""Figures of policies over their training. `plots` exports them."""

from itertools import cycle, product
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from rewardlab.plots.colours import GREY, HIGH, LINES, LOW
from rewardlab.plots.style import Width, canvas, legend_above

_LOOKS: list[dict[str, Any]] = [
    {"color": colour, "ls": dashes, "marker": marker}
    for (dashes, marker), colour in product((("-", "o"), ("--", "s"), (":", "^")), (HIGH, LOW, *LINES[:5]))
]


def success_vs_bleu(curves: pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """Each method's path through its validations, from a ring to a large marker.

    A path that runs left buys its success with its language.
    """
    with canvas(ax, width, 3.2) as ax:
        for look, (method, rows) in zip(cycle(_LOOKS), curves.groupby("method", sort=False)):
            ax.plot(rows["bleu"], rows["success"], **look, ms=2, lw=0.9, label=method)
            ax.plot(rows["bleu"].iloc[-1], rows["success"].iloc[-1], **look, ms=6)
        starts = curves[curves["step"] == 0]
        ax.plot(starts["bleu"], starts["success"], "o", color="black", mfc="white", ms=6, label="start")
        ax.set(xlabel="BLEU", ylabel="success (%)")
        legend_above(ax, 5 if width == "double" else 2)
    return ax


def progress(curves: pd.DataFrame, *, ax: Axes | None = None, width: Width = "single") -> Axes:
    """A line for each `method`: the third column against the second, shaded from `low` to `high` if given."""
    x, y = curves.columns[1:3]
    methods = curves.groupby("method", sort=False)
    with canvas(ax, width, 2.0 + 0.07 * methods.ngroups) as ax:
        for look, (method, rows) in zip(cycle(_LOOKS), methods):
            if rows[y].nunique() == 1 < len(rows):  # a yardstick, not a learner
                look = look | {"marker": "", "ls": ":"}
            ax.plot(rows[x], rows[y], **look, ms=2.5, label=method)
            if "low" in rows:
                ax.fill_between(rows[x], rows["low"], rows["high"], color=look["color"], alpha=0.18, lw=0)
        ax.grid(axis="y", color=GREY, alpha=0.25, lw=0.4)
        ax.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
        legend_above(ax, 4 if width == "double" else 2)
    return ax
