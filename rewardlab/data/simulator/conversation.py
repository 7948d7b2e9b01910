"""One dialogue between the simulated user and a system, and the agents that play it without training."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from rewardlab.data.simulator.acts import Act, Utterance, understand
from rewardlab.data.simulator.belief import Belief, Mask, action_names, admissible, full_act
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.user import RETICENT, STANDARD, Goal, Manner, User
from rewardlab.errors import unknown

MAX_TURNS = 25
SUCCESS_REWARD = 20
Agent = Callable[[Belief, Mask, Random], int]

_SURE = 0.6  # a value below this is confirmed before a search


@dataclass(frozen=True)
class Setting:
    error_rate: float
    has_masks: bool
    manner: Manner


# The six of PyDial's benchmark (Casanueva et al., 2017).
SETTINGS = {
    1: Setting(0, True, STANDARD),
    2: Setting(0, False, STANDARD),
    3: Setting(0.15, True, STANDARD),
    4: Setting(0.15, False, STANDARD),
    5: Setting(0.15, True, RETICENT),
    6: Setting(0.30, True, STANDARD),
}


def setting_of(number: int) -> Setting:
    if number not in SETTINGS:
        raise unknown("setting", number, map(str, SETTINGS))
    return SETTINGS[number]


class Exchange(NamedTuple):
    meant: Utterance
    heard: Utterance  # the best hypothesis
    belief: Belief
    act: Act


class Conversation:
    """`dialogue` names the user and fixes the goal. `rng` decides the noise and the user's whims."""

    def __init__(self, domain: Domain, setting: Setting, dialogue: str, rng: Random) -> None:
        self.domain = domain
        self.setting = setting
        self.dialogue = dialogue
        self.rng = rng
        self.user = User(domain, setting.manner, Goal.drawn(domain, setting.manner, Random(dialogue)))
        self.belief = Belief.blank(domain)
        self.is_over = False
        self.exchanges: tuple[Exchange, ...] = ()
        self._hear(None, self.user.open())

    @property
    def success(self) -> bool:
        return self.is_over and self.user.is_served

    def mask(self) -> Mask:
        mask = admissible(self.belief)
        return mask if self.setting.has_masks else np.ones_like(mask)

    def take(self, action: int) -> None:
        self.say(full_act(self.belief, action))

    def say(self, act: Act) -> None:
        """A user who has said goodbye gets one more turn, and no longer listens."""
        self.exchanges += (Exchange(self.meant, self._heard, self.belief, act),)
        is_leaving = act.kind == "bye" or self.meant[0].kind == "bye"
        reply = None if is_leaving else self.user.react(act, self.rng)
        if reply is None or len(self.exchanges) == MAX_TURNS:
            self.is_over = True
        else:
            self._hear(act, reply)

    def fork(self, rng: Random) -> "Conversation":
        """A copy that goes on by itself, with its own luck."""
        forked = copy.copy(self)
        forked.user = copy.copy(self.user)
        forked.rng = rng
        return forked

    def _hear(self, act: Act | None, meant: Utterance) -> None:
        hypotheses = understand(meant, self.domain, self.setting.error_rate, self.rng)
        self.meant = meant
        self._heard = hypotheses[0][0]
        self.belief = self.belief.after(act, hypotheses)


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
