"""Rewards joined to their turns. Nothing here, or downstream of it, needs the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.data.corpus import Corpus
from rewardlab.data.labels import Label, Weights, default_label, label_of, resolve_label, source_means
from rewardlab.data.lists import Floats, unique
from rewardlab.data.masking import mask_of, masked
from rewardlab.data.returns import discounted_returns
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike

LIKELY_FAILED = 0.5  # a rollout without an outcome is blamed if its probability of passing is below this
LoweredBy = Mapping[Key, Sequence[tuple[int, str]]]  # reasons, each with its turn
_KEY = ["dialogue_id", "rollout_id"]


@dataclass(frozen=True)
class Provenance:
    """What is known of how the scorer was trained. Empty for rewards from elsewhere."""

    model_id: str = ""
    action: str = "response"
    parts: Mapping[str, str] = field(default_factory=dict)  # task id: "train" or "valid"
    source_means: Mapping[str, float] = field(default_factory=dict)
    damage: Sequence[str] = ()  # the kinds of damaged copy that training saw
    folds: Mapping[str, int] = field(default_factory=dict)  # task id: the fold that held it out
    fold_source_means: Sequence[Mapping[str, float]] = ()  # each without that fold's tasks
    difficulty: Mapping[str, float] = field(default_factory=dict)  # task id: what its request alone predicts
    beats_chance: bool = False  # whether the model told passes from failures on tasks that it did not see
    reads_outcome: bool = False
    trusted: bool = False  # by the verdict on the tasks that training held out
    probability_trusted: bool = False  # the same for `pass_probability`
    hidden: Sequence[str] = ()  # the speakers whose grades the scorer did not read


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """A reward for every turn of a corpus. `model.score`, `score` and `Scores.load` give them.

    Attributes:
        corpus, rewards: `rewards[i]` belongs to `corpus.rollouts[i]`. `scores[key]` are one rollout's.
        turns, rollouts: The same as tables, with a row for each turn and for each rollout.
        label: The weights of the metrics that make the outcome.

    Example:
        >>> scores = rl.score(lambda rollout: 2, rl.demo_corpus(dialogues=3))
        >>> scores.select(scores.corpus.ids[:1]).rollouts["total_reward"].tolist()
        [2.0, 2.0, 2.0, 2.0, 2.0, 2.0]
    """

    corpus: Corpus
    rewards: Sequence[Floats]
    name: str = "model"
    label: Mapping[str, float] = field(default_factory=dict)
    training: Provenance = field(default_factory=Provenance)
    notes: tuple[str, ...] = ()
    pass_probability: Mapping[Key, float] = field(default_factory=dict)
    # Each turn's part of the rollout's log-odds of passing.
    evidence: Mapping[Key, Floats] = field(default_factory=dict)
    # Of a rollout without an outcome that has probably failed: what lowered its probability, the most first.
    lowered_by: LoweredBy = field(default_factory=dict)
    selected_from: Scores | None = None

    def __post_init__(self) -> None:
        for rollout, rewards in self.items():
            if rewards.shape != (len(rollout.turns),) or not np.isfinite(rewards).all():
                raise InputError(
                    f"{self.name} gave {rewards.tolist()!s:.80} for rollout {rollout.key}, which "
                    f"needs one finite reward for each of its {len(rollout.turns)} turns."
                )

    @property
    def whole(self) -> Scores:
        """The scores that these were selected from, or else these."""
        return self.selected_from or self

    @cached_property
    def masked(self) -> Scores:
        """The same scores, with the corpus's credentials masked."""
        whole = masked(self.whole.corpus)
        if whole is self.whole.corpus:
            return self
        shown = whole if self is self.whole else mask_of(self.whole.corpus).corpus(self.corpus)
        return replace(self, corpus=shown, selected_from=self.whole)

    def items(self) -> Iterator[tuple[Rollout, Floats]]:
        return zip(self.corpus.rollouts, self.rewards, strict=True)

    def __getitem__(self, key: Key) -> Floats:
        """The rewards of the rollout `(dialogue_id, rollout_id)`."""
        if key not in self._by_key:
            raise InputError(f"{self.name} has no rewards for rollout {key}. Score the same corpus.")
        return self._by_key[key]

    @cached_property
    def _by_key(self) -> dict[Key, Floats]:
        return {rollout.key: rewards for rollout, rewards in self.items()}

    @cached_property
    def turns(self) -> pd.DataFrame:
        """dialogue_id, rollout_id, turn, user, response, reward, tool, failed, kind; credentials masked."""
        return turn_table(self.masked)

    @cached_property
    def rollouts(self) -> pd.DataFrame:
        """A row for each: its ids, source, total_reward, pass_probability, label, metrics and tags."""
        rollouts = self.corpus.rollouts
        rows = [(*r.key, r.source, r.is_reference) for r in rollouts]
        table = pd.DataFrame(rows, columns=[*_KEY, "source", "is_reference"]).assign(
            total_reward=[rewards.sum() for rewards in self.rewards],
            pass_probability=[self.pass_probability.get(r.key, np.nan) for r in rollouts],
            label=[label_of(r, self.label) for r in rollouts],
        )
        metrics = pd.DataFrame([r.metrics for r in rollouts], columns=list(self.corpus.metrics))
        table = pd.concat([table, metrics], axis=1)
        for tag in self.corpus.tags:
            table[f"tag_{tag}" if tag in table else tag] = self.masked.corpus.values_of(tag)
        return table

    def part_of(self, dialogue_id: str) -> str:
        """ "train" or "valid" if the scorer met this task there, under any id, and otherwise "test"."""
        return self._parts.get(self.corpus.copies.get(dialogue_id, ""), "test") if self._parts else "test"

    @cached_property
    def _parts(self) -> dict[str, str]:
        met = sorted(self.training.parts.items(), key=lambda item: item[1] == "train")
        return {self.corpus.copies[name]: part for name, part in met if name in self.corpus.copies}

    def select(self, ids: Iterable[str]) -> Scores:
        return self.on(self.corpus.select(ids))

    def held_out(self) -> Scores:
        """The tasks that played no part in training the model that scored them."""
        ids = [name for name in self.corpus.ids if self.part_of(name) == "test"]
        if not ids:
            raise InputError(
                "Every task was used in training. Keep some for a test, or train with folds=5. "
                "To judge training tasks all the same, pass held_out=False."
            )
        return self if len(ids) == len(self.corpus) else self.select(ids)

    def on(self, corpus: Corpus) -> Scores:
        """The same rewards, for a corpus that holds some or all of these rollouts."""
        parts = {name: part for name in corpus.ids if (part := self.part_of(name)) != "test"}
        rewards = [self[rollout.key] for rollout in corpus.rollouts]
        training = replace(self.training, parts=parts)
        return replace(self, corpus=corpus, rewards=rewards, training=training, selected_from=self.whole)

    def __contains__(self, key: Key) -> bool:
        return key in self._by_key

    def renamed(self, name: str) -> Scores:
        return replace(self, name=name)

    def __repr__(self) -> str:
        head = f"Scores by {self.name}: {self.corpus.summary()['size']}"
        return "\n  ".join([head, *self.notes])

    def save(self, folder: PathLike) -> None:
        """Write two Parquet tables and a manifest. They hold the corpus too, so they open alone."""
        from rewardlab.data.stored_scores import save_scores

        save_scores(self, Path(folder))

    @classmethod
    def load(cls, folder: PathLike) -> Scores:
        """Open saved scores, or those of a run."""
        from rewardlab.data.stored_scores import load_scores

        return load_scores(Path(folder))

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        corpus: Corpus,
        *,
        name: str = "table",
        label: Label = None,
        trained_on: Iterable[str] = (),
        reads_outcome: bool = False,
    ) -> Scores:
        """Rewards from elsewhere, such as a language-model judge's.

        Args:
            table: The columns dialogue_id, rollout_id, turn and reward, for all turns of some rollouts.
            corpus: The rollouts that it is about.
            name, label, trained_on, reads_outcome: As in `score`.

        Returns:
            The scores of the rollouts that the table covers.

        Example:
            >>> scores = rl.score(lambda r: [len(turn.text) for turn in r.turns], rl.demo_corpus(dialogues=4))
            >>> rl.Scores.from_table(scores.turns.assign(reward=1), scores.corpus).rewards[0][:2].tolist()
            [1.0, 1.0]
        """
        from rewardlab.data.scorers import scores_of_table

        training = stated_provenance(corpus, label_for(corpus, label), trained_on, reads_outcome)
        scores = scores_of_table(table, corpus)
        return replace(scores, name=name, label=label_for(scores.corpus, label), training=training)


def turn_table(scores: Scores) -> pd.DataFrame:
    """A row for each turn, with its text as the corpus has it."""
    rows = []
    for rollout in scores.corpus.rollouts:
        for number, turn in zip(rollout.turn_numbers, rollout.turns, strict=True):
            tools = ", ".join(unique(call.name for call in turn.calls))
            failed = any(call.failed for call in turn.calls)
            rows.append((*rollout.key, number, turn.user, turn.response, tools, failed, turn.kind))
    table = pd.DataFrame(rows, columns=[*_KEY, "turn", "user", "response", "tool", "failed", "kind"])
    table.insert(5, "reward", np.concatenate([[], *scores.rewards]))
    return table


def label_for(corpus: Corpus, label: Label) -> dict[str, float]:
    """A scorer from elsewhere needs no label, so an unclear default is no error."""
    return default_label(corpus) if label is None else resolve_label(label, corpus)


def stated_provenance(
    corpus: Corpus, label: Weights, trained_on: Iterable[str] | Corpus, reads_outcome: bool
) -> Provenance:
    """What a fair comparison must know of a scorer from elsewhere."""
    if isinstance(trained_on, str):
        raise InputError(f"trained_on takes a list of task ids, or a corpus, not {trained_on!r}.")
    if isinstance(trained_on, Corpus):
        ids, met = trained_on.ids, trained_on
    else:
        ids = list(map(str, trained_on))
        met = corpus.select(filter(corpus.tasks.__contains__, ids))
    means = source_means(met, label)
    return Provenance(parts=dict.fromkeys(ids, "train"), source_means=means, reads_outcome=reads_outcome)


def with_returns(scores: Scores, gamma: float) -> pd.DataFrame:
    returns = (discounted_returns(rewards, gamma) for rewards in scores.rewards)
    return scores.turns.assign(discounted_return=np.concatenate([[], *returns]))
