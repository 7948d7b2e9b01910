"""Training by likelihood, which every other method starts from or mixes in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from rewardlab.data import chunks
from rewardlab.policy import decoding
from rewardlab.policy.decoding import Context, Decoded, Policy, Replies, State
from rewardlab.policy.objectives import weighted_likelihood
from rewardlab.policy.settings import StartSettings
from rewardlab.policy.storage import new_policy
from rewardlab.reward.neural.encoders import SCRATCH_WORDS
from rewardlab.runs.loop import Measures, Plan, adam

_POOL = 16  # batches whose replies are sorted by length together


@dataclass(frozen=True)
class Examples:
    """Contexts with the replies to imitate."""

    contexts: Sequence[Context]
    replies: Sequence[str]
    _epochs: dict[tuple[int, int, int], list[list[int]]] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.replies)

    def steps_per_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self) / batch_size)

    def batch(self, step: int, batch_size: int, seed: int) -> list[int]:
        """The examples of a step. An epoch has each once, among replies of about its length."""
        epoch, index = divmod(step, self.steps_per_epoch(batch_size))
        if (key := (epoch, batch_size, seed)) not in self._epochs:
            rng = Random(f"{seed}:epoch:{epoch}")
            pools = chunks(rng.sample(range(len(self)), len(self)), _POOL * batch_size)
            by_length = (sorted(pool, key=lambda i: len(self.replies[i])) for pool in pools)
            batches = [list(batch) for pool in by_length for batch in chunks(pool, batch_size)]
            self._epochs.clear()
            self._epochs[key] = rng.sample(batches, len(batches))
        return self._epochs[key][index]


class Forced(NamedTuple):
    """A policy's reading of some examples."""

    state: State
    replies: Replies
    step: Decoded
    log_probs: Tensor
    divergence: Tensor  # these two are those of `Guided`
    penalty: Tensor


def force(policy: Policy, examples: Examples, rows: Sequence[int]) -> Forced:
    replies = policy.vocabulary.encode([examples.replies[i] for i in rows], policy.device)
    state, *costs = policy.guided([examples.contexts[i] for i in rows], replies)
    step = decoding.teacher_forced(policy, state, replies)
    return Forced(state, replies, step, decoding.token_log_probs(step.logits, replies), *costs)


def mean_length(policy: Policy, examples: Examples) -> float:
    return 1 + sum(map(len, policy.vocabulary.ids(examples.replies))) / len(examples)


def likelihood_loss(policy: Policy, forced: Forced, length: float, weights: Tensor | None = None) -> Tensor:
    """Per token of a reply of the mean `length`. A batch's own count would favour short replies' batches."""
    weights = torch.ones(len(forced.log_probs)) if weights is None else weights
    terms = torch.column_stack([forced.log_probs, -forced.penalty])
    return weighted_likelihood(terms, weights.to(policy.device), length * len(weights))


@torch.no_grad()
def measure_fit(policy: Policy, examples: Examples) -> Measures:
    """The training loss, and the perplexity: for a latent policy, an estimate of its variational bound."""
    policy.eval()
    order = sorted(range(len(examples)), key=lambda i: len(examples.replies[i]))
    total = torch.zeros(2)
    for rows in chunks(order, 64):
        forced = force(policy, examples, rows)
        total += (torch.stack([forced.penalty, forced.divergence]) - forced.log_probs.sum(1)).sum(1).cpu()
    loss, bound = (total / (len(examples) * mean_length(policy, examples))).tolist()
    return {"perplexity": math.exp(bound), "loss": loss}


def likelihood_plan(
    policy: Policy, train: Examples, valid: Examples, settings: StartSettings
) -> Plan[Policy]:
    """It keeps the epoch with the lowest validation loss.

    A latent policy's perplexity can be lowest before its action says anything of the reply.
    """
    length = mean_length(policy, train)
    per_epoch = train.steps_per_epoch(settings.batch_size)

    def loss(step: int, rng: Random) -> Tensor:
        rows = train.batch(step, settings.batch_size, settings.seed)
        return likelihood_loss(policy, force(policy, train, rows), length)

    return Plan(
        policy=policy,
        optimizer=adam(policy.parameters(), settings.rate),
        steps=settings.epochs * per_epoch,
        loss=loss,
        every=per_epoch,
        measure=lambda step: measure_fit(policy, valid),
        merit=lambda measured: -measured["loss"],
    )


def start_plan(
    train: Examples, valid: Examples, settings: StartSettings, vocabulary: int = SCRATCH_WORDS
) -> Plan[Policy]:
    """A new policy, trained by likelihood."""
    shape = settings.width, settings.dropout, vocabulary
    policy = new_policy(settings.policy, train.contexts, train.replies, *shape)
    return likelihood_plan(policy, train, valid, settings)
