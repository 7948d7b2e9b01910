"""From all files' rollouts to one corpus: each counted once, with its own id, in the right task."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.data import Notes, Rollout
from rewardlab.data.formats.fields import EACH_FILE, EACH_ROW
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.origin import NO_TASK_ID, UNKNOWN_ENTRY, UNKNOWN_ROLE
from rewardlab.data.turns import NO_REPLY
from rewardlab.errors import InputError

_MANY = 20  # conversations


class Found(NamedTuple):
    rollout: Rollout
    place: str
    file: Path | None
    scope: str = ""  # the evaluation in which its task id is unique, if the format says
    is_native: bool = False
    job: Path | None = None  # the folder of the job that made it


def assembled(entries: Sequence[Found], name: str, reading: Reading, outcomes: Any) -> list[Rollout]:
    notes = reading.notes
    is_silent = all(entry.rollout.turns[0].kind == NO_REPLY for entry in entries)
    if is_silent and UNKNOWN_ENTRY in notes:
        raise InputError(
            f"{name}: no reply was understood. Give each message a role and a content, like "
            '{"role": "user", "content": "..."}: see "Any other format" in docs/formats.md.'
        )
    has_roles = UNKNOWN_ROLE in notes or reading.speakers
    if is_silent and (not entries or has_roles):
        advice = ['Name the agent among the roles: speakers=["NAME"].'] if has_roles else []
        raise InputError(" ".join([f"{name} holds no rollouts.", *advice, *(f"{note}." for note in notes)]))
    stems = stems_of(entries)
    if reading.fields.get("dialogue_id") == EACH_FILE:
        entries = [_within(stems[entry.file], entry) for entry in entries]
    elif len({entry.scope for entry in entries} - {""}) > 1:
        entries = [_within(entry.scope, entry) for entry in entries]
    entries = _once_each(entries, notes)
    tasks_in = Counter(file for file, _ in {(entry.file, entry.rollout.dialogue_id) for entry in entries})
    sources = {file: stem for file, stem in stems.items() if tasks_in[file] > 1}
    found = ((entry.rollout, sources.get(entry.file, "")) for entry in entries)
    rollouts = [replace(rollout, source=rollout.source or stem) for rollout, stem in found]
    if outcomes is not None:
        from rewardlab.data.formats.joins import with_outcomes

        files = [entry.file for entry in entries]
        rollouts = with_outcomes(rollouts, files, outcomes, reading, NO_TASK_ID not in notes)
    if "dialogue_id" not in reading.fields and not entries[0].is_native:
        _refuse_one_task(rollouts, name)
    rollouts = _with_own_ids(rollouts, [stems[entry.file] for entry in entries], notes)
    metrics = dict.fromkeys(metric for rollout in rollouts for metric in rollout.metrics)
    for rollout in rollouts:
        for metric in (metric for metric in metrics if metric not in rollout.metrics):
            notes.add(f"Rollouts without {metric}, left out of that metric alone", "/".join(rollout.key))
    return rollouts


def _within(scope: str, entry: Found) -> Found:
    """With a task id that is unique beyond its file or its evaluation."""
    name = "/".join(filter(None, (scope, entry.rollout.dialogue_id)))
    return entry._replace(rollout=replace(entry.rollout, dialogue_id=name))


def without_paths(text: str) -> str:
    return re.sub(r"\S*[/\\]\S*", "", text)


def stems_of(entries: Sequence[Found]) -> dict[Path | None, str]:
    """A short name for each of several files."""
    files = list(dict.fromkeys(entry.file for entry in entries))
    if len(files) == 1:
        return {files[0]: ""}
    whole = {file: file.absolute() for file in files if file}
    top = os.path.commonpath(list(whole.values()))
    names = {file: path.relative_to(top).as_posix().removesuffix(".gz") for file, path in whole.items()}
    return {file: name.rpartition(".")[0] for file, name in names.items()}


def _once_each(entries: Sequence[Found], notes: Notes) -> list[Found]:
    """A resumed job writes some runs again, and some loggers write a run again after each step."""
    tasks_with = Counter(rollout_id for _, rollout_id in {entry.rollout.key for entry in entries})
    versions: dict[object, list[Found]] = defaultdict(list)
    for index, entry in enumerate(entries):
        rollout = entry.rollout
        # Two files without sources may be two systems' work, unless the id is this run's alone.
        is_own = rollout.source or tasks_with[rollout.rollout_id] == 1 < len(tasks_with)
        key = (*rollout.key, rollout.source, None if is_own else entry.file) if rollout.rollout_id else index
        kept = versions[key]
        if any(_is_contained(entry, other) for other in kept):
            notes.add("Rollouts written more than once, which count once", entry.place)
            continue
        for earlier in list(kept):
            if _is_contained(earlier, entry):
                notes.add("Rollouts written more than once, which count once", earlier.place)
                kept.remove(earlier)
            elif earlier.file == entry.file and _contradict(earlier.rollout, rollout):
                raise InputError(
                    f"{entry.place} repeats rollout {rollout.rollout_id!r} of task {rollout.dialogue_id!r} "
                    f"from {earlier.place}, with other content. Remove one, or give it its own rollout_id."
                )
        kept.append(entry)
    return [entry for kept in versions.values() for entry in kept]


def _is_contained(entry: Found, other: Found) -> bool:
    """Whether it is an exact copy, or the same file's record of the same run before it was graded."""
    part = entry.rollout
    whole = other.rollout
    return part == whole or (entry.file == other.file and not part.metrics and _starts(part, whole))


def _contradict(first: Rollout, second: Rollout) -> bool:
    """A try that was not graded like the other, or that stopped early, is only another attempt."""
    is_shorter = len(first.turns) != len(second.turns) and (_starts(first, second) or _starts(second, first))
    return bool(first.metrics) == bool(second.metrics) and not is_shorter


def _starts(part: Rollout, whole: Rollout) -> bool:
    said = [[(turn.user, turn.response) for turn in rollout.turns] for rollout in (part, whole)]
    return said[0] == said[1][: len(said[0])]


def _refuse_one_task(rollouts: Sequence[Rollout], name: str) -> None:
    task, size = Counter(rollout.dialogue_id for rollout in rollouts).most_common(1)[0]
    if size >= max(_MANY, 0.9 * len(rollouts)):
        different = len({without_paths(" ".join(r.user_texts())) for r in rollouts if r.dialogue_id == task})
        if different > size / 2:
            raise InputError(
                f"{name}: {size:,} conversations, in which users say {different:,} different things, would "
                'be read as one task. Name the field that tells tasks apart, as in fields={"dialogue_id": '
                f'"ticket"}}, or make each conversation a task with fields={{"dialogue_id": "{EACH_ROW}"}}.'
            )


def _with_own_ids(rollouts: Sequence[Rollout], stems: Sequence[str], notes: Notes) -> list[Rollout]:
    counts = Counter(rollout.key for rollout in rollouts)
    taken = {key for key, times in counts.items() if times == 1 and key[1]}
    numbers: dict[tuple[str, str], Any] = defaultdict(count)
    named = []
    for stem, rollout in zip(stems, rollouts, strict=True):
        if counts[rollout.key] > 1 or not rollout.rollout_id:
            base = "/".join(filter(None, (rollout.source or stem, rollout.rollout_id)))
            untried = numbers[rollout.dialogue_id, base]
            options = (f"{base}-{n}" if base and n else base or str(n) for n in untried)
            free = next(option for option in options if (rollout.dialogue_id, option) not in taken)
            if rollout.rollout_id:
                notes.add("Rollout ids used by several sources or files, now prefixed with those", free)
            rollout = replace(rollout, rollout_id=free)
            taken.add(rollout.key)
        named.append(rollout)
    return named
