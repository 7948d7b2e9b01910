"""Turn, Rollout, Dialogue and Corpus: the one shape that all data takes."""

from __future__ import annotations

import hashlib
import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rewardlab.errors import InputError, listing, unknown
from rewardlab.storage.limits import check_turns
from rewardlab.storage.reading import PathLike, read_json

PARTS = ("train", "valid", "test")
CALL, RESULT = "<call>", "<result>"  # open a line that holds a tool call, or what a tool returned


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """What the system saw and what it said.

    `kind`, `label` and `pivotal` are annotations for judging a reward. No model reads them.
    """

    response: str
    user: str = ""
    state: str | Mapping[str, Any] = ""
    act: str = ""
    domains: tuple[str, ...] | None = None  # None: not stated, so any domain of the goal
    number: int | None = None  # set only where turns before this one are missing
    kind: str = ""
    label: float | None = None
    pivotal: bool | None = None
    # A chat log's own messages, kept so that a chat template can render them exactly.
    messages: Sequence[Mapping[str, Any]] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    """One attempt at a dialogue. A metric that is missing is absent from `metrics`."""

    dialogue_id: str
    rollout_id: str
    turns: tuple[Turn, ...]
    metrics: Mapping[str, float] = field(default_factory=dict)
    source: str = ""
    goal: str | Mapping[str, Any] = ""
    is_reference: bool = False
    closing: str = ""  # what the user or a tool said after the last turn

    @property
    def key(self) -> tuple[str, str]:
        return self.dialogue_id, self.rollout_id

    @property
    def turn_numbers(self) -> list[int]:
        """0, 1, 2, ... but for the turns that the file lacked."""
        numbers, last = [], -1
        for turn in self.turns:
            last = max(last + 1, turn.number or 0)
            numbers.append(last)
        return numbers

    def until(self, index: int) -> Rollout:
        """The rollout as it stood after one of its turns, not yet judged."""
        end = max(index + 1 if index >= 0 else len(self.turns) + index + 1, 1)
        return replace(self, turns=self.turns[:end], metrics={}, closing="")

    def with_turn(self, index: int, **changes: Any) -> Rollout:
        """A copy with one turn's fields changed."""
        turns = list(self.turns)
        turns[index] = replace(turns[index], **changes)
        return replace(self, turns=tuple(turns))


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
    """Dialogues, with `notes` on all that was skipped or repaired on the way in."""

    dialogues: tuple[Dialogue, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)
    origin: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def from_rollouts(
        cls,
        rollouts: Iterable[Rollout],
        *,
        notes: Iterable[str] = (),
        origin: Mapping[str, Any] | None = None,
    ) -> Corpus:
        """Group rollouts by dialogue, in the order in which they first appear."""
        groups: dict[str, dict[str, Rollout]] = {}
        for rollout in rollouts:
            group = groups.setdefault(rollout.dialogue_id, {})
            if rollout.rollout_id in group:
                raise InputError(
                    f"Dialogue {rollout.dialogue_id!r} has two rollouts with the id "
                    f"{rollout.rollout_id!r}. Give each its own rollout_id."
                )
            if not rollout.turns:
                raise InputError(f"Rollout {rollout.key} has no turns. Add one, or leave it out.")
            check_turns(len(rollout.turns), f"Rollout {rollout.key}")
            group[rollout.rollout_id] = rollout
        dialogues = tuple(Dialogue(name, tuple(group.values())) for name, group in groups.items())
        return cls(dialogues, tuple(notes), origin or {})

    def __len__(self) -> int:
        return len(self.dialogues)

    def __iter__(self) -> Iterator[Dialogue]:
        return iter(self.dialogues)

    def __getitem__(self, dialogue_id: str) -> Dialogue:
        if dialogue_id not in self._by_id:
            raise InputError(f"No dialogue {dialogue_id!r}. The ids are: {listing(self.ids, 5)}.")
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
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rollout.source for rollout in self.rollouts))

    def select(self, ids: Iterable[str]) -> Corpus:
        """The dialogues with these ids, in the order given."""
        return replace(self, dialogues=tuple(self[name] for name in dict.fromkeys(ids)))

    def filter(self, keep: Callable[[Rollout], bool]) -> Corpus:
        """The rollouts for which `keep` is true."""
        kept = filter(keep, self.rollouts)
        return Corpus.from_rollouts(kept, notes=self.notes, origin=self.origin)

    def without_sources(self, sources: Sequence[str]) -> Corpus:
        for source in sources:
            if source not in self.sources:
                raise unknown("source", source, self.sources)
        return self.filter(lambda rollout: rollout.source not in sources)

    def split(self, *, valid: float = 0.1, test: float = 0.1, seed: int = 0) -> tuple[Corpus, Corpus, Corpus]:
        """Train, valid and test dialogues. A dialogue's part depends only on its id and `seed`."""
        if not (valid >= 0 and test >= 0 and valid + test < 1):
            raise InputError(f"valid={valid} and test={test} must be fractions that leave some for training.")
        draws = {name: hashed_fraction(name, seed) for name in self.ids}
        return (
            self.select(name for name, draw in draws.items() if draw >= test + valid),
            self.select(name for name, draw in draws.items() if test <= draw < test + valid),
            self.select(name for name, draw in draws.items() if draw < test),
        )

    def split_by(self, path: PathLike) -> tuple[Corpus, Corpus, Corpus]:
        """The split in a JSON file: `{"train": [ids], "valid": [ids], "test": [ids]}`."""
        given = read_json(path)
        if not isinstance(given, dict) or not all(isinstance(given.get(p), list) for p in PARTS):
            raise InputError(f'{path} must hold three lists of ids: "train", "valid" and "test".')
        parts = [list(dict.fromkeys(map(str, given[part]))) for part in PARTS]
        counts = Counter(name for part in parts for name in part)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"{path} puts {listing(twice)} in two parts. Keep each in one.")
        if absent := [name for name in counts if name not in self._by_id]:
            raise InputError(f"{path} names dialogues that the corpus lacks: {listing(absent)}.")
        train, valid, test = map(self.select, parts)
        return train, valid, test

    def summary(self) -> dict[str, str]:
        """The corpus at a glance, as lines of text by heading."""
        turns = sum(len(rollout.turns) for rollout in self.rollouts)
        lines = {
            "size": f"{len(self):,} dialogues, {len(self.rollouts):,} rollouts, {turns:,} turns",
            "sources": listing(filter(None, self.sources), 16),
        }
        for name in self.metrics:
            values = [r.metrics[name] for r in self.rollouts if name in r.metrics]
            missing = len(self.rollouts) - len(values)
            lines[f"metric {name}"] = (
                f"mean {sum(values) / len(values):.3g}, from {min(values):.3g} to {max(values):.3g}"
                + (f", missing for {missing:,}" if missing else "")
            )
        return lines | {f"note {i}": note for i, note in enumerate(self.notes, 1)}

    def __repr__(self) -> str:
        return "\n  ".join(["Corpus", *(f"{k}: {v}" for k, v in self.summary().items())])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        rows = "".join(
            f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(text))}</tr>"
            for name, text in self.summary().items()
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def hashed_fraction(name: str, seed: int) -> float:
    """A number in [0, 1) that looks random and is the same on every machine."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:6]) / 2**48


class Notes:
    """Collects what a reader skipped or repaired: one line for each kind, with examples."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, what: str, place: object, *, once: bool = False) -> None:
        places = self._places.setdefault(what, [])
        if not (once and str(place) in places):
            places.append(str(place))

    def __iter__(self) -> Iterator[str]:
        for what, places in self._places.items():
            yield f"{what} ({len(places):,}): {listing(places, 3 if len(places) > 10 else 10)}"
