"""The device, its precision, and sharing a step's work among processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rewardlab.errors import InputError, listing
from rewardlab.runs import processes

Item = TypeVar("Item")


def best_device(name: str | None = None) -> torch.device:
    """The device of this name, or that in $REWARDLAB_DEVICE, or else the machine's accelerator or CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kinds = ["cpu", *([accelerator.type] if accelerator else [])]
    if name := name or os.environ.get("REWARDLAB_DEVICE"):
        kind, _, index = str(name).partition(":")
        if kind not in kinds or (index and not (index.isdigit() and int(index) < _device_count(kind))):
            raise InputError(f"This machine has no device {name!r}. Choose from: {listing(kinds)}.")
        return torch.device(name)
    if accelerator is None or (accelerator.type == "mps" and processes.count() > 1):
        return torch.device("cpu")
    rank = int(os.environ.get("LOCAL_RANK", 0))
    return torch.device(accelerator.type, rank % _device_count(accelerator.type))


def _device_count(kind: str) -> int:
    return 1 if kind == "cpu" else torch.accelerator.device_count()


def own_random_state() -> AbstractContextManager[None]:
    """Inside, torch can be seeded without moving the caller's generators, on the CPU or an accelerator."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(range(_device_count(accelerator.type)), device_type=accelerator.type)


@contextmanager
def exact_fp32() -> Iterator[None]:
    """By default, cuDNN runs recurrent layers in TF32, which keeps only three digits."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.rnn]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            # What was read may have been inherited from torch's main switch, and should go on following it.
            backend.fp32_precision = "none"
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


@contextmanager
def without_cudnn() -> Iterator[None]:
    """`cudnn.flags` would do, but raises once TF32 was set through `fp32_precision`."""
    before = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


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
    share = compute(items[mine] or items[:1])[: len(items[mine])]
    rows = share.new_zeros(len(items), share.shape[1])
    rows[mine] = share.detach()
    torch.distributed.all_reduce(rows)
    rows[mine] += count * (share - share.detach())
    return rows


def average_gradients(module: nn.Module) -> None:
    if (count := processes.count()) > 1:
        for weight in module.parameters():
            assert weight.grad is not None
            torch.distributed.all_reduce(weight.grad.div_(count))
