"""A kind of linear model is a reader: it turns a rollout into features, and says what each one means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from rewardlab.data import Corpus, Floats, Rollout
from rewardlab.reward.kinds import Features, user_features

Feature = tuple[Any, ...]  # its first item names its group

Matrix: TypeAlias = sparse.csr_array
COST, FREE, GAIN = -1, 0, 1  # the sign that a weight may have
OWN = "custom"  # the group of a user's features


class Noticed(NamedTuple):
    """Some features of one turn."""

    turn: int
    features: Sequence[Feature]
    amount: float | Sequence[float] | Floats = 1.0  # of each
    reasons: Callable[[Feature], list[str]] | None = None  # what a feature means here, if not as usual


Readings = Iterator[Iterable[Noticed]]  # one for each rollout


class Meaning(NamedTuple):
    words: str
    group: str
    sign: int | None = FREE  # None: it only predicts the outcome, and is no part of a reward
    is_wording: bool = False  # then it counts only if it is common in failures, and in no pass
    can_explain: bool = True  # whether it may be given as the reason for predicting a failure


class Damage(NamedTuple):
    """How much it counts that passes beat their copies under one edit."""

    share: float  # of the outcomes' own weight
    sharpness: float = 4.0  # a high one asks for the sign of the lead more than for its size


@dataclass(frozen=True)
class Reader(ABC):
    """It holds what a model took from its tasks, without their outcomes, in order to read any rollout."""

    version: ClassVar[int] = 1  # features are the keys of stored weights, so a change of meaning raises this
    damages: ClassVar[Mapping[str, Damage]] = {}  # by their names in the table of edits
    predictor_penalties: ClassVar[Sequence[float]]  # to choose among, for the probability of passing

    features: Features | None = field(default=None, kw_only=True)  # the user's

    @classmethod
    @abstractmethod
    def of(cls, config: Any, pool: Corpus, features: Features | None, quiet: bool) -> Self:
        """From the training tasks."""

    @classmethod
    @abstractmethod
    def from_json(cls, config: Any, stored: Mapping[str, Any], features: Features | None) -> Self: ...

    @classmethod
    def migrated(cls, stored: Mapping[str, Any], version: int) -> Mapping[str, Any]:
        """A stored model, as today's version would have written it."""
        return stored

    @abstractmethod
    def as_json(self) -> dict[str, Any]: ...

    def files(self) -> dict[str, bytes]:
        """What it stores beside its JSON. `with_files` reads them back."""
        return {}

    def with_files(self, config: Any, folder: Path) -> Self:
        return self

    @abstractmethod
    def read(self, rollout: Rollout) -> Iterable[Noticed]:
        """The kind's own features."""

    @abstractmethod
    def describe(self, feature: Feature) -> Meaning:
        """Of one of the kind's own features."""

    @abstractmethod
    def penalties(self, size: float) -> Sequence[float]:
        """To choose among for the reward, the strongest first. `size` counts the pairs or the rollouts."""

    def read_all(self, rollouts: Sequence[Rollout], pool: Corpus | None = None) -> Readings:
        """With the user's features. `pool`, if given, is the corpus that they are, for what it has cached."""
        return ([*self.read(rollout), *self.own_features(rollout)] for rollout in rollouts)

    def own_features(self, rollout: Rollout) -> Iterator[Noticed]:
        for turn, pairs in enumerate(user_features(self.features, rollout) if self.features else ()):
            yield from (Noticed(turn, [(OWN, name)], number or 1.0) for name, number in pairs)

    def meaning(self, feature: Feature) -> Meaning:
        return Meaning(feature[1], "your own") if feature[0] == OWN else self.describe(feature)

    def reasons(self, noticed: Noticed, feature: Feature) -> list[str]:
        return noticed.reasons(feature) if noticed.reasons else [self.meaning(feature).words]

    def texts(self, rollout: Rollout) -> list[list[str]]:
        """What is noticed in each turn."""
        turns: list[set[str]] = [set() for _ in rollout.turns]
        for noticed in next(self.read_all([rollout])):
            kept = (feature for feature in noticed.features if self.meaning(feature).sign is not None)
            turns[noticed.turn].update(*(self.reasons(noticed, feature) for feature in kept))
        return list(map(sorted, turns))

    def words_in(self, feature: Feature) -> Sequence[str]:
        """Those of the users' own text that a feature holds."""
        return feature[2:] or feature[1:]

    def is_usable(self, feature: Feature) -> bool:
        return True

    def scales(self, features: Sequence[Feature], turns: Matrix, totals: Matrix) -> Floats:
        """What each column is multiplied by in the fit. A user's numbers count alike in any unit."""
        is_own = np.array([feature[0] == OWN for feature in features], dtype=bool)
        scales = np.ones(len(features))
        own = turns[:, is_own]
        scales[is_own] = np.sqrt((own != 0).sum(0) / own.power(2).sum(0).clip(1e-300))
        return scales
