import json
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import rewardlab as rl
from tests.helpers import rollout, scored


def test_the_documented_columns(oracle):
    assert list(oracle.turns) == [
        "dialogue_id",
        "rollout_id",
        "turn",
        "user",
        "response",
        "reward",
        "tool",
        "failed",
        "kind",
    ]
    assert list(oracle.rollouts) == [
        "dialogue_id",
        "rollout_id",
        "source",
        "is_reference",
        "total_reward",
        "pass_probability",
        "label",
        "success",
        "match",
        "soft_success",
        "bleu",
    ]


def test_scores_come_back_whole(tmp_path, oracle):
    odd = replace(rollout("007", "NA", ["None", ""]).with_turn(1, number=4, domains=()), closing="bye")
    scores = scored(*oracle.items(), (odd, [0.1, 1 / 3]))
    scores.save(tmp_path)
    loaded = rl.Scores.load(tmp_path)
    assert loaded.corpus == scores.corpus
    pd.testing.assert_frame_equal(loaded.turns, scores.turns, check_exact=True)
    pd.testing.assert_frame_equal(loaded.rollouts, scores.rollouts, check_exact=True)


def test_a_newer_format_and_a_foreign_file_are_refused(tmp_path, oracle):
    oracle.save(tmp_path)
    (tmp_path / "turns.parquet").write_bytes(b"")
    with pytest.raises(rl.InputError, match=r"turns\.parquet is missing, or is not the file"):
        rl.Scores.load(tmp_path)
    (tmp_path / "scores.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(rl.InputError, match="Upgrade rewardlab"):
        rl.Scores.load(tmp_path)


def test_a_table_of_rewards_works_like_our_own(oracle):
    shuffled = oracle.turns.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(rl.Scores.from_table(shuffled, oracle.corpus).rollouts, oracle.rollouts)
    with pytest.raises(rl.InputError, match=r"no row for .*demo0000"):
        rl.Scores.from_table(oracle.turns[1:], oracle.corpus)
    with pytest.raises(rl.InputError, match="lacks reward"):
        rl.Scores.from_table(oracle.turns.drop(columns="reward"), oracle.corpus)


def test_a_function_gives_a_reward_for_each_turn_or_one_for_the_last():
    corpus = rl.Corpus.from_rollouts([rollout(responses=["a", "b"])])
    assert rl.score(lambda _: 3, corpus).turns["reward"].tolist() == [0, 3]
    for wrong in ([1], [1, float("nan")], None):
        with pytest.raises(rl.InputError, match="one finite reward for each of its 2 turns"):
            rl.score(lambda _, wrong=wrong: wrong, corpus)


def test_all_that_follows_scoring_needs_no_torch(tmp_path, oracle):
    oracle.save(tmp_path)
    program = """
import sys, rewardlab as rl
scores = rl.Scores.load(sys.argv[1])
rl.verdict(scores), rl.explore(scores), rl.plots.by_kind(scores)
rl.export_returns(scores, sys.argv[1] + "/r.csv")
assert all(hasattr(rl, name) for name in ("load_corpus", "multiwoz", "probe", "reward_function"))
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "False\n"
