"""Rewards joined to their turns. Nothing here, or downstream of it, needs the model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.core.corpus import Corpus, Rollout, Turn
from rewardlab.core.labels import Label, label_of, main_metric, resolve_label
from rewardlab.core.returns import Floats
from rewardlab.errors import InputError, listing
from rewardlab.storage.manifests import opened, save_folder, within_run
from rewardlab.storage.reading import PathLike, read_json

SCORES_FORMAT = 1
_KEY = ["dialogue_id", "rollout_id"]


@dataclass(frozen=True)
class Training:
    """What is known of how the scorer was trained. Empty for rewards from elsewhere."""

    model_id: str = ""
    action: str = "response"
    parts: Mapping[str, str] = field(default_factory=dict)  # dialogue id: "train" or "valid"
    source_means: Mapping[str, float] = field(default_factory=dict)
    damage: Sequence[str] = ()  # the kinds of damaged copy that training saw


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """A reward for every turn of a corpus. `rewards[i]` belongs to `corpus.rollouts[i]`."""

    corpus: Corpus
    rewards: Sequence[Floats]
    name: str = "model"
    label: Mapping[str, float] = field(default_factory=dict)
    training: Training = field(default_factory=Training)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for rollout, rewards in self.items():
            if rewards.shape != (len(rollout.turns),) or not np.isfinite(rewards).all():
                raise InputError(
                    f"{self.name} gave {rewards.tolist()!s:.80} for rollout {rollout.key}, which "
                    f"needs one finite reward for each of its {len(rollout.turns)} turns."
                )

    def items(self) -> Iterator[tuple[Rollout, Floats]]:
        return zip(self.corpus.rollouts, self.rewards, strict=True)

    def __getitem__(self, key: tuple[str, str]) -> Floats:
        """The rewards of the rollout `(dialogue_id, rollout_id)`."""
        if key not in self._by_key:
            raise InputError(f"{self.name} has no rewards for rollout {key}. Score the same corpus.")
        return self._by_key[key]

    @cached_property
    def _by_key(self) -> dict[tuple[str, str], Floats]:
        return {rollout.key: rewards for rollout, rewards in self.items()}

    @cached_property
    def turns(self) -> pd.DataFrame:
        """dialogue_id, rollout_id, turn, user, response, reward."""
        rows = [
            (*rollout.key, number, turn.user, turn.response)
            for rollout in self.corpus.rollouts
            for number, turn in zip(rollout.turn_numbers, rollout.turns, strict=True)
        ]
        table = pd.DataFrame(rows, columns=[*_KEY, "turn", "user", "response"])
        return table.assign(reward=np.concatenate([[], *self.rewards]))

    @cached_property
    def rollouts(self) -> pd.DataFrame:
        """dialogue_id, rollout_id, source, is_reference, total_reward, label, and each metric."""
        metrics = self.corpus.metrics
        rows = [
            (
                *r.key,
                r.source,
                r.is_reference,
                rewards.sum(),
                label_of(r, self.label),
                *(r.metrics.get(name, np.nan) for name in metrics),
            )
            for r, rewards in self.items()
        ]
        return pd.DataFrame(
            rows, columns=[*_KEY, "source", "is_reference", "total_reward", "label", *metrics]
        )

    def part_of(self, dialogue_id: str) -> str:
        """ "train" or "valid" if the scorer met this dialogue there, and otherwise "test"."""
        return self.training.parts.get(dialogue_id, "test")

    def select(self, ids: Iterable[str]) -> Scores:
        return self.on(self.corpus.select(ids))

    def held_out(self) -> Scores:
        """The dialogues that played no part in training the network that scored them."""
        ids = [name for name in self.corpus.ids if self.part_of(name) == "test"]
        if not ids:
            raise InputError(
                "Every dialogue was used in training. Keep some for a test, or train with folds=5."
            )
        return self.select(ids)

    def on(self, corpus: Corpus) -> Scores:
        """The same rewards, for a corpus that holds some or all of these rollouts."""
        return replace(self, corpus=corpus, rewards=[self[r.key] for r in corpus.rollouts])

    def renamed(self, name: str) -> Scores:
        return replace(self, name=name)

    def __repr__(self) -> str:
        head = f"Scores by {self.name}: {self.corpus.summary()['size']}"
        return "\n  ".join([head, *self.notes])

    def save(self, folder: PathLike) -> None:
        """Write two Parquet tables and a manifest. They hold the corpus too, so they open alone."""
        folder = Path(folder)
        turns = [turn for rollout in self.corpus.rollouts for turn in rollout.turns]
        tables = {
            "turns.parquet": self.turns.assign(details=[_details(t, _TURN_DETAILS) for t in turns]),
            "rollouts.parquet": self.rollouts.assign(
                _details=[_details(r, ("goal", "closing")) for r in self.corpus.rollouts],
                _turns=[len(rewards) for rewards in self.rewards],
            ),
        }
        content = {
            "name": self.name,
            "label": self.label,
            "notes": self.notes,
            "metrics": self.corpus.metrics,
            "corpus": {"notes": self.corpus.notes, "origin": self.corpus.origin},
            "training": asdict(self.training),
        }
        files = {name: table.to_parquet(index=False) for name, table in tables.items()}
        save_folder(folder / "scores.json", SCORES_FORMAT, content, files)

    @classmethod
    def load(cls, folder: PathLike) -> Scores:
        """Open saved scores, or those of a run."""
        model, folder = Path(folder, "model", "model.json"), within_run(folder, "scores")
        with opened(folder / "scores.json", SCORES_FORMAT) as manifest:
            training = Training(**manifest["training"])
            if model.is_file() and read_json(model).get("id") != training.model_id:
                raise InputError(f"{folder} comes from another model than {model.parent}. Score again.")
            turns, rollouts = (pd.read_parquet(folder / f"{name}.parquet") for name in ("turns", "rollouts"))
            corpus = Corpus.from_rollouts(_stored(turns, rollouts, manifest["metrics"]), **manifest["corpus"])
            rewards = np.split(turns["reward"].to_numpy(), rollouts["_turns"].cumsum().tolist())[:-1]
            return cls(
                corpus, rewards, manifest["name"], manifest["label"], training, tuple(manifest["notes"])
            )

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, corpus: Corpus, *, name: str = "table", label: Label = None
    ) -> Scores:
        """Rewards from elsewhere: the columns dialogue_id, rollout_id, turn and reward."""
        if missing := [column for column in (*_KEY, "turn", "reward") if column not in table]:
            raise InputError(f"The table of rewards lacks {listing(missing)}. It has: {listing(table, 20)}.")
        numbers = (pd.to_numeric(table[column], errors="coerce") for column in ("turn", "reward"))
        given: dict[tuple[str, str, float], float] = {}
        for dialogue_id, rollout_id, turn, reward in zip(
            table["dialogue_id"], table["rollout_id"], *numbers, strict=True
        ):
            key = (str(dialogue_id), str(rollout_id), turn)
            if key in given:
                raise InputError(f"The table of rewards has two rows for {key}. Keep one.")
            given[key] = reward
        try:
            rewards = [
                np.array([given.pop((*r.key, turn)) for turn in r.turn_numbers], dtype=np.float64)
                for r in corpus.rollouts
            ]
        except KeyError as error:
            raise InputError(
                f"The table of rewards has no row for (dialogue_id, rollout_id, turn) = {error}. "
                "Give every turn a reward, counting from 0, or select fewer dialogues."
            ) from None
        notes = (f"{len(given):,} rows of the table are for turns that the corpus lacks",) if given else ()
        return cls(corpus, rewards, name, label_for(corpus, label), notes=notes)


def label_for(corpus: Corpus, label: Label) -> dict[str, float]:
    """A scorer from elsewhere needs no label, so an unclear default is no error."""
    if label is None and not main_metric(corpus.metrics):
        return {}
    return resolve_label(label, corpus.metrics)


_TURN_DETAILS = ("state", "act", "domains", "number", "kind", "label", "pivotal", "messages")


def _details(value: Turn | Rollout, names: Sequence[str]) -> str:
    stated = {name: one for name in names if (one := getattr(value, name)) is not None and one != ""}
    return json.dumps(stated, ensure_ascii=False)


def _stored(
    turn_table: pd.DataFrame, rollout_table: pd.DataFrame, metrics: Sequence[str]
) -> Iterator[Rollout]:
    details, columns = cache(_read_details), (turn_table[c].tolist() for c in ("user", "response", "details"))
    turns = (
        Turn(user=user, response=said, **details(rest)) for user, said, rest in zip(*columns, strict=True)
    )
    for row in rollout_table.to_dict("records"):
        yield Rollout(
            **{name: row[name] for name in (*_KEY, "source", "is_reference")},
            **details(row["_details"]),
            turns=tuple(islice(turns, row["_turns"])),
            metrics={name: row[name] for name in metrics if pd.notna(row[name])},
        )


def _read_details(text: str) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(text)
    return details | {"domains": tuple(details["domains"])} if "domains" in details else details
