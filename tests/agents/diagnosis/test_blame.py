"""Blame and causes, on rollouts small enough to work out by hand."""

import json
from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from tests.helpers import SHARED, cross_fitted, figure, logged, needs_data, refund, refunds

GET = ("get", {"id": 1000}, "row")


def book(amount=250, seats=("1a", "1b"), result="ok", **more):
    return "book", {"payments": [{"amount": amount}], "seats": list(seats), **more}, result


def blamed(failure, passing=None, **fields):
    records = [logged(0, failure, 0, **fields), *([] if passing is None else [logged(0, passing, 1)])]
    [row] = rl.blame(rl.load_corpus(records)).to_dict("records")
    return row


def test_a_wrong_argument_is_named_with_both_values():
    row = blamed([GET, book(255), GET], [book(250)])
    assert row == {
        "dialogue_id": "t0",
        "rollout_id": "0",
        "turn": 1,
        "reason": "`book` has `payments[0].amount` 255, which neither the user nor a result gave "
        "in that form; the passing attempt has 250",
        "kind": "wrong argument",
        "tool": "book",
        "argument": "payments[0].amount",
        "got": "255",
        "expected": "250",
        "basis": "passing attempt",
    }


CANCEL = ("cancel", {"id": 1000}, "ok")


@pytest.mark.parametrize(
    ("failure", "passing", "turn", "kind", "tool"),
    [
        ([CANCEL, book()], [book()], 0, "extra write", "cancel"),
        ([GET, book()], [CANCEL, book()], None, "missing write", "cancel"),
        ([GET, book(result="Error: full")], [book()], 1, "missing write", "book"),
        ([book(255, result="Error: no"), book(), CANCEL], [book()], 2, "extra write", "cancel"),
        ([GET, GET, book(), CANCEL], [CANCEL, book()], 2, "wrong order", "book"),
        ([book("250.0", seats=("1a", "1B"))], [book()], None, "unexplained", ""),
    ],
    ids=["extra", "missing", "only tried", "a failed write changed nothing", "order", "spelling"],
)
def test_only_writes_that_differ_are_blamed(failure, passing, turn, kind, tool):
    row = blamed(failure, passing)
    assert (None if pd.isna(row["turn"]) else row["turn"], row["kind"], row["tool"]) == (turn, kind, tool)


def test_expected_actions_come_before_a_passing_attempt_and_need_none():
    expected = [{"name": "book", "arguments": book(240)[1]}]
    for passing in ([book(250)], None):
        row = blamed([book(255)], passing, expected_actions=expected)
        assert (row["basis"], row["expected"]) == ("expected actions", "240")


def test_the_nearest_passing_attempt_is_the_one_compared_with():
    records = [logged(0, steps, 1) for steps in ([CANCEL], [book(250)])] + [logged(0, [book(255)], 0)]
    assert rl.blame(rl.load_corpus(records))["kind"].tolist() == ["wrong argument"]


def test_an_argument_in_which_passes_differ_is_not_blamed():
    records = [logged(task, [book(note=note)], 1) for task in range(4) for note in "ab"]
    records.append(logged(0, [book(note="c")], 0))
    assert rl.blame(rl.load_corpus(records))["kind"].tolist() == ["unexplained"]
    assert rl.blame(rl.load_corpus([records[0], records[-1]]))["argument"].tolist() == ["note"]


def test_the_earliest_difference_is_blamed():
    assert blamed([CANCEL, book(255)], [book(250)])["tool"] == "cancel"


def test_a_write_is_paired_with_the_one_on_the_same_record():
    def change(order, size, colour):
        return "change", {"order_id": order, "size": size, "colour": colour}, "ok"

    row = blamed([change(1, "S", "red")], [change(2, "S", "red"), change(1, "L", "blue")])
    assert (row["argument"], row["expected"]) == ("size", "L")


def test_with_nothing_to_compare_with_the_last_write_is_a_marked_guess():
    row = blamed([book(), CANCEL, GET])
    assert (row["turn"], row["kind"], row["basis"]) == (1, "unexplained", "guess")
    assert row["reason"].startswith("not known")


def test_a_call_that_every_pass_made_too_is_not_said_to_be_new():
    records = [
        logged(
            task, [[("get_user", {}, "ann"), ("get_order", {}, "row" if ok else "Error: boom")], CANCEL], ok
        )
        for task in range(30)
        for ok in (0, 1, 0, 1)
    ]
    table = rl.blame(cross_fitted(records))
    assert set(table["turn"]) == {0}
    assert table["reason"].str.contains(r"`get_order\(\)` failed with “Error: boom”").all()


def test_a_reward_at_chance_names_no_turn():
    rng = Random(0)

    def look_up():
        return rng.choice(["read", "search"]), {"q": rng.choice(["refund", "order"])}, rng.choice("abcdefgh")

    records = [
        logged(task // 4, [look_up() for _ in range(rng.randint(2, 6))], rng.random() < 0.5)
        for task in range(320)
    ]
    table = rl.blame(cross_fitted(records))
    assert len(table) > 100
    assert table["turn"].isna().all()


def test_runs_without_an_outcome_are_blamed_whatever_is_known_of_others():
    model = rl.train(rl.load_corpus(refunds()), quiet=True)
    for known in (None, True):
        new = [
            refund(task, task % 4 != 1, success=known if task == 100 else None) for task in range(100, 140)
        ]
        assert set(rl.blame(model.score(rl.load_corpus(new)))["dialogue_id"]) == {
            f"t{task}" for task in range(101, 140, 4)
        }


def test_causes_share_out_every_failure():
    failures = [[book(255)], [book(1)], [book(), CANCEL], [book()]]
    records = [logged(task, steps, 0) for task, steps in enumerate(failures)]
    table = rl.causes(rl.load_corpus(records + [logged(task, [book()], 1) for task in range(4)]))
    assert table[["cause", "failures", "share", "tasks"]].to_numpy().tolist() == [
        ["Wrong `payments` in `book`", 2, 0.5, 2],
        ["Extra call to `cancel`", 1, 0.25, 1],
        ["unexplained", 1, 0.25, 1],
    ]
    assert table.loc[0, "examples"] == [("t0", "0"), ("t1", "0")]
    assert table.loc[0, ["low", "high"]].tolist() == pytest.approx([0.125, 0.875], abs=0.03)  # Wilson's


def test_blame_names_the_planted_step(agent_scores):
    rollouts, hits = {one.key: one for one in agent_scores.corpus.rollouts}, []
    for row in rl.blame(agent_scores).itertuples():
        rollout = rollouts[row.dialogue_id, row.rollout_id]
        if rollout.tags.get("planted") == "early stop":
            hits.append("send_email" in row.reason or row.basis == "finding")
        elif wrong := [index for index, turn in enumerate(rollout.turns) if (turn.label or 0) < 0]:
            hits.append(pd.notna(row.turn) and row.turn in wrong)
    assert len(hits) > 300
    assert sum(hits) / len(hits) >= 0.9


def test_selecting_a_task_does_not_move_its_blame(agent_scores):
    whole = rl.blame(agent_scores)
    for name in whole["dialogue_id"].unique()[:10]:
        expected = whole[whole["dialogue_id"] == name].reset_index(drop=True)
        assert rl.blame(agent_scores.select([name])).equals(expected)


def test_the_expected_actions_never_reach_a_model():
    plain = refunds(12)
    told = [one | {"expected_actions": json.dumps([{"name": "cancel", "arguments": {}}])} for one in plain]
    assert cross_fitted(plain).turns["reward"].equals(cross_fitted(told).turns["reward"])


@needs_data
def test_nine_in_ten_failures_of_tau_bench_are_explained():
    table = rl.causes(rl.load_corpus(SHARED / "tau-bench" / "gpt-4o-airline.json"))
    assert table["failures"].sum() == 116
    assert figure(table, kind="unexplained")["share"] <= 0.1


def test_a_finding_is_named_at_the_write_that_shows_it_though_a_look_up_did_first():
    guessed = [("get", {"id": 99999}, "row"), ("refund", {"id": 99999}, "ok")]
    table = rl.blame(rl.load_corpus([*refunds(), logged(77, guessed, 0)]))
    assert table.iloc[-1][["turn", "basis"]].tolist() == [1, "finding"]


def test_a_run_that_only_types_its_call_has_that_cause_with_scores_too():
    typed = [logged(task, [], 0, reply="refund(id=7)") for task in range(40)]
    scores = cross_fitted([*typed, *(refund(task, True) for task in range(30))])
    assert set(rl.blame(scores).tail(10)["reason"]) == {
        "a call is typed as text, and never made: “refund(id=7)”"
    }
