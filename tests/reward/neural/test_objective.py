"""The network's loss on damaged copies."""

import torch

from rewardlab.reward.neural.objective import Copy, _damage_loss


def test_a_copy_must_earn_less_in_total_and_already_at_its_damaged_turn():
    def loss(copy):
        rewards = torch.tensor([[1.0, 1.0, 1.0], copy])
        return _damage_loss(rewards, [Copy(0, 1, True, 0.5)]).item()

    assert loss([1.0, 0.0, 1.0]) == 0
    assert loss([1.0, 3.0, -3.0]) == 2.5  # it pays at once, and takes that back later
    assert loss([1.0, 0.0, 4.0]) == 2.5  # it pays later
