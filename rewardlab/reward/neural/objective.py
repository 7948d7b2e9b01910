"""What a network is trained on: lists of rollouts, their loss, and the plan for the shared loop."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import accumulate, pairwise, zip_longest
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rewardlab import losses
from rewardlab.data import Dialogue, Key, Rollout, chunks
from rewardlab.data.labels import ordered_turns
from rewardlab.errors import listing
from rewardlab.evaluation.edits import Edit
from rewardlab.reward.kinds import LOSSES
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Reader, TurnInput, padded
from rewardlab.runs import processes
from rewardlab.runs.devices import uses_bf16
from rewardlab.runs.loop import Plan

LONGEST_LIST = 16  # when list_size is None, larger dialogues are sampled down to this
_WARM_UP = 0.05  # of all steps, in the linear schedule
_VALIDATION_LISTS = 16  # in a batch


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


def network_plan(
    network: RewardNetwork, objective: Objective, train: Sequence[Dialogue], valid: Sequence[Dialogue]
) -> Plan[RewardNetwork]:
    config = objective.config
    epochs = objective.config.max_epochs or 1
    bf16 = uses_bf16(config.precision, network.offset.device)
    optimizer = make_optimizer(network, config)
    orders = (Random(f"{config.seed}:epoch:{epoch}").sample(train, len(train)) for epoch in range(epochs))
    steps = [part for order in orders for part in chunks(order, config.lists_per_step * config.accumulate)]
    parts = enumerate(chunks(valid, _VALIDATION_LISTS))
    held = [objective.batch(part, Random(f"{config.seed}:valid:{i}")) for i, part in parts]
    since_validation: list[float] = []

    def loss(step: int, rng: Random) -> Iterator[Tensor]:
        since_validation.append(0.0)
        for part in chunks(steps[step], config.lists_per_step):
            share = objective(network, objective.batch(part, rng), bf16).loss * len(part) / len(steps[step])
            since_validation[-1] += share.item()
            yield share

    def measure(step: int) -> dict[str, Any]:
        row = {"epoch": step * epochs / len(steps), "learning_rate": optimizer.param_groups[0]["lr"]}
        row["train_loss"] = sum(since_validation) / len(since_validation)
        since_validation.clear()
        return row | processes.gathered(_validate(network, objective, held, bf16))[0]  # so all stop alike

    def linear(step: int) -> float:
        return min((step + 1) / math.ceil(_WARM_UP * len(steps)), 1 - step / len(steps))

    return Plan(
        policy=network,
        optimizer=optimizer,
        steps=len(steps),
        loss=loss,
        every=Fraction(len(steps), epochs * config.validations_per_epoch),
        measure=measure,
        merit=lambda measured: -measured["valid_loss"] if math.isfinite(measured["valid_loss"]) else math.nan,
        start_competes=False,
        min_gain=config.min_gain,
        patience=config.patience,
        decay=config.decay if config.schedule == "plateau" else 1.0,
        decay_after=config.decay_after,
        schedule=linear if config.schedule == "linear" else lambda step: 1.0,
        min_rate=config.min_learning_rate,
        clip=config.clip,
        is_shared=True,
        advice=lambda step: (
            f"Check the metrics of {listing(d.id for d in steps[step])}, or lower learning_rate."
            if config.loss in LOSSES
            else f"Look for a division by 0 or a logarithm of 0 in {config.loss.partition('@')[0]}."
        ),
    )


def make_optimizer(network: RewardNetwork, config: Config) -> torch.optim.Optimizer:
    """Gradients live across steps, so every process has one for each weight, used or not."""
    for weight in network.parameters():
        weight.grad = torch.zeros_like(weight)
    table = network.encoder.get_input_embeddings()
    if table.weight.is_cpu and isinstance(table, torch.nn.Embedding):
        table.sparse = True  # a batch then adds only its own rows to the dense gradient
    return torch.optim.AdamW(network.parameters(), config.rate, weight_decay=0, fused=True)


def _validate(network: RewardNetwork, objective: Objective, held: list[Batch], bf16: bool) -> dict[str, Any]:
    """The same lists every time, so that two validations differ only by the weights."""
    network.eval()
    results = [objective(network, batch, bf16) for batch in held]
    sizes = [len(batch.sizes) for batch in held]
    margins = torch.cat([o.margins for o in results])
    rewards = torch.cat([o.rewards for o in results])
    return {
        "valid_loss": sum(o.loss.item() * size for o, size in zip(results, sizes, strict=True)) / sum(sizes),
        "valid_accuracy": (margins.sign().mean().item() + 1) / 2 if len(margins) else None,
        "valid_margin": margins.mean().item() if len(margins) else None,
        "lowest_reward": rewards.min().item(),
        "highest_reward": rewards.max().item(),
    }
