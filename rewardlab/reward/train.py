"""`train`: from rollouts and options to a model, checking all that can be checked first."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from rewardlab.data import Corpus, Key, Weights, label_of, passes
from rewardlab.data.grades import Grader, graders_of, without_grades
from rewardlab.data.labels import describe_label, resolve_label, source_means, with_metric
from rewardlab.data.memory import without_collecting
from rewardlab.data.origin import LASTING
from rewardlab.errors import InputError, NothingToLearn, listing
from rewardlab.evaluation.calibration import beats_chance, fit_platt
from rewardlab.files.reading import PathLike, digest
from rewardlab.progress import is_in_notebook
from rewardlab.reward.kinds import Fitted, Functions, History, Job
from rewardlab.reward.model import RewardModel, TrainingRecord, fields_in
from rewardlab.reward.options import Options, choose_kind, configure, family_of
from rewardlab.reward.splits import Split, default_folds, learnable, splits_of
from rewardlab.runs import processes
from rewardlab.runs.functions import function_id, function_name

if TYPE_CHECKING:
    from rewardlab.runs.folder import Run

_NO_EFFECT = ("checkpointing",)  # on the result, so a run can be resumed with another value
_COMPARED = 500  # rollouts, on which a stored model and the same fit made again must agree
_ROUNDING = 0.02  # of the rewards' standard deviation, by which two machines' fits may differ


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
    **options: Unpack[Options],
) -> RewardModel:
    """Learn turn rewards from how the rollouts of each task rank.

    Args:
        train: The tasks to learn from.
        valid: The tasks that choose among the fits; by default a fifth of `train`. Given neither this nor
            `test`, a linear model cross-fits in 3 folds, so that every task is scored by a fit without it.
        test: Tasks on which the verdict that is stored with the model is reached. With folds, all tasks are.
        out: A folder to store the run in. A second call reuses or resumes it.
        kind: By default a linear model that suits the corpus: "ledger" for dialogues with structured goals,
            "trace" for logs of tool calls, or "chat" for any other conversations. "neural" is a network.
        preset: A published recipe for the neural kind.
        device: Where a network trains; by default the best at hand.
        if_neural: Keywords that apply only if that kind is chosen.
        quiet: Whether to print nothing: no label, kind, notes or progress.
        **options: `docs/reference.md` explains them. A keyword that only one kind has chooses that kind.

    Example:
        >>> train, valid, test = rl.demo_corpus(dialogues=20).split(valid=0.2, test=0.2)
        >>> model = rl.train(train, valid)
        >>> model.kind, len(model.score(test).rewards) == len(test.rollouts)
        ('ledger', True)
    """
    plan = plan_of(train, valid, test=test, out=out, kind=kind, preset=preset, if_neural=if_neural, **options)
    if not (quiet or processes.rank()):
        lines = [f"Label: {describe_label(plan.config.weights)}.", f"Kind: {plan.kind} ({plan.why})."]
        if plan.config.loss != "auto":
            own = plan.functions.get("loss")
            lines.append(f"Loss: {function_name(own) if own else plan.config.loss}.")
        stream = sys.stdout if is_in_notebook() else sys.stderr  # Jupyter shows stderr in red
        print(*lines, *(f"Note: {note}" for note in plan.pool.notes), sep="\n", file=stream, flush=True)
    if not (plan.run and plan.is_finished):
        return fitted(plan, device, quiet)
    loaded = RewardModel.load(plan.run.folder, features=plan.functions.get("features"), device=device)
    # No hash sees all that a function reads, and a linear fit is quick, so it is made again.
    if plan.kind != "neural" and plan.functions.keys() - {"label"}:
        _require_same_rewards(loaded, fitted(plan._replace(run=None), device, quiet), plan)
    return replace(loaded, metric=plan.functions.get("label"))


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
    given_pool: Corpus  # as the user gave it, before a function added its label. It keeps the features.


@without_collecting()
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
    stored = None
    if out is not None:
        from rewardlab.runs.folder import Run, stored_settings

        stored = processes.on_main(lambda: stored_settings(Path(out)))
    kind, why = choose_kind(train, options, stored)
    if kind == "neural":
        options = dict(if_neural or {}) | options
    config, functions = configure(kind, options)
    given_pool = _pool(train, parts["valid"])
    if "label" in functions:
        parts = {name: with_metric(part, config.label, functions["label"]) for name, part in parts.items()}
    pool = _pool(parts["train"], parts["valid"])
    config, splits = _plan(kind, config, pool, parts)

    run = None if out is None else Run.of(Path(out), _settings(kind, config, pool), parts)
    if processes.count() > 1 and not processes.all_agree((config, digest(list(map(repr, pool.rollouts))))):
        raise InputError("Under torchrun, every process must give rl.train the same data and options.")
    is_finished = bool(run and processes.on_main(run.is_finished))
    return Plan(kind, why, config, functions, pool, parts["test"], splits, run, is_finished, given_pool)


def _pool(train: Corpus, valid: Corpus) -> Corpus:
    """Both as one corpus. It is kept, with all that is worked out from it, for the next fit on them."""
    if not len(valid):
        return train
    # `valid` is kept too, so that no other corpus can take its id.
    both = replace(train, dialogues=train.dialogues + valid.dialogues)
    _, pool = train.once((_pool, id(valid)), lambda: (valid, both))
    return pool


def _plan(kind: str, config: Any, pool: Corpus, parts: Mapping[str, Corpus]) -> tuple[Any, list[Split]]:
    """The settings with all that depends on the data settled, and the tasks of each member."""
    weights = resolve_label(config.label, pool)
    within_tasks = config.compares_within_tasks(pool)
    _check_labels(pool, weights, within_tasks, config)
    folds = config.folds
    if not folds and kind != "neural" and not len(parts["valid"]) and not len(parts["test"]):
        folds = default_folds(pool, weights, within_tasks)
    splits = splits_of(pool, parts["valid"], folds, weights, within_tasks)
    return family_of(kind).resolve(replace(config, label=weights), pool, splits[0].train), splits


def _settings(kind: str, config: Any, pool: Corpus) -> dict[str, Any]:
    """All that decides the result, but for the data."""
    effective = {name: value for name, value in asdict(config).items() if name not in _NO_EFFECT}
    stated = {name: getattr(pool.given, name) for name in LASTING}
    return {"kind": kind, "declared_writes": pool.origin.declared_writes or None} | stated | effective


def _require_same_rewards(stored: RewardModel, again: RewardModel, plan: Plan) -> None:
    sample = plan.pool.rollouts[:: len(plan.pool.rollouts) // _COMPARED + 1]
    before, now = (np.concatenate(model.rewards(sample)) for model in (stored, again))
    if plan.run and not np.allclose(before, now, rtol=0, atol=_ROUNDING * before.std()):
        raise InputError(
            f"{plan.run.folder} holds a model with other rewards than your function now gives, so something "
            "that it reads has changed. Choose another out, or delete that folder."
        )


def fitted(plan: Plan, device: str | None, quiet: bool, is_reward_only: bool = False) -> RewardModel:
    """`is_reward_only` leaves out the probability of passing and the verdict, for speed."""
    run, pool, weights = plan.run, plan.pool, plan.config.weights
    graders = graders_of(pool, weights)
    seen = without_grades(pool, graders)
    splits = [Split(*(seen.select(part.ids) for part in split)) for split in plan.splits]
    history: dict[int, History] = {}
    with ExitStack() as held:
        if plan.kind != "neural":
            held.enter_context(without_collecting())

        # A kind starts the run only once it has checked its input, so that bad input leaves no folder behind.
        claim = cache(lambda: run and processes.on_main(lambda: held.enter_context(run.started())))

        def start(number: int) -> Path | None:
            claim()
            return run.checkpoint(number) if run else None

        def report(number: int, rows: History) -> None:
            history[number] = [{"fold": number, **row} for row in rows]
            if run and not processes.rank():
                run.write_history(row for of_fold in history.values() for row in of_fold)

        kept = held.enter_context(_kept_between_fits(plan, graders))
        job = Job(seen, splits, plan.functions, kept, device, quiet, is_reward_only, start, report)
        fits = []
        for number, fit in enumerate(family_of(plan.kind).fit(plan.config, job)):
            fits.append(fit)
            report(number, fit.history)
        rows = [row for of_fold in history.values() for row in of_fold]
        record = replace(_record(pool, plan.splits, fits, weights), history=rows, graders=graders)
        members = [fit.member for fit in fits]
        model = RewardModel(plan.kind, plan.config, members, record, plan.functions.get("label"))
        if not is_reward_only and len(held_out := pool if len(splits) > 1 else plan.test):
            from rewardlab.evaluation.trust import stored_verdict

            verdict = stored_verdict(model.score(held_out, quiet=quiet))
            model = replace(model, record=replace(record, verdict=verdict))
        if run:
            processes.on_main(lambda: model.save(run.folder / "model"))
    return model


@contextmanager
def _kept_between_fits(plan: Plan, graders: Sequence[Grader]) -> Iterator[dict[Any, Any]]:
    """Where features stay for the next fit that hides the same grades, and has the same function."""
    features = plan.functions.get("features")
    key = (Job, repr(graders), features is None)
    store = plan.given_pool.once(Job, dict[Hashable, tuple[object, dict[Hashable, Any]]])
    owner, kept = store.pop(key, (None, {}))
    if features and (plan.is_finished or owner != (features, plan.config.features)):
        kept = {}
    yield kept
    if features:  # the function may have changed its own state, as by a cache
        owner = features, function_id(features)
    store[key] = owner, kept


def _check_parts(parts: Mapping[str, Corpus]) -> None:
    for name, part in parts.items():
        if not isinstance(part, Corpus):
            given = type(part).__name__
            raise InputError(f"{name} must be a Corpus, as rl.load_corpus returns, not {given}.")
    if not len(parts["train"]):
        raise InputError("There are no training tasks. Check the data and the split.")
    counts = Counter(name for part in parts.values() for name in part.ids)
    if shared := [name for name, count in counts.items() if count > 1]:
        names = listing(shared)
        raise InputError(f"These tasks are in two of train, valid and test: {names}. Use corpus.split().")


def _check_labels(pool: Corpus, weights: Mapping[str, float], within_tasks: bool, config: Any) -> None:
    labels = {label for r in pool.rollouts if not math.isnan(label := label_of(r, weights))}
    if len(labels) < 2:
        raise NothingToLearn(
            f"Nothing to rank: every rollout has the same label ({listing(weights)}), or none. "
            "Choose another label."
        )
    if not learnable(pool, weights, within_tasks):
        tied = f"in every task the rollouts are tied on {listing(weights)}"
        why = tied if pool.has_repeats else "each task has one rollout"
        raise NothingToLearn(
            f"Nothing to rank: {why}. Add rollouts that differ, or learn across tasks with loss='pointwise'."
        )
    if config.loss == "listnet" and min(labels) < 0:
        raise InputError(
            f"ListNet divides labels by their sum, and some are negative ({min(labels):g}). "
            "Shift the metric to start at 0, or use loss='pairwise' or 'listmle'."
        )
    if config.turn_labels and all(turn.label is None for rollout in pool.rollouts for turn in rollout.turns):
        raise InputError("turn_labels=True, but no turn here has a label. Pass labels= to load_corpus.")


def _record(pool: Corpus, splits: Sequence[Split], fits: list[Fitted], weights: Weights) -> TrainingRecord:
    has_folds = len(splits) > 1
    roles: dict[str, str | int] = dict.fromkeys(splits[0].valid.ids, "valid")
    roles |= {name: fold for fold, split in enumerate(splits) for name in split.held_out.ids}
    notes = [note for fit in fits for note in fit.notes]
    if unlabelled := sum(math.isnan(label_of(rollout, weights)) for rollout in pool.rollouts):
        notes.append(f"{unlabelled:,} rollouts had no label, and were left out of training")

    passed = passes(pool, weights)
    held_out = [{key: score for key, score in fit.held_out.items() if key in passed} for fit in fits]
    scores = {key: score for of_fit in held_out for key, score in of_fit.items()}

    def groups_of(keys: Iterable[Key]) -> list[str]:
        return [pool.grouping.of[name] for name, _ in keys]

    return TrainingRecord(
        tasks={key: roles.get(name, "train") for key, name in pool.task_hashes.items()},
        source_means=source_means(pool if has_folds else splits[0].train, weights),
        fold_source_means=[source_means(split.seen, weights) for split in splits] if has_folds else [],
        damage=list(fits[0].damage),
        fields=fields_in(pool.rollouts),
        tools=sorted({digest(call.name) for rollout in pool.rollouts for call in rollout.calls}),
        notes=notes,
        calibrations=[
            fit_platt(list(of_fit.values()), [passed[key] for key in of_fit], groups_of(of_fit))
            for of_fit in held_out
            if all(held_out)
        ],
        beats_chance=beats_chance(list(scores.values()), [passed[key] for key in scores], groups_of(scores)),
        pass_at=pool.given.pass_at,
    )
