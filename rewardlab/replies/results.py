"""What a study found: its table, its curves, replies side by side, and tokens coloured by their value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from rewardlab.data.tasks import copies_of
from rewardlab.display import render
from rewardlab.evaluation.bootstrap import Estimate, draw_resamples
from rewardlab.evaluation.methods import curves_table, methods_table
from rewardlab.plots.colours import Scale
from rewardlab.policy.decoding import Policy
from rewardlab.replies import estimators
from rewardlab.replies.chats import context_of, reference
from rewardlab.replies.metrics import reply_estimates
from rewardlab.replies.rewards import SequenceReward, heard
from rewardlab.replies.study import Study
from rewardlab.runs.devices import own_random_state
from rewardlab.runs.loop import TrainedPolicy

LIKELIHOOD = "likelihood"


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
