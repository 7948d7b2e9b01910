"""Anything that gives turns rewards: our models, other people's, or a plain function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from rewardlab.data import Corpus, Floats, Rollout, Scores
from rewardlab.data.labels import Label
from rewardlab.data.scores import label_for, stated_provenance
from rewardlab.errors import InputError, listing
from rewardlab.progress import progress_bar


@runtime_checkable
class Scorer(Protocol):
    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """One reward for each turn of each rollout."""

    def score(self, corpus: Corpus) -> Scores:
        """The rewards of a corpus, joined to its turns."""


ScorerLike = Scorer | Callable[[Rollout], Any]


@dataclass(frozen=True)
class FunctionScorer:
    """A function gives a reward for each turn, or one number, which goes to the last turn."""

    function: Callable[[Rollout], Any]

    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        return [self._one(r) for r in progress_bar(rollouts, desc="Scoring", unit="rollout")]

    def score(self, corpus: Corpus) -> Scores:
        name = getattr(self.function, "__name__", "function").strip("<>")
        return Scores(corpus, self.rewards(corpus.rollouts), name, label_for(corpus, None))

    def _one(self, rollout: Rollout) -> Floats:
        given = self.function(rollout)
        try:
            rewards = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"The scorer gave {given!r:.80} for {rollout.key}. Return numbers.") from None
        return rewards if rewards.ndim else np.append(np.zeros(len(rollout.turns) - 1), rewards)


def as_scorer(scorer: ScorerLike) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    if not callable(scorer):
        raise InputError(
            f"Cannot score with {scorer!r:.80}. Pass a RewardModel, a function of a rollout, "
            "or rl.ClassifierScorer(name) for a Hugging Face reward model."
        )
    return FunctionScorer(scorer)


def name_of(scorer: object) -> str:
    """What tells a scorer apart in a run's settings: a model's fingerprint, or a function's name."""
    names = (getattr(scorer, name, None) for name in ("id", "name", "__qualname__"))
    return str(next(filter(None, names), type(scorer).__name__))


def score(
    scorer: ScorerLike,
    corpus: Corpus,
    *,
    name: str | None = None,
    label: Label = None,
    trained_on: Iterable[str] | Corpus = (),
    reads_outcome: bool = False,
) -> Scores:
    """Give every turn of a corpus a reward.

    Args:
        scorer: A model, or a function that gives a `Rollout` a reward for each turn, or one for the last.
        corpus: The rollouts.
        name: What tables call this scorer.
        label: The metric that is the outcome, or weights for several, where the names do not say.
        trained_on: The tasks that it learned from, as ids or a corpus. Comparisons then leave them out.
        reads_outcome: Whether it looks at a rollout's outcome, as GiGPO does. Its ranking is then not judged.

    Example:
        >>> scores = rl.score(lambda rollout: 5, rl.demo_corpus(dialogues=1))
        >>> scores.rewards[0][-2:].tolist()
        [0.0, 5.0]
    """
    scores = as_scorer(scorer).score(corpus)
    weights = scores.label if label is None else label_for(corpus, label)
    stated = stated_provenance(corpus, weights, trained_on, reads_outcome)
    training = replace(stated if stated.parts else scores.training, reads_outcome=reads_outcome)
    return replace(scores, name=name or scores.name, label=weights, training=training)


def scores_of_table(table: pd.DataFrame, corpus: Corpus) -> Scores:
    if missing := [name for name in ("dialogue_id", "rollout_id", "turn", "reward") if name not in table]:
        raise InputError(f"The table of rewards lacks {listing(missing)}. It has: {listing(table, 20)}.")
    ids = (map(str, table[name]) for name in ("dialogue_id", "rollout_id"))
    turns, numbers = (pd.to_numeric(table[name], errors="coerce") for name in ("turn", "reward"))
    given: dict[tuple[Any, ...], float] = {}
    for key, reward in zip(zip(*ids, turns, strict=True), numbers, strict=True):
        if key in given:
            raise InputError(f"The table of rewards has two rows for {key}. Keep one.")
        given[key] = reward
    covered = {key[:2] for key in given}
    size = len(corpus.rollouts)
    if covered.intersection(rollout.key for rollout in corpus.rollouts):
        corpus = corpus.filter(lambda rollout: rollout.key in covered)
    try:
        rewards = [np.array([given.pop((*r.key, n)) for n in r.turn_numbers], float) for r in corpus.rollouts]
    except KeyError as error:
        raise InputError(
            f"The table of rewards has no row for (dialogue_id, rollout_id, turn) = {error}. "
            "Give every turn of a rollout a reward, counting from 0, or none."
        ) from None
    counts = {
        "rows of the table are for turns that the corpus lacks": len(given),
        "rollouts have no row in the table, and are left out": size - len(corpus.rollouts),
    }
    notes = tuple(f"{count:,} {what}" for what, count in counts.items() if count)
    return Scores(corpus, rewards, notes=notes)
