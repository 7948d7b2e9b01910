"""A loss of `rl.losses`, or a user's, as a term of the linear fit. torch gives its gradient by each score."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rewardlab import losses
from rewardlab.data import Flags, Floats, Ints, chunks
from rewardlab.errors import InputError
from rewardlab.reward.linear.regression import fit_weights
from rewardlab.runs.functions import function_name

Rows = Sequence[Sequence[int]]
_LONGEST_LIST = 64  # a task with more rollouts gives several lists
_MAX_CELLS = 2**22  # of pairs or of turns, in one call of the loss


@dataclass(frozen=True)
class AnyLoss:
    """The loss is a mean over lists, so each list is given the weight that it has in the default loss."""

    loss: Callable[..., Tensor]
    lists: Rows  # of rollouts
    labels: Floats  # of every rollout
    weight: float  # of one list
    turn_starts: Ints | None  # each rollout's first row of turns, and their end, if the loss reads those
    offsets: Floats  # what is known of each rollout's total before any turn

    @classmethod
    def of(cls, loss: Callable[..., Tensor], tasks: Rows, labels: Floats, size: float, starts: Ints) -> Self:
        lists = []
        for rows in tasks:
            parts = math.ceil(len(rows) / _LONGEST_LIST)
            lists += [rows[part::parts] for part in range(parts)]
        return cls(loss, lists, labels, size / len(lists), starts if reads_turns(loss) else None, 0 * labels)

    def beyond(self, expected: Floats, rows: int) -> Self:
        """With what each request predicts added to its total, in the unit that this loss gives to totals."""
        slope_and_bar = np.zeros((rows, 2))
        slope_and_bar[: len(expected), 0], slope_and_bar[len(expected), 1] = expected, 1
        slope, _ = fit_weights(sparse.csr_array(slope_and_bar), [self], 1e-6, np.zeros(2))
        return replace(self, offsets=slope * expected)

    @property
    def size(self) -> float:
        return self.weight * len(self.lists)

    def among(self, rollouts: Flags) -> Self:
        return replace(self, lists=[rows for rows in self.lists if rollouts[rows[0]]])

    @torch.enable_grad()
    def __call__(self, scores: Floats) -> tuple[float, Floats]:
        leaf = torch.tensor(scores, dtype=torch.float32, requires_grad=True)
        offsets = torch.tensor(self.offsets, dtype=torch.float32)
        total, gradient = 0.0, np.zeros(len(scores))
        for rows, mask, labels, turn_rows, turn_mask in self._batches:
            totals = (leaf[rows] + offsets[rows] - leaf[len(self.labels)]) * mask
            rewards = leaf[turn_rows] * turn_mask
            loss = losses.called(self.loss, totals, labels.clone(), mask.clone(), rewards, turn_mask)
            total += self.weight * len(rows) * loss.item()
            gradient += self.weight * len(rows) * torch.autograd.grad(loss, leaf)[0].numpy()
        if not (np.isfinite(total) and np.isfinite(gradient).all()):
            what = "a gradient that is not finite" if np.isfinite(total) else total
            raise InputError(
                f"The loss {function_name(self.loss)} gave {what}. Look in it for a division by 0, or a "
                "logarithm or root of 0: all totals are 0 at the start, and so is every masked place."
            )
        return total, gradient

    @cached_property
    def _batches(self) -> list[tuple[Tensor, ...]]:
        longest = max(map(len, self.lists), default=1)
        turns = 0 if self.turn_starts is None else int(np.diff(self.turn_starts).max())
        size = max(_MAX_CELLS // (longest * max(longest, turns)), 1)
        return list(map(self._batch, chunks(self.lists, size)))

    def _batch(self, lists: Rows) -> tuple[Tensor, ...]:
        mask = np.arange(max(map(len, lists))) < np.array([[len(rows)] for rows in lists])
        rows = np.zeros(mask.shape, dtype=int)
        rows[mask] = np.concatenate(lists)
        starts = np.zeros(len(self.labels) + 1, dtype=int) if self.turn_starts is None else self.turn_starts
        lengths = np.diff(starts)[rows] * mask
        turn_mask = np.arange(lengths.max()) < lengths[..., None]
        turn_rows = (starts[rows][..., None] + np.arange(lengths.max())) * turn_mask
        labels = (self.labels[rows] * mask).astype(np.float32)
        return tuple(map(torch.from_numpy, (rows, mask, labels, turn_rows, turn_mask)))


def reads_turns(loss: Callable[..., Tensor]) -> bool:
    return not {"rewards", "turn_mask"}.isdisjoint(inspect.signature(loss).parameters)
