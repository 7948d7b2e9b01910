"""Training one network, as a plan for the shared loop."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from random import Random
from typing import Any

import torch
from torch import Tensor

from rewardlab.data.corpus import Dialogue
from rewardlab.data.lists import chunks
from rewardlab.errors import listing
from rewardlab.reward.kinds import LOSSES
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.objective import Batch, Objective
from rewardlab.reward.neural.settings import Config
from rewardlab.runs import processes
from rewardlab.runs.devices import uses_bf16
from rewardlab.runs.loop import Plan

_WARM_UP = 0.05  # of all steps, in the linear schedule
_VALIDATION_LISTS = 16  # in a batch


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
