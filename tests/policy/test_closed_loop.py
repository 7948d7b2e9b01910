from itertools import product

import numpy as np
import pytest
import torch

import rewardlab as rl
from rewardlab.policy import closed_loop
from rewardlab.policy.closed_loop import TOOLS, Order


def batch_of(order, plays):
    request = {"role": "user", "content": "Send it."}
    return rl.load_corpus([{"task_id": 1, "messages": [request, *order.messages(calls)]} for calls in plays])


def test_the_true_value_is_the_chance_of_passing_over_every_way_to_go_on(monkeypatch):
    monkeypatch.setattr(closed_loop, "_standardized", list)
    task = closed_loop.Packing(3, 32, 0)
    order, plays = task.orders[0], list(map(list, product(TOOLS, repeat=3)))
    ids = closed_loop._tokens([order] * len(plays), plays)
    every = task.policy(ids).logits[:, ::2, : len(TOOLS)].softmax(2).detach()
    chances = every.gather(2, ids[:, 1::2, None])[..., 0].prod(1)
    passed = torch.tensor([play == order.right_calls for play in plays])
    for play in (order.right_calls, ["inspect", "pack_bag", "ship_air"]):
        shares = [chances * torch.tensor([other[:n] == play[:n] for other in plays]) for n in range(4)]
        values = [float(own[passed].sum() / own.sum()) for own in shares]
        [gains] = closed_loop.true_value(task, 0)(batch_of(order, [play]), None)
        assert gains == pytest.approx(np.diff(values), abs=1e-5)


def test_packing_a_second_box_is_no_repeat():
    order = Order("express", ("books", "soap", "books"))
    steps = rl.step_table(batch_of(order, [order.right_calls]))
    assert steps["tool"].tolist() == order.right_calls
    assert not steps["repeat"].any()


def trained(folder, rollouts, trainer=rl.TurnCreditTrainer, outcome=lambda passed, **_: passed, **options):
    task = closed_loop.Packing(6, rollouts, 0)
    options = {name: make(task) for name, make in options.items()}
    trainer(
        task.policy,
        reward_funcs=outcome,
        train_dataset=task.dataset,
        processing_class=task.tokenizer,
        args=task.config(folder, 3e-3),
        **{"rollout_func": task.play} | options,
    ).train()
    return task


def test_exact_credit_learns_without_any_outcome_and_from_tokens_alone(tmp_path):
    def exact(task):
        return lambda one: [
            turn.text == right
            for turn, right in zip(one.turns, task.orders[int(one.dialogue_id) - 1].right_calls, strict=True)
        ]

    def without_messages(task):
        return lambda prompts, trainer: task.play(prompts, trainer) | {"messages": None}

    task = trained(
        tmp_path,
        800,
        outcome=lambda passed, **_: [0.0] * len(passed),
        credit=exact,
        rollout_func=without_messages,
    )
    assert task.success() > closed_loop.Packing(6, 32, 0).success() + 20
