"""What a release stored keeps opening. Never write tests/stored again: add a folder for a new format."""

import numpy as np
import pytest

import rewardlab as rl
from tests.helpers import ROOT


@pytest.mark.parametrize("run", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda run: run.name)
def test_a_stored_model_gives_its_stored_corpus_the_stored_scores(run):
    corpus, stored = rl.load_corpus(run), rl.Scores.load(run)
    assert stored.corpus == corpus
    again = rl.RewardModel.load(run).score(corpus)
    np.testing.assert_allclose(again.turns["reward"], stored.turns["reward"], atol=1e-4)
    assert again.held_out().corpus.ids == stored.held_out().corpus.ids
