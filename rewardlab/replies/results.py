"""What a study found: its table, its curves, replies side by side, and tokens coloured by their value."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from rewardlab.analysis.bootstrap import Estimate
from rewardlab.plots.colours import Scale
from rewardlab.policy.decoding import Policy
from rewardlab.policy.evaluation import paired_table, resamples_for
from rewardlab.replies import estimators
from rewardlab.replies.chats import context_of, reference
from rewardlab.replies.metrics import reply_estimates
from rewardlab.replies.rewards import SequenceReward, heard
from rewardlab.replies.study import Study
from rewardlab.training.loop import Trained

LIKELIHOOD = "likelihood"
_LEFT = 'style="text-align:left;max-width:32em;line-height:1.9"'
_TOKEN = "padding:2px;border-radius:3px"


@dataclass(frozen=True, repr=False)
class Tested:
    """Some policies' replies to the test prompts, side by side, and each one's metrics."""

    replies: pd.DataFrame
    estimates: Mapping[str, Mapping[str, Estimate]]


def on_test(study: Study, tuned: Mapping[str, Trained[Policy]]) -> Tested:
    """The likelihood model is always among them."""
    prompts = study.chats.test[: study.settings.test_prompts]
    resamples = resamples_for(len({prompt.dialogue_id for prompt in prompts}))
    columns, found = {"context": heard(prompts), "reference": list(map(reference, prompts))}, {}
    for name, trained in {LIKELIHOOD: study.likelihood, **tuned}.items():
        columns[name] = said = study.replies(trained.policy, prompts)
        columns[f"user after {name}"] = following = study.user(prompts, said)
        found[name] = reply_estimates(
            prompts, said, following, study.sentiment_judge, study.classifier, resamples
        )
    return Tested(pd.DataFrame(columns), found)


def results_table(*seeds: Tested) -> pd.DataFrame:
    """Means over the seeds given, each with its paired difference from the likelihood model."""
    found = {name: [seed.estimates[name] for seed in seeds] for name in seeds[0].estimates}
    return paired_table(found, {name: LIKELIHOOD for name in found if name != LIKELIHOOD})


def curve_figures(tuned: Mapping[str, Trained[Policy]]) -> dict[str, pd.DataFrame]:
    rows = pd.concat(trained.history.assign(method=name) for name, trained in tuned.items())
    return {f"progress__{name}": rows[["method", "updates", name]] for name in ("reward", "distinct_bigrams")}


@dataclass(frozen=True)
class TokenCredit:
    """For each reply: its context, its value before any token, and each token with its change."""

    rows: Sequence[tuple[str, float, Sequence[tuple[str, float]]]]

    def _repr_html_(self) -> str:
        scale = Scale.of(
            np.array([change for *_, tokens in self.rows for _, change in tokens]), about_zero=True
        )
        lines = [f"<tr><th {_LEFT}>context</th><th>before</th><th {_LEFT}>reply</th><th>after</th></tr>"]
        for context, start, tokens in self.rows:
            spans = " ".join(
                f'<span title="{change:+.2f}" style="background:{scale.css(change)};{_TOKEN}">'
                f"{html.escape(token)}</span>"
                for token, change in tokens
            )
            end = start + sum(change for _, change in tokens)
            lines.append(
                f"<tr><td {_LEFT}>{html.escape(context)}</td><td>{start:z.2f}</td>"
                f"<td {_LEFT}>{spans}</td><td><b>{end:z.2f}</b></td></tr>"
            )
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'


@torch.no_grad()
def token_credit(study: Study, policy: Policy, reward: SequenceReward, count: int = 8) -> TokenCredit:
    """Sample replies to some test prompts, and value each of their prefixes by completing it."""
    prompts, settings = study.chats.test[:count], study.settings
    contexts, vocabulary = [context_of(prompt, settings.history) for prompt in prompts], policy.vocabulary
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        drawn = estimators.sample(policy, prompts, contexts, reward, settings.sampling(0))
        values = estimators.token_values(drawn, policy, settings.completions, settings.row_budget)
    rows = []
    for context, ids, mask, own in zip(heard(prompts), *drawn.replies, values, strict=True):
        words = [
            "∎" if token == vocabulary.end else vocabulary.texts([[token]])[0] for token in ids[mask].tolist()
        ]
        rows.append((context, own[0].item(), list(zip(words, own.diff()[mask].tolist(), strict=True))))
    return TokenCredit(rows)
