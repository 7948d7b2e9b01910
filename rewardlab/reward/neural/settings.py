"""Everything that decides how a network is trained."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rewardlab.errors import InputError, unknown
from rewardlab.reward.kinds import CommonSettings
from rewardlab.runs.settings import Count, Dropout, Positive, Several, Share, Weight, checked, settings_class

DEFAULT_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
SCRATCH = "scratch"
_RATES = {SCRATCH: 2e-3, DEFAULT_ENCODER: 5e-4}
_LARGER_ENCODERS_RATE = 1e-4


@settings_class
class Config(CommonSettings):
    """The keywords of `rl.train`. `docs/reference.md` explains each one."""

    # The model.
    encoder: str = DEFAULT_ENCODER
    input: Literal["ledger", "memory", "published"] = "ledger"
    action: Literal["response", "act"] = "response"
    head: Literal["causal", "signed", "sigmoid"] = "causal"
    zero_point: Literal["silence", "learned"] = "silence"
    max_tokens: Annotated[int, Field(ge=16)] = 512
    dropout: Dropout | None = 0.0

    # What is learned.
    transform: Literal["exp", "power"] = "exp"
    power: Positive = 1.0
    temperature: Positive = 1.0
    list_size: Several | None = None
    damage: Weight = 1.0
    idle_penalty: Weight = 0.002

    # The optimizer and its schedule.
    learning_rate: Positive | None = None
    lists_per_step: Count = 4
    accumulate: Count = 1
    clip: Positive = 1.0
    max_epochs: Count | None = None
    validations_per_epoch: Count = 2
    min_gain: Share = 1e-4
    schedule: Literal["linear", "plateau"] = "linear"
    decay: Share = 0.8
    decay_after: Count = 4
    min_learning_rate: Weight = 1e-6
    patience: Count = 7

    # The run.
    token_budget: Count = 2048
    checkpointing: bool | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transform == "power" and self.loss not in ("listnet", "listmle"):
            raise InputError("transform='power' needs loss='listnet' or loss='listmle'.")
        if self.transform == "power" and self.head != "sigmoid":
            raise InputError("transform='power' needs positive rewards: add head='sigmoid'.")

    @property
    def rate(self) -> float:
        """`learning_rate`, or the one that suits the encoder."""
        return self.learning_rate or _RATES.get(self.encoder, _LARGER_ENCODERS_RATE)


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
    if hasattr(options.get("encoder"), "__fspath__"):
        options["encoder"] = str(options["encoder"])
    if options.get("power") == 0:  # as the published flag has it
        options |= {"power": 1.0, "transform": "exp"}
    elif "power" in options and options.setdefault("transform", "power") == "exp" and options["power"] != 1:
        raise InputError("power has no effect with transform='exp'. Leave one of them out.")
    if options.get("transform") == "power":
        options.setdefault("head", "sigmoid")  # the only head whose totals are positive
    config = checked(Config, (PRESETS[preset] if preset else {}) | options, "training option")
    if config.temperature != 1 and (config.loss, config.transform) != ("listmle", "exp"):
        raise InputError("temperature has an effect only with loss='listmle' and transform='exp'.")
    return config
