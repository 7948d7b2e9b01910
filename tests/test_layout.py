"""The main job stays small."""

import subprocess
import sys
from pathlib import Path

import rewardlab as rl


def test_the_main_job_loads_nothing_of_the_other_parts(tmp_path):
    rl.save_corpus(rl.demo_corpus(dialogues=12), tmp_path / "demo.jsonl")
    ran = subprocess.run(
        [sys.executable, "-c", MAIN_JOB], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    files = list(map(Path, ran.stdout.splitlines()))
    assert {"agents", "policy", "replies", "managers"}.isdisjoint(
        part for file in files for part in file.parts[-4:]
    )
    assert sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files) <= 9_000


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
