"""One fold's part of the design: its labelled rollouts, and the features that enough of its tasks have."""

from collections.abc import Sequence
from functools import cached_property
from random import Random

import numpy as np
from scipy import sparse

from rewardlab.data.labels import label_of, went_well
from rewardlab.data.lists import Flags, Floats, grouped
from rewardlab.reward.linear.design import Copies, Design
from rewardlab.reward.linear.outcomes import pairs
from rewardlab.reward.linear.reader import Feature, Meaning
from rewardlab.reward.linear.regression import summing
from rewardlab.reward.linear.settings import Config
from rewardlab.reward.splits import Split

BAR_VALUE = 10.0  # of the bar's own column; large, so that a penalty hardly holds the bar back
_COMMON_WORD = 0.15  # of the tasks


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
