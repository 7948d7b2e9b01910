"""The keywords of `rl.train`, for editors and mypy. `docs/reference.md` explains each one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from rewardlab.data.files.reading import PathLike
from rewardlab.data.rollouts import Rollout
from rewardlab.reward.kinds import Features
from rewardlab.reward.linear.settings import Ingredient


class Options(TypedDict, total=False):
    # Of every kind. A function may also be named, as "module:function".
    label: str | Mapping[str, float] | Callable[[Rollout], Any] | None
    loss: str | Callable[..., Any]
    features: str | Features | None
    folds: int | None
    seed: int
    turn_labels: bool

    # Of the linear kinds.
    regularization: float | None
    probe_weight: float
    min_tasks: int
    reaction: bool
    embeddings: PathLike | None
    without: Sequence[Ingredient]

    # Of the network.
    encoder: PathLike
    input: Literal["ledger", "memory", "published"]
    action: Literal["response", "act"]
    head: Literal["causal", "signed", "sigmoid"]
    zero_point: Literal["silence", "learned"]
    max_tokens: int
    dropout: float | None
    transform: Literal["exp", "power"]
    power: float
    temperature: float
    list_size: int | None
    damage: float
    idle_penalty: float
    learning_rate: float | None
    lists_per_step: int
    accumulate: int
    clip: float
    max_epochs: int | None
    validations_per_epoch: int
    min_gain: float
    schedule: Literal["linear", "plateau"]
    decay: float
    decay_after: int
    min_learning_rate: float
    patience: int
    token_budget: int
    checkpointing: bool | None
    precision: Literal["auto", "fp32", "bf16"]
