"""Everything that decides how a policy is trained on rewards for whole replies."""

from typing import Any

from rewardlab.policy.decoding import Sampling
from rewardlab.policy.settings import StartSettings
from rewardlab.runs.settings import (
    Count,
    CountOrZero,
    Dropout,
    Positive,
    Share,
    Weight,
    checked,
    settings_class,
)

_COLDEST = 0.2


@settings_class
class Settings(StartSettings):
    """`docs/replies.md` explains each one."""

    # The policy and the user model, and their training by likelihood.
    dropout: Dropout = 0.1
    vocabulary: Count = 3000
    history: Count = 2
    max_tokens: Count = 24
    epochs: Count = 2

    # Going on with a reward.
    rounds: Count = 8
    steps_per_round: Count = 30
    rl_weight: Share | None = None
    temperature: Positive = 0.6
    cooling: Weight = 0.0
    top_k: Count | None = 40
    patience: Count = 3
    keep_diversity: Share = 0.8
    auxiliary_weight: Weight = 0.5
    curiosity_weight: Share = 0.5
    curiosity_rounds: CountOrZero = 1
    completions: Count = 16
    lag: Share = 0.8
    row_budget: Count = 2048
    discriminator_warm_up: CountOrZero = 200
    discriminator_steps: Count = 1

    # Judging.
    test_temperature: Weight = 0.5
    test_prompts: Count = 2000
    valid_prompts: Count = 500

    def sampling(self, round: int) -> Sampling:
        cooled = max(self.temperature - self.cooling * round, min(_COLDEST, self.temperature))
        return Sampling(cooled, self.top_k, self.max_tokens)

    @property
    def test_sampling(self) -> Sampling:
        return Sampling(self.test_temperature, self.top_k, self.max_tokens)


def make_settings(**options: Any) -> Settings:
    return checked(Settings, options)
