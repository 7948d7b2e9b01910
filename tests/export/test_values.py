from itertools import product

import numpy as np
import pytest

import rewardlab as rl
from tests.helpers import rollout, scored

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
    import pandas as pd

    scores = scored(*OTHER_TASKS)
    table = pd.read_parquet(rl.export_returns(scores, tmp_path / "r.parquet", gamma=1, keep_outcome=True))
    assert table[table["turn"] == 0]["discounted_return"].tolist() == pytest.approx(
        scores.rollouts["success"].tolist()
    )


def test_a_missing_outcome_is_refused():
    with pytest.raises(rl.InputError, match="keep_outcome needs every rollout's outcome"):
        rl.advantages(scored(*OTHER_TASKS, (rollout("new"), [1])), keep_outcome=True)
