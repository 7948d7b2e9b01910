"""Tensors in memory and in a stored folder. They are safetensors, which can hold no code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors.torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from rewardlab.files.reading import PathLike, read_text
from rewardlab.files.writing import opened, save_folder, within_run
from rewardlab.runs.devices import own_random_state

LEARNER_FORMAT = 2
Tensors = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)


def snapshot(module: nn.Module) -> Tensors:
    """Copies, which also unties the shared weights that safetensors refuses."""
    state = module.state_dict()
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in state.items()}


def prefixed(prefix: str, weights: Tensors) -> Tensors:
    return {f"{prefix}/{name}": value for name, value in weights.items()}


def under(prefix: str, weights: Tensors) -> Tensors:
    return {name.split("/", 1)[1]: value for name, value in weights.items() if name.startswith(f"{prefix}/")}


def stored_weights(folder: Path) -> Tensors:
    return safetensors.torch.load_file(folder / "weights.safetensors")


def stored_tokenizer(folder: Path, name: str = "tokenizer.json") -> Tokenizer:
    return Tokenizer.from_str(read_text(folder / Path(name).name))


def restored(build: Callable[[], Module], weights: Tensors) -> Module:
    """A new module with these weights. Building it does not move the caller's random state."""
    with own_random_state():
        module = build()
    module.load_state_dict(weights)
    return module.eval()


@dataclass(frozen=True)
class Store(Generic[Module]):
    """How a kind of learner is kept: in a folder of this name, whose manifest has that name too."""

    name: str
    describe: Callable[[Module], tuple[Mapping[str, Any], Tokenizer | None]]  # for the manifest
    build: Callable[[Mapping[str, Any], Path], Module]  # from the manifest and its folder, without weights

    def save(self, module: Module, folder: PathLike) -> None:
        content, tokenizer = self.describe(module)
        # As bytes, since save_file would make a file that only its owner can read.
        files = {"weights.safetensors": safetensors.torch.save(snapshot(module))}
        files |= {} if tokenizer is None else {"tokenizer.json": tokenizer.to_str().encode()}
        save_folder(Path(folder, f"{self.name}.json"), LEARNER_FORMAT, content, files)

    def load(self, folder: PathLike) -> Module:
        """Open its own folder, or that of the run which trained it."""
        inside = within_run(folder, self.name)
        with opened(inside / f"{self.name}.json", LEARNER_FORMAT) as manifest:
            return restored(lambda: self.build(manifest, inside), stored_weights(inside))
