"""What a turn was truly worth, from continuations of copies of the simulator."""

from dataclasses import replace
from random import Random

import numpy as np

from rewardlab.data import Corpus, Floats
from rewardlab.data.simulator.conversation import Agent, Conversation, finish, setting_of
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.transcripts import as_rollout
from rewardlab.errors import InputError
from rewardlab.progress import progress_bar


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
        return float(np.mean([finish(fork, agent).success for fork in forks]))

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
