"""The notebooks that train policies, at a small size, through the command."""

import json
import zipfile

import nbformat
import pandas as pd

import rewardlab as rl
from rewardlab.policy.methods import METHODS
from tests.cli.test_notebooks import run
from tests.data.formats.test_damaged_files import MULTIWOZ, encoded
from tests.helpers import figure
from tests.replies.toys import word_classifier
from tests.reward.neural.test_encoders import checkpoint


def shown(out, notebook, cell):
    cells = nbformat.read(out / "notebooks" / f"{notebook}.ipynb", 4).cells
    return next(one for one in cells if one.id == cell).outputs[-1].data["text/html"]


def test_the_policy_notebook_runs_every_method_on_a_users_corpus(demo, tmp_path, capfd):
    rl.save_corpus(demo, tmp_path / "demo.jsonl")
    small = {"width": 16, "max_tokens": 12, "tuning_epochs": 1, "episodes": 30, "fold_epochs": 2}
    given = {
        "data": tmp_path / "demo.jsonl",
        "outcome": "rewardlab.data.simulator.restaurants:judge",
        "out": tmp_path / "run",
    }
    reward = {"encoder": "scratch", "max_epochs": 1}
    assert (
        run("policy", **given, epochs=2, folds=2, options=small, reward_options=reward, caspi_reports="hard")
        == 0
    )
    out = given["out"]
    assert "latent-reward" in capfd.readouterr().out
    assert set(pd.read_csv(out / "figures" / "success_vs_bleu.csv")["method"]) == set(METHODS)
    assert all(json.loads((out / "policies" / method / "predictions.json").read_text()) for method in METHODS)
    assert len(list((out / "rollouts").glob("reward_report_2_hard_*_dp.csv"))) == 2
    assert "supervised" in shown(out, "policy", "explore")


def test_the_empathy_notebook(tmp_path):
    small = {"width": 16, "epochs": 1, "rounds": 1, "steps_per_round": 3, "completions": 2, "max_tokens": 8}
    classifier = word_classifier(tmp_path / "classifier")
    weights = {"look-ahead": 1, "agreement": 0.5}
    assert (
        run(
            "empathy",
            out=tmp_path / "run",
            classifier=classifier,
            reward_weights=weights,
            estimator="self-critical",
            options=small,
        )
        == 0
    )
    said = pd.read_csv(tmp_path / "run" / "exports" / "replies.csv")
    assert {"context", "reference", "likelihood", "look-ahead + 0.5 agreement, self-critical"} < set(said)
    assert "background:rgba" in shown(tmp_path / "run", "empathy", "tokens")


def test_the_simulator_notebook(tmp_path):
    small = {"dialogues": 20, "seeds": [0, 1], "reward_dialogues": 12, "options": {"test_dialogues": 20}}
    assert run("simulator", out=tmp_path, setting=1, reward_options={"max_epochs": 1}, **small) == 0
    table = pd.read_csv(tmp_path / "exports" / "results.csv")
    assert figure(table, method="hand-written", metric="success")["value"] == 100
    assert "of 40 runs passed, on 20 tasks" in shown(tmp_path, "simulator", "explore")


def test_the_closed_loop_notebook(tmp_path):
    assert run("closed_loop", out=tmp_path, horizons=[6], rollouts=192, seeds=[0]) == 0
    curves = pd.read_csv(tmp_path / "figures" / "progress-6.csv").groupby("method")["success"]
    assert len(curves) == 6
    assert curves.first().nunique() == 1  # all arms start from one policy
    assert (curves.last() > curves.first())[["outcome-only GRPO", "redistributed outcome"]].all()


def test_the_full_size_command_runs_with_a_tiny_bart(demo, tmp_path):
    dialogue = MULTIWOZ["test.json.zip"]["SNG1.json"]
    files = {name: content for name, content in MULTIWOZ.items() if name.startswith("db/")}
    for name, content in files.items():
        (tmp_path / "woz" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "woz" / name).write_bytes(encoded(name, content))
    for part, count in {"train": 12, "val": 3, "test": 3}.items():
        asked = ([{"text": f"A hotel for {part} {i}."}, dialogue["log"][1]] for i in range(count))
        dialogues = {f"{part}{i}.json": dialogue | {"log": log} for i, log in enumerate(asked)}
        with zipfile.ZipFile(tmp_path / "woz" / f"{part}.json.zip", "w") as archive:
            archive.writestr(f"{part}.json", json.dumps(dialogues))
    (tmp_path / "woz" / "predictions").mkdir()
    checkpoint(tmp_path / "bart", "bart", demo, pad_token="<pad>")
    small = {"history": 4, "max_tokens": 4, "tuning_epochs": 1}
    given = {"full": "true", "policy": tmp_path / "bart", "folds": 2, "epochs": 1, "methods": "weighted"}
    reward = {"encoder": "scratch", "max_epochs": 1, "label": "bleu"}
    assert (
        run(
            "policy",
            data=tmp_path / "woz",
            out=tmp_path / "run",
            options=small,
            reward_options=reward,
            **given,
        )
        == 0
    )
    assert len(rl.load_corpus(tmp_path / "run" / "rollouts" / "rollouts.jsonl")) == 12
