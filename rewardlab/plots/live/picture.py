"""Three panels: what a reward pays for, one task's turns, and how good it is beside the setting before."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rewardlab.data.rollouts import Rollout
from rewardlab.plots.colours import GREY, HIGH, LOW
from rewardlab.plots.live.trials import Trial
from rewardlab.plots.style import canvas, name_rows, shortened
from rewardlab.plots.tables import strongest

_ROWS = 16
_LETTERS = 52
_PROBES = 3


def picture(now: Trial, before: Trial | None, shown: list[tuple[str, Rollout]]) -> bytes:
    """A PNG. `shown` are rollouts, each with its heading. The layout is fixed, since fitting one is slow."""
    figure = Figure(figsize=(12, 3.9), dpi=160)
    tasks = len(now.scores.corpus.by_task)
    panels = (
        ("What it pays for", (0.265, 0.1), lambda ax: _weights(ax, now, before)),
        ("One task's turns", (0.63, 0.1), lambda ax: _turns(ax, now, before, shown)),
        (f"On {tasks:,} validation tasks", (0.86, 0.11), lambda ax: _quality(ax, now, before)),
    )
    for title, (left, width), draw in panels:
        with canvas(figure.add_axes((left, 0.14, width, 0.78)), "double", 0) as ax:
            draw(ax)
            ax.set_title(title, loc="right", weight="bold", size=9, y=1.01)
    key = "Black ticks are the previous setting. " * bool(before) + "Grey crosses are the best simple rule."
    figure.text(0.995, 0.012, key, ha="right", color="0.35", size=7.5)
    with mpl.rc_context({"text.parse_math": False}):
        figure.savefig(png := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
    return png.getvalue()


def _bars(ax: Axes, names: list[str], values: list[float], earlier: list[float], quantity: str) -> None:
    ax.barh(range(len(names)), values, 0.65, color=[HIGH if value > 0 else LOW for value in values])
    ax.plot(earlier, range(len(earlier)), "|", color="black", ms=9)
    ax.axvline(0, color="black", lw=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(3))
    name_rows(ax, [shortened(name, _LETTERS) for name in names] or [""])
    ax.set_xlabel(quantity)


def _weights(ax: Axes, now: Trial, before: Trial | None) -> None:
    table = strongest(now.model.weights, _ROWS // 2)
    old = before.model.weights.groupby("feature")["weight"].first() if before else None
    earlier = [] if old is None else old.reindex(table["feature"], fill_value=0).tolist()
    _bars(ax, table["feature"].str.replace("`", "").tolist(), table["weight"].tolist(), earlier, "weight")


def _turns(ax: Axes, now: Trial, before: Trial | None, shown: list[tuple[str, Rollout]]) -> None:
    """Of a long rollout, the turns whose rewards are furthest from 0."""
    rows: list[tuple[str, float, float]] = []
    headings = []
    for heading, rollout in shown:
        headings.append(len(rows))
        rows.append((heading, np.nan, np.nan))
        rewards = now.scores[rollout.key]
        earlier = before.scores[rollout.key] if before else rewards * np.nan
        for index in sorted(np.argsort(-abs(rewards), kind="stable")[: _ROWS // len(shown) - 1]):
            said = " ".join(rollout.turns[index].response.split())
            text = f"{rollout.turn_numbers[index]}: {said[: _LETTERS - 6]}" + "…" * (len(said) > _LETTERS - 6)
            rows.append((text, rewards[index], earlier[index]))
    names, values, ticks = map(list, zip(*rows, strict=True))
    _bars(ax, names, values, ticks, "reward")
    for row in headings:
        ax.get_yticklabels()[row].set_fontweight("bold")


def _quality(ax: Axes, now: Trial, before: Trial | None) -> None:
    """The measures, and below them the probes that pay most often."""
    probes = now.probes.nlargest(_PROBES, "value") if len(now.probes) else now.probes
    table = pd.concat([now.measures, probes])
    rows = np.arange(len(table))
    is_probe = rows >= len(now.measures)
    names = [f"{shortened(name, 22)}\n(rule: {rule})" for name, rule in now.measures["rule"].items()]
    names += [f"“{name}” pays\n(lower is better)" for name in probes.index]
    colours = np.where(is_probe, LOW, HIGH)
    ax.hlines(rows, table["low"], table["high"], color=colours, lw=1)
    ax.scatter(table["value"], rows, 16, colours, zorder=3)
    ax.plot(table["rule_value"], rows + 0.22, "x", color=GREY)
    if before:
        earlier = pd.concat([before.measures, before.probes])["value"].reindex(table.index)
        ax.plot(earlier, rows, "|", color="black", ms=9)
    for row, value in enumerate(table["value"]):
        ax.text(1.03, row, f"{value:.2f}", transform=ax.get_yaxis_transform(), va="center")
    name_rows(ax, names or [""])
    ax.set(xlim=(-0.05, 1.05), xticks=[0, 0.5, 1], xlabel="share (95% interval)")
