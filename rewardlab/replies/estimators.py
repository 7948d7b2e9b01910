"""From sampled replies and their rewards to a loss.

Each estimator gives every reply's REINFORCE loss, summed over its tokens, and the loss of its own helpers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.data import Floats
from rewardlab.policy import decoding
from rewardlab.policy.decoding import Context, Policy, Replies, Sampling, State
from rewardlab.replies.chats import Prompts
from rewardlab.replies.rewards import SequenceReward

_FEATURES = 32  # of the curiosity models' φ
Score = Callable[[Sequence[int], Sequence[str]], Floats]  # of texts, each a reply to the context of this row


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
    replies = decoding.generate(policy, state, sampling)
    step = policy.advance(state, functional.pad(replies.ids, (1, 0), value=policy.vocabulary.start))
    logits = decoding.sampling_logits(step.logits[:, :-1], policy.vocabulary, sampling)
    log_probs = decoding.token_log_probs(logits, replies)
    hidden = step.hidden.detach()
    return Sample(policy, prompts, contexts, reward, sampling, state, replies, log_probs, hidden)


def with_baseline(drawn: Sample, baseline: nn.Module, bonus: Tensor | float = 1.0) -> Losses:
    """Against a linear function of the decoder's state, fitted by squared error."""
    errors = drawn.rewards.unsqueeze(1) * bonus - baseline(drawn.hidden[:, :-1]).squeeze(-1)
    return Losses(drawn.losses(errors), errors[drawn.replies.mask].square().mean())


def self_critical(drawn: Sample) -> Losses:
    """Against the reward of the greedy reply (Rennie et al., 2017)."""
    greedy = decoding.generate(drawn.policy, drawn.state, Sampling(max_tokens=drawn.sampling.max_tokens))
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


@torch.no_grad()
def prefix_values(
    policy: Policy,
    state: State,
    replies: Replies,
    score: Score,
    sampling: Sampling,
    completions: int,
    row_budget: int,
) -> Tensor:
    """(replies, 1 + tokens): column 0 is the empty prefix, and column t + 1 the one that includes token t.

    A whole reply's value is its own score, and stays that past its end. At most `row_budget`
    completions are decoded at once.
    """
    size, width = replies.ids.shape
    owners, lengths = replies.mask.nonzero().repeat_interleave(completions, 0).unbind(1)
    keys = list(enumerate(policy.vocabulary.decode(replies)))
    for chunk in zip(owners.split(row_budget), lengths.split(row_budget), strict=True):
        texts = policy.vocabulary.decode(_complete(policy, state, replies, *chunk, sampling))
        keys += zip(chunk[0].tolist(), texts, strict=True)
    distinct = list(dict.fromkeys(keys))
    scores = dict(zip(distinct, score(*map(list, zip(*distinct, strict=True))).tolist(), strict=True))
    completed = torch.tensor([scores[key] for key in keys], device=policy.device)
    values = completed[:size].unsqueeze(1).repeat(1, width + 1)
    values[:, :-1][replies.mask] = completed[size:].view(-1, completions).mean(1)
    return values


def spread_values(rewards: Tensor, mask: Tensor) -> Tensor:
    """The cheap variant: each token gets an even share of its reply's reward."""
    return mask * (rewards / mask.sum(1)).unsqueeze(1)


@torch.no_grad()
def follow(lagged: Policy, policy: Policy, lag: float) -> None:
    """θ′ ← ρθ′ + (1 − ρ)θ, with the embeddings copied outright."""
    tables = {id(one.weight) for one in lagged.modules() if isinstance(one, nn.Embedding | nn.EmbeddingBag)}
    for behind, ahead in zip(lagged.parameters(), policy.parameters(), strict=True):
        behind.lerp_(ahead, 1.0 if id(behind) in tables else 1 - lag)


def _complete(
    policy: Policy, state: State, replies: Replies, owners: Tensor, lengths: Tensor, sampling: Sampling
) -> Replies:
    """Complete the first `lengths` tokens of these replies, all in one pass.

    The batch is the replies themselves, followed by the completions that are running. A completion
    branches off its reply's cache when the pass reaches its length, and leaves at its end token.
    """
    vocabulary = policy.vocabulary
    trunks, parents = owners.unique(return_inverse=True)
    padding = (0, sampling.max_tokens - replies.ids.shape[1])
    forced = nn.functional.pad(replies.ids[trunks], padding, value=vocabulary.end)
    ids = forced[parents]
    positions = torch.arange(len(trunks), device=policy.device)
    state = policy.select(state, trunks)
    last = torch.full_like(positions, vocabulary.start)
    running = positions[:0]
    for position in range(sampling.max_tokens):
        logits, _, state = policy.advance(state, last.unsqueeze(1))
        starting = (lengths == position).nonzero().squeeze(1)
        rows = torch.cat([torch.arange(len(positions), len(last), device=policy.device), parents[starting]])
        running = torch.cat([running, starting])
        drawn = decoding.draw(decoding.sampling_logits(logits[rows], vocabulary, sampling, position)[:, 0])
        ids[running, position] = drawn
        rows, running, drawn = (part[drawn != vocabulary.end] for part in (rows, running, drawn))
        if not len(running) and position >= lengths.max():
            break
        state = policy.select(state, torch.cat([positions, rows]))
        last = torch.cat([forced[:, position], drawn])
    return decoding.up_to_end(ids, vocabulary)
