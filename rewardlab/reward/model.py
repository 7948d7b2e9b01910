"""A trained reward model: scoring, saving and loading."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores, Training, label_for
from rewardlab.errors import InputError, unknown
from rewardlab.reward.neural.encoders import plain_text_tokenizer, rebuild
from rewardlab.reward.neural.inputs import INPUT_VERSION, Style
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.soft import last_rewards, require_soft_input
from rewardlab.reward.neural.tokens import Layout, Reader, cut_notes
from rewardlab.storage import processes
from rewardlab.storage.manifests import opened, within_run
from rewardlab.storage.reading import PathLike, digest
from rewardlab.training.devices import best_device, uses_bf16
from rewardlab.training.weights import (
    prefixed,
    restored,
    save_weights,
    snapshot,
    stored_tokenizer,
    stored_weights,
    under,
)

MODEL_FORMAT = 1
_BLOCK = 512  # rollouts scored together; duplicates within a block are encoded once


@dataclass(frozen=True)
class Experience:
    """What a model met in training. `dialogues` maps each one's mark to its part, or its fold."""

    dialogues: Mapping[str, str | int]
    source_means: Mapping[str, float]
    damage: Sequence[str]
    history: Sequence[Mapping[str, Any]]
    notes: Sequence[str]


def dialogue_mark(rollout: Rollout) -> str:
    """The goal is included, since another corpus may use the same id for another task."""
    return digest([rollout.dialogue_id, rollout.goal])


class _Scored(NamedTuple):
    rewards: list[Floats]
    cuts: Counter[str]  # how many turns had each part cut


def _blocks(rollouts: Sequence[Rollout]) -> list[Sequence[Rollout]]:
    return [rollouts[start : start + _BLOCK] for start in range(0, len(rollouts), _BLOCK)]


@dataclass(frozen=True, repr=False, eq=False)
class RewardModel:
    """Gives each turn a reward that depends on that turn and the ones before it.

    A model trained with `folds` holds a network for each. A dialogue that it was trained on is
    scored by the one network that never saw it, and any other by their mean.
    """

    config: Config
    reader: Reader
    architecture: Mapping[str, Any]
    networks: Sequence[RewardNetwork]
    experience: Experience
    precision: str = field(default="fp32")

    @cached_property
    def id(self) -> str:
        """A fingerprint of the weights, which scores carry."""
        weights = hashlib.sha256()
        for _, value in sorted(self._weights().items()):
            weights.update(value.numpy().tobytes())
        return weights.hexdigest()[:16]

    @property
    def history(self) -> pd.DataFrame:
        """A row for each validation."""
        return pd.DataFrame(self.experience.history)

    def score(self, corpus: Corpus) -> Scores:
        """Under `torchrun` every process must call this, and those with the same corpus share the work."""
        blocks = self._shared_blocks(corpus.rollouts)
        rewards = [own for block in blocks for own in block.rewards]
        cuts = sum((block.cuts for block in blocks), Counter[str]())
        met = {d.id: self.experience.dialogues.get(dialogue_mark(d.rollouts[0])) for d in corpus}
        parts = {name: part for name, part in met.items() if isinstance(part, str)}
        training = Training(
            self.id, self.config.action, parts, self.experience.source_means, self.experience.damage
        )
        label = self.config.label
        if not isinstance(label, Mapping) or not set(label) <= set(corpus.metrics):
            label = label_for(corpus, None)
        return Scores(corpus, rewards, "model", label, training, (*self.experience.notes, *cut_notes(cuts)))

    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """One reward for each turn of each rollout, computed by this process alone."""
        return [own for block in self._scored(_blocks(rollouts)) for own in block.rewards]

    def _shared_blocks(self, rollouts: Sequence[Rollout]) -> list[_Scored]:
        blocks, count = _blocks(rollouts), processes.count()
        if count == 1 or not processes.all_agree((self.id, digest(list(map(repr, rollouts))))):
            return self._scored(blocks)
        shares = processes.gathered(self._scored(blocks[processes.rank() :: count]))
        return [shares[i % count][i // count] for i in range(len(blocks))]

    def _scored(self, blocks: Sequence[Sequence[Rollout]]) -> list[_Scored]:
        scored, total = [], sum(map(len, blocks))
        with tqdm(total=total, desc="Scoring", unit="rollout", delay=2, disable=processes.rank() > 0) as bar:
            for block in blocks:
                scored.append(self._score_block(block))
                bar.update(len(block))
        return scored

    @torch.no_grad()
    def _score_block(self, block: Sequence[Rollout]) -> _Scored:
        bf16, cuts = uses_bf16(self.precision, self.networks[0].offset.device), Counter[str]()
        inputs, judges = self.reader.read(block, cuts), [self._judges(rollout) for rollout in block]
        sums = [np.zeros(len(turns)) for turns in inputs]
        for network in self.networks:
            if own := [i for i, networks in enumerate(judges) if network in networks]:
                found = network([inputs[i] for i in own], 2 * self.config.token_budget, bf16).turns
                for i, row in zip(own, found.cpu().numpy(), strict=True):
                    sums[i] += row[: len(sums[i])]
        return _Scored([total / len(networks) for total, networks in zip(sums, judges, strict=True)], cuts)

    def _judges(self, rollout: Rollout) -> Sequence[RewardNetwork]:
        fold = self.experience.dialogues.get(dialogue_mark(rollout)) if self.config.folds else None
        return [self.networks[fold]] if isinstance(fold, int) else self.networks

    def soft_reward(self, rollout: Rollout, probabilities: Tensor) -> Tensor:
        """The last turn's reward, with a (length, vocabulary) matrix in place of its action.

        Gradients reach `probabilities`, whose columns are the ids of `model.reader.tokenizer`.
        One-hot rows give the reward of those tokens.
        """
        return self.soft_rewards([rollout], [probabilities])[0]

    def soft_rewards(self, rollouts: Sequence[Rollout], matrices: Sequence[Tensor]) -> Tensor:
        """`soft_reward` for a batch."""
        require_soft_input(self.config)
        found = torch.stack([last_rewards(net, self.reader, rollouts, matrices) for net in self.networks])
        judges = found.new_tensor([[net in self._judges(r) for r in rollouts] for net in self.networks])
        return (found * judges).sum(0) / judges.sum(0)

    def save(self, folder: PathLike) -> None:
        """Write a folder that opens alone and offline."""
        content = {
            "id": self.id,
            "config": asdict(self.config),
            "input_version": INPUT_VERSION,
            "style": asdict(self.reader.style),
            "layout": asdict(self.reader.layout),
            "architecture": self.architecture,
            "experience": asdict(self.experience),
        }
        save_weights(
            Path(folder, "model.json"), MODEL_FORMAT, content, self._weights(), self.reader.tokenizer
        )

    @classmethod
    def load(cls, folder: PathLike, *, precision: str = "fp32") -> RewardModel:
        """Open a model's folder, or a run's.

        In fp32 a reward is the same in any batch and on any machine, to about six digits.
        "bf16" or "auto" score faster, to about two.
        """
        if precision not in ("fp32", "bf16", "auto"):
            raise unknown("precision", precision, ("fp32", "bf16", "auto"))
        folder = within_run(folder, "model")
        with opened(folder / "model.json", MODEL_FORMAT) as manifest:
            if manifest["input_version"] > INPUT_VERSION:
                raise InputError(
                    f"{folder} writes turns in a way newer than this rewardlab knows. Upgrade rewardlab."
                )
            config, layout = Config(**manifest["config"]), Layout(**manifest["layout"])
            architecture, weights = manifest["architecture"], stored_weights(folder)
            networks = [
                restored(
                    lambda: RewardNetwork(rebuild(architecture), config, layout.max_tokens),
                    under(str(i), weights),
                )
                for i in range(config.folds or 1)
            ]
            reader = Reader(
                plain_text_tokenizer(stored_tokenizer(folder)), Style(**manifest["style"]), layout
            )
            experience = Experience(**manifest["experience"])
        networks = [network.to(best_device()).requires_grad_(False) for network in networks]
        return cls(config, reader, architecture, networks, experience, precision)

    def _weights(self) -> dict[str, Tensor]:
        return {
            k: v
            for i, network in enumerate(self.networks)
            for k, v in prefixed(str(i), snapshot(network)).items()
        }

    def __repr__(self) -> str:
        config, weights = self.config, sum(p.numel() for p in self.networks[0].parameters())
        folds = f", {config.folds} folds" if config.folds else ""
        return "\n  ".join(
            [
                f"RewardModel: {config.encoder}, {weights / 1e6:.2g}M weights{folds}",
                f"input {config.input}, head {config.head}, loss {config.loss}",
                f"label {json.dumps(config.label)}",
                *self.experience.notes,
            ]
        )
