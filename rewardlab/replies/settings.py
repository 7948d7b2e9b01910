"""Everything that decides how a policy is trained on rewards for whole replies."""

import math
from dataclasses import dataclass
from typing import Any

from rewardlab.core.settings import Ranges, check_fields, check_names
from rewardlab.policy.decoding import Sampling
from rewardlab.reward.neural.settings import SCRATCH

_COLDEST = 0.2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`docs/replies.md` explains each one."""

    # The policy and the user model, and their training by likelihood.
    policy: str = SCRATCH
    width: int = 150
    dropout: float = 0.1
    vocabulary: int = 3000
    history: int = 2
    max_tokens: int = 24
    epochs: int = 2
    batch_size: int = 32
    learning_rate: float | None = None
    seed: int = 0

    # Going on with a reward.
    rounds: int = 8
    steps_per_round: int = 30
    rl_weight: float | None = None
    temperature: float = 0.6
    cooling: float = 0.0
    top_k: int | None = 40
    patience: int = 3
    keep_diversity: float = 0.8
    auxiliary_weight: float = 0.5
    curiosity_weight: float = 0.5
    curiosity_rounds: int = 1
    completions: int = 16
    lag: float = 0.8
    row_budget: int = 2048
    discriminator_warm_up: int = 200
    discriminator_steps: int = 1

    # Judging.
    test_temperature: float = 0.5
    test_prompts: int = 2000
    valid_prompts: int = 500

    def __post_init__(self) -> None:
        check_fields(self, _RANGES)

    @property
    def rate(self) -> float:
        """For likelihood. Going on with a reward takes half of it."""
        return self.learning_rate or (2e-3 if self.policy == SCRATCH else 1e-4)

    def sampling(self, round: int) -> Sampling:
        cooled = max(self.temperature - self.cooling * round, min(_COLDEST, self.temperature))
        return Sampling(cooled, self.top_k, self.max_tokens)

    @property
    def test_sampling(self) -> Sampling:
        return Sampling(self.test_temperature, self.top_k, self.max_tokens)


_COUNTS = (
    "vocabulary history max_tokens epochs batch_size rounds steps_per_round top_k patience completions "
    "row_budget discriminator_steps test_prompts valid_prompts"
)
_RANGES: Ranges = {
    **dict.fromkeys(_COUNTS.split(), (1, math.inf)),
    **dict.fromkeys(("rl_weight", "keep_diversity", "curiosity_weight", "lag"), (0, 1)),
    **dict.fromkeys(("cooling", "auxiliary_weight", "curiosity_rounds", "test_temperature"), (0, math.inf)),
    "discriminator_warm_up": (0, math.inf),
    "width": (2, math.inf),
    "dropout": (0, 0.9),
    "learning_rate": (1e-12, math.inf),
    "temperature": (0.001, math.inf),
    "seed": (0, 2**32 - 1),
}


def make_settings(**options: Any) -> Settings:
    check_names(options, Settings, "option")
    return Settings(**options)
