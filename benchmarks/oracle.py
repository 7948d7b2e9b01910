"""SeqGAN's test: the "real" text comes from a fixed random LSTM, which can therefore judge any sample."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.files.reading import PathLike
from rewardlab.policy.decoding import (
    Context,
    Policy,
    Replies,
    Sampling,
    Vocabulary,
    reply_to,
    sampled_log_probs,
)
from rewardlab.policy.likelihood import likelihood_plan
from rewardlab.policy.recurrent import LanguageModel, word_vocabulary
from rewardlab.policy.storage import POLICIES, copy_of
from rewardlab.policy.tasks import distinct_ngrams
from rewardlab.replies.chats import system_examples
from rewardlab.replies.convolution import new_classifier
from rewardlab.replies.rewards import classified
from rewardlab.replies.tuning import Settings, tuning_plan
from rewardlab.runs.devices import best_device
from rewardlab.runs.loop import Measures, Plan, train


@dataclass(frozen=True, kw_only=True)
class Size:
    """The defaults are the paper's."""

    words: int = 5000
    length: int = 20
    width: int = 32
    sequences: int = 10_000


ORACLE_SETTINGS = Settings(
    epochs=6,  # likelihood overfits after 4
    batch_size=64,
    learning_rate=4e-3,  # of the adversarial part; at 1e-2 its noise undid its gain
    rounds=10,
    steps_per_round=20,
    temperature=1.0,
    top_k=None,
    completions=2,
    discriminator_warm_up=800,
    discriminator_steps=1,
)
_LIKELIHOOD_RATE = 1e-2
_TEMPERATURES = (1.0, 0.9, 0.8, 0.7)
_SAMPLES = 2000


def oracle_test(*, out: PathLike, size: Size = Size(), seed: int = 0, **options: Any) -> pd.DataFrame:
    """The oracle's NLL of each method's samples, beside their diversity. Lower temperatures lower it too.

    The "held-out NLL" is the other direction: how likely the method finds new text of the oracle's.
    No weights are chosen by the oracle.
    """
    settings = replace(ORACLE_SETTINGS, max_tokens=size.length, seed=seed, **options)
    plain = word_vocabulary([f"w{word}" for word in range(size.words)], 1)
    vocabulary = Vocabulary(
        plain.tokenizer, plain.start, plain.end, [*plain.banned, plain.end]
    )  # the length is fixed
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        oracle = LanguageModel(vocabulary, size.width)
        for weight in oracle.parameters():
            torch.nn.init.normal_(weight)
        real = _texts(
            oracle.to(best_device()), size.sequences + 2 * _SAMPLES, Sampling(1.0, None, size.length)
        )
    prompts = [Rollout(dialogue_id="", rollout_id="", turns=(Turn(response=text),)) for text in real]
    known, valid, unseen = prompts[: size.sequences], prompts[size.sequences : -_SAMPLES], real[-_SAMPLES:]

    def measures(policy: Policy, temperature: float = 1.0) -> Measures:
        sampling = Sampling(temperature, None, size.length)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            said = _texts(policy, _SAMPLES, sampling)
        return {
            "oracle NLL": _nll(oracle, said, replace(sampling, temperature=1.0)),
            "held-out NLL": _nll(policy, unseen, sampling),
            "distinct-1": distinct_ngrams(said, 1),
            "distinct-2": distinct_ngrams(said, 2),
        }

    def by_likelihood() -> Plan[Policy]:
        examples = (system_examples(part, 1) for part in (known, valid))
        policy = LanguageModel(vocabulary, size.width).to(best_device())
        return likelihood_plan(policy, *examples, replace(settings, learning_rate=_LIKELIHOOD_RATE))

    def adversarially() -> Plan[Policy]:
        policy, discriminator = copy_of(start), new_classifier(real[: size.sequences], 2)
        return tuning_plan(
            policy,
            known,
            classified(discriminator),
            "monte-carlo",
            settings,
            measure=lambda step: measures(policy) if step >= settings.discriminator_warm_up else {},
            merit=lambda found: found["updates"],
            discriminator=discriminator,
        )

    given = asdict(settings) | {"size": asdict(size)}
    first = {name: given[name] for name in ("epochs", "batch_size", "seed", "size")}
    start = train(
        by_likelihood, title="likelihood", settings=first, out=Path(out, "likelihood"), store=POLICIES
    ).policy
    tuned = train(
        adversarially, title="adversarial", settings=given, out=Path(out, "adversarial"), store=POLICIES
    ).policy
    rows = {f"likelihood at {heat:g}": measures(start, heat) for heat in _TEMPERATURES}
    rows |= {"adversarial": measures(tuned), "the oracle itself": measures(oracle)}
    return pd.DataFrame(rows).T.rename_axis("method").reset_index()


def _texts(policy: Policy, count: int, sampling: Sampling) -> list[str]:
    return reply_to(policy, [Context("")] * count, sampling)


@torch.no_grad()
def _nll(policy: Policy, texts: list[str], sampling: Sampling) -> float:
    """Per token, without the end token."""
    total = 0.0
    for start in range(0, len(texts), 50):
        replies = policy.vocabulary.encode(texts[start : start + 50], policy.device)
        replies = Replies(*(part[:, : sampling.max_tokens] for part in replies))
        state = policy.eval().begin([Context("")] * len(replies.ids))
        total -= sampled_log_probs(policy, state, replies, sampling).sum().item()
    return total / (len(texts) * sampling.max_tokens)
