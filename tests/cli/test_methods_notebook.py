"""The notebooks in which a researcher changes the method and compares it."""

import json
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import papermill
import pytest
from papermill.cli import _resolve_type
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

import rewardlab as rl
from rewardlab import job
from rewardlab.runs.parameters import NOTEBOOKS
from tests.helpers import logged, rated_chats, refunds, write_lines

SECRET = "sk-" + "a1B2" * 8


def cell(notebook, name):
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_text(encoding="utf-8"))["cells"]
    return "".join(next(one for one in cells if one["id"] == name)["source"])


def in_process(notebook, until=None, **given):
    """The notebook's names once it has `until`, with values as plain papermill injects them."""
    names = {}
    for one in parameterize_notebook(load_notebook_node(str(NOTEBOOKS / f"{notebook}.ipynb")), given).cells:
        if one.cell_type == "code" and until not in names:
            exec(one.source, names)
    return names


@pytest.mark.parametrize(
    ("records", "name"),
    [(refunds(12), "ranking_loss"), (rated_chats(40), "outcome_loss")],
    ids=["logs", "chats"],
)
def test_every_edit_of_the_loss_trains_also_the_second(records, name, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", records)
    names = in_process("train", "is_replaced", data=str(data), out=str(tmp_path), folds=2)
    assert names["name"] == name
    rewards = []
    for number, factor in enumerate((1, -1, 2)):
        edit = f"unedited = {name}\ndef {name}(totals, *rest): return unedited({factor} * totals, *rest)"
        names["run"] = tmp_path / str(number)
        exec(f"{cell('train', 'loss')}\n{edit}\n{cell('train', 'training')}", names)
        table = names["model"].score(names["corpus"]).rollouts
        rewards.append(table["total_reward"].corr(table["label"]))
    assert [correlation > 0.5 for correlation in rewards] == [True, False, True]


def test_the_cells_losses_give_the_default_models_rewards():
    exec(cell("train", "loss"), names := {})
    graded = [chat | {"rating": chat["rating"] + n % 3} for n, chat in enumerate(rated_chats())]
    yes_or_no = [chat | {"rating": int(chat["rating"] > 4)} for chat in rated_chats()]
    for records, name in ((refunds(), "ranking_loss"), (graded, "outcome_loss"), (yes_or_no, "outcome_loss")):
        corpus = rl.load_corpus(records)
        default, own = (
            rl.train(corpus, loss=loss, quiet=True).score(corpus) for loss in ("auto", names[name])
        )
        np.testing.assert_allclose(own.turns["reward"], default.turns["reward"], atol=0.03)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("out", "1042", "1042"),
        ("fields", '{"dialogue_id": "task_id"}', {"dialogue_id": "task_id"}),
        ("unseen_sources", "v1", ["v1"]),
        ("score_all", "false", False),
        ("label", "{success: 2}", {"success": 2}),
    ],
)
def test_plain_papermills_values_are_read_as_the_command_reads_them(name, text, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert in_process("train", "run", **{name: _resolve_type(text)})[name] == value


@pytest.mark.parametrize(("name", "text"), [("out", "1.10"), ("seed", "first"), ("gamma", "2")])
def test_a_bad_value_from_plain_papermill_is_named(name, text):
    with pytest.raises(rl.InputError, match=name):
        in_process("export" if name == "gamma" else "train", "run", **{name: _resolve_type(text)})


def test_a_subset_keeps_each_task_in_its_part(demo):
    whole, part = (job.split(demo, "", 0, tasks=tasks)[:3] for tasks in (None, 16))
    assert sum(map(len, part)) == 16
    assert all(set(few.ids) <= set(every.ids) for few, every in zip(part, whole, strict=True))


def test_gigpo_by_hand():
    import collections

    names = {"np": np, "defaultdict": collections.defaultdict, "outcome": lambda one: one.metrics["success"]}
    exec(cell("methods", "gigpo").partition("\ngraded =")[0], names)
    corpus = rl.load_corpus([logged(0, [("get", {}, seen)], ok) for seen, ok in (("a", 1), ("b", 0))])
    # The first state is shared, with returns of 0.95 and 0. Each second one occurs once.
    gains = list(names["gigpo"](corpus.rollouts).values())
    assert np.array(gains) == pytest.approx(np.array([[1.475, 1], [-1.475, -1]]), abs=1e-3)


def answer(content, finish="stop"):
    return 200, {"choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": content}}]}


@pytest.fixture
def judge():
    """Its first three answers are a rate limit, a refusal, and a reply that was cut off."""
    asked = []
    faults = [(429, {}), (400, {"error": {"message": "Too long."}}), answer(None, "length")]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            status, body = (
                faults.pop(0) if faults else answer(json.dumps({"wrong": [2] * ("99999" in asked[-1])}))
            )
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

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
    papermill.execute_notebook(NOTEBOOKS / "methods.ipynb", tmp_path / "out.ipynb", parameters)
    first = len(asked)
    assert asked[0] == asked[1]
    assert "max_tokens" not in asked[0]
    saved = (tmp_path / "out.ipynb").read_text(encoding="utf-8")
    assert re.search(r"2 of \d+ rollouts were not judged. .*Too long", saved)
    assert "%|" not in saved
    papermill.execute_notebook(NOTEBOOKS / "methods.ipynb", tmp_path / "out.ipynb", parameters)
    [answers] = tmp_path.glob("judge-*.jsonl")
    assert (len(asked) - first, len(pd.read_json(answers, lines=True))) == (2, 3 * (first - 1))
    assert re.search(
        r"Judged on \d+ held-out tasks.* the best is", (tmp_path / "exports" / "methods.txt").read_text()
    )
    assert SECRET not in "".join(asked)
    assert len(rl.blame(rl.load_corpus(data), behaviours=answers)) == 40

    table = pd.read_csv(tmp_path / "figures" / "methods.csv").set_index(["metric", "method"])["value"]
    assert table["success"].isna().to_dict() == {
        name: name == "GiGPO"
        for name in (
            "rewardlab",
            "ListNet",
            "ListMLE",
            "the paper's network",
            "GiGPO",
            "implicit reward",
            "judge",
            "best baseline",
        )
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
