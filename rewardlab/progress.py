"""Progress bars. One in a notebook leaves nothing behind when its work is done."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

IN_TERMINAL = "REWARDLAB_PROGRESS_IN_TERMINAL"  # set in the kernels of `rewardlab run`, which shows stderr


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and IN_TERMINAL not in os.environ


def progress_bar(items: Iterable[Any] | None = None, desc: str = "", **options: Any) -> Any:
    """A `tqdm` that appears after two seconds."""
    bar = _InCell if is_in_notebook() else tqdm
    return bar(items, desc, delay=2, mininterval=0.5, leave=bar is tqdm, **options)


class _InCell(tqdm):
    """It is a cell's output that is replaced at each step, since what is written to stderr would stay."""

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        line = {"text/plain": str(self) if msg is None else msg}
        if self._output:
            self._output.update(line, raw=True)
        else:
            self._output = display(line, raw=True, display_id=True)
