from itertools import product

import numpy as np
import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.data.scores import Provenance
from tests.helpers import refund, refunds, rollout, scored

CHANCES = np.array([0.3, 0.6])  # of action 1 at each of two turns
PLAYS = [(0,), (1, 0), (1, 1)]  # action 0 at the first turn ends the rollout
OUTCOMES = {(0,): 0.2, (1, 0): 0.0, (1, 1): 1.0}


def played(task, name, play):
    """With rewards that mislead: they pay most for the worst play."""
    rewards = [(-2.0, 3.0)[action] * (-1) ** turn for turn, action in enumerate(play)]
    return rollout(task, name, [f"{task} {action}" for action in play], success=OUTCOMES[play]), rewards


OTHER_TASKS = [played(f"t{i}", str(j), PLAYS[(i + j * j) % 3]) for i in range(12) for j in range(3)]


def expected_gradient(**options):
    """Over every pair of attempts at one task, with respect to the two logits."""
    total = np.zeros(2)
    for pair in product(PLAYS, repeat=2):
        chance = np.prod([CHANCES[t] if a else 1 - CHANCES[t] for play in pair for t, a in enumerate(play)])
        scores = scored(played("x", "a", pair[0]), played("x", "b", pair[1]), *OTHER_TASKS)
        gains = rl.advantages(scores, **options)["advantage"]
        for turn, action in enumerate(pair[0]):
            total[turn] += chance * (action - CHANCES[turn]) * gains[turn]
    return total


def test_at_lambda_one_the_expected_gradient_is_the_outcomes_own():
    p, q = CHANCES  # J = 0.2 (1 − p) + p q
    own = [(q - 0.2) * p * (1 - p), p * q * (1 - q)]
    assert expected_gradient(keep_outcome=True, lam=1.0) == pytest.approx(own, abs=1e-12)
    assert expected_gradient(keep_outcome=True, lam=0.0) != pytest.approx(own, abs=1e-3)
    assert expected_gradient(keep_outcome=False)[1] < 0  # the learned reward alone points the other way


def test_each_rollouts_rewards_add_up_to_its_outcome(tmp_path):
    scores = scored(*OTHER_TASKS)
    table = pd.read_parquet(rl.export_returns(scores, tmp_path / "r.parquet", gamma=1, keep_outcome=True))
    assert table[table["turn"] == 0]["discounted_return"].tolist() == pytest.approx(
        scores.rollouts["success"].tolist()
    )


def test_a_missing_outcome_is_refused():
    with pytest.raises(rl.InputError, match="keep_outcome needs every rollout's outcome"):
        rl.advantages(scored(*OTHER_TASKS, (rollout("new"), [1])), keep_outcome=True)


LEARNED = {"training": Provenance(model_id="a model")}


def totals(table):
    return table.groupby(["dialogue_id", "rollout_id"], sort=False)["reward"].sum().tolist()


def test_a_models_advantages_keep_the_outcome_unless_told_not_to(tmp_path):
    scores = scored(*OTHER_TASKS, **LEARNED)
    outcomes, learned = (scores.rollouts[name].tolist() for name in ("success", "total_reward"))
    assert totals(rl.advantages(scores)) == pytest.approx(outcomes)
    assert totals(rl.advantages(scores, keep_outcome=False)) == learned
    for options, expected in [({"with_advantages": True}, outcomes), ({}, learned)]:
        file = rl.export_returns(scores, tmp_path / f"{len(options)}.parquet", **options)
        assert totals(pd.read_parquet(file)) == pytest.approx(expected)


def test_rewards_from_elsewhere_or_without_outcomes_stay_as_they_are():
    assert totals(rl.advantages(scored(*OTHER_TASKS[:3]))) == [-2, 5, 5]
    unlabelled = (rollout("x", "a"), [1]), (rollout("x", "b"), [4])
    scores = scored(*unlabelled, label={"success": 1}, **LEARNED)
    assert rl.advantages(scores)["advantage"].tolist() == [-3, 3]


def test_a_rollout_without_an_outcome_gets_an_estimate_and_the_others_keep_theirs():
    scores = scored(*OTHER_TASKS, (rollout("t0", "new"), [1]), **LEARNED)
    with pytest.warns(UserWarning, match="no outcome.*new"):
        found = np.array(totals(rl.advantages(scores)))
    outcomes = scores.rollouts["success"].to_numpy()
    known = ~np.isnan(outcomes)
    assert found[known] == pytest.approx(outcomes[known])
    assert 0 < found[~known].item() < 1


def test_a_model_that_tells_no_attempts_apart_leaves_the_outcomes_advantages():
    """Above all, a task whose attempts all fail teaches nothing. A trainer would scale up any noise there."""
    outcomes = [(1, 0, 0), (0, 0, 0), (1, 1, 0)] * 4
    scores = scored(
        *(
            (rollout(f"t{i}", str(j), [f"task {i}", "b"], success=passed), [i, -2])
            for i, group in enumerate(outcomes)
            for j, passed in enumerate(group)
        )
    )
    gains = rl.advantages(scores, keep_outcome=True)["advantage"]
    assert gains[:18].tolist() == pytest.approx(np.repeat([1, -0.5, -0.5, 0, 0, 0, 0.5, 0.5, -1], 2))


def test_a_selected_tasks_advantages_are_those_of_the_whole():
    scores = scored(*OTHER_TASKS, played("single", "a", (1, 1)), **LEARNED)
    whole = rl.advantages(scores, lam=0.5).query("dialogue_id in ('t3', 'single')")["advantage"]
    assert rl.advantages(scores.select(["t3", "single"]), lam=0.5)["advantage"].tolist() == whole.tolist()


def test_neither_a_memorized_nor_a_guessed_outcome_biases_an_advantage():
    corpus = rl.load_corpus([*refunds(), refund(0, True) | {"success": None}])
    train, valid, _ = corpus.split(valid=0.2, test=0.2)
    scores = rl.train(train, valid, quiet=True).score(corpus).select([*train.ids, "t0"])
    with pytest.warns(UserWarning, match="outcome"):
        table = rl.advantages(scores).query("rollout_id != '4'")
    assert table.query("dialogue_id != 't0'")["advantage"].abs().tolist() == pytest.approx(
        [2 / 3] * 12 * len(set(train.ids) - {"t0"})
    )
    assert table.query("dialogue_id == 't0' and turn == 0")["advantage"].abs().tolist() == pytest.approx(
        [2 / 3] * 4
    )
