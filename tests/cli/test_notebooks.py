"""Every notebook at a small size, through the command, as a user runs it."""

import base64
import gzip
import json
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest

import rewardlab as rl
from rewardlab import sweeps
from rewardlab.agents.examples import tool_use_logs
from rewardlab.cli.commands import main
from rewardlab.cli.execution import MAIN_JOB
from rewardlab.runs.parameters import NOTEBOOKS
from tests.helpers import figure, logged, refund, write_lines


def run(*notebooks, **parameters):
    given = [word for name, value in parameters.items() for word in ("-p", name, str(value))]
    return main(["run", *map(str, notebooks), *given])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def small(tmp_path_factory, demo, parts):
    folder = tmp_path_factory.mktemp("my {data}")
    rl.save_corpus(demo, folder / "demo.jsonl")
    ids = {name: part.ids for name, part in zip(("train", "valid", "test"), parts, strict=True)}
    (folder / "split.json").write_text(json.dumps(ids))
    return {"data": folder / "demo.jsonl", "split": folder / "split.json"}


@pytest.fixture(scope="module")
def job(small):
    settings = small | {"out": small["data"].parent / "run {1}", "encoder": "scratch", "max_epochs": 1}
    assert run(**settings, gamma=0.5, format="csv", unseen_sources='["hasty", "sloppy"]') == 0
    return settings


def test_the_main_job_leaves_a_whole_run(job, parts):
    out = job["out"]
    scores = rl.Scores.load(out)
    assert scores.held_out().corpus.ids == parts[2].ids
    assert {path.stem for path in (out / "notebooks").iterdir()} == set(MAIN_JOB)
    returns = pd.read_csv(out / "exports" / "returns.csv")
    first = scores.rewards[0]
    assert returns["discounted_return"][0] == pytest.approx(first @ 0.5 ** np.arange(len(first)))
    verdict = (out / "exports" / "verdict.txt").read_text(encoding="utf-8")
    assert rl.verdict(scores.held_out()).headline in verdict
    assert "sources left out of training" in verdict
    for picture in ("agreement", "probes", "learning_curve", "total_vs_metric-bleu"):
        assert all((out / "figures" / f"{picture}.{suffix}").is_file() for suffix in ("pdf", "png", "csv"))


def assert_each_plot_shows(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    plotting = [
        cell for cell in cells if re.search(r"rl\.plots\.|rl\.live\(|job\.draw\(|Image\(", cell.source)
    ]
    assert plotting
    for cell in plotting:
        if (optional := re.match(r'if "(\w+)" in tables', cell.source)) and not (
            path.parents[1] / "figures" / f"{optional[1]}.csv"
        ).exists():
            continue
        assert any("image/png" in output.get("data", ()) for output in cell.outputs), cell.source


@pytest.mark.parametrize("name", ["train", "compare", "figures"])
def test_each_plotting_cell_has_a_picture(job, name):
    assert_each_plot_shows(job["out"] / "notebooks" / f"{name}.ipynb")


def test_the_agents_notebook_leads_with_the_causes_and_writes_a_report(tmp_path, capfd):
    assert run("agents", out=tmp_path) == 0
    headline, heading, *_ = capfd.readouterr().out.strip().splitlines()
    failures = sum(not log["passed"] for log in tool_use_logs())
    assert headline.endswith(f"{failures} failed.")
    assert heading.startswith("Causes")
    causes = pd.read_csv(tmp_path / "exports" / "causes.csv")
    assert causes["failures"].sum() == failures
    assert {"Wrong `amount` in `refund_order`", "Wrong `recipient` in `send_email`"} < set(causes["cause"])
    verdict = json.loads((tmp_path / "exports" / "verdict.json").read_text(encoding="utf-8"))
    packed = re.search(r'"page": "([^"]+)"', (tmp_path / "report.html").read_text(encoding="utf-8"))[1]
    report = gzip.decompress(base64.b64decode(packed)).decode()
    assert verdict["headline"] in report
    assert "no probes were run" not in report
    assert_each_plot_shows(tmp_path / "notebooks" / "agents.ipynb")


def test_the_diagnosis_appears_where_no_reward_can_be_trained(tmp_path, capfd):
    right = [{"name": "refund", "arguments": {"id": 7}}]
    logs = write_lines(tmp_path / "logs.jsonl", [refund(n, False, expected_actions=right) for n in range(4)])
    assert run("agents", data=logs, out=tmp_path / "run") == 0
    assert "100%  Wrong `id` in `refund`" in capfd.readouterr().out
    assert (tmp_path / "run" / "report.html").is_file()


def test_a_copied_run_uses_the_folder_that_it_is_in(job, tmp_path):
    shutil.copytree(job["out"], tmp_path / "copy")
    (tmp_path / "copy" / "exports" / "returns.csv").unlink()
    before = contents(job["out"])
    assert run(tmp_path / "copy" / "notebooks" / "export.ipynb") == 0
    assert (tmp_path / "copy" / "exports" / "returns.csv").is_file()
    assert contents(job["out"]) == before


def test_a_dead_kernel_gets_a_short_message(tmp_path, capfd):
    cells = [nbformat.v4.new_code_cell(code) for code in ('out = ""', "import os; os._exit(9)")]
    cells[0].metadata["tags"] = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    assert run(tmp_path / "mine.ipynb", out=tmp_path / "out") == 1
    error = capfd.readouterr().err
    assert "memory" in error
    assert "Traceback" not in error


def test_a_saved_notebook_shows_a_static_explorer(job):
    cells = nbformat.read(job["out"] / "notebooks" / "explore.ipynb", 4).cells
    shown = next(cell for cell in cells if cell.id == "explore").outputs[-1].data
    assert "rl-reward" in shown["text/html"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 3}, "Unknown parameter 'epochs'"),
        ({"gamma": 2}, "gamma must be"),
        ({"probes": "no_such_module:probe"}, "Cannot find the function"),
        ({"data": "absent.jsonl"}, "absent.jsonl does not exist"),
        ({"seed": 1}, "seed: 0 there, 1 now"),
    ],
    ids=str,
)
def test_bad_input_gives_a_message_and_leaves_earlier_results_untouched(job, capfd, change, message):
    before = contents(job["out"])
    assert run(**job | change) == 2
    error = capfd.readouterr().err
    assert message in error
    assert "Traceback" not in error
    assert contents(job["out"]) == before


def test_the_agents_notebook_goes_from_a_chat_log_to_advantages(tmp_path, capfd):
    logs = write_lines(tmp_path / "logs.jsonl", tool_use_logs(tasks=8))
    assert run("agents", data=logs, out=tmp_path / "run", folds=2) == 0
    assert "too little to tell" in capfd.readouterr().out
    table = pd.read_parquet(tmp_path / "run" / "exports" / "advantages.parquet")
    starts = table[table["turn"] == 0].groupby("dialogue_id")["advantage"]
    assert starts.size().tolist() == [6] * 8
    np.testing.assert_allclose(starts.sum(), 0, atol=1e-9)


def test_a_sweep_reports_a_failed_run_pairs_the_others_and_resumes(small, tmp_path, capfd):
    grid, options = {"label": ["success", "bleu", "absent"]}, {"encoder": "scratch", "max_epochs": 1}
    assert run("sweep", **small, out=tmp_path, grid=grid, options=options, seeds=[0]) == 0
    assert_each_plot_shows(tmp_path / "notebooks" / "sweep.ipynb")
    assert "Failed: label=absent, seed 0: The label needs a metric" in capfd.readouterr().out
    table = pd.read_csv(tmp_path / "figures" / "sweep.csv")
    base, other = (figure(table, setting=f"label={name}", metric="match") for name in ("success", "bleu"))
    assert base[["difference", "difference_low", "difference_high"]].tolist() == [0, 0, 0]
    assert other["difference"] == pytest.approx(other["value"] - base["value"], abs=2e-4)

    before = contents(tmp_path / "trials")
    paths = {name: str(path) for name, path in small.items()}
    trials = sweeps.run_sweep({"label": ["bleu"]}, tmp_path, seeds=[0], options=options, **paths)
    assert contents(tmp_path / "trials") == before
    assert (
        table.dropna(subset="test")["setting"].unique().tolist()
        == table[table["chosen"]]["setting"].unique().tolist()
    )
    own = rl.compare(rl.Scores.load(trials[0].folder / "validation"), held_out=False)
    expected = figure(own, metric="match", statistic="pairwise_accuracy", scorer="model")
    assert other["value"] == pytest.approx(expected["value"], abs=1e-4)


def test_a_notebook_that_exits_early_is_a_failure(tmp_path, capfd):
    cells = [nbformat.v4.new_code_cell(code) for code in ('out = ""', "raise SystemExit", "print(1)")]
    cells[0].metadata["tags"] = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    assert run(tmp_path / "mine.ipynb", out=tmp_path / "out") == 1
    assert "stopped before its last cell" in capfd.readouterr().err


def test_init_copies_the_notebooks_and_spares_edited_ones(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in NOTEBOOKS.glob("*.ipynb")}
    (tmp_path / "train.ipynb").write_text("edited")
    assert main(["init", str(tmp_path)]) == 2
    assert (tmp_path / "train.ipynb").read_text() == "edited"


def test_a_run_keeps_a_notebook_of_the_users_own(small, tmp_path):
    mine = tmp_path / "notebooks" / "train.ipynb"
    mine.parent.mkdir()
    mine.write_text("my own edits")
    assert run("train", **small, out=tmp_path, kind="trace") == 0
    assert mine.read_text() == "my own edits"


def test_after_one_of_our_plots_the_users_own_still_show(tmp_path):
    sources = (
        'out = ""',
        "import rewardlab as rl\nrl.plots.by_position(rl.score(lambda _: 1, rl.demo_corpus(dialogues=3)));",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
    )
    cells = list(map(nbformat.v4.new_code_cell, sources))
    cells[0].metadata["tags"] = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    assert run(tmp_path / "mine.ipynb", out=tmp_path / "out") == 0
    for cell in nbformat.read(tmp_path / "out" / "notebooks" / "mine.ipynb", 4).cells[1:]:
        assert any("image/png" in output.get("data", ()) for output in cell.outputs)


def test_no_saved_notebook_holds_a_credential(tmp_path):
    key = "Zq81INVENTED07"
    steps = [("login", {"api_key": key}, f"hello {key}")]
    records = [
        logged(n, steps * (1 + ok), ok, request=f"Use {key} for {n}", reply=key, note=key)
        for n in range(12)
        for ok in (0, 1)
    ]
    assert run(data=write_lines(tmp_path / "logs.jsonl", records), out=tmp_path / "run") == 0
    saved = list((tmp_path / "run" / "notebooks").iterdir())
    assert len(saved) == len(MAIN_JOB)
    assert [path.name for path in saved if key.lower() in path.read_text(encoding="utf-8").lower()] == []


def test_a_refused_rerun_of_the_agents_notebook_changes_nothing(tmp_path):
    records = [refund(n, ok, success=None, trial=int(ok)) for n in range(8) for ok in (False, True)]
    given = {"data": write_lines(tmp_path / "logs.jsonl", records), "out": tmp_path / "run", "folds": 2}

    def graded(name, passes):
        rows = [{"task_id": f"t{n}", "trial": k, "success": passes(k)} for n in range(8) for k in (0, 1)]
        return run("agents", outcomes=write_lines(tmp_path / f"{name}.jsonl", rows), **given)

    assert graded("first", lambda trial: trial) == 0
    before = contents(tmp_path / "run")
    assert graded("stricter", lambda trial: 1 - trial) == graded("all failed", lambda trial: 0) == 2
    assert contents(tmp_path / "run") == before


def test_a_misspelt_parameter_fails_under_plain_papermill(tmp_path):
    command = [
        sys.executable,
        "-m",
        "papermill",
        NOTEBOOKS / "train.ipynb",
        "done.ipynb",
        "-p",
        "dataset",
        "a",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "Unknown parameter 'dataset'. Did you mean 'data'?" in done.stderr
    assert not (tmp_path / "runs").exists()


def test_a_sweep_without_a_grid_compares_the_papers_losses_and_labels_in_one_kernel(small, tmp_path):
    assert run("sweep", data=small["data"], out=tmp_path, seeds=[0]) == 0
    table = pd.read_csv(tmp_path / "figures" / "sweep.csv")
    assert set(table["metric"]) == {"success", "match", "bleu"}
    assert table["setting"].nunique() == 6
    assert (
        figure(table, setting="loss=listnet, label=success + match + 0.02 × bleu", metric="success").value
        > 0.8
    )
    assert not (tmp_path / "trials").exists()
