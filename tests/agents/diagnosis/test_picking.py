from random import Random

import pytest

import rewardlab as rl
from tests.helpers import cross_fitted, logged, refunds


def paying(task, amount, success, **fields):
    return logged(task, [("pay", {"amount": amount}, "ok")], success, **fields)


def test_the_vote_and_the_baselines_by_hand():
    amounts = [(5, 5, 7), (5, 7, 7), (5, 5, 5)]
    table = rl.pick(rl.load_corpus([paying(t, a, a == 5) for t, own in enumerate(amounts) for a in own]))
    assert table["votes"].tolist() == [2, 2, 1, 1, 2, 2, 3, 3, 3]
    assert table["picked"].tolist() == [True, False, False, False, True, False, True, False, False]
    assert table.attrs["pass rate"] == pytest.approx(
        {
            "the picks": 2 / 3,
            "a random pick": 2 / 3,
            "the vote": 2 / 3,
            "the best source": 2 / 3,
            "the oracle": 1,
        }
    )


def test_a_source_that_is_right_elsewhere_outweighs_two_that_agree():
    records = [
        paying(t, 5 if m == "good" else 7, m == "good", model=m)
        for t in range(40)
        for m in ("a", "b", "good")
    ]
    rates = rl.pick(rl.load_corpus(records)).attrs["pass rate"]
    assert (rates["the vote"], rates["the picks"]) == (0, 1)


def test_the_model_breaks_a_tied_vote():
    rates = rl.pick(cross_fitted(refunds())).attrs["pass rate"]
    assert (rates["the vote"], rates["the picks"]) == (0.5, 1)


def test_a_tasks_own_outcomes_play_no_part():
    rng = Random(0)
    records = [paying(t, rng.randrange(3), rng.random() < 0.5, model=m) for t in range(30) for m in "abc"]
    flipped = [one | {"success": not one["success"]} if one["task_id"] == "t0" else one for one in records]
    first, second = (rl.pick(rl.load_corpus(own)) for own in (records, flipped))
    assert first.head(3).equals(second.head(3))
    assert not first.equals(second)
