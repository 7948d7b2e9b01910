"""What `train` asks of the two families of model, `linear` and `neural`, and what they share.

A *kind* of linear model is only what it reads. The label, splits, folds, calibration, the run's folder and
`Scores` stand above both families.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from rewardlab.data import Corpus, Floats, Key, Rollout
from rewardlab.errors import InputError, unknown
from rewardlab.reward.splits import Split
from rewardlab.runs.settings import Seed, Several, settings_class

# For each turn, a list of names, or a mapping from names to numbers.
Features = Callable[[Rollout], Sequence[Sequence[str] | Mapping[str, float]]]
Functions = dict[str, Callable[..., Any]]  # the user's, by keyword
OwnFeature = tuple[str, float | None]  # a user's name with its number; a name alone has None
History = list[dict[str, Any]]

KINDS = ("ledger", "chat", "trace", "neural")
RELATIVE_LOSSES = ("pairwise", "listnet", "listmle")  # these compare the rollouts of a task
LOSSES = ("auto", *RELATIVE_LOSSES, "pointwise", "value")


@settings_class
class CommonSettings:
    label: str | Mapping[str, float] | None = None
    folds: Several | None = None
    seed: Seed = 0
    turn_labels: bool = False
    features: str | None = None  # the id of a user's function
    loss: str = "auto"  # one of LOSSES, or the id of a user's function

    def __post_init__(self) -> None:
        if self.loss not in LOSSES and "@" not in self.loss:
            raise unknown("loss", self.loss, LOSSES)

    @property
    def weights(self) -> Mapping[str, float]:
        """The label, once `train` has resolved it."""
        assert isinstance(self.label, Mapping)
        return self.label

    def compares_within_tasks(self, pool: Corpus) -> bool:
        """Whether the loss needs a task's rollouts to differ in their labels."""
        return self.loss in RELATIVE_LOSSES if self.loss in LOSSES[1:] else pool.has_repeats


class Rewarded(NamedTuple):
    """What a member says of one rollout."""

    rewards: Floats
    # Each turn's part of a score that predicts passing; by default the rewards.
    evidence: Floats | None = None
    difficulty: float | None = None  # what the request alone predicts

    @property
    def log_odds(self) -> Floats:
        return self.rewards if self.evidence is None else self.evidence


class Member(Protocol):
    """A fitted model of one kind. A `RewardModel` has one, or one for each fold."""

    @property
    def reader(self) -> Any:
        """Its `texts(rollout)` shows what the member reads of each turn."""

    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        """`cuts` counts the turns that had each part of their input cut."""

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        """For each turn, named parts that add up to its reward."""


class Job(NamedTuple):
    """One call of `train`. The fit of a split may read the outcomes of that split's tasks alone."""

    pool: Corpus  # the training and validation tasks, without grades
    splits: Sequence[Split]
    functions: Functions
    cache: dict[Any, Any]  # it lasts as long as the user's corpus, and is for this pool alone
    device: str | None
    quiet: bool
    is_reward_only: bool  # then the probability of passing need not be fitted
    start: Callable[[int], Path | None]  # called once all is checked; gives a split's checkpoint
    report: Callable[[int, History], object]


class Fitted(NamedTuple):
    member: Member
    history: History  # with epoch, train_loss, valid_loss and best
    damage: Sequence[str]  # the kinds of damaged copy that it trained against
    notes: Sequence[str] = ()
    # Scores that predict passing, from fits without those tasks.
    held_out: Mapping[Key, float] = {}


class Opening(NamedTuple):
    """What `RewardModel.load` was given."""

    folder: Path
    features: Features | None
    precision: str
    device: str | None

    def require_known(self, version: int, newest: int) -> None:
        if version > newest:
            advice = "Upgrade rewardlab."
            raise InputError(f"{self.folder} reads turns in a way newer than this rewardlab knows. {advice}")


class Family(Protocol):
    """The modules `linear/kind.py` and `neural/kind.py`."""

    def fields_read(self, config: Any) -> list[str]:
        """What a rollout must have, beside its turns' text, if the training data had it."""

    def resolve(self, config: Any, pool: Corpus, train: Corpus) -> Any:
        """The settings with all that depends on the data settled."""

    def fit(self, config: Any, job: Job) -> Iterator[Fitted]:
        """A member for each split."""

    def ensemble(self, members: Sequence[Any]) -> Sequence[Member]:
        """Members whose mean is that of these."""

    def fingerprint(self, members: Sequence[Any]) -> str:
        """A hash of the weights."""

    def files(self, members: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
        """Each member's entry in the manifest, and the files."""

    def load(self, config: Any, entries: Sequence[Mapping[str, Any]], opening: Opening) -> Sequence[Member]:
        """The members that `files` stored."""


def user_features(features: Features | None, rollout: Rollout) -> Sequence[Sequence[OwnFeature]]:
    """Those of each turn."""
    if features is None:
        return [()] * len(rollout.turns)
    # No function may pass the outcome or an annotation on to the model.
    turns = tuple(replace(turn, label=None, pivotal=None, kind="") for turn in rollout.turns)
    given = features(replace(rollout.unjudged(), turns=turns, source=""))
    by_turn = list(map(_with_numbers, given)) if isinstance(given, list | tuple) else []
    if len(by_turn) != len(turns) or not all(_is_feature(*pair) for pairs in by_turn for pair in pairs):
        raise InputError(
            f"The features function gave {given!r:.80} for {rollout.key}. For each of its {len(turns)} "
            "turns, return a list of names, or a dict from names to finite numbers."
        )
    return [[(name, number and float(number)) for name, number in pairs if number != 0] for pairs in by_turn]


def _with_numbers(given: Any) -> list[tuple[Any, Any]]:
    if isinstance(given, Mapping):
        return [(name, math.nan if number is None else number) for name, number in given.items()]
    if not isinstance(given, list | tuple | set):
        return [(None, None)]
    return [(name, None) for name in (sorted(given, key=str) if isinstance(given, set) else given)]


def _is_feature(name: object, number: Any) -> bool:
    is_number = isinstance(number, Real | np.bool_) and math.isfinite(number)
    return isinstance(name, str) and (number is None or is_number)
