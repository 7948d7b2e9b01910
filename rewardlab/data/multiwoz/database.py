"""The venue and train databases."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from rapidfuzz import fuzz

from rewardlab.data.files.reading import read_json
from rewardlab.data.multiwoz.dialogues import FETCH
from rewardlab.data.multiwoz.states import normalize_slots
from rewardlab.errors import fixed_shape

DATABASE_DOMAINS = ("attraction", "hotel", "restaurant", "train")
_FUZZY_SLOTS = ("name", "food", "departure", "destination")
_UNSEARCHED = ("location", "openhours", "takesbookings", "introduction", "signature")


class Database:
    """Finds the venues that fit a state. Each constraint is looked up once."""

    def __init__(self, folder: Path) -> None:
        self._rows: dict[str, list[dict[str, str]]] = {}
        self._ids: dict[str, list[str]] = {}
        self._rows_with = cache(self._find_rows)
        self._answer = cache(self._find_ids)
        for domain in DATABASE_DOMAINS:
            with fixed_shape(path := folder / f"{domain}_db.json", FETCH):
                rows = self._rows[domain] = list(map(_searched, read_json(path)))
                self._ids[domain] = [row["trainid" if domain == "train" else "id"] for row in rows]

    def query(self, domain: str, constraints: Mapping[str, str]) -> frozenset[str]:
        """The ids of the venues or trains that meet every normalized constraint."""
        return self._answer(domain, *constraints.items())

    def _find_ids(self, domain: str, *constraints: tuple[str, str]) -> frozenset[str]:
        rows = self._rows[domain]
        binding = [(slot, value) for slot, value in constraints if rows and slot in rows[0]]
        matches = [self._rows_with(domain, slot, value) for slot, value in binding if value != "dontcare"]
        indexes = frozenset.intersection(*matches) if matches else range(len(rows))
        return frozenset(self._ids[domain][i] for i in indexes)

    def _find_rows(self, domain: str, slot: str, value: str) -> frozenset[int]:
        column = [row.get(slot, "") for row in self._rows[domain]]
        fitting = {stored for stored in set(column) if _fits(slot, stored, value)}
        return frozenset(i for i, stored in enumerate(column) if stored in fitting)


def _searched(row: Mapping[str, object]) -> dict[str, str]:
    return normalize_slots({k: v for k, v in row.items() if isinstance(v, str) and k not in _UNSEARCHED})


def _fits(slot: str, stored: str, wanted: str) -> bool:
    if stored == "?":
        return True
    if slot == "leave":
        return _minutes(stored) >= _minutes(wanted)
    if slot == "arrive":
        return _minutes(stored) <= _minutes(wanted)
    if slot in _FUZZY_SLOTS:
        return round(fuzz.partial_ratio(stored, wanted)) >= 90
    return stored == wanted


def _minutes(time: str) -> int:
    """An unreadable time counts as 00:00."""
    clock = re.fullmatch(r"(\d\d):(\d\d)", time)
    return 60 * int(clock[1]) + int(clock[2]) if clock else 0
