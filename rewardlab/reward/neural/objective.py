"""From dialogues to lists of rollouts, and from a batch of lists to its loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, zip_longest
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rewardlab import losses
from rewardlab.data.corpus import Dialogue
from rewardlab.data.labels import ordered_turns
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.evaluation.edits import Edit
from rewardlab.reward.neural.batching import padded
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Reader, TurnInput

LONGEST_LIST = 16  # when list_size is None, larger dialogues are sampled down to this


class Damage(NamedTuple):
    copies: int  # for each list of a batch
    margin: float = 0.3  # by which a copy's total should fall below the original's


# The edits that a network trains against. Repeats and blanks bring the encoder few new inputs, so more
# copies cost little. A blanked turn may have been idle, so there a tie is fine.
DAMAGES = {"some spam": Damage(2), "repeat": Damage(3), "stutter": Damage(1), "any blank": Damage(3, 0)}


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
    ordered_turns: list[tuple[int, int, int]]  # a row, and two of its turns, the one labelled better first


class BatchResult(NamedTuple):
    loss: Tensor
    margins: Tensor  # the better rollout's total less the worse one's, for each pair
    rewards: Tensor


@dataclass(frozen=True)
class Objective:
    config: Config
    reader: Reader
    inputs: Mapping[Key, list[TurnInput]]
    labels: Mapping[Key, float]
    good: frozenset[Key]  # the rollouts that may be damaged; a failed one could truly gain
    edits: Mapping[str, Edit]  # those of DAMAGES that suit the corpus
    ranking_loss: Callable[..., Tensor]
    has_intercept: bool  # as a loss needs that does not compare within tasks

    def batch(self, dialogues: Sequence[Dialogue], rng: Random) -> Batch:
        lists = [self._draw(dialogue.rollouts, rng) for dialogue in dialogues]
        rollouts = [rollout for drawn in lists for rollout in drawn]
        good = [row for row, rollout in enumerate(rollouts) if rollout.key in self.good]
        damaged = []
        copies = []
        for name, edit in self.edits.items():
            damage = DAMAGES[name]
            for row in rng.sample(good, min(len(good), damage.copies * len(lists))):
                changed = edit.change(rollouts[row], rng) or rollouts[row]
                same = [a == b for a, b in zip_longest(changed.turns, rollouts[row].turns)]
                if not all(same):
                    damaged.append(changed)
                    replaces = len(same) == len(rollouts[row].turns)
                    copies.append(Copy(row, same.index(False), replaces, damage.margin))
        labels = [self.labels[rollout.key] for rollout in rollouts]
        inputs = [self.inputs[rollout.key] for rollout in rollouts] + self.reader.read(damaged)
        labelled = enumerate(rollouts if self.config.turn_labels else ())
        ordered = [(row, *pair) for row, rollout in labelled for pair in ordered_turns(rollout)]
        return Batch(list(map(len, lists)), labels, inputs, copies, ordered)

    def __call__(self, network: RewardNetwork, batch: Batch, bf16: bool) -> BatchResult:
        config = self.config
        real = len(batch.labels)
        rewards = network(batch.inputs, config.token_budget, bf16, shared=True)
        sums = rewards.sum(1)
        lists = [range(start, end) for start, end in pairwise([0, *accumulate(batch.sizes)])]
        rows, mask = (tensor.to(sums.device) for tensor in padded(lists))
        totals = sums[rows]
        labels = torch.tensor(batch.labels, device=sums.device)[rows]

        real_turns = padded([[0] * len(turns) for turns in batch.inputs[:real]])[1].to(sums.device)
        if config.loss == "value":  # the rewards so far predict the label, after every turn
            so_far = rewards[:real, : real_turns.shape[1]].cumsum(1) + network.offset
            loss = self.ranking_loss(so_far, labels[mask].unsqueeze(1).expand_as(so_far), real_turns)
        else:
            predicted = totals + network.offset if self.has_intercept else totals
            by_turn = rewards[:real, : real_turns.shape[1]][rows]
            turn_mask = real_turns[rows] & mask.unsqueeze(-1)
            loss = losses.called(self.ranking_loss, predicted, labels, mask, by_turn, turn_mask)
        if batch.ordered_turns:
            row, higher, lower = torch.tensor(batch.ordered_turns, device=sums.device).T
            loss = loss + functional.softplus(rewards[row, lower] - rewards[row, higher]).mean()
        # Ranking says nothing of what all of a dialogue's rollouts share, or of the scale. This does.
        loss = loss + config.idle_penalty * rewards[:real].square().sum(1).mean()
        if batch.copies:
            loss = loss + config.damage * _damage_loss(rewards, batch.copies)
        better = (labels.unsqueeze(-1) > labels.unsqueeze(-2)) & mask.unsqueeze(-1) & mask.unsqueeze(-2)
        margins = (totals.unsqueeze(-1) - totals.unsqueeze(-2))[better]
        return BatchResult(loss, margins.detach(), rewards[:real, : real_turns.shape[1]][real_turns].detach())

    def _draw(self, rollouts: Sequence[Rollout], rng: Random) -> list[Rollout]:
        """Uniformly; with replacement only if the dialogue has too few."""
        size = self.config.list_size or min(len(rollouts), LONGEST_LIST)
        return rng.sample(rollouts, size) if size <= len(rollouts) else rng.choices(rollouts, k=size)


def _damage_loss(rewards: Tensor, copies: Sequence[Copy]) -> Tensor:
    """A copy should earn less in total, and already at its first damaged turn.

    Without the second, the model pays for the damage at once and takes it back later.
    """
    columns = zip(*copies, strict=True)
    original, turn, replaces, margin = (torch.tensor(column, device=rewards.device) for column in columns)
    before = rewards.index_select(0, original)
    after = rewards[-len(copies) :]
    at = turn.unsqueeze(1)
    in_total = after.sum(1) - before.sum(1)
    at_once = after.gather(1, at).squeeze(1) - before.gather(1, at).squeeze(1) * replaces
    return ((in_total + margin).relu() + (at_once + margin).relu()).mean()


def builtin_loss(config: Config, is_binary: bool) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    power = config.power if config.transform == "power" else None
    if config.loss in ("value", "pointwise"):
        return partial(losses.pointwise, binary=is_binary and config.loss == "pointwise")
    if config.loss == "listmle":
        return partial(losses.listmle, power=power, temperature=config.temperature)
    return partial(losses.listnet, power=power) if config.loss == "listnet" else losses.pairwise
