from itertools import product

import pytest
import torch

import rewardlab as rl
from rewardlab.policy import closed_loop
from rewardlab.policy.packing import TOOLS, Order


def test_the_true_value_is_the_chance_of_passing_over_every_way_to_go_on():
    torch.manual_seed(0)
    order, policy = Order("express", ("eggs",)), closed_loop._Policy(3).requires_grad_(False)
    plays = list(map(list, product(TOOLS, repeat=3)))
    ids = closed_loop._tokens([order] * len(plays), plays)
    chances, values = (
        policy.log_probs(ids).sum(1).exp(),
        closed_loop._true_values(policy, [order] * len(ids), ids),
    )
    passed = torch.tensor([play == order.right_calls for play in plays])
    for play in (order.right_calls, ["inspect", "pack_cooled", "ship_air"]):
        shares = [chances * torch.tensor([other[:n] == play[:n] for other in plays]) for n in range(4)]
        expected = [float(own[passed].sum() / own.sum()) for own in shares]
        assert values[plays.index(play)].tolist() == pytest.approx(expected, rel=1e-4)


def test_packing_a_second_box_is_no_repeat():
    order = Order("express", ("books", "soap", "books"))
    logs = closed_loop._chat_logs([order], closed_loop._right_tokens([order]), torch.ones(1), 0)
    steps = rl.step_table(logs)
    assert steps["tool"].tolist() == order.right_calls
    assert not steps["repeat"].any()
