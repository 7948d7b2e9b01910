"""Match (inform) and success, as Nekvinda and Dušek (2021) define them, and the databases that they ask."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rapidfuzz import fuzz

from rewardlab.data.files.reading import read_json
from rewardlab.data.multiwoz.dialogues import FETCH
from rewardlab.data.multiwoz.slots import goal_domains, placeholders, requested
from rewardlab.data.multiwoz.states import normalize_slots
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.errors import fixed_shape

DATABASE_DOMAINS = ("attraction", "hotel", "restaurant", "train")
_FUZZY_SLOTS = ("name", "food", "departure", "destination")
_UNSEARCHED = ("location", "openhours", "takesbookings", "introduction", "signature")
Bookings = Sequence[Collection[str]]  # for each turn, the domains that are booked by then
_COUNTED = frozenset(("name", "trainid", "phone", "address", "postcode", "reference"))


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


def task_metrics(rollout: Rollout, booked: Bookings, database: Database) -> dict[str, float]:
    """Hard and soft match and success."""
    parts = goal_domains(rollout.goal).items()
    verdicts = [_judge_domain(rollout, domain, goal, booked, database) for domain, goal in parts]
    matched, answered = zip(*verdicts, strict=True) if verdicts else ((True,), (True,))
    return {
        "success": float(all(matched) and all(answered)),
        "match": float(all(matched)),
        "soft_success": sum(answered) / len(answered),
        "soft_match": sum(matched) / len(matched),
    }


def may_count(turn: Turn) -> bool:
    """Whether the evaluator looks at any placeholder of this reply."""
    return not _COUNTED.isdisjoint(placeholders(turn.text))


def _judge_domain(
    rollout: Rollout, domain: str, goal: Mapping[str, Any], booked: Bookings, database: Database
) -> tuple[bool, bool]:
    """Whether the right venue was offered, and whether every wanted slot was given."""
    is_train = domain == "train"
    counted = {"trainid", "reference"} if is_train else {"phone", "address", "postcode", "reference"}
    wanted = counted.intersection(requested(goal))
    given: set[str] = set()
    offer: frozenset[str] = frozenset()
    for turn, booked_now in zip(rollout.turns, booked, strict=True):
        if domain not in (turn.domains or ()):
            continue
        said = set(placeholders(turn.response))
        given |= said if domain in booked_now else said - {"reference"}
        if domain in DATABASE_DOMAINS and ("trainid" if is_train else "name") in said:
            slots = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
            venues = frozenset() if slots is None else database.query(domain, slots)
            if not offer or not offer <= venues:
                offer = venues

    needs_no_train = is_train and not offer and "trainid" not in wanted
    needs_no_offer = domain not in DATABASE_DOMAINS or "name" in goal["info"] or needs_no_train
    matched = needs_no_offer or (bool(offer) and offer <= database.query(domain, goal["info"]))
    return matched, wanted <= given
