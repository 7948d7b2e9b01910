"""`train`: from rollouts and options to a model, checking all that can be checked first."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from rewardlab.core.corpus import Corpus, Dialogue, hashed_fraction
from rewardlab.core.labels import label_of, resolve_label, source_means, successful
from rewardlab.errors import InputError, listing
from rewardlab.reward.model import Experience, RewardModel, dialogue_mark
from rewardlab.reward.neural.damage import damages
from rewardlab.reward.neural.encoders import Encoder, make_encoder, position_limit
from rewardlab.reward.neural.fitting import fit
from rewardlab.reward.neural.inputs import Style, turn_texts
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.objective import Objective, learnable
from rewardlab.reward.neural.settings import Config, make_config
from rewardlab.reward.neural.tokens import Layout, Reader
from rewardlab.storage import processes
from rewardlab.storage.reading import PathLike, digest
from rewardlab.storage.writing import write_json_lines
from rewardlab.training import runs
from rewardlab.training.checkpoints import Progress
from rewardlab.training.devices import best_device

VALID_SHARE = 0.2  # of the training dialogues, when no others are given
_STEPS, _EPOCHS = 600, (2, 12)  # max_epochs=None aims at this many steps, within these epochs

Split = tuple[Sequence[Dialogue], Sequence[Dialogue]]


def train(
    train: Corpus,
    valid: Corpus | None = None,
    *,
    test: Corpus | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    **options: Any,
) -> RewardModel:
    """Learn turn rewards from how each dialogue's rollouts rank.

    `options` are the fields of `Config`, laid over `preset`. `valid` chooses the weights that are
    kept; without it, a fifth of `train` does. With `folds`, both are pooled and cross-validated.
    `test` is only recorded. With `out`, the run is stored, and a second call reuses or resumes it.
    Under `torchrun`, the processes share each step, and the first one stores the run.
    """
    parts = {"train": train, "valid": valid or Corpus(()), "test": test or Corpus(())}
    _check_parts(parts)
    pool = Corpus(train.dialogues + parts["valid"].dialogues, train.notes)
    config, weights = _resolve(make_config(preset, **options), pool)
    splits = _splits(pool, parts, config, weights)
    steps = math.ceil(len(splits[0][0]) / (config.lists_per_step * config.accumulate))
    config = replace(
        config, max_epochs=config.max_epochs or min(max(round(_STEPS / steps), _EPOCHS[0]), _EPOCHS[1])
    )

    run = None if out is None else (Path(out), runs.Request.of(asdict(config), parts))
    if processes.count() > 1 and not processes.all_agree((config, digest(list(map(repr, pool.rollouts))))):
        raise InputError("Under torchrun, every process must give rl.train the same data and options.")
    if run and processes.on_main(lambda: runs.is_finished(*run)):
        return RewardModel.load(run[0])
    with torch.random.fork_rng(devices=[]), ExitStack() as held:  # the caller's random state stays as it was
        encoder, objective = prepare(pool, config, weights)
        if run:
            processes.on_main(lambda: held.enter_context(runs.started(*run)))
        networks, history, notes = _fit_all(encoder, objective, splits, run[0] if run else None)
        if unlabelled := sum(map(math.isnan, objective.labels.values())):
            notes.append(f"{unlabelled:,} rollouts had no label, and were left out of training")
        means = source_means(pool if config.folds else train, weights)
        experience = Experience(
            _roles(pool, parts, splits, config), means, list(objective.damages), history, notes
        )
        model = RewardModel(config, objective.reader, encoder.architecture, networks, experience)
        if run:
            processes.on_main(lambda: model.save(run[0] / "model"))
    return model


def prepare(pool: Corpus, config: Config, weights: Mapping[str, float]) -> tuple[Encoder, Objective]:
    """Load the encoder, and tokenize every rollout once."""
    torch.manual_seed(config.seed)
    style = Style.of(pool, config.input, config.action)
    texts = [list(turn_texts(rollout, style)) for rollout in pool.rollouts]
    pieces = {piece: None for turns in texts for t in turns for piece in (t.state, t.user, t.action, t.goal)}
    encoder = make_encoder(config.encoder, list(pieces), config.dropout)
    limit = min(config.max_tokens, position_limit(encoder.architecture) or config.max_tokens)
    reader = Reader(encoder.tokenizer, style, Layout(limit, encoder.start, encoder.separator))
    cuts: Counter[str] = Counter()
    inputs = reader.read_texts(texts, cuts)
    if cuts["action"] == sum(map(len, inputs)):
        raise InputError(
            f"Every reply is too long for this input (at most {limit} tokens; 49 with input='published'). "
            "Raise max_tokens, with an encoder that takes longer inputs."
        )
    labels = {rollout.key: label_of(rollout, weights) for rollout in pool.rollouts}
    good = frozenset(rollout.key for rollout in successful(pool, weights))
    is_binary = all(label in (0, 1) or math.isnan(label) for label in labels.values())
    kinds = damages(pool) if config.damage else {}
    return encoder, Objective(
        config, reader, dict(zip(labels, inputs, strict=True)), labels, good, kinds, is_binary
    )


def _fit_all(
    encoder: Encoder, objective: Objective, splits: Sequence[Split], folder: Path | None
) -> tuple[list[RewardNetwork], list[dict[str, Any]], list[str]]:
    networks, notes, config = [], [], objective.config
    rows: dict[int, list[dict[str, Any]]] = {}

    def record(progress: Progress) -> None:
        rows[fold] = [{"fold": fold, **row} for row in progress.history]
        if folder and processes.rank() == 0:
            write_json_lines(folder / "history.jsonl", (row for own in rows.values() for row in own))

    for fold, split in enumerate(splits):
        torch.manual_seed(config.seed + fold)
        network = RewardNetwork(copy.deepcopy(encoder.module), config, objective.reader.layout.max_tokens)
        progress = fit(
            network.to(best_device()),
            objective,
            *split,
            title=f"Fold {fold + 1} of {len(splits)}" if config.folds else "Training",
            checkpoint=folder / "checkpoint" / f"{fold}.safetensors" if folder else None,
            report=record,
        )
        record(progress)
        networks.append(network)
        notes += progress.notes
    return networks, [row for own in rows.values() for row in own], notes


def _check_parts(parts: Mapping[str, Corpus]) -> None:
    for name, part in parts.items():
        if not isinstance(part, Corpus):
            raise InputError(
                f"{name} must be a Corpus, as rl.load_corpus returns, not {type(part).__name__}."
            )
    if not len(parts["train"]):
        raise InputError("There are no training dialogues. Check the data and the split.")
    counts = Counter(name for part in parts.values() for name in part.ids)
    if shared := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"These dialogues are in two of train, valid and test: {listing(shared)}. Use corpus.split()."
        )


def _resolve(config: Config, pool: Corpus) -> tuple[Config, dict[str, float]]:
    """Settle what depends on the data, and refuse data from which nothing can be learned."""
    try:
        weights = resolve_label(config.label, pool.metrics)
    except InputError as error:
        raise InputError(
            "\n".join([str(error), *(note for note in pool.notes if "not read" in note)])
        ) from None
    labelled = learnable(pool, weights, "pointwise")
    labels = {label_of(rollout, weights) for dialogue in labelled for rollout in dialogue.rollouts}
    alone = all(len(dialogue.rollouts) == 1 for dialogue in labelled)
    loss = ("pointwise" if alone else "pairwise") if config.loss == "auto" else config.loss
    if len(labels) < 2:
        raise InputError(
            f"Nothing to rank: every rollout has the same label ({listing(weights)}), or none. "
            "Choose another label."
        )
    if not learnable(pool, weights, loss):
        why = (
            "each dialogue has one rollout"
            if alone
            else f"in every dialogue the rollouts are tied on {listing(weights)}"
        )
        raise InputError(
            f"Nothing to rank: {why}. "
            "Add rollouts that differ, or learn across dialogues with loss='pointwise'."
        )
    if loss == "listnet" and min(labels) < 0:
        raise InputError(
            f"ListNet divides labels by their sum, and some are negative ({min(labels):g}). "
            "Shift the metric to start at 0, or use loss='pairwise' or 'listmle'."
        )
    if config.action == "act" and not any(turn.act for rollout in pool.rollouts for turn in rollout.turns):
        raise InputError("action='act' needs turns with an act, and none has one. Use action='response'.")
    return replace(config, label=weights, loss=loss, learning_rate=config.rate), weights


def _splits(
    pool: Corpus, parts: Mapping[str, Corpus], config: Config, weights: Mapping[str, float]
) -> list[Split]:
    """The training and validation dialogues of each network."""
    if len(parts["valid"]) and not config.folds:
        train, valid = (learnable(parts[name], weights, config.loss) for name in ("train", "valid"))
        if not train or not valid:
            raise InputError(
                f"Nothing to rank in the {'valid' if train else 'train'} part: no dialogue there "
                "has rollouts with different labels. Make it larger, or cross-validate with folds=5."
            )
        return [(train, valid)]
    folds, useful = _folds(pool, config, weights), learnable(pool, weights, config.loss)
    splits: list[Split] = []
    for fold in range(config.folds or 1):
        usable = [d for d in useful if folds.get(d.id) != fold]
        if len(usable) < 2 or len(pool) < (config.folds or 1):
            raise InputError(
                f"Too little to rank: {len(useful)} of {len(pool)} dialogues have rollouts with different "
                "labels. Training needs 2, cross-validation 4 and one for each fold. Add more."
            )
        usable.sort(key=lambda dialogue: hashed_fraction(f"valid:{dialogue.id}", fold))
        cut = math.ceil(VALID_SHARE * len(usable))
        splits.append((usable[cut:], usable[:cut]))
    return splits


def _folds(pool: Corpus, config: Config, weights: Mapping[str, float]) -> dict[str, int]:
    """Dealt like cards, those with something to rank first, and the same for every seed."""
    useful = {dialogue.id for dialogue in learnable(pool, weights, config.loss)}
    dealt = sorted(pool.ids, key=lambda name: (name not in useful, hashed_fraction(name, 0)))
    return {name: i % config.folds for i, name in enumerate(dealt)} if config.folds else {}


def _roles(
    pool: Corpus, parts: Mapping[str, Corpus], splits: Sequence[Split], config: Config
) -> dict[str, str | int]:
    assert isinstance(config.label, Mapping)
    folds, valid = _folds(pool, config, config.label), {*parts["valid"].ids, *(d.id for d in splits[0][1])}
    return {
        dialogue_mark(r): folds.get(r.dialogue_id, "valid" if r.dialogue_id in valid else "train")
        for r in pool.rollouts
    }
