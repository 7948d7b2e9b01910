"""Tables with a turn in each row."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from rewardlab.core.corpus import Notes, Rollout
from rewardlab.core.labels import RANK_METRIC
from rewardlab.errors import InputError
from rewardlab.formats.fields import METRIC_NAMES
from rewardlab.formats.metrics import ended_in_error, read_metrics
from rewardlab.formats.native import in_order, read_turn, rollout_of
from rewardlab.formats.records import Record
from rewardlab.formats.values import as_text, is_empty

_SUBSTANCE = ("response", "user", "prompt", "act", "rollout_id")


def table_rollouts(
    records: Sequence[Record], declared: Collection[str], notes: Notes
) -> Iterator[tuple[str, Rollout]]:
    """Each rollout with its place. Its metrics and goal may stand on all its rows, or on one."""
    records = _without_asides(records, notes)
    metrics = read_metrics(records, declared, notes)
    groups: dict[tuple[str, ...], list[int]] = {}
    for i, (_, values) in enumerate(records):
        key = (as_text(values.get(name)).strip() for name in ("dialogue_id", "rollout_id", "source"))
        dialogue_id, rollout_id, source = key
        groups.setdefault((dialogue_id, rollout_id, source), []).append(i)
    rows = _joined(groups)

    # The first row at which each metric changes within a rollout.
    varying = {
        name: i
        for group in reversed(rows)
        for first in [{name: value for i in reversed(group) for name, value in metrics[i].items()}]
        for i in reversed(group)
        for name, value in metrics[i].items()
        if value != first[name]
    }
    if varying and not any(name in record.values for record in records for name in ("turn", "rollout_id")):
        notes.add("No turn or rollout_id column, so each row is a rollout of one turn", records[0].place)
        rows, varying = [[i] for i in range(len(records))], {}
    for name, i in varying.items():
        if name in {*METRIC_NAMES, *declared, RANK_METRIC}:
            raise InputError(
                f"{records[i].place}: {name} differs between the turns of one rollout. A metric "
                "judges a whole rollout: give each attempt its own rollout_id, or call a column "
                "of per-turn values turn_label."
            )
        notes.add("Columns not read, because they change from turn to turn", name)

    for group in rows:
        place = records[group[0]].place
        shared = {k: v for i in reversed(group) for k, v in records[i].values.items() if not is_empty(v)}
        turns = [read_turn(_with_prompt(records[i])) for i in group]
        rollout = rollout_of(Record(place, shared), in_order(turns, place))
        if ended_in_error(shared):
            notes.add("Trials that ended in an error, whose metrics count as missing", place)
        else:
            found = {k: v for i in group for k, v in metrics[i].items() if k not in varying}
            rollout = replace(rollout, metrics=found)
        yield place, rollout


def _without_asides(records: Sequence[Record], notes: Notes) -> list[Record]:
    """A total or a footnote is a row with a name of its own, and with no words or attempt."""
    names = [as_text(record.values.get("dialogue_id")).strip() for record in records]
    counts, kept = Counter(names), []
    for name, record in zip(names, records, strict=True):
        if counts[name] == 1 and all(is_empty(record.values.get(field)) for field in _SUBSTANCE):
            notes.add("Rows left out, which hold a total or a remark and no turn", record.place)
        else:
            kept.append(record)
    return kept


def _joined(groups: dict[tuple[str, ...], list[int]]) -> list[list[int]]:
    """Rows with a rollout_id but no source belong to the rollout that has both."""
    sourced = {key[:2]: key for key in groups if key[1] and key[2]}
    joined: dict[tuple[str, ...], list[int]] = {}
    for key, rows in groups.items():
        joined.setdefault(key if key[2] else sourced.get(key[:2], key), []).extend(rows)
    return [sorted(rows) for rows in joined.values()]


def _with_prompt(record: Record) -> Record:
    return Record(record.place, {"user": record.values.get("prompt"), **record.values})
