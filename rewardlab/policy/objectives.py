"""The objectives, as pure functions. `log_probs` are (replies, tokens), and 0 past a reply's end."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rewardlab.data import Floats, discounted_returns
from rewardlab.data.returns import leave_one_out, positive_returns


def weighted_likelihood(log_probs: Tensor, weights: Tensor, tokens: float) -> Tensor:
    """Σᵢ Gᵢ·NLLᵢ / tokens, with a weight for each reply."""
    return -(weights * log_probs.sum(1)).sum() / tokens


def reinforce(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """−Σ A·log π, with an advantage for each token or, as (replies, 1), for each reply."""
    return -(advantages.detach() * log_probs).sum()


def leave_one_out_advantages(rewards: Sequence[Floats], gamma: float) -> Floats:
    """For several samples of one dialogue: each turn's return less the mean of the others', flattened."""
    return np.concatenate(leave_one_out([discounted_returns(group, gamma) for group in rewards]))


def token_returns(rewards: Floats, mask: Tensor, gamma: float) -> Tensor:
    """One episode's turn rewards, each paid at its reply's last token and discounted back over all tokens."""
    paid = np.zeros(int(mask.sum()))
    paid[mask.sum(1).cumsum(0).cpu().numpy() - 1] = rewards
    returns = torch.tensor(discounted_returns(paid, gamma), dtype=torch.float32, device=mask.device)
    return torch.zeros(mask.shape, device=mask.device).masked_scatter(mask, returns)


def straight_through(logits: Tensor) -> Tensor:
    """A one-hot sample, with the gradient of its Gumbel-softmax relaxation at temperature 1."""
    return functional.gumbel_softmax(logits, hard=True)


def kl_divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) for each row, from log-probabilities of shape (rows, variables, values)."""
    return (first.exp() * (first - second)).sum((1, 2))


def likelihood_weights(returns: Floats) -> Floats:
    """Returns as positive weights with a mean of 1."""
    returns = positive_returns(returns)
    return returns / returns.mean() if returns.any() else np.ones_like(returns)
