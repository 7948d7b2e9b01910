from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardlab import InputError
from rewardlab.data.returns import discounted_returns, leave_one_out


def test_returns_by_hand():
    assert discounted_returns([1, 2, 4], 0.5).tolist() == [3, 4, 4]


@given(st.lists(st.floats(-9, 9), max_size=8))
def test_gamma_0_gives_rewards_and_1_suffix_sums(rewards):
    assert discounted_returns(rewards, 0).tolist() == rewards
    assert discounted_returns(rewards, 1) == pytest.approx([sum(rewards[t:]) for t in range(len(rewards))])


@pytest.mark.parametrize("gamma", [-0.1, 1.5, float("nan"), "0.9"])
def test_gamma_is_checked(gamma):
    with pytest.raises(InputError, match="from 0 to 1"):
        discounted_returns([1], gamma)


def test_a_rollout_that_has_ended_counts_as_0_in_the_baseline():
    found = leave_one_out([np.array([3.0, 2.0]), np.array([1.0]), np.array([5.0, 4.0])])
    assert [one.tolist() for one in found] == [[0, 0], [-3], [3, 3]]


def test_the_baseline_leaves_the_policy_gradient_unbiased_when_lengths_differ():
    """The policy goes on with chance p, at most twice. Every group of three is enumerated."""
    p = 0.3
    go, stop = 1 / p, -1 / (1 - p)  # d log π / dp
    episodes = [
        (1 - p, [stop], [1.0]),
        (p * (1 - p), [go, stop], [-0.5, 3.0]),
        (p * p, [go, go], [-0.5, 0.2]),
    ]
    exact = -1 + (1 - 2 * p) * 2.5 + 2 * p * -0.3
    expected = 0.0
    for group in product(episodes, repeat=3):
        advantages = leave_one_out([discounted_returns(rewards, 1) for *_, rewards in group])
        gradient = np.mean([np.dot(score, own) for (_, score, _), own in zip(group, advantages, strict=True)])
        expected += np.prod([chance for chance, *_ in group]) * gradient
    assert expected == pytest.approx(exact)
