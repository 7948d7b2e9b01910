"""What a dialogue is about: a table of venues, and the slots that a user can search it by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from random import Random
from typing import NamedTuple

from rewardlab.files.reading import digest

ANY = "dontcare"
Venue = Mapping[str, str]  # it has a "name", and lacks the slots whose cell is missing
Pairs = tuple[tuple[str, str], ...]


class Found(NamedTuple):
    venues: tuple[int, ...]
    differing: frozenset[str]  # the slots in which they are not all alike


@dataclass(frozen=True, repr=False)
class Domain:
    """Users search by `slots`, and ask for `details`."""

    name: str
    slots: tuple[str, ...]
    details: tuple[str, ...]
    venues: tuple[Venue, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)
    _found: dict[Pairs, Found] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def values(self) -> dict[str, list[str]]:
        return {slot: sorted({venue[slot] for venue in self.venues if slot in venue}) for slot in self.slots}

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.slots, self.details, self.venues])

    def search(self, constraints: Pairs) -> Found:
        """A missing cell meets no constraint."""
        if constraints not in self._found:
            fitting = tuple(i for i in range(len(self.venues)) if not self.violated(i, constraints))
            differing = (s for s in self.slots if len({self.venues[i].get(s) for i in fitting}) > 1)
            self._found[constraints] = Found(fitting, frozenset(differing))
        return self._found[constraints]

    def violated(self, venue: int, constraints: Sequence[tuple[str, str]]) -> list[str]:
        return [slot for slot, value in constraints if value not in (ANY, self.venues[venue].get(slot))]

    def __repr__(self) -> str:
        slots = ", ".join(f"{slot} ({len(values)} values)" for slot, values in self.values.items())
        details = f"asked for {', '.join(self.details) or 'name'}"
        return "\n  ".join([f"{len(self.venues):,} venues", f"searched by {slots}", details, *self.notes])


_VALUES = {
    "food": ("italian", "chinese", "indian", "thai", "french", "turkish"),
    "area": ("north", "south", "centre"),
    "price": ("cheap", "moderate", "expensive"),
}
_FIRST = ("Golden", "Little", "Old", "Blue", "Hungry", "Silver", "Royal", "Green", "Lucky")
_SECOND = ("Spoon", "Garden", "Lantern", "Table", "Oven", "Fig")
_STREETS = ("Mill Lane", "King Street", "Orchard Road", "Bridge Street")


@cache
def generated_domain() -> Domain:
    """A restaurant for each food, area and price. Its phone numbers are those kept for fiction."""
    names = Random(0).sample(list(product(_FIRST, _SECOND)), 54)
    venues = (
        {
            "name": f"The {first} {second}",
            **dict(zip(_VALUES, values, strict=True)),
            "phone": f"01632 960{100 + 7 * i}",
            "address": f"{1 + i * 5 % 61} {_STREETS[i % 4]}",
            "postcode": f"ZZ{1 + i % 4} {1 + i % 9}RL",
        }
        for i, ((first, second), values) in enumerate(zip(names, product(*_VALUES.values()), strict=True))
    )
    return Domain("restaurant", tuple(_VALUES), ("phone", "address", "postcode"), tuple(venues))
