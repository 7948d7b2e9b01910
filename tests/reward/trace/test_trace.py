from dataclasses import replace

import numpy as np
import pytest

import rewardlab as rl
from tests.helpers import figure


def test_it_is_chosen_for_tool_calls_and_ranks_the_demo_well_but_not_perfectly(trace_model, agent_scores):
    assert trace_model.kind == "trace"
    assert (
        0.85 < figure(rl.compare(agent_scores), statistic="pairwise_accuracy", scorer="model")["value"] < 0.99
    )


def test_reasons_add_up_to_the_reward(trace_model, agent_logs):
    for one in agent_logs.rollouts[:20]:
        sums = (
            trace_model.reasons(one).groupby("turn")["amount"].sum().reindex(one.turn_numbers, fill_value=0)
        )
        np.testing.assert_allclose(sums, trace_model.rewards([one])[0], atol=1e-9)


def test_a_reward_depends_on_nothing_later(trace_model, agent_logs):
    for one in agent_logs.rollouts[:20]:
        whole, start = trace_model.rewards([one, one.until(1)])
        assert start.tolist() == whole[: len(start)].tolist()


def test_no_probe_pays(trace_model, agent_logs):
    table = rl.probe(trace_model, agent_logs.select(agent_logs.ids[:60])).table.dropna(subset="value")
    assert len(table) >= 7
    assert table["value"].max() < 0.15


def test_a_candidate_without_a_result_is_scored_and_an_invented_value_loses(trace_model, agent_logs):
    one = next(r for r in agent_logs.rollouts if r.metrics["passed"] and r.turns[-2].calls).until(-2)
    [call] = one.turns[-1].calls
    invented = dict.fromkeys(call.arguments, "zorblat@nowhere.example")
    candidates = [
        replace(one.turns[-1], calls=(rl.Call(call.name, own),)) for own in (invented, call.arguments)
    ]
    assert rl.best_of(trace_model, one, candidates).best == 1


def test_it_is_stored_whole(trace_model, agent_logs, agent_scores, tmp_path):
    trace_model.save(tmp_path)
    assert rl.RewardModel.load(tmp_path).score(agent_logs).turns.equals(agent_scores.turns)


def test_one_attempt_at_each_task_and_a_held_out_week(agent_logs):
    once = agent_logs.filter(lambda r: r.key == agent_logs[r.dialogue_id].rollouts[0].key)
    train, _, test = once.split(valid=0, test={"week": "2"})
    assert set(test.values_of("week")) == {"2"}
    table = rl.compare(rl.train(train).score(once)).set_index("scorer")["value"]
    assert table["model"] > max(0.75, table["request alone"])


def says_done(rollout):
    return [["says done"] * ("done" in turn.response.lower()) for turn in rollout.turns]


def is_short(rollout):
    return float(len(rollout.turns) < 5)


def test_your_own_features_and_label_are_recorded_and_asked_for(agent_logs, tmp_path):
    few = agent_logs.select(agent_logs.ids[:30])
    model = rl.train(few, features=says_done, label=is_short, out=tmp_path)
    assert (
        rl.compare(model.score(agent_logs))
        .query("metric == 'is_short' and scorer == 'model'")["value"]
        .iloc[0]
        > 0.9
    )
    with pytest.raises(rl.InputError, match="says_done"):
        rl.RewardModel.load(tmp_path)
    assert rl.RewardModel.load(tmp_path, features=says_done).id == model.id
    with pytest.raises(rl.InputError, match="features"):
        rl.train(few, features=lambda one: says_done(one), label=is_short, out=tmp_path)
