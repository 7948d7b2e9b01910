"""`load_corpus`: reading data, and applying what its user states about it."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from rewardlab.data import Call, Corpus, Rollout
from rewardlab.data.formats.assembly import assembled
from rewardlab.data.formats.fields import Fields, check_fields, squeezed
from rewardlab.data.formats.metrics import Reading
from rewardlab.data.formats.readers import Choice, formats_marked_by, reader_named
from rewardlab.data.formats.reading import read_each, read_object
from rewardlab.data.grades import graders_of
from rewardlab.data.labels import Label, resolve_label
from rewardlab.data.masking import Mask
from rewardlab.data.memory import without_collecting
from rewardlab.data.origin import Given, Origin
from rewardlab.data.tasks import repeats_under_own_ids
from rewardlab.errors import InputError, listing, unknown
from rewardlab.files.reading import digest, fingerprint

FailureTest = Callable[[Call], bool | None]
_MISSPELT = 0.9  # how like a tool's name another must be to count as a slip


def load_corpus(
    data: Any,
    *,
    format: str | None = None,
    fields: Fields | None = None,
    outcomes: Any = None,
    labels: Any = None,
    speakers: Sequence[str] = (),
    writes: Sequence[str] | Mapping[str, bool] | None = None,
    failed: FailureTest | None = None,
    label: Label = None,
    pass_at: float | None = None,
    group_by: str | None = None,
    join_tasks: bool = True,
    expected: str | None = None,
    keep_grades: bool = False,
    tasks: int | None = None,
    caspi_k: int | None = None,
    caspi_metric: str | None = None,
) -> Corpus:
    """Read rollouts in any format of `docs/formats.md`. `rewardlab inspect` prints all that is guessed.

    Args:
        data: A file, a folder, a list of those, a list of records, a DataFrame, a `Dataset` or a `Corpus`.
        format: The reader, such as "inspect" or "chat", where the guess is wrong.
        fields: The data's own names for rewardlab's fields, as in `{"dialogue_id": "task.id"}`.
        outcomes: A table or a mapping of outcomes, which is joined by id.
        labels: A table of labels for turns.
        speakers: In a log of several agents, those whose turns earn rewards.
        writes: All the tools that change something, or `{tool: True or False}` to correct only some.
        failed: A function of a `Call` that says whether it failed. Where it returns None, our guess stands.
        label: The metric that is the outcome, or weights for several, where the names do not say.
        pass_at: The outcome from which a rollout counts as passed.
        group_by: The field whose values name the groups of tasks that a split keeps together.
        join_tasks: Whether runs in which the user says the same form a task, where each has an id of its own.
        expected: The field that holds the task's right calls.
        keep_grades: Whether models and findings may read a grader's reply, and the agent's reaction to it.
        tasks: Keep only this many tasks, for a quick trial. Of MultiWOZ, only those are evaluated.
        caspi_k, caspi_metric: Which of CASPI's reports to read.

    Returns:
        A corpus, whose `notes` list all that was skipped or repaired.

    Example:
        >>> chat = [{"role": "user", "content": "Refund order 7."}, {"role": "assistant", "content": "Done."}]
        >>> corpus = load_corpus([{"id": "run-1", "messages": chat}], outcomes={"run-1": "pass"})
        >>> corpus.rollouts[0].rollout_id, corpus.rollouts[0].metrics
        ('run-1', {'success': 1.0})
    """
    check_fields(fields or {})
    fields = {**(fields or {}), **({"expected_actions": expected} if expected else {})}
    speakers = [speakers] if isinstance(speakers, str) else speakers
    reading = Reading(fields, speakers, reader_named(format) if format else None)
    given = data if isinstance(data, list | tuple) else [data]
    paths = [Path(entry).expanduser() for entry in given if isinstance(entry, str | os.PathLike)]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the path of a file or folder of rollouts.")

    choice = Choice(tasks, caspi_k, caspi_metric)
    corpus = _whole_folder(paths[0], reading, choice) if len(paths) == 1 else None
    if isinstance(data, Corpus):
        corpus = data
    if corpus is None:
        corpus = _read(data, paths, reading, outcomes, labels)
    elif outcomes is not None:
        from rewardlab.data.formats.joins import with_outcomes

        joined = with_outcomes(corpus.rollouts, [None] * len(corpus.rollouts), outcomes, reading, True)
        corpus = corpus.with_rollouts(joined, reading.notes)

    weights = None if label is None else resolve_label(label, corpus)
    options = Given(label=weights, writes=writes, pass_at=pass_at, group_by=group_by, tasks=tasks)
    corpus = _with_options(corpus, reading, replace(options, keep_grades=keep_grades or None))
    corpus = _with_tasks(corpus, may_join=join_tasks and "dialogue_id" not in fields).sample(tasks)
    if failed is not None:
        corpus = corpus.with_rollouts(with_failures(rollout, failed) for rollout in corpus.rollouts)
    if labels is not None:
        from rewardlab.data.formats.joins import with_labels

        corpus = with_labels(corpus, labels)
    named = [*paths, *(Path(table) for table in (outcomes, labels) if isinstance(table, str | os.PathLike))]
    origin = replace(corpus.origin, data=data_fingerprint(paths)) if paths else corpus.origin
    grades = [
        f"{grader} gives the outcome away, so models and findings see neither it nor the agent's reaction. "
        "To show them both, pass keep_grades=True"
        for grader in graders_of(corpus)
    ]
    notes = map(Mask().text, _without_folders([*corpus.notes, *grades], named))
    return replace(corpus, notes=tuple(notes), origin=origin)


@without_collecting()
def _read(data: Any, paths: Sequence[Path], reading: Reading, outcomes: Any, labels: Any) -> Corpus:
    name = listing(paths, 3) if paths else f"The {type(data).__name__}"
    if not paths:
        entries = read_object(data, name, reading)
    elif len(paths) == 1 and paths[0].is_file():
        entries = read_each(paths, paths, {}, reading)
    else:
        from rewardlab.data.formats.folders import read_files

        entries = read_files(paths, reading, (outcomes, labels))
    rollouts = assembled(entries, name, reading, outcomes)
    stated_format = reading.reader.name if reading.reader else None
    origin = Origin(
        format=", ".join(reading.formats),
        outcomes=sorted(reading.outcomes),
        unstarted=len(reading.unstarted),
        declared_writes=reading.writes,
        options=Given(format=stated_format, fields=dict(reading.fields), speakers=list(reading.speakers)),
    )
    return Corpus.from_rollouts(rollouts, notes=reading.notes, origin=origin)


def _with_options(corpus: Corpus, reading: Reading, options: Given) -> Corpus:
    """The corpus with what its user stated about it, once that is checked."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    pass_at, group_by, writes = options.pass_at, options.group_by, options.writes
    if pass_at is not None and not (isinstance(pass_at, int | float) and math.isfinite(pass_at)):
        raise InputError(f"pass_at must be a number, such as 0.8, not {pass_at!r}.")
    if group_by is not None:
        names = {squeezed(name): name for name in ("dialogue_id", "source", *corpus.tags, *corpus.metrics)}
        if squeezed(group_by) not in names | {"taskid": ""}:
            raise unknown("field to group by:", group_by, names.values())
        given["group_by"] = names.get(squeezed(group_by), "dialogue_id")
    if writes is not None:
        writes = [writes] if isinstance(writes, str) else writes
        given["writes"] = dict(writes) if isinstance(writes, Mapping) else sorted(writes)
        tools = {call.name for r in corpus.rollouts for call in (*r.calls, *(r.expected or ()))}
        for name in (name for name in given["writes"] if name not in tools):
            if get_close_matches(name, tools, cutoff=_MISSPELT):
                raise unknown("tool in writes:", name, sorted(tools))
            corpus = corpus.noting(f"writes names {name}, which is no tool of these logs")
    return corpus.with_given(**reading.stated | given)


def _with_tasks(corpus: Corpus, may_join: bool) -> Corpus:
    """It is decided once, on all the data, so that selecting runs does not change what a task is."""
    if not repeats_under_own_ids(corpus.rollouts):
        return corpus
    if not may_join or corpus.given.join_tasks is False:
        return corpus.with_given(join_tasks=False)
    corpus = corpus.with_given(join_tasks=True)
    return corpus.noting(
        f"Every run has an id of its own, so the {len(corpus):,} runs form {len(corpus.by_task):,} tasks, by "
        "their system prompt, user's messages and expected calls. To keep them apart, pass join_tasks=False"
    )


def _without_folders(notes: Sequence[str], paths: Iterable[Path]) -> tuple[str, ...]:
    """Notes reach reports, which must not show where the files lie."""
    folders = {str(path.parent) for path in paths if path.is_absolute() and path.parent.name}
    for folder in sorted(folders, key=len, reverse=True):
        notes = [note.replace(folder + os.sep, "") for note in notes]
    return tuple(notes)


def data_fingerprint(paths: Iterable[Path]) -> str:
    return digest([fingerprint(path) for path in paths])


def _whole_folder(path: Path, reading: Reading, choice: Choice) -> Corpus | None:
    """A data set whose rollouts come from several files at once."""
    near = list(path.iterdir()) if path.is_dir() else [path, path.parent]
    corpora = (form.load(path, choice) for form in formats_marked_by(near, reading.reader) if form.load)
    return next((corpus for corpus in corpora if corpus is not None), None)


def with_failures(rollout: Rollout, test: FailureTest) -> Rollout:
    """The rollout with the user's own test of each call that has a result. None keeps our guess."""

    def tested(call: Call) -> Call:
        failed = None if call.result is None else test(call)
        return call if failed is None else replace(call, failed=bool(failed))

    turns = (replace(turn, calls=tuple(map(tested, turn.calls))) for turn in rollout.turns)
    return replace(rollout, turns=tuple(turns))
