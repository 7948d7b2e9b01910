"""Record: one mapping of a file or of a table, with its place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.data.formats.values import as_text
from rewardlab.data.lists import unique
from rewardlab.errors import InputError, listing

LOOKED_AT = 200  # a file's first records, by which its format is recognized
SCOPE = "_scope"  # the key of the evaluation in which a record's task id is unique
FILE = "_file"  # the key under which a record names its file, where several files are read together

IsKnown = Callable[[str], bool]


class Record(NamedTuple):
    place: str  # for messages: "logs.csv, row 7"
    values: Mapping[str, Any]

    def text(self, name: str) -> str:
        return as_text(self.values.get(name)).strip()

    def having(self, **values: Any) -> "Record":
        return Record(self.place, {**self.values, **values})

    def without(self, *names: str) -> "Record":
        return Record(self.place, {name: value for name, value in self.values.items() if name not in names})


def names_in(records: Iterable[Record]) -> list[str]:
    return unique(name for record in records for name in record.values)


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
