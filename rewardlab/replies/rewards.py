"""Rewards for whole replies. Any of them works with any estimator.

s is a sentiment, c the user's last words, y the reply, and û the user model's answer to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rewardlab.data import Floats, chunks
from rewardlab.data.multiwoz.evaluator import sentence_bleu
from rewardlab.data.scorers import ScorerLike, as_scorer
from rewardlab.errors import InputError, listing
from rewardlab.files.reading import PathLike
from rewardlab.policy.decoding import Policy, Sampling, reply_to
from rewardlab.progress import progress_bar
from rewardlab.replies.chats import Prompts, context_of, reference
from rewardlab.replies.convolution import TextClassifier
from rewardlab.reward.classifier import load_classifier
from rewardlab.reward.neural.encoders import position_limit
from rewardlab.runs.devices import uses_bf16

_BATCH = 32
SequenceReward = Callable[[Prompts, Sequence[str]], Floats]  # a number for each prompt's reply


class Sentiment(Protocol):
    def __call__(self, texts: Sequence[str]) -> Floats:
        """From 0, negative, to 1, positive."""

    def embeddings(self, texts: Sequence[str]) -> list[Tensor]:
        """Each text's word vectors, (tokens, width)."""


class PretrainedSentiment:
    """The chance of the positive class, plus half that of a neutral one. Each text is scored once."""

    def __init__(self, name: PathLike, *, positive: str = "") -> None:
        if not str(name).strip():
            raise InputError("No sentiment classifier is named. Give a Hugging Face model's name or folder.")
        self.name = str(name)
        self._known = dict[str, float]()
        self._tokenizer, self._model, classes = load_classifier(name, "sentiment classifier")
        good = [one for one in classes if (one == positive if positive else one.lower().startswith("pos"))]
        if len(good) != 1 or len(classes) < 2:
            raise InputError(
                f"The labels of {name} do not say which is positive: {listing(classes, 30)}. "
                "Name one of two or more with positive."
            )
        self._worth = torch.tensor([1.0 if c in good else 0.5 * c.lower().startswith("neu") for c in classes])

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Floats:
        new = sorted(set(texts) - self._known.keys(), key=lambda t: (len(t), t))
        config = self._model.config
        device = self._model.device
        size = 1 if None in (config.pad_token_id, self._tokenizer.pad_token_id) else _BATCH
        options = {"truncation": True, "max_length": (position_limit(config.to_dict()) or 512) // 4 * 4}
        options |= {"padding": True, "pad_to_multiple_of": 4} if size > 1 else {}
        for batch in progress_bar(chunks(new, size), "Sentiment", unit="batch"):
            inputs = self._tokenizer([text or "." for text in batch], return_tensors="pt", **options)
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16("auto", device)):
                logits = self._model(**inputs.to(device)).logits
            sentiments = logits.float().softmax(-1).cpu() @ self._worth
            self._known.update(zip(batch, sentiments.tolist(), strict=True))
        return np.array([self._known[text] for text in texts])

    def embeddings(self, texts: Sequence[str]) -> list[Tensor]:
        table = self._model.get_input_embeddings().weight.detach().cpu()
        return [table[ids] for ids in self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]]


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
