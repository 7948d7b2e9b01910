"""Everything that decides how a reward model is trained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rewardlab.core.settings import Ranges, check_fields, check_names
from rewardlab.errors import InputError, unknown

DEFAULT_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
SCRATCH = "scratch"
_RATES = {SCRATCH: 2e-3, DEFAULT_ENCODER: 5e-4}
_LARGER_ENCODERS_RATE = 1e-4


@dataclass(frozen=True, kw_only=True)
class Config:
    """The keywords of `rl.train`. `docs/reference.md` explains each one."""

    # The model.
    encoder: str = DEFAULT_ENCODER
    input: Literal["ledger", "memory", "published"] = "ledger"
    action: Literal["response", "act"] = "response"
    head: Literal["causal", "signed", "sigmoid"] = "causal"
    zero_point: Literal["silence", "learned"] = "silence"
    max_tokens: int = 512
    dropout: float | None = 0.0

    # What is learned.
    label: str | Mapping[str, float] | None = None
    loss: Literal["auto", "pairwise", "listnet", "listmle", "pointwise"] = "auto"
    transform: Literal["exp", "power"] = "exp"
    power: float = 1.0
    temperature: float = 1.0
    list_size: int | None = None
    damage: float = 1.0
    wording_penalty: float = 0.05
    idle_penalty: float = 0.002

    # The optimizer and its schedule.
    learning_rate: float | None = None
    lists_per_step: int = 4
    accumulate: int = 1
    clip: float = 1.0
    max_epochs: int | None = None
    validations_per_epoch: int = 2
    min_gain: float = 1e-4
    schedule: Literal["linear", "plateau"] = "linear"
    decay: float = 0.8
    decay_after: int = 4
    min_learning_rate: float = 1e-6
    patience: int = 7

    # The run.
    folds: int | None = None
    seed: int = 0
    token_budget: int = 2048
    checkpointing: bool = False
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    def __post_init__(self) -> None:
        check_fields(self, _RANGES)
        if self.transform == "power" and self.loss not in ("listnet", "listmle"):
            raise InputError("transform='power' needs loss='listnet' or loss='listmle'.")
        if self.transform == "power" and self.head != "sigmoid":
            raise InputError("transform='power' needs positive rewards: add head='sigmoid'.")

    @property
    def rate(self) -> float:
        """`learning_rate`, or the one that suits the encoder."""
        return self.learning_rate or _RATES.get(self.encoder, _LARGER_ENCODERS_RATE)


_RANGES: Ranges = {
    "max_tokens": (16, math.inf),
    "dropout": (0, 0.9),
    "power": (0.01, math.inf),
    "temperature": (0.001, math.inf),
    "list_size": (2, math.inf),
    "damage": (0, math.inf),
    "wording_penalty": (0, math.inf),
    "idle_penalty": (0, math.inf),
    "learning_rate": (1e-12, math.inf),
    "lists_per_step": (1, math.inf),
    "accumulate": (1, math.inf),
    "clip": (1e-6, math.inf),
    "max_epochs": (1, math.inf),
    "validations_per_epoch": (1, math.inf),
    "min_gain": (0, 1),
    "decay": (0.001, 1),
    "decay_after": (1, math.inf),
    "min_learning_rate": (0, math.inf),
    "patience": (1, math.inf),
    "folds": (2, math.inf),
    "seed": (0, 2**32 - 1),
    "token_budget": (1, math.inf),
}

# Every field that affects learning is spelled out, so that no later default can change a preset.
_PUBLISHED: dict[str, Any] = {
    "encoder": "facebook/bart-base",
    "input": "published",
    "action": "response",
    "head": "sigmoid",
    "zero_point": "learned",
    "max_tokens": 150,
    "dropout": None,
    "label": {"success": 1.0, "match": 1.0, "bleu": 0.02},
    "power": 1.0,
    "temperature": 1.0,
    "damage": 0.0,
    "wording_penalty": 0.0,
    "idle_penalty": 0.0,
    "learning_rate": 3e-5,
    "lists_per_step": 4,
    "accumulate": 16,
    "clip": 1.0,
    "max_epochs": 20,
    "validations_per_epoch": 5,
    "min_gain": 1e-4,
    "schedule": "plateau",
    "decay": 0.8,
    "decay_after": 4,
    "min_learning_rate": 1e-6,
    "patience": 7,
}
PRESETS: dict[str, dict[str, Any]] = {
    "rewardnet-2023": _PUBLISHED | {"loss": "listnet", "list_size": 3, "transform": "power"},
    "rewardmle-2023": _PUBLISHED | {"loss": "listmle", "list_size": 5, "transform": "exp"},
}


def make_config(preset: str | None = None, **options: Any) -> Config:
    """The defaults, then a preset, then the options."""
    if preset is not None and preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    check_names(options, Config, "training option", also=["preset"])
    if hasattr(options.get("encoder"), "__fspath__"):
        options["encoder"] = str(options["encoder"])
    if options.get("transform") == "power":
        options.setdefault("head", "sigmoid")  # the only head whose totals are positive
    return Config(**(PRESETS[preset] if preset else {}) | options)
