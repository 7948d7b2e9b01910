"""What all figures share: one look, a two-column paper's widths, and the plots of intervals and lines."""

import re
import textwrap
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.ticker import MaxNLocator

from rewardlab.errors import unknown
from rewardlab.evaluation.baselines import BASELINES, BEST_BASELINE
from rewardlab.files.reading import PathLike
from rewardlab.files.writing import as_path, write
from rewardlab.plots.colours import GREY, HIGH, LOW

Width = Literal["single", "double"]

INCHES = {"single": 3.3, "double": 6.9}
MAX_HEIGHT = 9.0  # inches, so that a figure fits on a page
REWARD_COLOURS = sns.blend_palette([LOW, "white", HIGH], as_cmap=True)
_FONT_SIZE = 7.5
_PALETTE = sns.color_palette("colorblind").as_hex()
_COLOURS = [HIGH, LOW, _PALETTE[2], _PALETTE[4], _PALETTE[9], "#5d3a9b", "#333333"]
_MARKERS = "osD^vP*X"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_CJK_FONTS = ["CJK", "Source Han", "Noto Sans SC", "Noto Sans JP", "WenQuanYi", "PingFang", "Hiragino"]
_CJK_FONTS += ["YaHei", "Yu Gothic", "IPA", "Droid Sans Fallback"]
_TICKS = {key: value for key, value in sns.axes_style("ticks").items() if not key.startswith("font")}
_THEME: dict[Any, Any] = _TICKS | {
    "axes.titlesize": "medium",
    "axes.labelsize": "medium",
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "legend.fontsize": "medium",
    "legend.frameon": False,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # users' text stays text
    "text.usetex": False,
}
_MAX_NAME_LINES = 4
_methods: dict[str, int] = {}
Looks = Callable[[Any], dict[str, Any]]  # from a group's name to its colour, marker and dashes


def look(index: int) -> dict[str, Any]:
    """Markers and dashes differ too, so that a figure reads in greyscale."""
    choices: dict[str, Sequence[Any]] = {"color": _COLOURS, "marker": _MARKERS, "ls": _DASHES}
    return {name: options[index % len(options)] for name, options in choices.items()}


def method_look(name: object) -> dict[str, Any]:
    """A method keeps the look that it was first drawn with. Baselines are grey."""
    if name in (*BASELINES, BEST_BASELINE):
        return {"color": GREY, "marker": "x", "ls": ":"}
    return look(_methods.setdefault(str(name), len(_methods)))


@cache
def _cjk_fonts() -> list[str]:
    names = sorted({font.name for font in font_manager.fontManager.ttflist})
    return [name for part in _CJK_FONTS for name in names if part in name][:1]


def _font_size() -> float:
    is_default = mpl.rcParams["font.size"] == mpl.rcParamsDefault["font.size"]
    return _FONT_SIZE if is_default else float(mpl.rcParams["font.size"])


@contextmanager
def canvas(ax: Axes | None, width: Width, height: float) -> Iterator[Axes]:
    """The given axes or new ones, in this style and the user's fonts, with no trace left in `rcParams`."""
    if width not in INCHES:
        raise unknown("width", width, INCHES)
    size = _font_size()
    families = [*mpl.rcParams["font.family"], *_cjk_fonts()]
    # The first figure switches a notebook to interactive mode, which rc_context would undo on leaving.
    size_in_inches = INCHES[width], min(height * size / _FONT_SIZE, MAX_HEIGHT)
    figure = plt.figure(figsize=size_in_inches, layout="constrained", dpi=150) if ax is None else None
    with mpl.rc_context(_THEME | {"font.size": size, "font.family": families}):
        ax = figure.add_subplot() if figure else ax
        assert ax is not None
        ax.tick_params(labelsize=0.93 * size, length=2.5, width=0.6, labelfontfamily=families)
        sns.despine(ax=ax)
        yield ax
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set(size=size, parse_math=False, family=families)


def letters(inches: float) -> int:
    """About how many fit in this width, in the current font."""
    return max(int(inches * 72 / (0.55 * mpl.rcParams["font.size"])), 6)


def wrapped_names(names: Sequence[object], inches: float) -> list[str]:
    """Long names on several lines. Only where a page cannot hold that many are they shortened."""
    most = int(inches * 72 / (0.52 * _font_size()))
    lines = min(max(int((MAX_HEIGHT - 1) / 0.125 / max(len(names), 1)), 1), _MAX_NAME_LINES)
    shown = apart(names, max(most * lines - 2 * (lines - 1), 6))
    return ["\n".join(wrapped(name, most)) for name in shown]


class _Wrapper(textwrap.TextWrapper):
    """It also breaks after a dot or an underscore, as in the name of a tool."""

    wordsep_re = re.compile(r"(\s+|[^\s._-]*[._-](?=[^\W\d]))")


def wrapped(text: str, most: int) -> list[str]:
    """The text on lines of at most this many letters, without its blank lines."""
    widths = ((line, most // 2 if is_wide(line) else most) for line in text.splitlines() if line.strip())
    return [part for line, width in widths for part in _Wrapper(max(width, 4)).wrap(line)]


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label rows 0, 1, 2 and so on from the top down. Of more rows than fit, some are named."""
    step = int(len(names) * mpl.rcParams["font.size"] / (72 * (MAX_HEIGHT - 1))) + 1
    ax.set_yticks(range(0, len(names), step), names[::step], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend_above(ax: Axes, width: Width) -> None:
    """On one line if that fits, and otherwise in as many columns as do."""
    # Given explicitly, since matplotlib would drop a name that starts with an underscore.
    handles = [line for line in ax.lines if not str(line.get_label()).startswith("_child")][:24]
    if not handles:
        return
    labels = wrapped_names([line.get_label() for line in handles], 0.75 * INCHES[width])
    room = letters(INCHES[width] * 0.9)
    fits_one_line = sum(len(label) + 5 for label in labels) <= room
    columns = len(labels) if fits_one_line else max(room // (max(map(len, labels)) + 6), 1)
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
    ax.legend(handles, labels, ncols=columns, borderpad=0, **place)


def shortened(text: object, most: int) -> str:
    """Both ends are kept, since names often differ only at the end."""
    line = " ".join(str(text).split())
    if is_wide(line):
        most //= 2
    return line if len(line) <= most else f"{line[: most // 2]}…{line[len(line) - (most - 1) // 2 :]}"


def is_wide(text: str) -> bool:
    """Whether most letters take two columns, as in Chinese."""
    widths = () if text.isascii() else map(unicodedata.east_asian_width, text)
    return 2 * sum(width == "W" for width in widths) > len(text)


def apart(names: Sequence[object], most: int) -> list[str]:
    """Shortened names, with a number where two different ones would become the same."""
    times = Counter[str]()
    shown = {}
    for name in dict.fromkeys(names):
        times[short := shortened(name, most)] += 1
        shown[name] = short if times[short] == 1 else f"{short} ({times[short]})"
    return [shown[name] for name in names]


def save(ax: Axes | Sequence[Axes], path: PathLike) -> Path:
    """Save and close a plot's figure, or several as the pages of a PDF. It has TrueType fonts and no date."""
    path = as_path(path)
    figures = [axes.get_figure(root=True) for axes in ([ax] if isinstance(ax, Axes) else ax)]

    def write_to(temporary: Path) -> None:
        if path.suffix.lower() != ".pdf":
            return figures[0].savefig(temporary, dpi=250) if figures[0] else None
        with PdfPages(temporary, metadata={"CreationDate": None}) as pages:
            for figure in figures:
                pages.savefig(figure)
        return None

    with mpl.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("once", "Glyph")
        written = write(path, write_to)
    for figure in figures:
        plt.close(figure)
    return written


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
