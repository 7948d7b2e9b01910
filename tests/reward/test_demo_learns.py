"""What the default recipe learns from the demo's outcomes alone."""

import numpy as np
import pytest

import rewardlab as rl
from tests.helpers import figure


@pytest.fixture(scope="module")
def probed():
    train, valid, test = rl.demo_corpus(dialogues=200).split(valid=0.1, test=0.2)
    return rl.probe(rl.train(train, valid, encoder="scratch", max_epochs=6), test)


@pytest.mark.parametrize("mistake", ["wrong venue", "ignored request", "needless repeat"])
def test_planted_mistakes_earn_visibly_less_than_the_turns_around_them(probed, mistake):
    gaps = []
    for rollout, rewards in probed.original.items():
        sound = [index for index, turn in enumerate(rollout.turns) if turn.label]
        for index, turn in enumerate(rollout.turns):
            if turn.kind == mistake and (around := [i for i in sound if abs(i - index) == 1]):
                gaps.append(rewards[around].mean() - rewards[index])
    assert len(gaps) >= 20
    assert np.mean(gaps) > 0.25 * probed.original.turns["reward"].std()


def test_it_ranks_credits_and_resists_probes(probed):
    own = {"scorer": "model"}
    assert (
        figure(rl.compare(probed.original), metric="success", statistic="pairwise_accuracy", **own)["value"]
        > 0.95
    )
    assert figure(rl.credit(probed.original), metric="pivotal", **own)["value"] > 0.85
    assert probed.table["value"].max() < 0.15
