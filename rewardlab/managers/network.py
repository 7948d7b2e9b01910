"""A dialogue manager: a small network from the belief to summary actions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rewardlab.data.simulator.belief import Belief, Mask, action_names
from rewardlab.data.simulator.domain import Domain
from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike
from rewardlab.runs.weights import Store


class Manager(nn.Module):
    """`greedy` is the agent that it stands for. It is so small that it stays on the CPU."""

    def __init__(self, domain: Domain, hidden: Sequence[int] = (130, 50)) -> None:
        super().__init__()
        self.domain = domain
        self.hidden = list(hidden)
        self.sizes = [len(Belief.blank(domain).vector()), *hidden, len(action_names(domain))]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(self.sizes))
        # Views of the weights: one belief goes through numpy five times faster than through torch.
        self._arrays = [[weight.detach().numpy() for weight in layer.parameters()] for layer in self.layers]

    def trace(self, beliefs: Tensor, masks: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """log π over the admissible actions, and each layer's input and output."""
        inputs = [beliefs]
        outputs = []
        for layer in self.layers:
            outputs.append(layer(inputs[-1]))
            inputs.append(outputs[-1].relu())
        return outputs[-1].masked_fill(~masks, -torch.inf).log_softmax(-1), inputs[:-1], outputs

    def chances(self, belief: NDArray[np.float32], mask: Mask) -> NDArray[np.float64]:
        hidden = belief
        for weight, bias in self._arrays:
            logits = weight @ hidden + bias
            hidden = np.maximum(logits, 0)
        admitted = np.where(mask, logits.astype(np.float64), -np.inf)
        weights: NDArray[np.float64] = np.exp(admitted - admitted.max())
        return weights / weights.sum()

    def greedy(self, belief: Belief, mask: Mask, rng: Random) -> int:
        if belief.domain is not self.domain:
            _require_domain(self.domain.fingerprint, repr(self.domain), belief.domain, "This policy")
        return int(self.chances(belief.vector(), mask).argmax())


def manager_store(domain: Domain) -> Store[Manager]:
    def build(manifest: Mapping[str, Any], folder: Path) -> Manager:
        _require_domain(manifest["domain"], manifest["about"], domain, str(folder))
        return Manager(domain, manifest["hidden"])

    about = {"domain": domain.fingerprint, "about": repr(domain)}
    return Store("manager", lambda manager: ({"hidden": manager.hidden, **about}, None), build)


def load_manager(folder: PathLike, domain: Domain) -> Manager:
    """Open a manager's folder, or that of the run which trained it."""
    return manager_store(domain).load(folder)


def _require_domain(fingerprint: str, about: str, domain: Domain, what: str) -> None:
    if fingerprint != domain.fingerprint:
        raise InputError(
            f"{what} was trained on another domain:\n  {about}\nThis one has:\n  {domain!r}\n"
            "Load the venues that it was trained on, or train a new policy."
        )
