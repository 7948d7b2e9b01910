"""Kinds of fault that other tests let through."""

import math
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import rewardlab as rl
from tests.helpers import logged, refund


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


def test_tasks_of_one_group_are_resampled_together():
    """Ten teams of ten tasks, and a scorer that is right for five of them: ten observations."""
    records = [refund(task, ok, team=task % 10) for task in range(100) for ok in (0, 1)]

    def width(table, low="low", high="high"):
        return table.loc[0, high] - table.loc[0, low]

    def compared(group_by):
        corpus = rl.load_corpus(records, group_by=group_by)
        return rl.compare(rl.score(lambda r: r.metrics["success"] * (-1) ** int(r.dialogue_id[-1]), corpus))

    assert width(compared("team")) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 10), abs=0.05)
    assert width(compared("dialogue_id")) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 100), abs=0.03)

    uneven = [
        refund(task, ok, success=ok or task % 2, team=task % 10) for task in range(100) for ok in (0, 1)
    ]
    by_team, by_task = (
        rl.findings(rl.load_corpus(uneven, group_by=name)) for name in ("team", "dialogue_id")
    )
    assert width(by_team) > 2.5 * width(by_task)


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("cat a > /dev/null", "read"),
        ("cat a 2>/dev/null", "read"),
        ("cat a &> /dev/null", "read"),
        ("cat a >&2", "read"),
        ("cat a > b", "write"),
        ("ls && cat a | sort >> b", "write"),
        ("cat > a <<END\nrm b\nEND", "write"),
    ],
)
def test_only_a_redirection_to_a_file_writes(command, effect):
    corpus = rl.load_corpus([logged(0, [("bash", {"command": command}, "ok")])])
    assert rl.step_table(corpus).loc[0, "effect"] == effect


@pytest.mark.parametrize(("grade", "score"), [("C", 1), ("P", 0.5), ("I", 0), ("N", 0)])
def test_inspects_grades(grade, score):
    sample = {
        "id": 1,
        "epoch": 1,
        "messages": [{"role": "assistant", "content": "Hello"}],
        "scores": {"judge": {"value": grade}},
    }
    assert rl.load_corpus([{"eval": {"task": "quiz"}, "samples": [sample]}]).rollouts[0].metrics == {
        "score": score
    }


def test_the_main_job_loads_nothing_of_the_other_parts(tmp_path):
    rl.save_corpus(rl.demo_corpus(dialogues=12), tmp_path / "demo.jsonl")
    ran = subprocess.run(
        [sys.executable, "-c", MAIN_JOB], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    files = list(map(Path, ran.stdout.splitlines()))
    assert {"agents", "policy", "replies", "managers"}.isdisjoint(
        part for file in files for part in file.parts[-4:]
    )
    assert sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files) <= 10_000


MAIN_JOB = """
import sys
import rewardlab as rl
train, valid, test = rl.load_corpus("demo.jsonl").split(valid=0.2, test=0.3)
scores = rl.train(train, valid, quiet=True).score(test)
rl.plots.save(rl.plots.agreement(rl.compare(scores)), "agreement.pdf")
rl.export_returns(scores, "returns.parquet")
assert not {"torch", "transformers"} & set(sys.modules)
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("rewardlab")), sep="\\n")
"""
