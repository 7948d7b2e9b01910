"""A pretrained encoder that is not trained further. Its vectors are features of the chat kind."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer

from rewardlab.data.files.reading import read_json
from rewardlab.data.lists import Floats
from rewardlab.errors import InputError
from rewardlab.progress import progress_bar
from rewardlab.reward.neural.batching import batches, padded
from rewardlab.reward.neural.encoders import make_encoder, plain_text_tokenizer, position_limit, rebuild
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.runs.devices import best_device, exact_fp32
from rewardlab.runs.weights import restored, snapshot, stored_tokenizer, stored_weights

_MAX_TOKENS = 256
_BATCH_TOKENS = 4096
_MAX_KEPT = 500_000  # vectors


@dataclass(frozen=True)
class FrozenEncoder:
    module: Any
    architecture: dict[str, Any]
    tokenizer: Tokenizer
    _vectors: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str) -> Self:
        if name == SCRATCH:
            raise InputError("embeddings needs a pretrained encoder. Give its Hugging Face name or folder.")
        encoder = make_encoder(name, [], None)
        return cls(encoder.module.eval(), encoder.architecture, encoder.tokenizer)

    @classmethod
    def stored(cls, folder: Path) -> Self:
        architecture = read_json(folder / "encoder.json")
        module = restored(lambda: rebuild(architecture), stored_weights(folder))
        return cls(module, architecture, plain_text_tokenizer(stored_tokenizer(folder)))

    def files(self) -> dict[str, bytes]:
        return {
            "encoder.json": json.dumps(self.architecture).encode(),
            "weights.safetensors": safetensors.torch.save(snapshot(self.module)),
            "tokenizer.json": self.tokenizer.to_str().encode(),
        }

    def vector(self, text: str) -> Floats:
        """Of a text that `learn` was given."""
        return self._vectors[text]

    @torch.no_grad()
    def learn(self, texts: Iterable[str]) -> None:
        """Encode the texts that are new. A vector is the mean of the states, scaled to a length of 1."""
        if len(self._vectors) > _MAX_KEPT:
            self._vectors.clear()
        new = [text for text in dict.fromkeys(texts) if text not in self._vectors]
        limit = min(_MAX_TOKENS, position_limit(self.architecture) or _MAX_TOKENS)
        ids = [tuple(encoding.ids[:limit] or [0]) for encoding in self.tokenizer.encode_batch(new)]
        device = best_device(None)
        by_ids: dict[tuple[int, ...], Floats] = {}
        in_batches = list(batches(sorted(set(ids), key=len), _BATCH_TOKENS)) if new else []
        for batch in progress_bar(in_batches, "Encoding", unit="batch"):
            tokens, present = (tensor.to(device) for tensor in padded(batch))
            with exact_fp32():
                output = self.module.to(device)(input_ids=tokens, attention_mask=present.long())
            sums = (output.last_hidden_state * present.unsqueeze(-1)).sum(1).cpu().numpy()
            by_ids.update(zip(batch, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))
        self._vectors.update(zip(new, map(by_ids.__getitem__, ids), strict=True))
