"""Going on from a likelihood model with any sequence reward and any estimator, and the settings of that."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.policy.decoding import Policy, Sampling, generate
from rewardlab.policy.likelihood import Examples, force, mean_length
from rewardlab.policy.settings import StartSettings
from rewardlab.policy.storage import copy_of
from rewardlab.replies import estimators
from rewardlab.replies.chats import Prompts, system_examples
from rewardlab.replies.convolution import TextClassifier
from rewardlab.replies.estimators import Losses, follow
from rewardlab.replies.rewards import Sentiment, SequenceReward, heard
from rewardlab.runs.loop import Measures, Plan, adam
from rewardlab.runs.settings import Count, Dropout, Natural, Positive, Share, Weight, checked, settings_class

_COLDEST = 0.2
# Each with its λ, the weight of the reward against likelihood, unless `rl_weight` gives another.
ESTIMATORS = {
    "baseline": 1.0,
    "self-critical": 1.0,
    "hybrid": 0.5,
    "multitask": 0.5,
    "adaptive": 0.5,
    "curiosity": 0.5,
    "monte-carlo": 1.0,
    "spread": 1.0,
}
_HELPERS_RATE = 2e-3
_REAL_AND_FAKE = 2  # batches of each in a step of the discriminator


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
    curiosity_rounds: Natural = 1
    completions: Count = 16
    lag: Share = 0.8
    row_budget: Count = 2048
    discriminator_warm_up: Natural = 200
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


def tuning_plan(
    policy: Policy,
    prompts: Prompts,
    reward: SequenceReward,
    estimator: str,
    settings: Settings,
    *,
    measure: Callable[[int], Measures],
    merit: Callable[[Measures], float],
    sentiment: Sentiment | None = None,
    discriminator: TextClassifier | None = None,
) -> Plan[Policy]:
    """A `discriminator`, which `reward` consults, is warmed up and then updated in turn with the policy."""
    examples = system_examples(prompts, settings.history)
    length = mean_length(policy, examples)
    helpers = _helpers(policy, examples, estimator)
    weight = ESTIMATORS[estimator] if settings.rl_weight is None else settings.rl_weight
    warm_up = settings.discriminator_warm_up if discriminator else 0
    cycle = 1 + settings.discriminator_steps if discriminator else 1  # steps for each update of the policy
    if discriminator:
        helpers["discriminator"] = discriminator

    def policy_loss(update: int) -> Tensor:
        rows = examples.batch(update, settings.batch_size, settings.seed + 1)
        round = update // settings.steps_per_round
        chosen = [prompts[i] for i in rows]
        weights = torch.full([len(rows)], float(weight), device=policy.device)
        forced = force(policy.train(), examples, rows) if weight < 1 or estimator == "multitask" else None
        likelihood = -forced.log_probs.sum(1) / length if forced else torch.zeros_like(weights)
        if forced and sentiment and estimator == "multitask":
            logits = helpers["sentiment"](forced.state.summary).squeeze(-1)
            targets = logits.new_tensor(sentiment(heard(chosen)))
            error = functional.binary_cross_entropy_with_logits(logits, targets)
            return estimators.mixed(error, likelihood, weights)
        if sentiment and estimator == "adaptive":
            weights = weights.maximum(weights.new_tensor(sentiment([examples.replies[i] for i in rows])))

        contexts = [examples.contexts[i] for i in rows]
        drawn = estimators.sample(policy, chosen, contexts, reward, settings.sampling(round))
        if estimator != "curiosity":
            losses = _estimate(drawn, estimator, helpers, settings)
            return estimators.mixed(losses.replies / length, likelihood, weights) + losses.helpers
        relative, curiosity = _curiosity(drawn, helpers, settings)
        if round < min(settings.curiosity_rounds, settings.rounds - 1):
            return curiosity
        losses = estimators.with_baseline(drawn, helpers["baseline"], relative)
        total = estimators.mixed(losses.replies / length, likelihood, weights) + losses.helpers
        return settings.auxiliary_weight * total + curiosity

    def loss(step: int, rng: Random) -> Tensor:
        update, place = divmod(step - warm_up, cycle)
        if discriminator and (step < warm_up or place):
            rows = rng.sample(range(len(prompts)), min(_REAL_AND_FAKE * settings.batch_size, len(prompts)))
            sampling = settings.sampling(max(update, 0) // settings.steps_per_round)
            return discriminator_loss(discriminator, policy, prompts, examples, rows, sampling)
        return policy_loss(update)

    learners = [helper for name, helper in helpers.items() if name != "lagged"]
    groups = [{"params": list(module.parameters())} for module in (policy, *learners)]
    optimizer = adam([groups[0] | {"lr": settings.rate / 2}, *groups[1:]], _HELPERS_RATE)
    return Plan(
        policy=policy,
        helpers=helpers,
        optimizer=optimizer,
        steps=warm_up + cycle * settings.rounds * settings.steps_per_round,
        loss=loss,
        every=cycle * settings.steps_per_round,
        measure=lambda step: {"updates": max(step - warm_up, 0) // cycle, **measure(step)},
        merit=merit,
        patience=None if discriminator else settings.patience,
        decay=1 if discriminator else 0.5,
    )


def discriminator_loss(
    discriminator: TextClassifier,
    policy: Policy,
    prompts: Prompts,
    real: Examples,
    rows: Sequence[int],
    sampling: Sampling,
) -> Tensor:
    """Real replies against fresh samples. Both are in the policy's tokens, or spelling would tell them."""
    vocabulary = policy.eval().vocabulary
    with torch.no_grad():
        fake = generate(policy, policy.begin([real.contexts[i] for i in rows]), sampling)
    banned = set(vocabulary.banned)
    spelled = vocabulary.ids([real.replies[i] for i in rows])
    known = [[token for token in ids if token not in banned][: sampling.max_tokens] for ids in spelled]
    replies = [*vocabulary.texts(known), *vocabulary.decode(fake)]
    targets = [1.0] * len(rows) + [0.0] * len(rows)
    return discriminator.loss(targets, heard([prompts[i] for i in rows]) * 2, replies)


def _curiosity(drawn: estimators.Sample, helpers: nn.ModuleDict, settings: Settings) -> tuple[Tensor, Tensor]:
    """Each token's bonus, and the loss of the forward and inverse models."""
    bonus, inverse = helpers["curiosity"](drawn)
    mean = bonus[drawn.replies.mask].mean()
    # The bonus shrinks as its model learns, and would take the reward with it.
    relative = (bonus / mean.clamp_min(1e-12)).detach()
    return relative, torch.lerp(inverse, mean, settings.curiosity_weight)


def _estimate(drawn: estimators.Sample, estimator: str, helpers: nn.ModuleDict, settings: Settings) -> Losses:
    if estimator == "self-critical":
        return estimators.self_critical(drawn)
    if estimator == "spread":
        return estimators.spread(drawn)
    if isinstance(lagged := getattr(helpers, "lagged", None), Policy):
        follow(lagged, drawn.policy, settings.lag)
        return estimators.monte_carlo(drawn, lagged, settings.completions, settings.row_budget)
    return estimators.with_baseline(drawn, helpers["baseline"])


def _helpers(policy: Policy, examples: Examples, estimator: str) -> nn.ModuleDict:
    with torch.no_grad():
        shown = force(policy.eval(), examples, [0])
    width = shown.step.hidden.shape[-1]
    helpers = nn.ModuleDict()
    if estimator in ("baseline", "hybrid", "adaptive", "curiosity"):
        helpers["baseline"] = nn.Linear(width, 1)
    if estimator == "curiosity":
        helpers["curiosity"] = estimators.Curiosity(width, shown.step.logits.shape[-1])
    if estimator == "multitask":
        helpers["sentiment"] = nn.Linear(shown.state.summary.shape[-1], 1)
    if estimator == "monte-carlo":
        helpers["lagged"] = copy_of(policy).requires_grad_(False)
    return helpers.to(policy.device)
