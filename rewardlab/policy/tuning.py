"""Tuning a supervised policy with a reward: by weights, Gumbel-softmax, or online or offline REINFORCE."""

import re
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.data import Corpus, Floats, Rollout, discounted_returns, label_of
from rewardlab.data.labels import resolve_label
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.data.scorers import Scorer
from rewardlab.errors import InputError
from rewardlab.policy import objectives
from rewardlab.policy.decoding import Policy, Sampling, Vocabulary, draw, generate, sampled_log_probs
from rewardlab.policy.likelihood import Forced, force, likelihood_loss, mean_length
from rewardlab.policy.recurrent import LatentPolicy
from rewardlab.policy.settings import Settings
from rewardlab.policy.supervised import validation
from rewardlab.policy.tasks import Task, answered
from rewardlab.reward.model import RewardModel
from rewardlab.reward.neural.soft import require_soft_input, same_tokens
from rewardlab.runs.loop import Plan, adam

Term = Callable[[Sequence[int], Forced, Random], Tensor]  # what a method adds to the likelihood's loss

_RATE_SHARE = 0.25  # of the supervised rate
_VALIDATIONS_PER_EPOCH = 2
WARM_UP = 20  # episodes that only feed the statistics
_WORD_EPISODES_PER_BATCH = 4


def tuning_plan(
    policy: Policy, task: Task, settings: Settings, returns: Floats | None = None, term: Term | None = None
) -> Plan[Policy]:
    """Likelihood, weighted by each training turn's return if given. It keeps the best combined score."""
    examples = task.examples(task.train, settings.history)
    length = mean_length(policy, examples)
    per_epoch = examples.steps_per_epoch(settings.batch_size)
    steps = settings.tuning_epochs * per_epoch
    by_turn = np.ones(len(examples)) if returns is None else objectives.likelihood_weights(returns)
    weights = torch.tensor(by_turn).float()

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
        advantages = objectives.leave_one_out_advantages(reward.rewards(samples), settings.gamma)
        log_probs = sampled_log_probs(policy, state, replies, sampling)
        loss = objectives.reinforce(log_probs, log_probs.new_tensor(advantages).unsqueeze(1))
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
        sample = objectives.straight_through(forced.step.logits[words].index_fill(1, markers, -torch.inf))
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


class RunningStatistics(nn.Module):
    """The mean and deviation of all earlier rewards, as buffers so that a checkpoint holds them."""

    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(4, dtype=torch.float64))

    def standardize(self, rewards: Floats) -> Floats | None:
        """By the episodes before this one, which is then counted. None until they give a deviation."""
        episodes, count, total, squares = self.sums.tolist()
        self.sums += torch.tensor([1, len(rewards), rewards.sum(), rewards @ rewards])
        if episodes < WARM_UP or (variance := squares / count - (total / count) ** 2) < 1e-8:
            return None
        return (rewards - total / count) / variance**0.5


def episodes_plan(policy: Policy, task: Task, settings: Settings, reward: Scorer | None) -> Plan[Policy]:
    """Rewarded by a learned turn reward, or without one by success. It keeps the best inform + success.

    A latent policy samples its action, and only π(z|c) learns from the episode. Any other learns whole.
    """
    examples = task.examples(task.train, settings.history)
    statistics = RunningStatistics()
    length = mean_length(policy, examples)
    ratio = settings.episodes_per_supervised_batch
    if ratio is None:  # a latent policy's decoder does not change, so it needs no reminder of the language
        ratio = 0 if isinstance(policy, LatentPolicy) else _WORD_EPISODES_PER_BATCH

    def loss(step: int, rng: Random) -> Tensor | None:
        policy.eval()
        terms = [episode_loss(policy, task, _dialogue(task, settings, step), settings, reward, statistics)]
        if ratio and (step + 1) % ratio == 0:
            rows = examples.batch(step // ratio, settings.batch_size, settings.seed + 1)
            terms.append(likelihood_loss(policy, force(policy.train(), examples, rows), length))
        present = [term for term in terms if term is not None]
        return torch.stack(present).sum() if present else None

    return Plan(
        policy=policy,
        helpers=statistics,
        optimizer=torch.optim.SGD(policy.parameters(), settings.episode_rate),
        steps=settings.episodes,
        loss=loss,
        every=settings.episodes_per_validation,
        measure=validation(policy, task, settings),
        merit=lambda seen: seen.get("inform", 0) + seen["success"] if "success" in seen else seen["bleu"],
    )


def episode_loss(
    policy: Policy,
    task: Task,
    recorded: Rollout,
    settings: Settings,
    reward: Scorer | None,
    statistics: RunningStatistics,
) -> Tensor | None:
    contexts = task.contexts([recorded], settings.history)
    sampling = Sampling(settings.word_temperature, max_tokens=settings.max_tokens)
    if isinstance(policy, LatentPolicy):
        logits = policy.action_logits(contexts)
        action = draw(logits.detach())
        state = policy.acting(functional.one_hot(action, logits.shape[-1]))
    else:
        state = policy.begin(contexts)
    replies = generate(policy, state, sampling)
    episode = answered([recorded], policy.vocabulary.decode(replies), "episode")

    earned = reward.rewards(episode)[0] if reward else np.array([task.judge(episode[0])["success"]])
    if (standardized := statistics.standardize(earned)) is None:
        return None
    rewards = np.pad(standardized, (len(contexts) - len(standardized), 0))  # an outcome is the last turn's
    if isinstance(policy, LatentPolicy):
        returns = logits.new_tensor(discounted_returns(rewards, settings.episode_gamma)).unsqueeze(1)
        chosen = logits.log_softmax(-1).gather(-1, action.unsqueeze(-1)).squeeze(-1)
        return objectives.reinforce(chosen, returns)
    by_token = objectives.token_returns(rewards, replies.mask, settings.episode_gamma)
    return objectives.reinforce(sampled_log_probs(policy, state, replies, sampling), by_token)


def _dialogue(task: Task, settings: Settings, step: int) -> Rollout:
    """Each pass has every dialogue, `replays` times in a row."""
    sweep, index = divmod(step // settings.replays, len(task.train))
    return Random(f"{settings.seed}:sweep:{sweep}").sample(task.train, len(task.train))[index]
