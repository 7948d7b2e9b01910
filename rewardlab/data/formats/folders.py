"""Reading a folder or several files: which of them hold runs, and which task and source each run has."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rewardlab.data import Notes, Rollout
from rewardlab.data.formats.assembly import Found, stems_of, without_paths
from rewardlab.data.formats.fields import EACH_FILE
from rewardlab.data.formats.files import SUFFIXES
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.readers import formats_marked_by
from rewardlab.data.formats.reading import read_each
from rewardlab.data.formats.records import suffix_of
from rewardlab.data.origin import NO_TASK_ID
from rewardlab.data.tasks import first_request
from rewardlab.errors import InputError, listing

_OTHER_FILES = "Files left out, of a kind that holds no rollouts"
_COUNTED = re.compile(r"[^\W\d_]*[\W_]?\d+")  # such as 7 or task_7, and not django__django-11099

BENCHMARK = "job"  # the scope of task ids that are a benchmark's own, and so hold across files


class Layout(NamedTuple):
    """What a job's folder says: which files hold the runs, and then each run's task and outcome."""

    transcripts: list[Path]
    placed: Callable[[Sequence[Found], Notes], list[Found]]
    trials: Mapping[Path, Path] = {}  # each file's trial. Only the files of one trial are read together.


def read_files(paths: Sequence[Path], reading: Reading, skipped: Iterable[object]) -> list[Found]:
    """`skipped` are the tables of outcomes and labels, which may lie among the logs."""
    notes = reading.notes
    left_out = {Path(path).expanduser().resolve() for path in skipped if isinstance(path, str | os.PathLike)}
    top_of = {file: path if path.is_dir() else None for path in paths for file in _files(path, notes)}
    files = [file for file in top_of if file in paths or not left_out or file.resolve() not in left_out]
    in_folders = [file for file in files if file not in paths]
    layouts = []
    for form in formats_marked_by(in_folders, reading.reader):
        if layout := form.layout(in_folders, paths):
            layouts.append(layout)
            in_folders = layout.transcripts
            notes.discard(_OTHER_FILES)
    kept = {*paths, *in_folders}
    groups = top_of | {file: trial for layout in layouts for file, trial in layout.trials.items()}
    entries = read_each([file for file in files if file in kept], paths, groups, reading)
    for layout in layouts:
        entries = layout.placed(entries, notes)
    if layouts and all(entry.scope for entry in entries):
        notes.discard(NO_TASK_ID)
    entries = by_job(entries)
    if entries and not entries[0].scope and "dialogue_id" not in reading.fields:
        _check_shared_ids(entries, notes)
    return entries


def _files(path: Path, notes: Notes) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif (path / "run.json").is_file() and (path / "corpus.jsonl").is_file():
        yield from _files(path / "corpus.jsonl", notes)
    else:
        for file in sorted(filter(Path.is_file, path.rglob("*"))):
            hidden = any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
            if not hidden and suffix_of(file) in SUFFIXES:
                yield file
            elif not hidden:
                notes.add(_OTHER_FILES, file.name)


def by_job(entries: Sequence[Found]) -> list[Found]:
    """Each of several jobs is a source, named after its folder."""
    jobs = {entry.job.absolute() for entry in entries if entry.job}
    if len(jobs) < 2:
        return list(entries)
    top = os.path.commonpath(list(jobs))

    def named(entry: Found) -> Rollout:
        rollout = entry.rollout
        if not entry.job:
            return rollout
        tags = {**rollout.tags, "model_name": rollout.source} if rollout.source else rollout.tags
        return replace(rollout, source=entry.job.absolute().relative_to(top).as_posix(), tags=tags)

    return [entry._replace(rollout=named(entry)) for entry in entries]


def _check_shared_ids(entries: Sequence[Found], notes: Notes) -> None:
    """Files may number their tasks alike, and then an id means nothing without its file."""
    stems = stems_of(entries)
    asked: dict[str, dict[Path | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for entry in entries if len(stems) > 1 else ():
        if text := without_paths(" ".join(first_request(entry.rollout))):
            asked[entry.rollout.dialogue_id][entry.file].add(text)
    if any(len(texts) > 1 for files in asked.values() for texts in files.values()):
        return  # a simulated user opens differently each time
    shared = {name: list(map(min, files.values())) for name, files in asked.items() if len(files) > 1}
    # One agent's prompt may wrap the request that another is given bare.
    is_wrapped = {name: all(min(texts, key=len) in text for text in texts) for name, texts in shared.items()}
    differing = [name for name in shared if _COUNTED.fullmatch(name) and not is_wrapped[name]]
    by_file = f'fields={{"dialogue_id": "{EACH_FILE}"}}'
    if 2 * len(differing) > len(shared):
        files = listing((stems[file] for file in asked[differing[0]]), 3)
        raise InputError(
            f"The task id {differing[0]!r} opens with different requests in {files}. If each file numbers "
            f"its own tasks, pass {by_file}. If they are the same tasks, name the field that says so, "
            'as in fields={"dialogue_id": "task_id"}.'
        )
    for name in differing:
        notes.add(f"Task ids whose requests differ between files; see {by_file}", name)
