"""The evaluator, a training step and the explorer, timed: python -m tests.benchmarks.speed"""

import time
from dataclasses import replace
from random import Random
from statistics import median

import numpy as np
import pandas as pd
import torch

import rewardlab as rl
from rewardlab.learning.hardware import uses_bf16
from rewardlab.reward.config import DEFAULT_ENCODER, make_config
from rewardlab.reward.fitting import make_optimizer, take_step
from rewardlab.reward.network import RewardNetwork
from rewardlab.reward.training import prepare
from tests.benchmarks.common import MULTIWOZ, SPLIT, multiwoz

TURNS, TOKENS = 20, 150  # to which the published code pads every rollout


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def evaluator(corpus):
    ours = rl.score(lambda rollout: 0, corpus).rollouts.set_index(["source", "dialogue_id"])
    theirs = pd.read_csv(MULTIWOZ / "expected" / "per_dialogue.csv", index_col=["system", "dialogue_id"])
    metrics = ["match", "success"]
    agrees = (ours[metrics] == theirs.loc[ours.index.tolist(), metrics].to_numpy()).groupby("source").mean()
    took = seconds(lambda: rl.multiwoz.evaluate("ubar.json", root=MULTIWOZ))
    print(f"Evaluating a system: {took:.1f} s; the least agreement: {agrees.min(axis=None):.1%}")


def padded_step(network, optimizer, batch, bf16):
    """The same lists and loss, with every rollout as a block of 20 × 150 tokens."""
    ids = torch.zeros(len(batch.inputs), TURNS, TOKENS, dtype=torch.long)
    for row, turns in enumerate(batch.inputs):
        for number, turn in enumerate(turns[:TURNS]):
            ids[row, number, : len(turn.main)] = torch.tensor(turn.main)
    shape, flat = (len(batch.sizes), -1), ids.flatten(0, 1)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        vectors = network.encode(flat, torch.ones_like(flat, dtype=torch.bool))
    totals = network.rewards(vectors.unflatten(0, (-1, TURNS))).sum(1)
    rl.losses.listmle(totals.view(shape), torch.tensor(batch.labels).view(shape)).backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


def training_step(corpus, steps=6):
    config = make_config("rewardmle-2023", encoder=DEFAULT_ENCODER)
    encoder, objective = prepare(corpus, config, config.label)
    network = RewardNetwork(encoder.module, config, TOKENS).train()
    optimizer, rng = make_optimizer(network, config), Random(0)
    bf16, times = uses_bf16("auto", torch.device("cpu")), []
    for _ in range(1 + steps):  # the first warms up
        batch = objective.batch(rng.sample(corpus.dialogues, config.lists_per_step), rng)
        fast = seconds(take_step, network, objective, optimizer, [batch], config.rate, bf16)
        times.append((seconds(padded_step, network, optimizer, batch, bf16), fast))
    slow, fast = np.mean(times[1:], axis=0)
    print(
        f"A step of 20 rollouts, bf16={bf16}: padded {slow:.2f} s, ours {fast:.2f} s, {slow / fast:.1f} times"
    )


def explorer(corpus, small):
    model, rng = rl.train(small, max_epochs=1), np.random.default_rng(0)
    again = corpus.select(corpus.ids[:60]).rollouts  # MultiWOZ alone falls short of 100,000 turns
    extra = [replace(rollout, dialogue_id=f"{rollout.dialogue_id}b") for rollout in again]
    corpus = rl.Corpus.from_rollouts([*corpus.rollouts, *extra])
    rewards = [rng.normal(size=len(rollout.turns)) for rollout in corpus.rollouts]
    scores = replace(model.score(small), corpus=corpus, rewards=rewards)
    opened = []
    took = seconds(lambda: opened.append(rl.explore(scores, model=model)))
    view = opened[0]
    actions = {
        "dialogue": (view.dialogue, view.selection[1:11]),
        "filter": (view.filters["source"], corpus.sources[:5]),
        "γ": (view.gamma, [0.2, 0.5, 0.9]),
        "search": (view.search, ["taxi", "cheap", ""]),
        "edit": (view.workbench.text, [f"the phone number is [phone] {'.' * i}" for i in range(5)]),
    }
    print(f"The explorer opens on {sum(map(len, rewards)):,} turns in {took:.2f} s")
    for name, (widget, values) in actions.items():
        times = [1000 * seconds(setattr, widget, "value", value) for value in values]
        print(f"  {name}: median {median(times):.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    evaluator(multiwoz())
    train = multiwoz().split_by(SPLIT)[0]
    training_step(train.select(train.ids[::7]))
    explorer(multiwoz(), train.select(train.ids[:8]))
