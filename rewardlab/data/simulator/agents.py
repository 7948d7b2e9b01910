"""Agents that need no training, and letting any agent play."""

from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from rewardlab.data.simulator.belief import Belief, Mask, action_names
from rewardlab.data.simulator.conversation import Conversation, setting_of
from rewardlab.data.simulator.domain import Domain

Agent = Callable[[Belief, Mask, Random], int]

_SURE = 0.6  # a value below this is confirmed before a search


def random_agent(belief: Belief, mask: Mask, rng: Random) -> int:
    return int(rng.choice(np.flatnonzero(mask)))


def hand_written(belief: Belief, mask: Mask, rng: Random) -> int:
    """Ask what would narrow the search, confirm what is doubtful, offer, and answer."""
    doubtful = [slot for slot, value in belief.constraints if belief.slots[slot][value] < _SURE]
    if belief.way == "finished":
        name = "bye"
    elif belief.offered and belief.way != "constraints":
        name = "inform by name" if belief.way == "name" else "alternatives"
    elif belief.narrowing:
        name = f"request {belief.narrowing[0]}"
    else:
        name = f"confirm {doubtful[0]}" if doubtful else "inform"
    action = action_names(belief.domain).index(name)
    return action if mask[action] else rng.randrange(len(belief.slots))  # a request is always admissible


def exploring(agent: Agent, epsilon: float) -> Agent:
    """The agent, acting at random in this share of its turns."""
    return lambda belief, mask, rng: (random_agent if rng.random() < epsilon else agent)(belief, mask, rng)


def finish(conversation: Conversation, agent: Agent) -> Conversation:
    while not conversation.is_over:
        conversation.take(agent(conversation.belief, conversation.mask(), conversation.rng))
    return conversation


def played(
    agent: Agent, domain: Domain, setting: int, count: int, users: str, luck: str = ""
) -> Iterator[Conversation]:
    """Dialogues with the users named `users` and a number. The same names give the same goals."""
    for index in range(count):
        name = f"{users}{index:04}"
        yield finish(Conversation(domain, setting_of(setting), name, Random(f"{name}:{luck}")), agent)
