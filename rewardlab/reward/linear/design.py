"""The features of all training rollouts as sparse matrices, built once for a corpus, and each fold's part."""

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

from rewardlab.data import Corpus, Flags, Floats, Ints, Rollout, grouped, label_of, mask_of, unique, went_well
from rewardlab.data.memory import without_collecting
from rewardlab.evaluation.edits import edits_of, seeded
from rewardlab.progress import progress_bar
from rewardlab.reward.linear.reader import Feature, Meaning, Noticed, Reader
from rewardlab.reward.linear.regression import pairs, summing
from rewardlab.reward.linear.settings import Config
from rewardlab.reward.splits import Split

_MAX_COPIED_TURNS = 12_000  # for each edit
_MAX_COPIED_CHARACTERS = 3_000_000  # of arguments and results, likewise
BAR_VALUE = 10.0  # of the bar's own column; large, so that a penalty hardly holds the bar back
_COMMON_WORD = 0.15  # of the tasks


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
            places = np.array(originals, int)
            self._copies[passes, seed] = Copies(places, np.array(edits), unique(probes), totals)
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
        shown = progress_bar(readings, "Features", total=len(rollouts), unit="rollout", disable=self.quiet)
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


class Problem:
    def __init__(self, config: Config, design: Design, split: Split) -> None:
        pool, seen = design.pool, split.seen
        self.config = config
        self.design = design
        labels = np.array([label_of(rollout, config.weights) for rollout in pool.rollouts])
        outcomes = went_well(pool, config.weights)
        passed = np.array([outcomes.get(rollout.key, False) for rollout in pool.rollouts]) & ~np.isnan(labels)
        ids = [rollout.dialogue_id for rollout in pool.rollouts]
        self.is_used = np.isin(ids, seen.ids) & ~np.isnan(labels)
        self.rollouts = [pool.rollouts[place] for place in np.flatnonzero(self.is_used)]
        self.labels, self.passed = labels[self.is_used], passed[self.is_used]
        self.is_valid = np.isin(ids, split.valid.ids)[self.is_used]
        self.groups = [pool.grouping.of[rollout.dialogue_id] for rollout in self.rollouts]

        tasks = grouped((pool.tasks[rollout.dialogue_id], row) for row, rollout in enumerate(self.rollouts))
        self.tasks = list(tasks.values())
        self.pairs = pairs(self.tasks, self.labels, Random(config.seed))
        self.is_within_tasks = config.compares_within_tasks(pool)
        self.is_regression = not self.is_within_tasks and len(set(self.labels.tolist())) > 2
        self.expected: Floats | float = 0.0  # what is known of each label before any turn

        copied = tuple(np.flatnonzero(passed).tolist()) if config.probe_weight else ()
        copies = design.copies(copied, config.seed)
        rows = np.flatnonzero(self.is_used[copies.originals])
        originals = self.is_used.cumsum()[copies.originals[rows]] - 1
        self.copies = Copies(originals, copies.edits[rows], copies.probes, copies.totals[rows])
        self.totals = design.totals[np.flatnonzero(self.is_used)]
        self.starts = np.append(0, np.diff(design.starts)[self.is_used].cumsum())
        self.features = list(design.columns)

        self.task = np.unique([pool.copies[r.dialogue_id] for r in self.rollouts], return_inverse=True)[1]
        self.task_counts = ((summing(self.task) @ abs(self.totals)) > 0).sum(0)
        self.is_common = self._usable(self.task_counts >= config.least_tasks(pool))

    @cached_property
    def turns(self) -> sparse.csr_array:
        return self.design.turns[np.flatnonzero(np.repeat(self.is_used, np.diff(self.design.starts)))]

    def reward_columns(self) -> list[int]:
        """A damaged copy may bring a new feature, but no word that too few tasks used."""
        is_wanted = self.is_common.copy()
        is_new = self._usable((abs(self.copies.totals).sum(0) > 0) & (self.task_counts == 0))
        known = {item for column in np.flatnonzero(is_wanted) for item in self.features[column]}
        for column in np.flatnonzero(is_new):
            words = (item for item in self.features[column][1:] if isinstance(item, str))
            is_wanted[column] = known.issuperset(words)
        # A word that a pass has must not cost, or deleting a pass's words would pay.
        in_passes = abs(self.totals[np.flatnonzero(self.passed)]).sum(0) > 0
        may_cost = ~in_passes & (self.task_counts >= _COMMON_WORD * (self.task.max() + 1))
        signed = [column for column in self.in_order(is_wanted) if self.meaning(column).sign is not None]
        return [column for column in signed if may_cost[column] or not self.meaning(column).is_wording]

    def meaning(self, column: int) -> Meaning:
        return self.design.reader.meaning(self.features[column])

    def in_order(self, is_wanted: Flags) -> list[int]:
        """Columns, in an order that does not depend on the order of any set."""
        return sorted(np.flatnonzero(is_wanted).tolist(), key=lambda column: repr(self.features[column]))

    def matrix(self, columns: list[int], *further_rows: sparse.csr_array) -> tuple[sparse.csr_array, Floats]:
        """The rollouts' totals, the bar, then further rows; and what each column was multiplied by."""
        totals = self.totals[:, columns]
        features = [self.features[i] for i in columns]
        scales = self.design.reader.scales(features, self.turns[:, columns], totals)
        further = (more[:, columns] for more in further_rows)
        rows = sparse.vstack([totals, sparse.csr_array((1, len(columns))), *further])
        bar = sparse.csr_array(([BAR_VALUE], ([totals.shape[0]], [0])), shape=(rows.shape[0], 1))
        matrix = sparse.hstack([rows * scales, bar], format="csr", dtype=float)
        matrix.sort_indices()
        return matrix, scales

    def named(self, columns: Sequence[int], weights: Floats) -> dict[Feature, float]:
        pairs = zip(columns, rounded(weights), strict=True)
        return {self.features[column]: weight for column, weight in pairs if weight}

    def _usable(self, is_wanted: Flags) -> Flags:
        for column in np.flatnonzero(is_wanted):
            is_wanted[column] = self.design.is_usable(self.features[column])
        return is_wanted


def rounded(weights: Floats) -> list[float]:
    """With half the digits, sums of these are exact in whatever order they are added."""
    return list(map(float, weights.astype(np.float32)))
