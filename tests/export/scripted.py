"""A tiny policy in TRL whose completions are scripted, so that each turn's advantage can be read off."""

from itertools import cycle, groupby

import torch
import transformers as hf
from datasets import Dataset
from trl import GRPOConfig

import rewardlab as rl
from tests.helpers import invented_words, said, tiny_tokenizer

TOKENIZER = tiny_tokenizer(
    ["ask good bad more done okay"],
    pad_token="<pad>",
    chat_template="{% for message in messages %}{{ message.content }} </s> {% endfor %}",
)
# An outcome, and then the policy's turns. The third was cut off, and the fourth got no reward.
UNEVEN = [
    (1, "good </s>"),
    (0, "bad", "done </s>"),
    (1, "good", "more", "done"),
    (None, "bad", "more more", "more", "done </s>"),
    (0, "bad", "more", "done </s>"),
]


def trainer(plays, folder, kind=None, data=None, settings=None, **options):
    def play(prompts, trainer):
        rows = [row for row, _ in zip(cycle(plays), prompts, strict=False)]
        words = [" okay ".join(row[1:]).split() for row in rows]
        return {
            "prompt_ids": [TOKENIZER.convert_tokens_to_ids(["ask"])] * len(rows),
            "completion_ids": list(map(TOKENIZER.convert_tokens_to_ids, words)),
            "env_mask": [[int(word != "okay") for word in row] for row in words],
            "logprobs": None,
            "outcome": [row[0] for row in rows],
        }

    torch.manual_seed(0)
    shape = hf.GPT2Config(
        vocab_size=len(TOKENIZER), n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    small = {"max_steps": 1, "per_device_train_batch_size": 4, "num_generations": 4, "shuffle_dataset": False}
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
    return (kind or rl.TurnCreditTrainer)(
        hf.GPT2LMHeadModel(shape),
        train_dataset=Dataset.from_dict(data or {"prompt": [f"ask {n}" for n in range(16)]}),
        processing_class=TOKENIZER,
        args=GRPOConfig(str(folder), use_cpu=True, bf16=False, **small | quiet | (settings or {})),
        **{"reward_funcs": lambda outcome, **_: outcome, "rollout_func": play} | options,
    )


def advantages(plays, folder, **options):
    """Of the first batch: for each completion, a number for each turn."""
    seen = []

    class Watched(rl.TurnCreditTrainer):
        def _generate_and_score_completions(self, inputs):
            batch = super()._generate_and_score_completions(inputs)
            own = (batch["completion_mask"] * batch["tool_mask"]).tolist()
            for row in zip(own, batch["advantages"].tolist(), strict=True):
                runs = groupby(zip(*row, strict=True), key=lambda pair: pair[0])
                seen.append([round(next(run)[1], 3) for is_own, run in runs if is_own])
            return batch

    trainer(plays, folder, Watched, **options).train()
    return seen


def model_that_likes(word):
    records = [
        {
            "task_id": task,
            "success": first == word,
            "messages": said(invented_words(task), first, "okay", "more"),
        }
        for task in range(24)
        for first in ("good", "bad")
    ]
    return rl.train(rl.load_corpus(records), quiet=True)


def likes_good(rollout):
    return [float(turn.text == "good") for turn in rollout.turns]
