"""A corpus and its features are millions of objects without cycles, so looking for those only costs time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and not gc.get_freeze_count():
            gc.freeze()  # this and the next line make the new objects old, or each would be walked twice
            gc.unfreeze()
        if was_enabled:
            gc.enable()
