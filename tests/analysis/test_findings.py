from dataclasses import replace
from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.simulator.tool_use import FAULTS


def planted(scores, keys):
    tags = {one.key: one.tags.get("planted") for one in scores.corpus.rollouts}
    return pd.Series([tags[tuple(key)] for key in keys]).mode().iloc[0]


def test_all_planted_faults_are_the_first_five(agent_scores):
    found = rl.findings(agent_scores).head(5)
    assert {planted(agent_scores, examples) for examples in found["examples"]} == set(FAULTS)
    assert (found["high"] < 0).all()


def test_shuffled_outcomes_give_no_finding(agent_logs):
    def shuffled(rng):
        for task in agent_logs.dialogues[:80]:
            outcomes = rng.sample([one.metrics for one in task.rollouts], len(task.rollouts))
            yield from (replace(one, metrics=own) for one, own in zip(task.rollouts, outcomes, strict=True))

    runs = [
        rl.findings(rl.score(lambda _: 0, rl.Corpus.from_rollouts(shuffled(Random(seed)))))
        for seed in range(20)
    ]
    assert sum(map(len, runs)) <= 1


def test_with_one_attempt_a_fault_is_found_and_a_tool_of_hard_requests_is_not():
    from rewardlab.simulator.tool_use import tool_use_logs

    logs = [one for one in tool_use_logs(tasks=600, trials=1) if one["model"] == "medium-agent"]
    found = " ".join(rl.findings(rl.score(lambda _: 0, rl.load_corpus(logs)))["finding"])
    assert "came from neither" in found
    assert "convert_currency" not in found
    assert "convert_currency" in str(logs)


def test_a_fix_shows_by_week(agent_scores):
    table = rl.findings(agent_scores, by="week")
    first, second = table[table["finding"].str.contains("send_email.*came from neither")].head(2).itertuples()
    assert (first.week, second.week) == ("1", "2")
    assert second.rate_high < first.rate_low


def test_blame_names_the_planted_step(agent_scores):
    rollouts, hits = {one.key: one for one in agent_scores.corpus.rollouts}, []
    for row in rl.blame(agent_scores).itertuples():
        one = rollouts[row.dialogue_id, row.rollout_id]
        if one.tags.get("planted") == "early stop":
            hits.append(pd.isna(row.turn) and "never" in row.reason)
        elif wrong := [i for i, turn in enumerate(one.turns) if (turn.label or 0) < 0]:
            hits.append(pd.notna(row.turn) and row.turn in wrong)
    assert len(hits) > 300
    assert sum(hits) / len(hits) >= 0.95


def test_methods_are_compared_with_paired_differences(agent_scores):
    reversed_ = replace(agent_scores, rewards=[-own for own in agent_scores.rewards])
    table = rl.compare_methods({"mine": [agent_scores], "reversed": [reversed_]}, resamples=50)
    mine, other = table.query("metric == 'passed'").head(2).itertuples()
    assert mine.value + other.value == pytest.approx(1)
    assert other.difference == pytest.approx(other.value - mine.value)
    assert len(rl.plots.methods(table).get_legend().get_texts()) == 3


def test_a_date_that_is_always_rewritten_is_not_called_invented():
    def attempt(task, passed):
        calls = [rl.Call("plot", {"since": "2023-11-21"}, "done")] * (not passed)
        turn = rl.Turn(user=f"Visits of shop {task} since November", response="ok").saying("ok", calls)
        return rl.Rollout(
            dialogue_id=str(task), rollout_id=str(passed), turns=(turn,), metrics={"success": passed}
        )

    corpus = rl.Corpus.from_rollouts(attempt(task, passed) for task in range(30) for passed in (0, 1))
    assert list(rl.findings(rl.score(lambda _: 0, corpus))["finding"]) == ["`plot` is called"]


def test_selecting_a_task_does_not_move_its_blame(agent_scores):
    whole = rl.blame(agent_scores)
    for name in whole["dialogue_id"].unique()[:30]:
        expected = whole[whole["dialogue_id"] == name].reset_index(drop=True)
        assert rl.blame(agent_scores.select([name])).equals(expected)
