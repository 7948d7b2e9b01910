"""Corpus: the one shape that all data takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rewardlab.data.lists import grouped
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.data.origin import Given, Origin
from rewardlab.data.rollouts import Rollout
from rewardlab.data.tasks import Grouping, by_users_words, copies_of, drawn_parts, drawn_tasks, task_hashes
from rewardlab.display import render
from rewardlab.errors import InputError, listing, unknown
from rewardlab.files.limits import check_turns
from rewardlab.files.reading import PathLike, read_json

T = TypeVar("T")
PARTS = ("train", "valid", "test")


@dataclass(frozen=True, slots=True)
class Dialogue:
    """One task, and the rollouts that are ranked against each other."""

    id: str
    rollouts: tuple[Rollout, ...]

    @property
    def goal(self) -> str | Mapping[str, Any]:
        return self.rollouts[0].goal


@dataclass(frozen=True, repr=False)
class Corpus:
    """Tasks with their rollouts. `load_corpus` and `Corpus.from_rollouts` make one.

    Attributes:
        ids, rollouts: The tasks' ids, and all their rollouts. `corpus[id].rollouts` are one task's.
        metrics, tags, sources: The names that occur.
        notes: All that was skipped or repaired on the way in.

    Example:
        >>> corpus = rl.demo_corpus(dialogues=3)
        >>> len(corpus), len(corpus.filter(lambda rollout: rollout.is_reference).rollouts)
        (3, 3)
    """

    dialogues: tuple[Dialogue, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)
    origin: Origin = field(default_factory=Origin, compare=False)
    _worked_out: dict[Hashable, object] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def from_rollouts(
        cls, rollouts: Iterable[Rollout], *, notes: Iterable[str] = (), origin: Origin | None = None
    ) -> Corpus:
        """Group rollouts by task id, in the order in which they first appear."""
        groups: dict[str, dict[str, Rollout]] = {}
        for rollout in rollouts:
            group = groups.setdefault(rollout.dialogue_id, {})
            if rollout.rollout_id in group:
                raise InputError(
                    f"Task {rollout.dialogue_id!r} has two rollouts with the id "
                    f"{rollout.rollout_id!r}. Give each its own rollout_id."
                )
            if not rollout.turns:
                raise InputError(f"Rollout {rollout.key} has no turns. Add one, or leave it out.")
            check_turns(len(rollout.turns), f"Rollout {rollout.key}")
            group[rollout.rollout_id] = rollout
        dialogues = tuple(Dialogue(name, tuple(group.values())) for name, group in groups.items())
        return cls(dialogues, tuple(notes), origin or Origin())

    def __len__(self) -> int:
        return len(self.dialogues)

    def __iter__(self) -> Iterator[Dialogue]:
        return iter(self.dialogues)

    def __getitem__(self, dialogue_id: str) -> Dialogue:
        if dialogue_id not in self._by_id:
            raise InputError(f"No task {dialogue_id!r}. The ids are: {listing(self.ids, 5)}.")
        return self._by_id[dialogue_id]

    @cached_property
    def _by_id(self) -> dict[str, Dialogue]:
        return {dialogue.id: dialogue for dialogue in self}

    @property
    def ids(self) -> list[str]:
        return list(self._by_id)

    @cached_property
    def rollouts(self) -> tuple[Rollout, ...]:
        return tuple(rollout for dialogue in self for rollout in dialogue.rollouts)

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for rollout in self.rollouts for name in rollout.metrics))

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for rollout in self.rollouts for name in rollout.tags))

    @cached_property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rollout.source for rollout in self.rollouts))

    def select(self, ids: Iterable[str]) -> Corpus:
        """The tasks with these ids, in the order given."""
        return replace(self, dialogues=tuple(self[name] for name in dict.fromkeys(ids)))

    def filter(self, keep: Callable[[Rollout], bool]) -> Corpus:
        """The rollouts for which `keep` is true."""
        return self.with_rollouts(filter(keep, self.rollouts))

    def with_rollouts(self, rollouts: Iterable[Rollout], notes: Iterable[str] = ()) -> Corpus:
        """Other rollouts of the same origin, with some more notes."""
        return Corpus.from_rollouts(rollouts, notes=(*self.notes, *notes), origin=self.origin)

    def noting(self, note: str) -> Corpus:
        return replace(self, notes=(*self.notes, note))

    def sample(self, tasks: int | None) -> Corpus:
        """That many tasks, or with None all. A larger sample holds every smaller one."""
        kept = drawn_tasks(self.by_task, tasks)
        return self if tasks is None else self.filter(lambda rollout: self.tasks[rollout.dialogue_id] in kept)

    def without_sources(self, sources: Sequence[str]) -> Corpus:
        for source in sources:
            if source not in self.sources:
                raise unknown("source", source, self.sources)
        return self.filter(lambda rollout: rollout.source not in sources)

    @cached_property
    def tasks(self) -> dict[str, str]:
        """The task of each id: the id itself, unless `load_corpus` joined runs with ids of their own."""
        if self.given.join_tasks:
            return by_users_words(self.rollouts)
        return {name: name for name in self.ids}

    @cached_property
    def by_task(self) -> dict[str, tuple[Rollout, ...]]:
        """The attempts at each task. Whatever compares attempts with each other starts here."""
        attempts = grouped((self.tasks[rollout.dialogue_id], rollout) for rollout in self.rollouts)
        return {task: tuple(rollouts) for task, rollouts in attempts.items()}

    @cached_property
    def task_numbers(self) -> NDArray[np.int64]:
        """For each rollout, the place of its task in `ids`."""
        places = {name: place for place, name in enumerate(self.ids)}
        return np.array([places[self.tasks[r.dialogue_id]] for r in self.rollouts], dtype=np.int64)

    @cached_property
    def copies(self) -> dict[str, str]:
        """For each id, the lowest with an equal request. A model that met one of them has met all."""
        return copies_of(self.rollouts, self.tasks.items())

    @cached_property
    def task_hashes(self) -> dict[str, str]:
        """The hashes by which a model recognizes these tasks later, each with its id."""
        return task_hashes(self.rollouts)

    @cached_property
    def grouping(self) -> Grouping:
        """The groups of tasks that splits, folds and intervals keep together."""
        name = self.given.group_by or "template"
        if name in ("source", *self.tags, *self.metrics):
            ids = (rollout.dialogue_id for rollout in self.rollouts)
            return Grouping.by_value(self.copies, zip(ids, self.values_of(name), strict=True), name)
        if name == "dialogue_id":
            return Grouping(self.copies, "tasks")
        return Grouping.by_wording(self.copies, self.rollouts)

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of some work on this corpus, which is done at the first call with this key."""
        if key not in self._worked_out:
            self._worked_out[key] = work()
        return cast(T, self._worked_out[key])

    def has_worked_out(self, key: Hashable) -> bool:
        return key in self._worked_out

    @property
    def given(self) -> Given:
        return self.origin.options

    def with_given(self, **options: Any) -> Self:
        """The corpus as if its user had also given `load_corpus` these keywords."""
        return replace(self, origin=replace(self.origin, options=replace(self.given, **options)))

    @cached_property
    def has_repeats(self) -> bool:
        """Whether rollouts can be compared within tasks: at least half have another attempt beside them."""
        sizes = list(map(len, self.by_task.values()))
        return 2 * sum(size for size in sizes if size > 1) >= max(sum(sizes), 1)

    @cached_property
    def has_goals(self) -> bool:
        """Whether any task has a structured goal."""
        return any(goal_domains(dialogue.goal) for dialogue in self)

    @cached_property
    def has_calls(self) -> bool:
        return any(rollout.calls for rollout in self.rollouts)

    @cached_property
    def is_chats(self) -> bool:
        """Whether these are plain conversations: no structured goals, and calls in under a tenth."""
        with_calls = sum(bool(rollout.calls) for rollout in self.rollouts)
        return not self.has_goals and 10 * with_calls < len(self.rollouts)

    def split(
        self, *, valid: float = 0.1, test: float | Mapping[str, Any] = 0.1, seed: int = 0
    ) -> tuple[Corpus, Corpus, Corpus]:
        """Train, valid and test parts. Copies of a task, and tasks with similar requests, stay together.

        Args:
            valid: The share of the tasks to validate on.
            test: A share, or tags: `test={"week": "52"}` holds out every task with such a rollout.
            seed: Another seed gives another split.

        Example:
            >>> parts = rl.demo_corpus(dialogues=20).split(valid=0.2, test=0.2)
            >>> sum(len(part) for part in parts)
            20
        """
        test_share = 0 if isinstance(test, Mapping) else test
        if not (valid >= 0 and test_share >= 0 and valid + test_share < 1):
            raise InputError(f"valid={valid} and test={test} must be fractions that leave some for training.")
        held = self._tasks_with(test) if isinstance(test, Mapping) else set()
        groups = {name: group for name, group in self.grouping.of.items() if self.copies[name] not in held}
        shares = {"test": test_share, "valid": valid, "train": 1 - valid - test_share}
        part_of = drawn_parts(Counter(groups.values()), shares, seed)
        ids = grouped((part_of[groups[name]] if name in groups else "test", name) for name in self.ids)
        train, validation, tested = (self.select(ids.get(part, ())) for part in PARTS)
        return train, validation, tested

    def _tasks_with(self, tags: Mapping[str, Any]) -> set[str]:
        tasks = set()
        for tag, wanted in tags.items():
            values = self.values_of(tag)
            chosen = set(map(str, wanted)) if isinstance(wanted, list | tuple | set) else {str(wanted)}
            for value in chosen.difference(values):
                raise unknown(f"{tag} to hold out:", value, sorted(set(values)))
            pairs = zip(self.rollouts, values, strict=True)
            tasks |= {self.copies[rollout.dialogue_id] for rollout, value in pairs if value in chosen}
        return tasks

    def values_of(self, name: str) -> list[str]:
        """Each rollout's value of a tag, of a metric, or of "source", as text."""
        if name == "source" or (name == "stop_reason" and name not in self.tags):
            return [getattr(rollout, name) for rollout in self.rollouts]
        if name in self.tags:
            return [rollout.tags.get(name, "") for rollout in self.rollouts]
        if name in self.metrics:
            return [f"{r.metrics[name]:.15g}" if name in r.metrics else "" for r in self.rollouts]
        raise unknown("tag", name, ["source", *self.tags, *self.metrics])

    def split_by(self, path: PathLike) -> tuple[Corpus, Corpus, Corpus]:
        """The split in a JSON file: `{"train": [ids], "valid": [ids], "test": [ids]}`."""
        given = read_json(path)
        if not isinstance(given, dict) or not all(isinstance(given.get(p), list) for p in PARTS):
            raise InputError(f'{path} must hold three lists of ids: "train", "valid" and "test".')
        parts = [list(dict.fromkeys(map(str, given[part]))) for part in PARTS]
        counts = Counter(name for part in parts for name in part)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"{path} puts {listing(twice)} in two parts. Keep each in one.")
        if self.given.tasks:  # a sample lacks some on purpose
            parts = [[name for name in part if name in self._by_id] for part in parts]
        elif absent := [name for name in counts if name not in self._by_id]:
            raise InputError(f"{path} names tasks that the corpus lacks: {listing(absent)}.")
        train, valid, test = map(self.select, parts)
        return train, valid, test

    def summary(self) -> dict[str, str]:
        """The corpus at a glance, as lines of text by heading."""
        turns = sum(len(rollout.turns) for rollout in self.rollouts)
        calls = sum(len(rollout.calls) for rollout in self.rollouts)
        size = f"{len(self.by_task):,} tasks, {len(self.rollouts):,} rollouts, {turns:,} turns"
        if self.is_chats and len(self.by_task) == len(self.rollouts):
            size = f"{len(self.rollouts):,} conversations, {turns:,} replies"
        lines = {"size": size + f", {calls:,} calls" * bool(calls)}
        lines["sources"] = listing(filter(None, self.sources), 16)
        lines |= {"tags": listing(self.tags, 16)} if self.tags else {}
        for name in self.metrics:
            values = [r.metrics[name] for r in self.rollouts if name in r.metrics]
            missing = len(self.rollouts) - len(values)
            spread = f"mean {sum(values) / len(values):.3g}, from {min(values):.3g} to {max(values):.3g}"
            lines[f"metric {name}"] = f"{spread}, missing for {missing:,}" if missing else spread
        return lines | {f"note {i}": note for i, note in enumerate(self.notes, 1)}

    def __repr__(self) -> str:
        return "\n  ".join(["Corpus", *(f"{k}: {v}" for k, v in self.summary().items())])

    def _repr_html_(self) -> str:
        return render("summary", lines=self.summary())
