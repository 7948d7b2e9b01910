"""Everything that decides how a dialogue policy is trained."""

import math
from dataclasses import dataclass
from typing import Any

from rewardlab.core.settings import Ranges, check_fields, check_names
from rewardlab.policy.storage import LATENT
from rewardlab.reward.neural.settings import SCRATCH


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`docs/policies.md` explains each one."""

    # The policy, and its training by likelihood.
    policy: str = SCRATCH
    width: int = 150
    dropout: float = 0.3
    history: int = 1
    max_tokens: int = 60
    epochs: int = 12
    batch_size: int = 32
    learning_rate: float | None = None
    folds: int = 3
    fold_epochs: int | None = None
    seed: int = 0

    # Going on from there with a learned reward.
    tuning_epochs: int = 2
    gamma: float = 0.0
    likelihood_weight: float = 5.0
    gumbel_weight: float = 1.0
    reinforce_weight: float = 1.0
    samples: int = 4

    # Offline REINFORCE.
    episodes: int = 1600
    episode_rate: float = 0.01
    episode_gamma: float = 0.99
    word_temperature: float = 0.1
    replays: int = 1
    episodes_per_supervised_batch: int | None = None
    episodes_per_validation: int = 200

    def __post_init__(self) -> None:
        check_fields(self, _RANGES)

    @property
    def rate(self) -> float:
        return self.learning_rate or (2e-3 if self.policy in (SCRATCH, LATENT) else 1e-4)


_RANGES: Ranges = {
    "width": (2, math.inf),
    "dropout": (0, 0.9),
    "history": (1, math.inf),
    "max_tokens": (1, math.inf),
    "epochs": (1, math.inf),
    "batch_size": (1, math.inf),
    "learning_rate": (1e-12, math.inf),
    "folds": (2, math.inf),
    "fold_epochs": (1, math.inf),
    "seed": (0, 2**32 - 1),
    "tuning_epochs": (1, math.inf),
    "gamma": (0, 1),
    "likelihood_weight": (0, math.inf),
    "gumbel_weight": (0, math.inf),
    "reinforce_weight": (0, math.inf),
    "samples": (2, math.inf),
    "episodes": (1, math.inf),
    "episode_rate": (1e-12, math.inf),
    "episode_gamma": (0, 1),
    "word_temperature": (0.001, math.inf),
    "replays": (1, math.inf),
    "episodes_per_supervised_batch": (0, math.inf),
    "episodes_per_validation": (1, math.inf),
}


def make_settings(**options: Any) -> Settings:
    check_names(options, Settings, "policy option")
    return Settings(**options)
