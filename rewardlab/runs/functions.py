"""A user's own functions as settings: finding one by name, and telling when it has changed."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from rewardlab.data.files.reading import digest
from rewardlab.errors import InputError


def function(name: str) -> Callable[..., Any]:
    """The user's function, named as `module:function`. The module may lie in the current folder."""
    sys.path.append(here := str(Path.cwd()))
    try:
        resolved = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot find the function {name!r} ({error}). Name it as module:function."
        ) from None
    finally:
        sys.path.remove(here)
    if not callable(resolved):
        raise InputError(f"{name!r} is no function. Name one as module:function.")
    return resolved


def is_function_name(given: object) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(r"[\w.]+:[\w.]+", given))


def function_name(given: Any) -> str:
    return (
        function_name(given.func)
        if isinstance(given, partial)
        else getattr(given, "__name__", type(given).__name__)
    )


def function_id(given: Callable[..., Any]) -> str:
    """Its name, a hash of its code and constants, and a hash of the lists and tables that it reads."""
    code, whole = (digest(list(_parts(given, set(), with_data)))[:8] for with_data in (False, True))
    return f"{function_name(given)}@{code}" + ("" if whole == code else f"+{whole}")


def is_same_function(given: Callable[..., Any], stored_id: str) -> bool:
    """Formats 1 and 2 stored only the first hash."""
    return function_id(given).startswith(stored_id)


def _parts(value: Any, seen: set[int], with_data: bool) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _inner(value, with_data):
            yield from _parts(part, seen, with_data)


def _inner(value: Any, with_data: bool) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(map(repr, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if not inspect.isfunction(value):
        content = [str(value.tolist())] if with_data and hasattr(value, "tolist") else []
        return [type(value).__name__, getattr(value, "pattern", None), *content]
    try:
        body: object = inspect.getsource(value)
    except OSError:  # typed at a prompt
        body = value.__code__
    used = inspect.getclosurevars(value)
    bound = [item for item in used.nonlocals.values() if with_data or not isinstance(item, list | dict | set)]
    names = _names_in(value.__code__) if with_data else set(used.globals)
    helpers = []
    for item in (value.__globals__[name] for name in sorted(names & value.__globals__.keys())):
        if inspect.isfunction(item):
            is_own = item.__module__ == value.__module__
        else:
            is_data = with_data and not inspect.ismodule(item) and not callable(item)
            is_own = is_data or isinstance(item, str | int | float | tuple)
        if is_own:
            helpers.append(item)
    return [body, value.__defaults__, value.__kwdefaults__, *bound, *helpers]


def _names_in(code: CodeType) -> set[str]:
    """Those inside its comprehensions too, which `inspect` leaves out."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
