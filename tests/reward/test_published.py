"""We follow the published code, and trainers get what they ask for."""

import json

import numpy as np
import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.reward.neural.settings import make_config
from tests.helpers import tiny_tokenizer

QUICK = {"encoder": "scratch", "max_epochs": 1, "precision": "fp32", "quiet": True}


def test_a_power_chooses_its_transform_and_no_setting_is_ignored():
    assert make_config("rewardmle-2023", power=3).transform == "power"
    assert make_config("rewardnet-2023", power=0).transform == "exp"
    for options in ({"power": 2}, {"loss": "listmle", "power": 2, "transform": "exp"}, {"temperature": 2}):
        with pytest.raises(rl.InputError, match=r"power|temperature"):
            make_config(**options)


def test_your_own_loss_gets_the_true_totals_and_each_turns_reward(parts):
    def mine(totals, labels, mask, rewards, turn_mask):
        assert ((rewards * turn_mask).sum(-1) - totals)[mask].abs().max() < 1e-5
        return rl.losses.listnet(totals, labels, mask, power=1.0)

    own, built_in = (
        np.concatenate(rl.train(*parts[:2], head="sigmoid", **QUICK, **options).score(parts[2]).rewards)
        for options in ({"loss": mine}, {"loss": "listnet", "power": 1})
    )
    np.testing.assert_allclose(own, built_in, atol=1e-6)


def test_every_caspi_report_is_read_and_a_preset_reads_the_humans_state(tmp_path):
    turn = {
        "turn_num": 0,
        "user": "?",
        "resp": "[value_phone]",
        "sys_act": "",
        "constraint": "[hotel] area north",
        "turn_domain": "[hotel]",
    }
    dialogues = {f"d{n}": {"goal": {"hotel": {"info": {"area": "north"}}}, "log": [turn]} for n in range(6)}
    (tmp_path / "data_for_damd.json").write_text(json.dumps(dialogues))
    said = json.dumps({"0": {"resp_gen": "bye", "bspn_gen": "[taxi] leave 10:00"}})
    for name in ("0_dp", "1"):
        table = pd.DataFrame(
            {"dial_id": list(dialogues), "success": 0, "match": 0, "bleu": 1, "rollout": said}
        )
        table.to_csv(tmp_path / f"reward_report_10_soft_{name}.csv")
    rl.save_corpus(rl.load_corpus(tmp_path), tmp_path / "saved.jsonl")
    corpus = rl.load_corpus(tmp_path / "saved.jsonl")
    model = rl.train(corpus, preset="rewardnet-2023", **QUICK)
    assert [model.reader.texts(one)[0].state for one in corpus["d0"].rollouts] == ["[hotel] area"] * 3


def test_caspis_file_holds_the_discount_that_its_name_says(demo, tmp_path):
    scores, path = (
        rl.score(lambda one: [0.5] * len(one.turns), demo),
        tmp_path / "fn_Gs_10_0.0_resp_soft.json",
    )
    assert json.loads(rl.export_returns(scores, path).read_text())[demo.ids[0]]["0"] == {"G": 0.5, "gamma": 0}
    with pytest.raises(rl.InputError, match="says that γ is 0"):
        rl.export_returns(scores, path, gamma=0.9)


def test_the_users_hidden_goal_is_not_in_the_policys_prompt():
    goal = {"hotel": {"info": {"area": "north"}, "reqt": ["postcode"]}}
    turns = (rl.Turn(user="A hotel", response="Where"),)
    corpus = rl.Corpus.from_rollouts(
        rl.Rollout(dialogue_id="d", rollout_id=name, goal=goal, turns=turns) for name in "ab"
    )
    tokenizer = tiny_tokenizer(["A hotel Where north postcode system user assistant"])
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }} {{ m.content }}</s>{% endfor %}{% if add_generation_prompt "
        "%}assistant {% endif %}"
    )
    batch = rl.token_advantages(rl.score(lambda one: 1, corpus), tokenizer)
    assert tokenizer.decode(batch.input_ids[0]) == "user A hotel </s> assistant Where </s>"


def test_a_reward_function_takes_the_states_from_a_column(model, demo):
    one = demo.rollouts[0]
    messages = [
        {"role": role, "content": text}
        for turn in one.turns
        for role, text in (("user", turn.user), ("assistant", turn.text))
    ]
    columns = {"goal": [one.goal], "state": [[turn.state for turn in one.turns]]}
    assert rl.reward_function(model)([messages[:-1]], [messages[-1:]], **columns) == pytest.approx(
        [model.rewards([one])[0].sum()]
    )


def test_a_record_has_what_its_trainer_validates():
    reply = {"role": "assistant", "content": "Hi", "prompt_token_ids": [7], "token_ids": [8, 9]}
    runs = [
        {"task_id": 1, "success": ok, "messages": [reply, {"role": "user", "content": "And?"}, reply]}
        for ok in (1, 0)
    ]
    scores = rl.score(lambda one: one.metrics["success"], rl.load_corpus(runs))
    assert [step["trajectory_ids"] for step in rl.trainer_steps(scores, "skyrl")] == [
        {"instance_id": "1", "repetition_id": number} for number in (0, 0, 1, 1)
    ]
    verl, verifiers = (rl.trainer_steps(scores, name)[0] for name in ("verl", "verifiers"))
    assert (verl["metrics"], verl["extra_fields"]["advantages"]) == ({}, [1, 1])
    assert (verifiers["message"]["content"], verifiers["sampled"]) == ("Hi", True)
