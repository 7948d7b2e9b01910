"""`train`: from rollouts and options to a model, checking all that can be checked first."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from rewardlab.core.corpus import Corpus
from rewardlab.core.labels import describe_label, label_of, resolve_label, source_means, with_metric
from rewardlab.core.tasks import task_hashes
from rewardlab.errors import InputError, listing
from rewardlab.reward.kinds import Fitted, Fold, History, kind_module
from rewardlab.reward.model import RewardModel, TrainingRecord, fields_in
from rewardlab.reward.options import choose_kind, configure
from rewardlab.reward.splits import Split, has_lists, learnable, splits_of
from rewardlab.storage import processes
from rewardlab.storage.reading import PathLike, digest
from rewardlab.storage.writing import write_json_lines
from rewardlab.training import runs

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

    `valid` chooses among the fits; without it, a fifth of `train` does. `test` is only recorded.
    With `out`, the run is stored, and a second call reuses or resumes it. `kind` is "trace" for
    logs of tool calls, "neural" for dialogue, or "auto". It prints the label, the kind and the corpus's
    notes, unless `quiet`. `docs/reference.md` explains the keywords.

    Of both kinds: label, folds, seed, turn_labels, features. Those in `if_neural` apply only if that
    kind is chosen.

    Of the trace kind: regularization, probe_weight, min_tasks, without.

    Of the neural kind: preset, device, encoder, input, action, head, zero_point, max_tokens, dropout,
    loss, transform, power, temperature, list_size, damage, wording_penalty, idle_penalty,
    learning_rate, lists_per_step, accumulate, clip, max_epochs, validations_per_epoch, min_gain,
    schedule, decay, decay_after, min_learning_rate, patience, token_budget, checkpointing, precision.

    >>> import rewardlab as rl
    >>> train, valid, test = rl.demo_corpus(dialogues=20).split(valid=0.2, test=0.2)
    >>> model = rl.train(train, valid, encoder="scratch", max_epochs=1)
    >>> model.kind, len(model.score(test).rewards) == len(test.rollouts)
    ('neural', True)
    """
    parts = {"train": train, "valid": valid or Corpus(()), "test": test or Corpus(())}
    _check_parts(parts)
    options |= {"preset": preset} if preset else {}
    stored = None if out is None else processes.on_main(lambda: runs.stored_settings(Path(out)))
    kind, why = choose_kind(train, options | {"kind": kind}, stored)
    options = dict(if_neural or {}) | options if kind == "neural" else options
    module, (config, functions) = kind_module(kind), configure(kind, options)
    if "label" in functions:
        parts = {name: with_metric(part, config.label, functions["label"]) for name, part in parts.items()}
    pool = replace(train, dialogues=parts["train"].dialogues + parts["valid"].dialogues)
    weights = resolve_label(config.label, pool)
    within_tasks = module.compares_within_tasks(config, pool)
    _check_labels(pool, weights, within_tasks, config.turn_labels)
    splits = splits_of(pool, parts["valid"], config.folds, weights, within_tasks)
    config = module.resolve(replace(config, label=weights), pool, splits[0].train)

    settings = {name: value for name, value in asdict(config).items() if name not in _NO_EFFECT}
    run = None if out is None else (Path(out), runs.Request.of({"kind": kind} | settings, parts))
    if processes.count() > 1 and not processes.all_agree((config, digest(list(map(repr, pool.rollouts))))):
        raise InputError("Under torchrun, every process must give rl.train the same data and options.")
    is_finished = run and processes.on_main(lambda: runs.is_finished(*run))
    if not (quiet or processes.rank()):
        lines = [
            f"Label: {describe_label(weights)}.",
            f"Kind: {kind} ({why}).",
            *map("Note: {}".format, pool.notes),
        ]
        print(*lines, sep="\n", file=sys.stderr, flush=True)
    if run and is_finished:
        loaded = RewardModel.load(run[0], features=functions.get("features"), device=device)
        return replace(loaded, metric=functions.get("label"))

    with ExitStack() as held:
        begin = cache(lambda: run and processes.on_main(lambda: held.enter_context(runs.started(*run))))
        histories: dict[int, History] = {}

        def start(number: int) -> Path | None:
            begin()
            return run and run[0] / "checkpoint" / f"{number}.safetensors"

        def report(number: int, history: History) -> None:
            histories[number] = [{"fold": number, **row} for row in history]
            if run and not processes.rank():
                write_json_lines(run[0] / "history.jsonl", (row for own in histories.values() for row in own))

        fits = []
        for number, split in enumerate(splits):
            title = f"Fold {number + 1} of {len(splits)}" if config.folds else "Training"
            hooks = partial(start, number), partial(report, number)
            fits.append(
                module.fit(config, Fold(split.train, split.valid, number, title, functions, device, *hooks))
            )
            report(number, fits[-1].history)
        record = _record(pool, splits, fits, weights, [row for own in histories.values() for row in own])
        model = RewardModel(kind, config, [fit.member for fit in fits], record, functions.get("label"))
        if run:
            processes.on_main(lambda: model.save(run[0] / "model"))
    return model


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
        raise InputError(
            f"Nothing to rank: every rollout has the same label ({listing(weights)}), or none. "
            "Choose another label."
        )
    if not learnable(pool, weights, within_tasks):
        why = (
            f"in every task the rollouts are tied on {listing(weights)}"
            if has_lists(pool)
            else "each task has one rollout"
        )
        raise InputError(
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
    return TrainingRecord(
        tasks={key: roles.get(name, "train") for key, name in task_hashes(pool.rollouts).items()},
        source_means=source_means(pool if has_folds else splits[0].train, weights),
        fold_source_means=[source_means(Fold(*split[:2]).both, weights) for split in splits] * has_folds,
        damage=list(fits[0].damage),
        fields=fields_in(pool.rollouts),
        tools=sorted({digest(c.name) for r in pool.rollouts for turn in r.turns for c in turn.calls}),
        history=history,
        notes=notes,
    )
