"""Training a manager against the simulator, by PyDial's protocol."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rewardlab.data.scorers import ScorerLike, as_scorer, name_of
from rewardlab.data.simulator.conversation import SUCCESS_REWARD, Agent, played
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.transcripts import as_rollout
from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike
from rewardlab.managers.environment import DialogueEnv
from rewardlab.managers.experience import Replay, enac_loss, play, reinforce_loss
from rewardlab.managers.learned import LearnedReward, Redistribution
from rewardlab.managers.network import Manager, manager_store
from rewardlab.runs.loop import Measures, Plan, TrainedPolicy, adam, train
from rewardlab.runs.settings import Count, Positive, Seed, Several, Share, checked, settings_class


@settings_class
class Recipe:
    """The keywords of `train_manager`. `docs/simulator.md` explains each one."""

    learner: Literal["enac", "reinforce"] = "enac"
    dialogues: Count = 4000
    test_every: Count | None = None
    test_dialogues: Count = 500
    dialogues_per_update: Count = 2
    learning_rate: Positive | None = None
    gamma: Share | None = None
    seed: Seed = 0

    # eNAC alone.
    exploration: Literal["epsilon", "boltzmann"] = "boltzmann"
    epsilon: Share = 0.3
    replay: Literal["uniform", "prioritized"] = "uniform"
    capacity: Several = 1000
    batch_size: Several = 64
    ridge: Positive = 0.3


_RATES = {"enac": 2e-4, "reinforce": 3e-3}
_GAMMAS = {"enac": 0.99, "reinforce": 0.9}


def make_recipe(**options: Any) -> Recipe:
    return checked(Recipe, options)


def train_manager(
    domain: Domain,
    setting: int,
    *,
    out: PathLike,
    reward: ScorerLike | None = None,
    scale: float = 1.0,
    keep_outcome: bool = False,
    lam: float = 1.0,
    **options: Any,
) -> TrainedPolicy[Manager]:
    """Learn from the environment's reward, or from `scale` times a learned `reward` alone.

    With `keep_outcome`, the learned reward only moves the true reward between turns, and `lam` multiplies
    REINFORCE's discount: at 1, the gradient is the true reward's own.

    The history has each test's true figures. The last weights are kept, whatever the tests say.
    """
    recipe = make_recipe(**options)
    rate = recipe.learning_rate or _RATES[recipe.learner]
    gamma = _GAMMAS[recipe.learner] if recipe.gamma is None else recipe.gamma
    if keep_outcome and not (reward and 0 <= lam <= 1):
        raise InputError("keep_outcome needs a learned reward=, and a lam from 0 to 1.")
    discount = gamma * lam if keep_outcome else gamma
    env: gym.Env[Any, int] = DialogueEnv(domain, setting)
    env = LearnedReward(env, reward, scale=scale, at_end=True) if reward else env

    steps = math.ceil(recipe.dialogues / recipe.dialogues_per_update)

    def plan() -> Plan[Manager]:
        manager = Manager(domain)
        replay = Replay(manager, recipe.capacity) if recipe.learner == "enac" else None
        redistribute = Redistribution(gamma) if keep_outcome else None

        def loss(step: int, rng: Random) -> Tensor:
            episodes = play(env, manager, _epsilons(recipe, step), rng, redistribute)
            if replay is None:
                return reinforce_loss(manager, episodes, discount)
            replay.add(episodes, gamma)
            batch = replay.sample(recipe.batch_size, recipe.replay == "prioritized")
            return enac_loss(manager, batch, gamma, recipe.ridge)

        def measure(step: int) -> Measures:
            tests = recipe.test_dialogues
            tested = evaluate(manager.greedy, domain, setting, tests, seed=recipe.seed, reward=reward)
            return {"dialogues": min(step * recipe.dialogues_per_update, recipe.dialogues), **tested}

        return Plan(
            policy=manager,
            helpers=nn.ModuleList(filter(None, [replay, redistribute])) if keep_outcome else replay,
            optimizer=adam(manager.parameters(), rate),
            steps=steps,
            loss=loss,
            every=math.ceil((recipe.test_every or recipe.dialogues / 4) / recipe.dialogues_per_update),
            measure=measure,
            merit=lambda measured: measured["dialogues"],
            clip=math.inf,
            # Once all goes well, eNAC's gradient is noise, on which Adam would still take whole steps.
            schedule=lambda step: 1 - step / steps if recipe.learner == "enac" else 1,
        )

    given = {"domain": domain.fingerprint, "setting": setting, "reward": reward and name_of(reward)}
    given |= {"scale": scale, "learning_rate": rate, "gamma": gamma, "lam": lam if keep_outcome else None}
    store = manager_store(domain)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the matrices are too small to share
    try:
        return train(plan, title=Path(out).name, settings=asdict(recipe) | given, out=Path(out), store=store)
    finally:
        torch.set_num_threads(threads)


def evaluate(
    agent: Agent,
    domain: Domain,
    setting: int,
    dialogues: int = 500,
    *,
    seed: int = 0,
    reward: ScorerLike | None = None,
) -> Measures:
    """Success in percent, turns, and the true return; with a `reward`, also the mean of its totals."""
    talks = list(played(agent, domain, setting, dialogues, f"test{seed}-"))
    success, turns = np.mean([(talk.success, len(talk.exchanges)) for talk in talks], axis=0).tolist()
    figures = {"success": 100 * success, "turns": turns, "return": SUCCESS_REWARD * success - turns}
    if reward:
        rewards = as_scorer(reward).rewards([as_rollout(talk, "0").until(-1) for talk in talks])
        figures["learned_reward"] = float(np.mean([of_dialogue.sum() for of_dialogue in rewards]))
    return figures


def _epsilons(recipe: Recipe, step: int) -> Sequence[float | None]:
    """ε falls to 0 over the run. REINFORCE is on-policy, and so always samples."""
    numbers = range(recipe.dialogues)[step * recipe.dialogues_per_update :][: recipe.dialogues_per_update]
    if recipe.learner == "reinforce" or recipe.exploration == "boltzmann":
        return [None] * len(numbers)
    return [recipe.epsilon * (1 - number / recipe.dialogues) for number in numbers]
