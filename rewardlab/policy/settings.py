"""Everything that decides how a dialogue policy is trained."""

from typing import Any

from rewardlab.policy.storage import LATENT
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.runs import settings
from rewardlab.runs.settings import Count, Dropout, Natural, Positive, Seed, Several, Share, Weight


@settings.settings_class
class StartSettings:
    """The policy, and its training by likelihood, from which every method goes on."""

    policy: str = SCRATCH
    width: Several = 150
    dropout: Dropout = 0.3
    history: Count = 1
    max_tokens: Count = 60
    epochs: Count = 12
    batch_size: Count = 32
    learning_rate: Positive | None = None
    seed: Seed = 0

    @property
    def rate(self) -> float:
        return self.learning_rate or (2e-3 if self.policy in (SCRATCH, LATENT) else 1e-4)

    @property
    def of_start(self) -> dict[str, Any]:
        """All that the start depends on, so that other options can change without training it again."""
        return {name: getattr(self, name) for name in settings.names_of(StartSettings)}


@settings.settings_class
class Settings(StartSettings):
    """`docs/policies.md` explains each one."""

    # Rollouts to learn a reward from.
    folds: Several = 3
    fold_epochs: Count | None = None

    # Going on from there with a learned reward.
    tuning_epochs: Count = 2
    gamma: Share = 0.0
    likelihood_weight: Weight = 5.0
    gumbel_weight: Weight = 1.0
    reinforce_weight: Weight = 1.0
    samples: Several = 4

    # Offline REINFORCE.
    episodes: Count = 1600
    episode_rate: Positive = 0.01
    episode_gamma: Share = 0.99
    word_temperature: Positive = 0.1
    replays: Count = 1
    episodes_per_supervised_batch: Natural | None = None
    episodes_per_validation: Count = 200


def make_settings(**options: Any) -> Settings:
    return settings.checked(Settings, options, "policy option")
