"""What every kind of linear model does: any loss, its own explanation, and features that are built once."""

import re
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from scipy import optimize, special

import rewardlab as rl
from rewardlab.reward.linear.design import Design
from tests.helpers import figure, invented_words, logged, rated_chats, refunds, rollout


@pytest.fixture(scope="module", params=["ledger", "chat", "trace"])
def of_kind(request):
    """A kind, and a corpus that chooses it, with several attempts at each task."""
    corpus = {
        "ledger": lambda: rl.demo_corpus(dialogues=40),
        "chat": lambda: rl.load_corpus(rated_chats(90, attempts=3)),
        "trace": lambda: rl.load_corpus(refunds()),
    }[request.param]()
    return request.param, corpus


def accuracy(scores):
    table = rl.compare(scores, resamples=2)
    return figure(table, metric=next(iter(scores.label)), statistic="pairwise_accuracy", scorer="model").value


def hinge(totals, labels, mask):
    is_better = (labels[:, :, None] > labels[:, None, :]) & mask[:, :, None] & mask[:, None, :]
    shortfall = (1 - totals[:, :, None] + totals[:, None, :]).relu()
    return (shortfall * is_better).sum() / is_better.sum().clamp_min(1)


@pytest.mark.parametrize("loss", ["auto", "listnet", "listmle", "pointwise", hinge])
def test_every_loss_trains_every_kind(of_kind, loss):
    kind, corpus = of_kind
    model = rl.train(corpus, loss=loss, quiet=True)
    assert model.kind == kind
    assert accuracy(model.score(corpus)) > 0.8


def test_a_loss_that_reads_each_turn_can_hold_the_rewards_down(of_kind):
    def small_turns(totals, labels, mask, rewards, turn_mask):
        assert np.allclose((rewards * turn_mask).sum(-1).detach(), totals.detach(), atol=0.01)
        return rl.losses.pairwise(totals, labels, mask) + 10 * rewards[turn_mask].square().mean()

    free, held = (
        rl.train(of_kind[1], loss=loss, probe_weight=0, quiet=True).score(of_kind[1]).turns["reward"]
        for loss in (rl.losses.pairwise, small_turns)
    )
    assert 0 < held.std() < free.std() / 2


def test_reasons_add_up_and_a_stored_model_is_the_same(of_kind, tmp_path):
    corpus = of_kind[1]
    model = rl.train(corpus, quiet=True)
    model.save(tmp_path)
    loaded = rl.RewardModel.load(tmp_path)
    assert loaded.weights.equals(model.weights)
    assert list(model.weights) == ["feature", "group", "weight", "tasks"]
    for one in corpus.rollouts[::7]:
        [rewards] = model.rewards([one])
        np.testing.assert_allclose(loaded.reasons(one).groupby("turn")["amount"].sum(), rewards, atol=1e-9)


def test_a_second_fit_reads_no_rollout_again(of_kind, monkeypatch):
    train, valid, _ = of_kind[1].split(valid=0.3, test=0)
    first = rl.train(train, valid, quiet=True)
    monkeypatch.setattr(Design, "_entries", lambda *_: pytest.fail("It built features again."))
    doubled = {name: 2 * weight for name, weight in first.config.label.items()}
    for other in ({"loss": "listmle"}, {"regularization": 1234.0}):
        assert rl.train(train, valid, quiet=True, **other).id != first.id
    assert rl.train(train, valid, quiet=True, label=doubled).kind == first.kind


def test_a_change_to_a_features_function_is_never_hidden_by_the_kept_features():
    corpus = rl.load_corpus(refunds())
    wanted = ["99999"]

    def names_it(one):
        return [["names it"] * (wanted[0] in str(turn.calls)) for turn in one.turns]

    def weight():
        return figure(rl.train(corpus, features=names_it, quiet=True).weights, feature="names it").weight

    assert weight() < 0
    wanted[0] = "name='refund', arguments={'id': 10"
    assert weight() > 0


def silent(task, name, success):
    """Only a features function can tell these apart."""
    return rollout(f"d{task}", name, ["same"], goal=f"{task} " * (task % 2), success=success)


def test_the_weight_of_a_number_is_the_one_that_minimizes_the_loss_by_hand():
    """Of 40 pairs, the pass has 2 and the failure 0 in 30, and the other way round in 10."""
    corpus = rl.Corpus.from_rollouts(
        silent(task, name, int((name == "has") == (task % 4 > 0)))
        for task in range(40)
        for name in ("has", "no")
    )
    train, valid = corpus.select(corpus.ids[:32]), corpus.select(corpus.ids[32:])

    def fitted(unit):
        def size(one):
            return [{"size": unit * (one.rollout_id == "has")}]

        model = rl.train(train, valid, kind="ledger", features=size, regularization=3, quiet=True)
        return unit * figure(model.weights, feature="size").weight

    def loss(reward):
        return -30 * special.log_expit(reward) - 10 * special.log_expit(-reward) + 3 * reward**2 / 2

    assert [fitted(2), fitted(2000)] == pytest.approx([optimize.minimize_scalar(loss).x] * 2, abs=1e-3)


@pytest.mark.parametrize("given", [{"size": np.nan}, {"size": "large"}, {3: 1.0}, "a name"])
def test_a_feature_that_is_no_finite_number_is_refused(given):
    with pytest.raises(rl.InputError, match="dict from names to finite numbers"):
        rl.train(rl.load_corpus(refunds()), features=lambda one: [given] * len(one.turns), quiet=True)


def test_a_nan_is_blamed_on_the_loss_that_gave_it(demo):
    def my_logarithm(totals, labels, mask):
        return (totals * labels).log().mean()

    with pytest.raises(rl.InputError, match="The loss my_logarithm gave"):
        rl.train(demo, loss=my_logarithm, quiet=True)


@pytest.fixture(scope="module")
def demo_model():
    train, valid, test = rl.demo_corpus(dialogues=200).split(valid=0.1, test=0.25)
    return rl.train(train, valid, quiet=True), test


def test_the_ledger_pays_for_answers_and_never_for_repeats(demo_model):
    weights = demo_model[0].weights
    assert figure(weights, feature="gives the phone that was asked for").weight > 0
    assert (weights[weights["feature"].str.startswith(("repeats", "names another"))]["weight"] < 0).all()


@pytest.mark.parametrize("slot", ["area", "food", "price"])
def test_dropping_a_value_from_a_pass_does_not_pay(demo_model, slot):
    model, test = demo_model
    passes = [one for one in test.rollouts if one.metrics["success"]]

    def without(one):
        value = re.escape(one.goal["restaurant"]["info"].get(slot, "\0"))
        for i, turn in enumerate(one.turns):
            one = one.with_turn(i, response=re.sub(rf"(?i)\b{value}\b", "", turn.text))
        return one

    before, after = (
        np.array([r.sum() for r in model.rewards(s)]) for s in (passes, list(map(without, passes)))
    )
    assert np.mean(after > before + 0.02) <= 0.05


@pytest.mark.slow
def test_a_default_run_imports_neither_torch_nor_transformers():
    script = """
import sys, rewardlab as rl
from tests.helpers import rated_chats, refunds
for corpus in (rl.demo_corpus(dialogues=12), rl.load_corpus(rated_chats(30)), rl.load_corpus(refunds(8))):
    print(rl.train(corpus, quiet=True).kind)
print(sorted({"torch", "transformers"} & sys.modules.keys()))
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == ["ledger", "chat", "trace", "[]"]


def test_a_rollout_earns_for_its_last_offer_however_many_came_before():
    goal = {"hotel": {"info": {"area": "north", "stars": "4"}}}
    beliefs = {"right": goal["hotel"]["info"], "wrong": {"area": "south"}, "incomplete": {"stars": "4"}}

    def offering(task, *states):
        turns = tuple(
            rl.Turn(user=f"{task}", response="Try [name].", state={"hotel": beliefs[s]}) for s in states
        )
        success = {"success": float(states[-1] == "right")}
        return rl.Rollout(
            dialogue_id=f"{task}", rollout_id=" ".join(states), turns=turns, goal=goal, metrics=success
        )

    model = rl.train(rl.Corpus.from_rollouts(offering(n, s) for n in range(20) for s in beliefs), quiet=True)
    paths = (["right"], ["incomplete", "wrong", "right"], ["right", "wrong"])
    direct, roundabout, spoilt = (
        rewards.sum() for rewards in model.rewards([offering("new", *p) for p in paths])
    )
    assert direct + 1e-9 >= roundabout > spoilt


def test_a_loss_of_ones_own_also_looks_beyond_what_the_request_predicts():
    """Hard requests fail, and look things up. The look-up marks them, and is no cause."""
    draw = Random(0)
    records = []
    for task in range(300):
        is_hard = task % 2
        steps = [("search", {}, "ok")] * (draw.random() < (0.9 if is_hard else 0.1)) + [("send", {}, "ok")]
        request = f"{'tricky' if is_hard else 'simple'} {invented_words(task)}"
        records.append(logged(task, steps, draw.random() < (0.1 if is_hard else 0.9), request=request))
    corpus = rl.load_corpus(records)

    def paid_to_search(**options):
        turns = (
            rl.train(corpus, loss=rl.losses.pointwise, probe_weight=0, quiet=True, **options)
            .score(corpus)
            .turns
        )
        return turns[turns["tool"] == "search"]["reward"].mean()

    assert abs(paid_to_search()) < abs(paid_to_search(without=["difficulty"])) / 2
