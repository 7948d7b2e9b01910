"""A table of venues as the simulator's domain."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.data import Notes
from rewardlab.data.formats.files import read_records
from rewardlab.data.formats.frames import frame_records
from rewardlab.data.formats.records import Record, as_text
from rewardlab.data.simulator.domain import Domain, generated_domain
from rewardlab.errors import InputError, fixed_shape, listing, unknown
from rewardlab.files.reading import PathLike, read_zipped_json

_MISSING = {"", "-", "?", "n/a", "#n/a", "nan", "null", "unknown"}
_NAMES = ("name", "venue", "restaurant", "hotel", "title")
_CAMREST = {"name": "name", "food": "food", "area": "area", "price": "pricerange"}
_CAMREST |= {detail: detail for detail in ("phone", "address", "postcode")}
_CONTACT = ("phone", "address", "postcode")  # asked for even where venues share them


def load_domain(venues: PathLike | pd.DataFrame = "", *, slots: Sequence[str] = ()) -> Domain:
    """Generated restaurants, CamRest676's from its folder, or a table with a row for each venue.

    Users search by `slots`: by default the columns whose values recur. They ask for the others.
    """
    notes = Notes()
    if isinstance(venues, pd.DataFrame):
        return _domain(frame_records(venues), "The DataFrame", slots, notes)
    if not venues:
        return generated_domain()
    path = Path(venues, "data.zip") if Path(venues).is_dir() else Path(venues)
    if path.suffix != ".zip":
        records = list(read_records(path, lambda name: name.lower() in (*_NAMES, *_CAMREST, *slots), notes))
    else:
        rows = read_zipped_json(path, "data/CamRestDB.json", "camrest")
        with fixed_shape(path, "Fetch it with `rewardlab download camrest`."):
            records = [Record("", {ours: row.get(name) for ours, name in _CAMREST.items()}) for row in rows]
    return _domain(records, str(path), slots, notes)


def _domain(records: Sequence[Record], place: str, chosen: Sequence[str], notes: Notes) -> Domain:
    rows = [_filled(record.values) for record in records]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    named_by = next((column for column in _NAMES if column in columns), "")
    others = [column for column in columns if column not in (named_by, "id")]
    cells = {column: [row[column].lower() for row in rows if column in row] for column in others}
    slots = [slot.strip().lower() for slot in chosen]
    for slot in slots:
        if slot not in others:
            raise InputError(f"{place}: {unknown('column', slot, others)}")
    recurring = (c for c in others if 1 < len(set(cells[c])) <= len(cells[c]) / 2 + 1 < len(cells[c]))
    slots = slots or [column for column in recurring if column not in _CONTACT]
    if not slots:
        raise InputError(
            f"{place} has no slot to search by: in none of its columns ({listing(others)}) do several values "
            "recur. Add one, such as area or price, or name it with slots."
        )
    details = [column for column in others if column not in slots]
    venues = []
    for number, (record, row) in enumerate(zip(records, rows, strict=True), 1):
        name = row.get(named_by, f"Venue {number}")
        for column in (column for column in (named_by or "name", *others) if column not in row):
            notes.add(f"Venues without a {column}", name if named_by in row else record.place)
        searched = {slot: row[slot].lower() for slot in slots if slot in row}
        known = {detail: row[detail] for detail in details if detail in row}
        venues.append({**known, **searched, "name": name})
    kind = "restaurant" if "food" in slots else named_by if named_by in ("hotel", "restaurant") else "place"
    return Domain(kind, tuple(slots), tuple(details), tuple(venues), tuple(notes))


def _filled(values: Mapping[str, Any]) -> dict[str, str]:
    cells = {column.strip().lower(): " ".join(as_text(cell).split()) for column, cell in values.items()}
    return {column: cell for column, cell in cells.items() if cell.lower() not in _MISSING}
