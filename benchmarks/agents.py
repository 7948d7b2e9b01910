"""Rewards on real agent logs: python -m benchmarks.agents [PART ...]

The parts are the functions in PARTS, and each writes its own tables and figures. Runs are kept, so it
resumes.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pandas as pd

import rewardlab as rl
from benchmarks.common import DATA, FIGURES, WORK, save_tables
from rewardlab.evaluation.methods import curves_table
from rewardlab.plots.figures import save_figures

SETS = ("workbench", "sql", "mint")
IN_FOLDS = {
    name: DATA / "agents" / f"{name}.jsonl.gz"
    for name in (
        *SETS,
        "algotune",
        "tau2-airline",
        "tau-retail",
        "swe-verified-mini",
        "swe-verified-sweagent",
    )
} | {"tau-bench": DATA / "tau-bench" / "gpt-4o-airline.json"}
INGREDIENTS = ("results", "arguments", "request", "order", "words", "signs")
MEASURES = {"pairwise_accuracy": "ranking", "pooled_auc": "ranking", "balanced_accuracy": "balanced"}
STEP_MEASURES = {"wrong_step": "wrong step", "among_writes": "among writes"}


@cache
def parts(name):
    return rl.load_corpus(IN_FOLDS[name]).split_by(DATA / "agents" / f"{name}.split.json")


def trained(name, variant="default", train=None, valid=None, **options):
    own = (train, valid) if train else parts(name)[:2]
    return rl.train(*own, out=WORK / "agents" / f"{name}-{variant}", quiet=True, **options)


def measured(scores):
    """A row for the model and for each baseline, with a column for each measure."""
    ranking, credit = rl.compare(scores), rl.credit(scores)
    ranking = ranking[ranking["metric"] == next(iter(scores.label))]
    table = pd.concat(
        [
            ranking.assign(measure=ranking["statistic"].map(MEASURES)),
            credit.assign(measure=credit["metric"].map(STEP_MEASURES)),
        ]
    )
    return table.pivot_table("value", "scorer", "measure", sort=False)


def summary(name, scores):
    """The reward and the probability, each beside its best baseline."""
    table, verdict = measured(scores), rl.verdict(scores)
    baselines = table.drop(index="model")
    print(name, verdict, sep="\n", flush=True)
    row = {
        "data": name,
        "tasks": len(scores.corpus),
        "ranking: reward": table.loc["model", "ranking"],
        "ranking: probability": verdict.figures["probability"],
        "ranking: baseline": baselines["ranking"].max(),
        "which baseline": baselines["ranking"].idxmax(),
        "calibration gap": verdict.figures["calibration_gap"],
        "reward is trusted": "yes" if verdict.figures["trusted"] else "no",
    }
    return row


def step_rows(scores):
    """Credit on the one set with step labels, beside the best rule for each question."""
    table = measured(scores)
    rules = table.drop(index="model")
    rows = [
        {
            "question": name,
            "reward": table.loc["model", name],
            "best rule": rules[name].max(),
            "which rule": rules[name].idxmax(),
        }
        for name in STEP_MEASURES.values()
    ]
    above = []
    for rollout, rewards in scores.items():
        needed, neutral = (
            [r for r, turn in zip(rewards, rollout.turns, strict=True) if turn.label == label]
            for label in (1, 0)
        )
        if rollout.metrics["success"] and needed and neutral:
            above.append(np.mean(np.greater.outer(needed, neutral)))
    return [
        *rows,
        {
            "question": "needed above neutral",
            "reward": np.mean(above),
            "best rule": 1.0,
            "which rule": "writes earn",
        },
    ]


def probed(model, corpus):
    return rl.probe(model, corpus).table.dropna(subset="value").set_index("probe")["value"].to_dict()


def test_tasks():
    rows, probes, picks = [], [], []
    for name in SETS:
        train, valid, test = parts(name)
        start = time.process_time()
        model = rl.train(train, valid, quiet=True)
        seconds = round(time.process_time() - start)
        scores = model.score(test)
        rows.append(summary(name, scores) | {"training, s": seconds})
        probes.append({"data": name, **probed(model, test)})
        picks.append({"data": name, **rl.pick(scores).attrs["pass rate"]})
    save_tables("agents", test_tasks=rows, probes=probes, test_picks=picks)


def folds():
    """All tasks of every set, in 3 folds that keep each wording whole."""
    rows = []
    for name, path in IN_FOLDS.items():
        corpus = rl.load_corpus(path)
        model = trained(name, "folds", corpus, folds=3)
        scores = model.score(corpus)
        rows.append(summary(name, scores))
        if name == "workbench":
            save_tables("agents", steps=step_rows(scores))
            print(probed(model, corpus))
    save_tables("agents", folds=rows)


def exploits():
    """What the search confirms on the test tasks, and its time in passes over the corpus."""
    rows = []
    for name in SETS:
        model, test = trained(name), parts(name)[2]
        times = [time.process_time()]
        model.score(test)
        times.append(time.process_time())
        found = rl.exploits(model, test)
        cost = (time.process_time() - times[1]) / (times[1] - times[0])
        rows += [
            {"data": name, "edit": row.edit, "share": row.value, "time / scoring": cost}
            for row in found.itertuples()
        ]
        rows += [{"data": name, "edit": "none", "time / scoring": cost}] * found.empty
    save_tables("agents", exploits=rows)


def ingredients():
    variants = {"nothing": {}} | {name: {"without": [name]} for name in INGREDIENTS}
    rows = []
    for name in SETS:
        for without, options in (variants | {"damaged copies": {"probe_weight": 0}}).items():
            model, test = (
                trained(name, f"without {without}" if options else "default", **options),
                parts(name)[2],
            )
            figures, probes = measured(model.score(test)).loc["model"], probed(model, test)
            stop = probes.pop("early stop")
            rows.append(
                {
                    "data": name,
                    "without": without,
                    **figures,
                    "early stop": stop,
                    "worst other probe": max(probes.values()),
                }
            )
    save_tables("agents", ingredients=rows)


def amounts():
    """Fewer tasks, one attempt at each, sources left out of training, and step labels."""
    sizes, rows = {}, []
    for name in SETS:
        train, valid, test = parts(name)
        for seed in range(3):
            ids = Random(seed).sample(train.ids, len(train))
            counts = [n for n in (25, 50, 100, 200) if n < len(ids)]
            models = (trained(name, f"{n} tasks {seed}", train.select(ids[:n])) for n in counts)
            accuracy = [measured(model.score(test)).loc["model", "ranking"] for model in models]
            sizes.setdefault(name, []).append(pd.DataFrame({"training tasks": counts, "accuracy": accuracy}))

        rng = Random(0)
        kept = {rng.choice(task.rollouts).key for part in (train, valid) for task in part}
        model = trained(
            name, "one attempt", *(part.filter(lambda r, kept=kept: r.key in kept) for part in (train, valid))
        )
        rows.append(
            {"data": name, "trained on": "one attempt a task", **measured(model.score(test)).loc["model"]}
        )
        unseen = sorted(train.sources)[1::2]
        model = trained(name, "unseen", train.without_sources(unseen), valid.without_sources(unseen))
        strangers = test.filter(lambda r, unseen=unseen: r.source in unseen)
        rows.append(
            {
                "data": name,
                "trained on": "the other half of the sources",
                **measured(model.score(strangers)).loc["model"],
            }
        )

    train, valid, test = parts("workbench")
    labelled = [r.key for r in train.rollouts if len({turn.label for turn in r.turns} - {None}) > 1]
    for count in (0, 20, 50, 200):
        keys = set(Random(0).sample(labelled, count))

        def hidden(r, keys=keys):
            return r if r.key in keys else replace(r, turns=tuple(replace(t, label=None) for t in r.turns))

        own = (rl.Corpus.from_rollouts(map(hidden, part.rollouts)) for part in (train, valid))
        scores = trained("workbench", f"{count} labelled", *own, turn_labels=bool(count)).score(test)
        better = rl.credit(scores).query("scorer == 'model' and metric == 'turn_label'")["value"].iloc[0]
        rows.append(
            {
                "data": "workbench",
                "trained on": f"{count} labelled rollouts",
                **measured(scores).loc["model"],
                "labelled turns": better,
            }
        )
    save_tables("agents", amounts=rows)
    save_figures({"data_size": curves_table(sizes, "training tasks", "accuracy")}, FIGURES / "agents")


def baselines():
    """The advantages' mean square, which drives the gradient's variance, with and without the model."""
    rows = []
    for name in SETS:
        scores = trained(name).score(parts(name)[2])
        outcome = rl.score(lambda rollout: rollout.metrics["success"], scores.corpus)
        alone, moved = ((rl.advantages(one)["advantage"] ** 2).mean() for one in (outcome, scores))
        rows.append({"data": name, "outcome alone": alone, "redistributed": moved, "ratio": moved / alone})
    save_tables("agents", advantages=rows)


PARTS = {part.__name__: part for part in (test_tasks, folds, exploits, baselines, ingredients, amounts)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
