"""The two estimators. Each gives a loss whose gradient is minus the direction to ascend."""

import torch
from torch import Tensor

from rewardlab.managers.experience import Episodes
from rewardlab.managers.network import Manager
from rewardlab.policy.objectives import reinforce


def enac_loss(manager: Manager, episodes: Episodes, gamma: float, ridge: float) -> Tensor:
    """The episodic natural actor-critic (Peters and Schaal, 2008; Su et al., 2017).

    The natural gradient w solves [Ψ 1]·[w; J] ≈ R, where an episode's ψ is Σₜ ∇log π. With Ψ and R
    centred, w = Ψᵀα for α = (ΨΨᵀ + ridge·I)⁻¹R, which is the gradient of Σ α·log π.

    From each ∇log π we take its mean under μ. On-policy that is 0. Off-policy it is not, and would
    credit an action for the states in which μ favours it.
    """
    present = episodes.present
    log_probs, inputs, outputs = manager.trace(episodes.beliefs[present], episodes.masks[present])
    taken = episodes.taken(log_probs)
    returns = weighted_returns(taken.detach(), episodes, gamma).double()
    taken = taken - episodes.expected(log_probs)

    # A layer's share of ψ is Σₜ (the gradient at its output) × (its input, and 1 for the bias).
    def by_episode(rows: Tensor) -> Tensor:
        return rows.new_zeros(*present.shape, rows.shape[1]).index_put_((present,), rows.detach())

    gram = torch.zeros(len(present), len(present), dtype=torch.float64)
    deltas = torch.autograd.grad(taken.sum(), outputs, retain_graph=True)
    for given, delta in zip(inputs, deltas, strict=True):
        psi = (by_episode(delta).mT @ by_episode(torch.nn.functional.pad(given, (0, 1), value=1))).flatten(1)
        psi -= psi.mean(0)
        gram += psi @ psi.T
    alpha = torch.linalg.solve(gram + ridge * torch.eye(len(gram)), returns - returns.mean())
    return reinforce(taken, (alpha - alpha.mean()).to(taken).unsqueeze(1))


def weighted_returns(taken: Tensor, episodes: Episodes, gamma: float) -> Tensor:
    """R = clip(Σ γᵗ·cₜ·rₜ, −1, 1) from an episode's first turn, with cₜ = clip(Π π/μ, 0.5, 1)."""
    log_ratios = (taken - episodes.behaviour.log()).where(episodes.present, 0.0)
    discounts = gamma ** torch.arange(taken.shape[1])
    return (discounts * log_ratios.cumsum(1).exp().clamp(0.5, 1) * episodes.rewards).sum(1).clamp(-1, 1)


def reinforce_loss(manager: Manager, episodes: Episodes, gamma: float) -> Tensor:
    """On returns to go, each against the mean of the other episodes that reached the same turn."""
    present = episodes.present
    returns = episodes.returns(gamma)
    baseline = (returns.sum(0) - returns) / (present.sum(0) - present.long()).clamp_min(1)
    taken = episodes.taken(manager.trace(episodes.beliefs[present], episodes.masks[present])[0])
    return reinforce(taken, returns - baseline) / len(present)
