"""Records: the mappings of a file or a table, with their values as people and programs write them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.errors import InputError, listing
from rewardlab.files.reading import parse_json

LOOKED_AT = 200  # a file's first records, by which its format is recognized
SCOPE = "_scope"  # the key of the evaluation in which a record's task id is unique
FILE = "_file"  # the key under which a record names its file, where several files are read together

IsKnown = Callable[[str], bool]
_GOOD = "pass passed success succeeded successful solved correct resolved"
_GOOD += " thumbs_up 👍 positive upvote like liked"
_BAD = "fail failed failure unsuccessful unsolved incorrect wrong unresolved not_resolved"
_BAD += " thumbs_down 👎 negative downvote dislike disliked"
# Words that say how a rollout went, whatever their field is called. True and yes do not: `failed: true`.
_VERDICTS = dict.fromkeys(_GOOD.split(), 1.0) | dict.fromkeys(_BAD.split(), 0.0)
_WORDS = _VERDICTS | dict.fromkeys(("true", "yes", "y"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
_EMOJI_MODIFIERS = re.compile("[\U0001f3fb-\U0001f3ff\ufe0f]")
_MISSING = {"", "-", "na", "n/a", "nan", "null", "none", "error", "not judged"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # a spreadsheet's errors
_NO_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_DIGIT_GROUPS = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?!\d))")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+(e[-+]?\d+)?%?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?%?")


class Record(NamedTuple):
    place: str  # for messages: "logs.csv, row 7"
    values: Mapping[str, Any]

    def text(self, name: str) -> str:
        return as_text(self.values.get(name)).strip()

    def having(self, **values: Any) -> "Record":
        return Record(self.place, {**self.values, **values})

    def without(self, *names: str) -> "Record":
        return Record(self.place, {name: value for name, value in self.values.items() if name not in names})


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def as_record_at(place: str, value: Any) -> Record:
    if isinstance(value, list) and holds_messages(value):
        return Record(place, {"messages": value})
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected an object {{...}}, found {as_text(value)[:40]!r}.")
    return Record(place, value)


def holds_messages(entries: list[Any]) -> bool:
    from rewardlab.data.formats.dialects import is_message

    return any(map(is_message, entries[:3]))


def refuse_repeats(names: Sequence[str], place: str) -> None:
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{place} has two columns named {listing(twice)}. Rename or remove one.")


def is_empty(value: object) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def is_missing(text: str) -> bool:
    """As `n/a` is, in a column of numbers."""
    return text.strip().lower() in _MISSING


def as_text(value: object) -> str:
    """Text stays as it is, an empty cell is "", and the number 7.0 is "7"."""
    if isinstance(value, str):
        return value
    if is_empty(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, Mapping | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def as_number(value: object, what: str, place: str, decimal_comma: bool = False) -> float | None:
    """A finite number, or None for a missing one. Yes and no, pass and fail, are 1 and 0."""
    if type(value) in (int, float, bool) and abs(value) < 1e300:  # type: ignore[arg-type]
        return float(value)  # type: ignore[arg-type]
    text = as_text(value).strip().lower().replace("\u2212", "-")
    if text in _MISSING:
        return None
    if (word := _word(text)) in _WORDS:
        return _WORDS[word]
    text, groups = _DIGIT_GROUPS.subn("", text)
    decimal_comma |= bool(groups)
    decimal = _DECIMAL_COMMA.fullmatch(text)
    thousands = _THOUSANDS_COMMA.fullmatch(text)
    if decimal and thousands and not decimal_comma:
        raise InputError(
            f"{place}: {what} is {value!r}, where the comma may mark decimals or thousands. "
            "Write it with a decimal point and no thousands separator."
        )
    if decimal:
        text = text.replace(".", "").replace(",", ".")
    elif thousands:
        text = text.replace(",", "")
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{place}: {what} is {as_text(value)[:60]!r}, which is not a number. "
            "Write a number, pass or fail, or leave it empty."
        )
    return number


def _word(text: str) -> str:
    word = re.sub(r"[\s-]", "_", _EMOJI_MODIFIERS.sub("", text))
    return word.replace("thumbsup", "thumbs_up").replace("thumbsdown", "thumbs_down")


def is_verdict(value: object) -> bool:
    return isinstance(value, str) and _word(value.strip().lower()) in _VERDICTS


def has_decimal_comma(value: object) -> bool:
    """True for `0,5`, which settles what `1,234` means in the same column."""
    text = value.strip() if isinstance(value, str) else ""
    return bool(_DECIMAL_COMMA.fullmatch(text)) and not _THOUSANDS_COMMA.fullmatch(text)


def is_number(value: object) -> bool:
    try:
        return as_number(value, "", "", decimal_comma=True) is not None
    except InputError:
        return False


def nested(value: Any) -> Any:
    """A list or mapping that a table holds as JSON, or as pandas prints it. Other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(InputError):
            return parse_json(value, "")
        with suppress(*_NO_LITERAL), warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(value.strip())), "")
    return value


def at(value: Any, path: str) -> Any:
    """The value at a dotted path of keys and indexes, or None."""
    for key in path.split("."):
        if isinstance(value, list):
            value = value[int(key)] if key.isdigit() and int(key) < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def first_of(values: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := values.get(name)) is not None:
            return value
    return None


def as_list(value: Any) -> list[Any]:
    parsed = nested(value)
    if isinstance(parsed, list):
        return parsed
    return [] if is_empty(parsed) else [parsed]


def as_structure(value: object) -> str | dict[str, Any]:
    """A goal or a state: a mapping if it is one, otherwise text."""
    parsed = nested(value)
    return _without_nulls(parsed) if isinstance(parsed, Mapping) else as_text(value)


def _without_nulls(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Parquet gives every row all the keys that any row has, filled with nulls."""
    given = {str(key): value for key, value in mapping.items() if value is not None}
    return given | {key: _without_nulls(value) for key, value in given.items() if isinstance(value, Mapping)}
