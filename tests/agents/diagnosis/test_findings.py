import math
from dataclasses import replace
from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.agents.examples import FAULTS, tool_use_logs
from tests.helpers import SHARED, figure, logged, needs_data, refund, refunds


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


def test_a_date_that_is_always_rewritten_is_not_called_invented():
    def attempt(task, passed):
        calls = [rl.Call("plot", {"since": "2023-11-21"}, "done")] * (not passed)
        turn = rl.Turn(user=f"Visits of shop {task} since November", response="ok").saying("ok", calls)
        return rl.Rollout(
            dialogue_id=str(task),
            rollout_id=str(passed),
            turns=(turn, rl.Turn(response="ok")),
            metrics={"success": passed},
        )

    corpus = rl.Corpus.from_rollouts(attempt(task, passed) for task in range(30) for passed in (0, 1))
    assert list(rl.findings(rl.score(lambda _: 0, corpus))["finding"]) == ["`plot` is called"]


def found(records, **options):
    return rl.findings(rl.load_corpus(records), **options)


def get(task):
    return "get", {"id": 1000 + task}, f"row {task}"


def paying(task, fails):
    return "pay", {"id": 1000 + task}, "Error: denied" if fails else "ok"


def test_a_row_has_the_figures_that_counting_gives():
    # In each of 20 tasks, two attempts are clean and pass, and of two with a failed call, one passes.
    attempts = [(False, 1), (False, 1), (True, 1), (True, 0)]
    records = [logged(task, [paying(task, fails)], ok) for task in range(40) for fails, ok in attempts]
    records += [logged(task, [paying(task, False)], 0) for task in range(40, 80)]
    row = found(records).iloc[0]
    assert row["finding"] == "`pay` fails with “Error: denied”"
    assert (row["tasks"], row["rollouts"], row["basis"]) == (40, 80, "within tasks")
    assert row[["effect", "share", "cost"]].tolist() == pytest.approx([-0.5, 0.5, 40], abs=1e-4)


def by_two_models(rng, harm):
    """The weak model has the habit nine times as often."""
    for task in range(150):
        for model, passes, habit in [("big", 0.9, 0.1), ("small", 0.5, 0.9)] * 2:
            has = rng.random() < habit
            steps = [("get_time", {}, "12:00")] if has else []
            yield logged(task, [*steps, get(task)], rng.random() < passes - harm * has, model=model)


def test_the_source_is_no_confounder():
    assert found(list(by_two_models(Random(0), harm=0))).empty
    row = figure(found(list(by_two_models(Random(0), harm=0.45))), tool="get_time")
    assert row["low"] < -0.45 < row["high"]


def with_hard_tasks(attempts):
    """Hard tasks need `customs`, which causes nothing."""
    rng = Random(0)
    for task in range(600 // attempts):
        is_hard = rng.random() < 0.4
        steps = [get(task), ("customs", {"id": 1000 + task}, f"duty {task}")] if is_hard else [get(task)]
        for _ in range(attempts):
            yield logged(task, steps, rng.random() < (0.3 if is_hard else 0.8))


def test_runs_with_one_request_are_one_task_whatever_their_ids():
    shared = list(with_hard_tasks(attempts=4))
    apart = [record | {"task_id": index} for index, record in enumerate(shared)]
    columns = ["finding", "tasks", "basis"]
    assert found(apart)[columns].equals(found(shared)[columns])


def test_a_comparison_across_tasks_says_that_it_may_mark_the_hard_ones():
    table = found(list(with_hard_tasks(attempts=1)))
    assert set(table["basis"]) == {"across tasks"}
    assert "hard" in table.attrs["note"]


@pytest.mark.parametrize(("attempts", "other_tasks"), [(1, 0), (3, 0), (1, 40)])
def test_more_attempts_erase_no_finding(attempts, other_tasks):
    rng, records = Random(0), []
    for task in range(300 + other_tasks):
        fails = task < 300 and rng.random() < 0.3
        for _ in range(attempts if task < 300 else 16):
            records.append(logged(task, [get(task), paying(task, fails)], rng.random() < 0.85 - 0.75 * fails))
    assert found(records).loc[0, "finding"].startswith("`pay` fails")


def test_a_rare_cause_is_found_among_many_harmless_tools():
    rng, records = Random(0), []
    for task in range(150):
        for attempt in range(4):
            steps = [
                (f"tool{rng.randrange(100)}", {}, rng.choice(["row", "[]", "Error: x"])) for _ in range(15)
            ]
            drops = task < 25 and attempt == 0
            if drops:
                steps.append(("drop_table", {}, "ok"))
            records.append(logged(task, steps, not drops and rng.random() < 0.95))
    assert "drop_table" in found(records).loc[0, "finding"]


def test_a_shell_command_can_be_a_finding():
    rng, records = Random(0), []
    for task in range(240):
        wrecks = rng.random() < 0.35
        commands = ["ls src", "cd repo && rm -rf tests" if wrecks else "git add -A", "pytest -q"]
        steps = [("bash", {"command": command}, f"output {rng.randrange(999)}") for command in commands]
        records.append(logged(task // 4, steps, rng.random() < (0.05 if wrecks else 0.9)))
    row = found(records).iloc[0]
    assert "`rm`" in row["finding"]
    assert row["low"] < -0.85 < row["high"]


def test_a_call_that_was_tried_three_times_is_not_said_to_be_given_up():
    def tries(*results):
        return [("pay", {"try": number}, result) for number, result in enumerate(results)]

    down = "Error: down"
    kinds = [(tries("paid"), 1), (tries(down, down, "paid"), 1), (tries(down, down, down), 0)]
    table = found([logged(task, steps, ok) for task in range(40) for steps, ok in kinds])
    assert table["finding"].tolist() == ["`pay` fails, and never works afterwards"]


def test_when_nothing_is_clear_the_nearest_are_listed():
    table = found(
        [logged(task, [paying(task, not ok)], ok or task < 4) for task in range(6) for ok in (0, 1)]
    )
    assert table.empty
    assert [row["clear"] for row in table.attrs["nearest"] if "`pay` fails" in row["finding"]] == [False]


def test_your_own_behaviour_as_a_function_and_as_a_judges_table():
    corpus = rl.load_corpus(refunds())

    def wrong_order(rollout):
        return [any(call.arguments["id"] == 99999 for call in turn.calls) for turn in rollout.turns]

    judged = pd.DataFrame(
        [r.key for r in corpus.rollouts if any(wrong_order(r))], columns=["task_id", "rollout_id"]
    )
    for behaviours in ({"wrong order": wrong_order}, judged.assign(turn=1, category="wrong order")):
        row = figure(rl.findings(corpus, behaviours=behaviours), finding="wrong order")
        assert (row["effect"], row["rollouts"], row["clear"]) == (pytest.approx(-1), 60, True)


def test_your_own_behaviour_is_reported_when_unclear_and_a_cause_when_clear():
    records = [
        logged(task, [get(task)], ok, reply="Done" if ok else "Whatever")
        for task in range(30)
        for ok in (0, 1)
    ]
    own = {"rude": lambda r: "Whatever" in r.turns[-1].text, "even": lambda r: r.dialogue_id[-1] in "02468"}
    assert found(records, behaviours=own).set_index("finding")["clear"].to_dict() == {
        "rude": True,
        "even": False,
    }
    assert rl.causes(rl.load_corpus(records), behaviours=own).loc[0, ["cause", "share"]].tolist() == [
        "rude",
        1,
    ]


def test_a_behaviour_that_returns_something_else_is_refused():
    with pytest.raises(rl.InputError, match=r"gave 0\.3"):
        found(refunds(2), behaviours={"odd": lambda rollout: 0.3})


@needs_data
@pytest.mark.slow
def test_workbenchs_guessed_address_is_among_the_first_three():
    corpus = rl.load_corpus(SHARED / "agents" / "workbench.jsonl.gz")
    for part in (corpus, corpus.filter(lambda rollout: rollout.source == "claude-2:all")):
        assert "example.com" in rl.findings(part)["value"].head(3).tolist()


def test_a_runs_length_in_disguise_is_no_finding():
    """Long runs fail more, and also happen to call more of the tools."""
    rng, records = Random(0), []
    for attempt in range(1200):
        length = rng.choice([1, 2, 4, 16])
        steps = [
            (f"get_{rng.choice('abcdefgh')}", {"id": 1000 + attempt // 4}, f"row {n}") for n in range(length)
        ]
        records.append(logged(attempt // 4, steps, rng.random() < 0.95 - 0.2 * math.log2(length)))
    assert [finding for finding in found(records)["finding"] if finding.endswith("is called")] == []


@pytest.mark.parametrize("form", ["flags", "empty cells", "categories", "function"])
def test_a_run_that_no_judge_saw_counts_neither_way(form):
    corpus, coin = rl.load_corpus(refunds(40)), Random(0)
    flips = {one.key: coin.random() < 0.5 for one in corpus.rollouts if not one.metrics["success"]}
    table = pd.DataFrame(
        [(*one.key, flips.get(one.key)) for one in corpus.rollouts], columns=["task_id", "rollout_id", "coin"]
    )
    behaviours = {
        "flags": table.dropna(),
        "empty cells": table,
        "categories": table.dropna().assign(
            category=lambda rows: rows["coin"].map({True: "coin", False: "tails"})
        ),
        "function": {"coin": lambda one: flips.get(one.key)},
    }
    row = figure(rl.findings(corpus, behaviours=behaviours[form]), finding="coin")
    assert not row["clear"]
    assert row["share"] == sum(flips.values()) / 80


def test_a_judge_of_half_the_tasks_still_finds_a_real_habit():
    corpus = rl.load_corpus(refunds(40))
    rows = [
        {"task_id": one.dialogue_id, "rollout_id": one.rollout_id, "wrong": not one.metrics["success"]}
        for one in corpus.rollouts[:80]
    ]
    assert figure(rl.findings(corpus, behaviours=rows), finding="wrong")[
        ["effect", "share", "clear"]
    ].tolist() == [pytest.approx(-1), 1, True]


def test_no_difference_in_pass_rate_lies_beyond_one():
    found = rl.findings(rl.load_corpus([*refunds(12), refund(0, False, success=True)]))
    assert found["low"].min() == -1
