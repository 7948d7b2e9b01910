"""The notebooks of each release, as a user would have copied them, still run."""

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.agents.examples import tool_use_logs
from rewardlab.runs.parameters import NOTEBOOKS
from tests.cli.test_notebooks import run
from tests.helpers import ROOT, figure, write_lines
from tests.replies.toys import word_classifier

QUICK = {"encoder": "scratch", "max_epochs": 1}


@pytest.fixture(params=sorted((ROOT / "tests" / "stored").glob("notebooks-*")), ids=lambda path: path.name)
def released(request, tmp_path, monkeypatch, demo):
    monkeypatch.chdir(tmp_path)
    rl.save_corpus(demo, "demo.jsonl")

    def run_released(*names, **given):
        paths = [request.param / f"{name}.ipynb" for name in names]
        if not all(path.is_file() for path in paths):
            pytest.skip("that release did not change this notebook")
        if all(path.read_bytes() == (NOTEBOOKS / path.name).read_bytes() for path in paths):
            pytest.skip("it is today's notebook, which other tests run")
        for place, path in enumerate(paths):  # the changelog's upgrade step
            if "job.if_edited" in (source := path.read_text(encoding="utf-8")):
                paths[place] = tmp_path / path.name
                upgraded = source.replace("job.if_edited(ranking_loss)", "ranking_loss")
                paths[place].write_text(upgraded, encoding="utf-8")
        return run(*paths, out="run", **given)

    return run_released


def test_the_main_job_on_agent_logs(released, tmp_path):
    write_lines(tmp_path / "logs.jsonl", tool_use_logs(tasks=12))
    job = ("train", "explore", "compare", "export", "figures")
    assert released(*job, data="logs.jsonl", folds=2) == 0
    assert len(pd.read_parquet("run/exports/returns.parquet")) == len(rl.Scores.load("run").turns)
    assert (tmp_path / "run" / "figures" / "learning_curve.pdf").is_file()


def test_agents(released, tmp_path):
    write_lines(tmp_path / "logs.jsonl", tool_use_logs(tasks=8))
    assert released("agents", data="logs.jsonl", folds=2, options=QUICK) == 0
    assert "advantage" in pd.read_parquet("run/exports/advantages.parquet")


def test_sweep(released):
    assert released("sweep", data="demo.jsonl", grid={"folds": [2]}, options=QUICK, seeds=[0]) == 0
    assert set(pd.read_csv("run/figures/sweep.csv")["setting"]) == {"folds=2"}


def test_policy(released):
    small = {"width": 8, "max_tokens": 6, "tuning_epochs": 1, "fold_epochs": 2}
    given = {"epochs": 1, "folds": 2, "methods": "weighted", "options": small}
    assert released("policy", data="demo.jsonl", reward_options=QUICK, **given) == 0
    assert set(pd.read_csv("run/exports/results.csv")["method"]) == {"supervised", "weighted"}


def test_empathy(released, tmp_path):
    small = {"width": 8, "epochs": 1, "rounds": 1, "steps_per_round": 2, "completions": 2, "max_tokens": 6}
    classifier = word_classifier(tmp_path / "classifier")
    assert released("empathy", classifier=classifier, reward="current", options=small) == 0
    assert "current, hybrid" in pd.read_csv("run/exports/replies.csv")


def test_simulator(released):
    small = {"dialogues": 8, "seeds": [0], "reward_dialogues": 8, "options": {"test_dialogues": 10}}
    assert released("simulator", setting=1, reward_options={"max_epochs": 1}, **small) == 0
    table = pd.read_csv("run/exports/results.csv")
    assert figure(table, method="hand-written", metric="success")["value"] == 100


def test_closed_loop(released):
    assert released("closed_loop", horizons=[3], rollouts=64, seeds=[0]) == 0
    assert "outcome-only GRPO" in set(pd.read_csv("run/exports/results.csv")["method"])
