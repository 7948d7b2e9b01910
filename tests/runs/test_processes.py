"""Two CPU processes under torchrun run the script that one process runs alone."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import rewardlab as rl
from tests.helpers import ROOT

SCRIPT = """
import json, os, sys
from pathlib import Path
import torch
import rewardlab as rl
from rewardlab.runs import loop
from tests.helpers import rollout

rank, written, gradients, seen = os.environ.get("RANK", "0"), [], [], []
sys.addaudithook(lambda event, names: event == "os.rename" and written.append(str(names[1])))
take_step = loop.take_step
def recording(plan, *rest):
    is_taken = take_step(plan, *rest)
    weights = plan.optimizer.param_groups[0]["params"]
    gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
    return is_taken
loop.take_step = recording

# Lists of 2 to 5 rollouts, of 1 to 5 turns, and a last step with a single list.
demo = rl.demo_corpus(dialogues=12)
uneven = rl.Corpus.from_rollouts(one for i, d in enumerate(demo) for one in d.rollouts[: 2 + i % 4])
options = {"encoder": "scratch", "max_epochs": 1, "precision": "fp32", "label": "bleu"}
model = rl.train(uneven, out="run", checkpointing=True, **options)
assert rl.train(uneven, out="run", checkpointing=True, **options).id == model.id
first = gradients[0]

# A step with one distinct input leaves a process with nothing to encode.
same = rl.Corpus.from_rollouts(rollout(f"d{i // 2}", str(i), bleu=i % 2) for i in range(6))
rl.train(same, damage=0, **options)

model.members[0].network.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
said = [["hello " * (i % 7)] * (1 + i % 20) for i in range(1100)]
many = [rollout(str(i), responses=own, goal=demo.rollouts[0].goal) for i, own in enumerate(said)]
many = rl.Corpus.from_rollouts(one.with_turn(0, state={"restaurant": {}}) for one in many)
model.score(many).save("run/scores")
rl.export_returns(rl.Scores.load("run"), "returns.parquet")
own = model.score(many.select([rank]))
rl.export_returns(own, f"own{rank}.parquet")
if rank == "0":
    model.save("copy")
try:
    refusal = rl.train(same, seed=int(rank), **options) and ""
except rl.InputError as error:
    refusal = str(error)
torch.save(first, f"gradient{rank}.pt")
report = {"id": model.id, "written": written, "scored": sum(seen), "refusal": refusal}
Path(f"{rank}.json").write_text(json.dumps(report))
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    found = []
    for words in ([], [*launcher.split(), "--local-addr", "127.0.0.1"]):
        found.append(folder := tmp_path_factory.mktemp("processes"))
        (folder / "script.py").write_text(SCRIPT)
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        subprocess.run(
            [sys.executable, *words, "script.py"], cwd=folder, env=environment, check=True, timeout=300
        )
    return found


@pytest.fixture(scope="module")
def reports(folders):
    return [json.loads((folders[1] / f"{rank}.json").read_text()) for rank in range(2)]


def test_a_step_equals_the_single_processes(folders, reports):
    alone = torch.load(folders[0] / "gradient0.pt")
    assert alone.norm() > 0.01
    for rank in range(2):
        torch.testing.assert_close(torch.load(folders[1] / f"gradient{rank}.pt"), alone, atol=1e-5, rtol=1e-4)
    assert reports[0]["id"] == reports[1]["id"]


def test_scoring_is_shared_and_gives_the_same_rewards(folders, reports):
    scored = [report["scored"] for report in reports]
    assert sum(scored) == 1100 + 2
    assert min(scored) > 100
    alone, together = (rl.Scores.load(folder / "run").turns for folder in folders)
    np.testing.assert_allclose(together["reward"], alone["reward"], atol=1e-3)
    assert pd.read_parquet(folders[1] / "own1.parquet")["dialogue_id"].tolist() == ["1", "1"]


def test_the_first_process_alone_writes_the_run(reports):
    first, second = ([name for name in report["written"] if "own" not in name] for report in reports)
    assert any("model.json" in name for name in first)
    assert all("scores" in name or "returns" in name for name in second)


def test_processes_that_disagree_are_refused(reports):
    assert all("the same data and options" in report["refusal"] for report in reports)
