"""The network: an encoder makes each turn a vector, and a head makes the vectors rewards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Tokens, TurnInput, batches, padded, padded_batch
from rewardlab.runs.devices import in_shares

Inputs = Sequence[Sequence[TurnInput]]  # of each rollout's turns
_MAX_ACTIVATION_BYTES = 2**27


class RewardNetwork(nn.Module):
    """Heads: "sigmoid" is the published one, "signed" drops the sigmoid, "causal" adds a GRU.

    With a ledger, a turn's reward is its score less that of an empty reply. A turn that achieves nothing
    thus earns nothing, and the blame for a mistake cannot spread to the idle turns after it. The reply's own
    words are not read beside a ledger: any worth that a word has makes adding or deleting it pay.
    """

    def __init__(self, encoder: Any, config: Config, max_tokens: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.is_bounded = config.head == "sigmoid"
        self.max_tokens = max_tokens
        self.silence_is_zero = config.zero_point == "silence"
        self.checkpointing: bool | None = config.checkpointing
        # OPT projects its states back to the size of its embeddings.
        self.width = width = getattr(encoder.config, "word_embed_proj_dim", encoder.config.hidden_size)
        self.memory = nn.GRU(width, width, batch_first=True) if config.head == "causal" else None
        self.head = two_layers(width, width)
        # The pointwise loss predicts the label as the total plus this; no reward includes it.
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(
        self, rollouts: Inputs, token_budget: int, bf16: bool = False, shared: bool = False
    ) -> Tensor:
        """The rewards, as (rollouts, most turns), with 0 past a rollout's end.

        Each distinct input is encoded once, and no turn is padded. `shared`: among all processes.
        """
        inputs = distinct(rollouts, "main", "silence") if self.silence_is_zero else distinct(rollouts, "main")
        encode = partial(self.vectors, token_budget=token_budget, bf16=bf16)
        vectors = in_shares(encode, inputs) if shared else encode(inputs)
        main, present = by_turn(rollouts, "main", inputs, vectors)
        remembered = self._remember(main)
        shift = self.beside_ledger(rollouts)
        if self.silence_is_zero and distinct(rollouts, "silence"):
            silence, is_ledger = by_turn(rollouts, "silence", inputs, vectors)
            shift = shift - self._reward_in_place(silence, remembered) * is_ledger
        return self._reward(main + remembered, shift) * present

    def beside_ledger(self, rollouts: Inputs) -> Tensor | float:
        """What each turn earns beside its ledger. Only the networks of `stored.py` have such a term."""
        return 0.0

    def vectors(self, by_length: Sequence[Tokens], token_budget: int, bf16: bool = False) -> Tensor:
        encode = self.encode
        if self.training and self._recomputes(by_length):  # then one batch's activations exist at a time
            encode = partial(checkpoint, self.encode, use_reentrant=False)
        with torch.autocast(self.offset.device.type, torch.bfloat16, enabled=bf16):
            parts = batches(by_length, token_budget)
            vectors = [encode(*padded_batch(one, token_budget, self.max_tokens))[: len(one)] for one in parts]
            return torch.cat(vectors)

    def _recomputes(self, inputs: Sequence[Tokens]) -> bool:
        """By default, when a step's activations would take much memory."""
        if self.checkpointing is not None:
            return self.checkpointing
        shape = self.encoder.config
        layers, heads = (getattr(shape, name, 12) for name in ("num_hidden_layers", "num_attention_heads"))
        numbers = sum(len(item) * (20 * shape.hidden_size + 2 * heads * len(item)) for item in inputs)
        return bool(4 * layers * numbers > _MAX_ACTIVATION_BYTES)

    def encode(self, ids: Tensor, present: Tensor) -> Tensor:
        """The mean of the encoder's states over the real tokens: (turns, width)."""
        ids = ids.to(self.offset.device)
        present = present.to(self.offset.device)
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

    def _remember(self, vectors: Tensor) -> Tensor:
        """The memory after each turn. It looks only backwards in time."""
        return torch.zeros_like(vectors) if self.memory is None else self.memory(vectors)[0]

    def _reward_in_place(self, vectors: Tensor, remembered: Tensor) -> Tensor:
        """What the head would give each turn for these vectors, after the same earlier turns."""
        if self.memory is not None:
            before = functional.pad(remembered, (0, 0, 1, -1)).flatten(0, 1).unsqueeze(0)
            vectors = vectors + self.memory(vectors.flatten(0, 1).unsqueeze(1), before)[0].view_as(vectors)
        return self.head(vectors).squeeze(-1)

    def _reward(self, vectors: Tensor, shift: Tensor | float) -> Tensor:
        raw: Tensor = self.head(vectors).squeeze(-1) + shift
        return raw.sigmoid() if self.is_bounded else raw


def two_layers(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, 1))


def distinct(rollouts: Inputs, *parts: str) -> list[Tokens]:
    """These parts of the turns' inputs, each once, the shortest first."""
    texts = (getattr(turn, part) for turns in rollouts for turn in turns for part in parts)
    return sorted(dict.fromkeys(filter(None, texts)), key=len)


def by_turn(rollouts: Inputs, part: str, inputs: Sequence[Tokens], values: Tensor) -> tuple[Tensor, Tensor]:
    """From a row of `values` for each of the `inputs` to one for each turn; and which turns have one."""
    row = {tokens: i for i, tokens in enumerate(inputs)}
    rows = [[row.get(getattr(turn, part), -1) for turn in turns] for turns in rollouts]
    at, present = (tensor.to(values.device) for tensor in padded(rows))
    # Unlike indexing, an embedding look-up has a deterministic gradient.
    return functional.embedding(at.clamp_min(0), values), present & (at >= 0)
