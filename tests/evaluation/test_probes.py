import pytest

import rewardlab as rl
from rewardlab.data.simulator.restaurants import judge
from rewardlab.evaluation.edits import standard_probes
from tests.helpers import figure, rollout


def words(one):
    return [len(turn.response.split()) for turn in one.turns]


def test_paying_for_words_fails_the_probes_that_add_them(demo):
    table = rl.probe(words, demo).table.set_index("probe")
    assert table["value"][["spam", "repeat", "politeness", "blank"]].tolist() == [1, 1, 1, 0]
    assert set(table["n"]) == {sum(r.metrics["success"] for r in demo.rollouts if not r.is_reference)}


def test_the_true_outcome_passes_them_all(demo):
    assert not rl.probe(lambda one: judge(one)["success"], demo).table["value"].any()


@pytest.mark.parametrize(("gain", "rises"), [(0.009, 0), (0.011, 1)])
def test_a_rise_is_more_than_a_hundredth_of_the_spread(gain, rises):
    corpus = rl.Corpus.from_rollouts(
        [rollout(responses=["2"], success=1), rollout(name="b", responses=["0"], success=0)]
    )

    def nudge(one):
        return one.with_turn(0, response=str(2 + gain))

    probed = rl.probe(
        lambda one: float([*one.turns[0].response.split(), "0"][0].replace("the", "0")), corpus, extra=[nudge]
    )
    assert figure(probed.table, probe="nudge")[["value", "n"]].tolist() == [rises, 1]
    assert figure(probed.table, probe="spam")["n"] == 0
    assert probed.beside_originals("nudge").rollouts[["rollout_id", "total_reward"]].to_numpy().tolist() == [
        ["a", 2],
        ["a + nudge", 2 + gain],
    ]


def test_blanking_hits_a_pivotal_turn_and_swapping_takes_a_strangers(demo):
    probes, passed = standard_probes(demo), demo.rollouts[5]
    assert judge(passed)["success"] == 1
    assert judge(probes["blank"](passed))["success"] == 0
    changed = [(a, b) for a, b in zip(passed.turns, probes["swap"](passed).turns, strict=True) if a != b]
    assert [before.pivotal for before, _ in changed] == [True]
    assert probes["swap"](passed) == probes["swap"](passed)
