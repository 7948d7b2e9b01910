"""What a log states is used, and no guess changes a user's data."""

import shutil
from collections import Counter
from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.cli.commands import main
from rewardlab.data.files.writing import locked
from rewardlab.data.formats.joins import transcript_hash
from tests.helpers import ROOT, cross_fitted, figure, logged, refund, refunds, write_lines

# Tasks

THINGS = "order booking ride table room ticket class visit".split()


def same_requests(trials):
    """80 accounts, which ask in 8 ways. The first 40 are always solved, and the others never."""
    return [
        logged(
            task,
            [("cancel", {"id": task}, "ok")],
            task < 40,
            trial=trial,
            request=f"Cancel my latest {THINGS[task % 8]} now",
        )
        for task in range(80)
        for trial in range(trials)
    ]


def test_stated_ids_that_repeat_are_the_tasks():
    corpus = rl.load_corpus(same_requests(2))
    assert rl.task_report(corpus)["status"].value_counts().to_dict() == {"solved": 40, "never solved": 40}
    assert rl.pick(corpus)["picked"].sum() == 80
    assert len(rl.task_report(corpus.filter(lambda one: one.rollout_id == "0"))) == 80


def test_equal_requests_stay_on_one_side_of_a_split():
    parts = rl.load_corpus(same_requests(2)).split(valid=0.25, test=0.25)
    asked = [{one.turns[0].user for one in part.rollouts} for part in parts]
    assert sum(map(len, asked)) == len(THINGS)


def test_runs_with_ids_of_their_own_form_tasks_for_every_use_and_keep_their_ids():
    records = [one | {"task_id": f"run{number:03}"} for number, one in enumerate(refunds())]
    corpus = rl.load_corpus(records)
    assert corpus.ids == [one["task_id"] for one in records]
    assert "120 runs form 30 tasks" in corpus.notes[-1]
    assert len(rl.task_report(corpus)) == rl.pick(corpus)["picked"].sum() == 30
    assert set(rl.blame(corpus)["basis"]) == {"passing attempt"}
    scores = rl.train(corpus, quiet=True).score(corpus)
    assert rl.compare(scores).loc[0, ["statistic", "value", "n"]].tolist() == ["pairwise_accuracy", 1, 120]
    assert rl.advantages(scores).groupby("dialogue_id")["advantage"].first().abs().tolist() == pytest.approx(
        [2 / 3] * 120
    )


@pytest.mark.parametrize("no", [{"join_tasks": False}, {"fields": {"dialogue_id": "task_id"}}])
def test_the_user_can_keep_such_runs_apart(no, tmp_path):
    rl.save_corpus(rl.load_corpus(same_requests(1), **no), tmp_path / "saved.jsonl")
    assert len(rl.task_report(rl.load_corpus(tmp_path / "saved.jsonl"))) == 80


@pytest.mark.parametrize("what", ["system", "expected_actions"])
def test_another_system_prompt_or_expected_call_is_another_task(what):
    def given(order):
        return (
            f"The latest order is {order}."
            if what == "system"
            else [{"name": "cancel", "arguments": {"id": order}}]
        )

    records = [logged(n, [], n, request="Please cancel my latest order", **{what: given(n)}) for n in (0, 1)]
    anonymous = [{name: value for name, value in one.items() if name != "task_id"} for one in records]
    assert [len(rl.task_report(rl.load_corpus(logs))) for logs in (records, anonymous)] == [2, 2]


def test_attempts_of_different_sources_are_no_repeats():
    report = rl.task_report(
        rl.load_corpus([one | {"model": f"v{1 + one['success']}"} for one in refunds(10)])
    )
    assert set(report["status"]) == {"solved by some sources"}
    assert report.attrs["pass^k"] == {1: 0.5, 2: 0.5}
    assert report.attrs["pass^k by source"] == {"v1": {1: 0, 2: 0}, "v2": {1: 1, 2: 1}}


# Runs and calls


def says(role, text):
    return {"role": role, "content": text}


@pytest.mark.parametrize("messages", [[says("user", "Refund order 1000")], [], None])
def test_a_run_that_crashed_before_its_first_reply_is_a_failure(messages, tmp_path):
    crashed = {"task_id": "t0", "success": False, "messages": messages, "error": "KeyError: 'order'"}
    corpus = rl.load_corpus([refund(0, True), crashed])
    assert rl.task_report(corpus).loc[0, ["attempts", "passes"]].tolist() == [2, 1]
    rl.save_corpus(corpus, tmp_path / "saved.jsonl")
    assert rl.load_corpus(tmp_path / "saved.jsonl") == corpus


def test_a_harbor_trial_without_a_trajectory_counts(tmp_path):
    job = shutil.copytree(ROOT / "tests/data/formats/logs/harbor-job", tmp_path / "job")
    shutil.rmtree(job / "refund-order__b1" / "agent")
    assert rl.task_report(rl.load_corpus(job)).loc[0, ["attempts", "passes"]].tolist() == [2, 1]


def test_only_an_exact_copy_counts_once(tmp_path):
    look = ("get", {"id": 7}, "open")
    early = [logged(task, [look], task == 0, reply=None, rollout_id="run0") for task in range(5)]
    whole = [logged(task, [look, ("refund", {"id": 7}, "ok")], True, rollout_id="run0") for task in range(5)]
    write_lines(tmp_path / "v1.jsonl", early)
    write_lines(tmp_path / "v2.jsonl", [early[0], *whole[1:], whole[1]])
    assert Counter(one.source for one in rl.load_corpus(tmp_path).rollouts) == {"v1": 5, "v2": 5}
    assert len(rl.load_corpus(early + whole).rollouts) == 10


def with_farewell(task, ok):
    record = refund(task, ok)
    record["messages"][1:1] = [says("assistant", "Your address?"), says("user", "Thank you.")]
    record["messages"] += [
        says("user", "Thank you." if ok else "That is not it."),
        says("assistant", "Bye" if ok else "Sorry"),
    ]
    return record


def with_identity_check(task, ok):
    check = ("verify_identity", {"user": task}, "verified" if ok else "mismatch")
    return logged(task, [check, ("refund", {"id": 1000 + task if ok else 99999}, "ok")], ok)


def with_last_error(task, ok):
    return logged(
        task,
        [
            ("get", {}, "row"),
            ("submit_expense", {"id": task}, "Created" if ok else "Error: unknown currency"),
        ],
        ok,
    )


def without_outcomes(records):
    return [{name: value for name, value in one.items() if name != "success"} for one in records]


@pytest.mark.parametrize("attempt", [with_farewell, with_identity_check, with_last_error])
def test_a_log_reads_and_scores_the_same_without_its_outcomes(attempt, tmp_path):
    records = [attempt(task, ok) for task in range(20) for ok in (0, 1, 0, 1)]
    graded, bare = map(rl.load_corpus, (records, without_outcomes(records)))
    assert [one.turns for one in graded.rollouts] == [one.turns for one in bare.rollouts]
    assert sum(len(one.calls) for one in graded.rollouts) == 160
    rl.train(graded, quiet=True).save(tmp_path)
    first, second = map(rl.RewardModel.load(tmp_path).score, (graded, bare))
    assert first.turns["reward"].equals(second.turns["reward"])
    assert first.pass_probability == second.pass_probability


@pytest.mark.parametrize("attempt", [with_farewell, with_identity_check])
def test_the_work_before_a_farewell_or_after_a_check_is_still_learned(attempt):
    scores = cross_fitted([attempt(task, ok) for task in range(20) for ok in (0, 1, 0, 1)])
    assert rl.verdict(scores).figures["trusted"]
    assert scores.training.hidden == ([""] if attempt is with_farewell else [])


def test_a_suspected_grade_keeps_its_status_and_earns_a_scorer_that_reads_it_no_trust():
    corpus = rl.load_corpus([with_last_error(task, ok) for task in range(20) for ok in (0, 1)])
    assert (rl.step_table(corpus)["status"] == "failed").sum() == 20
    verdict = rl.verdict(rl.score(lambda one: one.calls[-1].result == "Created", corpus))
    assert (verdict.figures["ranking"], verdict.figures["trusted"]) == (1, 0)


def test_the_tries_after_a_first_grade_are_hidden_too():
    def attempt(task, ok):
        grades = ["Correct"] if ok else ["Incorrect"] * 3
        return logged(task, [("read", {}, "text"), *(("submit", {}, grade) for grade in grades)], ok)

    scores = cross_fitted([attempt(task, ok) for task in range(30) for ok in (0, 1)])
    assert set(rl.compare(scores).query("statistic == 'pairwise_accuracy'")["value"]) == {0.5}


def test_a_label_that_was_given_to_a_run_up_to_its_grade_still_applies():
    corpus = rl.load_corpus([with_last_error(0, False)])
    cut = corpus.rollouts[0].until(1)
    row = {"dialogue_id": "t0", "rollout_id": "0", "turn": 1, "label": -1, "transcript": transcript_hash(cut)}
    assert rl.load_corpus([with_last_error(0, False)], labels=[row]).rollouts[0].turns[1].label == -1


# Outcomes, judges and stored results


def rated(**reading):
    ratings = [(1, 1)] * 20 + [(2, 2), (5, 4)]
    return rl.load_corpus(
        [logged(task, [], rating=one) for task, own in enumerate(ratings) for one in own], **reading
    )


@pytest.mark.parametrize("table", [rl.task_report, rl.blame, rl.causes])
def test_an_outcome_of_unknown_scale_needs_a_bar(table):
    with pytest.raises(rl.InputError, match=r"rating goes from 1 to 5.*pass_at"):
        table(rated())


def test_with_a_bar_low_ratings_are_not_solved_and_without_one_no_page_says_so(tmp_path):
    assert rl.task_report(rated(pass_at=4))["status"].tolist() == ["never solved"] * 21 + ["solved"]
    assert '"solved"' not in rl.explore(rated()).save_html(tmp_path / "report.html").read_text()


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


def test_a_new_reading_of_failures_does_not_return_the_old_model(tmp_path):
    rl.train(rl.load_corpus(refunds()), out=tmp_path, quiet=True)
    with pytest.raises(rl.InputError, match="other settings or data"):
        rl.train(rl.load_corpus(refunds(), failed=lambda call: call.name == "get"), out=tmp_path, quiet=True)


def test_a_saved_corpus_and_a_run_remember_how_they_were_read(tmp_path):
    tools = [{"name": "get", "annotations": {"readOnlyHint": False}}]
    corpus = rl.load_corpus(
        [one | {"approved": not one["success"], "tools": tools} for one in refunds()], label="approved"
    )
    rl.save_corpus(corpus, tmp_path / "saved.jsonl")
    rl.train(corpus, out=tmp_path / "run", quiet=True)
    for again in map(rl.load_corpus, (tmp_path / "saved.jsonl", tmp_path / "run")):
        assert rl.blame(again).equals(rl.blame(corpus))
        assert set(rl.step_table(again)["effect"]) == {"write", "reply"}


def test_a_folder_that_is_being_scored_into_is_refused(trace_model, tmp_path, capsys):
    trace_model.save(tmp_path / "model")
    command = [
        "score",
        str(tmp_path / "model"),
        str(write_lines(tmp_path / "a.jsonl", refunds(3))),
        "--out",
        str(tmp_path / "out"),
    ]
    with locked(tmp_path / "out", "scoring"):
        assert main(command) == 2
    assert "Another process" in capsys.readouterr().err


@pytest.mark.parametrize("is_learnable", [True, False])
def test_scoring_leads_with_the_verdict_from_training(is_learnable, tmp_path, capsys):
    coin = Random(0)
    records = [one if is_learnable else one | {"success": coin.random() < 0.5} for one in refunds()]
    rl.train(rl.load_corpus(records), quiet=True).save(tmp_path / "model")
    logs = write_lines(tmp_path / "new.jsonl", without_outcomes(refunds(5, 100)))
    assert main(["score", str(tmp_path / "model"), str(logs), "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith(
        f"This model's probability of passing is {'trusted' if is_learnable else 'not trusted'}."
    )
    assert ("is a guess" in (tmp_path / "out" / "report.html").read_text()) != is_learnable


def test_neither_a_memorized_nor_a_guessed_outcome_biases_an_advantage():
    corpus = rl.load_corpus([*refunds(), refund(0, True) | {"success": None}])
    train, valid, _ = corpus.split(valid=0.2, test=0.2)
    scores = rl.train(train, valid, quiet=True).score(corpus).select([*train.ids, "t0"])
    with pytest.warns(UserWarning, match="outcome"):
        table = rl.advantages(scores).query("rollout_id != '4'")
    assert table.query("dialogue_id != 't0'")["advantage"].abs().tolist() == pytest.approx(
        [2 / 3] * 12 * len(set(train.ids) - {"t0"})
    )
    assert table.query("dialogue_id == 't0' and turn == 0")["advantage"].abs().tolist() == pytest.approx(
        [2 / 3] * 4
    )
