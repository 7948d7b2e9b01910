"""Inform, success, BLEU and diversity of policies' responses, with paired intervals."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rewardlab.analysis.bootstrap import Estimate, draw_resamples, over_seeds, ratio
from rewardlab.core.corpus import Rollout
from rewardlab.core.returns import Floats
from rewardlab.multiwoz.text import bleu_counts, bleu_of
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
    verdicts, size = pd.DataFrame(map(judge, rollouts)), len(rollouts)
    found = {
        name: ratio(100 * verdicts[metric].to_numpy(), np.ones(size), resamples)
        for name, metric in (("inform", "match"), ("success", "success"))
        if metric in verdicts
    }
    said, meant = ([[turn.response for turn in one.turns] for one in part] for part in (rollouts, recorded))
    counts = np.array(list(map(bleu_counts, said, meant)))
    bleu = Estimate(bleu_of(counts.sum(0)), np.array([bleu_of(row) for row in resamples @ counts]), size)
    share = 1 / max(len(found), 1)
    combined = Estimate(
        bleu.value + share * sum(one.value for one in found.values()),
        bleu.resampled + share * sum(one.resampled for one in found.values()),
        size,
    )
    # A resample repeats dialogues, and so has fewer distinct trigrams. Only seeds can give them an interval.
    trigrams = distinct_ngrams([text for texts in said for text in texts], 3)
    diversity = Estimate(trigrams, np.full(len(resamples), float(trigrams)), size)
    return found | {"bleu": bleu, "combined": combined, "trigrams": diversity}


def measures(rollouts: Sequence[Rollout], recorded: Sequence[Rollout], judge: Judge) -> dict[str, float]:
    found = estimates(rollouts, recorded, judge, np.zeros((0, len(rollouts))))
    return {name: estimate.value for name, estimate in found.items()}


def paired_table(
    found: Mapping[str, Sequence[Mapping[str, Estimate]]], against: Mapping[str, str]
) -> pd.DataFrame:
    """A row for each method and metric, from each seed's estimates on the same resamples."""

    def mean(seeds: Sequence[Estimate]) -> dict[str, float]:
        return over_seeds(seeds, np.random.default_rng(0)).columns()

    rows = []
    for method, seeds in found.items():
        base = against.get(method, "")
        for metric in seeds[0]:
            row = {
                "method": method,
                "metric": metric,
                **mean([seed[metric] for seed in seeds]),
                "against": base,
            }
            if base:
                gap = mean(
                    [own[metric].minus(other[metric]) for own, other in zip(seeds, found[base], strict=True)]
                )
                row |= {
                    "difference": gap["value"],
                    "difference_low": gap["low"],
                    "difference_high": gap["high"],
                }
            rows.append(row)
    return pd.DataFrame(rows)


def resamples_for(size: int) -> Floats:
    return draw_resamples(size, 1000, 0)
