"""Finding and reading the metrics among a file's fields."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rewardlab.core.corpus import Notes
from rewardlab.core.labels import RANK_METRIC
from rewardlab.errors import InputError
from rewardlab.formats.fields import FIELDS, METRIC_NAMES
from rewardlab.formats.records import Record
from rewardlab.formats.values import as_number, has_decimal_comma, is_empty, is_number, nested

UNREAD = "Fields not read; to use one, pass fields={'success': NAME} or the like"
# Columns of `Scores.rollouts`, which a metric must not hide.
_RENAMED = {"label": "outcome", "total_reward": "logged_total_reward", "rank": RANK_METRIC}


def read_metrics(
    records: Sequence[Record], declared: Collection[str], notes: Notes
) -> list[dict[str, float]]:
    """The metrics of each record.

    A metric is an entry of `metrics`, a field with a usual or `declared` name, or any other
    field that mostly holds numbers.
    """
    columns: dict[str, dict[int, Any]] = {}
    certain = {*METRIC_NAMES, *declared}
    for i, (place, values) in enumerate(records):
        given = {} if is_empty(values.get("metrics")) else nested(values["metrics"])
        if not isinstance(given, Mapping):
            raise InputError(f'{place}: "metrics" must be an object, like {{"success": 1}}.')
        certain.update(given)
        others = {name: value for name, value in values.items() if name not in FIELDS}
        for name, value in (others | dict(given)).items():
            columns.setdefault(name, {})[i] = value

    metrics: list[dict[str, float]] = [{} for _ in records]
    for name, column in columns.items():
        if name not in certain and not _looks_like_metric(name, column.values()):
            notes.add(UNREAD, name, once=True)
            continue
        comma = any(map(has_decimal_comma, column.values()))
        stored = _stored_name(name, columns, notes)
        for i, value in column.items():
            if (number := as_number(value, name, records[i].place, comma)) is None:
                continue
            if name == "rank" and number < 1:
                raise InputError(f"{records[i].place}: rank is {value!r}. Ranks start at 1, the best.")
            metrics[i][stored] = 1 / number if name == "rank" else number
    return metrics


def _looks_like_metric(name: str, column: Collection[Any]) -> bool:
    if name in ("id", "index", "seed", "error") or name.endswith("_id") or name.startswith(("_", "unnamed")):
        return False
    filled = [value for value in column if not is_empty(value)][:200]
    return 2 * sum(map(is_number, filled)) > len(filled)


def _stored_name(name: str, others: Collection[str], notes: Notes) -> str:
    stored = _RENAMED.get(name, name)
    if name in FIELDS or (stored != name and stored in others):
        stored = f"metric_{name}"
    if stored != name:
        notes.add("Metrics renamed", f"{name} is now {stored}", once=True)
    return stored


def ended_in_error(values: Mapping[str, Any]) -> bool:
    """A crashed trial is logged with a reward of 0, which says nothing about the agent."""
    info = nested(values.get("info"))
    error = info.get("error") if isinstance(info, Mapping) else None
    stated = str(error or values.get("error") or "").strip().lower()
    return stated not in ("", "0", "false", "no", "none", "null", "nan") or values.get("status") == "error"
