"""From a rollout's text to token ids, with each distinct piece tokenized once, and on to padded batches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from rewardlab.data import Rollout
from rewardlab.reward.kinds import Features
from rewardlab.reward.neural.inputs import Style, TurnText, turn_texts

Tokens = tuple[int, ...]

PUBLISHED_PART = 50  # tokens in each part of the published input, its closing marker included
_PARTS = ("state", "user", "action", "goal")
_PART_NAMES = {"action": "reply", "user": "observation"}
_BATCH_CHARACTERS = 1_000_000
_CONTEXT_SHARES = {"state": 96, "user": 128, "goal": 64}  # claimed in this order


class TurnInput(NamedTuple):
    """What the network reads for a turn. The others are empty unless `main` is a ledger."""

    main: Tokens
    wording: Tokens = ()
    silence: Tokens = ()


@dataclass(frozen=True)
class Layout:
    """The length limit and marker tokens of one model. Stored with it."""

    max_tokens: int
    start: int | None
    separator: int


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer
    style: Style
    layout: Layout
    features: Features | None = None

    def texts(self, rollout: Rollout) -> list[TurnText]:
        return list(turn_texts(rollout, self.style, self.features))

    def read(self, rollouts: Iterable[Rollout], cuts: Counter[str] | None = None) -> list[list[TurnInput]]:
        """The input of every turn, by rollout. `cuts` counts the turns that had each part cut."""
        return self.read_texts([self.texts(rollout) for rollout in rollouts], cuts)

    def read_texts(
        self, texts: Sequence[list[TurnText]], cuts: Counter[str] | None = None
    ) -> list[list[TurnInput]]:
        distinct = Counter(text for turns in texts for text in turns)
        pieces = list(dict.fromkeys(part for text in distinct for part in text if part is not None))
        ids = dict(zip(pieces, self._ids(pieces), strict=True))
        inputs = {}
        for text, count in distinct.items():
            whole = {name: ids[getattr(text, name)] for name in _PARTS}
            inputs[text], cut = self._lay_out(whole, None if text.silence is None else ids[text.silence])
            if cuts is not None:
                cuts.update({_PART_NAMES.get(name, name): count for name in cut})
        return [[inputs[text] for text in turns] for turns in texts]

    def with_action(self, text: TurnText, action: list[int]) -> Tokens:
        """A turn's input with these ids in place of its action's."""
        whole = dict(zip(_PARTS, self._ids([getattr(text, name) for name in _PARTS]), strict=True))
        return self._lay_out(whole | {"action": action}, None)[0].main

    def _ids(self, pieces: Sequence[str]) -> Iterable[list[int]]:
        """Encodings are large, so few are held at once, and of a long text only its two ends are kept."""
        ends = accumulate(len(piece) + 200 for piece in pieces)
        for _, batch in groupby(zip(ends, pieces, strict=True), lambda pair: pair[0] // _BATCH_CHARACTERS):
            texts = [piece for _, piece in batch]
            for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False):
                yield [self._numbers[i] for i in _cut(encoding.ids, 2 * self.layout.max_tokens)]

    @cached_property
    def _numbers(self) -> list[int]:
        """One object for each id, in place of one for each occurrence."""
        return list(range(max(self.tokenizer.get_vocab().values()) + 1))

    def _lay_out(self, whole: dict[str, list[int]], silence: list[int] | None) -> tuple[TurnInput, list[str]]:
        """A turn's input, and the names of the parts that were cut to fit."""
        if self.style.input == "published":
            kept = _last_tokens(whole, min(PUBLISHED_PART, self.layout.max_tokens // 3) - 1)
        else:
            kept = _share_room(whole, self.layout.max_tokens - len(whole) - 1)
        cut = [name for name, part in kept.items() if len(part) < len(whole[name])]
        if silence is None:
            return TurnInput(self._joined(*kept.values())), cut
        parts = kept["state"], kept["action"], _cut(silence, len(kept["state"]))
        return TurnInput(*map(self._joined, parts)), cut

    def _joined(self, *parts: list[int]) -> Tokens:
        """Each part ends on the separator. The published input has no start marker."""
        tokens = [] if self.layout.start is None or self.style.input == "published" else [self.layout.start]
        for part in parts:
            tokens += [*part, self.layout.separator]
        return tuple(tokens)


def _last_tokens(whole: dict[str, list[int]], count: int) -> dict[str, list[int]]:
    """The published input keeps the end of each part, and has nothing of the user."""
    return {name: part[-count:] for name, part in whole.items() if name != "user"}


def _share_room(whole: dict[str, list[int]], room: int) -> dict[str, list[int]]:
    """The reply is served first, so context is cut before it is."""
    kept = dict(whole)
    for name, share in {"action": room, **_CONTEXT_SHARES}.items():
        kept[name] = _cut(whole[name], min(share, room))
        room -= len(kept[name])
    return kept


def _cut(part: list[int], size: int) -> list[int]:
    """Both ends are kept."""
    return part if len(part) <= size else part[: size - size // 2] + part[len(part) - size // 2 :]


def batches(by_length: Sequence[Tokens], token_budget: int) -> Iterator[Sequence[Tokens]]:
    """Runs of inputs, sorted short to long, that stay within the budget once padded."""
    start = 0
    for end, tokens in enumerate(by_length):
        if end > start and (end - start + 1) * _width(len(tokens)) > token_budget:
            yield by_length[start:end]
            start = end
    yield by_length[start:]


def padded_batch(batch: Sequence[Tokens], token_budget: int, limit: int) -> tuple[Tensor, Tensor]:
    """Pad a batch to one of a few shapes, repeating its first row at the end if need be.

    oneDNN compiles a kernel for each shape that it meets. Rounding the shapes lets it reuse them,
    which on a small encoder saves far more than the padding costs.
    """
    width = min(_width(len(batch[-1])), limit)
    rows = min(len(batch) + -len(batch) % max(1, min(16, 512 // width)), token_budget // width)
    return padded([*batch, *[batch[0]] * (rows - len(batch))], width)


def _width(length: int) -> int:
    return length + -length % (4 if length <= 32 else 8 if length <= 96 else 32)


def padded(rows: Sequence[Sequence[int]], width: int = 0) -> tuple[Tensor, Tensor]:
    """The rows as one tensor, and where they are real. That comes from lengths, never from ids."""
    lengths = np.array([len(row) for row in rows])
    present = np.arange(max(width, lengths.max())) < lengths[:, None]
    values = np.zeros(present.shape, dtype=np.int64)
    values[present] = np.fromiter(chain.from_iterable(rows), np.int64)
    return torch.from_numpy(values), torch.from_numpy(present)
