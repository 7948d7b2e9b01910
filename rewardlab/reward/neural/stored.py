"""Networks that earlier releases stored: how they wrote a turn, and their term for a reply's words."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rewardlab.data import Turn
from rewardlab.data.multiwoz.ledger import Entries, Line
from rewardlab.reward.neural.inputs import Style
from rewardlab.reward.neural.network import Inputs, RewardNetwork, by_turn, distinct, two_layers
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Tokens, padded

_WORD_COST = 0.03
_LENGTH_UNIT = 10  # tokens; it puts a reply's length on the scale of its embedding


class OlderStyle(Style):
    """Versions 1 and 2 of the input."""

    def said(self, turn: Turn) -> str:
        return turn.response if self.version == 1 and self.action != "act" else super().said(turn)

    def published_state(self, turn: Turn) -> str | Mapping[str, Any]:
        return turn.state

    def acts(self, line: Line, has_goal: bool) -> Entries:
        named = (("states" if how == "restates" else how, slot) for how, slot in line.named)
        return (*(line.counted if has_goal and self.version == 2 else line.given), *named)


class OlderNetwork(RewardNetwork):
    """Beside a ledger, version 1 reads the mean of a reply's words, and version 2 a cost for each."""

    def __init__(self, encoder: Any, config: Config, max_tokens: int, version: int) -> None:
        super().__init__(encoder, config, max_tokens)
        self.wording = two_layers(encoder.get_input_embeddings().weight.shape[1] + 1, self.width)
        self.version = version

    def beside_ledger(self, rollouts: Inputs) -> Tensor | float:
        if not (replies := distinct(rollouts, "wording")):
            return 0.0
        said, is_ledger = by_turn(rollouts, "wording", replies, self._of_words(replies))
        return said.squeeze(-1) * is_ledger

    def _of_words(self, replies: Sequence[Tokens]) -> Tensor:
        """What each reply's words earn: (replies, 1)."""
        ids, present = (tensor.to(self.offset.device) for tensor in padded(replies))
        used, at = ids[present].unique(return_inverse=True)
        words = self.encoder.get_input_embeddings()(used)
        words = functional.layer_norm(words, words.shape[1:])
        lengths = present.sum(1)
        starts = lengths.cumsum(0) - lengths
        if self.version == 2:
            costs = _WORD_COST * functional.softplus(self.wording(functional.pad(words, (0, 1))))
            return -functional.embedding_bag(at, costs, starts, mode="sum")
        means = functional.embedding_bag(at, words, starts)
        return self.wording(torch.cat([means, lengths.unsqueeze(1) / _LENGTH_UNIT], dim=1))
