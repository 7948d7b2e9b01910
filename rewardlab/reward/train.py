"""`train`: from rollouts and options to a model, checking all that can be checked first."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike, digest
from rewardlab.data.formats.native import KEPT_OPTIONS
from rewardlab.data.grades import graders_of, without_grades
from rewardlab.data.labels import describe_label, label_of, passes, resolve_label, source_means, with_metric
from rewardlab.data.tasks import task_hashes
from rewardlab.errors import InputError, NothingToLearn, listing
from rewardlab.evaluation.calibration import beats_chance, fit_platt
from rewardlab.evaluation.trust import TRUST, can_be_judged, headline
from rewardlab.reward.kinds import Fitted, Fold, History
from rewardlab.reward.model import RewardModel, TrainingRecord, fields_in
from rewardlab.reward.options import Functions, choose_kind, configure, kind_named
from rewardlab.reward.splits import Split, default_folds, learnable, splits_of
from rewardlab.runs import processes
from rewardlab.runs.folder import Run, stored_settings

_NO_EFFECT = ("checkpointing",)  # on the result, so a run can be resumed with another value


def train(
    train: Corpus,
    valid: Corpus | None = None,
    *,
    test: Corpus | None = None,
    out: PathLike | None = None,
    kind: str = "auto",
    preset: str | None = None,
    device: str | None = None,
    if_neural: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> RewardModel:
    """Learn turn rewards from how the rollouts of each task rank.

    Parameters
    ----------
    train : The tasks to learn from.
    valid : The tasks that choose among the fits; by default a fifth of `train`. Given neither this nor
        `test`, the trace kind cross-fits in 3 folds, so that every task is scored by a fit without it.
    test : Tasks on which the verdict that is stored with the model is reached. With folds, all tasks are.
    out : A folder to store the run in. A second call reuses or resumes it.
    kind : "trace" for logs of tool calls, "neural" for dialogue, or "auto".
    preset : A published recipe for the neural kind.
    device : Where a network trains; by default the best at hand.
    if_neural : Keywords that apply only if that kind is chosen.
    quiet : Whether to print nothing: no label, kind, notes or progress.
    **options : `docs/reference.md` explains them. Of both kinds: label, folds, seed, turn_labels, features.
        Of the trace kind: regularization, probe_weight, min_tasks, without.
        Of the neural kind: encoder, input, action, head, zero_point, max_tokens, dropout, loss, transform,
        power, temperature, list_size, damage, idle_penalty, learning_rate, lists_per_step,
        accumulate, clip, max_epochs, validations_per_epoch, min_gain, schedule, decay, decay_after,
        min_learning_rate, patience, token_budget, checkpointing, precision.

    Returns
    -------
    The model.

    Examples
    --------
    >>> import rewardlab as rl
    >>> train, valid, test = rl.demo_corpus(dialogues=20).split(valid=0.2, test=0.2)
    >>> model = rl.train(train, valid, encoder="scratch", max_epochs=1)
    >>> model.kind, len(model.score(test).rewards) == len(test.rollouts)
    ('neural', True)
    """
    plan = plan_of(train, valid, test=test, out=out, kind=kind, preset=preset, if_neural=if_neural, **options)
    if not (quiet or processes.rank()):
        lines = [f"Label: {describe_label(plan.config.weights)}.", f"Kind: {plan.kind} ({plan.why})."]
        stream = sys.stdout if "JPY_SESSION_NAME" in os.environ else sys.stderr  # Jupyter shows stderr in red
        print(*lines, *(f"Note: {note}" for note in plan.pool.notes), sep="\n", file=stream, flush=True)
    if plan.run and plan.is_finished:
        loaded = RewardModel.load(plan.run.folder, features=plan.functions.get("features"), device=device)
        return replace(loaded, metric=plan.functions.get("label"))
    return _fitted(plan, device, quiet)


class Plan(NamedTuple):
    kind: str
    why: str
    config: Any
    functions: Functions
    pool: Corpus  # the training and validation tasks
    test: Corpus
    splits: Sequence[Split]
    run: Run | None
    is_finished: bool


def plan_of(
    train: Corpus,
    valid: Corpus | None = None,
    *,
    test: Corpus | None = None,
    out: PathLike | None = None,
    if_neural: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Plan:
    """All that `train` can check and settle without fitting or writing anything."""
    parts = {"train": train, "valid": valid or Corpus(()), "test": test or Corpus(())}
    _check_parts(parts)
    if not options.get("preset"):
        options.pop("preset", None)
    stored = None if out is None else processes.on_main(lambda: stored_settings(Path(out)))
    kind, why = choose_kind(train, options, stored)
    if kind == "neural":
        options = dict(if_neural or {}) | options
    config, functions = configure(kind, options)
    if "label" in functions:
        parts = {name: with_metric(part, config.label, functions["label"]) for name, part in parts.items()}
    pool = parts["train"]
    if len(parts["valid"]):
        pool = replace(pool, dialogues=pool.dialogues + parts["valid"].dialogues)
    config, splits = _plan(kind, config, pool, parts)

    run = None if out is None else Run.of(Path(out), _settings(kind, config, pool), parts)
    if processes.count() > 1 and not processes.all_agree((config, digest(list(map(repr, pool.rollouts))))):
        raise InputError("Under torchrun, every process must give rl.train the same data and options.")
    is_finished = bool(run and processes.on_main(run.is_finished))
    return Plan(kind, why, config, functions, pool, parts["test"], splits, run, is_finished)


def _plan(kind: str, config: Any, pool: Corpus, parts: Mapping[str, Corpus]) -> tuple[Any, list[Split]]:
    """The settings with all that depends on the data settled, and the tasks of each member."""
    weights = resolve_label(config.label, pool)
    within_tasks = kind_named(kind).compares_within_tasks(config, pool)
    _check_labels(pool, weights, within_tasks, config.turn_labels)
    folds = config.folds
    if not folds and kind == "trace" and not len(parts["valid"]) and not len(parts["test"]):
        folds = default_folds(pool, weights, within_tasks)
    splits = splits_of(pool, parts["valid"], folds, weights, within_tasks)
    return kind_named(kind).resolve(replace(config, label=weights), pool, splits[0].train), splits


def _settings(kind: str, config: Any, pool: Corpus) -> dict[str, Any]:
    """All that decides the result, but for the data."""
    effective = {name: value for name, value in asdict(config).items() if name not in _NO_EFFECT}
    stated = {name: pool.stated(name) for name in KEPT_OPTIONS}
    return {"kind": kind, "declared_writes": pool.origin.get("declared_writes") or None} | stated | effective


def _fitted(plan: Plan, device: str | None, quiet: bool) -> RewardModel:
    kind, _, config, functions, pool, test, splits, run, _ = plan
    graders = graders_of(pool, config.weights)
    seen = without_grades(pool, graders)
    history: dict[int, History] = {}
    with ExitStack() as held:
        # A kind starts the run only once it has checked its input, so that bad input leaves no folder behind.
        claim = cache(lambda: run and processes.on_main(lambda: held.enter_context(run.started())))

        def start(number: int) -> Path | None:
            claim()
            return run.checkpoint(number) if run else None

        def report(number: int, rows: History) -> None:
            history[number] = [{"fold": number, **row} for row in rows]
            if run and not processes.rank():
                run.write_history(row for of_fold in history.values() for row in of_fold)

        folds = []
        for number, split in enumerate(splits):
            title = f"Fold {number + 1} of {len(splits)}" if len(splits) > 1 else "Training"
            hooks = partial(start, number), partial(report, number)
            folds.append(
                Fold(
                    seen.select(split.train.ids),
                    seen.select(split.valid.ids),
                    number,
                    "" if quiet else title,
                    functions,
                    device,
                    *hooks,
                )
            )
        fits = []
        for number, fit in enumerate(kind_named(kind).fit(config, seen, folds)):
            fits.append(fit)
            report(number, fit.history)
        rows = [row for of_fold in history.values() for row in of_fold]
        record = replace(_record(pool, splits, fits, config.weights, rows), graders=graders)
        model = RewardModel(kind, config, [fit.member for fit in fits], record, functions.get("label"))
        model = _with_verdict(model, pool if len(splits) > 1 else test, quiet)
        if run:
            processes.on_main(lambda: model.save(run.folder / "model"))
    return model


def _with_verdict(model: RewardModel, held_out: Corpus, quiet: bool) -> RewardModel:
    """So that whoever scores logs without outcomes learns whether to believe the model."""
    if not len(held_out) or not can_be_judged(scores := model.score(held_out, quiet=quiet)):
        return model
    stated = headline(scores)
    return replace(
        model,
        record=replace(model.record, verdict={"trusted": stated.heading == TRUST, "headline": stated.text}),
    )


def _check_parts(parts: Mapping[str, Corpus]) -> None:
    for name, part in parts.items():
        if not isinstance(part, Corpus):
            raise InputError(
                f"{name} must be a Corpus, as rl.load_corpus returns, not {type(part).__name__}."
            )
    if not len(parts["train"]):
        raise InputError("There are no training tasks. Check the data and the split.")
    counts = Counter(name for part in parts.values() for name in part.ids)
    if shared := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"These tasks are in two of train, valid and test: {listing(shared)}. Use corpus.split()."
        )


def _check_labels(pool: Corpus, weights: Mapping[str, float], within_tasks: bool, turn_labels: bool) -> None:
    if len({label for r in pool.rollouts if not math.isnan(label := label_of(r, weights))}) < 2:
        raise NothingToLearn(
            f"Nothing to rank: every rollout has the same label ({listing(weights)}), or none. "
            "Choose another label."
        )
    if not learnable(pool, weights, within_tasks):
        why = (
            f"in every task the rollouts are tied on {listing(weights)}"
            if pool.has_repeats
            else "each task has one rollout"
        )
        raise NothingToLearn(
            f"Nothing to rank: {why}. Add rollouts that differ, or learn across tasks with loss='pointwise'."
        )
    if turn_labels and all(turn.label is None for rollout in pool.rollouts for turn in rollout.turns):
        raise InputError(
            "turn_labels=True, but no turn of these tasks has a label. Pass labels= to load_corpus."
        )


def _record(
    pool: Corpus,
    splits: Sequence[Split],
    fits: Sequence[Fitted],
    weights: Mapping[str, float],
    history: History,
) -> TrainingRecord:
    has_folds = len(splits) > 1
    roles: dict[str, str | int] = dict.fromkeys(splits[0].valid.ids, "valid")
    roles |= {name: fold for fold, split in enumerate(splits) for name in split.held_out.ids}
    notes = [note for fit in fits for note in fit.notes]
    if unlabelled := sum(math.isnan(label_of(rollout, weights)) for rollout in pool.rollouts):
        notes.append(f"{unlabelled:,} rollouts had no label, and were left out of training")

    passed = passes(pool, weights)
    held_out = [{key: score for key, score in fit.held_out.items() if key in passed} for fit in fits]
    scores = {key: score for of_fit in held_out for key, score in of_fit.items()}

    def groups_of(keys: Iterable[tuple[str, str]]) -> list[str]:
        return [pool.grouping.of[name] for name, _ in keys]

    return TrainingRecord(
        tasks={key: roles.get(name, "train") for key, name in task_hashes(pool.rollouts).items()},
        source_means=source_means(pool if has_folds else splits[0].train, weights),
        fold_source_means=[source_means(Fold(s.train, s.valid).both, weights) for s in splits]
        if has_folds
        else [],
        damage=list(fits[0].damage),
        fields=fields_in(pool.rollouts),
        tools=sorted({digest(call.name) for rollout in pool.rollouts for call in rollout.calls}),
        history=history,
        notes=notes,
        calibrations=[
            fit_platt(list(of_fit.values()), [passed[key] for key in of_fit], groups_of(of_fit))
            for of_fit in held_out
            if all(held_out)
        ],
        beats_chance=beats_chance(list(scores.values()), [passed[key] for key in scores], groups_of(scores)),
        pass_at=pool.stated("pass_at"),
    )
