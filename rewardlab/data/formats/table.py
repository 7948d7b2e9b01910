"""Tables with a turn in each row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rewardlab.data.formats.fields import METRIC_NAMES
from rewardlab.data.formats.metrics import Reading, is_outage, read_metrics, without_outage
from rewardlab.data.formats.native import in_order, read_turn, rollout_of
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, is_empty
from rewardlab.data.labels import RANK_METRIC
from rewardlab.data.lists import grouped, unique
from rewardlab.data.notes import Notes
from rewardlab.errors import InputError

_OF_TURNS = ("calls", "reasoning")
_TURN_CONTENT = ("response", "user", "prompt", "act", "rollout_id")
NO_TURN = "Rows left out, which hold a total or a remark and no turn"


def rollouts(records: Sequence[Record], reading: Reading) -> Placed:
    """Each rollout with its place. Its metrics and goal may stand on all its rows, or on one."""
    notes = reading.notes
    named = [Record(place, {"dialogue_id": row.get("conversation_id"), **row}) for place, row in records]
    records = _without_totals(named, notes)
    measured = read_metrics([record.without(*_OF_TURNS) for record in records], reading)
    metrics = [numbers for numbers, _ in measured]
    rows = _rows_by_rollout(records)
    varying = _first_changes(rows, metrics)
    if varying and not any(name in record.values for record in records for name in ("turn", "rollout_id")):
        notes.add("No turn or rollout_id column, so each row is a rollout of one turn", records[0].place)
        rows = [[i] for i in range(len(records))]
        varying = {}
    for name, i in varying.items():
        if name in {*METRIC_NAMES, *reading.declared, RANK_METRIC}:
            raise InputError(
                f"{records[i].place}: {name} differs between the turns of one rollout. A metric "
                "judges a whole rollout: give each attempt its own rollout_id, or call a column "
                "of per-turn values turn_label."
            )
        notes.add("Columns not read, because they change from turn to turn", name)

    for group in rows:
        place = records[group[0]].place
        shared = {k: v for i in reversed(group) for k, v in records[i].values.items() if not is_empty(v)}
        own_rows = (records[i] for i in group)
        turns = [read_turn(Record(at, {"user": row.get("prompt"), **row})) for at, row in own_rows]
        rollout = rollout_of(Record(place, shared), in_order(turns, place))
        # An error on some turns alone is a failed step, not a failed trial.
        is_ended = is_outage(shared | {"error": None}) or all(is_outage(records[i].values) for i in group)
        of_rollout = {name: value for i in group for name, value in metrics[i].items() if name not in varying}
        if is_ended:
            of_rollout = without_outage(of_rollout, place, notes)
        tags = {name: tag for i in reversed(group) for name, tag in measured[i][1].items()}
        yield place, replace(rollout, metrics=of_rollout, tags=tags)


def _rows_by_rollout(records: Sequence[Record]) -> list[list[int]]:
    """Rows with a rollout_id but no source belong to the rollout that has both."""
    keys = [tuple(map(record.text, ("dialogue_id", "rollout_id", "source"))) for record in records]
    sources = {(task, attempt): source for task, attempt, source in unique(keys) if attempt and source}
    whole = ((task, attempt, source or sources.get((task, attempt), "")) for task, attempt, source in keys)
    return list(grouped((key, row) for row, key in enumerate(whole)).values())


def _first_changes(rows: Sequence[Sequence[int]], metrics: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """For each metric that changes within a rollout, the first row at which it does."""
    changes: dict[str, int] = {}
    for group in rows:
        first: dict[str, float] = {}
        for row in group:
            for name, value in metrics[row].items():
                if first.setdefault(name, value) != value:
                    changes.setdefault(name, row)
    return changes


def _without_totals(records: Sequence[Record], notes: Notes) -> list[Record]:
    """A total or a footnote is a row with a name of its own, and with no words or attempt."""
    names = [record.text("dialogue_id") for record in records]
    counts = Counter(names)
    kept = []
    for name, record in zip(names, records, strict=True):
        if counts[name] == 1 and all(is_empty(record.values.get(field)) for field in _TURN_CONTENT):
            notes.add(NO_TURN, record.place)
        else:
            kept.append(record)
    return kept


FORMAT = Format(rollouts=rollouts)
