"""Inform, success, BLEU and diversity of policies' responses, with paired intervals."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rewardlab.data.lists import Floats
from rewardlab.data.multiwoz.text import bleu_counts, bleu_of
from rewardlab.data.rollouts import Rollout
from rewardlab.evaluation.bootstrap import Estimate, ratio
from rewardlab.policy.tasks import Judge

_WORD = re.compile(r"\[[^][]+\]|\w+(?:'\w+)?")


def distinct_ngrams(texts: Sequence[str], n: int) -> int:
    """Of lower-case words and placeholders, without punctuation."""
    sentences = [_WORD.findall(text.lower()) for text in texts]
    return len({tuple(words[i : i + n]) for words in sentences for i in range(len(words) - n + 1)})


def estimates(
    rollouts: Sequence[Rollout], recorded: Sequence[Rollout], judge: Judge, resamples: Floats
) -> dict[str, Estimate]:
    """In points. Combined is (inform + success) / 2 + BLEU, of whichever of the two the task has."""
    verdicts = pd.DataFrame(map(judge, rollouts))
    size = len(rollouts)
    by_name = {
        name: ratio(100 * verdicts[metric].to_numpy(), np.ones(size), resamples)
        for name, metric in (("inform", "match"), ("success", "success"))
        if metric in verdicts
    }
    said, meant = ([rollout.responses for rollout in part] for part in (rollouts, recorded))
    counts = np.array(list(map(bleu_counts, said, meant)))
    bleu = Estimate(bleu_of(counts.sum(0)), np.array([bleu_of(row) for row in resamples @ counts]), size)
    share = 1 / max(len(by_name), 1)
    value = bleu.value + share * sum(estimate.value for estimate in by_name.values())
    resampled = bleu.resampled + share * sum(estimate.resampled for estimate in by_name.values())
    # A resample repeats dialogues, and so has fewer distinct trigrams. Only seeds can give them an interval.
    trigrams = distinct_ngrams([text for texts in said for text in texts], 3)
    diversity = Estimate(trigrams, np.full(len(resamples), float(trigrams)), size)
    return by_name | {"bleu": bleu, "combined": Estimate(value, resampled, size), "trigrams": diversity}


def measures(rollouts: Sequence[Rollout], recorded: Sequence[Rollout], judge: Judge) -> dict[str, float]:
    by_name = estimates(rollouts, recorded, judge, np.zeros((0, len(rollouts))))
    return {name: estimate.value for name, estimate in by_name.items()}
