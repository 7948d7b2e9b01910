"""Blame, causes and picking on real agent logs: python -m benchmarks.diagnosis [PART ...]

A tau run's faults are the differences between its expected calls and its calls that worked. They are worked
out here without the library's own comparison, and the expected calls are hidden from the method.
"""

import gzip
import json
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pandas as pd

import rewardlab as rl
from benchmarks.common import DATA, MULTIWOZ, multiwoz, pairwise_accuracy, save_tables
from rewardlab.data.multiwoz.evaluator import Database, task_metrics
from rewardlab.data.multiwoz.rollouts import read_part
from rewardlab.evaluation.baselines import strengths
from tests.helpers import logged

TAU = {
    "tau-bench": DATA / "tau-bench" / "gpt-4o-airline.json",
    "tau2-airline": DATA / "agents" / "tau2-airline.jsonl.gz",
    "tau-retail": DATA / "agents" / "tau-retail.jsonl.gz",
}
WRITING = ("book", "cancel", "update", "send", "modify", "return", "exchange")
load = cache(rl.load_corpus)


def without_expected(corpus):
    return rl.Corpus.from_rollouts(replace(rollout, expected=None) for rollout in corpus.rollouts)


def is_same(got, expected, in_item=False):
    if isinstance(got, dict) and isinstance(expected, dict):
        keys = got.keys() & expected.keys() if in_item else got.keys() | expected.keys()
        return all(is_same(got.get(key), expected.get(key), in_item) for key in keys)
    if isinstance(got, list) and isinstance(expected, list):
        return len(got) == len(expected) and all(
            is_same(a, b, True) for a, b in zip(got, expected, strict=True)
        )
    return got == expected or str(got).lower() == str(expected).lower()


def writes(rollout):
    calls = ((index, call) for index, turn in enumerate(rollout.turns) for call in turn.calls)
    return [(index, call) for index, call in calls if call.name.startswith(WRITING) and not call.failed]


def faults(rollout):
    """The turns of its wrong or extra writes, and the kind and tool of each fault."""
    missing = [call for call in rollout.expected if call.name.startswith(WRITING)]
    wrong = []
    for index, call in writes(rollout):
        twins = [
            other for other in missing if other.name == call.name and is_same(call.arguments, other.arguments)
        ]
        if twins:
            missing.remove(twins[0])
        else:
            wrong.append((index, call.name))
    made, due = Counter(name for _, name in wrong), Counter(call.name for call in missing)
    kinds = {("wrong argument", name) for name in made & due}
    kinds |= {("extra write", name) for name in made - due} | {("missing write", name) for name in due - made}
    return {index for index, _ in wrong}, kinds


def blamed(corpus):
    return {(row.dialogue_id, row.rollout_id): row for row in rl.blame(corpus).itertuples()}


def is_among(turn, turns):
    return pd.notna(turn) and turn in turns


def falsely_accused(corpus):
    """The share of passes that are accused of a write when one in each task is marked as failed."""
    accused = []
    for seed in range(5):
        rng, marked = Random(seed), set()
        for task in corpus:
            passes = [rollout.key for rollout in task.rollouts if max(rollout.metrics.values())]
            marked |= set(rng.sample(passes, 1) if len(passes) > 1 else ())
        rollouts = (
            replace(r, metrics=dict.fromkeys(r.metrics, 0.0)) if r.key in marked else r
            for r in corpus.rollouts
        )
        rows = blamed(rl.Corpus.from_rollouts(rollouts))
        accused += [rows[key].kind in ("wrong argument", "extra write", "missing write") for key in marked]
    return np.mean(accused)


def blame():
    table = []
    for name, path in TAU.items():
        corpus = load(path)
        hidden = without_expected(corpus)
        rows, steps, last, kinds = blamed(hidden), [], [], []
        for rollout in (rollout for rollout in corpus.rollouts if rollout.key in rows):
            row, (turns, true_kinds) = rows[rollout.key], faults(rollout)
            if turns:
                steps.append(is_among(row.turn, turns))
                last.append(writes(rollout)[-1][0] in turns)
            if true_kinds and any(other.key not in rows for other in corpus[rollout.dialogue_id].rollouts):
                kinds.append((row.kind, row.tool) in true_kinds)
        table.append(
            {
                "data": name,
                "failures with a wrong write": len(steps),
                "step": np.mean(steps),
                "the last write": np.mean(last),
                "kind and tool": np.mean(kinds),
                "a pass is accused": falsely_accused(hidden),
                "explained, given the expected calls": 1 - rl.causes(corpus)["share"].iloc[-1],
            }
        )
    corpus = load(DATA / "agents" / "workbench.jsonl.gz")
    rows, steps, last = blamed(corpus), [], []
    for rollout in corpus.rollouts:
        wrong = [index for index, turn in enumerate(rollout.turns) if (turn.label or 0) < 0]
        if wrong and len(rollout.calls) > 1:
            steps.append(is_among(rows[rollout.key].turn, wrong))
            last.append(max(index for index, turn in enumerate(rollout.turns) if turn.label) in wrong)
    measures = {
        "failures with a wrong write": len(steps),
        "step": np.mean(steps),
        "the last write": np.mean(last),
    }
    save_tables("agents", blame=[*table, {"data": "workbench", **measures}])


def mends(corpus):
    """Whether the evaluator's outcome improves once some passing rollout's turn takes this one's place."""
    humans, database = read_part(MULTIWOZ / "test.json.zip"), Database(MULTIWOZ / "db")

    def merit(rollout):
        metrics = task_metrics(rollout, humans[rollout.dialogue_id].booked, database)
        return metrics["soft_match"] + metrics["soft_success"]

    def is_wrong(rollout, index):
        passes = (other for other in corpus[rollout.dialogue_id].rollouts if other.metrics["success"])
        swapped = (
            (*rollout.turns[:index], other.turns[index], *rollout.turns[index + 1 :]) for other in passes
        )
        return any(merit(replace(rollout, turns=turns)) > merit(rollout) for turns in swapped)

    return is_wrong


def dialogues():
    """On the demo, the simulator says which turns were wrong. On MultiWOZ, the evaluator does."""
    demo, corpus = rl.demo_corpus(), multiwoz()
    solved = corpus.select(task.id for task in corpus if any(r.metrics["success"] for r in task.rollouts))
    judges = {
        "the demo": (demo, lambda r, index: r.turns[index].label == 0),
        "MultiWOZ": (solved, mends(solved)),
    }
    rows = []
    for name, (data, is_wrong) in judges.items():
        found, rng = blamed(data), Random(0)
        failures = [rollout for rollout in data.rollouts if rollout.key in found]
        marked = [(r, int(found[r.key].turn)) for r in failures if pd.notna(found[r.key].turn)]
        sample = rng.sample(marked, min(len(marked), 600))
        rows.append(
            {
                "data": name,
                "failures": len(failures),
                "explained": np.mean([row.kind != "unexplained" for row in found.values()]),
                "with a turn": len(marked) / len(failures),
                "that turn is wrong": np.mean([is_wrong(r, index) for r, index in sample]),
                "a random turn is": np.mean([is_wrong(r, rng.randrange(len(r.turns))) for r, _ in sample]),
                "the last turn is": np.mean([is_wrong(r, len(r.turns) - 1) for r, _ in sample]),
            }
        )
    save_tables("multiwoz", blame=rows)


def picking():
    """In three folds. "Wrong write" is how often one earns less than another step of its rollout."""
    table = []
    for name, path in TAU.items():
        corpus = load(path)
        scores = rl.train(corpus, folds=3, quiet=True).score(corpus)
        picks = rl.pick(scores)
        rows = scores.rollouts.merge(picks).assign(success=lambda rows: rows["label"])
        rows["source_mean"] = strengths(scores)
        labels = [
            {
                "dialogue_id": r.dialogue_id,
                "rollout_id": r.rollout_id,
                "turn": turn,
                "label": -(turn in wrong),
            }
            for r in corpus.rollouts
            if not max(r.metrics.values()) and (wrong := faults(r)[0])
            for turn in range(len(r.turns))
        ]
        unlabelled = (
            replace(r, turns=tuple(replace(t, label=None) for t in r.turns)) for r in corpus.rollouts
        )
        credit = rl.credit(scores.on(rl.Corpus.from_rollouts(unlabelled)), labels=labels)
        credit = credit[credit["metric"] == "wrong_step"].set_index("scorer")["value"]
        columns = {
            "pick": "score",
            "vote": "votes",
            "probability": "pass_probability",
            "source": "source_mean",
        }
        table.append(
            {"data": name}
            | {f"pairs: {title}": pairwise_accuracy(rows, column) for title, column in columns.items()}
            | picks.attrs["pass rate"]
            | {"wrong write: reward": credit["model"], "wrong write: last call": credit["last call"]}
        )
    save_tables("agents", picking=table)


def patches():
    """Three agents on SWE-bench Verified. To see if a pass is accused, it is marked as failed."""
    files = [DATA / "agents" / f"swe-verified-{name}.jsonl.gz" for name in ("mini", "sweagent", "codex")]
    corpus = rl.load_corpus(files)
    alone = [
        replace(r.unjudged(), metrics={"success": r.metrics["success"]}, turns=r.turns[:1])
        for r in corpus.rollouts
    ]
    solved = {r.dialogue_id for r in alone if r.metrics["success"]}
    rows = rl.blame(rl.Corpus.from_rollouts(alone))
    accused = []
    for source in corpus.sources:
        others = {r.dialogue_id for r in alone if r.metrics["success"] and r.source != source}
        marked = {
            r.key for r in alone if r.source == source and r.metrics["success"] and r.dialogue_id in others
        }
        changed = blamed(
            rl.Corpus.from_rollouts(
                replace(r, metrics={"success": 0}) if r.key in marked else r for r in alone
            )
        )
        accused += [changed[key].kind != "unexplained" for key in marked]
    row = {
        "failures": len(rows),
        "explained by patches alone, where the task has a pass": (
            rows[rows["dialogue_id"].isin(solved)]["kind"] != "unexplained"
        ).mean(),
        "a pass is accused": np.mean(accused),
        "explained, with all that the files hold": (rl.blame(corpus)["kind"] != "unexplained").mean(),
    }
    save_tables("agents", patches=[row])


def speed():
    """Loading, findings, blame and causes, against unzipping and parsing the same file."""
    path = DATA / "agents" / "swe-verified-mini.jsonl.gz"
    plain = []
    for _ in range(3):
        start = time.process_time()
        with gzip.open(path) as file:
            list(map(json.loads, file))
        plain.append(time.process_time() - start)
    start = time.process_time()
    corpus = rl.load_corpus(path)
    rl.findings(corpus)
    rl.blame(corpus)
    rl.causes(corpus)
    whole = time.process_time() - start
    save_tables(
        "agents", speed=[{"parsing, s": min(plain), "diagnosis, s": whole, "ratio": whole / min(plain)}]
    )


def growth():
    """CPU seconds for blame, picking and findings, at one and at ten times the writes or tools of a run."""
    rows = []
    for what in ("writes", "tools"):
        for size in (40, 400):
            rng = Random(0)
            names = [f"set_{rng.randrange(10**6) if what == 'tools' else 'cell'}" for _ in range(size)]
            runs = [
                logged(
                    task,
                    [
                        (name, {"row": row, "value": rng.randrange(10**6)}, "ok")
                        for row, name in enumerate(names)
                    ],
                    k % 2,
                )
                for task in range(8)
                for k in range(4)
            ]
            corpus = rl.load_corpus(runs)
            row = {"a run has": f"{size} {what}"}
            for function in (rl.findings, rl.blame, rl.pick):
                start = time.process_time()
                function(corpus)
                row[f"{function.__name__}, s"] = time.process_time() - start
            rows.append(row)
    save_tables("agents", growth=rows)


PARTS = {part.__name__: part for part in (blame, dialogues, patches, picking, speed, growth)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
