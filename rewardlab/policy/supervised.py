"""A policy by likelihood alone, and the rollouts of its epochs on dialogues that it never saw."""

import json
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.data import Corpus, Rollout
from rewardlab.data.formats.native import save_corpus
from rewardlab.data.tasks import copies_of, hashed_fraction
from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import PathLike, read_json
from rewardlab.files.writing import as_path, write, write_json
from rewardlab.policy.decoding import Policy, Sampling, reply_to
from rewardlab.policy.likelihood import measure_fit, start_plan
from rewardlab.policy.settings import Settings
from rewardlab.policy.storage import POLICIES
from rewardlab.policy.tasks import Task, answered, measures
from rewardlab.runs.loop import Measures, Plan, train

_METRICS = ("soft", "hard")


def supervised_request(task: Task, settings: Settings) -> dict[str, Any]:
    return settings.of_start | {"task": task.fingerprint}


def responses(policy: Policy, task: Task, recorded: Sequence[Rollout], settings: Settings) -> list[str]:
    contexts = task.contexts(recorded, settings.history)
    return reply_to(policy, contexts, Sampling(max_tokens=settings.max_tokens))


def validation(policy: Policy, task: Task, settings: Settings) -> Callable[[int], Measures]:
    examples = task.examples(task.valid, settings.history)

    def measure(step: int) -> Measures:
        said = reply_to(policy, examples.contexts, Sampling(max_tokens=settings.max_tokens))
        figures = measures(answered(task.valid, said, "valid"), task.valid, task.judge)
        return measure_fit(policy, examples) | figures

    return measure


def supervised_plan(task: Task, settings: Settings) -> Plan[Policy]:
    examples, valid = (task.examples(part, settings.history) for part in (task.train, task.valid))
    plan = start_plan(examples, valid, settings)
    return replace(plan, measure=validation(plan.policy, task, settings))


def folds_of(recorded: Sequence[Rollout], folds: int) -> list[list[Rollout]]:
    """A true partition of the tasks, in folds whose numbers of tasks differ by at most 1."""
    tasks = copies_of(recorded)
    order = sorted(set(tasks.values()), key=lambda task: hashed_fraction(f"fold:{task}", 0))
    if len(order) < folds:
        raise InputError(f"{folds} folds need as many training dialogues, not {len(order)}. Lower folds.")
    place = {task: index for index, task in enumerate(order)}
    ordered = sorted(recorded, key=lambda rollout: place[tasks[rollout.dialogue_id]])
    return [[r for r in ordered if place[tasks[r.dialogue_id]] % folds == fold] for fold in range(folds)]


def k_fold_rollouts(task: Task, settings: Settings, *, out: PathLike, caspi_reports: str = "") -> Corpus:
    """Each training dialogue as answered after every epoch by a policy trained on the other folds.

    Early epochs give the bad rollouts, and late ones the good. The recorded rollout joins them as
    the reference. The corpus is also saved, as `rollouts.jsonl` in `out`, and with `caspi_reports`
    "soft" or "hard" as CASPI's `reward_report` files.
    """
    if caspi_reports:
        report_metrics(caspi_reports, task.judge(task.train[0]))
    folds = folds_of(task.train, settings.folds)
    rollouts = []
    settings = replace(settings, epochs=settings.fold_epochs or math.ceil(settings.epochs / 2))
    for fold, held in enumerate(folds):
        folder = Path(out, f"fold-{fold}")
        others = [rollout for part in folds if part is not held for rollout in part]
        plan = partial(_fold_plan, replace(task, train=others, valid=held), settings, folder)
        request = supervised_request(task, settings) | {"folds": settings.folds}
        train(plan, title=f"Fold {fold + 1} of {len(folds)}", settings=request, out=folder, store=POLICIES)
        rollouts += [replace(task.judged(recorded, recorded), is_reference=True) for recorded in held]
        for path in sorted(folder.glob("epoch-*.json")):
            rollouts += map(task.judged, answered(held, read_json(path), path.stem), held)
    corpus = Corpus.from_rollouts(rollouts)
    save_corpus(corpus, as_path(out) / "rollouts.jsonl")
    if caspi_reports:
        write_reports(corpus, folds, caspi_reports, out)
    return corpus


def _fold_plan(task: Task, settings: Settings, folder: Path) -> Plan[Policy]:
    plan = supervised_plan(task, settings)
    examples = task.examples(task.valid, settings.history)
    digits = math.ceil(math.log10(settings.epochs + 1))

    def measure(step: int) -> Measures:
        if step:
            said = responses(plan.policy, task, task.valid, settings)
            write_json(folder / f"epoch-{step // plan.every:0{digits}}.json", said)
        return measure_fit(plan.policy, examples)

    return replace(plan, measure=measure)


def report_metrics(metric: str, known: Collection[str]) -> list[str]:
    """Our names for the success and match of a "soft" or "hard" report."""
    if metric not in _METRICS:
        raise unknown("CASPI metric", metric, _METRICS)
    names = [f"soft_{name}" if metric == "soft" else name for name in ("success", "match")]
    if missing := [name for name in names if name not in known]:
        raise InputError(f"CASPI's {metric} reports need the metric {missing[0]}, which this task lacks.")
    return names


def write_reports(rollouts: Corpus, folds: list[list[Rollout]], metric: str, folder: PathLike) -> None:
    """A file for each fold, with a row for each dialogue and epoch. These policies have no acts to write."""
    names = report_metrics(metric, rollouts.metrics)
    for fold, held in enumerate(folds):
        rows = [
            (rollout.dialogue_id, *map(rollout.metrics.get, (*names, "bleu")), _cell(rollout, human))
            for human in held
            for rollout in rollouts[human.dialogue_id].rollouts
            if not rollout.is_reference
        ]
        table = pd.DataFrame(rows, columns=["dial_id", "success", "match", "bleu", "rollout"])
        write(Path(folder, f"reward_report_{len(folds)}_{metric}_{fold}_dp.csv"), table.to_csv)


def _cell(rollout: Rollout, human: Rollout) -> str:
    turns = {
        number: {"resp": theirs.response, "resp_gen": ours.response, "aspn": theirs.act, "aspn_gen": ""}
        for number, ours, theirs in zip(human.turn_numbers, rollout.turns, human.turns, strict=True)
    }
    # The published writer starts with an empty surplus turn.
    return json.dumps({max(turns) + 1: dict.fromkeys(turns[min(turns)], "")} | turns)
