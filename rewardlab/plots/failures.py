"""Figures of why an agent fails."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rewardlab.agents.diagnosis import associations, tasks
from rewardlab.data.outcomes import Data
from rewardlab.plots.colours import GREY, LOW
from rewardlab.plots.style import INCHES, Width, interval_plot

_MAX_CAUSES = 12
_NAME_SHARE = 0.6  # of the figure's width


def causes(data: Data | pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """Each cause's share of the failures. The rarest are added up, so that the bars still make 100%."""
    table = data if isinstance(data, pd.DataFrame) else tasks.causes(data)
    explained = table[table["kind"] != "unexplained"]
    unexplained = table[table["kind"] == "unexplained"]
    if len(explained) > _MAX_CAUSES + 1:
        rare = explained.iloc[_MAX_CAUSES:]
        rest = pd.DataFrame({"cause": [f"{len(rare)} rarer causes"], "share": [rare["share"].sum()]})
        table = pd.concat([explained.iloc[:_MAX_CAUSES], rest, unexplained], ignore_index=True)
    table = table.assign(cause=table["cause"].str.replace("`", ""), value=table["share"])
    label = "share of failures\n(95% interval)"
    inches = _NAME_SHARE * INCHES.get(width, 0)
    style: dict[str, Any] = {"looks": lambda _: {"color": "black", "marker": ""}, "number_format": ".0%"}
    ax = interval_plot(table, "cause", label, ax, width, name_inches=inches, **style)
    colours = [GREY if kind == "unexplained" else LOW for kind in table["kind"]]
    ax.barh(range(len(table)), table["share"], 0.7, color=colours, alpha=0.6, zorder=0)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def findings(data: Data | pd.DataFrame, *, ax: Axes | None = None, width: Width = "double") -> Axes:
    """Each finding's difference in outcome, or for a table with `by`, its rate in each group."""
    table = data if isinstance(data, pd.DataFrame) else associations.findings(data)
    table = table.assign(finding=table["finding"].str.replace("`", ""))
    inches = _NAME_SHARE * INCHES.get(width, 0)
    if "rate" in table:
        rates = table.assign(value=table["rate"], low=table["rate_low"], high=table["rate_high"])
        label = f"share of rollouts, by {table.columns[1]}\n(95% interval)"
        return interval_plot(rates, "finding", label, ax, width, group=table.columns[1], name_inches=inches)
    nothing = "No behaviour clearly goes with the outcome."
    label = "difference in outcome\n(95% interval)" if len(table) else nothing
    effects = table.assign(value=table["effect"])
    return interval_plot(effects, "finding", label, ax, width, line_at=0, name_inches=inches)
