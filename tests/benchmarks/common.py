import os
import time
from functools import cache
from pathlib import Path

import rewardlab as rl
from rewardlab.plots.markup import by_method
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


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def untrained(corpus, preset=None, **options):
    """It scores as fast as a trained one."""
    from rewardlab.reward.kinds import Fold
    from rewardlab.reward.model import TrainingRecord
    from rewardlab.reward.neural.kind import prepare, resolve
    from rewardlab.reward.neural.settings import make_config

    config = resolve(make_config(preset, **options | {"label": {"success": 1}}), corpus, corpus)
    member, _ = prepare(config, Fold(corpus, rl.Corpus(())))
    member.network.eval()
    return rl.RewardModel("neural", config, [member], TrainingRecord({}, {}))


def wide(table, gain_in=None):
    """A row for each method and a column for each measure, and the paired gain in one of them."""
    shown = by_method(table)
    if gain_in:
        gains = by_method(table, "difference")[gain_in].rename(f"gain in {gain_in}").reset_index("against")
        shown = shown.join(gains.rename(columns={"against": "control"})).fillna("–")
    return shown.reset_index()
