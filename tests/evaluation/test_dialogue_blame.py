"""A dialogue's blame comes from its ledger."""

from dataclasses import replace

import pytest

import rewardlab as rl
from rewardlab.plots.view import dialogue
from tests.helpers import rollout


@pytest.fixture(scope="module")
def annotated():
    return rl.demo_corpus(dialogues=100)


@pytest.fixture(scope="module")
def bare(annotated):
    return rl.Corpus.from_rollouts(
        replace(one, turns=tuple(replace(turn, kind="", label=None, pivotal=None) for turn in one.turns))
        for one in annotated.rollouts
    )


def test_the_simulators_notes_play_no_part(annotated, bare):
    assert rl.blame(annotated).equals(rl.blame(bare))


def test_the_turn_is_one_that_the_simulator_labels_wrong(annotated, bare):
    labels = {(*one.key, i): turn.label for one in annotated.rollouts for i, turn in enumerate(one.turns)}
    blamed = rl.blame(bare)
    named = [labels[row.dialogue_id, row.rollout_id, row.turn] for row in blamed.dropna().itertuples()]
    assert named.count(0) >= 0.85 * len(blamed)
    assert len(named) - named.count(0) <= 0.03 * len(blamed)


def test_the_sentence_is_about_the_marked_turn(annotated):
    """A wrong venue is not given the reason that a phone number is missing."""
    kinds = {(*one.key, i): turn.kind for one in annotated.rollouts for i, turn in enumerate(one.turns)}
    rows = rl.blame(annotated).dropna().itertuples()
    assert {
        row.kind for row in rows if kinds[row.dialogue_id, row.rollout_id, row.turn] == "wrong venue"
    } == {"wrong offer"}


def test_a_figure_marks_the_turn_of_the_table(bare):
    scores = rl.score(lambda one: list(range(len(one.turns))), bare)
    for row in rl.blame(scores).dropna().head(5).itertuples():
        marked = dialogue(scores, row.dialogue_id, [row.rollout_id]).query("blamed")
        assert marked[["turn", "reason"]].to_numpy().tolist() == [[row.turn, row.reason]]


def test_a_value_that_is_spelled_out_is_not_said_to_be_missing():
    goal = {"restaurant": {"info": {"name": "the lucky fig"}, "reqt": ["phone"]}}
    corpus = rl.Corpus.from_rollouts([rollout(responses=["Call 555 0100."], goal=goal, success=0)])
    assert rl.blame(corpus)["kind"].tolist() == ["unexplained"]
