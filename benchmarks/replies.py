"""Rewards for whole replies, on DailyDialog: python -m benchmarks.replies [PART ...]

A part is "sentiment", "oracle" or "speed". It resumes.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch

from benchmarks.common import FIGURES, WORK, wide
from benchmarks.oracle import oracle_test
from rewardlab import replies
from rewardlab.evaluation.methods import methods_table
from rewardlab.plots.figures import save_figures
from rewardlab.plots.markup import by_method
from rewardlab.policy.decoding import draw, generate, sampling_logits, up_to_end
from rewardlab.replies.chats import context_of
from rewardlab.replies.estimators import prefix_values
from tests.helpers import SHARED

SEEDS = (0, 1, 2)
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def study_of(seed, **options):
    chats, settings = replies.load_chats(SHARED / "dailydialog"), replies.make_settings(seed=seed, **options)
    return replies.Study(chats, settings, replies.PretrainedSentiment(CLASSIFIER), WORK / "replies")


def tested(seed):
    study, began = study_of(seed), time.monotonic()
    tuned = {
        "look-ahead, hybrid": study.tune("look-ahead", "hybrid"),
        # What the table must make visible: nothing holds this one to the language.
        "current, baseline, unguarded": study_of(seed, keep_diversity=0, rounds=4).tune(
            "current", "baseline"
        ),
    }
    found = replies.on_test(study, tuned)
    print(f"Seed {seed}: {(time.monotonic() - began) / 60:.1f} min", flush=True)
    return found


def sentiment():
    table = replies.results_table(*map(tested, SEEDS))
    headline = table[table["metric"].isin(replies.HEADLINE)]
    save_figures({"table-replies": wide(headline, "next sentiment")}, FIGURES / "policies")
    print(by_method(headline).to_string(), by_method(headline, "difference").to_string(), sep="\n\n")


def oracle():
    tests = pd.concat(oracle_test(out=WORK / "oracle" / str(seed), seed=seed) for seed in SEEDS)
    table = methods_table(
        {
            name: own.drop(columns="method").to_dict("records")
            for name, own in tests.groupby("method", sort=False)
        }
    )
    save_figures({"table-oracle": wide(table)}, FIGURES / "policies")
    print(tests.to_string(), by_method(table).to_string(), sep="\n\n")


def from_the_start(policy, contexts, said, sampling, completions):
    """The peer: a loop over prefixes and samples. Each pass takes the whole batch, and caches its decoder."""
    vocabulary = policy.vocabulary
    for length in range(said.ids.shape[1]):
        for _ in range(completions):
            start = torch.full((len(contexts), 1), vocabulary.start)
            state, ids = policy.begin(contexts), said.ids[:, :length]
            last = torch.cat([start, ids], 1)
            while ids.shape[1] < sampling.max_tokens and not (ids == vocabulary.end).any(1).all():
                logits, _, state = policy.advance(state, last)
                last = draw(sampling_logits(logits[:, -1:], vocabulary, sampling, ids.shape[1])[:, 0])[
                    :, None
                ]
                ids = torch.cat([ids, last], 1)
            vocabulary.decode(up_to_end(ids, vocabulary))


def speed():
    """Decoding alone: the reward would cost the loop more, since it scores repeated completions again."""
    study, times = study_of(0), []
    policy, own = study.likelihood.policy.eval().requires_grad_(False), study.settings
    torch.manual_seed(0)
    for batch in range(3):
        contexts = [context_of(one, own.history) for one in study.chats.valid[batch::100][: own.batch_size]]
        said, began = generate(policy, policy.begin(contexts), own.sampling(0)), time.perf_counter()
        from_the_start(policy, contexts, said, own.sampling(0), own.completions)
        between, state = time.perf_counter(), policy.begin(contexts)
        prefix_values(
            policy,
            state,
            said,
            lambda rows, _: np.zeros(len(rows)),
            own.sampling(0),
            own.completions,
            own.row_budget,
        )
        times.append((between - began, time.perf_counter() - between))
    slow, fast = np.mean(times, axis=0)
    print(f"Values of a batch: the loop {slow:.1f} s, ours {fast:.1f} s, {slow / fast:.1f} times")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sentiment, oracle, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
