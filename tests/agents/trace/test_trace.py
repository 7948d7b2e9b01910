import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewardlab as rl
from tests.helpers import cross_fitted, figure, logged, refund, refunds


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


def with_turn_inserted(rollout, place, call):
    first, *rest = rollout.turns
    if place:
        return replace(rollout, turns=(*rollout.turns[:place], rl.Turn(calls=[call]), *rollout.turns[place:]))
    return replace(
        rollout, turns=(rl.Turn(user=first.user, calls=[call]), replace(first, observations=()), *rest)
    )


@given(st.data())
def test_no_wasted_step_lets_a_rollout_gain(trace_model, agent_logs, data):
    rollout = data.draw(st.sampled_from(agent_logs.rollouts))
    place = data.draw(st.integers(0, len(rollout.turns) - 1))
    any_call = data.draw(st.sampled_from([call for one in agent_logs.rollouts[:60] for call in one.calls]))
    wasted = [
        replace(any_call, result=f"Error: {any_call.result}", failed=True),
        rl.Call("get_order", {"order": "zzyzx"}, "nothing of use"),
        *(call for turn in rollout.turns[:place] for call in turn.calls),
    ]
    changed = with_turn_inserted(rollout, place, data.draw(st.sampled_from(wasted)))
    before, after = trace_model.rewards([rollout, changed])
    assert after[place] <= 0
    assert after.sum() <= before.sum()


def test_the_probability_is_calibrated_where_the_truth_is_known():
    rng = Random(0)
    kinds = [rng.random() < 0.5 for _ in range(800)]
    records = [
        refund(n // 4, right, success=rng.random() < (0.8 if right else 0.3)) for n, right in enumerate(kinds)
    ]
    probabilities = cross_fitted(records).rollouts.groupby(kinds)["pass_probability"].mean()
    assert probabilities.tolist() == pytest.approx([0.3, 0.8], abs=0.05)


def two_writes(task, success, **fields):
    """A failure's first write is wrong, and a later look-up gives it away more plainly."""
    order = {"id": 1000 + task}
    steps = [("refund" if success else "cancel", order, "ok"), ("get", order, "row")]
    return logged(
        task, steps + ([] if success else [("list", order, "rows"), ("find", order, "it")]), success, **fields
    )


def margin_of_the_first_turn(records, **options):
    """How much less the first turn of a failure earns than its other calls."""
    corpus = rl.load_corpus(records)
    scores = rl.train(corpus, quiet=True, **options).score(corpus)
    failures = [rewards for one, rewards in scores.items() if not one.metrics["success"]]
    return np.mean([rewards[1:-1].min() - rewards[0] for rewards in failures])


def test_step_labels_move_the_cost_onto_the_labelled_turn():
    labels = {"step_labels": {"1": -1}}
    records = [two_writes(task, ok, **{} if ok else labels) for task in range(40) for ok in (0, 1)]
    assert margin_of_the_first_turn(records, turn_labels=True) > 0 > margin_of_the_first_turn(records)


def test_damaged_copies_teach_that_an_invented_value_costs():
    """No outcome says so here: every run copies its id rightly."""
    records = [two_writes(task, ok) for task in range(30) for ok in (0, 1)]
    corpus = rl.load_corpus(records)
    gains = [
        figure(
            rl.probe(rl.train(corpus, probe_weight=weight, quiet=True), corpus).table, probe="invented value"
        )
        for weight in (0, 10)
    ]
    assert gains[1]["mean_gain"] < gains[0]["mean_gain"] - 0.1


def test_a_feature_counts_only_where_it_first_occurs(trace_model):
    [rollout] = rl.load_corpus([logged(0, [("get", {"id": 1000}, text) for text in "ab"])]).rollouts
    noticed = trace_model.reader.read(rollout)
    assert [one.turn for one in noticed if ("tool", "get") in one.features] == [0]


def test_a_task_is_scored_by_the_fold_that_did_not_see_it():
    records = refunds(12)
    flipped = [one | {"success": not one["success"]} if one["task_id"] == "t0" else one for one in records]
    corpora = map(rl.load_corpus, (records, flipped))
    first, second = (
        rl.train(one, probe_weight=0, quiet=True).score(one).rollouts["total_reward"] for one in corpora
    )
    assert first[:4].tolist() == pytest.approx(second[:4].tolist())
    assert first[4:].tolist() != pytest.approx(second[4:].tolist())


def test_the_penalty_is_chosen_without_the_validation_tasks_in_the_fit():
    """There, the opposite tool is right. A fit that saw them, four times as many, would rank them rightly."""

    def tasks(numbers, right):
        attempts = [
            logged(n, [(tool, {}, "ok")], tool == right) for n in numbers for tool in ("set_a", "set_b")
        ]
        return rl.load_corpus(attempts)

    model = rl.train(tasks(range(10), "set_a"), tasks(range(10, 50), "set_b"), probe_weight=0, quiet=True)
    assert (model.history["valid_loss"] > math.log(2)).all()  # worse than chance
    assert model.history.query("best")["regularization"].iloc[-1] == 200


def test_a_step_that_only_marks_hard_requests_is_blamed_less_beyond_the_request():
    rng, records = Random(0), []
    for task in range(400):
        is_hard = task % 2
        request = f"Please {'migrate' if is_hard else 'rename'} the thing {task}"
        steps = [("get_schema" if is_hard else "get_name", {}, "row")]
        records.append(logged(task, steps, rng.random() < (0.15 if is_hard else 0.85), request=request))
    corpus = rl.load_corpus(records)

    def gap(**options):
        totals = rl.train(corpus, quiet=True, **options).score(corpus).rollouts["total_reward"]
        return totals[::2].mean() - totals[1::2].mean()

    assert abs(gap()) < 0.2 * gap(without=["difficulty"])
