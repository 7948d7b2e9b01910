"""Frozen dataclasses whose fields are a user's keywords, checked by pydantic."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
from pydantic import Field

from rewardlab.errors import InputError, unknown

Kind = TypeVar("Kind")

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Several = Annotated[int, Field(ge=2)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, le=0.9)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

_EXPECTED = {
    "bool_type": "True or False",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "string_type": "text",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt}",
    "less_than_equal": "at most {le:g}",
}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings_class(kind: type[Kind]) -> type[Kind]:
    config = pydantic.ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
    return cast(type[Kind], pydantic.dataclasses.dataclass(kind, frozen=True, kw_only=True, config=config))


def checked(kind: type[Kind], options: Mapping[str, Any], what: str = "option") -> Kind:
    """The settings, or an error that names the first keyword at fault."""
    try:
        return kind(**options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
    name = str(*first["loc"][:1])
    value = first["input"]
    context = first.get("ctx", {})
    if first["type"] == "value_error":
        raise InputError(str(context["error"]))
    if first["type"] == "unexpected_keyword_argument":
        raise unknown(what, name, names_of(kind))
    if first["type"] == "literal_error":
        raise unknown(name, value, context["expected"].split("'")[1::2])
    expected = _EXPECTED.get(first["type"], "a mapping").format(**context)
    raise InputError(f"{name} must be {expected}, not {value!r}.")


def names_of(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]
