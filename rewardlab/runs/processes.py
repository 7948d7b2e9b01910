"""Working with the other processes of `torchrun`. For a lone process, each function does the plain thing.

accelerate and torch are imported only where there are others.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from rewardlab.errors import InputError

Value = TypeVar("Value")


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def gathered(value: Value) -> list[Value]:
    """Every process's value, by rank. It waits until all have called it."""
    if count() == 1:
        return [value]
    from accelerate.utils import gather_object

    _join()
    return gather_object([value])


def all_agree(value: object) -> bool:
    return all(theirs == value for theirs in gathered(value))


def on_main(action: Callable[[], Value]) -> Value:
    """Once all have come this far, the first process acts, and each gets its result or its error."""
    if count() == 1:
        return action()
    gathered(None)
    result: Any = None
    try:
        result = None if rank() else action()
    except InputError as error:
        result = error
    if isinstance(result := gathered(result)[0], InputError):
        raise result
    return result


@cache
def _join() -> None:
    import torch
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
