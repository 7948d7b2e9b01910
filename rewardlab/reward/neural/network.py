"""The network: an encoder makes each turn a vector, and a head makes the vectors rewards."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rewardlab.reward.neural.batching import batches, padded, padded_batch
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Tokens, TurnInput
from rewardlab.training.devices import in_shares

_LENGTH_UNIT = 10  # tokens; it puts a reply's length on the scale of its embedding


class Rewards(NamedTuple):
    """Tensors of shape (rollouts, most turns), 0 past the end of a rollout."""

    turns: Tensor
    from_wording: Tensor  # the share of `turns` that the ledger does not explain


class RewardNetwork(nn.Module):
    """Heads: "sigmoid" is the published one, "signed" drops the sigmoid, "causal" adds a GRU.

    A ledger's turn earns what it is worth more than silence. A turn that achieves nothing thus earns
    nothing, and the blame for a mistake cannot spread to the idle turns after it. The reply's own words
    add a small term, read as a bag: that halves a step's time, and leaves less room to learn a style.
    """

    def __init__(self, encoder: Any, config: Config, max_tokens: int) -> None:
        super().__init__()
        self.encoder, self.is_bounded, self.max_tokens = encoder, config.head == "sigmoid", max_tokens
        self.silence_is_zero, self.checkpointing = config.zero_point == "silence", config.checkpointing
        width = encoder.config.hidden_size
        self.memory = nn.GRU(width, width, batch_first=True) if config.head == "causal" else None
        self.head, self.wording = (
            nn.Sequential(nn.Linear(size, width), nn.Tanh(), nn.Linear(width, 1))
            for size in (width, encoder.get_input_embeddings().weight.shape[1] + 1)
        )
        for parameter in self.wording[-1].parameters():
            nn.init.zeros_(parameter)
        # The pointwise loss predicts the label as the total plus this; no reward includes it.
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(
        self,
        rollouts: Sequence[Sequence[TurnInput]],
        token_budget: int,
        bf16: bool = False,
        shared: bool = False,
    ) -> Rewards:
        """Each distinct input is encoded once, and no turn is padded. `shared`: among all processes."""

        def distinct(*parts: str) -> list[Tokens]:
            found = (getattr(turn, part) for turns in rollouts for turn in turns for part in parts)
            return sorted(dict.fromkeys(filter(None, found)), key=len)

        def by_turn(inputs: list[Tokens], values: Tensor, part: str) -> tuple[Tensor, Tensor]:
            row = {tokens: i for i, tokens in enumerate(inputs)}
            rows = [[row.get(getattr(turn, part), -1) for turn in turns] for turns in rollouts]
            at, present = (tensor.to(values.device) for tensor in padded(rows))
            # Unlike indexing, an embedding look-up has a deterministic gradient.
            return functional.embedding(at.clamp_min(0), values), present & (at >= 0)

        inputs = distinct("main", "silence") if self.silence_is_zero else distinct("main")
        encode = partial(self.vectors, token_budget=token_budget, bf16=bf16)
        vectors = in_shares(encode, inputs) if shared else encode(inputs)
        main, present = by_turn(inputs, vectors, "main")
        remembered = self._remember(main)
        shift = from_wording = torch.zeros_like(present, dtype=main.dtype)
        if replies := distinct("wording"):
            said, is_ledger = by_turn(replies, self._worth_of_words(replies), "wording")
            shift = from_wording = said.squeeze(-1) * is_ledger
            if self.silence_is_zero:
                shift = shift - self._instead(by_turn(inputs, vectors, "silence")[0], remembered) * is_ledger
        return Rewards(self._reward(main + remembered, shift) * present, from_wording)

    def vectors(self, by_length: Sequence[Tokens], token_budget: int, bf16: bool = False) -> Tensor:
        encode = self.encode
        if self.checkpointing and self.training:  # then only one batch's activations exist at a time
            encode = partial(checkpoint, self.encode, use_reentrant=False)
        with torch.autocast(self.offset.device.type, torch.bfloat16, enabled=bf16):
            return torch.cat(
                [
                    encode(*padded_batch(batch, token_budget, self.max_tokens))[: len(batch)]
                    for batch in batches(by_length, token_budget)
                ]
            )

    def encode(self, ids: Tensor, present: Tensor) -> Tensor:
        """The mean of the encoder's states over the real tokens: (turns, width)."""
        ids, present = ids.to(self.offset.device), present.to(self.offset.device)
        states: Tensor = self.encoder(input_ids=ids, attention_mask=present.long()).last_hidden_state
        return (states.float() * present.unsqueeze(-1)).sum(1) / present.sum(1, keepdim=True)

    def encode_soft(self, ids: Tensor, present: Tensor, soft: Tensor, probabilities: Tensor) -> Tensor:
        """Like `encode`, but the places marked in `soft` hold these rows of token probabilities."""
        table = self.encoder.get_input_embeddings()
        # Replacing the table's output, not passing inputs_embeds, keeps whatever scaling follows it.
        mixed = probabilities @ table.weight[: probabilities.shape[-1]] * getattr(table, "embed_scale", 1.0)
        with table.register_forward_hook(lambda _, __, hard: hard.index_put((soft.to(hard.device),), mixed)):
            return self.encode(ids, present)

    def rewards(self, vectors: Tensor) -> Tensor:
        """From (rollouts, turns, width) to (rollouts, turns), for inputs other than a ledger."""
        return self._reward(vectors + self._remember(vectors), 0.0)

    def _worth_of_words(self, replies: Sequence[Tokens]) -> Tensor:
        """From each reply's mean word embedding and its length: (replies, 1)."""
        ids, present = (tensor.to(self.offset.device) for tensor in padded(replies))
        used, at = ids[present].unique(return_inverse=True)
        words, lengths = self.encoder.get_input_embeddings()(used), present.sum(1)
        means = functional.embedding_bag(
            at, functional.layer_norm(words, words.shape[1:]), lengths.cumsum(0) - lengths
        )
        worth: Tensor = self.wording(torch.cat([means, lengths.unsqueeze(1) / _LENGTH_UNIT], dim=1))
        return worth

    def _remember(self, vectors: Tensor) -> Tensor:
        """The memory after each turn. It looks only backwards in time."""
        return torch.zeros_like(vectors) if self.memory is None else self.memory(vectors)[0]

    def _instead(self, vectors: Tensor, remembered: Tensor) -> Tensor:
        """What the head would give each turn for these vectors, after the same earlier turns."""
        if self.memory is not None:
            before = functional.pad(remembered, (0, 0, 1, -1)).flatten(0, 1).unsqueeze(0)
            vectors = vectors + self.memory(vectors.flatten(0, 1).unsqueeze(1), before)[0].view_as(vectors)
        worth: Tensor = self.head(vectors).squeeze(-1)
        return worth

    def _reward(self, vectors: Tensor, shift: Tensor | float) -> Tensor:
        raw: Tensor = self.head(vectors).squeeze(-1) + shift
        return raw.sigmoid() if self.is_bounded else raw
