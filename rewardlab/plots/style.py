"""One look for all figures, at the widths of a two-column paper."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from rewardlab.errors import unknown
from rewardlab.plots.colours import HIGH, LOW
from rewardlab.storage.reading import PathLike
from rewardlab.storage.writing import write

Width = Literal["single", "double"]

INCHES = {"single": 3.3, "double": 6.9}
REWARD_COLOURS = LinearSegmentedColormap.from_list("rewards", [LOW, "white", HIGH])
_STYLE: Any = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # users' text stays text
    "text.usetex": False,
}


@contextmanager
def canvas(ax: Axes | None, width: Width, height: float) -> Iterator[Axes]:
    """The given axes or new ones, with the style in force and no trace left in `rcParams`."""
    if width not in INCHES:
        raise unknown("width", width, INCHES)
    with mpl.rc_context(_STYLE):
        if ax is None:
            ax = plt.subplots(figsize=(INCHES[width], height), layout="constrained", dpi=150)[1]
        ax.tick_params(labelsize=7, length=2.5, width=0.6)
        ax.spines[["top", "right"]].set_visible(False)
        yield ax
        ax.xaxis.label.set(size=7.5, parse_math=False)
        ax.yaxis.label.set(size=7.5, parse_math=False)


def name_rows(ax: Axes, names: Sequence[object], most: int = 34) -> None:
    """Label rows 0, 1, 2 and so on from the top down."""
    ax.set_yticks(range(len(names)), [shortened(name, most) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend_above(ax: Axes, columns: int = 2) -> None:
    # Given explicitly, since matplotlib would drop a name that starts with an underscore.
    handles = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    labels = [shortened(line.get_label(), 24) for line in handles]
    ax.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderaxespad=0.2,
        borderpad=0,
    )


def shortened(text: object, most: int) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def save(ax: Axes, path: PathLike) -> Path:
    """Save and close a plot's figure. A PDF has TrueType fonts and no date, as journals want."""
    path, figure = Path(path), ax.get_figure(root=True)
    assert figure is not None
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    with mpl.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("once", "Glyph")
        write(path, lambda temporary: figure.savefig(temporary, dpi=250, metadata=metadata))
    plt.close(figure)
    return path
