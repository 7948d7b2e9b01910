"""The packing task in TRL, and several ways of giving a small language model's calls credit.

Each item of an order takes three calls: inspect it, pack it as its material needs, and ship it as the
request says. Every tool answers as if it had worked, so a mistake shows only when the order fails.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, PrinterCallback
from trl import GRPOConfig

from rewardlab.data import Corpus, Floats, Rollout, Scores, discounted_returns
from rewardlab.data.formats.chat import openai_call, openai_result
from rewardlab.data.scorers import score
from rewardlab.errors import InputError
from rewardlab.export.advantages import advantages
from rewardlab.export.grpo import TurnAdvantages, TurnCreditTrainer
from rewardlab.reward.model import RewardModel
from rewardlab.reward.train import train
from rewardlab.runs.devices import own_random_state

SPEEDS = {"express": "ship_air", "economy": "ship_ground", "overseas": "ship_sea"}
MATERIALS = {
    **dict.fromkeys("glass china mirrors bulbs vases eggs screens clocks".split(), "pack_padded"),
    **dict.fromkeys("fish milk cheese meat butter insulin berries cream".split(), "pack_cooled"),
    **dict.fromkeys("books tools shoes toys towels paper cables soap".split(), "pack_box"),
}
STAGES = (
    ("inspect", "estimate", "inspect_legacy"),
    ("pack_padded", "pack_cooled", "pack_box", "pack_bag"),
    ("ship_air", "ship_ground", "ship_sea", "ship_legacy"),
)
TOOLS = [tool for stage in STAGES for tool in stage]
WORDS = [*TOOLS, *SPEEDS, *MATERIALS, "packed", "sent"]

# The demonstrator mostly gets these wrong, so a policy cannot pass merely by growing surer of itself.
_HABITS = {"eggs": "pack_cooled", "clocks": "pack_box", "insulin": "pack_padded", "berries": "pack_box"}
_HABITS |= {"towels": "pack_bag", "cables": "pack_bag"}
_HABIT = 0.7
_SLIP = 0.015
# In one update.
TASKS = 8
ATTEMPTS = 4
# Updates.
_REFIT_EVERY = 4
_REFIT_ON = 12
_END = "<end>"
IDS = {word: i for i, word in enumerate([*WORDS, _END])}


@dataclass(frozen=True)
class Order:
    speed: str
    items: tuple[str, ...]

    @classmethod
    def draw(cls, steps: int, rng: Random) -> "Order":
        return cls(rng.choice(list(SPEEDS)), tuple(rng.choices(list(MATERIALS), k=steps // 3)))

    @property
    def results(self) -> list[str]:
        return [word for item in self.items for word in (item, "packed", "sent")]

    @property
    def right_calls(self) -> list[str]:
        return [tool for item in self.items for tool in ("inspect", MATERIALS[item], SPEEDS[self.speed])]

    def messages(self, calls: Sequence[str]) -> list[dict[str, Any]]:
        """The log of an attempt."""
        log: list[dict[str, Any]] = []
        for step, (tool, result) in enumerate(zip(calls, self.results, strict=True)):
            call = openai_call(str(step), tool, {})
            log += [{"role": "assistant", "tool_calls": [call]}, openai_result(call, result)]
        return log

    def demonstration(self, rng: Random) -> list[str]:
        """The calls of an agent with some bad habits, which also slips at random."""
        calls = self.right_calls
        for step, item in enumerate(["", *self.results[:-1]]):
            if item in _HABITS and rng.random() < _HABIT:
                calls[step] = _HABITS[item]
            elif rng.random() < _SLIP:
                calls[step] = rng.choice([tool for tool in STAGES[step % 3] if tool != calls[step]])
        return calls


class Packing:
    """The orders of one run, and a policy that starts by imitating a flawed demonstrator.

    The policy reads the shipping speed, then a call and its result in turn. Each is one token.
    """

    def __init__(self, steps: int, rollouts: int, seed: int) -> None:
        if steps < 3 or steps % 3:
            raise InputError(f"steps must be a multiple of 3, the calls for one item, not {steps}.")
        if rollouts < TASKS * ATTEMPTS:
            raise InputError(f"rollouts must be at least {TASKS * ATTEMPTS}, which one update takes.")
        self.seed = seed
        self.updates = rollouts // (TASKS * ATTEMPTS)
        self.policy = copy.deepcopy(_imitator(steps, seed))
        words = Tokenizer(models.WordLevel(IDS, _END))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=_END, pad_token=_END)
        rng = Random(seed)
        self.orders = [Order.draw(steps, rng) for _ in range(self.updates * TASKS)]
        self.by_request = {f"Send order {n} by {order.speed}.": order for n, order in enumerate(self.orders)}
        numbers = range(1, len(self.orders) + 1)
        self.dataset = Dataset.from_dict({"prompt": list(self.by_request), "dialogue_id": numbers})
        self._tests = [Order.draw(steps, Random(f"test:{i}")) for i in range(128)]

    def config(self, folder: object, learning_rate: float) -> GRPOConfig:
        return GRPOConfig(
            str(folder),
            learning_rate=learning_rate,
            lr_scheduler_type="constant",
            per_device_train_batch_size=TASKS * ATTEMPTS,
            num_generations=ATTEMPTS,
            num_iterations=2,
            max_steps=2 * self.updates,
            seed=self.seed,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )

    @torch.no_grad()
    def next_calls(self, so_far: Sequence[Sequence[str]]) -> list[str]:
        """Sample the next call of each attempt. Only a tool's name can be said."""
        logits = self.policy(torch.tensor([[IDS[word] for word in words] for words in so_far])).logits
        return [TOOLS[index] for index in logits[:, -1, : len(TOOLS)].softmax(1).multinomial(1)[:, 0]]

    def play(self, prompts: Sequence[str], trainer: object) -> dict[str, Any]:
        """TRL's `rollout_func`."""
        orders = [self.by_request[prompt] for prompt in prompts]
        seen = [[order.speed] for order in orders]
        for results in zip(*(order.results for order in orders), strict=True):
            for words, call, result in zip(seen, self.next_calls(seen), results, strict=True):
                words += [call, result]
        made = [(order, words[1::2]) for order, words in zip(orders, seen, strict=True)]
        return {
            "prompt_ids": [[IDS[words[0]]] for words in seen],
            "completion_ids": [[IDS[word] for word in words[1:]] for words in seen],
            "env_mask": [[1, 0] * len(order.results) for order in orders],
            "logprobs": None,
            "messages": [order.messages(calls) for order, calls in made],
            "passed": [float(calls == order.right_calls) for order, calls in made],
        }

    @torch.no_grad()
    def chances(self, orders: Sequence[Order]) -> Tensor:
        """Of each right call, after the right ones before it."""
        ids = _tokens(orders, [order.right_calls for order in orders])
        chances: Tensor = self.policy(ids).logits[:, ::2, : len(TOOLS)].softmax(2)
        return chances.gather(2, ids[:, 1::2, None])[..., 0]

    def success(self) -> float:
        """Exact for 128 fixed orders, in percent."""
        return 100 * float(self.chances(self._tests).prod(1).mean())


def _tokens(orders: Sequence[Order], calls: Sequence[Sequence[str]]) -> Tensor:
    seen = ([order.speed, *order.results[:-1]] for order in orders)
    pairs = (zip(words, made, strict=True) for words, made in zip(seen, calls, strict=True))
    return torch.tensor([[IDS[word] for pair in of_order for word in pair] for of_order in pairs])


@cache
def _imitator(steps: int, seed: int) -> Any:
    """Every arm of a seed starts here."""
    shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_inner": 64, "n_positions": 2 * steps + 1}
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    ends = {"bos_token_id": None, "eos_token_id": IDS[_END], "pad_token_id": IDS[_END]}
    config = GPT2Config(vocab_size=len(IDS), tie_word_embeddings=False, **shape, **no_dropout, **ends)
    config.initializer_range = 0.2
    with own_random_state():
        torch.manual_seed(seed)
        policy = GPT2LMHeadModel(config)
    rng = Random(f"start:{seed}")
    optimizer = torch.optim.Adam(policy.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=400)
    for _ in range(400):
        orders = [Order.draw(steps, rng) for _ in range(32)]
        ids = _tokens(orders, [order.demonstration(rng) for order in orders])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(policy(ids).logits[:, ::2].transpose(1, 2), ids[:, 1::2]).backward()
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()
    return policy


# From a run's task and a trade-off, to the trainer's `advantages`, or to its other keywords.
Rule = Callable[[Packing, float], TurnAdvantages | dict[str, Any]]


def run_arm(
    rule: Rule, learning_rate: float, trade_off: float, steps: int, rollouts: int, seed: int
) -> pd.DataFrame:
    """The policy's true success after each update, against the rollouts that it has used."""
    with own_random_state(), TemporaryDirectory() as folder:
        task = Packing(steps, rollouts, seed)
        history = []

        def play(prompts: Sequence[str], trainer: object) -> dict[str, Any]:
            history.append(task.success())
            return task.play(prompts, trainer)

        given = rule(task, trade_off)
        trainer = TurnCreditTrainer(
            task.policy,
            reward_funcs=lambda passed, **_: passed,
            rollout_func=play,
            train_dataset=task.dataset,
            processing_class=task.tokenizer,
            args=task.config(folder, learning_rate),
            **(given if isinstance(given, dict) else {"advantages": given}),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        history.append(task.success())
    return pd.DataFrame({"rollouts": np.arange(len(history)) * TASKS * ATTEMPTS, "success": history})


def outcome_only(task: Packing, power: float) -> TurnAdvantages:
    """Advantages are divided by this power of the group's spread: 1 is GRPO, and 0 is Dr. GRPO."""

    def by_turn(batch: Corpus, grpo: Floats) -> list[Floats]:
        spread = {one.id: np.std([r.metrics["reward"] for r in one.rollouts], ddof=1) + 1e-4 for one in batch}
        scales = [spread[rollout.dialogue_id] ** (1 - power) for rollout in batch.rollouts]
        return _in_every_turn(batch, grpo * scales)

    return by_turn


def true_value(task: Packing, lam: float) -> TurnAdvantages:
    """GAE from the exact chance of passing, before and after each call. No learner has the right calls."""

    def by_turn(batch: Corpus, grpo: Floats) -> list[Floats]:
        orders = [task.orders[int(rollout.dialogue_id) - 1] for rollout in batch.rollouts]
        by_call = task.chances(orders).double().numpy()
        gains = []
        for rollout, order, chances in zip(batch.rollouts, orders, by_call, strict=True):
            is_sound = np.cumprod(np.array([call.name for call in rollout.calls]) == order.right_calls)
            values = np.append(1, is_sound) * np.append(chances[::-1].cumprod()[::-1], 1)
            gains.append(discounted_returns(np.diff(values), lam))
        return _standardized(gains)

    return by_turn


class Refitted:
    """A scorer of batches: a trace model, fitted every few updates on the rollouts of the earlier ones."""

    def __init__(self) -> None:
        self.batches: list[Corpus] = []
        self.model: RewardModel | None = None

    def score(self, batch: Corpus) -> Scores:
        model = self._model_for(batch)
        return score(model or (lambda rollout: [0.0] * len(rollout.turns)), batch, label="reward")

    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        return list(self.score(Corpus.from_rollouts(rollouts)).rewards)

    def chances(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        model = self._model_for(Corpus.from_rollouts(rollouts))
        return model.chances(rollouts) if model else [np.zeros(len(rollout.turns)) for rollout in rollouts]

    def _model_for(self, batch: Corpus) -> RewardModel | None:
        if self.batches and not len(self.batches) % _REFIT_EVERY:
            self._refit(Corpus.from_rollouts(r for one in self.batches[-_REFIT_ON:] for r in one.rollouts))
        self.batches.append(batch)
        return self.model

    def _refit(self, corpus: Corpus) -> None:
        mixed = [task.id for task in corpus if len({r.metrics["reward"] for r in task.rollouts}) > 1]
        if len(mixed) >= 5:
            # With a validation task there is one fit, on all tasks, in place of three folds.
            training = corpus.filter(lambda rollout: rollout.dialogue_id != mixed[0])
            options: dict[str, Any] = {"regularization": 2, "probe_weight": 0, "label": "reward"}
            self.model = train(training, corpus.select(mixed[:1]), kind="trace", quiet=True, **options)


def learned_credit(task: Packing, weight: float) -> dict[str, Any]:
    return {"credit": Refitted(), "credit_weight": weight, "keep_outcome": False}


def redistributed(task: Packing, lam: float) -> dict[str, Any]:
    return {"credit": Refitted(), "lam": lam}


def learned_alone(task: Packing, gamma: float) -> TurnAdvantages:
    """The advantages of the learned reward's own returns, and GRPO's until there is a model."""
    scorer = Refitted()

    def by_turn(batch: Corpus, grpo: Floats) -> list[Floats]:
        scores = scorer.score(batch)
        if not scorer.model:
            return _in_every_turn(batch, grpo)
        table = advantages(scores, keep_outcome=False, gamma=gamma)
        return _standardized(list(table["advantage"].to_numpy().reshape(len(batch.rollouts), -1)))

    return by_turn


def _in_every_turn(batch: Corpus, gains: Floats) -> list[Floats]:
    return [np.full(len(r.turns), gain) for r, gain in zip(batch.rollouts, gains, strict=True)]


def _standardized(gains: Sequence[Floats]) -> list[Floats]:
    return [gain / (np.std(gains) + 1e-6) for gain in gains]
