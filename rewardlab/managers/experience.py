"""Training episodes: playing them, keeping them, and the two gradient estimators that learn from them."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rewardlab.data import discounted_returns
from rewardlab.data.simulator.conversation import MAX_TURNS, SUCCESS_REWARD
from rewardlab.managers.learned import Redistribution
from rewardlab.managers.network import Manager
from rewardlab.policy.objectives import reinforce

_PRIORITY_POWER = 0.6


class Episodes(NamedTuple):
    """Tensors of shape (episodes, turns, ...), all 0 past an episode's end."""

    beliefs: Tensor
    masks: Tensor
    actions: Tensor
    chances: Tensor  # μ: the chance that each action had of being taken
    rewards: Tensor  # over the reward for success

    @property
    def behaviour(self) -> Tensor:
        """μ of the action that was taken."""
        return self.chances.gather(2, self.actions.unsqueeze(2)).squeeze(2)

    @property
    def present(self) -> Tensor:
        return self.chances.any(2)

    def taken(self, log_probs: Tensor) -> Tensor:
        """From log π of the real turns, (turns, actions), to that of each episode's actions."""
        chosen = log_probs.gather(1, self.actions[self.present].unsqueeze(1))
        return torch.zeros_like(self.rewards, dtype=chosen.dtype).masked_scatter(self.present, chosen)

    def expected(self, log_probs: Tensor) -> Tensor:
        """Like `taken`, but the mean over the actions that μ might have taken."""
        chances = self.chances[self.present]
        means = (log_probs.where(chances > 0, 0.0) * chances).sum(1)
        return torch.zeros_like(self.rewards, dtype=means.dtype).masked_scatter(self.present, means)

    def returns(self, gamma: float) -> Tensor:
        returns = [discounted_returns(row, gamma) for row in self.rewards.numpy()]
        return self.rewards.new_tensor(np.array(returns))


def play(
    env: gym.Env[Any, int],
    manager: Manager,
    epsilons: Sequence[float | None],
    rng: Random,
    redistribute: Redistribution | None = None,
) -> Episodes:
    """An episode for each ε: ε-greedy, or for None Boltzmann, which samples from the policy itself."""
    episodes = []
    for epsilon in epsilons:
        (belief, info) = env.reset(seed=rng.getrandbits(32))
        turns = []
        rewards = []
        over = False
        while not over:
            mask = info["action_mask"]
            chances = manager.chances(belief, mask)
            if epsilon is not None:
                greedy = np.arange(len(mask)) == chances.argmax()
                chances = epsilon * mask / mask.sum() + (1 - epsilon) * greedy
            [action] = rng.choices(range(len(mask)), chances.tolist())
            turns.append((belief, mask, action, chances.astype(np.float32)))
            belief, reward, *ended, info = env.step(action)
            rewards.append(reward)
            over = any(ended)
        earned = np.array(info.get("turn_rewards", rewards), dtype=np.float32) / SUCCESS_REWARD
        if redistribute:
            earned = redistribute(info["turn_rewards"], info["success"]).astype(np.float32)
        episodes.append([torch.from_numpy(np.array(part)) for part in (*zip(*turns, strict=True), earned)])
    return Episodes(*(pad_sequence(list(part), batch_first=True) for part in zip(*episodes, strict=True)))


class Replay(nn.Module):
    """The latest episodes, as buffers so that a checkpoint holds them with the policy."""

    count: Tensor
    priorities: Tensor

    def __init__(self, manager: Manager, capacity: int) -> None:
        super().__init__()
        shape = (capacity, MAX_TURNS)
        inputs = manager.sizes[0]
        actions = manager.sizes[-1]
        blank = Episodes(
            torch.zeros(*shape, inputs),
            torch.zeros(*shape, actions, dtype=torch.bool),
            torch.zeros(shape, dtype=torch.long),
            torch.zeros(*shape, actions),
            torch.zeros(shape),
        )
        for name, part in blank._asdict().items():
            self.register_buffer(name, part)
        self.register_buffer("priorities", torch.zeros(capacity))
        self.register_buffer("count", torch.tensor(0))

    def add(self, episodes: Episodes, gamma: float) -> None:
        rows = (self.count + torch.arange(len(episodes.rewards))) % len(self.priorities)
        for name, part in episodes._asdict().items():
            self.get_buffer(name)[rows] = 0
            self.get_buffer(name)[rows, : part.shape[1]] = part
        mean_return = episodes.returns(gamma).abs().sum(1) / episodes.present.sum(1)
        self.priorities[rows] = (mean_return + 1e-8) ** _PRIORITY_POWER
        self.count += len(rows)

    def sample(self, size: int, prioritized: bool) -> Episodes:
        """Without replacement, so all of them while there are fewer."""
        weights = self.priorities[: int(self.count)]
        chances = weights if prioritized else torch.ones_like(weights)
        rows = torch.multinomial(chances, min(size, len(weights)))
        longest = int(self.get_buffer("chances")[rows].any(2).sum(1).max())
        return Episodes(*(self.get_buffer(name)[rows, :longest] for name in Episodes._fields))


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
