"""What a kind of reward model is: a module that meets the protocol `Kind`.

The label, splits, folds, calibration, the run's folder and `Scores` stand above the kinds.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rewardlab.data.corpus import Corpus
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError
from rewardlab.runs.settings import Seed, Several, settings_class

Features = Callable[[Rollout], Sequence[Sequence[str]]]  # names for each turn
History = list[dict[str, Any]]

KINDS = ("neural", "trace")


@settings_class
class CommonSettings:
    label: str | Mapping[str, float] | None = None
    folds: Several | None = None
    seed: Seed = 0
    turn_labels: bool = False
    features: str | None = None  # the id of a user's function

    @property
    def weights(self) -> Mapping[str, float]:
        """The label, once `train` has resolved it."""
        assert isinstance(self.label, Mapping)
        return self.label


class Rewarded(NamedTuple):
    """What a member says of one rollout."""

    rewards: Floats
    # Each turn's part of a score that predicts passing; by default the rewards.
    evidence: Floats | None = None
    difficulty: float | None = None  # what the request alone predicts


class Member(Protocol):
    """A fitted model of one kind. A `RewardModel` has one, or one for each fold."""

    @property
    def reader(self) -> Any:
        """Its `texts(rollout)` shows what the member reads of each turn."""

    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        """`cuts` counts the turns that had each part of their input cut."""

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        """For each turn, named parts that add up to its reward."""


@dataclass(frozen=True)
class Fold:
    """All that fitting one member may see."""

    train: Corpus
    valid: Corpus
    number: int = 0
    title: str = "Training"  # of its progress bar; empty for none
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # the user's, by keyword
    device: str | None = None
    start: Callable[[], Path | None] = lambda: None  # called once all is checked; gives a checkpoint's path
    report: Callable[[History], object] = lambda history: None

    @property
    def both(self) -> Corpus:
        return Corpus(self.train.dialogues + self.valid.dialogues, origin=self.train.origin)


class Fitted(NamedTuple):
    member: Member
    history: History  # with epoch, train_loss, valid_loss and best
    damage: Sequence[str]  # the kinds of damaged copy that it trained against
    notes: Sequence[str] = ()
    # Scores that predict passing, from fits without those tasks.
    held_out: Mapping[tuple[str, str], float] = {}


class Loading(NamedTuple):
    features: Features | None = None
    precision: str = "fp32"
    device: str | None = None


class Kind(Protocol):
    def compares_within_tasks(self, config: Any, pool: Corpus) -> bool:
        """Whether its loss needs a task's rollouts to differ in their labels."""

    def fields_read(self, config: Any) -> list[str]:
        """What a rollout must have, beside its turns' text, if the training data had it."""

    def resolve(self, config: Any, pool: Corpus, train: Corpus) -> Any:
        """The settings with all that depends on the data settled."""

    def fit(self, config: Any, pool: Corpus, folds: Sequence[Fold]) -> Iterator[Fitted]:
        """A member for each fold. It may read the outcomes of that fold's tasks alone."""

    def ensemble(self, members: Sequence[Any]) -> Sequence[Member]:
        """Members whose mean is that of these."""

    def fingerprint(self, members: Sequence[Any]) -> str:
        """A hash of the weights."""

    def files(self, members: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
        """Each member's entry in the manifest, and the files."""

    def load(
        self, config: Any, entries: Sequence[Mapping[str, Any]], folder: Path, loading: Loading
    ) -> Sequence[Member]:
        """The members that `files` stored."""


def user_features(features: Features | None, rollout: Rollout) -> Sequence[Sequence[str]]:
    if features is None:
        return [()] * len(rollout.turns)
    # No function may pass the outcome or an annotation on to the model.
    turns = tuple(replace(turn, label=None, pivotal=None, kind="") for turn in rollout.turns)
    named = features(replace(rollout.unjudged(), turns=turns, source=""))
    if (
        not isinstance(named, list | tuple)
        or len(named) != len(turns)
        or not all(
            isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)
            for names in named
        )
    ):
        raise InputError(
            f"The features function gave {named!r:.80} for {rollout.key}. "
            f"Return a list of names for each of its {len(turns)} turns."
        )
    return [sorted(names) if isinstance(names, set) else names for names in named]
