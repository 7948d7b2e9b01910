"""From dialogues to lists of rollouts, and from a batch of lists to its loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from rewardlab import losses
from rewardlab.core.corpus import Corpus, Dialogue, Rollout
from rewardlab.core.labels import label_of
from rewardlab.reward.neural.batching import padded
from rewardlab.reward.neural.damage import Damage
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Reader, TurnInput

Key = tuple[str, str]

LONGEST_LIST = 16  # when list_size is None, larger dialogues are sampled down to this


class Copy(NamedTuple):
    """How a damaged copy relates to its original."""

    original: int  # its row in the batch
    turn: int  # the first turn that differs
    replaces: bool  # False if that turn is an extra one
    margin: float


class Batch(NamedTuple):
    """`inputs` holds the lists' rollouts, then the damaged copies."""

    sizes: list[int]
    labels: list[float]
    inputs: list[list[TurnInput]]
    copies: list[Copy]


class Outcome(NamedTuple):
    loss: Tensor
    margins: Tensor  # the better rollout's total less the worse one's, for each pair
    rewards: Tensor


def learnable(corpus: Corpus, weights: Mapping[str, float], loss: str) -> list[Dialogue]:
    """The dialogues from which this loss learns anything, with their labelled rollouts only."""
    dialogues = []
    for dialogue in corpus:
        labelled = tuple(r for r in dialogue.rollouts if not math.isnan(label_of(r, weights)))
        if len({label_of(rollout, weights) for rollout in labelled}) > (loss != "pointwise"):
            dialogues.append(Dialogue(dialogue.id, labelled))
    return dialogues


@dataclass(frozen=True)
class Objective:
    config: Config
    reader: Reader
    inputs: Mapping[Key, list[TurnInput]]
    labels: Mapping[Key, float]
    good: frozenset[Key]  # the rollouts that may be damaged; a failed one could truly gain
    damages: Mapping[str, Damage]
    is_binary: bool

    def batch(self, dialogues: Sequence[Dialogue], rng: Random) -> Batch:
        lists = [self._draw(dialogue.rollouts, rng) for dialogue in dialogues]
        rollouts = [rollout for drawn in lists for rollout in drawn]
        good = [row for row, rollout in enumerate(rollouts) if rollout.key in self.good]
        damaged, copies = [], []
        for damage in self.damages.values():
            for row in rng.sample(good, min(len(good), damage.copies * len(lists))):
                changed = damage.change(rollouts[row], rng)
                same = [a == b for a, b in zip_longest(changed.turns, rollouts[row].turns)]
                if not all(same):
                    damaged.append(changed)
                    copies.append(
                        Copy(row, same.index(False), len(same) == len(rollouts[row].turns), damage.margin)
                    )
        return Batch(
            [len(drawn) for drawn in lists],
            [self.labels[rollout.key] for rollout in rollouts],
            [self.inputs[rollout.key] for rollout in rollouts] + self.reader.read(damaged),
            copies,
        )

    def __call__(self, network: RewardNetwork, batch: Batch, bf16: bool) -> Outcome:
        config, real = self.config, len(batch.labels)
        rewards = network(batch.inputs, config.token_budget, bf16, shared=True)
        sums = rewards.turns.sum(1)
        lists = [
            range(end - size, end) for size, end in zip(batch.sizes, accumulate(batch.sizes), strict=True)
        ]
        rows, mask = (tensor.to(sums.device) for tensor in padded(lists))
        totals, labels = sums[rows], torch.tensor(batch.labels, device=sums.device)[rows]

        loss = self._ranking_loss(totals, labels, mask, network.offset)
        loss = loss + config.wording_penalty * rewards.from_wording[:real].abs().sum(1).mean()
        # Ranking says nothing of what all of a dialogue's rollouts share, or of the scale. This does.
        loss = loss + config.idle_penalty * rewards.turns[:real].square().sum(1).mean()
        if batch.copies:
            loss = loss + config.damage * _damage_loss(rewards.turns, batch.copies)
        better = (labels.unsqueeze(-1) > labels.unsqueeze(-2)) & mask.unsqueeze(-1) & mask.unsqueeze(-2)
        margins = (totals.unsqueeze(-1) - totals.unsqueeze(-2))[better]
        real_turns = padded([[0] * len(turns) for turns in batch.inputs[:real]])[1].to(sums.device)
        return Outcome(
            loss, margins.detach(), rewards.turns[:real, : real_turns.shape[1]][real_turns].detach()
        )

    def _draw(self, rollouts: Sequence[Rollout], rng: Random) -> list[Rollout]:
        """Uniformly; with replacement only if the dialogue has too few."""
        size = self.config.list_size or min(len(rollouts), LONGEST_LIST)
        return rng.sample(rollouts, size) if size <= len(rollouts) else rng.choices(rollouts, k=size)

    def _ranking_loss(self, totals: Tensor, labels: Tensor, mask: Tensor, offset: Tensor) -> Tensor:
        config = self.config
        power = config.power if config.transform == "power" else None
        if config.loss == "listnet":
            return losses.listnet(totals, labels, mask, power=power)
        if config.loss == "listmle":
            return losses.listmle(totals, labels, mask, power=power, temperature=config.temperature)
        if config.loss == "pointwise":
            return losses.pointwise(totals + offset, labels, mask, binary=self.is_binary)
        return losses.pairwise(totals, labels, mask)


def _damage_loss(rewards: Tensor, copies: Sequence[Copy]) -> Tensor:
    """A copy should earn less in total, and already at its first damaged turn.

    Without the second, the model pays for the damage at once and takes it back later.
    """
    original, turn, replaces, margin = (
        torch.tensor(column, device=rewards.device) for column in zip(*copies, strict=True)
    )
    before, after, at = rewards.index_select(0, original), rewards[-len(copies) :], turn.unsqueeze(1)
    in_total = after.sum(1) - before.sum(1)
    at_once = after.gather(1, at).squeeze(1) - before.gather(1, at).squeeze(1) * replaces
    return ((in_total + margin).relu() + (at_once + margin).relu()).mean()
