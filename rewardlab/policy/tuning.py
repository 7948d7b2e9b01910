"""Going on from a supervised policy with a learned reward: weights, Gumbel-softmax, and REINFORCE."""

import re
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import torch
from torch import Tensor

from rewardlab.data.corpus import Corpus
from rewardlab.data.labels import label_of, resolve_label
from rewardlab.data.lists import Floats
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.data.returns import discounted_returns
from rewardlab.data.scorers import Scorer
from rewardlab.errors import InputError
from rewardlab.policy.decoding import Policy, Sampling, Vocabulary, generate, sampled_log_probs
from rewardlab.policy.likelihood import Forced, force, likelihood_loss, mean_length
from rewardlab.policy.objectives import (
    leave_one_out_advantages,
    likelihood_weights,
    reinforce,
    straight_through,
)
from rewardlab.policy.settings import Settings
from rewardlab.policy.supervised import validation
from rewardlab.policy.tasks import Task, answered
from rewardlab.reward.model import RewardModel
from rewardlab.reward.neural.soft import require_soft_input, same_tokens
from rewardlab.runs.loop import Plan, adam

Term = Callable[[Sequence[int], Forced, Random], Tensor]  # what a method adds to the likelihood's loss

_RATE_SHARE = 0.25  # of the supervised rate
_VALIDATIONS_PER_EPOCH = 2


def tuning_plan(
    policy: Policy, task: Task, settings: Settings, returns: Floats | None = None, term: Term | None = None
) -> Plan[Policy]:
    """Likelihood, weighted by each training turn's return if given. It keeps the best combined score."""
    examples = task.examples(task.train, settings.history)
    length = mean_length(policy, examples)
    per_epoch = examples.steps_per_epoch(settings.batch_size)
    steps = settings.tuning_epochs * per_epoch
    weights = torch.tensor(np.ones(len(examples)) if returns is None else likelihood_weights(returns)).float()

    def loss(step: int, rng: Random) -> Tensor:
        rows = examples.batch(step, settings.batch_size, settings.seed + 1)
        forced = force(policy, examples, rows)
        total = settings.likelihood_weight * likelihood_loss(policy, forced, length, weights[rows])
        return total + term(rows, forced, rng) if term else total

    return Plan(
        policy=policy,
        optimizer=adam(policy.parameters(), settings.rate * _RATE_SHARE),
        steps=steps,
        loss=loss,
        every=-(-per_epoch // _VALIDATIONS_PER_EPOCH),
        measure=validation(policy, task, settings),
        merit=lambda measured: measured["combined"],
        # At a constant rate, the last few batches move success more than the weights do.
        schedule=lambda step: 1 - step / steps,
    )


def learned_returns(reward: Scorer, task: Task, gamma: float) -> Floats:
    return np.concatenate([discounted_returns(rewards, gamma) for rewards in reward.rewards(task.train)])


def uniform_returns(task: Task, gamma: float) -> Floats:
    """The baseline that needs no model: a dialogue's label, split evenly over its turns."""
    judged = [task.judged(rollout, rollout) for rollout in task.train]
    label = resolve_label(None, Corpus.from_rollouts(judged[:1]))
    even = ([label_of(rollout, label) / len(rollout.turns)] * len(rollout.turns) for rollout in judged)
    return np.concatenate([discounted_returns(rewards, gamma) for rewards in even])


def leave_one_out_term(policy: Policy, task: Task, settings: Settings, reward: Scorer) -> Term:
    """Sample a dialogue several times over. Each turn competes with the same turn of the other samples."""
    sampling = Sampling(1.0, max_tokens=settings.max_tokens)

    def term(rows: Sequence[int], forced: Forced, rng: Random) -> Tensor:
        recorded = rng.choice(task.train)
        policy.eval()
        turns = torch.arange(len(recorded.turns), device=policy.device).repeat(settings.samples)
        state = policy.select(policy.begin(task.contexts([recorded], settings.history)), turns)
        replies = generate(policy, state, sampling)
        samples = answered([recorded] * settings.samples, policy.vocabulary.decode(replies), "sample")
        advantages = torch.tensor(leave_one_out_advantages(reward.rewards(samples), settings.gamma))
        log_probs = sampled_log_probs(policy, state, replies, sampling)
        loss = reinforce(log_probs, advantages.to(log_probs).unsqueeze(1))
        return settings.reinforce_weight * loss / len(turns)

    return term


def gumbel_term(policy: Policy, task: Task, settings: Settings, reward: RewardModel) -> Term:
    """Minus the frozen model's reward of a straight-through sample of the teacher-forced logits."""
    vocabulary = policy.vocabulary
    table = token_map(vocabulary, reward, task).to(policy.device)
    size = reward.reader.tokenizer.get_vocab_size()
    prefixes = [rollout.until(index) for rollout in task.train for index in range(len(rollout.turns))]
    markers = torch.tensor([*vocabulary.banned, vocabulary.end], device=policy.device)

    def term(rows: Sequence[int], forced: Forced, rng: Random) -> Tensor:
        words = forced.replies.mask & (forced.replies.ids != vocabulary.end)
        sample = straight_through(forced.step.logits[words].index_fill(1, markers, -torch.inf))
        mapped = sample.new_zeros(len(sample), size).index_add(1, table, sample[:, : len(table)])
        rewards = reward.soft_rewards([prefixes[i] for i in rows], mapped.split(words.sum(1).tolist()))
        return -settings.gumbel_weight * rewards.mean()

    return term


def token_map(vocabulary: Vocabulary, reward: RewardModel, task: Task) -> Tensor:
    """The reward's id for each of the policy's. It must turn one's reading of any reply into the other's."""
    require_soft_input(reward.config)
    ours = vocabulary.tokenizer
    theirs = reward.reader.tokenizer
    table = same_tokens(ours, theirs)

    def if_known(placeholder: re.Match[str]) -> str:
        """One too rare to be in the reward's training tasks is an unknown token, as a rare word is."""
        is_known = len(theirs.encode(placeholder[0], add_special_tokens=False)) == 1
        return placeholder[0] if is_known else ""

    replies = [PLACEHOLDER.sub(if_known, turn.response) for rollout in task.train for turn in rollout.turns]
    for reply, ids in zip(replies, vocabulary.ids(replies), strict=True):
        expected = theirs.encode(reply, add_special_tokens=False).ids
        if set(ids).isdisjoint(vocabulary.banned) and [table[token] for token in ids] != expected:
            raise InputError(
                "Gumbel-softmax needs a reward that reads the policy's own tokens, and the two split "
                f"{reply!r:.80} differently. Train the reward with the policy's name as its encoder: "
                "'scratch' for 'scratch'."
            )
    return torch.tensor(table)
