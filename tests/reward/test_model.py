import json

import numpy as np
import pandas as pd
import pytest
import torch

import rewardlab as rl
from rewardlab.reward.neural.tokens import batches
from tests.helpers import rollout


def test_a_turn_earns_the_same_alone_and_beside_a_long_one(model, demo):
    one = demo.rollouts[0]
    long = one.with_turn(0, response="lovely " * 400)
    np.testing.assert_allclose(model.rewards([long, one])[1], model.rewards([one])[0], atol=1e-5)


def test_a_reward_never_depends_on_later_turns(model, demo):
    one = max(demo.rollouts, key=lambda r: len(r.turns))
    whole, start = model.rewards([one, one.until(2)])
    np.testing.assert_allclose(whole[:3], start, atol=1e-5)


def test_a_turn_that_achieves_nothing_earns_the_same_whatever_came_before(model, demo):
    good, bad = demo.rollouts[5], demo.rollouts[5].with_turn(-2, response="")
    assert model.reader.texts(good)[-1].state != model.reader.texts(bad)[-1].state
    after_good, after_bad = model.rewards([good, bad])
    assert after_good[-1] == pytest.approx(after_bad[-1], abs=1e-5)


def test_every_turn_of_a_long_rollout_is_paid_and_no_other(model):
    rewards = model.rewards([rollout(responses=["hello"] * 200), rollout(responses=[""])])
    assert [len(one) for one in rewards] == [200, 1]


def test_each_distinct_input_is_encoded_once(model, demo, monkeypatch):
    network, seen = model.members[0].network, []
    vectors = network.vectors
    monkeypatch.setattr(
        network, "vectors", lambda inputs, **rest: seen.extend(inputs) or vectors(inputs, **rest)
    )
    model.rewards([demo.rollouts[0]] * 5)
    assert 0 < len(seen) == len(set(seen)) <= 3 * len(demo.rollouts[0].turns)


def test_batches_keep_every_input_and_stay_within_the_budget():
    inputs = [(1,) * length for length in sorted([3, 9, 9, 20, 33, 60, 61, 62, 300])]
    found = list(batches(inputs, 128))
    assert [tokens for batch in found for tokens in batch] == inputs
    assert all(len(batch) == 1 or len(batch) * len(batch[-1]) <= 128 for batch in found)


def test_a_saved_model_scores_the_same_under_any_seed(model, parts, tmp_path):
    model.save(tmp_path)
    for seed in (1, 2):
        torch.manual_seed(seed)
        loaded = rl.RewardModel.load(tmp_path)
        assert loaded.id == model.id
        pd.testing.assert_frame_equal(loaded.score(parts[2]).turns, model.score(parts[2]).turns)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=99), "newer than this rewardlab"),
        (lambda manifest: manifest["members"][0]["style"].update(version=99), "newer than this rewardlab"),
        (lambda manifest: manifest["members"][0]["architecture"].update(num_hidden_layers=3), "Missing key"),
        (lambda manifest: manifest["files"].update({"weights.safetensors": "0"}), "weights.safetensors"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(model, tmp_path, change, message):
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    change(manifest)
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(rl.InputError, match=message):
        rl.RewardModel.load(tmp_path)


def test_scores_know_which_dialogues_the_model_has_met(model, demo, parts):
    assert model.score(demo).held_out().corpus.ids == parts[2].ids


def test_the_ledger_refuses_soft_tokens_and_names_an_input_that_takes_them(model, demo):
    with pytest.raises(rl.InputError, match="input='memory'"):
        model.soft_reward(demo.rollouts[0], torch.ones(1, 3))


def test_scoring_leaves_tf32_following_torchs_main_switch(parts, monkeypatch):
    model = rl.train(*parts[:2], encoder="scratch", input="memory", max_epochs=1, quiet=True)
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    model.score(parts[2])
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    tokens = torch.eye(model.reader.tokenizer.get_vocab_size())[5:8]
    assert model.soft_reward(parts[2].rollouts[0], tokens).isfinite()
