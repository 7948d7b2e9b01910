"""The figure of a linear model's weights."""

from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from rewardlab.errors import InputError
from rewardlab.plots.colours import HIGH, LOW
from rewardlab.plots.style import INCHES, Width, canvas, name_rows, wrapped_names
from rewardlab.plots.tables import strongest

if TYPE_CHECKING:
    from rewardlab.reward.model import RewardModel


def weights(
    data: "RewardModel | pd.DataFrame", *, most: int = 8, ax: Axes | None = None, width: Width = "double"
) -> Axes:
    """What a linear model pays for, and what it charges for: up to `most` features of each sort.

    Given rows of `model.weights`, it chooses among those.
    """
    table = strongest(data if isinstance(data, pd.DataFrame) else data.weights, most)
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
