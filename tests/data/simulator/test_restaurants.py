from collections import Counter

import rewardlab as rl
from rewardlab.data.simulator.restaurants import VENUES, judge
from tests.helpers import rollout


def test_the_outcome_comes_from_the_words():
    right, wrong = list(VENUES)[:2]
    goal = {"restaurant": {"info": VENUES[right], "reqt": ["phone"]}}
    for said, *metrics in (
        ([f"Try {right}.", "Call [phone]."], 1, 1, 1),
        ([f"Try {right}.", "It is at [address]."], 0, 1, 0),
        ([f"Try {right}.", f"Or {wrong}, on [phone]."], 0, 0, 1),
        (["Call [phone]."], 0, 0, 1),
    ):
        expected = dict(zip(("success", "match", "soft_success"), metrics, strict=True))
        assert judge(rollout(responses=said, goal=goal)) == expected


def test_planted_mistakes_explain_every_failure(demo):
    for one in demo.rollouts:
        kinds = {turn.kind for turn in one.turns}
        assert one.metrics["match"] == ("offer" in kinds)
        assert one.metrics["success"] == (not kinds & {"wrong venue", "ignored request"})
    mistakes = Counter(turn.kind for one in demo.rollouts for turn in one.turns if turn.label == 0)
    assert set(mistakes) == {"wrong venue", "ignored request", "needless repeat"}


def test_the_demo_follows_from_its_seed(demo):
    assert rl.demo_corpus(dialogues=3) == demo.select(demo.ids[:3]) != rl.demo_corpus(dialogues=3, seed=1)
