"""A grade in the transcript is hidden from models, and the corpus keeps it."""

import pytest

import rewardlab as rl
from rewardlab.data.formats.joins import transcript_hash
from tests.helpers import cross_fitted, logged, refund, without_outcomes


def with_farewell(task, ok):
    record = refund(task, ok)
    record["messages"][1:1] = [
        {"role": "assistant", "content": "Your address?"},
        {"role": "user", "content": "Thank you."},
    ]
    record["messages"] += [
        {"role": "user", "content": "Thank you." if ok else "That is not it."},
        {"role": "assistant", "content": "Bye" if ok else "Sorry"},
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
