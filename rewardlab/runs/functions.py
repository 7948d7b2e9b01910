"""A user's own functions as settings: finding one by name, and telling when it has changed."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from rewardlab.errors import InputError
from rewardlab.files.reading import digest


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


class _Depth(IntEnum):
    """How much of a function is hashed. Each adds to the one before."""

    CODE = 0  # with its constants
    TABLES = 1  # the lists, mappings and arrays that it reads
    OBJECTS = 2  # the state of any other object, and the user's other modules


def function_id(given: Callable[..., Any]) -> str:
    """Its name, and a hash for each depth that adds anything."""
    hashes = dict.fromkeys(digest(list(_parts(given, {}, depth)))[:8] for depth in _Depth)
    return f"{function_name(given)}@{'+'.join(hashes)}"


def is_same_function(given: Callable[..., Any], stored_id: str) -> bool:
    """Earlier formats stored only the first hashes."""
    return function_id(given).startswith(stored_id)


def _parts(value: Any, seen: dict[int, Any], depth: _Depth) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value  # kept alive, so that no other value gets its id
        for part in _inner(value, depth):
            yield from _parts(part, seen, depth)


def _inner(value: Any, depth: _Depth) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(map(repr, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if inspect.isfunction(value):
        return _of_function(value, depth)
    parts = [type(value).__name__, getattr(value, "pattern", None)]
    if hasattr(type(value), "tolist"):
        return [*parts, str(value.tolist())] if depth >= _Depth.TABLES else parts
    return [*parts, *_state(value)] if depth == _Depth.OBJECTS else parts


def _of_function(value: FunctionType, depth: _Depth) -> list[Any]:
    try:
        body: object = inspect.getsource(value)
    except OSError:  # typed at a prompt
        body = value.__code__
    used = inspect.getclosurevars(value)
    with_data = depth >= _Depth.TABLES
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
        elif depth == _Depth.OBJECTS and not _is_installed(item):
            members = vars(item) if inspect.ismodule(item) else None
            helpers += [item] if members is None else [members[key] for key in sorted(names & members.keys())]
    return [body, value.__defaults__, value.__kwdefaults__, *bound, *helpers]


def _state(value: Any) -> list[Any]:
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if _is_installed(value) or inspect.ismodule(value) or isinstance(value, re.Pattern):
        return []
    if inspect.isclass(value):
        own = {name: item for name, item in vars(value).items() if callable(item) or name[:1] != "_"}
        return [own, value.__bases__]
    try:
        state = value.__reduce_ex__(4)[1:3]  # what pickle would store
    except TypeError:  # a lock, a file or a property
        state = ()
    return [type(value), state, getattr(value, "__wrapped__", None), getattr(value, "fget", None)]


def _is_installed(value: Any) -> bool:
    """Whether it is a library's module, class or function, which nobody edits between two runs."""
    if not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)):
        return False
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "builtins"
    package = name.partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    return package in (*sys.stdlib_module_names, "rewardlab") or any(f.endswith("-packages") for f in folders)


def _names_in(code: CodeType) -> set[str]:
    """Those inside its comprehensions too, which `inspect` leaves out."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
