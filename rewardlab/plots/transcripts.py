"""Rollouts side by side in their own words, as a figure of one page or of several."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from rewardlab.data import Scores
from rewardlab.display import number
from rewardlab.plots.colours import LOW, STRONGEST, Scale
from rewardlab.plots.style import INCHES, MAX_HEIGHT, REWARD_COLOURS, Width, canvas, shortened, wrapped
from rewardlab.plots.view import dialogue

# Of the text in points, and of a line in inches.
_SIZE = 6.5
_LINE = 0.115
_LINES = int((MAX_HEIGHT - 0.3) / _LINE)  # on a page
_GOAL_LINES = 4
_HEADING_LINES = 24
_LETTERS = 17.5  # in an inch


class _Piece(NamedTuple):
    """A turn's lines, or as many of them as fit on one page."""

    x: int
    turn: Any
    heard: list[str]
    said: list[str]
    is_first: bool

    @property
    def is_focus(self) -> bool:
        return bool(self.is_first and self.said and self.turn.get("focus"))

    def lines(self, start: int, end: int) -> "_Piece":
        before = len(self.heard)
        said = self.said[max(start - before, 0) : max(end - before, 0)]
        return self._replace(heard=self.heard[start:end], said=said, is_first=start <= before)


_Row = list[_Piece]


def transcript(
    data: Scores | pd.DataFrame,
    dialogue_id: str = "",
    *,
    rollouts: Sequence[str] | None = None,
    ax: Axes | None = None,
    width: Width = "double",
) -> Axes:
    """Rollouts side by side, each turn shaded by its reward. Of a long task, the page of the marked turn."""
    layout = _Layout(dialogue(data, dialogue_id, rollouts) if isinstance(data, Scores) else data, width)
    rows = layout.around_focus()
    left_out = {"Earlier": rows[0] is not layout.rows[0], "Later": rows[-1] is not layout.rows[-1]}
    which = " and ".join(name for name, is_cut in left_out.items() if is_cut).capitalize()
    return layout.draw(rows, which and f"{which} turns are left out.", ax)


def transcript_pages(table: pd.DataFrame, scale: Scale | None = None) -> list[Axes]:
    """All that the explorer shows: any patches, and then every turn."""
    layout = _Layout(table, "double", scale)
    pages: list[list[_Row]] = [[]]
    for row in (*layout.patches, *layout.rows):
        if pages[-1] and not layout.fits([*pages[-1], row]):
            pages.append([])
        pages[-1].append(row)
    footers = [f"Page {page} of {len(pages)}" * (len(pages) > 1) for page in range(1, len(pages) + 1)]
    with mpl.rc_context({"figure.max_open_warning": 0}):
        return [layout.draw(rows, footer, None) for rows, footer in zip(pages, footers, strict=True)]


class _Layout:
    """A table of turns, broken into lines and pages."""

    def __init__(self, table: pd.DataFrame, width: Width, scale: Scale | None = None) -> None:
        self.quantity = table.columns[-1]
        self.width = width
        self.has_rewards = bool(table[self.quantity].any())
        # The tables of older runs lack these columns.
        defaults = dict.fromkeys(("task", "user", "reason", "closing", "patch"), "") | {"blamed": False}
        defaults |= {"row": table["turn"], "focus": table.get("blamed", False)}
        table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
        self.scale = scale or Scale.of(table[self.quantity].to_numpy(dtype=float))
        by_rollout = [turns for _, turns in table.groupby("rollout_id", sort=False)]
        self.columns = [turns.iloc[0] for turns in by_rollout]
        self.inches = (INCHES.get(width, 0) - 0.15) / len(self.columns)
        self.room = int((self.inches - 0.2) * _LETTERS)

        first = table.iloc[0]
        about = [f"{name}: {first[name.lower()]}" for name in ("Task", "Goal") if first[name.lower()]]
        self.goal = wrapped(" ".join(". ".join(about).split()), int(INCHES.get(width, 1) * 16))[:_GOAL_LINES]
        self.headings = list(map(self._heading, by_rollout))
        self.top = len(self.goal) + 2.8 + max(map(len, self.headings))

        self.capacity = int(_LINES - self.top - 2)
        self.rows = list(self._rows(table))
        self.patches = list(self._texts("patch"))

    def fits(self, rows: Sequence[_Row]) -> bool:
        return sum(map(_height, rows)) <= self.capacity + 1

    def around_focus(self) -> list[_Row]:
        """As many rows as fit a page, from before the step in question and after it in turn."""
        start = int(np.argmax([any(piece.is_focus for piece in row) for row in self.rows]))
        end = start + 1
        for _ in self.rows:
            if start and self.fits(self.rows[start - 1 : end]):
                start -= 1
            if self.fits(self.rows[start : end + 1]):
                end += 1
        return self.rows[start:end]

    def _heading(self, turns: pd.DataFrame) -> list[str]:
        first = turns.iloc[0]
        total = number(first.get("total", turns[self.quantity].sum()))
        reason = "◆ " + first["reason"].replace("`", "") if first["reason"] else ""
        outcome = f"{first['outcome']}; total {total}" if self.has_rewards else first["outcome"]
        return wrapped(f"{outcome}\n{reason}", self.room)[:_HEADING_LINES]

    def _rows(self, table: pd.DataFrame) -> Iterator[_Row]:
        """The turns that stand side by side; and last, the closing messages."""
        places = {first["rollout_id"]: x for x, first in enumerate(self.columns)}
        for _, turns in table.groupby("row"):
            pieces = [self._piece(places[turn["rollout_id"]], turn) for turn in turns.to_dict("records")]
            yield from self._cut(pieces)
        yield from self._texts("closing", self.capacity)

    def _texts(self, column: str, most_lines: int | None = None) -> Iterator[_Row]:
        """A text of each rollout, side by side."""
        texts = (wrapped(str(first[column]), self.room)[:most_lines] for first in self.columns)
        return self._cut([_Piece(x, {}, lines, [], False) for x, lines in enumerate(texts)])

    def _cut(self, row: _Row) -> Iterator[_Row]:
        """Into parts that a page holds."""
        for start in range(0, max(len(piece.heard) + len(piece.said) for piece in row), self.capacity):
            yield [piece.lines(start, start + self.capacity) for piece in row]

    def _piece(self, x: int, turn: Any) -> _Piece:
        said = wrapped(str(turn["response"]), self.room) or ["(empty)"]
        # The blank first line is for the turn's number and reward.
        return _Piece(x, turn, wrapped(str(turn["user"]), self.room), ["", *said], True)

    def draw(self, rows: Sequence[_Row], footer: str, ax: Axes | None) -> Axes:
        lines = self.top + sum(map(_height, rows)) + bool(footer)
        low, high = map(number, (self.scale.low, self.scale.high))
        key = f"Shading is the {self.quantity}: orange {low}, blue {high}."
        with canvas(ax, self.width, 0.1 + lines * _LINE) as ax:
            _write(ax, 0, 0, self.goal)
            _write(ax, 0, len(self.goal), [key] * self.has_rewards, color="0.4")
            for x, (first, heading) in enumerate(zip(self.columns, self.headings, strict=True)):
                name = shortened(first["rollout_id"], int(self.inches * 14))
                _write(ax, x, len(self.goal) + 1.4, [name], weight="bold")
                _write(ax, x, len(self.goal) + 2.4, heading)
            y = self.top
            for row in rows:
                for piece in row:
                    self._draw_piece(ax, piece, y)
                y += _height(row)
            _write(ax, 0, y, [footer] if footer else [], color="0.4")
            ax.set(xlim=(0, len(self.columns)), ylim=(lines, 0))
            ax.set_axis_off()
        return ax

    def _draw_piece(self, ax: Axes, piece: _Piece, y: float) -> None:
        x, turn, heard, said, is_first = piece
        inch = 1 / self.inches
        _write(ax, x + 0.02 * inch, y, heard, color="0.4", style="italic" if turn else "normal")
        if not said:
            return
        value = turn[self.quantity]
        top = y + len(heard) + 0.15
        place = (value - self.scale.low) / (self.scale.high - self.scale.low)
        shade = REWARD_COLOURS(float(np.clip(place, 0, 1)))
        edge: dict[str, Any] = {"ec": LOW, "lw": 2} if turn["blamed"] else {"ec": "0.8", "lw": 0.4}
        corner = x + 0.01 * inch, top - 0.1
        ax.add_patch(Rectangle(corner, 1 - 0.06 * inch, len(said) + 0.2, fc=(shade, STRONGEST), **edge))
        _write(ax, x + 0.05 * inch, top, said)
        if is_first:
            reward = ("◆ " if turn["blamed"] else "") + (number(value) if self.has_rewards else "")
            _write(ax, x + 0.05 * inch, top, [f"turn {turn['turn']}"], color="0.3")
            _write(ax, x + 1 - 0.08 * inch, top, [reward], ha="right", weight="bold")


def _write(ax: Axes, x: float, y: float, lines: Sequence[str], **style: Any) -> None:
    for index, line in enumerate(lines):
        ax.text(x, y + index + 0.5, line, va="center", size=_SIZE, clip_on=True, **style)


def _height(row: Sequence[_Piece]) -> float:
    return max(len(piece.heard) + len(piece.said) for piece in row) + 0.6
