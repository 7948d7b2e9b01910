"""Rewards for whole replies. Any of them works with any estimator.

With s a sentiment, c the user's last words, y the reply and û the user model's answer to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rewardlab.data.lists import Floats
from rewardlab.data.multiwoz.text import sentence_bleu
from rewardlab.data.scorers import ScorerLike, as_scorer
from rewardlab.policy.decoding import Policy, Sampling, reply_to
from rewardlab.replies.chats import Prompts, context_of, reference
from rewardlab.replies.convolution import TextClassifier
from rewardlab.replies.sentiment import Sentiment

SequenceReward = Callable[[Prompts, Sequence[str]], Floats]
"""A number for each prompt's reply."""


@dataclass(frozen=True)
class UserModel:
    """Answers a reply with the user's likeliest next turn."""

    policy: Policy
    history: int
    max_tokens: int

    def __call__(self, prompts: Prompts, replies: Sequence[str]) -> list[str]:
        pairs = zip(prompts, replies, strict=True)
        contexts = [context_of(prompt, self.history, reply) for prompt, reply in pairs]
        return reply_to(self.policy, contexts, Sampling(max_tokens=self.max_tokens))


def heard(prompts: Prompts) -> list[str]:
    return [prompt.turns[-1].user for prompt in prompts]


def current(sentiment: Sentiment) -> SequenceReward:
    """s(y)"""
    return lambda prompts, replies: sentiment(replies)


def look_ahead(sentiment: Sentiment, user: UserModel) -> SequenceReward:
    """s(û)"""
    return lambda prompts, replies: sentiment(user(prompts, replies))


def improvement(sentiment: Sentiment, user: UserModel) -> SequenceReward:
    """s(û) − s(c)"""
    return lambda prompts, replies: sentiment(user(prompts, replies)) - sentiment(heard(prompts))


def agreement(sentiment: Sentiment) -> SequenceReward:
    """−(s(c) − s(y))²"""
    return lambda prompts, replies: -((sentiment(heard(prompts)) - sentiment(replies)) ** 2)


def classified(classifier: TextClassifier) -> SequenceReward:
    """A classifier of c and y: the forecast of the next turn's sentiment, or a discriminator's "real"."""
    return lambda prompts, replies: classifier(heard(prompts), replies)


def bleu(prompts: Prompts, replies: Sequence[str]) -> Floats:
    """Smoothed sentence BLEU against the reference, from 0 to 1."""
    return np.array(list(map(sentence_bleu, replies, map(reference, prompts)))) / 100


def turn_reward(scorer: ScorerLike) -> SequenceReward:
    """What a learned turn reward pays for the reply, in the reference's place."""

    def reward(prompts: Prompts, replies: Sequence[str]) -> Floats:
        pairs = zip(prompts, replies, strict=True)
        said = [prompt.until(-1).with_turn(-1, response=reply) for prompt, reply in pairs]
        return np.array([rewards[-1] for rewards in as_scorer(scorer).rewards(said)])

    return reward


def weighted_sum(*parts: tuple[float, SequenceReward]) -> SequenceReward:
    return lambda prompts, replies: np.sum([weight * part(prompts, replies) for weight, part in parts], 0)
