"""A small transformer that learns the packing task from chat logs, with several ways of giving credit."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rewardlab.data.corpus import Corpus
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.returns import discounted_returns
from rewardlab.data.scorers import score
from rewardlab.errors import InputError, unknown
from rewardlab.export.tokens import token_advantages
from rewardlab.policy.packing import TOOLS, WORDS, Order
from rewardlab.reward.model import RewardModel
from rewardlab.reward.train import train
from rewardlab.runs.devices import own_random_state

OUTCOME_ONLY, CRITIC, REWARD_ALONE, REDISTRIBUTED, TRUE_VALUE = ARMS = (
    "outcome-only GRPO",
    "learned critic",
    "learned reward alone",
    "redistributed outcome",
    "true value (a ceiling)",
)
# In one update.
TASKS = 8
ATTEMPTS = 4
# Updates.
_REFIT_EVERY = 4
_REFIT_ON = 12
_WIDTH = 32
_CLIP = 0.2
_EPOCHS = 2
_IDS = {word: i for i, word in enumerate(WORDS)}


@dataclass(frozen=True)
class Arm:
    """`trade_off` is λ for the arms that have a value, and γ for the learned reward alone.

    For GRPO it is the power of the group's spread by which advantages are divided: 1 is GRPO, 0 Dr. GRPO.
    """

    name: str
    learning_rate: float
    trade_off: float


class _Policy(nn.Module):
    """It reads the request, then a call and its result in turn. Each is one token."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.words = nn.Embedding(len(WORDS), _WIDTH)
        self.places = nn.Embedding(2 * steps, _WIDTH)
        self.layer = nn.TransformerEncoderLayer(
            _WIDTH, 2, 2 * _WIDTH, dropout=0, batch_first=True, norm_first=True
        )
        self.calls = nn.Linear(_WIDTH, len(TOOLS))

    def states(self, ids: Tensor) -> Tensor:
        """Before each call."""
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        states: Tensor = self.layer(
            self.words(ids) + self.places.weight[: ids.shape[1]], mask, is_causal=True
        )
        return states[:, ::2]

    def log_probs(self, ids: Tensor) -> Tensor:
        chosen: Tensor = self.calls(self.states(ids)).log_softmax(2).gather(2, ids[:, 1::2, None])
        return chosen[..., 0]


def _tokens(orders: Sequence[Order], calls: Sequence[Sequence[str]]) -> Tensor:
    seen = ([order.speed, *order.results[:-1]] for order in orders)
    pairs = (zip(words, made, strict=True) for words, made in zip(seen, calls, strict=True))
    return torch.tensor([[_IDS[word] for pair in of_order for word in pair] for of_order in pairs])


def _right_tokens(orders: Sequence[Order]) -> Tensor:
    return _tokens(orders, [order.right_calls for order in orders])


@cache
def _start(steps: int, seed: int) -> _Policy:
    """Imitation of the flawed demonstrator. Every arm of a seed starts here."""
    torch.manual_seed(seed)
    policy = _Policy(steps)
    rng = Random(f"start:{seed}")
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=400)
    for _ in range(400):
        orders = [Order.draw(steps, rng) for _ in range(32)]
        optimizer.zero_grad()
        (-policy.log_probs(_tokens(orders, [order.demonstration(rng) for order in orders])).mean()).backward()
        optimizer.step()
        schedule.step()
    return policy


@torch.no_grad()
def _play(policy: _Policy, orders: Sequence[Order]) -> tuple[Tensor, Tensor]:
    """The tokens of an attempt at each order, and whether it passed."""
    right = _right_tokens(orders)
    ids = right.clone()
    for place in range(1, ids.shape[1], 2):
        ids[:, place] = policy.calls(policy.states(ids[:, :place])[:, -1]).softmax(1).multinomial(1)[:, 0]
    return ids, (ids == right).all(1).float()


@torch.no_grad()
def _success(policy: _Policy, orders: Sequence[Order]) -> float:
    """Exact for these orders, in percent: the chance of sampling every right call."""
    return 100 * float(policy.log_probs(_right_tokens(orders)).sum(1).exp().mean())


@torch.no_grad()
def _true_values(policy: _Policy, orders: Sequence[Order], ids: Tensor) -> Tensor:
    """The exact chance of passing, before each call and after the last. No learner has the right calls."""
    right = _right_tokens(orders)
    sound_so_far = (ids == right)[:, 1::2].cumprod(1)
    rest_right = policy.log_probs(right).flip(1).cumsum(1).flip(1).exp()
    return nn.functional.pad(sound_so_far, (1, 0), value=1) * nn.functional.pad(rest_right, (0, 1), value=1)


def _chat_logs(orders: Sequence[Order], ids: Tensor, passed: Tensor, update: int) -> Corpus:
    records = []
    for i, (order, tokens) in enumerate(zip(orders, ids.tolist(), strict=True)):
        task = f"{update}-{i // ATTEMPTS}"
        messages: list[dict[str, Any]] = [{"role": "user", "content": f"Send order {task} by {order.speed}."}]
        for step, result in enumerate(order.results):
            before = tokens[: 2 * step + 1]
            token = tokens[2 * step + 1]
            call = {"id": str(step), "function": {"name": WORDS[token], "arguments": {}}}
            messages += [
                {"role": "assistant", "tool_calls": [call], "prompt_token_ids": before, "token_ids": [token]},
                {"role": "tool", "tool_call_id": str(step), "content": result},
            ]
        records.append({"task_id": task, "trial": i, "messages": messages, "success": int(passed[i])})
    return load_corpus(pd.DataFrame(records))


def run_arm(arm: Arm, steps: int, rollouts: int, seed: int) -> pd.DataFrame:
    """The policy's true success after each update, against the rollouts that it has used.

    A reward is fitted only on the rollouts of earlier updates, so these are all the rollouts there are.
    """
    if arm.name not in ARMS:
        raise unknown("arm", arm.name, ARMS)
    if steps < 3 or steps % 3:
        raise InputError(f"steps must be a multiple of 3, since each item takes three calls, not {steps}.")
    with own_random_state():
        policy = copy.deepcopy(_start(steps, seed))
        rng = Random(seed)
        torch.manual_seed(seed)
        critic = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, 1))
        optimizer = torch.optim.Adam(policy.parameters(), arm.learning_rate)
        critic_body = copy.deepcopy(policy)
        critic_optimizer = torch.optim.Adam([*critic.parameters(), *critic_body.parameters()], 3e-3)
        tests = [Order.draw(steps, Random(f"test:{i}")) for i in range(128)]
        history = [(0, _success(policy, tests))]
        logs = list[Corpus]()
        model = None
        for update in range(rollouts // (TASKS * ATTEMPTS)):
            orders = [order for _ in range(TASKS) for order in [Order.draw(steps, rng)] * ATTEMPTS]
            ids, passed = _play(policy, orders)
            if arm.name == CRITIC:
                gains = _by_critic(
                    lambda ids: critic(critic_body.states(ids))[..., 0], critic_optimizer, ids, passed, arm
                )
            elif arm.name == TRUE_VALUE:
                gains = _by_values(_true_values(policy, orders, ids), arm)
            elif arm.name == OUTCOME_ONLY:
                groups = passed.view(TASKS, ATTEMPTS)
                gains = (groups - groups.mean(1, True)) / (
                    groups.std(1, keepdim=True) + 1e-4
                ) ** arm.trade_off
                gains = gains.view(-1, 1).expand(-1, steps)
            else:
                model = _refitted(logs[-_REFIT_ON:], model) if update and not update % _REFIT_EVERY else model
                logs.append(_chat_logs(orders, ids, passed, update))
                gains = _by_reward(model, logs[-(update % _REFIT_EVERY) - 1 :], arm)
            _improve(policy, optimizer, ids, gains / (gains.std() + 1e-6))
            history.append(((update + 1) * len(orders), _success(policy, tests)))
    return pd.DataFrame(history, columns=["rollouts", "success"])


def _joined(logs: Sequence[Corpus]) -> Corpus:
    return replace(logs[0], dialogues=tuple(dialogue for corpus in logs for dialogue in corpus))


def _refitted(logs: Sequence[Corpus], model: RewardModel | None) -> RewardModel | None:
    corpus = _joined(logs)
    mixed = [task.id for task in corpus if len({rollout.metrics["success"] for rollout in task.rollouts}) > 1]
    if len(mixed) < 5:
        return model  # too little to rank
    # With a validation task there is one fit, on all tasks, in place of three folds.
    training = corpus.filter(lambda rollout: rollout.dialogue_id != mixed[0])
    validation = corpus.select(mixed[:1])
    options: dict[str, Any] = {"regularization": 2, "probe_weight": 0}
    return train(training, validation, kind="trace", label="success", quiet=True, **options)


def _by_reward(model: RewardModel | None, logs: Sequence[Corpus], arm: Arm) -> Tensor:
    """Of the last of these logs. The model has seen none of them, and the others help to calibrate it."""
    scores = score(model or (lambda rollout: [0.0] * len(rollout.turns)), _joined(logs), label="success")
    if model is None or arm.name == REDISTRIBUTED:  # before the first fit, the outcome alone
        options: dict[str, Any] = {"keep_outcome": True, "lam": arm.trade_off if model else 1.0}
    else:
        options = {"keep_outcome": False, "gamma": arm.trade_off}
    batch = token_advantages(scores.select(logs[-1].ids), **options)
    return batch.advantages[batch.mask].view(len(batch.keys), -1)


def _by_critic(
    critic: Any, optimizer: torch.optim.Optimizer, ids: Tensor, passed: Tensor, arm: Arm
) -> Tensor:
    with torch.no_grad():
        values = torch.cat([critic(ids).sigmoid(), passed[:, None]], 1)
    for _ in range(2 * _EPOCHS):
        optimizer.zero_grad()
        logits = critic(ids)
        nn.functional.binary_cross_entropy_with_logits(logits, passed[:, None].expand_as(logits)).backward()
        optimizer.step()
    return _by_values(values, arm)


def _by_values(values: Tensor, arm: Arm) -> Tensor:
    """Aₜ = Σₖ λᵏ δₜ₊ₖ (Schulman et al., 2016), where δₜ is the change in value across call t."""
    gains = [discounted_returns(np.diff(of_rollout), arm.trade_off) for of_rollout in values.double().numpy()]
    return torch.tensor(np.array(gains)).float()


def _improve(policy: _Policy, optimizer: torch.optim.Optimizer, ids: Tensor, gains: Tensor) -> None:
    """PPO's clipped objective."""
    with torch.no_grad():
        before = policy.log_probs(ids)
    for _ in range(_EPOCHS):
        ratio = (policy.log_probs(ids) - before).exp()
        optimizer.zero_grad()
        (-torch.minimum(ratio * gains, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gains).mean()).backward()
        optimizer.step()
