"""Lists and arrays, as all the other modules use them."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Item = TypeVar("Item")
Name = TypeVar("Name")


def unique(items: Iterable[Item]) -> list[Item]:
    """Each once, in the order in which they first appear."""
    return list(dict.fromkeys(items))


def grouped(pairs: Iterable[tuple[Name, Item]]) -> dict[Name, list[Item]]:
    """Each name with its items, in their order."""
    groups: dict[Name, list[Item]] = {}
    for name, item in pairs:
        groups.setdefault(name, []).append(item)
    return groups


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
