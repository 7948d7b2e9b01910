"""One step of any training loop: its randomness, its update, and what to do if it diverges."""

import math
import warnings
from collections.abc import Sequence
from random import Random

import torch
from torch import nn

from rewardlab.errors import InputError


def seeded(name: str) -> Random:
    """Seed torch and a new generator by a step's name alone, so that a resumed run equals an unbroken one."""
    rng = Random(name)
    torch.manual_seed(rng.getrandbits(32))
    return rng


def descend(optimizer: torch.optim.Optimizer, rates: Sequence[float], clip: float) -> bool:
    """Clip each group's gradient and update at its rate. One that is not finite changes nothing."""
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
        if not math.isfinite(nn.utils.clip_grad_norm_(group["params"], clip).item()):
            return False
    optimizer.step()
    return True


def diverged(message: str, *, has_best: bool) -> str:
    """Warn and return the warning, or raise if there are no weights to fall back on."""
    if not has_best:
        raise InputError(message)
    message = f"{message} Training stopped, and the best weights so far were kept."
    warnings.warn(message, stacklevel=4)
    return message
