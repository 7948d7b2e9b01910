from collections import Counter
from dataclasses import replace
from random import Random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rewardlab as rl
from rewardlab.data.simulator.acts import Act, Item, understand
from rewardlab.data.simulator.belief import Belief, action_names, admissible, full_act
from rewardlab.data.simulator.conversation import (
    SETTINGS,
    Conversation,
    Setting,
    finish,
    hand_written,
    played,
    random_agent,
)
from rewardlab.data.simulator.domain import ANY, generated_domain
from rewardlab.data.simulator.user import STANDARD
from rewardlab.managers.environment import DialogueEnv
from rewardlab.managers.learned import play_with_credit, true_credit

DOMAIN = generated_domain()
NAMES = action_names(DOMAIN)


def told(**values):
    return tuple(Item("inform", slot, value) for slot, value in values.items())


def allowed(belief):
    return {
        name
        for name, is_on in zip(NAMES, admissible(belief), strict=True)
        if is_on and "request " not in name
    }


@pytest.mark.filterwarnings("error::UserWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("setting", SETTINGS)
def test_gymnasiums_checker_passes(setting):
    check_env(gym.make("rewardlab/Dialogue-v0", setting=setting).unwrapped)


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_return_is_20_for_success_less_the_turns_and_the_words_show_the_success(setting):
    env, outcomes = DialogueEnv(setting=setting, render_mode="ansi"), Counter()
    env.action_space.seed(0)
    for seed in range(60):
        env.reset(seed=seed)
        total, over = 0, False
        while not over:
            belief, reward, *ended, info = env.step(env.action_space.sample())
            total, over = total + reward, any(ended)
            assert belief in env.observation_space
        assert total == 20 * info["success"] - info["turns"] >= -25
        outcomes[info["success"]] += 1
        if info["success"]:
            text, goal = env.render(), env.conversation.user.goal
            fitting = [DOMAIN.venues[i] for i in DOMAIN.search(goal.constraints).venues]
            assert any(all(venue[slot] in text for slot in ("name", *goal.requests)) for venue in fitting)
    assert len(outcomes) == 2


def test_an_inadmissible_action_costs_a_turn_and_an_unknown_one_is_refused():
    env = DialogueEnv(setting=1)
    env.reset(seed=0)
    with pytest.raises(rl.InputError, match="99"):
        env.step(99)
    _, reward, terminated, _, info = env.step(NAMES.index("bye"))
    assert (reward, terminated, info["inadmissible"]) == (-1, False, True)
    with pytest.raises(rl.InputError, match="Unknown setting 7"):
        DialogueEnv(setting=7)


def test_the_belief_by_hand():
    belief = Belief.blank(DOMAIN).after(None, [(told(food="thai"), 0.6), (told(food="indian"), 0.1)])
    belief = belief.after(Act("request", (("food", ""),)), [(told(food="indian"), 0.5)])
    assert belief.slots["food"] == pytest.approx({"indian": 0.5 + 0.5 * 0.1, "thai": 0.5 * 0.6})
    confirm = Act("confirm", (("food", "indian"),))
    assert belief.after(confirm, [((Item("affirm"),), 0.8)]).slots["food"]["indian"] == pytest.approx(0.91)
    assert belief.after(confirm, [((Item("negate"),), 0.8)]).slots["food"]["indian"] == pytest.approx(0.11)


def test_the_masks_by_hand():
    belief = Belief.blank(DOMAIN).after(
        None, [(told(food="thai", area=ANY), 0.7), (told(food="indian"), 0.2)]
    )
    asking = {"confirm food", "confirm area", "select food"}
    assert allowed(belief) == asking
    belief = belief.after(None, [(told(price="cheap"), 1.0)])
    assert allowed(belief) == (asking := asking | {"confirm price"}) | {"inform"}
    offer = full_act(belief, NAMES.index("inform"))
    assert {"thai", "cheap"} < set(DOMAIN.venues[offer.venue].values())
    for kind, opened in (("request", set()), ("alternatives", {"alternatives"}), ("bye", {"bye"})):
        assert allowed(belief.after(offer, [((Item(kind, "phone"),), 1.0)])) == asking | opened | {
            "inform by name"
        }


@pytest.mark.parametrize("rate", [0, 0.15, 0.3])
def test_the_best_hypothesis_is_wrong_at_the_error_rate(rate):
    rng, meant = Random(0), told(food="thai", area="north")
    lists = [understand(meant, DOMAIN, rate, rng) for _ in range(4000)]
    assert np.mean([heard[0][0] != meant for heard in lists]) == pytest.approx(rate, abs=0.02)
    for scores in ([score for _, score in heard] for heard in lists):
        assert (len(scores) <= 5, sum(scores) <= 1, scores) == (True, True, sorted(scores, reverse=True))


def test_the_user_hangs_up_at_the_fourth_or_fifth_useless_turn():
    turns = Counter(len(talk.exchanges) for talk in played(lambda *_: 0, DOMAIN, 1, 40, "user"))
    assert set(turns) == {1 + 4, 1 + 5}


def test_the_hand_written_policy_is_faultless_without_noise_and_the_random_one_is_not():
    good, bad = (
        np.mean([t.success for t in played(agent, DOMAIN, 2, 200, "u")])
        for agent in (hand_written, random_agent)
    )
    assert good == 1
    assert bad < 0.4


def test_the_reticent_user_volunteers_less():
    def opening(setting):
        return np.mean([len(t.exchanges[0].meant) for t in played(hand_written, DOMAIN, setting, 50, "u")])

    assert opening(5) == 1 < opening(3)


def test_a_fork_leaves_its_original_alone():
    talk, twin = (Conversation(DOMAIN, SETTINGS[6], "a", Random(0)) for _ in range(2))
    finish(talk.fork(Random(1)), random_agent)
    assert finish(talk, hand_written).exchanges == finish(twin, hand_written).exchanges


def test_true_credit_falls_on_the_turn_that_decided():
    """This agent hangs up in place of a quarter of its offers, and is otherwise faultless."""

    def moody(belief, mask, rng):
        action = hand_written(belief, mask, rng)
        return NAMES.index("bye") if NAMES[action] == "inform" and rng.random() < 0.25 else action

    setting, seen = Setting(0, False, replace(STANDARD, fussiness=0)), set()
    for name in "abcdefghijkl":
        talk = Conversation(DOMAIN, setting, name, Random(name))
        credits = play_with_credit(talk, moody, 150)
        decisive = next(i for i, (*_, act) in enumerate(talk.exchanges) if act.kind in ("offer", "bye"))
        expected = (talk.success - 0.75) * (np.arange(len(credits)) == decisive)
        assert credits == pytest.approx(expected, abs=0.15)
        seen.add(talk.success)
    assert seen == {True, False}

    corpus = true_credit(moody, DOMAIN, 2, dialogues=10, continuations=30)
    table = rl.credit(rl.score(lambda one: [turn.label for turn in one.turns], corpus))
    assert table["value"].iloc[0] == 1
