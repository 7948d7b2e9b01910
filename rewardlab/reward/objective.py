"""From dialogues to lists of rollouts, and from a batch of lists to its loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from rewardlab import losses
from rewardlab.corpus import Corpus, Dialogue, Rollout
from rewardlab.labels import label_of
from rewardlab.reward.batching import padded
from rewardlab.reward.config import Config
from rewardlab.reward.damage import Damage
from rewardlab.reward.network import RewardNetwork
from rewardlab.reward.tokens import Reader, TurnInput

Key = tuple[str, str]

LONGEST_LIST = 16  # when list_size is None, larger dialogues are sampled down to this


class Batch(NamedTuple):
    """Lists of rollouts, then damaged copies. `originals` has the row that each copy came from."""

    dialogue_ids: list[str]
    sizes: list[int]
    labels: list[float]
    inputs: list[list[TurnInput]]
    originals: list[int]
    margins: list[float]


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
        copies = [
            (row, damage.change(rollouts[row], rng), damage.margin)
            for damage in self.damages.values()
            for row in rng.sample(good, min(len(good), damage.copies * len(lists)))
        ]
        damaged = self.reader.read(copy for _, copy, _ in copies)
        return Batch(
            [dialogue.id for dialogue in dialogues],
            [len(drawn) for drawn in lists],
            [self.labels[rollout.key] for rollout in rollouts],
            [self.inputs[rollout.key] for rollout in rollouts] + damaged,
            [row for row, _, _ in copies],
            [margin for _, _, margin in copies],
        )

    def __call__(self, network: RewardNetwork, batch: Batch, bf16: bool) -> Outcome:
        config, real = self.config, len(batch.labels)
        rewards = network(batch.inputs, config.token_budget, bf16)
        sums = rewards.turns.sum(1)
        lists = [
            range(end - size, end) for size, end in zip(batch.sizes, accumulate(batch.sizes), strict=True)
        ]
        rows, mask = (tensor.to(sums.device) for tensor in padded(lists))
        totals, labels = sums[rows], torch.tensor(batch.labels, device=sums.device)[rows]

        loss = self._ranking_loss(totals, labels, mask, network.offset)
        loss = loss + config.wording_penalty * rewards.from_wording[:real].abs().sum(1).mean()
        # Ranking says nothing of what all of a dialogue's rollouts share. This holds it near 0.
        loss = loss + config.idle_penalty * rewards.turns[:real].square().sum(1).mean()
        if batch.originals:
            shortfall = sums[real:] - sums[batch.originals] + sums.new_tensor(batch.margins)
            loss = loss + config.damage * shortfall.relu().mean()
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
