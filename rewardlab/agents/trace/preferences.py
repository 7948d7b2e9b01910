"""What a trace model is asked to prefer: the better outcome of a pair, or an outcome alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

import numpy as np

from rewardlab.agents.regression import Preference
from rewardlab.data.labels import Weights, label_of
from rewardlab.data.rollouts import Rollout

_MAX_PAIRS = 20  # of one task's rollouts
_MAX_RANKED = 200  # rollouts of one task that those are drawn from


def pairs(
    rollouts: Sequence[Rollout], tasks: Mapping[str, str], label: Weights, rng: Random
) -> list[Preference]:
    """Of one task's rollouts, by index. Each weighs the gap in label so that near-ties count little."""
    by_task: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for index, rollout in enumerate(rollouts):
        by_task[tasks[rollout.dialogue_id]].append((label_of(rollout, label), index))
    drawn = []
    for attempts in by_task.values():
        ranked = rng.sample(attempts, min(len(attempts), _MAX_RANKED))
        every = [Preference(i, j, high - low) for high, i in ranked for low, j in ranked if high > low]
        drawn += rng.sample(every, min(len(every), _MAX_PAIRS))
    mean_gap = sum(pair.weight for pair in drawn) / max(len(drawn), 1)
    return [pair._replace(weight=pair.weight / mean_gap) for pair in drawn]


def singles(
    labels: Sequence[float], threshold: int, offsets: Sequence[float] | None = None
) -> list[Preference]:
    """Of each rollout against the row `threshold`. A label between the extremes counts partly each way."""
    shares = (np.array(labels) - min(labels)) / (np.ptp(labels) or 1)
    preferences = []
    for index, share in enumerate(shares):
        offset = offsets[index] if offsets is not None else 0.0
        preferences.append(Preference(index, threshold, share, offset=offset))
        preferences.append(Preference(threshold, index, 1 - share, offset=-offset))
    return [preference for preference in preferences if preference.weight]
