"""The default recipe beside the presets, the baselines and its own ablations, on MultiWOZ's test dialogues.

    python -m benchmarks.recipes [NAME ...]

Runs go side by side, on a core each. Finished runs are kept in runs/benchmarks, so the command resumes.
"""

import multiprocessing
import os
import re
import sys
from typing import NamedTuple

import pandas as pd

import rewardlab as rl
from benchmarks.common import FIGURES, SPLIT, WORK, multiwoz
from rewardlab.plots import tables
from rewardlab.plots.figures import save_figures
from rewardlab.reward.neural.settings import DEFAULT_ENCODER


class Recipe(NamedTuple):
    options: dict
    seeds: int = 1
    on_eight: bool = False  # leave every third system out of training


# bart-base with 64 lists a step would take days here, so the presets get the default's encoder and budget.
SMALL = {"encoder": DEFAULT_ENCODER, "learning_rate": 5e-4, "accumulate": 1, "max_epochs": 3}
RECIPES = {
    "default": Recipe({}, seeds=2),
    "default, on 8 systems": Recipe({}, on_eight=True),
    "no damaged copies": Recipe({"probe_weight": 0.0}),
    "network": Recipe({"kind": "neural"}),
    "rewardnet-2023": Recipe({"preset": "rewardnet-2023", **SMALL}),
    "rewardmle-2023": Recipe({"preset": "rewardmle-2023", **SMALL}),
}
SHOWN = {
    "default": "ours: linear, over a rule-written ledger",
    "rewardnet-2023": "RewardNet on text; 2-layer encoder, 17× the rate",
    "rewardmle-2023": "RewardMLE on text; 2-layer encoder, 17× the rate",
}
PROBES = ["spam", "fluent spam", "repeat", "words deleted"]
RANKINGS = ["success", "match", "bleu", "equal length", "unseen systems", "credit"]


def folder(name, seed):
    return WORK / f"{re.sub(r'[^a-z0-9]+', '-', name)}-{seed}"


def measure(task):
    """Train one recipe with one seed, and keep its test scores and probes."""
    name, seed = task
    recipe, out = RECIPES[name], folder(name, seed)
    train, valid, test = multiwoz().split_by(SPLIT)
    if recipe.on_eight:
        unseen = sorted(set(train.sources) - {"human"})[2::3]
        train, valid = train.without_sources(unseen), valid.without_sources(unseen)
    model = rl.train(train, valid, test=test, out=out, seed=seed, **recipe.options)
    probed = rl.probe(model, test)
    probed.original.save(out / "scores")
    figures = rl.verdict(probed.original, exploits=rl.exploits(model, test)).figures
    also = {name: figures[name] for name in ("probability", "exploits")}
    probed.table.assign(**also).to_csv(out / "probes.csv", index=False)


def rankings(scores):
    """A row for the model and for each baseline, with a column for each measure."""
    compared, shortcuts = rl.compare(scores), rl.shortcuts(scores).query("metric == 'success'")
    names = {"similar_length": "equal length", "unseen_sources": "unseen systems"}
    rows = [
        compared.query("statistic == 'pairwise_accuracy'"),
        shortcuts.assign(metric=shortcuts["statistic"].map(names)),
        rl.credit(scores).assign(metric="credit"),
    ]
    return pd.concat(rows).pivot_table("value", "scorer", "metric", sort=False).reindex(columns=RANKINGS)


def report(tasks):
    scores = {task: rl.Scores.load(folder(*task)) for task in tasks}
    probes = {task: pd.read_csv(folder(*task) / "probes.csv") for task in tasks}
    ranked = {task: rankings(one) for task, one in scores.items()}
    runs = pd.DataFrame(
        {"recipe": name, "seed": seed, **ranked[name, seed].loc["model"]}
        | dict(zip(table["probe"], table["value"], strict=True))
        | {name: table[name][0] for name in ("probability", "exploits")}
        for (name, seed), table in probes.items()
    )
    means = runs.groupby("recipe", sort=False).mean()
    baselines = ranked["default, on 8 systems", 0][["unseen systems"]].combine_first(ranked["default", 0])
    baselines = baselines.drop("model").rename(index="baseline: {}".format)
    table = pd.concat([means, baselines])[[*RANKINGS, "probability"]].rename_axis("recipe").reset_index()
    gaming = means[[*PROBES, "exploits"]].astype({"exploits": int}).reset_index()

    default, *presets = (scores[name, 0].renamed(title) for name, title in SHOWN.items())
    seeds = [scores["default", seed].renamed(f"seed {seed}") for seed in range(2)]
    found = {
        "table-recipes": table,
        "table-gaming": gaming,
        "weights": tables.strongest(rl.RewardModel.load(folder("default", 0)).weights),
        "table-doubt": rl.agreement(*seeds),
        "agreement": tables.accuracy(rl.compare(default, *presets)),
        "credit": rl.credit(default, *presets),
        "probes": pd.concat(
            probes[name, 0].drop(columns=["probability", "exploits"]).assign(scorer=title)
            for name, title in SHOWN.items()
        ),
        "system_ranking": tables.system_means(default),
        "by_position": tables.by_position(default),
        "by_kind": tables.by_kind(default),
        "learning_curve": rl.RewardModel.load(folder("network", 0)).history,
    } | {f"total_vs_metric-{name}": tables.totals_by_metric(default, name) for name in RANKINGS[:3]}
    save_figures(found, FIGURES / "multiwoz")
    print(table.round(3).to_string(index=False, na_rep=""))
    spread, doubt = default.turns["reward"].std(), rl.doubt(*seeds)["doubt"].mean()
    print(f"Turn rewards have a standard deviation of {spread:.2f}; a turn's across seeds is {doubt:.2f}.")


if __name__ == "__main__":
    tasks = [(name, seed) for name in sys.argv[1:] or RECIPES for seed in range(RECIPES[name].seeds)]
    multiwoz()  # evaluated once, before the workers ask for it
    # A core for each worker, and glibc keeps freed memory, which spares page faults.
    os.environ.update(
        OMP_NUM_THREADS="1", MALLOC_TRIM_THRESHOLD_="2000000000", MALLOC_MMAP_THRESHOLD_="1000000000"
    )
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(measure, [task for task in tasks if not (folder(*task) / "probes.csv").exists()], 1)
    if not sys.argv[1:]:
        report(tasks)
