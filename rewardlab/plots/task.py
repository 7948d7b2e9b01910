"""Figures of one task's rollouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rewardlab.data.scores import Scores
from rewardlab.plots.basic import line_plot
from rewardlab.plots.colours import Scale
from rewardlab.plots.style import REWARD_COLOURS, Width, canvas, name_rows, wrapped_names
from rewardlab.plots.view import all_rollouts, dialogue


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
        colours: dict[str, Any] = {"cmap": REWARD_COLOURS, "vmin": scale.low, "vmax": scale.high}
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
