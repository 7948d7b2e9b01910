"""The value of every prefix of a reply, from sampled completions (SeqGAN; Yu et al., 2017)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rewardlab.data.lists import Floats
from rewardlab.policy.decoding import Policy, Replies, Sampling, State, draw, sampling_logits, up_to_end

Score = Callable[[Sequence[int], Sequence[str]], Floats]  # of texts, each a reply to the context of this row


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
        drawn = draw(sampling_logits(logits[rows], vocabulary, sampling, position)[:, 0])
        ids[running, position] = drawn
        rows, running, drawn = (part[drawn != vocabulary.end] for part in (rows, running, drawn))
        if not len(running) and position >= lengths.max():
            break
        state = policy.select(state, torch.cat([positions, rows]))
        last = torch.cat([forced[:, position], drawn])
    return up_to_end(ids, vocabulary)
