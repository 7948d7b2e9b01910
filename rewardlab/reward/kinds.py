"""What a kind of reward model is. A kind is a module and a row in `KINDS`.

Its module has `resolve`, `fit`, `files` and `load`. The label, splits, folds, the run's folder and
`Scores` stand above the kinds.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.returns import Floats
from rewardlab.core.settings import Seed, Several, settings_class
from rewardlab.errors import InputError, unknown

Features = Callable[[Rollout], Sequence[Sequence[str]]]  # names for each turn
History = list[dict[str, Any]]

# Imported when they are used, since one needs torch.
KINDS = {"neural": "rewardlab.reward.neural", "trace": "rewardlab.reward.trace"}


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
    reasons: Sequence[str] = ()  # the main cost of each turn, in words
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
    title: str = "Training"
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


class Loading(NamedTuple):
    features: Features | None = None
    precision: str = "fp32"
    device: str | None = None


def kind_module(kind: str, part: str = "kind") -> Any:
    if kind not in KINDS:
        raise unknown("kind", kind, ["auto", *KINDS])
    if (kind, part) == ("neural", "kind") and not find_spec("torch"):
        raise InputError(
            "The neural kind needs torch, which is not installed, and has no build for Intel Macs. "
            'For logs of tool calls, pass kind="trace".'
        )
    return import_module(f"{KINDS[kind]}.{part}")


def user_features(features: Features | None, rollout: Rollout) -> Sequence[Sequence[str]]:
    if features is None:
        return [()] * len(rollout.turns)
    # No function may pass the outcome or an annotation on to the model.
    turns = tuple(replace(turn, label=None, pivotal=None, kind="") for turn in rollout.turns)
    found = features(replace(rollout, turns=turns, metrics={}, tags={}, source=""))
    if (
        not isinstance(found, list | tuple)
        or len(found) != len(turns)
        or not all(
            isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)
            for names in found
        )
    ):
        raise InputError(
            f"The features function gave {found!r:.80} for {rollout.key}. "
            f"Return a list of names for each of its {len(turns)} turns."
        )
    return [sorted(names) if isinstance(names, set) else names for names in found]
