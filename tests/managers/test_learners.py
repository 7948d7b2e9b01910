import copy
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch

import rewardlab as rl
from rewardlab import managers
from rewardlab.data.returns import discounted_returns
from rewardlab.data.simulator.domain import generated_domain
from rewardlab.evaluation.methods import methods_table, within_percent
from rewardlab.managers.experience import Episodes, Replay, enac_loss, play, reinforce_loss, weighted_returns
from rewardlab.managers.learned import Redistribution
from rewardlab.managers.network import Manager
from rewardlab.runs import loop
from tests.policy.toys import gradient, relative_error

DOMAIN = generated_domain()


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return Manager(DOMAIN, hidden=(3,))


def taken(manager, episodes):
    present = episodes.present
    return episodes.taken(manager.trace(episodes.beliefs[present], episodes.masks[present])[0])


def test_the_natural_gradient_equals_the_one_from_an_explicit_fisher_matrix(tiny):
    episodes, ridge = play(managers.DialogueEnv(DOMAIN, 3), tiny, [None] * 30, Random(0)), 0.1
    psi = torch.stack([gradient(row.sum(), tiny) for row in taken(tiny, episodes)]).double()
    returns = torch.tensor([row @ 0.9 ** np.arange(len(row)) for row in episodes.rewards.numpy()]).clamp(
        -1, 1
    )
    fisher = psi.T.cov(correction=0) + ridge / 30 * torch.eye(psi.shape[1])
    plain = psi.T @ (returns - returns.mean()) / 30
    found = gradient(-enac_loss(tiny, episodes, 0.9, ridge), tiny)
    assert relative_error(found, torch.linalg.solve(fisher, plain).float()) < 1e-3
    assert relative_error(found, plain.float()) > 0.5


def test_off_policy_a_reward_for_the_state_alone_teaches_nothing(tiny):
    """In each of two states, μ favours another action. The episodes stand in μ's exact proportions."""
    beliefs = torch.rand(2, 1, tiny.layers[0].in_features).repeat_interleave(4, 0)
    chances = torch.zeros(8, 1, 14)
    chances[:4, 0, :2], chances[4:, 0, :2] = torch.tensor([0.75, 0.25]), torch.tensor([0.25, 0.75])
    actions = torch.tensor([0, 0, 0, 1, 0, 1, 1, 1])[:, None]
    rewards = torch.tensor([5.0] * 4 + [0.0] * 4)[:, None]  # clipped to 1, whatever its weight

    def size(rewards):
        return gradient(
            enac_loss(tiny, Episodes(beliefs, chances > 0, actions, chances, rewards), 1, 0.1), tiny
        ).norm()

    assert size(rewards) < 1e-3 * size(5.0 * actions)


def test_off_policy_returns_by_hand():
    """π/μ is 2, 0.35 and 0.5, so the weights are 1, 0.7 and the floor of 0.5."""
    behaviour, rewards = (
        torch.tensor([[0.25, 0.8, 0.4, 0]] * 2),
        torch.tensor([[-0.1, 0.2, 0.8, 0], [3, 0, 0, 0]]),
    )
    log_probs = torch.tensor([[0.5, 0.28, 0.2, 1]] * 2).log()
    found = weighted_returns(
        log_probs, Episodes(None, None, torch.zeros(2, 4).long(), behaviour[..., None], rewards), 0.5
    )
    assert found.tolist() == pytest.approx([-0.1 + 0.5 * 0.7 * 0.2 + 0.25 * 0.5 * 0.8, 1])


def test_reinforce_gives_the_exact_gradient_over_every_pair_of_one_turn_episodes(tiny):
    beliefs, masks = (
        torch.rand(1, 1, tiny.layers[0].in_features).repeat(2, 1, 1),
        (torch.arange(14) < 3).repeat(2, 1, 1),
    )
    chances, worth = tiny.trace(beliefs[0], masks[0])[0][0, :3].exp(), torch.tensor([1.0, -2.0, 0.5])
    loss = sum(
        chances[pair].prod().detach()
        * reinforce_loss(
            tiny, Episodes(beliefs, masks, pair[:, None], torch.ones(2, 1, 14), worth[pair, None]), 1
        )
        for pair in torch.cartesian_prod(torch.arange(3), torch.arange(3))
    )
    assert relative_error(gradient(-loss, tiny), gradient(chances @ worth, tiny)) < 1e-4


@pytest.mark.parametrize("epsilon", [None, 0.4])
def test_mu_is_the_true_chance_of_the_action_among_the_admissible(tiny, epsilon):
    episodes = play(managers.DialogueEnv(DOMAIN, 3), tiny, [epsilon] * 150, Random(0))
    present, mu = episodes.present, episodes.behaviour[episodes.present]
    counts = episodes.masks[present].sum(1)
    assert (1 / mu / counts).mean() == pytest.approx(1, abs=0.08)  # E[1/μ] counts the possible actions
    if epsilon is None:
        torch.testing.assert_close(mu, taken(tiny, episodes)[present].exp())


def test_replay_keeps_the_latest_and_draws_by_priority(tiny):
    replay = Replay(tiny, capacity=2)
    for rewards in ([9.0, 9.0, 9.0], [0.0, 1.0], [-0.1]):
        ones = torch.ones(1, len(rewards))
        beliefs, masks = (torch.ones(1, len(rewards), size) for size in (replay.beliefs.shape[2], 14))
        replay.add(Episodes(beliefs, masks.bool(), ones.long(), masks, torch.tensor([rewards])), gamma=0.5)
    torch.manual_seed(0)
    for prioritized, share in ((False, 0.5), (True, 0.75**0.6 / (0.75**0.6 + 0.1**0.6))):
        drawn = [replay.sample(1, prioritized).rewards.sum().item() for _ in range(1500)]
        assert sorted(set(drawn)) == pytest.approx([-0.1, 1])
        assert drawn.count(1) / 1500 == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 1.2e-3, "replay": "prioritized"},
        {"learning_rate": 1.2e-3},
        {"learner": "reinforce"},
    ],
    ids=str,
)
def test_a_learner_learns(options, tmp_path):
    history = managers.train_manager(
        DOMAIN, 1, out=tmp_path, dialogues=400, test_dialogues=60, **options
    ).history
    assert history["dialogues"].tolist() == [0, 100, 200, 300, 400]
    assert history["success"].iloc[-1] > history["success"].iloc[0] + 50


@pytest.mark.parametrize(("learner", "rates"), [("enac", [4, 3, 2, 1]), ("reinforce", [4, 4, 4, 4])])
def test_enacs_rate_falls_over_the_run(learner, rates, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(loop, "take_step", lambda plan, losses, rates: seen.extend(rates) or True)
    small = {"dialogues": 8, "test_dialogues": 1}
    managers.train_manager(DOMAIN, 1, out=tmp_path, learner=learner, learning_rate=4.0, **small)
    assert seen == rates


def test_policy_and_replay_resume_together_and_belong_to_their_domain(tmp_path, monkeypatch):
    def run(name):
        return managers.train_manager(
            DOMAIN, 3, out=tmp_path / name, dialogues=40, test_dialogues=5, capacity=16
        )

    whole, update, calls = run("whole"), loop.take_step, iter(range(13))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):  # noqa: PT012
        patch.setattr(loop, "take_step", lambda *given: next(calls) >= 0 and update(*given))
        run("cut")
    torch.testing.assert_close(run("cut").policy.state_dict(), whole.policy.state_dict(), atol=0, rtol=0)

    other = managers.load_domain(pd.DataFrame(DOMAIN.venues[:40]))
    with pytest.raises(rl.InputError, match=r"(?s)another domain.*54 venues.*40 venues"):
        managers.load_manager(tmp_path / "whole", other)
    with pytest.raises(rl.InputError, match="another domain"):
        managers.evaluate(whole.policy.greedy, other, 1)


def test_the_wrapper_pays_the_models_rewards_step_by_step_or_at_the_end(model):
    paid = {}
    for at_end in (False, True):
        env = managers.LearnedReward(managers.DialogueEnv(DOMAIN, 3), model, scale=2, at_end=at_end)
        env.reset(seed=3)
        rewards, true, over = [], 0, False
        while not over:
            action = managers.hand_written(env.unwrapped.conversation.belief, env.action_masks(), Random(0))
            _, reward, *ended, info = env.step(action)
            rewards, true, over = [*rewards, reward], true + info["true_reward"], any(ended)
        paid[at_end] = rewards
    expected = 2 * model.rewards([env.unwrapped.rollout()])[0]
    assert paid[False] == pytest.approx(expected, abs=1e-4)
    assert info["turn_rewards"] == pytest.approx(expected, abs=1e-4)
    assert paid[True] == pytest.approx([0] * (len(expected) - 1) + [expected.sum()], abs=1e-4)
    assert true == 20 * info["success"] - len(expected)


def test_a_policy_exploits_a_flawed_reward(tmp_path):
    def talkative(rollout):
        return [2.0 * (turn.kind == "question") - 1 for turn in rollout.turns]

    options = {"dialogues": 200, "test_dialogues": 30, "learning_rate": 1e-3}
    last = managers.train_manager(DOMAIN, 1, out=tmp_path, reward=talkative, **options).history.iloc[-1]
    assert last["learned_reward"] > 4
    assert last["success"] < 30


def test_the_interval_over_seeds_by_hand():
    table = methods_table({"a": [{"x": 1.0}, {"x": 2.0}, {"x": 3.0}]})
    assert table.loc[0, ["value", "low", "high"]].tolist() == pytest.approx(
        [2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5], abs=1e-3
    )


def test_an_interval_of_success_stays_within_a_percentage():
    table = within_percent(methods_table({"a": [{"success": 0.0}, {"success": 100.0}]}), [True])
    assert table.loc[0, ["value", "low", "high"]].tolist() == [50, 0, 100]


def test_maskable_ppo_trains_in_the_environment():
    peer = pytest.importorskip("sb3_contrib").MaskablePPO(
        "MlpPolicy", managers.DialogueEnv(setting=3), n_steps=64, seed=0
    )
    assert len(peer.learn(128).ep_info_buffer) > 3


def test_redistributed_rewards_are_the_true_return_less_a_baseline_that_the_episode_cannot_change():
    rng, gamma, filled = np.random.default_rng(0), 0.9, Redistribution(0.9)
    for _ in range(30):
        learned = rng.normal(size=rng.integers(1, 8))
        filled(learned, bool(learned.sum() > 0))
    baselines = []
    for learned, success in (([0.5, -1, 2, 0], True), ([0.5, -1, -3], False)):
        true = np.r_[[-0.05] * (len(learned) - 1), success - 0.05]
        moved = copy.deepcopy(filled)(np.array(learned), success)
        baselines.append(discounted_returns(true, gamma) - discounted_returns(moved, gamma))
    np.testing.assert_allclose(baselines[0][:3], baselines[1])  # the two differ only from turn 2 on
    assert baselines[0][3] > baselines[0][1] > baselines[0][2]  # it follows the rewards so far


def test_keep_outcome_needs_a_reward(tmp_path):
    with pytest.raises(rl.InputError, match="keep_outcome needs"):
        managers.train_manager(DOMAIN, 1, out=tmp_path, keep_outcome=True)
