"""From sampled replies and their rewards to a loss.

Each gives every reply's REINFORCE loss, summed over its tokens, and the loss of its own helpers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.data.lists import Floats
from rewardlab.policy.decoding import (
    Context,
    Policy,
    Replies,
    Sampling,
    State,
    generate,
    sampling_logits,
    token_log_probs,
)
from rewardlab.replies.chats import Prompts
from rewardlab.replies.monte_carlo import prefix_values, spread_values
from rewardlab.replies.rewards import SequenceReward

_FEATURES = 32  # of the curiosity models' φ


class Losses(NamedTuple):
    replies: Tensor
    helpers: Tensor | float = 0.0


@dataclass(frozen=True)
class Sample:
    """A reply to each prompt. `hidden` has the decoder before each token, and after the last."""

    policy: Policy
    prompts: Prompts
    contexts: Sequence[Context]
    reward: SequenceReward
    sampling: Sampling
    state: State
    replies: Replies
    log_probs: Tensor
    hidden: Tensor

    @cached_property
    def rewards(self) -> Tensor:
        return self.rewards_of(self.replies)

    def rewards_of(self, replies: Replies) -> Tensor:
        return self.log_probs.new_tensor(self.reward(self.prompts, self.policy.vocabulary.decode(replies)))

    def losses(self, advantages: Tensor) -> Tensor:
        return -(advantages.detach() * self.log_probs).sum(1)


def sample(
    policy: Policy, prompts: Prompts, contexts: Sequence[Context], reward: SequenceReward, sampling: Sampling
) -> Sample:
    state = policy.eval().begin(contexts)
    replies = generate(policy, state, sampling)
    step = policy.advance(state, functional.pad(replies.ids, (1, 0), value=policy.vocabulary.start))
    log_probs = token_log_probs(sampling_logits(step.logits[:, :-1], policy.vocabulary, sampling), replies)
    hidden = step.hidden.detach()
    return Sample(policy, prompts, contexts, reward, sampling, state, replies, log_probs, hidden)


def with_baseline(drawn: Sample, baseline: nn.Module, bonus: Tensor | float = 1.0) -> Losses:
    """Against a linear function of the decoder's state, fitted by squared error."""
    errors = drawn.rewards.unsqueeze(1) * bonus - baseline(drawn.hidden[:, :-1]).squeeze(-1)
    return Losses(drawn.losses(errors), errors[drawn.replies.mask].square().mean())


def self_critical(drawn: Sample) -> Losses:
    """Against the reward of the greedy reply (Rennie et al., 2017)."""
    greedy = generate(drawn.policy, drawn.state, Sampling(max_tokens=drawn.sampling.max_tokens))
    return Losses(drawn.losses((drawn.rewards - drawn.rewards_of(greedy)).unsqueeze(1)))


def token_values(drawn: Sample, completer: Policy, completions: int, row_budget: int) -> Tensor:
    with torch.no_grad():
        state = completer.eval().begin(drawn.contexts)

    def score(rows: Sequence[int], texts: Sequence[str]) -> Floats:
        return drawn.reward([drawn.prompts[row] for row in rows], texts)

    return prefix_values(completer, state, drawn.replies, score, drawn.sampling, completions, row_budget)


def monte_carlo(drawn: Sample, lagged: Policy, completions: int, row_budget: int) -> Losses:
    """Each token's value Qₜ, against the value before it, which does not depend on that token."""
    return Losses(drawn.losses(token_values(drawn, lagged, completions, row_budget).diff()))


def spread(drawn: Sample) -> Losses:
    """The cheap variant: even shares of the reward, less the mean of the other replies'."""
    others = (drawn.rewards.sum() - drawn.rewards) / max(len(drawn.rewards) - 1, 1)
    return Losses(drawn.losses(spread_values(drawn.rewards - others, drawn.replies.mask)))


class Curiosity(nn.Module):
    """How surprising the decoder's next state is (Pathak et al., 2017)."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(width, _FEATURES), nn.Tanh())
        self.tokens = nn.Embedding(vocabulary, _FEATURES)
        self.ahead = nn.Linear(2 * _FEATURES, _FEATURES)
        self.inverse = nn.Linear(2 * _FEATURES, vocabulary)

    def forward(self, drawn: Sample) -> tuple[Tensor, Tensor]:
        """Each token's bonus ½‖f(φₜ, aₜ) − φₜ₊₁‖², and the inverse model's loss."""
        (ids, mask) = drawn.replies
        features = self.features(drawn.hidden)
        before = features[:, :-1]
        after = features[:, 1:]
        bonus = (self.ahead(torch.cat([before, self.tokens(ids)], -1)) - after).square().sum(-1) / 2
        guessed = self.inverse(torch.cat([before, after], -1)[mask])
        return bonus * mask, functional.cross_entropy(guessed, ids[mask])


def mixed(reinforce: Tensor, likelihood: Tensor, weights: Tensor | float) -> Tensor:
    """λ·RL + (1 − λ)·MLE, with one λ or one for each reply."""
    return (weights * reinforce + (1 - weights) * likelihood).mean()
