import os
from functools import cache
from pathlib import Path

import rewardlab as rl
from tests.helpers import ROOT, SHARED

MULTIWOZ = Path(os.environ.get("MULTIWOZ", SHARED / "multiwoz"))
SPLIT = MULTIWOZ / "expected" / "split.json"
WORK = ROOT / "runs" / "benchmarks"
FIGURES = ROOT / "figures"


@cache
def multiwoz():
    """The evaluated rollouts. A copy in the native format spares evaluating them for each run."""
    path = WORK / "multiwoz.jsonl"
    if not path.exists():
        rl.save_corpus(rl.multiwoz.load(MULTIWOZ), path)
    return rl.load_corpus(path)
