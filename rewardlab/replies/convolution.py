"""A small text classifier that trains in seconds: the judge, the forecaster and the discriminator."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.data import Floats, chunks
from rewardlab.reward.neural.encoders import MARKERS, word_tokenizer
from rewardlab.reward.neural.tokens import padded
from rewardlab.runs.devices import best_device
from rewardlab.runs.loop import Measures, Plan, adam, train
from rewardlab.runs.weights import Store, stored_tokenizer

_WIDTH = 48
_WINDOWS = (1, 2, 3)
_MAX_TOKENS = 60  # the newest are kept
_BATCH = 128
_EPOCHS = 2
_MIN_STEPS = 200


class TextClassifier(nn.Module):
    """Max-pooled convolutions (Kim, 2014) over each of its `fields`, such as a context and a reply."""

    def __init__(self, tokenizer: Tokenizer, fields: int) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.fields = fields
        self.words = nn.Embedding(tokenizer.get_vocab_size(), _WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)
        self.windows = nn.ModuleList(nn.Linear(size * _WIDTH, _WIDTH) for size in _WINDOWS)
        pooled = fields * len(_WINDOWS) * _WIDTH
        layers = nn.Dropout(0.25), nn.Linear(pooled, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1)
        self.head = nn.Sequential(*layers)

    def logits(self, *fields: Sequence[str]) -> Tensor:
        logits: Tensor = self.head(torch.cat([self._pooled(texts) for texts in fields], -1))
        return logits.squeeze(-1)

    def loss(self, targets: Sequence[float], *fields: Sequence[str]) -> Tensor:
        logits = self.logits(*fields)
        return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(targets))

    @torch.no_grad()
    def forward(self, *fields: Sequence[str]) -> Floats:
        """Probabilities, without dropout."""
        was_training = self.training
        parts = zip(*(chunks(texts, 256) for texts in fields), strict=True)
        batches = [self.eval().logits(*part).sigmoid().cpu() for part in parts]
        self.train(was_training)
        return torch.cat(batches).double().numpy()

    def embeddings(self, texts: Sequence[str]) -> list[Tensor]:
        return [self.words.weight.detach().cpu()[ids] for ids in self._ids(texts)]

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids[-_MAX_TOKENS:] for encoding in self.tokenizer.encode_batch_fast(list(texts))]

    def _pooled(self, texts: Sequence[str]) -> Tensor:
        rows = [[MARKERS["<s>"], *ids, MARKERS["</s>"]] for ids in self._ids(texts)]
        ids, present = (part.to(self.words.weight.device) for part in padded(rows))
        words = functional.pad(self.words(ids) * present.unsqueeze(-1), (0, 0, 0, max(_WINDOWS) - 1))
        shifted = [words[:, start : start + ids.shape[1]] for start in range(max(_WINDOWS))]
        layers = zip(_WINDOWS, self.windows, strict=True)
        by_window = [layer(torch.cat(shifted[:size], -1)) for size, layer in layers]
        return (torch.cat(by_window, -1).relu() * present.unsqueeze(-1)).amax(1)


CLASSIFIERS: Store[TextClassifier] = Store(
    "classifier",
    lambda classifier: ({"fields": classifier.fields}, classifier.tokenizer),
    lambda manifest, folder: TextClassifier(stored_tokenizer(folder), manifest["fields"]).to(best_device()),
)


def new_classifier(texts: Sequence[str], fields: int) -> TextClassifier:
    return TextClassifier(word_tokenizer(texts, 1 if len(texts) < 500 else 2), fields).to(best_device())


def fit_classifier(
    targets: Callable[[], Any], *fields: Sequence[str], title: str, settings: Mapping[str, Any], out: Path
) -> TextClassifier:
    """Learn numbers from 0 to 1. `targets()` is called only if `out` lacks the result. A tenth validates."""

    def plan() -> Plan[TextClassifier]:
        classifier = new_classifier([text for texts in fields for text in texts], len(fields))
        values = targets()
        order = Random(0).sample(range(len(values)), len(values))
        valid = order[: len(order) // 10] or order
        rows = order[len(order) // 10 :]

        def loss_on(chosen: Sequence[int]) -> Tensor:
            inputs = ([texts[i] for i in chosen] for texts in fields)
            return classifier.loss([values[i] for i in chosen], *inputs)

        def measure(step: int) -> Measures:
            return {"loss": float(np.mean([loss_on(part).item() for part in chunks(valid, 256)]))}

        steps = max(_EPOCHS * len(rows) // _BATCH, _MIN_STEPS)
        return Plan(
            policy=classifier,
            optimizer=adam(classifier.parameters(), 2e-3),
            steps=steps,
            loss=lambda step, rng: loss_on(rng.sample(rows, min(_BATCH, len(rows)))),
            every=steps // 8,
            measure=measure,
            merit=lambda measured: -measured["loss"],
        )

    return train(plan, title=title, settings={"seed": 0, **settings}, out=out, store=CLASSIFIERS).policy
