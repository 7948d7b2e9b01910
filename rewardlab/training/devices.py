"""The device, its precision, and sharing a step's work among processes."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from rewardlab.storage import processes

Item = TypeVar("Item")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() and processes.count() == 1 else "cpu")


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so "auto" takes it only where the hardware has it."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def in_shares(compute: Callable[[Sequence[Item]], Tensor], items: Sequence[Item]) -> Tensor:
    """A row for each item. Every process must pass the same items: it computes its share, and gets all.

    A process's gradient flows through its own rows alone, scaled so that `average_gradients` makes
    it whole. Sharing items, not lists, keeps the processes equally busy however uneven the lists are.
    """
    if (count := processes.count()) == 1:
        return compute(items)
    mine = slice(processes.rank(), None, count)
    own = compute(items[mine] or items[:1])[: len(items[mine])]
    rows = own.new_zeros(len(items), own.shape[1])
    rows[mine] = own.detach()
    torch.distributed.all_reduce(rows)
    rows[mine] += count * (own - own.detach())
    return rows


def average_gradients(module: nn.Module) -> None:
    if (count := processes.count()) > 1:
        for weight in module.parameters():
            assert weight.grad is not None
            torch.distributed.all_reduce(weight.grad.div_(count))
