"""No run is dropped, unless it is an exact copy."""

import shutil
from collections import Counter

import pytest

import rewardlab as rl
from tests.helpers import ROOT, logged, refund, write_lines


@pytest.mark.parametrize("messages", [[{"role": "user", "content": "Refund order 1000"}], [], None])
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
