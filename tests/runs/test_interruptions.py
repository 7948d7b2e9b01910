"""Kills, full disks and rival runs, with real processes and files."""

import os
import signal
import time
from itertools import count

import psutil
import pytest

import rewardlab as rl
from tests.helpers import good_and_bad
from tests.runs.jobs import CONTEXT, as_nobody, at_change, disk_full, files_in, in_child, job


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert in_child(job, folder) == (0, "")
    return files_in(folder)


def assert_nothing_passes_for_whole(folder, whole):
    found = files_in(folder)
    for name in found.keys() & whole.keys() - {"history.jsonl"}:
        assert found[name] == whole[name]
    for load, manifest in ((rl.RewardModel.load, "model/model.json"), (rl.Scores.load, "scores/scores.json")):
        if manifest in found:
            load(folder)
        else:
            with pytest.raises(rl.InputError, match="holds no finished"):
                load(folder)


def test_killed_at_any_moment_a_second_run_equals_an_unbroken_one(tmp_path, whole):
    for moment in count():
        folder = tmp_path / str(moment)
        if (status := in_child(job, folder, fault=(at_change, moment))[0]) == 0:
            break
        assert status == -signal.SIGKILL
        assert_nothing_passes_for_whole(folder, whole)
        assert in_child(job, folder) == (0, "")
        assert files_in(folder) == whole, moment
    assert moment > len(whole)


@pytest.mark.parametrize("size", [100, 50_000])
@pytest.mark.parametrize("dies", [False, True])
def test_a_write_that_stops_halfway(tmp_path, whole, size, dies):
    status, message = in_child(job, tmp_path, fault=(disk_full, size, dies))
    assert status == (-signal.SIGXFSZ if dies else 0)
    assert dies or message.startswith(f"Cannot write {tmp_path}")
    assert_nothing_passes_for_whole(tmp_path, whole)
    assert in_child(job, tmp_path) == (0, "")
    assert files_in(tmp_path) == whole


def test_a_full_disk_spares_the_scores_that_were_there(tmp_path):
    old, new = (rl.score(scorer, good_and_bad(2)) for scorer in (lambda _: 1, lambda _: 2))
    old.save(tmp_path)
    before = files_in(tmp_path)
    first, second = (len(before[name]) for name in ("turns.parquet", "rollouts.parquet"))
    assert ".parquet" in in_child(new.save, tmp_path, fault=(disk_full, (first + second) // 2))[1]
    assert files_in(tmp_path) == before


def test_an_unwritable_folder(tmp_path):
    tmp_path.chmod(0o555)
    _, message = in_child(rl.save_corpus, good_and_bad(1), tmp_path / "a.jsonl", fault=(as_nobody,))
    assert message.startswith(f"Cannot write {tmp_path / 'a.jsonl'}: Permission denied.")
    tmp_path.chmod(0o755)
    (tmp_path / "file").touch()
    with pytest.raises(rl.InputError, match=r"Cannot write .*run: Not a directory"):
        job(tmp_path / "file" / "run")


def stalling_job(folder):
    at_change(4, signal.SIGSTOP)
    job(folder)


def test_a_second_run_into_a_folder_is_refused_and_the_first_goes_on(tmp_path, whole):
    first = CONTEXT.Process(target=stalling_job, args=(tmp_path,))
    first.start()
    while psutil.Process(first.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.05)
    try:
        assert in_child(job, tmp_path)[1].startswith("Another process is training into")
    finally:
        os.kill(first.pid, signal.SIGCONT)
    first.join()
    assert files_in(tmp_path) == whole
