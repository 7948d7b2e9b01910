"""Checks for a frozen dataclass whose fields are a user's keywords."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from rewardlab.errors import InputError, unknown

Ranges = Mapping[str, tuple[float, float]]


def check_names(given: Iterable[str], owner: Any, what: str, also: Iterable[str] = ()) -> None:
    known = [*also, *(field.name for field in fields(owner))]
    for name in given:
        if name not in known:
            raise unknown(what, name, known)


def check_fields(options: object, ranges: Ranges) -> None:
    """Each field has its annotated type, and lies in its range if it has one."""
    for name, kind in get_type_hints(type(options)).items():
        _check_type(name, getattr(options, name), kind)
    for name, (low, high) in ranges.items():
        value = getattr(options, name)
        if value is not None and not low <= value <= high:
            bound = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{name} must be {bound}, not {value!r}.")


def _check_type(name: str, value: object, kind: Any) -> None:
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise unknown(name, value, get_args(kind))
        return
    allowed = tuple(get_origin(one) or one for one in get_args(kind) or (kind,))
    if isinstance(value, bool) != (kind is bool) or not isinstance(
        value, allowed + (int,) * (float in allowed)
    ):
        words = {
            bool: "True or False",
            int: "a whole number",
            float: "a number",
            str: "text",
            Mapping: "a mapping",
        }
        expected = " or ".join(words.get(one, "None") for one in allowed)
        raise InputError(f"{name} must be {expected}, not {value!r}.")
