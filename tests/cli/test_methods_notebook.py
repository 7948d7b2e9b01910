"""The notebooks in which a researcher changes the method and compares it."""

import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import papermill
import pytest

import rewardlab as rl
from rewardlab import job
from rewardlab.cli.execution import NOTEBOOKS
from tests.helpers import logged, write_lines

SECRET = "sk-" + "a1B2" * 8


def cell(notebook, name):
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_text(encoding="utf-8"))["cells"]
    return "".join(next(one for one in cells if one["id"] == name)["source"])


def test_the_loss_in_the_cell_is_the_default_until_it_is_edited():
    def loss_of(source):
        exec(source, names := {})
        return names["ranking_loss"]

    source = cell("train", "loss")
    assert job.if_edited(loss_of(source)) is None
    for edit in (("(-lead)", "(1 - lead)"), ("mask):", "mask, rewards):"), (".mean()", ".sum()")):
        assert job.if_edited(edited := loss_of(source.replace(*edit))) is edited


def test_a_subset_keeps_each_task_in_its_part(demo):
    whole, part = (job.split(demo, "", 0, tasks=tasks)[:3] for tasks in (None, 16))
    assert sum(map(len, part)) == 16
    assert all(set(few.ids) <= set(every.ids) for few, every in zip(part, whole, strict=True))


def test_gigpo_by_hand():
    import collections

    import numpy as np

    names = {"np": np, "defaultdict": collections.defaultdict, "outcome": lambda one: one.metrics["success"]}
    exec(cell("methods", "gigpo").partition("\ngraded =")[0], names)
    corpus = rl.load_corpus([logged(0, [("get", {}, seen)], ok) for seen, ok in (("a", 1), ("b", 0))])
    # The first state is shared, with returns of 0.95 and 0. Each second one occurs once.
    gains = list(names["gigpo"](corpus.rollouts).values())
    assert np.array(gains) == pytest.approx(np.array([[1.475, 1], [-1.475, -1]]), abs=1e-3)


@pytest.fixture
def judge():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            answer = "No idea." if len(asked) == 1 else json.dumps({"wrong": [2] * ("99999" in asked[-1])})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", asked
        server.shutdown()


@pytest.mark.slow
def test_the_methods_notebook_under_plain_papermill(judge, tmp_path):
    url, asked = judge
    records = [
        logged(
            task,
            [("get", {"api_key": SECRET}, "row"), ("refund", {"id": 1000 + task if ok else 99999}, "ok")],
            ok,
            step_labels={"3": 1 if ok else -1},
        )
        for task in range(40)
        for ok in (0, 1)
    ]
    data = write_lines(tmp_path / "logs.jsonl", records)
    small = {"epochs": 1, "options": {"if_neural": {"encoder": "scratch", "max_epochs": 1}}}
    parameters = {"data": str(data), "out": str(tmp_path), "judge_url": url, "judge_model": "m", **small}
    counts = []
    for _ in range(2):
        papermill.execute_notebook(NOTEBOOKS / "methods.ipynb", tmp_path / "out.ipynb", parameters)
        counts.append(len(asked))
    [answers] = tmp_path.glob("judge-*.jsonl")
    marks = pd.read_json(answers, lines=True)["judged wrong"]
    assert counts == [len(marks) / 3] * 2
    assert (marks == "").sum() == 3
    assert SECRET not in "".join(asked)
    assert len(rl.blame(rl.load_corpus(data), behaviours=answers)) == 40

    table = pd.read_csv(tmp_path / "figures" / "methods.csv").set_index(["metric", "method"])["value"]
    assert table["success"].isna().to_dict() == {
        name: name == "GiGPO"
        for name in ("rewardlab", "ListNet", "ListMLE", "GiGPO", "implicit reward", "judge", "best baseline")
    }
    assert table["wrong step found", "judge"] == 1
    if shutil.which("pdflatex"):
        body = r"\sbox0{\small\input{column}}\ifdim\wd0>3.25in\errmessage{too wide}\fi\usebox0"
        source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "figures" / "paper.tex").write_text(
            source.replace("\\input{column}", (tmp_path / "figures" / "column.tex").read_text())
        )
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path / "figures", check=True)


@pytest.mark.slow
def test_train_with_an_edited_loss_and_a_network_of_ones_own(tmp_path):
    source = (NOTEBOOKS / "train.ipynb").read_text(encoding="utf-8")
    (tmp_path / "mine.ipynb").write_text(source.replace("(-lead)", "(1 - lead)"), encoding="utf-8")
    parameters = {"out": str(tmp_path / "run"), "tasks": 16, "folds": 2, "max_epochs": 1, "own_network": True}
    papermill.execute_notebook(tmp_path / "mine.ipynb", tmp_path / "out.ipynb", parameters)
    assert rl.RewardModel.load(tmp_path / "run").config.loss.startswith("ranking_loss@")
    table = rl.compare_methods(
        {"mine": [tmp_path / "run"], "own": [tmp_path / "run" / "own-network"]}, resamples=20
    )
    assert table.query("method == 'own'")["value"].between(0, 1).all()
