"""The features of all training rollouts as sparse matrices. They are built once for a corpus."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rewardlab.data.corpus import Corpus
from rewardlab.data.lists import Floats, Ints, unique
from rewardlab.data.memory import without_collecting
from rewardlab.data.privacy.masking import mask_of
from rewardlab.data.rollouts import Rollout
from rewardlab.evaluation.edits import edits_of, seeded
from rewardlab.progress import progress_bar
from rewardlab.reward.linear.reader import Feature, Noticed, Reader

_MAX_COPIED_TURNS = 12_000  # for each edit
_MAX_COPIED_CHARACTERS = 3_000_000  # of arguments and results, likewise


class Entries(NamedTuple):
    """Of a matrix with a row for each turn of some rollouts, and a column for each feature."""

    rows: Ints
    columns: Ints
    amounts: np.ndarray
    starts: Ints  # each rollout's first row, and then the number of rows

    def turns(self, width: int) -> sparse.csr_array:
        return sparse.csr_array((self.amounts, (self.rows, self.columns)), shape=(self.starts[-1], width))

    def weighted(self, weights: Floats) -> Floats:
        """Each turn's sum."""
        return np.bincount(self.rows, weights[self.columns] * self.amounts, self.starts[-1]).astype(float)

    def totals(self, width: int) -> sparse.csr_array:
        """A row for each rollout."""
        rollouts = np.searchsorted(self.starts, self.rows, side="right") - 1
        return sparse.csr_array((self.amounts, (rollouts, self.columns)), shape=(len(self.starts) - 1, width))


@without_collecting()
def entries_of(
    rollouts: Sequence[Rollout],
    readings: Iterable[Iterable[Noticed]],
    columns_of: Callable[[Sequence[Feature]], Iterable[int]],
) -> Entries:
    starts = np.cumsum([0, *(len(rollout.turns) for rollout in rollouts)])
    rows, columns, amounts = array("i"), array("i"), array("f")
    for start, reading in zip(starts.tolist(), readings, strict=False):
        for turn, features, amount, _ in reading:
            rows += array("i", [start + turn]) * len(features)
            columns.extend(columns_of(features))
            amounts.extend([amount] * len(features) if isinstance(amount, float) else amount)
    return Entries(np.asarray(rows), np.asarray(columns), np.asarray(amounts), starts)


class Copies(NamedTuple):
    """Damaged copies: passes that were changed so that they are no better."""

    originals: Ints  # by their places in the pool
    edits: np.ndarray  # the name of each one's
    probes: list[str]  # those that a model is then trained against
    totals: sparse.csr_array


@dataclass
class Design:
    """Nothing here depends on the loss or the penalty, and only the damaged copies depend on the label."""

    pool: Corpus
    reader: Reader
    quiet: bool
    columns: dict[Feature, int] = field(default_factory=lambda: defaultdict(count().__next__))
    _copies: dict[object, Copies] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rollouts = self.pool.rollouts
        entries = self._entries(rollouts, self.reader.read_all(rollouts, self.pool))
        self.starts = entries.starts
        self.turns = entries.turns(len(self.columns))
        self.totals = entries.totals(len(self.columns))

    def copies(self, passes: tuple[int, ...], seed: int) -> Copies:
        """Only passes are copied, since a failure could truly gain by a change."""
        if (passes, seed) not in self._copies:
            made = list(self._damaged(passes, Random(seed))) if passes and self.reader.damages else []
            originals, edits, probes, changed = zip(*made, strict=True) if made else ((),) * 4
            entries = self._entries(changed, self.reader.read_all(changed))
            totals = entries.totals(len(self.columns))
            self._copies[passes, seed] = Copies(
                np.array(originals, int), np.array(edits), unique(probes), totals
            )
        copies = self._copies[passes, seed]
        for matrix in (self.turns, self.totals, copies.totals):  # a copy may have brought a new feature
            matrix.resize(matrix.shape[0], len(self.columns))
        return copies

    def is_usable(self, feature: Feature) -> bool:
        """No model stores a piece of a credential."""
        words = self.reader.words_in(feature)
        return self.reader.is_usable(feature) and (not words or self._secrets.isdisjoint(words))

    @cached_property
    def _secrets(self) -> frozenset[str]:
        return mask_of(self.pool).words

    def _entries(self, rollouts: Sequence[Rollout], readings: Iterable[Iterable[Noticed]]) -> Entries:
        shown = progress_bar(
            readings, "Reading features", total=len(rollouts), unit="rollout", disable=self.quiet
        )
        return entries_of(rollouts, shown, lambda features: map(self.columns.__getitem__, features))

    def _damaged(self, passes: Sequence[int], rng: Random) -> Iterator[tuple[int, str, str, Rollout]]:
        edits = edits_of(self.pool)
        seed = rng.randrange(1, 2**32)
        shuffled = rng.sample(passes, len(passes))
        for name in filter(edits.__contains__, self.reader.damages):
            change = seeded(edits[name].change, f"{seed}:{name}")
            turns = characters = 0
            for place in shuffled:
                if turns >= _MAX_COPIED_TURNS or characters >= _MAX_COPIED_CHARACTERS:
                    break
                if copy := change(self.pool.rollouts[place]):
                    turns += len(copy.turns)
                    characters += sum(len(f"{call.arguments}{call.result or ''}") for call in copy.calls)
                    yield place, name, edits[name].resembles or name, copy
