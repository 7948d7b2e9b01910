"""The features of all training rollouts as sparse matrices. They are worked out once, for every fold."""

import math
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from random import Random
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from rewardlab.agents.steps.description import Description, describe
from rewardlab.agents.trace.features import Change, TraceReader, common_words
from rewardlab.agents.trace.groups import GROUPS, Feature
from rewardlab.agents.trace.settings import Config
from rewardlab.data.corpus import Corpus
from rewardlab.data.labels import label_of, went_well
from rewardlab.data.privacy.masking import mask_of
from rewardlab.data.rollouts import Rollout
from rewardlab.evaluation.edits import standard_probes
from rewardlab.reward.kinds import Features

# Each kind of damaged copy, with its weight as a share of the outcomes' own.
DAMAGE_SHARES = {"needless look-up": 0.4, "invented value": 0.05, "early stop": 1.0, "typed call": 0.02}
_MAX_COPIED_TURNS = 12_000  # for each kind of damage
_MAX_COPIED_CHARACTERS = 3_000_000  # of arguments and results, likewise

Key = tuple[str, str]


class Copy(NamedTuple):
    """A pass that was changed so that it is no better."""

    original: Key
    damage: str


@dataclass(frozen=True)
class Design:
    pool: Corpus
    reader: TraceReader
    description: Description
    min_tasks: int
    features: Sequence[Feature]
    is_usable: np.ndarray  # for each feature
    rollouts: Sequence[Rollout]  # those with a label
    passed: dict[Key, bool]
    first_turns: np.ndarray  # each rollout's first row in `turns`
    turns: sparse.csr_array
    totals: sparse.csr_array  # a row for each rollout
    copies: Sequence[Copy]
    copied_totals: sparse.csr_array
    secret_words: Collection[str]


class _Rows:
    """Builds a sparse matrix whose columns are features, numbered as they first appear."""

    def __init__(self, columns: dict[Feature, int]) -> None:
        self.columns = columns
        self.indices = array("i")
        self.values = array("f")
        self.ends = [0]

    def add(self, changes: Iterable[Change]) -> None:
        for change in changes:
            for features, sign in ((change.added, 1), (change.removed, -1)):
                self.indices.extend(map(self.columns.__getitem__, features))
                self.values.extend(array("f", [sign]) * len(features))
        self.ends.append(len(self.indices))

    def matrix(self) -> sparse.csr_array:
        shape = len(self.ends) - 1, len(self.columns)
        matrix = sparse.csr_array((np.array(self.values), np.array(self.indices), self.ends), shape=shape)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


def design_of(config: Config, pool: Corpus, features: Features | None, quiet: bool) -> Design:
    description = describe(pool, quiet=quiet)
    min_tasks = min(config.min_tasks, max(len(set(pool.copies.values())) // 4, 2))
    secrets = mask_of(pool).words
    common = common_words(pool, description, min_tasks) - secrets
    reader = TraceReader(description.profile, common, config.without, features)
    rollouts = [rollout for rollout in pool.rollouts if not math.isnan(label_of(rollout, config.weights))]
    passed = went_well(pool, config.weights)

    columns: dict[Feature, int] = defaultdict(count().__next__)
    turn_rows = _Rows(columns)
    copy_rows = _Rows(columns)
    for rollout in tqdm(rollouts, "Reading features", unit="rollout", delay=2, disable=quiet):
        changes = reader.changes(rollout, description.steps[rollout.key])
        for _, of_turn in groupby(changes, lambda change: change.step.turn):
            turn_rows.add(of_turn)
    copies = []
    good = [rollout for rollout in rollouts if passed.get(rollout.key)]
    for copy, changed in _damaged(pool, good, Random(config.seed)) if config.probe_weight else ():
        copies.append(copy)
        copy_rows.add(reader.changes(changed))

    turns = turn_rows.matrix()
    ends = np.cumsum([0, *(len(rollout.turns) for rollout in rollouts)])
    summing = sparse.csr_array((np.ones(ends[-1], np.float32), np.arange(ends[-1]), ends))
    is_usable = [
        GROUPS[feature[0]].ingredient not in config.without and secrets.isdisjoint(feature[2:] or feature[1:])
        for feature in columns
    ]
    return Design(
        pool=pool,
        reader=reader,
        description=description,
        min_tasks=min_tasks,
        features=list(columns),
        is_usable=np.array(is_usable),
        rollouts=rollouts,
        passed=passed,
        first_turns=ends[:-1],
        turns=turns,
        totals=summing @ turns,
        copies=copies,
        copied_totals=copy_rows.matrix(),
        secret_words=secrets,
    )


def _damaged(pool: Corpus, good: Sequence[Rollout], rng: Random) -> Iterable[tuple[Copy, Rollout]]:
    """Only passes are copied, since a failure could truly gain by a change."""
    probes = standard_probes(pool, rng.randrange(1, 2**32))
    shuffled = rng.sample(good, len(good))
    for damage in (name for name in DAMAGE_SHARES if name in probes):
        turns = characters = 0
        for rollout in shuffled:
            if turns >= _MAX_COPIED_TURNS or characters >= _MAX_COPIED_CHARACTERS:
                break
            if changed := probes[damage](rollout):
                turns += len(changed.turns)
                characters += sum(len(str(call.arguments)) + len(call.result or "") for call in changed.calls)
                yield Copy(rollout.key, damage), changed
