"""What a study found: how good, kind and varied its replies are, its curves, and each token's value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from sacrebleu import BLEU
from torch import Tensor
from torch.nn import functional

from rewardlab.data import Floats
from rewardlab.data.tasks import copies_of
from rewardlab.display import render
from rewardlab.evaluation.bootstrap import Estimate, draw_resamples, mean_of
from rewardlab.evaluation.methods import curves_table, methods_table
from rewardlab.plots.colours import Scale
from rewardlab.policy.decoding import Policy
from rewardlab.policy.tasks import commonest_share, distinct_ngrams
from rewardlab.replies import estimators
from rewardlab.replies.chats import Prompts, context_of, reference
from rewardlab.replies.rewards import Sentiment, SequenceReward, heard
from rewardlab.replies.study import Study
from rewardlab.runs.devices import own_random_state
from rewardlab.runs.loop import TrainedPolicy

LIKELIHOOD = "likelihood"
_SIMILARITIES = ("average", "extrema", "greedy")
HEADLINE = ("next sentiment", "improvement", "distinct-2", "commonest reply", "length", "BLEU-2")


@dataclass(frozen=True, repr=False)
class Tested:
    """Some policies' replies to the test prompts, side by side, and each one's metrics."""

    replies: pd.DataFrame
    estimates: Mapping[str, Mapping[str, Estimate]]


def on_test(study: Study, tuned: Mapping[str, TrainedPolicy[Policy]]) -> Tested:
    """The likelihood model is always among them."""
    prompts = study.chats.test[: study.settings.test_prompts]
    resamples = draw_resamples(list(copies_of(prompts).values()))
    columns = {"context": heard(prompts), "reference": list(map(reference, prompts))}
    by_name = {}
    for name, trained in {LIKELIHOOD: study.likelihood, **tuned}.items():
        columns[name] = said = study.replies(trained.policy, prompts)
        columns[f"user after {name}"] = following = study.user(prompts, said)
        judges = study.sentiment_judge, study.classifier
        by_name[name] = reply_estimates(prompts, said, following, *judges, resamples)
    return Tested(pd.DataFrame(columns), by_name)


def results_table(*seeds: Tested) -> pd.DataFrame:
    """Means over the seeds given, each with its paired difference from the likelihood model."""
    by_method = {name: [seed.estimates[name] for seed in seeds] for name in seeds[0].estimates}
    return methods_table(by_method, LIKELIHOOD)


def curve_figures(tuned: Mapping[str, TrainedPolicy[Policy]]) -> dict[str, pd.DataFrame]:
    histories = {name: [trained.history] for name, trained in tuned.items()}
    measures = ("reward", "distinct_bigrams")
    return {f"progress__{name}": curves_table(histories, "updates", name) for name in measures}


@dataclass(frozen=True)
class TokenCredit:
    """For each reply: its context, its value before any token, and each token with its change."""

    rows: Sequence[tuple[str, float, Sequence[tuple[str, float]]]]

    def _repr_html_(self) -> str:
        changes = np.array([change for *_, tokens in self.rows for _, change in tokens])
        return render("tokens", rows=self.rows, scale=Scale.of(changes, about_zero=True))


@torch.no_grad()
def token_credit(study: Study, policy: Policy, reward: SequenceReward, count: int = 8) -> TokenCredit:
    """Sample replies to some test prompts, and value each of their prefixes by completing it."""
    prompts = study.chats.test[:count]
    settings = study.settings
    contexts = [context_of(prompt, settings.history) for prompt in prompts]
    vocabulary = policy.vocabulary
    with own_random_state():
        torch.manual_seed(settings.seed)
        drawn = estimators.sample(policy, prompts, contexts, reward, settings.sampling(0))
        values = estimators.token_values(drawn, policy, settings.completions, settings.row_budget)
    rows = []
    for context, ids, mask, token_values in zip(heard(prompts), *drawn.replies, values, strict=True):
        words = ["∎" if one == vocabulary.end else vocabulary.texts([[one]])[0] for one in ids[mask].tolist()]
        changes = list(zip(words, token_values.diff()[mask].tolist(), strict=True))
        rows.append((context, token_values[0].item(), changes))
    return TokenCredit(rows)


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
    dialogue, _ = pd.factorize(np.array([prompt.dialogue_id for prompt in prompts]))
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
