"""Weights in memory and in a stored folder. They are safetensors, which can hold no code."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from rewardlab.storage.manifests import save_folder
from rewardlab.storage.reading import read_text

Weights = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)


def snapshot(module: nn.Module) -> Weights:
    """Copies, which also unties the shared weights that safetensors refuses."""
    return {
        name: value.detach().to("cpu", copy=True).contiguous() for name, value in module.state_dict().items()
    }


def prefixed(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}/{name}": value for name, value in weights.items()}


def under(prefix: str, weights: Weights) -> Weights:
    return {name.split("/", 1)[1]: value for name, value in weights.items() if name.startswith(f"{prefix}/")}


def save_weights(
    manifest: Path,
    version: int,
    content: Mapping[str, Any],
    weights: Weights,
    tokenizer: Tokenizer | None = None,
) -> None:
    words = {} if tokenizer is None else {"tokenizer.json": tokenizer.to_str().encode()}
    # As bytes, since save_file would make a file that only its owner can read.
    save_folder(manifest, version, content, {"weights.safetensors": safetensors.torch.save(weights), **words})


def stored_weights(folder: Path) -> Weights:
    return safetensors.torch.load_file(folder / "weights.safetensors")


def stored_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_str(read_text(folder / "tokenizer.json"))


def restored(build: Callable[[], Module], weights: Weights) -> Module:
    """A new module with these weights. Building it does not move the caller's random state."""
    with torch.random.fork_rng(devices=[]):
        module = build()
    module.load_state_dict(weights)
    return module.eval()
