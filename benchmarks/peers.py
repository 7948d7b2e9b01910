"""Our training and scoring beside other ways to do the same work. `speed` runs these."""

from collections import Counter
from random import Random

import numpy as np
import torch
import transformers as hf

import rewardlab as rl
from benchmarks.common import SPLIT, multiwoz, seconds, untrained
from rewardlab.reward.neural.inputs import turn_texts
from rewardlab.reward.neural.kind import prepare
from rewardlab.reward.neural.objective import make_optimizer
from rewardlab.reward.neural.settings import DEFAULT_ENCODER, make_config
from rewardlab.runs.devices import uses_bf16

TURNS, TOKENS = 20, 150  # to which the published code pads every rollout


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
    update(network, optimizer, rl.losses.listmle(totals.view(shape), torch.tensor(batch.labels).view(shape)))


def update(network, optimizer, loss):
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


def padding(steps=6):
    train = multiwoz().split_by(SPLIT)[0]
    corpus = train.select(train.ids[::7])
    config = make_config("rewardmle-2023", encoder=DEFAULT_ENCODER)
    member, objective = prepare(config, corpus, {})
    network = member.network.train()
    optimizer, rng = make_optimizer(network, config), Random(0)
    bf16, times = uses_bf16("auto", torch.device("cpu")), []
    for _ in range(1 + steps):  # the first warms up
        batch = objective.batch(rng.sample(corpus.dialogues, config.lists_per_step), rng)
        fast = seconds(lambda batch=batch: update(network, optimizer, objective(network, batch, bf16).loss))
        times.append((seconds(padded_step, network, optimizer, batch, bf16), fast))
    slow, fast = np.mean(times[1:], axis=0)
    print(
        f"A step of 20 rollouts, bf16={bf16}: padded {slow:.2f} s, ours {fast:.2f} s, {slow / fast:.1f} times"
    )


def pipeline():
    """The peer gets each distinct text once, ready made and sorted by length, and its best batch size."""
    test = multiwoz().split_by(SPLIT)[2]
    corpus = test.select(test.ids[:100])
    peer = hf.pipeline("text-classification", DEFAULT_ENCODER, device="cpu", model_kwargs={"num_labels": 1})
    for style in ("ledger", "memory"):
        model = untrained(corpus, input=style)
        turns = [turn for one in corpus.rollouts for turn in turn_texts(one, model.reader.style)]
        texts = sorted({" ".join([t.goal, t.state, t.user, t.action]) for t in turns}, key=len)
        slow = min(
            seconds(lambda n=n, texts=texts: peer(texts, batch_size=n, truncation=True)) for n in (16, 64)
        )
        fast = min(seconds(model.score, corpus) for _ in range(2))
        print(
            f"Turns a second, input={style!r}: the pipeline {len(turns) / slow:,.0f}, "
            f"ours {len(turns) / fast:,.0f}, {slow / fast:.1f} times"
        )


def products():
    """The products that the real tokens of distinct inputs need, against the whole time of `score`."""
    test = multiwoz().split_by(SPLIT)[2]
    corpus = test.select(test.ids[:8])
    model = untrained(corpus, "rewardnet-2023")
    encoder, square = model.members[0].network.encoder, torch.randn(4096, 4096)
    inputs = {turn.main for turns in model.reader.read(corpus.rollouts, Counter()) for turn in turns}
    weights = sum(part.weight.numel() for part in encoder.modules() if isinstance(part, torch.nn.Linear))
    attention = 2 * encoder.config.encoder_layers * encoder.config.d_model
    work = sum(2 * len(ids) * (weights + attention * len(ids)) for ids in inputs) / 1e9
    peak = 2 * len(square) ** 3 / 1e9 / min(seconds(torch.mm, square, square) for _ in range(4))
    ours = work / min(seconds(model.score, corpus) for _ in range(2))
    print(f"Scoring with bart-base: {ours:.0f} GFLOP/s, of this machine's {peak:.0f}, {ours / peak:.0%}")
