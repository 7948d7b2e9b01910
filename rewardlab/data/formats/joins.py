"""What a second file says of the rollouts: their outcomes, or labels for their turns."""

import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from rewardlab.data import Corpus, Key, Notes, Rollout, grouped
from rewardlab.data.formats.fields import OWN_IDS, found_fields, is_known, names_in, standardize
from rewardlab.data.formats.files import read_records
from rewardlab.data.formats.frames import object_records
from rewardlab.data.formats.metrics import Reading, is_outage, read_metrics, without_outage
from rewardlab.data.formats.records import Record, as_number, as_text, is_number
from rewardlab.errors import InputError, listing
from rewardlab.files.reading import digest

_IDS = ("dialogue_id", "rollout_id", *OWN_IDS, "run_id", "file", "filename", "trial_name")
_ID_TAGS = (*_IDS, "session", "sessionId")
_LABELS = ("turn_label", "label", "step_label", "score", "rating")
TRANSCRIPT = "transcript"  # a label's column for the hash of the rollout that it was given to
_GRADES = {"good": 1.0, "bad": -1.0, "neutral": 0.0}


def read_table(given: Any, what: str, notes: Notes) -> tuple[list[Record], str]:
    if isinstance(given, str | PathLike):
        path = Path(given).expanduser()
        return list(read_records(path, partial(is_known, fields={}), notes)), str(path)
    return [Record(what, given)] if isinstance(given, Mapping) else object_records(given), what


def _rows_of_mapping(record: Record, tasks: Iterable[str]) -> list[Record]:
    """`{id: outcome}`, `{(task, rollout): outcome}`, `{id: {metric: value}}`, or SWE-bench's report."""
    place, given = record
    from rewardlab.agents.readers import swe_bench

    if swe_bench.is_swe_report(given):
        given = {name: {"resolved": did} for name, did in swe_bench.swe_outcomes(given, tasks).items()}
    plain = {key: value for key, value in given.items() if not isinstance(value, Mapping)}
    scalars = [as_number(value, f"the outcome of {key}", place) for key, value in plain.items()]
    metric = "success" if set(scalars) <= {0, 1, None} else "score"
    rows = []
    for key, value in given.items():
        ids = dict(zip(_IDS[:2], key, strict=True)) if isinstance(key, tuple) else {"id": key}
        metrics = {metric: value} if key in plain else value
        rows.append(Record(f"{place}, {key}", {**metrics, **ids}))
    return rows


def _outcome_rows(outcomes: Any, rollouts: Sequence[Rollout], reading: Reading) -> tuple[list[Record], str]:
    """The rows of a table or of a mapping, and what to call it in a message."""
    rows, name = read_table(outcomes, "outcomes", reading.notes)
    is_one_mapping = len(rows) == 1 and standardize(rows, {}, name)[0].values.keys().isdisjoint(_IDS)
    if isinstance(outcomes, Mapping) or is_one_mapping:
        rows = _rows_of_mapping(rows[0], (rollout.dialogue_id for rollout in rollouts))
    return standardize(rows, {}, name), name


def _id_columns(rows: Sequence[Record], known: Container[str]) -> list[str]:
    """The columns that are named like ids, and that hold a name of some rollout."""
    named = [name for name in names_in(rows) if name in (*_IDS, "source") or name.endswith("_id")]
    return [name for name in named if any(row.text(name) in known for row in rows)]


def with_outcomes(
    rollouts: Sequence[Rollout],
    files: Sequence[Path | None],
    outcomes: Any,
    reading: Reading,
    has_tasks: bool,
) -> list[Rollout]:
    """Each row goes to the one rollout that it names: by its task, its own id, or the name of its file."""
    rows, name = _outcome_rows(outcomes, rollouts, reading)
    names = [_names(rollout, file) for rollout, file in zip(rollouts, files, strict=True)]
    by_name = grouped((alias, index) for index, aliases in enumerate(names) for alias in aliases)
    # A column of numbers that has gaps is saved as floats.
    by_name = {f"{name}.0": by_name[name] for name in by_name if name.isdigit()} | by_name
    columns = _id_columns(rows, by_name)
    if not set(columns) - {"source"}:
        raise InputError(
            f"No row of {name} names a rollout. It has the fields {found_fields(rows)}, and the logs have "
            f"ids such as {listing(dict.fromkeys(chain(*names[:3])), 6)}. Put those in a column called id."
        )
    others = [row.without(*columns) for row in rows]
    joined = list(rollouts)
    taken = dict[int, Record]()
    for row, (metrics, tags) in zip(rows, read_metrics(others, reading), strict=True):
        ids = {column: row.text(column) for column in columns if row.text(column)}
        matches = set.intersection(*(set(by_name.get(text, ())) for text in ids.values())) if ids else set()
        exact = {index for index in matches if _has_ids(rollouts[index], ids)}
        if len(matches := exact or matches) > 1:
            raise InputError(
                f"{row.place} fits {len(matches)} rollouts, and an outcome belongs to one. Add a "
                "column rollout_id or source that tells them apart: "
                f"{listing(dict.fromkeys(names[i][1] or rollouts[i].source for i in sorted(matches)), 4)}."
            )
        if not matches:
            reading.notes.add("Outcomes that match no rollout", "/".join(ids.values()) or row.place)
        for index in matches:
            if (earlier := taken.setdefault(index, row)).values != row.values:
                raise InputError(f"{row.place} and {earlier.place} give one rollout two outcomes. Keep one.")
            old = rollouts[index]
            task = row.text("dialogue_id")
            merged = {**old.metrics, **metrics}
            joined[index] = replace(
                old,
                dialogue_id=task if task and not has_tasks else old.dialogue_id,
                source=old.source or as_text(row.values.get("source")),
                metrics=without_outage(merged, row.place, reading.notes) if is_outage(row.values) else merged,
                tags={**old.tags, **tags},
            )
    for index in sorted(set(range(len(rollouts))) - taken.keys()):
        reading.notes.add("Rollouts that no outcome matches", names[index][1] or names[index][0])
    return joined


def _has_ids(rollout: Rollout, ids: Mapping[str, str]) -> bool:
    return all(getattr(rollout, name, text) in (text, text.removesuffix(".0")) for name, text in ids.items())


def _names(rollout: Rollout, file: Path | None) -> list[str]:
    ids = [tag for name, tag in rollout.tags.items() if name in _ID_TAGS or name.endswith("_id")]
    if file:
        ids += [file.name, file.stem, file.name.partition(".")[0]]
        ids += [*file.parts[-3:-1], "/".join(file.parts[-2:])]  # its folders, and its path from the last
    return [rollout.dialogue_id, rollout.rollout_id, *ids, rollout.source]


def transcript_hash(rollout: Rollout) -> str:
    """It starts with a letter, so that a spreadsheet keeps it as text."""
    return "h" + digest([(turn.user, turn.response) for turn in rollout.turns])


class RolloutIndex:
    """Finds the rollout and the turn that a row of a user's table names."""

    def __init__(self, corpus: Corpus) -> None:
        self._by_task = {dialogue.id: dialogue.rollouts for dialogue in corpus}
        self._by_own_id = grouped((rollout.rollout_id, rollout) for rollout in corpus.rollouts)
        self._rollouts = corpus.rollouts

    def find(self, values: Mapping[str, Any], place: str) -> Rollout | None:
        task = as_text(values.get("dialogue_id")).strip()
        rollout_id = as_text(values.get("rollout_id", values.get("id"))).strip()
        if not (task or rollout_id):
            raise InputError(f"{place} needs dialogue_id and rollout_id. It has: {listing(values)}.")
        candidates = self._by_task.get(task, ()) if task else self._by_own_id.get(rollout_id, [])
        if rollout_id.endswith(".0") and all(rollout.rollout_id != rollout_id for rollout in candidates):
            rollout_id = rollout_id.removesuffix(".0")  # a column with gaps is saved as floats
        named = [rollout for rollout in candidates if rollout.rollout_id == rollout_id or not rollout_id]
        if transcript := as_text(values.get(TRANSCRIPT)):
            return self._by_hash(transcript, named, candidates)
        if len(named) > 1:
            raise InputError(f"{place} fits {len(named)} rollouts. Give both dialogue_id and rollout_id.")
        return named[0] if named else None

    def turn(self, rollout: Rollout, values: Mapping[str, Any], place: str) -> int | None:
        """The turn's index; None if the row is about the whole rollout."""
        number = as_number(values.get("turn", values.get("step")), "turn", place)
        if number is not None and number not in rollout.turn_numbers:
            raise InputError(
                f"{place}: rollout {rollout.key} has no turn {number:g}. Count the assistant's turns from 0."
            )
        return None if number is None else rollout.turn_numbers.index(int(number))

    def _by_hash(self, wanted: str, named: Sequence[Rollout], of_task: Sequence[Rollout]) -> Rollout | None:
        """Ids that rewardlab made up may change with a new export, so the transcript decides."""
        for rollout in (*named, *of_task):
            if self._hashes[rollout.key] == wanted:
                return rollout
        # The label may have been given while the run was shown only up to its grade.
        for rollout in named:
            if any(transcript_hash(rollout.until(index)) == wanted for index in range(len(rollout.turns))):
                return rollout
        matches = [rollout for rollout in self._rollouts if self._hashes[rollout.key] == wanted]
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _hashes(self) -> dict[Key, str]:
        return {rollout.key: transcript_hash(rollout) for rollout in self._rollouts}


def read_labels(corpus: Corpus, labels: Any, notes: Notes) -> dict[Key, dict[int, float | None]]:
    """By rollout and the turn's index. A later row overrides an earlier one, and None takes a label back."""
    raw, name = read_table(labels, "labels", notes)
    index = RolloutIndex(corpus)
    given: dict[Key, dict[int, float | None]] = defaultdict(dict)
    for place, values in standardize(raw, {}, name):
        column = next((column for column in _LABELS if column in values), None)
        if not (column and is_number(values.get("turn", values.get("step")))):
            raise InputError(
                f"{place}: a turn's label needs dialogue_id, rollout_id, turn (from 0) and label. It has: "
                f"{listing(values)}."
            )
        word = as_text(values[column]).strip().lower()
        label = _GRADES[word] if word in _GRADES else as_number(values[column], column, place)
        if rollout := index.find(values, place):
            given[rollout.key][index.turn(rollout, values, place) or 0] = label
        else:
            notes.add("Labelled rollouts that the corpus lacks, or has with another transcript", place)
    if raw and not given:
        warnings.warn(f"No label of {name} is for a rollout of this corpus.", stacklevel=4)
    return given


def with_labels(corpus: Corpus, labels: Any) -> Corpus:
    """The corpus with labels for some of its turns, from a table of ids, turn and label."""
    notes = Notes()
    given = read_labels(corpus, labels, notes)

    def labelled(rollout: Rollout) -> Rollout:
        turns = list(rollout.turns)
        for index, label in given[rollout.key].items():
            if label is not None:  # otherwise the log's own stands
                turns[index] = replace(turns[index], label=label)
        return replace(rollout, turns=tuple(turns))

    rollouts = (labelled(rollout) if rollout.key in given else rollout for rollout in corpus.rollouts)
    return corpus.with_rollouts(rollouts, notes)
