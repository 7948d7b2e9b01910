"""Masks under every chat template that the installed TRL ships."""

import re
from importlib.resources import files

import pandas as pd
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import rewardlab as rl

TEMPLATES = {
    p.name[:-6]: p for p in files("trl").joinpath("chat_templates").iterdir() if p.name.endswith(".jinja")
}
SPECIAL = r"<[|｜][^<>\s'\"]+>|<[^<>\s'\"]+\|>|</?[A-Za-z_]+>|\[/?[A-Z_]{4,}\]"


def tokenizer_for(name):
    """One token for each byte, and for each marker that the template writes."""
    template = TEMPLATES[name].read_text(encoding="utf-8")
    bytewise = Tokenizer(
        models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bytewise.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bytewise, bos_token="<s>", eos_token="</s>", name_or_path=name
    )
    tokenizer.add_tokens(sorted(set(re.findall(SPECIAL, template))), special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


def says(text, **more):
    return {"role": "assistant", "content": text, **more}


def calls(arguments='{"q": "ARGUMENT"}'):
    return says(None, tool_calls=[{"id": "1", "function": {"name": "look_up", "arguments": arguments}}])


ASKS, AGAIN = ({"role": "user", "content": text} for text in ("QUESTION", "FOLLOWUP"))
RESULT = {"role": "tool", "tool_call_id": "1", "content": "RESULT"}
CHATS = {
    "plain": [ASKS, says("FIRST"), AGAIN, says("SECOND")],
    "system": [{"role": "system", "content": "RULES"}, ASKS, says("FIRST"), AGAIN, says("SECOND")],
    "tools": [ASKS, calls(), RESULT, says("SECOND")],
    "malformed": [ASKS, calls('{"q": ARGUMENT'), RESULT, says("SECOND")],
    "reasoning": [
        ASKS,
        says("FIRST", reasoning_content="THOUGHT"),
        AGAIN,
        says("SECOND", reasoning_content="IDEA"),
    ],
}


def scores_of(messages):
    records = [{"task_id": "t", "messages": messages, "success": success} for success in (0, 1)]
    return rl.score(lambda rollout: [1.0] * len(rollout.turns), rl.load_corpus(pd.DataFrame(records)))


def generated(chat, tokenizer):
    """The masked spans of the first rollout, as text."""
    batch = rl.token_advantages(scores_of(CHATS[chat]), tokenizer)
    spans = []
    for ids, mask, key in zip(batch.input_ids.tolist(), batch.mask.tolist(), batch.keys, strict=True):
        runs = re.finditer("1+", "".join(str(int(one)) for one in mask))
        spans += [tokenizer.decode(ids[run.start() : run.end()]) for run in runs if key == batch.keys[0]]
    return spans


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_a_mask_holds_the_replies_and_nothing_else_or_the_template_is_refused(name):
    tokenizer = tokenizer_for(name)
    for chat in CHATS:
        try:
            spans = generated(chat, tokenizer)
        except rl.InputError as error:
            spans = str(error)
        if isinstance(spans, str):
            assert re.search(rf"{name} cannot be masked exactly on rollout \('t'", spans)
            continue
        first, second = spans
        assert ("look_up" if chat in ("tools", "malformed") else "FIRST") in first
        assert "SECOND" in second
        assert chat != "reasoning" or ("THOUGHT" in first and "IDEA" in second)
        assert not re.search(
            "QUESTION|FOLLOWUP|RESULT(?![_S])|RULES|user\n|im_start|start_header", first + second
        )


@pytest.mark.parametrize(
    ("name", "chat", "expected"),
    [
        ("qwen2_5", "plain", "FIRST<|im_end|>"),
        ("llama3_1", "plain", "FIRST<|eot_id|>"),
        ("gemma", "plain", "FIRST<end_of_turn>"),
        ("phi3", "plain", "FIRST<|end|>"),
        ("glm4moe", "plain", "\n<think></think>\nFIRST<|user|>"),
        ("glm4moe", "tools", "</tool_call><|observation|>"),
        ("gemma4", "tools", "<tool_call|><|tool_response>"),
        ("gptoss", "plain", "<|channel|>final<|message|>FIRST<|return|>"),
        ("gptoss", "tools", '{"q": "ARGUMENT"}<|call|>'),
        ("deepseekv3_v2", "tools", "<｜tool▁calls▁end｜><｜end▁of▁sentence｜>"),
        ("qwen3", "reasoning", "<think>\nTHOUGHT\n</think>\n\nFIRST<|im_end|>"),
        ("qwen2_5", "tools", "</tool_call><|im_end|>"),
    ],
)
def test_a_mask_ends_where_generation_stops(name, chat, expected):
    assert generated(chat, tokenizer_for(name))[0].endswith(expected)


def test_a_turn_whose_earlier_reasoning_is_dropped_gets_its_own_row():
    tokenizer = tokenizer_for("qwen3")
    batch = rl.token_advantages(scores_of(CHATS["reasoning"]), tokenizer)
    assert batch.keys[0] == batch.keys[1] != batch.keys[2]
    assert "THOUGHT" not in tokenizer.decode(batch.input_ids[1])


LOGGED = [
    ASKS,
    says("a", prompt_token_ids=[1, 2], token_ids=[3], weight=0),
    AGAIN,
    says("b", prompt_token_ids=[1, 2, 3, 4], token_ids=[5, 6]),
]


def test_logged_ids_are_used_and_a_weight_of_zero_is_outside_the_mask():
    batch = rl.token_advantages(scores_of(LOGGED))
    assert batch.input_ids[0].tolist() == [1, 2, 3, 4, 5, 6]
    assert batch.mask[0].tolist() == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("trainer", "expected"),
    [
        (
            "verl",
            {"prompt_ids": [1, 2, 3, 4], "response_ids": [5, 6], "response_mask": [1, 1], "reward_score": 2},
        ),
        (
            "skyrl",
            {"prompt_token_ids": [1, 2, 3, 4], "rewards": [0, 2], "loss_masks": [1, 1], "is_last_step": True},
        ),
        (
            "verifiers",
            {"parent": 0, "token_ids": [4, 5, 6], "mask": [False, True, True], "advantages": [0, 0]},
        ),
    ],
)
def test_each_trainers_form_of_a_step(trainer, expected):
    step = rl.trainer_steps(scores_of(LOGGED), trainer)[1]
    assert {name: step[name] for name in expected} == expected


def test_turn_credit_reaches_the_turns_of_trls_own_tool_loop(tmp_path):
    import transformers
    from datasets import Dataset
    from trl import GRPOConfig

    def look_up(q: str) -> str:
        """Look something up.

        Args:
            q: What to look for.
        """
        return "RESULT"

    tokenizer = tokenizer_for("qwen3")
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "pad_token": "<s>"})
    call = '<tool_call>\n{"name": "look_up", "arguments": {"q": "x"}}\n</tool_call><|im_end|>'
    script, batches = iter([call, "Found.<|im_end|>"]), []

    class Scripted(rl.TurnCreditTrainer):
        def _generate_single_turn(self, prompt_ids, *_, **__):
            return [tokenizer.encode(next(script))] * len(prompt_ids), None, None

        def compute_loss(self, model, inputs, **options):
            batches.append(inputs)
            return super().compute_loss(model, inputs, **options)

    def advantages(batch, grpo):
        assert [call.result for call in batch.rollouts[0].calls] == ["RESULT"]
        return [[3.0, -5.0] for _ in batch.rollouts]

    shape = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
    )
    Scripted(
        transformers.Qwen3ForCausalLM(shape),
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        advantages=advantages,
        tools=[look_up],
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"prompt": [[{"role": "user", "content": "Find x."}]]}),
        args=GRPOConfig(
            str(tmp_path),
            max_steps=1,
            per_device_train_batch_size=2,
            num_generations=2,
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            report_to="none",
        ),
    ).train()
    ids, gains = batches[0]["completion_ids"][0], batches[0]["advantages"][0]
    assert [tokenizer.decode(ids[gains == gain]) for gain in (3, -5)] == [call, "Found.<|im_end|>"]
    assert "RESULT" in tokenizer.decode(ids[gains == 0])
