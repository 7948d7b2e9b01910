"""Each reward and estimator learns a toy: the corpus says yes or no at random, and yes gladdens the user."""

from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest
import torch

import rewardlab as rl
from benchmarks.oracle import Size, oracle_test
from rewardlab import replies
from rewardlab.policy import decoding
from rewardlab.policy.decoding import Replies, Sampling
from rewardlab.policy.storage import copy_of
from rewardlab.replies import estimators, rewards
from rewardlab.replies.chats import Chats, prompts_of
from rewardlab.replies.study import REWARDS
from rewardlab.replies.tuning import ESTIMATORS, tuning_plan
from tests.helpers import rollout
from tests.policy.toys import CONTEXT, every_reply, gradient, relative_error, reply_log_probs, tiny_policy
from tests.replies.toys import word_classifier

SETTINGS = replies.make_settings(
    width=16, dropout=0.0, max_tokens=3, epochs=40, batch_size=16, learning_rate=0.01, rounds=2,
    steps_per_round=40, cooling=0.0, keep_diversity=0.0, test_temperature=1.0, completions=2,
    discriminator_warm_up=40,
)  # fmt: skip


def chats_of(*rows):
    said = [
        replace(
            rollout(f"d{i}", responses=[reply]).with_turn(0, user=user),
            closing={"yes": "glad", "no": "sad"}[reply],
        )
        for i, (user, reply) in enumerate(rows * (48 // len(rows)))
    ]
    prompts = prompts_of(rl.Corpus.from_rollouts(said))
    return Chats(prompts, prompts * 4, prompts * 4, {"glad": 1, "yes": 1, "sad": 0, "no": 0})


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return replies.Study(
        chats_of(*product(("glad", "sad"), ("yes", "no"))),
        SETTINGS,
        replies.PretrainedSentiment(word_classifier(folder / "classifier")),
        folder,
        learned=lambda one: float(one.turns[-1].response != "yes"),
    )


def share_of_yes(study, policy, mood):
    prompts = [prompt for prompt in study.chats.test if prompt.turns[0].user == mood]
    return np.mean(study.classifier(study.replies(policy, prompts)) > 0.5)  # "yes yes" counts too


def follow(plan):
    for step in range(plan.steps):
        plan.optimizer.zero_grad()
        plan.loss(step, Random(step)).backward()
        plan.optimizer.step()
    return plan


def test_the_toy_starts_undecided(study):
    assert [share_of_yes(study, study.likelihood.policy, mood) for mood in ("glad", "sad")] == pytest.approx(
        [0.5] * 2, abs=0.15
    )


@pytest.mark.parametrize(
    ("reward", "shares"),
    [
        *((name, [1, 1]) for name in ("current", "look-ahead", "forecast", "improvement")),
        ("agreement", [1, 0]),
        ({"learned": 1, "current": -0.1}, [0, 0]),
        ({"agreement": 1, "current": -3}, [0, 0]),
    ],
    ids=str,
)
def test_a_reward_teaches_what_it_pays(study, reward, shares):
    policy = study.tune(reward, "baseline").policy
    assert [share_of_yes(study, policy, mood) for mood in ("glad", "sad")] == pytest.approx(shares, abs=0.12)


@pytest.mark.parametrize("reward", ["bleu", "discriminator"])
def test_likeness_and_realness_teach_the_references(study, reward, tmp_path):
    picky = replace(study, chats=chats_of(("glad", "no"), ("sad", "no")), out=tmp_path)
    vars(picky)["likelihood"] = study.likelihood
    assert share_of_yes(picky, picky.tune(reward, "monte-carlo").policy, "glad") < 0.15


def test_no_reward_is_left_untested():
    assert set(REWARDS) == {
        "current",
        "look-ahead",
        "forecast",
        "improvement",
        "agreement",
        "learned",
        "bleu",
        "discriminator",
    }


@pytest.mark.parametrize("estimator", [name for name in ESTIMATORS if name != "multitask"])
def test_an_estimator_climbs_a_reward_that_is_never_positive(study, estimator):
    trained = study.tune({"learned": -2}, estimator)
    assert trained.history["reward"].max() <= 0
    assert share_of_yes(study, trained.policy, "glad") > (0.65 if ESTIMATORS[estimator] < 1 else 0.88)


def test_multitask_teaches_the_encoder_the_contexts_sentiment(study):
    policy = copy_of(study.likelihood.policy)
    plan = follow(
        tuning_plan(
            policy,
            study.chats.train,
            None,
            "multitask",
            SETTINGS,
            measure=None,
            merit=None,
            sentiment=study.classifier,
        )
    )
    summaries = (
        policy.eval().begin([CONTEXT._replace(history=f"user: {mood}") for mood in ("glad", "sad")]).summary
    )
    assert plan.helpers["sentiment"](summaries).sigmoid().flatten().tolist() == pytest.approx([1, 0], abs=0.3)
    assert not torch.equal(policy.combine.weight, study.likelihood.policy.combine.weight)


def test_a_weight_stays_with_its_own_example():
    found = estimators.mixed(
        torch.tensor([1.0, 10.0]), torch.tensor([100.0, 1000.0]), torch.tensor([0.5, 1.0])
    )
    assert found == (0.5 + 50 + 10) / 2


def test_the_table_shows_a_collapse(study, tmp_path):
    def always_yes(one):
        return float(one.turns[-1].response == "yes")

    loose = replace(study, learned=always_yes, out=tmp_path)
    vars(loose).update(likelihood=study.likelihood, user=study.user, sentiment_judge=study.sentiment_judge)
    table = replies.results_table(replies.on_test(loose, {"tuned": loose.tune("learned", "self-critical")}))
    found = table.set_index(["metric", "method"])
    assert (
        found.loc[("commonest reply", "tuned"), "value"]
        > 0.9
        > found.loc[("commonest reply", "likelihood"), "value"]
    )
    assert found.loc[("next sentiment", "tuned"), "difference_low"] > 0.2


def worth(prompts, texts):
    return np.array([text.count("a") - 0.7 * text.count("b") + 2 for text in texts])


@pytest.mark.parametrize("estimator", ["baseline", "self-critical", "monte-carlo"])
def test_an_estimator_gives_the_exact_gradient_over_every_reply(estimator, monkeypatch):
    policy, sampling = tiny_policy(), Sampling(0.7, max_tokens=3)
    listed = every_reply(policy, 3)
    size, chances = len(listed.ids), reply_log_probs(policy, listed, sampling).sum(1).exp()
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "generate", lambda *_: Replies(*listed))
        drawn = estimators.sample(policy, [None] * size, [CONTEXT] * size, worth, sampling)
    losses = {
        "baseline": lambda: estimators.with_baseline(drawn, torch.nn.Linear(6, 1)),
        "self-critical": lambda: estimators.self_critical(drawn),
        "monte-carlo": lambda: estimators.monte_carlo(drawn, policy, 4000, 10**6),
    }[estimator]()
    found, exact = (
        gradient(value, policy) for value in (-chances.detach() @ losses.replies, chances @ drawn.rewards)
    )
    assert relative_error(found, exact) < (0.05 if estimator == "monte-carlo" else 1e-4)


def test_the_oracle_test_at_a_small_size(tmp_path):
    size = Size(words=20, length=5, width=8, sequences=200)
    options = {
        "epochs": 3,
        "rounds": 1,
        "steps_per_round": 40,
        "discriminator_warm_up": 60,
        "discriminator_steps": 1,
    }
    table = oracle_test(out=tmp_path, size=size, **options).set_index("method")
    nll = table["oracle NLL"]
    assert nll["adversarial"] < nll["likelihood at 1"] > nll["likelihood at 0.7"]
    assert table.loc["the oracle itself", "held-out NLL"] == pytest.approx(nll["the oracle itself"], abs=0.05)


def test_the_sentiment_rewards_by_hand():
    def sentiment(texts):
        return np.array([{"c": 0.25, "y": 0.75, "u": 1.0}[text] for text in texts])

    def user(prompts, said):
        return ["u"]

    given = [rollout(responses=["y"]).with_turn(0, user="c")], ["y"]
    parts = [
        rewards.current(sentiment),
        rewards.look_ahead(sentiment, user),
        rewards.improvement(sentiment, user),
        rewards.agreement(sentiment),
        rewards.bleu,
    ]
    assert [part(*given)[0] for part in parts] == pytest.approx([0.75, 1, 0.75, -0.25, 1])
    assert rewards.weighted_sum((2, parts[0]), (-1, parts[3]))(*given) == [1.75]
