"""The simulator as a Gymnasium environment with action masks."""

from random import Random
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rewardlab.data import Rollout
from rewardlab.data.simulator.acts import Act
from rewardlab.data.simulator.belief import Belief, Mask, action_names, full_act
from rewardlab.data.simulator.conversation import MAX_TURNS, SUCCESS_REWARD, Conversation, setting_of
from rewardlab.data.simulator.domain import Domain, generated_domain
from rewardlab.data.simulator.transcripts import as_rollout, as_text
from rewardlab.errors import InputError, unknown

Observation = NDArray[np.float32]
Info = dict[str, Any]


class DialogueEnv(gym.Env[Observation, int]):
    """Each turn costs 1, and success pays 20 at the end.

    `info` has the "action_mask", and at the end "success" and "turns". `reset(options={"dialogue": name})`
    meets the same user again. An action that the mask forbids is an empty turn, and sets "inadmissible".
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    conversation: Conversation

    def __init__(
        self, domain: Domain | None = None, setting: int = 1, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, "ansi"):
            raise unknown("render mode", render_mode, ["ansi"])
        self.domain = domain or generated_domain()
        self.setting = setting_of(setting)
        self.render_mode = render_mode
        self.actions = action_names(self.domain)
        self.observation_space = gym.spaces.Box(0, 1, Belief.blank(self.domain).vector().shape)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(len(self.actions))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        number = int(self.np_random.integers(2**48))
        name = str((options or {}).get("dialogue", f"user{number:x}"))
        self.conversation = Conversation(self.domain, self.setting, name, Random(number))
        return self.conversation.belief.vector(), {"action_mask": self.action_masks()}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        if not hasattr(self, "conversation") or self.conversation.is_over:
            raise InputError("No dialogue is going on. Call reset() first.")
        mask = self.action_masks()
        talk = self.conversation
        if action not in range(len(mask)):
            raise InputError(f"There is no action {action}. Choose from 0 to {len(mask) - 1}.")
        talk.say(full_act(talk.belief, int(action)) if mask[int(action)] else Act("empty"))
        info: Info = {"action_mask": self.action_masks(), "inadmissible": not mask[int(action)]}
        if talk.is_over:
            info |= {"success": talk.success, "turns": len(talk.exchanges)}
        is_cut = len(talk.exchanges) == MAX_TURNS and not talk.success  # a success has ended, at any turn
        reward = SUCCESS_REWARD * talk.success - 1.0
        return talk.belief.vector(), reward, talk.is_over and not is_cut, is_cut, info

    def action_masks(self) -> Mask:
        """The name is the one that sb3-contrib looks for."""
        return self.conversation.mask()

    def render(self) -> Any:
        return as_text(self.conversation) if self.render_mode else None

    def rollout(self, rollout_id: str = "0", source: str = "") -> Rollout:
        """The dialogue so far, for a `Corpus` or a reward model."""
        return as_rollout(self.conversation, rollout_id, source)


gym.register("rewardlab/Dialogue-v0", f"{__name__}:DialogueEnv")
