"""The simulator as a Gymnasium environment with action masks."""

from random import Random
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rewardlab.core.corpus import Rollout
from rewardlab.errors import InputError, listing, unknown
from rewardlab.simulator.actions import Mask, action_names
from rewardlab.simulator.belief import Belief
from rewardlab.simulator.conversation import MOST_TURNS, SUCCESS_REWARD, Conversation, setting_of
from rewardlab.simulator.domain import Domain, generated_domain
from rewardlab.simulator.transcripts import as_rollout, as_text

Observation = NDArray[np.float32]
Info = dict[str, Any]


class Actions(gym.spaces.Discrete[Any]):
    """Without a mask, `sample` draws from `allowed`, so that its action is never refused."""

    allowed: Mask

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        given = mask is not None or probability is not None
        return super().sample(mask if given else self.allowed.astype(np.int8), probability)


class DialogueEnv(gym.Env[Observation, int]):
    """Each turn costs 1, and success pays 20 at the end.

    `info` has the "action_mask", and at the end "success" and "turns". `reset(options={"dialogue": name})`
    meets the same user again.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    action_space: Actions
    conversation: Conversation

    def __init__(
        self, domain: Domain | None = None, setting: int = 1, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, "ansi"):
            raise unknown("render mode", render_mode, ["ansi"])
        self.domain, self.setting, self.render_mode = (
            domain or generated_domain(),
            setting_of(setting),
            render_mode,
        )
        self.actions = action_names(self.domain)
        self.observation_space = gym.spaces.Box(0, 1, Belief.blank(self.domain).vector().shape)
        self.action_space = Actions(len(self.actions))
        self._offer_samples(None)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        number = int(self.np_random.integers(2**48))
        name = str((options or {}).get("dialogue", f"user{number:x}"))
        self.conversation = Conversation(self.domain, self.setting, name, Random(number))
        self._offer_samples(None)
        return self.conversation.belief.vector(), {"action_mask": self.action_masks()}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        if not hasattr(self, "conversation") or self.conversation.is_over:
            raise InputError("No dialogue is going on. Call reset() first.")
        mask, talk = self.action_masks(), self.conversation
        if action not in range(len(mask)) or not mask[int(action)]:
            name = f" ({self.actions[int(action)]})" if action in range(len(mask)) else ""
            allowed = listing((f"{i} ({self.actions[i]})" for i in np.flatnonzero(mask)), 40)
            raise InputError(
                f"Action {action}{name} is not admissible now. action_masks() allows: {allowed}."
            )
        talk.take(int(action))
        info: Info = {"action_mask": self.action_masks()}
        self._offer_samples(None if talk.is_over else info["action_mask"])
        if talk.is_over:
            info |= {"success": talk.success, "turns": len(talk.exchanges)}
        is_cut = len(talk.exchanges) == MOST_TURNS
        return (
            talk.belief.vector(),
            SUCCESS_REWARD * talk.success - 1.0,
            talk.is_over and not is_cut,
            is_cut,
            info,
        )

    def action_masks(self) -> Mask:
        """The name is the one that sb3-contrib looks for."""
        return self.conversation.mask()

    def render(self) -> Any:
        return as_text(self.conversation) if self.render_mode else None

    def rollout(self, rollout_id: str = "0", source: str = "") -> Rollout:
        """The dialogue so far, for a `Corpus` or a reward model."""
        return as_rollout(self.conversation, rollout_id, source)

    def _offer_samples(self, mask: Mask | None) -> None:
        """Between dialogues and at a first turn, only what every opening admits.

        Tools such as Gymnasium's checker draw an action and then reset.
        """
        requests = np.arange(len(self.actions)) < (
            len(self.domain.slots) if self.setting.has_masks else np.inf
        )
        self.action_space.allowed = requests if mask is None else mask


gym.register("rewardlab/Dialogue-v0", f"{__name__}:DialogueEnv")
