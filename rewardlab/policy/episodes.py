"""Offline REINFORCE as in LaRL: an episode answers every recorded user turn of one dialogue anew."""

from random import Random

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.data.lists import Floats
from rewardlab.data.returns import discounted_returns
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scorers import Scorer
from rewardlab.policy.decoding import Policy, Sampling, draw, generate, sampled_log_probs
from rewardlab.policy.likelihood import force, likelihood_loss, mean_length
from rewardlab.policy.objectives import reinforce, token_returns
from rewardlab.policy.recurrent import LatentPolicy
from rewardlab.policy.settings import Settings
from rewardlab.policy.supervised import validation
from rewardlab.policy.tasks import Task, answered
from rewardlab.runs.loop import Plan

WARM_UP = 20  # episodes that only feed the statistics
_WORD_EPISODES_PER_BATCH = 4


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
        standardized: Floats = (rewards - total / count) / variance**0.5
        return standardized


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
        return reinforce(logits.log_softmax(-1).gather(-1, action.unsqueeze(-1)).squeeze(-1), returns)
    log_probs = sampled_log_probs(policy, state, replies, sampling)
    return reinforce(log_probs, token_returns(rewards, replies.mask, settings.episode_gamma))


def _dialogue(task: Task, settings: Settings, step: int) -> Rollout:
    """Each pass has every dialogue, `replays` times in a row."""
    sweep, index = divmod(step // settings.replays, len(task.train))
    return Random(f"{settings.seed}:sweep:{sweep}").sample(task.train, len(task.train))[index]
