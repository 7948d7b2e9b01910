"""The parts of an experiment on whole replies, each trained when it is first needed, and stored."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from rewardlab.data.scorers import ScorerLike, name_of
from rewardlab.errors import InputError, unknown
from rewardlab.policy.decoding import Policy, reply_to
from rewardlab.policy.likelihood import Examples, start_plan
from rewardlab.policy.storage import POLICIES, copy_of
from rewardlab.policy.tasks import commonest_share, distinct_ngrams
from rewardlab.replies import rewards
from rewardlab.replies.chats import Chats, Prompts, context_of, reference, system_examples, user_examples
from rewardlab.replies.convolution import TextClassifier, fit_classifier, new_classifier
from rewardlab.replies.rewards import PretrainedSentiment, Sentiment, SequenceReward, UserModel
from rewardlab.replies.tuning import ESTIMATORS, Settings, tuning_plan
from rewardlab.runs.devices import own_random_state
from rewardlab.runs.loop import Measures, Plan, TrainedPolicy, train

REWARDS = "current look-ahead forecast improvement agreement bleu discriminator learned".split()
Choice = str | Mapping[str, float]  # a reward's name, or weights for several

_MAX_FORECASTS = 16_000  # next turns that the classifier labels, for the forecaster to learn from


@dataclass(frozen=True, repr=False)
class Study:
    """`classifier` pays the rewards. Another judges: `judge`, or else one trained on the corpus's emotions.

    The user model, the forecaster and that judge do not depend on the seed.
    """

    chats: Chats
    settings: Settings
    classifier: PretrainedSentiment
    out: Path
    judge: PretrainedSentiment | None = None
    learned: ScorerLike | None = None

    def __post_init__(self) -> None:
        for part in (self.chats.train, self.chats.valid):
            user_examples(part, 1)
        if self.judge.name == self.classifier.name if self.judge else not self.chats.valences:
            raise InputError(
                "The classifier that pays the reward cannot also judge it, and only DailyDialog has emotion "
                "labels to train another on. Name a second sentiment classifier as judge."
            )

    def check(self, reward: Choice, estimator: str) -> dict[str, float]:
        """The weight of each reward."""
        weights = {reward: 1.0} if isinstance(reward, str) else dict(reward)
        for name, weight in (weights or {"": 0}).items():
            if name not in REWARDS:
                raise unknown("reward", name, REWARDS)
            if not isinstance(weight, int | float):
                raise InputError(f"The weight of the reward {name!r} must be a number, not {weight!r}.")
        if "learned" in weights and self.learned is None:
            raise InputError("The reward 'learned' needs a reward model. Give its run as reward_model.")
        if estimator not in ESTIMATORS:
            raise unknown("estimator", estimator, ESTIMATORS)
        return weights

    @cached_property
    def likelihood(self) -> TrainedPolicy[Policy]:
        seed = self.settings.seed
        return self._by_likelihood(f"policies/likelihood-seed{seed}", system_examples, seed)

    @cached_property
    def user(self) -> UserModel:
        trained = self._by_likelihood("user", user_examples, 0)
        return UserModel(trained.policy, self.settings.history, self.settings.max_tokens)

    @cached_property
    def forecaster(self) -> TextClassifier:
        """Predicts from a context and a reply what the classifier will make of the user's next turn."""
        prompts = [prompt for prompt in self.chats.train if prompt.closing.strip()][:_MAX_FORECASTS]
        targets = partial(self.classifier, [prompt.closing for prompt in prompts])
        fields = rewards.heard(prompts), list(map(reference, prompts))
        out = self.out / "forecaster"
        return fit_classifier(targets, *fields, title="Forecaster", settings=self._given, out=out)

    @cached_property
    def sentiment_judge(self) -> Sentiment:
        if self.judge:
            return self.judge
        texts, valences = zip(*self.chats.valences.items(), strict=True)
        given = {"chats": self.chats.fingerprint}
        return fit_classifier(lambda: valences, texts, title="Judge", settings=given, out=self.out / "judge")

    def reward(self, choice: Choice, discriminator: TextClassifier | None = None) -> SequenceReward:
        makers: dict[str, Any] = {
            "current": lambda: rewards.current(self.classifier),
            "look-ahead": lambda: rewards.look_ahead(self.classifier, self.user),
            "forecast": lambda: rewards.classified(self.forecaster),
            "improvement": lambda: rewards.improvement(self.classifier, self.user),
            "agreement": lambda: rewards.agreement(self.classifier),
            "bleu": lambda: rewards.bleu,
            "discriminator": lambda: discriminator and rewards.classified(discriminator),
            "learned": lambda: self.learned and rewards.turn_reward(self.learned),
        }
        parts = [(weight, makers[name]()) for name, weight in self.check(choice, "hybrid").items()]
        if not all(part for _, part in parts):
            raise InputError(
                "A discriminator exists only while it is trained against. Choose another reward."
            )
        return rewards.weighted_sum(*parts)

    def tune(self, reward: Choice, estimator: str) -> TrainedPolicy[Policy]:
        """Of the rounds that stay varied enough, it keeps the one with the best validation reward.

        A discriminator's reward changes as it learns, so against one it keeps the last of them.
        """
        weights = self.check(reward, estimator)
        settings = self.settings
        chats = self.chats
        start = self.likelihood.policy
        valid = chats.valid[: settings.valid_prompts]
        fewest = settings.keep_diversity * distinct_ngrams(self.replies(start, valid), 2)
        rising = "updates" if "discriminator" in weights else "reward"

        def plan() -> Plan[Policy]:
            policy = copy_of(start)
            discriminator = None
            if "discriminator" in weights:
                discriminator = new_classifier([*rewards.heard(chats.train), *map(reference, chats.train)], 2)
            paid = self.reward(weights, discriminator)

            def measure(step: int) -> Measures:
                said = self.replies(policy, valid)
                diversity: Measures = {"distinct_bigrams": distinct_ngrams(said, 2)}
                diversity |= {"commonest_reply": commonest_share(said)}
                return {"reward": float(paid(valid, said).mean()), **diversity}

            return tuning_plan(
                policy,
                chats.train,
                paid,
                estimator,
                settings,
                measure=measure,
                merit=lambda seen: seen[rising] if seen["distinct_bigrams"] >= fewest else -torch.inf,
                sentiment=self.classifier,
                discriminator=discriminator,
            )

        learned = {"learned": name_of(self.learned)} if "learned" in weights else {}
        name = method_name(weights, estimator)
        given = asdict(settings) | self._given | {"rewards": weights} | learned
        folder = self.out / "policies" / f"{name.replace(', ', '-').replace(' ', '')}-seed{settings.seed}"
        return train(plan, title=name, settings=given, out=folder, store=POLICIES)

    def replies(self, policy: Policy, prompts: Prompts) -> list[str]:
        """Sampled at the test temperature, with the same luck for every policy."""
        contexts = [context_of(prompt, self.settings.history) for prompt in prompts]
        with own_random_state():
            torch.manual_seed(self.settings.seed)
            return reply_to(policy, contexts, self.settings.test_sampling)

    @property
    def _given(self) -> dict[str, str]:
        return {"chats": self.chats.fingerprint, "classifier": self.classifier.name}

    def _by_likelihood(
        self, name: str, examples_of: Callable[[Prompts, int], Examples], seed: int
    ) -> TrainedPolicy[Policy]:
        seeded = replace(self.settings, seed=seed)
        chats = self.chats

        def plan() -> Plan[Policy]:
            examples, valid = (examples_of(part, seeded.history) for part in (chats.train, chats.valid))
            return start_plan(examples, valid, seeded, seeded.vocabulary)

        given = seeded.of_start | {"vocabulary": seeded.vocabulary, "chats": chats.fingerprint}
        del given["max_tokens"]  # this start generates nothing
        return train(plan, title=Path(name).name, settings=given, out=self.out / name, store=POLICIES)


def method_name(reward: Choice, estimator: str) -> str:
    weights = {reward: 1.0} if isinstance(reward, str) else reward
    terms = (name if weight == 1 else f"{weight:g} {name}" for name, weight in weights.items())
    return f"{' + '.join(terms)}, {estimator}"
