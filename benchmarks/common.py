import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import rewardlab as rl
from benchmarks.tables import update_docs
from rewardlab.plots.figures import save_figures
from rewardlab.plots.markup import by_method
from tests.helpers import ROOT, SHARED

MULTIWOZ = Path(os.environ.get("MULTIWOZ", SHARED / "multiwoz"))
SPLIT = MULTIWOZ / "expected" / "split.json"
WORK = ROOT / "runs" / "benchmarks"
DATA = SHARED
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
    from rewardlab.reward.model import TrainingRecord
    from rewardlab.reward.neural.kind import prepare, resolve
    from rewardlab.reward.neural.settings import make_config

    config = resolve(make_config(preset, **options | {"label": {"success": 1}}), corpus, corpus)
    member, _ = prepare(config, corpus, {})
    member.network.eval()
    return rl.RewardModel("neural", config, [member], TrainingRecord({}, {}))


def wide(table, gain_in=None):
    """A row for each method and a column for each measure, and the paired gain in one of them."""
    shown = by_method(table)
    if gain_in:
        gains = by_method(table, "difference")[gain_in].rename(f"gain in {gain_in}").reset_index("against")
        shown = shown.join(gains.rename(columns={"against": "control"})).fillna("–")
    return shown.reset_index()


def save_tables(subject, **tables):
    for name, rows in tables.items():
        print(pd.DataFrame(rows).round(3).to_string(index=False), flush=True)
        save_figures({f"table-{name}": pd.DataFrame(rows)}, FIGURES / subject)
    update_docs()


def pairwise_accuracy(rollouts, column):
    """How often a pass stands above a failure of its task; with one attempt at each, of any task."""
    has_repeats = rollouts["dialogue_id"].duplicated().any()
    won = pairs = 0
    for _, rows in rollouts.groupby("dialogue_id") if has_repeats else [("", rollouts)]:
        gaps = np.subtract.outer(*(rows[column][rows["success"] == side].to_numpy() for side in (1, 0)))
        won += (gaps > 0).sum() + (gaps == 0).sum() / 2
        pairs += gaps.size
    return won / pairs
