"""Rollouts side by side in their own words, as a figure of one page or of several."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from rewardlab.core.scores import Scores
from rewardlab.plots import tables
from rewardlab.plots.colours import STRONGEST, Scale
from rewardlab.plots.style import INCHES, MAX_HEIGHT, REWARD_COLOURS, Width, canvas, is_wide, shortened
from rewardlab.plots.view import number

_SIZE, _LINE = 6.5, 0.115  # of the text in points, and of a line in inches
_LINES = int((MAX_HEIGHT - 0.3) / _LINE)  # on a page
_LETTERS = 17.5  # in an inch


class _Piece(NamedTuple):
    """A turn's lines, or as many of them as fit on one page."""

    x: int
    turn: Any
    heard: list[str]
    said: list[str]
    is_first: bool


def transcript(
    data: Scores | pd.DataFrame,
    dialogue_id: str = "",
    *,
    rollouts: Sequence[str] | None = None,
    ax: Axes | None = None,
    width: Width = "double",
) -> Axes:
    """Rollouts side by side, each turn shaded by its reward.

    Of a long task, the page with the marked turn.
    """
    table = tables.dialogue(data, dialogue_id, rollouts) if isinstance(data, Scores) else data
    layout = _Layout(table, width)
    marked = (
        i for i, page in enumerate(layout.pages) for row in page for piece in row if piece.turn["blamed"]
    )
    return layout.draw(next(marked, 0), ax)


def transcript_pages(table: pd.DataFrame, scale: Scale | None = None) -> list[Axes]:
    layout = _Layout(table, "double", scale)
    with mpl.rc_context({"figure.max_open_warning": 0}):
        return [layout.draw(page, None) for page in range(len(layout.pages))]


class _Layout:
    def __init__(self, table: pd.DataFrame, width: Width, scale: Scale | None = None) -> None:
        self.quantity, self.width = table.columns[-1], width
        older = {
            "row": table["turn"],
            "user": "",
            "reason": "",
            "blamed": False,
        }  # tables from before these columns
        table = table.assign(**{name: value for name, value in older.items() if name not in table})
        self.scale = scale or Scale.of(table[self.quantity].to_numpy(dtype=float))
        self.columns = [turns.iloc[0] for _, turns in table.groupby("rollout_id", sort=False)]
        self.inches = (INCHES.get(width, 0) - 0.15) / len(self.columns)
        room, places = (
            int((self.inches - 0.75) * _LETTERS),
            {first["rollout_id"]: x for x, first in enumerate(self.columns)},
        )
        self.goal = _wrapped(
            table["goal"].iloc[0] and f"Goal: {table['goal'].iloc[0]}", int(INCHES.get(width, 1) * 16)
        )[:3]
        self.reasons = [
            _wrapped(one["reason"] and "◆ " + one["reason"].replace("`", ""), room + 8)[:4]
            for one in self.columns
        ]
        self.top = len(self.goal) + 2.6 + max(map(len, self.reasons))

        self.pages: list[list[list[_Piece]]] = [[]]
        capacity = int(_LINES - self.top - 2)
        for _, turns in table.groupby("row"):
            cells = [
                (
                    places[t["rollout_id"]],
                    t,
                    _wrapped(t["user"], room + 8),
                    _wrapped(t["response"], room) or ["(empty)"],
                )
                for t in turns.to_dict("records")
            ]
            for start in range(0, max(len(heard) + len(said) for *_, heard, said in cells), capacity):
                end = start + capacity
                row = [
                    _Piece(
                        x,
                        turn,
                        heard[start:end],
                        said[max(start - len(heard), 0) : max(end - len(heard), 0)],
                        start <= len(heard),
                    )
                    for x, turn, heard, said in cells
                ]
                if self.pages[-1] and sum(map(_height, [*self.pages[-1], row])) > capacity + 1:
                    self.pages.append([])
                self.pages[-1].append(row)

    def draw(self, page: int, ax: Axes | None) -> Axes:
        lines, inch = self.top + sum(map(_height, self.pages[page])) + (len(self.pages) > 1), 1 / self.inches
        with canvas(ax, self.width, 0.1 + lines * _LINE) as ax:

            def write(x: float, y: float, text: Sequence[str], **style: Any) -> None:
                for i, line in enumerate(text):
                    ax.text(x, y + i + 0.5, line, va="center", size=_SIZE, clip_on=True, **style)

            write(0, 0, self.goal)
            for x, (first, reason) in enumerate(zip(self.columns, self.reasons, strict=True)):
                y = len(self.goal) + 0.3
                write(x, y, [shortened(first["rollout_id"], int(self.inches * 14))], weight="bold")
                write(x, y + 1, [shortened(first["outcome"], int((self.inches - 0.9) * _LETTERS)), *reason])
                write(x + 1 - 0.08 * inch, y + 1, [self.quantity], ha="right", color="0.4")
            y = self.top
            for row in self.pages[page]:
                for x, turn, heard, said, is_first in row:
                    write(x + 0.02 * inch, y, heard, color="0.4", style="italic")
                    value, top, scale = turn[self.quantity], y + len(heard) + 0.15, self.scale
                    shade = REWARD_COLOURS(
                        float(np.clip((value - scale.low) / (scale.high - scale.low), 0, 1))
                    )
                    edge: dict[str, Any] = (
                        {"ec": "black", "lw": 1.1} if turn["blamed"] else {"ec": "0.8", "lw": 0.4}
                    )
                    if said:
                        ax.add_patch(
                            Rectangle(
                                (x + 0.01 * inch, top - 0.1),
                                1 - 0.06 * inch,
                                len(said) + 0.2,
                                fc=(shade, STRONGEST),
                                **edge,
                            )
                        )
                        write(x + 0.24 * inch, top, said)
                    if said and is_first:
                        write(x + 0.04 * inch, top, [str(turn["turn"])], color="0.3")
                        write(
                            x + 1 - 0.08 * inch,
                            top,
                            ["◆ " * bool(turn["blamed"]) + number(value)],
                            ha="right",
                            weight="bold",
                        )
                y += _height(row)
            if len(self.pages) > 1:
                write(0, y, [f"Page {page + 1} of {len(self.pages)}"], color="0.4")
            ax.set(xlim=(0, len(self.columns)), ylim=(lines, 0))
            ax.set_axis_off()
        return ax


def _height(row: Sequence[_Piece]) -> float:
    return max(len(piece.heard) + len(piece.said) for piece in row) + 0.6


def _wrapped(text: object, most: int) -> list[str]:
    lines = (line for line in str(text).splitlines() if line.strip())
    return [part for line in lines for part in textwrap.wrap(line, max(most // (1 + is_wide(line)), 4))]
