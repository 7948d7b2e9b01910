"""How good, how kind and how varied replies are."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from sacrebleu import BLEU
from torch import Tensor
from torch.nn import functional

from rewardlab.data import Floats
from rewardlab.evaluation.bootstrap import Estimate, mean_of
from rewardlab.policy.tasks import distinct_ngrams
from rewardlab.replies.chats import Prompts, reference
from rewardlab.replies.rewards import Sentiment, heard

_SIMILARITIES = ("average", "extrema", "greedy")
HEADLINE = ("next sentiment", "improvement", "distinct-2", "commonest reply", "length", "BLEU-2")


def reply_estimates(
    prompts: Prompts,
    replies: Sequence[str],
    following: Sequence[str],
    judge: Sentiment,
    words: Sentiment,
    resamples: Floats,
) -> dict[str, Estimate]:
    """`following` is the user's next turns. `resamples` draws dialogues, in the order of their first prompt.

    Only means over prompts get an interval from it.
    """
    references = list(map(reference, prompts))
    place = dict[str, int]()
    dialogue = np.array([place.setdefault(prompt.dialogue_id, len(place)) for prompt in prompts])

    mean = partial(mean_of, task=dialogue, resamples=resamples)

    def plain(value: float) -> Estimate:
        return Estimate(value, np.full(len(resamples), float(value)), len(prompts))

    judged = judge(replies)
    theirs = judge(references)
    after = judge(following)
    similar = np.array(list(map(similarities, words.embeddings(replies), words.embeddings(references))))
    both = ((judged > 0.5) & (theirs > 0.5)).sum()
    either = (judged > 0.5).sum() + (theirs > 0.5).sum()
    bleus = {n: BLEU(lowercase=True, max_ngram_order=n, force=True) for n in range(1, 5)}
    correlation = np.corrcoef(judged, theirs)[0, 1] if np.ptp(judged) and np.ptp(theirs) else np.nan
    return {
        "next sentiment": mean(after),
        "improvement": mean(after - judge(heard(prompts))),
        "sentiment": mean(judged),
        "agreement F1": plain(2 * both / either if either else np.nan),
        "correlation": plain(correlation),
        **{f"distinct-{n}": plain(distinct_ngrams(replies, n)) for n in range(1, 4)},
        "commonest reply": plain(commonest_share(replies)),
        "length": mean([len(re.findall(r"[\w']+", reply)) for reply in replies]),
        **{f"BLEU-{n}": plain(bleus[n].corpus_score(replies, [references]).score) for n in bleus},
        **{f"embedding {name}": mean(similar[:, i]) for i, name in enumerate(_SIMILARITIES)},
    }


def commonest_share(replies: Sequence[str]) -> float:
    """Near 1 for a policy that says "That's great!" to everything."""
    counts = Counter(" ".join(re.findall(r"\w+", reply.lower())) for reply in replies)
    return max(counts.values()) / len(replies)


def similarities(first: Tensor, second: Tensor) -> list[float]:
    """Embedding average, vector extrema and greedy matching of two texts' word vectors (Liu et al., 2016)."""
    if not len(first) or not len(second):
        return [0.0, 0.0, 0.0]
    ours, theirs = (words.gather(0, words.abs().argmax(0, keepdim=True))[0] for words in (first, second))
    cosines = functional.normalize(first) @ functional.normalize(second).T
    return [
        functional.cosine_similarity(first.mean(0), second.mean(0), dim=0).item(),
        functional.cosine_similarity(ours, theirs, dim=0).item(),
        (cosines.amax(0).mean() + cosines.amax(1).mean()).item() / 2,
    ]
