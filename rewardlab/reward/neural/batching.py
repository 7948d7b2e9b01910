"""Length-sorted batches under a token budget."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from rewardlab.reward.neural.tokens import Tokens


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
