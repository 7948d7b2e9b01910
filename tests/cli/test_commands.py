import json

import pandas as pd
import pytest

from rewardlab.agents.examples import tool_use_logs
from rewardlab.cli.commands import main
from tests.data.formats.test_logs import LOGS
from tests.helpers import write_lines


def test_inspect_shows_what_was_understood(capsys):
    assert main(["inspect", str(LOGS / "tau2-results.json")]) == 0
    shown = capsys.readouterr().out
    assert [
        words
        for words in ("tau2", "2 rollouts", "label: reward", "enough?: No", "call ")
        if words not in shown
    ] == []


def scored(model, records, folder):
    model.save(folder / "model")
    logs = write_lines(folder / "new.jsonl", records)
    assert main(["score", str(folder / "model"), str(logs), "--out", str(folder / "out")]) == 0
    return folder / "out"


def test_new_logs_need_no_outcomes_and_unknown_tools_are_warned_of(trace_model, tmp_path, capsys):
    text = json.dumps(
        [{k: v for k, v in one.items() if k != "passed"} for one in tool_use_logs(tasks=6, seed=1)]
    )
    out = scored(trace_model, json.loads(text.replace("get_order", "fetch_order")), tmp_path)
    assert "fetch_order" in capsys.readouterr().err
    assert {"dialogue_id", "turn", "reason", "week"} <= set(pd.read_csv(out / "blame.csv"))
    assert "task000" in (out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("bounds", "status"),
    [
        ("--min ranking=0.6", 0),
        ("--min ranking=0.6 --max ranking=0.7", 1),
        ("--min rankin=1", 2),
        ("--min ranking", 2),
        ("", 2),
    ],
)
def test_check_exits_by_the_figures(trace_model, tmp_path, capsys, bounds, status):
    new = [one | {"task_id": f"new{one['task_id']}"} for one in tool_use_logs(tasks=20, seed=1)]
    out = scored(trace_model, new, tmp_path)
    capsys.readouterr()
    assert main(["check", str(out), *bounds.split()]) == status
    assert ("**FAIL**" in capsys.readouterr().out) == (status == 1)
