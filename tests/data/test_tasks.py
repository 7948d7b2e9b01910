"""What a task is: a stated id, or else everything that the user says."""

import pytest

import rewardlab as rl
from tests.helpers import logged, refunds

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
