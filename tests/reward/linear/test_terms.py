"""The parts of the linear fit, each against an answer worked by hand."""

from random import Random

import numpy as np
import pytest
from scipy import optimize, sparse

import rewardlab as rl
from rewardlab.reward.linear.regression import Preferences, Squares, against_bar, fit_weights, pairs
from tests.helpers import invented_words, logged, rated_chats, refund, refunds


def test_a_pair_weighs_its_gap_in_label():
    drawn = pairs([[0, 1, 2]], np.array([1.0, 0.9, 0.0]), Random(0))
    weights = dict(zip(zip(drawn.better, drawn.worse, strict=True), drawn.weight, strict=True))
    assert weights == pytest.approx({(0, 1): 0.15, (1, 2): 1.35, (0, 2): 1.5})


def test_a_near_tie_hardly_counts_against_a_clear_win():
    """`set_a` wins by far in a third of the tasks, and loses by a hair in the others."""
    records = [
        logged(task, [(tool, {}, "ok")], score=score, request=invented_words(task))
        for task in range(60)
        for tool, score in zip(("set_a", "set_b"), (0.5, 0.51) if task % 3 else (1, 0), strict=True)
    ]
    corpus = rl.load_corpus(records)
    totals = rl.train(corpus, probe_weight=0, quiet=True).score(corpus).rollouts["total_reward"]
    assert totals[::2].mean() > totals[1::2].mean()


@pytest.mark.parametrize(
    "term",
    [
        Preferences.of([0, 1], [2, 0], [0.5, 2.0], offset=[0.3, 0], sharpness=4),
        against_bar(np.array([True, False, True]), np.array([0.1, 0.2, -1])),
        Squares(np.array([1.0, -2.0, 0.5]), np.array([0, 2])),
    ],
)
def test_a_terms_gradient_is_that_of_its_loss(term):
    scores = np.array([0.4, -0.2, 0.1, 0.7])
    assert term(scores)[1] == pytest.approx(optimize.approx_fprime(scores, lambda at: term(at)[0]), abs=1e-5)


def test_what_is_known_in_advance_helps_a_pass_and_counts_against_a_failure():
    loss, _ = against_bar(np.array([True, False]), np.array([2.0, 2.0]))(np.zeros(3))
    assert loss == pytest.approx(np.log1p(np.exp(-2)) + np.log1p(np.exp(2)))


@pytest.mark.parametrize(
    ("sign", "target", "weight"), [(0, 3, 2), (1, 3, 2), (-1, 3, 0), (1, -3, 0), (-1, -3, -2)]
)
def test_a_weight_keeps_its_sign(sign, target, weight):
    """(w − 3)² + ½ w² is least at 2."""
    term = Squares(np.array([float(target)]), np.array([0]))
    assert fit_weights(sparse.csr_array([[1.0], [0.0]]), [term], 1.0, np.array([sign])) == pytest.approx(
        [weight], abs=1e-3
    )


def test_rewards_have_the_unit_of_the_ratings():
    def rewards(factor):
        corpus = rl.load_corpus([one | {"rating": factor * one["rating"]} for one in with_three_levels])
        return rl.train(corpus, quiet=True).score(corpus).turns["reward"].to_numpy()

    with_three_levels = [
        one | {"rating": one["rating"] + (n % 3 == 0)} for n, one in enumerate(rated_chats())
    ]
    assert rewards(10) == pytest.approx(10 * rewards(1), abs=0.01)


def test_a_feature_of_too_few_tasks_gets_no_weight():
    def marked(one):
        return [["rare"] * (one.dialogue_id in ("t0", "t1") and one.rollout_id in "02")] * len(one.turns)

    corpus = rl.load_corpus(refunds())
    models = [rl.train(corpus, features=marked, min_tasks=least, quiet=True) for least in (5, 1)]
    assert ["rare" in set(model.weights["feature"]) for model in models] == [False, True]


def test_the_probability_is_calibrated_on_scores_of_unseen_tasks():
    """The outcomes are noise, which a fit with many features can learn by heart."""
    coin = Random(0)

    def own_name(one):
        return [[f"{one.rollout_id} of {one.dialogue_id}"]] * len(one.turns)

    corpus = rl.load_corpus([logged(n // 4, [("get", {}, "ok")], coin.random() < 0.5) for n in range(240)])
    assert not rl.train(corpus, features=own_name, min_tasks=1, quiet=True).record.beats_chance


def test_damaged_copies_teach_that_stopping_early_is_worse():
    """No run stops early, so only the copies can say so."""
    corpus = rl.load_corpus(refunds())

    def lead(probe_weight):
        model = rl.train(corpus, probe_weight=probe_weight, regularization=20, quiet=True)
        return model.rewards(corpus.rollouts[:1])[0][1]  # what the right refund earns

    assert lead(1) > lead(1e-9) + 0.1


def test_only_a_word_that_no_pass_says_can_cost():
    def reply(task, ok):
        return "done" + " sadly" * (not ok or task == 0) + " alas" * (not ok)

    records = [refund(task, ok, reply=reply(task, ok)) for task in range(30) for ok in (True, False)]
    features = set(
        rl.train(rl.load_corpus(records[:48]), rl.load_corpus(records[48:]), quiet=True).weights["feature"]
    )
    assert "the reply says “alas”" in features
    assert "the reply says “sadly”" not in features


@pytest.mark.parametrize("better", [0, 1])
def test_turn_labels_order_the_turns_that_all_rollouts_share(better):
    labels = [int(turn == better) for turn in range(2)]
    steps = [("get_a", {}, "row"), ("get_b", {}, "row")]
    records = [
        logged(task, [*steps, (tool, {}, "ok")], tool == "set_a", reply=None, step_labels=[*labels, None])
        for task in range(30)
        for tool in ("set_a", "set_b")
    ]
    corpus = rl.load_corpus(records)
    [rewards] = rl.train(corpus, turn_labels=True, probe_weight=0, quiet=True).rewards(corpus.rollouts[:1])
    assert rewards[better] > rewards[1 - better]
