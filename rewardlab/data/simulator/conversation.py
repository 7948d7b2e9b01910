"""One dialogue between the simulated user and a system: the state that all else is built on."""

import copy
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from rewardlab.data.simulator.acts import Act, Utterance, understand
from rewardlab.data.simulator.belief import Belief, Mask, admissible, full_act
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.user import RETICENT, STANDARD, Goal, Manner, User
from rewardlab.errors import unknown

MAX_TURNS = 25
SUCCESS_REWARD = 20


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
