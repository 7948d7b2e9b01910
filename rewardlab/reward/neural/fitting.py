"""The training loop of one network."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from tqdm import tqdm

from rewardlab.core.corpus import Dialogue
from rewardlab.errors import listing
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.objective import Batch, Objective
from rewardlab.reward.neural.settings import Config
from rewardlab.storage import processes
from rewardlab.training.checkpoints import Progress, load_checkpoint, save_checkpoint
from rewardlab.training.devices import average_gradients, uses_bf16
from rewardlab.training.steps import descend, diverged, seeded
from rewardlab.training.weights import snapshot

_WARM_UP = 0.05  # of all steps, in the linear schedule
_VALIDATION_LISTS = 16  # in a batch


def fit(
    network: RewardNetwork,
    objective: Objective,
    train: Sequence[Dialogue],
    valid: Sequence[Dialogue],
    *,
    title: str,
    checkpoint: Path | None,
    report: Callable[[Progress], None],
) -> Progress:
    """Train until the epochs or the patience run out, and leave the best weights in `network`."""
    config = objective.config
    bf16 = uses_bf16(config.precision, network.offset.device)
    plan = _plan(train, config)
    per_epoch = len(plan) // (config.max_epochs or 1)
    validations = {
        math.ceil(k * per_epoch / config.validations_per_epoch) % per_epoch
        for k in range(config.validations_per_epoch)
    }
    held = [
        objective.batch(part, Random(f"{config.seed}:valid:{i}"))
        for i, part in enumerate(_chunks(valid, _VALIDATION_LISTS))
    ]
    optimizer = make_optimizer(network, config)
    best, progress = load_checkpoint(checkpoint, network, optimizer)

    losses: list[float] = []
    is_main = processes.rank() == 0
    with tqdm(plan, title, initial=progress.step, unit="step", mininterval=1, disable=not is_main) as bar:
        while not progress.finished:
            rng = seeded(f"{config.seed}:step:{progress.step}")
            rate = _rate(config, progress, len(plan))
            dialogues = plan[progress.step]
            batches = [objective.batch(part, rng) for part in _chunks(dialogues, config.lists_per_step)]
            losses.append(take_step(network, objective, optimizer, batches, rate, bf16))
            if not math.isfinite(losses[-1]):
                _stop_at_non_finite(progress, dialogues, has_best=bool(best))
                break
            progress.step += 1
            bar.update()
            if progress.step % per_epoch not in validations:
                continue

            measured = processes.gathered(_validate(network, objective, held, bf16))[0]  # so all stop alike
            if not math.isfinite(measured["valid_loss"]):
                _stop_at_non_finite(progress, valid, has_best=bool(best))
                break
            if gain := progress.is_gain(measured["valid_loss"], config.min_gain):
                best = snapshot(network)
            elif config.schedule == "plateau" and progress.stale % config.decay_after == 0:
                progress.rate_factor *= config.decay
            progress.finished = progress.stale >= config.patience or progress.step == len(plan)
            progress.history.append(
                {
                    "step": progress.step,
                    "epoch": progress.step / per_epoch,
                    "learning_rate": rate,
                    "train_loss": sum(losses) / len(losses),
                    **measured,
                    "best": gain,
                }
            )
            losses = []
            bar.set_postfix(valid_loss=f"{measured['valid_loss']:.3f}", refresh=False)
            if checkpoint and is_main:
                save_checkpoint(checkpoint, network, optimizer, best, progress)
            report(progress)

    network.load_state_dict(best)
    network.zero_grad()
    network.eval().requires_grad_(False)
    return progress


def make_optimizer(network: RewardNetwork, config: Config) -> torch.optim.Optimizer:
    """Gradients live across steps, so every process has one for each weight, used or not."""
    for weight in network.parameters():
        weight.grad = torch.zeros_like(weight)
    table = network.encoder.get_input_embeddings()
    if table.weight.is_cpu and isinstance(table, torch.nn.Embedding):
        table.sparse = True  # a batch then adds only its own rows to the dense gradient
    return torch.optim.AdamW(network.parameters(), config.rate, weight_decay=0, fused=True)


def take_step(
    network: RewardNetwork,
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    batches: Sequence[Batch],
    rate: float,
    bf16: bool,
) -> float:
    """One update from these batches. A loss or gradient that is not finite changes nothing."""
    network.train()
    lists, total = sum(len(batch.sizes) for batch in batches), 0.0
    for batch in batches:
        loss = objective(network, batch, bf16).loss * len(batch.sizes) / lists
        loss.backward()
        total += loss.item()
    average_gradients(network)
    if not (math.isfinite(total) and descend(optimizer, [rate], objective.config.clip)):
        return math.nan
    optimizer.zero_grad(set_to_none=False)
    return total


def _plan(train: Sequence[Dialogue], config: Config) -> list[Sequence[Dialogue]]:
    """The dialogues of every step."""
    epochs = (
        Random(f"{config.seed}:epoch:{e}").sample(train, len(train)) for e in range(config.max_epochs or 1)
    )
    return [part for order in epochs for part in _chunks(order, config.lists_per_step * config.accumulate)]


def _chunks(dialogues: Sequence[Dialogue], size: int) -> list[Sequence[Dialogue]]:
    return [dialogues[start : start + size] for start in range(0, len(dialogues), size)]


def _rate(config: Config, progress: Progress, steps: int) -> float:
    factor = progress.rate_factor
    if config.schedule == "linear":
        factor = min((progress.step + 1) / math.ceil(_WARM_UP * steps), 1 - progress.step / steps)
    return max(config.rate * factor, min(config.min_learning_rate, config.rate))


@torch.no_grad()
def _validate(
    network: RewardNetwork, objective: Objective, held: Sequence[Batch], bf16: bool
) -> dict[str, Any]:
    """The same lists every time, so that two validations differ only by the weights."""
    network.eval()
    outcomes = [objective(network, batch, bf16) for batch in held]
    sizes = [len(batch.sizes) for batch in held]
    margins, rewards = torch.cat([o.margins for o in outcomes]), torch.cat([o.rewards for o in outcomes])
    return {
        "valid_loss": sum(o.loss.item() * size for o, size in zip(outcomes, sizes, strict=True)) / sum(sizes),
        "valid_accuracy": (margins.sign().mean().item() + 1) / 2 if len(margins) else None,
        "valid_margin": margins.mean().item() if len(margins) else None,
        "lowest_reward": rewards.min().item(),
        "highest_reward": rewards.max().item(),
    }


def _stop_at_non_finite(progress: Progress, dialogues: Sequence[Dialogue], has_best: bool) -> None:
    message = (
        f"The loss was not finite at step {progress.step + 1}, on the dialogues "
        f"{listing(dialogue.id for dialogue in dialogues)}. Check their metrics, or lower learning_rate."
    )
    progress.notes.append(diverged(message, has_best=has_best))
