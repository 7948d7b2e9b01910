"""A user's own functions as settings: finding one by name."""

import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rewardlab.errors import InputError


def function(name: str) -> Callable[..., Any]:
    """The user's function, named as `module:function`. The module may lie in the current folder."""
    sys.path.append(here := str(Path.cwd()))
    try:
        resolved = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        advice = "Name it as module:function."
        raise InputError(f"Cannot find the function {name!r} ({error}). {advice}") from None
    finally:
        sys.path.remove(here)
    if not callable(resolved):
        raise InputError(f"{name!r} is no function. Name one as module:function.")
    return resolved


def is_function_name(given: object) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(r"[\w.]+:[\w.]+", given))


def function_name(given: Any) -> str:
    while isinstance(given, partial):
        given = given.func
    return getattr(given, "__name__", type(given).__name__)
