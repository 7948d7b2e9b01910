from dataclasses import replace

import pytest

import rewardlab as rl
from rewardlab.evaluation.methods import winners
from rewardlab.plots.markup import methods_by_measures, to_latex, to_markdown
from tests.helpers import figure, good_and_bad


def right_on(count):
    """Ranks the first `count` of 20 tasks rightly, and the others wrongly."""
    return rl.score(
        lambda one: one.metrics["success"] * (1 if int(one.dialogue_id[1:]) < count else -1), good_and_bad(20)
    )


def test_methods_are_means_over_seeds_with_paired_differences():
    methods = {"theirs": [right_on(12)], "mine_1": [right_on(16), right_on(18)]}
    table = rl.compare_methods({"first": methods, "second": {"theirs": [right_on(20)]}})
    mine = figure(table, data="first", method="mine_1", metric="success")
    assert mine[["value", "difference", "seeds"]].tolist() == pytest.approx([0.85, 0.25, 2])
    assert 0 < mine["difference_low"] < 0.25 < mine["difference_high"]
    assert figure(table, data="second", method="theirs", metric="success")["value"] == 1
    wide = methods_by_measures(table)
    assert "**0.85" in to_markdown(wide)
    assert all(part in to_latex(wide) for part in (r"\toprule", r"mine\_1", r"\textbf{0.85"))


def test_disagreements_are_the_pairs_ranked_against_the_metric():
    assert sorted(rl.disagreements(right_on(18))["dialogue_id"]) == ["d18", "d19"]


def test_methods_are_compared_with_paired_differences(agent_scores):
    reversed_ = replace(agent_scores, rewards=[-own for own in agent_scores.rewards])
    table = rl.compare_methods({"mine": [agent_scores], "reversed": [reversed_]}, resamples=50)
    mine, other = table.query("metric == 'passed'").head(2).itertuples()
    assert mine.value + other.value == pytest.approx(1)
    assert other.difference == pytest.approx(other.value - mine.value)
    names = {label.get_text() for label in rl.plots.methods(table).get_yticklabels()}
    assert {"Rollouts: passed", "mine"} <= names


def test_the_winner_is_named_with_those_that_it_does_not_clearly_beat(demo):
    perfect = rl.score(lambda rollout: rollout.metrics["success"], demo)
    opposite = rl.score(lambda rollout: -rollout.metrics["success"], demo)
    text = winners({"opposite": [opposite], "perfect": [perfect], "twin": [perfect]})
    assert text.startswith("Judged on 24 tasks. At ranking rollouts (success), the best is perfect with 1.00")
    assert "but not clearly better than twin. At crediting turns (credit), the best is the rule" in text
