"""Ranking losses, as pure functions with one signature.

`totals`, `labels` and `mask` have the shape (..., list). A higher label is better, and True in
`mask` means present; what stands at masked places never matters. The result is the mean over
lists, or with `reduction="none"` one loss for each list, of shape (...).
"""

import inspect
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from rewardlab.errors import InputError

Reduction = Literal["mean", "none"]

__all__ = ["listmle", "listnet", "pairwise", "pointwise"]


def listnet(
    totals: Tensor,
    labels: Tensor,
    mask: Tensor | None = None,
    *,
    power: float | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """-Σᵢ (Sᵢ/ΣS) log(Φ(Jᵢ)/ΣΦ(J)), with Φ(J) = exp(J), or J^power for positive totals.

    RewardNet of Feng et al. (2023). A list whose labels are all 0 contributes nothing.
    """
    totals, labels, mask = _masked(totals, labels, mask)
    if (labels < 0).any():
        raise InputError(
            "ListNet divides labels by their sum, so it cannot take negative labels. "
            "Shift them to start at 0, or use the 'listmle' or 'pairwise' loss."
        )
    logits = _log_transform(totals, mask, power, temperature=1.0)
    log_shares = logits.masked_fill(~mask, torch.finfo(logits.dtype).min).log_softmax(-1)
    targets = labels / labels.sum(-1, keepdim=True).clamp_min(torch.finfo(labels.dtype).tiny)
    return _reduce(-(targets * log_shares.masked_fill(~mask, 0)).sum(-1), reduction)


def listmle(
    totals: Tensor,
    labels: Tensor,
    mask: Tensor | None = None,
    *,
    power: float | None = None,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
) -> Tensor:
    """-Σₖ log(Φ(Jₖ) / (Φ(Jₖ) + Σ Φ(Jᵢ) over Sᵢ < Sₖ)), with Φ(J) = exp(J/τ) or J^power.

    RewardMLE of Feng et al. (2023). Tied items do not compete, so their order does not matter.
    """
    totals, labels, mask = _masked(totals, labels, mask)
    logits = _log_transform(totals, mask, power, temperature)
    itself = torch.eye(totals.shape[-1], dtype=torch.bool, device=totals.device)
    rivals = (_gaps(labels, mask) > 0) | itself
    advantage = logits.unsqueeze(-2) - logits.unsqueeze(-1)
    return _reduce(advantage.masked_fill(~rivals, -torch.inf).logsumexp(-1).sum(-1), reduction)


def pairwise(
    totals: Tensor, labels: Tensor, mask: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """-Σ (Sᵢ - Sⱼ) log σ(Jᵢ - Jⱼ) over pairs with Sᵢ > Sⱼ, divided by the sum of the weights.

    Bradley-Terry, weighted by the gap so that near-ties count little.
    """
    totals, labels, mask = _masked(totals, labels, mask)
    weights = _gaps(labels, mask)
    losses = functional.softplus(totals.unsqueeze(-2) - totals.unsqueeze(-1))
    weight = weights.sum((-2, -1)).clamp_min(torch.finfo(weights.dtype).tiny)
    return _reduce((weights * losses).sum((-2, -1)) / weight, reduction)


def pointwise(
    totals: Tensor,
    labels: Tensor,
    mask: Tensor | None = None,
    *,
    binary: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """The mean of (J - S)², or with `binary` the cross-entropy of σ(J) against S in [0, 1].

    It alone learns from tied lists, and from lists of one.
    """
    totals, labels, mask = _masked(totals, labels, mask)
    if binary:
        losses = functional.binary_cross_entropy_with_logits(totals, labels, reduction="none")
    else:
        losses = (totals - labels) ** 2
    return _reduce((losses * mask).sum(-1) / mask.sum(-1).clamp_min(1), reduction)


def called(
    loss: Callable[..., Tensor],
    totals: Tensor,
    labels: Tensor,
    mask: Tensor,
    rewards: Tensor,
    turn_mask: Tensor,
) -> Tensor:
    """The value of any loss. One that names `rewards` or `turn_mask` also gets those."""
    asked = inspect.signature(loss).parameters
    by_turn = {"rewards": rewards, "turn_mask": turn_mask}
    value = loss(totals, labels, mask, **{name: by_turn[name] for name in by_turn if name in asked})
    if not isinstance(value, Tensor) or value.ndim or (totals.requires_grad and not value.requires_grad):
        raise InputError(
            f"The loss gave {value!r:.80}. Return one number, as a tensor that depends on the totals."
        )
    return value


def _masked(totals: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Zeros at masked places, so that a NaN there reaches neither the loss nor its gradient."""
    mask = torch.ones_like(totals, dtype=torch.bool) if mask is None else mask.bool()
    if not totals.shape == labels.shape == mask.shape:
        shapes = [tuple(tensor.shape) for tensor in (totals, labels, mask)]
        raise InputError(f"totals, labels and mask must have one shape, not {shapes}.")
    totals = totals.to(torch.promote_types(totals.dtype, torch.float32))
    return totals.masked_fill(~mask, 0), labels.to(totals.dtype).masked_fill(~mask, 0), mask


def _gaps(labels: Tensor, mask: Tensor) -> Tensor:
    """[..., i, j] is how much better i is than j; 0 where it is not, or either is absent."""
    present = mask.unsqueeze(-1) & mask.unsqueeze(-2)
    return (labels.unsqueeze(-1) - labels.unsqueeze(-2)).clamp_min(0) * present


def _log_transform(totals: Tensor, mask: Tensor, power: float | None, temperature: float) -> Tensor:
    """log Φ(J). As in the published code, a power of 0 means exp."""
    if not power:
        return totals / temperature
    if (totals < 0).any():
        raise InputError("The power transform needs totals that are not negative. Use exp.")
    return power * totals.masked_fill(~mask, 1).clamp_min(1e-12).log()


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "none"):
        raise InputError(f"reduction must be 'mean' or 'none', not {reduction!r}.")
    return losses.mean() if reduction == "mean" else losses
