"""A learned reward in the loop: rollouts to learn it from, its wrapper, and true credit to judge it by."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rewardlab.data import Corpus, Floats, discounted_returns
from rewardlab.data.scorers import ScorerLike, as_scorer
from rewardlab.data.simulator import conversation
from rewardlab.data.simulator.conversation import MAX_TURNS, SUCCESS_REWARD, Agent, Conversation, setting_of
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.transcripts import as_rollout
from rewardlab.errors import InputError
from rewardlab.export.advantages import PREFIX_COLUMNS, fit_value, prefixes
from rewardlab.managers.environment import DialogueEnv, Info, Observation
from rewardlab.progress import progress_bar

# The environment's own return, over its reward for success.
LABEL = {"success": 1.0, "turns": -1 / SUCCESS_REWARD}
# From sound to aimless, so that a user's rollouts differ, and every action is seen misused.
_SHARES = (0, 0.2, 0.4, 0.6, 0.8, 1)
BEHAVIOUR_POLICIES = {
    f"{share:.0%} random": conversation.exploring(conversation.hand_written, share) for share in _SHARES
}
_CALIBRATED_ON = 100  # episodes


class LearnedReward(gym.Wrapper[Observation, int, Observation, int]):
    """Pays `scale` times a scorer's reward for each turn, in place of the environment's.

    That stays in `info["true_reward"]`. `at_end` scores a dialogue once, which is several times
    faster: its last step then pays the total, and has each turn's share in `info["turn_rewards"]`.
    """

    def __init__(
        self, env: gym.Env[Observation, int], scorer: ScorerLike, *, scale: float = 1.0, at_end: bool = False
    ) -> None:
        super().__init__(env)
        self.scorer = as_scorer(scorer)
        self.scale = scale
        self.at_end = at_end

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        belief, true_reward, terminated, truncated, info = self.env.step(action)
        info = info | {"true_reward": true_reward}
        reward = 0.0
        if terminated or truncated or not self.at_end:
            [rewards] = self.scorer.rewards([cast(DialogueEnv, self.unwrapped).rollout().until(-1)])
            reward = self.scale * float(rewards.sum() if self.at_end else rewards[-1])
            if self.at_end:
                info["turn_rewards"] = self.scale * rewards
        return belief, reward, terminated, truncated, info

    def action_masks(self) -> Any:
        return self.env.get_wrapper_attr("action_masks")()


def collect(
    domain: Domain,
    setting: int,
    dialogues: int,
    *,
    agents: Mapping[str, Agent] = BEHAVIOUR_POLICIES,
    users: str = "user",
) -> Corpus:
    """A rollout by each agent with each of some users."""
    rollouts = [
        as_rollout(talk, name, name)
        for name, agent in progress_bar(agents.items(), desc="Playing", unit="agent")
        for talk in conversation.played(agent, domain, setting, dialogues, users, name)
    ]
    return Corpus.from_rollouts(rollouts)


def scale_of(scorer: ScorerLike, corpus: Corpus) -> float:
    """What gives a scorer's totals the spread of the true returns of these rollouts."""
    totals = [rewards.sum() for rewards in as_scorer(scorer).rewards(corpus.rollouts)]
    returns = [SUCCESS_REWARD * r.metrics["success"] - len(r.turns) for r in corpus.rollouts]
    return float(np.std(returns) / (np.std(totals) or 1))


class Redistribution(nn.Module):
    """The true rewards, moved between turns by a value: δₜ = rₜ + γVₜ₊₁ − Vₜ.

    The value is a learned reward's sum so far, calibrated to the discounted true returns of the latest
    earlier episodes. Those are kept in a buffer, so that a checkpoint has them.
    """

    earlier: Tensor  # for each turn its evidence, then its return; NaN past an episode's end

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        shape = (_CALIBRATED_ON, MAX_TURNS, PREFIX_COLUMNS + 1)
        self.register_buffer("earlier", torch.full(shape, np.nan).double())

    def forward(self, learned: Floats, success: bool) -> Floats:
        rows = prefixes(learned)[:-1]
        true = np.full(len(learned), -1 / SUCCESS_REWARD)
        true[-1] += success
        known = [turns[~np.isnan(turns[:, 0])] for turns in self.earlier.numpy() if not np.isnan(turns[0, 0])]
        values = fit_value([turns[:, :-1] for turns in known], [turns[:, -1] for turns in known])(rows)
        self.earlier = self.earlier.roll(1, 0)
        self.earlier[0] = np.nan
        self.earlier[0, : len(rows)] = torch.tensor(np.c_[rows, discounted_returns(true, self.gamma)])
        return true + self.gamma * np.append(values[1:], 0) - values


def play_with_credit(talk: Conversation, agent: Agent, continuations: int, seed: int = 0) -> Floats:
    """Play to the end, and give each turn the change across it in the agent's chance of success.

    A turn is the user's words and the system's reply, so the chance is taken just after each reply,
    before the user reacts. The credits sum to the outcome less the chance at the start.
    """
    if continuations < 1:
        raise InputError(f"continuations must be at least 1, not {continuations}.")
    rng = Random(f"{talk.dialogue}:continuations{seed or ''}")

    def chance(action: int | None) -> float:
        forks = [talk.fork(rng) for _ in range(continuations)]
        for fork in forks if action is not None else ():
            fork.take(action)  # type: ignore[arg-type]
        return float(np.mean([conversation.finish(fork, agent).success for fork in forks]))

    chances = [chance(None)]
    while not talk.is_over:
        action = agent(talk.belief, talk.mask(), talk.rng)
        chances.append(chance(action))
        talk.take(action)
    return np.diff(chances)


def true_credit(
    agent: Agent,
    domain: Domain,
    setting: int,
    *,
    dialogues: int = 100,
    continuations: int = 64,
    step: float = 0.25,
    seed: int = 0,
) -> Corpus:
    """Rollouts whose `Turn.label` is the true credit, which `rl.credit` judges a reward against.

    It is rounded to multiples of `step`, so that sampling noise alone seldom makes one turn the better.
    Another `seed` gives the same dialogues, with an independent estimate of their credit.
    """
    rollouts = []
    for index in progress_bar(range(dialogues), desc="Continuing", unit="dialogue"):
        talk = Conversation(domain, setting_of(setting), f"credit{index:04}", Random(f"credit:{index}"))
        credits = play_with_credit(talk, agent, continuations, seed)
        labels = (credits / step).round() * step + 0.0 if step else credits
        rollout = as_rollout(talk, "0")
        pairs = zip(rollout.turns, labels.tolist(), strict=True)
        turns = (replace(turn, label=label) for turn, label in pairs)
        rollouts.append(replace(rollout, turns=tuple(turns)))
    return Corpus.from_rollouts(rollouts)
