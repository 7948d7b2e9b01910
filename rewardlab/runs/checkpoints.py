"""Early stopping, the rate's decay, and checkpoints."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from rewardlab.data.files.writing import write
from rewardlab.errors import InputError
from rewardlab.runs.weights import Tensors, prefixed, snapshot, under


@dataclass
class Progress:
    """Where a loop stands. With the weights and the optimizer, it is all that a resume needs."""

    step: int = 0
    best_loss: float = math.inf
    stale: int = 0  # validations since the last gain
    rate_factor: float = 1.0
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def is_gain(self, loss: float, min_gain: float) -> bool:
        """Record a validation loss, and say whether it fell by the relative `min_gain`."""
        gain = loss < self.best_loss * (1 - math.copysign(min_gain, self.best_loss))
        self.best_loss, self.stale = (loss, 0) if gain else (self.best_loss, self.stale + 1)
        return gain


def save_checkpoint(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, best: Tensors, progress: Progress
) -> None:
    """One file, so that its parts can never be of different steps."""
    weights = prefixed("best", best)
    if not progress.finished:
        weights |= prefixed("now", snapshot(module))
        for index, state in optimizer.state_dict()["state"].items():
            weights |= prefixed(f"optimizer{index}", {name: value.cpu() for name, value in state.items()})
    write(path, safetensors.torch.save(weights, {"progress": json.dumps(asdict(progress))}))


def load_checkpoint(
    path: Path | None, module: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[Tensors, Progress]:
    """Restore the module and optimizer; return the best weights and the progress so far."""
    if path is None or not path.exists():
        return {}, Progress()
    try:
        with safe_open(path, "pt") as file:
            progress = Progress(**json.loads(file.metadata()["progress"]))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        module.load_state_dict(under("best" if progress.finished else "now", weights))
    except (SafetensorError, RuntimeError) as error:
        advice = "Delete it to train from the start."
        raise InputError(f"{path} is damaged, or from another version ({error!s:.80}). {advice}") from None
    if not progress.finished:
        stored = optimizer.state_dict()
        indexes = [index for group in stored["param_groups"] for index in group["params"]]
        stored["state"] = {i: state for i in indexes if (state := under(f"optimizer{i}", weights))}
        optimizer.load_state_dict(stored)
    return under("best", weights), progress
