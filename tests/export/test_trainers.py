from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import rewardlab as rl
from rewardlab.agents.examples import tool_use_logs
from rewardlab.data.formats.chat import as_conversation
from tests.helpers import rollout, scored, tiny_tokenizer, write_lines

TEMPLATE = (
    "{% for m in messages %}{{ m.role }} : {{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %} {{ c.function.name }} {{ c.function.arguments }}{% endfor %}"
    " </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant : {% endif %}"
)
WORDS = "system user assistant tool : hi yes no sure thanks get_order refund_order open_ticket"


@pytest.fixture
def tokenizer():
    return tiny_tokenizer([WORDS], pad_token="<pad>", chat_template=TEMPLATE)


@pytest.fixture
def logs(tmp_path):
    records = tool_use_logs(tasks=3, trials=1)
    return records, rl.load_corpus(write_lines(tmp_path / "logs.jsonl", records))


@pytest.fixture
def model(trace_model):
    return trace_model


def test_score_the_export_and_the_callback_give_the_same_numbers(model, logs, tmp_path):
    records, corpus = logs
    scores = model.score(corpus)
    exported = pd.read_parquet(rl.export_returns(scores, tmp_path / "returns.parquet", gamma=1.0))
    called = rl.reward_function(model)(
        [r["messages"][:2] for r in records], [r["messages"][2:] for r in records]
    )
    np.testing.assert_allclose(called, scores.rollouts["total_reward"], atol=1e-5)
    np.testing.assert_allclose(called, exported.loc[exported["turn"] == 0, "discounted_return"], atol=1e-5)


def test_grpo_takes_the_reward_function_as_it_is(model, tokenizer, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    turns = []

    def spy(completions, **_):
        turns.append([rl.Turn(user="hi", response=one[0]["content"]) for one in completions])
        return [0.0] * len(completions)

    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=len(tokenizer), **shape)).save_pretrained(tmp_path / "policy")
    trainer = GRPOTrainer(
        str(tmp_path / "policy"),
        reward_funcs=[rl.reward_function(model), spy],
        args=GRPOConfig(
            str(tmp_path),
            max_steps=3,
            per_device_train_batch_size=4,
            num_generations=4,
            logging_steps=1,
            max_completion_length=5,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
        ),
        train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": "hi"}]}] * 4),
        processing_class=tokenizer,
    )
    trainer.train()
    logged = [row["rewards/rewardlab/mean"] for row in trainer.state.log_history[:3]]
    corpus = rl.Corpus.from_rollouts(
        rl.Rollout(dialogue_id=str(step), rollout_id=str(i), turns=(turn,))
        for step, sampled in enumerate(turns)
        for i, turn in enumerate(sampled)
    )
    expected = model.score(corpus).rollouts.groupby("dialogue_id")["total_reward"].mean()
    np.testing.assert_allclose(logged, expected, atol=1e-5)


def test_best_of_takes_the_next_turns_reward_not_the_total():
    def lengths(one):
        return [len(turn.response) for turn in one.turns]

    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "earlier"}]
    choice = rl.best_of(lengths, [*chat, {"role": "user", "content": "b"}], ["no", "sure", "yes"])
    assert choice == (1, "sure", [2, 4, 3])
    with pytest.raises(rl.InputError, match="list of one or more"):
        rl.best_of(lengths, "hi", "yes")


def test_only_assistant_tokens_carry_advantages(tokenizer):
    two = replace(
        rollout(), turns=(rl.Turn(user="yes", response="yes"), rl.Turn(user="hi", response="no no"))
    )
    one = replace(rollout(name="b"), turns=(rl.Turn(user="hi", response="sure"),), closing="thanks")
    found = rl.token_advantages(scored((two, [1, 2]), (one, [0.5])), tokenizer)
    carried = [
        list(zip(tokenizer.convert_ids_to_tokens(ids[mask]), values[mask].tolist(), strict=True))
        for ids, mask, values in zip(found.input_ids, found.mask, found.advantages, strict=True)
    ]
    # Returns are [3, 2] and [0.5]; a rollout that has ended counts as 0.
    assert carried == [
        [("yes", 2.5), ("</s>", 2.5), ("no", 2), ("no", 2), ("</s>", 2)],
        [("sure", -2.5), ("</s>", -2.5)],
    ]
    assert not found.advantages[~found.mask].any()
    assert found.attention_mask.sum(1).tolist() == [17, 8]


def test_tool_calls_carry_advantages_and_their_results_do_not(tokenizer, logs):
    _, corpus = logs
    found = rl.token_advantages(rl.score(lambda one: len(one.turns), corpus), tokenizer)
    ids = found.input_ids[0][found.attention_mask[0].bool()]
    assert ids.tolist() == tokenizer.apply_chat_template(
        as_conversation(corpus.rollouts[0]), return_dict=False
    )
    carried = tokenizer.convert_ids_to_tokens(found.input_ids[0][found.mask[0]])
    assert "get_order" in carried
    assert not {"tool", "user", "assistant", "system"} & set(carried)
    assert carried.count("</s>") == len(corpus.rollouts[0].turns)


def test_a_classifiers_turn_rewards_add_up_to_its_score_of_the_transcript(tokenizer, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    classifier = hf.BertForSequenceClassification(
        hf.BertConfig(vocab_size=len(tokenizer), num_labels=1, **shape)
    )
    classifier.eval().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    turns = (rl.Turn(user="hi", response="yes"), rl.Turn(user="sure", response="no"))
    corpus = rl.Corpus.from_rollouts([replace(rollout(success=1), turns=turns)])
    scorer = rl.ClassifierScorer(tmp_path)
    text = "user : hi </s> assistant : yes </s> user : sure </s> assistant : no </s>"
    with torch.no_grad():
        expected = classifier(**tokenizer(text, return_tensors="pt")).logits.item()
    assert rl.score(scorer, corpus).rewards[0].sum() == pytest.approx(expected, abs=1e-4)
    assert rl.probe(scorer, corpus).table.set_index("probe")["n"]["repeat"] == 1

    classifier.bert.save_pretrained(tmp_path)
    with pytest.raises(rl.InputError, match="no trained classifier"):
        rl.ClassifierScorer(tmp_path)


def test_a_template_without_a_system_role_gets_the_goal_from_the_user(tmp_path):
    gemma = files("trl").joinpath("chat_templates", "gemma.jinja").read_text(encoding="utf-8")
    tokenizer = tiny_tokenizer(["Be brief. Hi Hello"], chat_template=gemma)
    shape = hf.GPT2Config(vocab_size=len(tokenizer), n_embd=8, n_layer=1, n_head=1, num_labels=1)
    for part in (tokenizer, hf.GPT2ForSequenceClassification(shape)):
        part.save_pretrained(tmp_path)

    def reward(goal, user):
        one = rl.Rollout(
            dialogue_id="t", rollout_id="a", goal=goal, turns=(rl.Turn(user=user, response="Hello"),)
        )
        return rl.ClassifierScorer(tmp_path).rewards([one])

    assert reward("Be brief.", "Hi") == reward("", "Be brief.\n\nHi") != reward("", "Hi")
    with pytest.raises(rl.InputError, match="rejects these rollouts"):
        reward("Be brief.", "")
