"""Scorers that need no learning. A reward is worth having only if it beats them."""

import numpy as np

from rewardlab.core.corpus import Rollout
from rewardlab.core.labels import source_means
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores
from rewardlab.core.slots import PLACEHOLDER

BASELINES = ("length", "placeholders", "source mean", "uniform", "last turn")


def words(rollout: Rollout) -> Floats:
    return np.array([len(turn.response.split()) for turn in rollout.turns], dtype=np.float64)


def placeholder_counts(rollout: Rollout) -> Floats:
    return np.array([len(PLACEHOLDER.findall(t.response)) for t in rollout.turns], dtype=np.float64)


def turn_baselines(rollout: Rollout) -> dict[str, Floats]:
    turns = len(rollout.turns)
    return {
        "uniform": np.full(turns, 1 / turns),
        "last turn": (np.arange(turns) == turns - 1).astype(np.float64),
        "length": words(rollout),
        "placeholders": placeholder_counts(rollout),
    }


def total_baselines(scores: Scores) -> dict[str, Floats]:
    """A total for each rollout. A baseline that this corpus gives nothing to count is left out.

    Source means come from the scorer's training data where that is known, else from these rollouts.
    """
    rollouts = scores.corpus.rollouts
    totals = {"length": np.array([words(rollout).sum() for rollout in rollouts])}
    if (counts := np.array([placeholder_counts(rollout).sum() for rollout in rollouts])).any():
        totals["placeholders"] = counts
    means = scores.training.source_means or source_means(scores.corpus, scores.label)
    if means and len({rollout.source for rollout in rollouts if not rollout.is_reference}) > 1:
        unknown = np.mean(list(means.values()))
        totals["source mean"] = np.array([means.get(rollout.source, unknown) for rollout in rollouts])
    return totals
