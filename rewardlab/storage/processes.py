"""Working with the other processes of `torchrun`. For a lone process, each function does the plain thing.

accelerate and torch are imported only where there are others.
"""

import os
import platform
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from rewardlab.errors import InputError

Value = TypeVar("Value")

_asked: Counter[str] = Counter()  # how often this process has come to each job of `once`


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def gathered(value: Value) -> list[Value]:
    """Every process's value, by rank. It waits until all have called it."""
    if count() == 1:
        return [value]
    from accelerate.utils import gather_object

    _joined()
    values: list[Value] = gather_object([value])
    return values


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


def once(job: str, action: Callable[[], object]) -> None:
    """On each machine, the first process to come to this job does it, and later ones wait for it.

    Nobody waits for a process that never comes, so `if rank == 0: scores.save(...)` works too.
    """
    if not _joined.cache_info().currsize:
        action()
        return
    _asked[job] += 1
    store, key = (
        _joined(),
        f"{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{platform.node()}/{job}/{_asked[job]}",
    )
    if store.add(f"claimed/{key}", 1) > 1:
        if failure := store.get(f"done/{key}").decode():
            raise InputError(failure)
        return
    try:
        action()
    except BaseException as error:
        store.set(f"done/{key}", str(error) or repr(error))
        raise
    store.set(f"done/{key}", "")


@cache
def _joined() -> Any:
    """Join the others, and return the launcher's key-value store."""
    import torch
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return torch.distributed.TCPStore(*address, timeout=timedelta(hours=1))
