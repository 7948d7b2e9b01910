"""The neural kind: fitting a network, its rewards, and its files."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from rewardlab.data import Corpus, Rollout, label_of, mask_of, pass_rule
from rewardlab.data.labels import successful
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.errors import InputError
from rewardlab.evaluation.edits import edits_of
from rewardlab.files.reading import without_folders
from rewardlab.reward.kinds import Fitted, Functions, Job, Opening, Rewarded
from rewardlab.reward.neural.encoders import make_encoder, plain_text_tokenizer, position_limit, rebuild
from rewardlab.reward.neural.inputs import INPUT_VERSION, Style, TurnText, turn_texts
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.objective import DAMAGES, Objective, builtin_loss, network_plan
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.stored import OlderNetwork, OlderStyle
from rewardlab.reward.neural.tokens import Layout, Reader
from rewardlab.reward.splits import learnable
from rewardlab.runs import weights
from rewardlab.runs.devices import best_device, exact_fp32, own_random_state, uses_bf16
from rewardlab.runs.loop import follow
from rewardlab.runs.weights import Tensors

# Max_epochs=None aims at this many steps, within these epochs.
_STEPS = 600
_EPOCHS = (2, 12)
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True, repr=False, eq=False)
class NeuralMember:
    network: RewardNetwork
    reader: Reader
    architecture: Mapping[str, Any]
    config: Config
    precision: str = "fp32"

    @torch.no_grad()
    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        bf16 = uses_bf16(self.precision, self.network.offset.device)
        with exact_fp32():
            rewards = self.network(self.reader.read(rollouts, cuts), 2 * self.config.token_budget, bf16)
        rows = zip(rollouts, rewards.cpu().double().numpy(), strict=True)
        return [Rewarded(row[: len(rollout.turns)].copy()) for rollout, row in rows]

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        """A network's reward does not split into parts."""
        [rewarded] = self.rewarded([rollout], Counter())
        return [{"the network's reading of the whole turn": reward} for reward in rewarded.rewards.tolist()]

    def __repr__(self) -> str:
        config = self.config
        size = sum(p.numel() for p in self.network.parameters())
        encoder = f"{without_folders(config.encoder)}, {size / 1e6:.2g}M weights"
        return f"{encoder}; input {config.input}, head {config.head}, loss {config.loss}"


def fields_read(config: Config) -> list[str]:
    return ["belief states", "structured goals", *(["dialogue acts"] if config.action == "act" else [])]


def resolve(config: Config, pool: Corpus, train: Corpus) -> Config:
    """Settle what depends on the data, and refuse data that these settings cannot learn from."""
    within_tasks = config.compares_within_tasks(pool)
    automatic = "pairwise" if within_tasks else "pointwise"
    loss = automatic if config.loss == "auto" else config.loss
    if config.action == "act" and not any(turn.act for rollout in pool.rollouts for turn in rollout.turns):
        raise InputError("action='act' needs turns with an act, and none has one. Use action='response'.")
    lists = len(learnable(train, config.weights, within_tasks))
    steps = math.ceil(lists / (config.lists_per_step * config.accumulate))
    epochs = config.max_epochs or min(max(round(_STEPS / steps), _EPOCHS[0]), _EPOCHS[1])
    return replace(config, loss=loss, learning_rate=config.rate, max_epochs=epochs)


def fit(config: Config, job: Job) -> Iterator[Fitted]:
    for number, split in enumerate(job.splits):
        with own_random_state():
            member, objective = prepare(config, split.seen, job.functions, job.device, number)
            within_tasks = config.compares_within_tasks(split.seen)
            train, valid = (learnable(part, config.weights, within_tasks) for part in split[:2])
            plan = network_plan(member.network, objective, train, valid)
            title = f"Fold {number + 1} of {len(job.splits)}" if len(job.splits) > 1 else "Training"
            report = partial(job.report, number)
            progress = follow(plan, "" if job.quiet else title, config.seed, job.start(number), report)
        member.network.zero_grad()
        member.network.eval().requires_grad_(False)
        judged = split.valid.rollouts if pass_rule(job.pool, config.weights) else ()
        totals = {r.key: float(member.rewarded([r], Counter())[0].rewards.sum()) for r in judged}
        damage = [edit.resembles or name for name, edit in objective.edits.items()]
        yield Fitted(member, progress.history, damage, progress.notes, totals)


def ensemble(members: Sequence[NeuralMember]) -> Sequence[NeuralMember]:
    return members


def prepare(
    config: Config, corpus: Corpus, functions: Functions, device: str | None = None, fold: int = 0
) -> tuple[NeuralMember, Objective]:
    """An untrained network, with a vocabulary from this fold's tasks alone, and every rollout tokenized."""
    features = functions.get("features")
    torch.manual_seed(config.seed + fold)
    style = Style.of(corpus, config.input, config.action)
    texts = [list(turn_texts(rollout, style, features)) for rollout in corpus.rollouts]
    pieces = {piece: None for turns in texts for t in turns for piece in (t.state, t.user, t.action, t.goal)}
    words = mask_of(corpus).words  # a vocabulary is saved with its model
    public = [_WORD.sub(lambda word: "" if word[0].lower() in words else word[0], piece) for piece in pieces]
    encoder = make_encoder(config.encoder, public, config.dropout, _rare_phrases(corpus, texts))
    limit = min(config.max_tokens, position_limit(encoder.architecture) or config.max_tokens)
    reader = Reader(encoder.tokenizer, style, Layout(limit, encoder.start, encoder.separator), features)
    cuts: Counter[str] = Counter()
    inputs = reader.read_texts(texts, cuts)
    if cuts["reply"] == sum(map(len, inputs)):
        raise InputError(
            f"Every reply is too long for this input (at most {limit} tokens; 49 with input='published'). "
            "Raise max_tokens, with an encoder that takes longer inputs."
        )
    labels = {rollout.key: label_of(rollout, config.weights) for rollout in corpus.rollouts}
    known = [label for label in labels.values() if not math.isnan(label)]
    is_binary = set(known) <= {0, 1}
    has_intercept = not config.compares_within_tasks(corpus)
    if has_intercept and not is_binary:  # or the first turns are paid the scale's level
        level = math.fsum(known) / len(known)
        labels = {key: round(label - level, 9) for key, label in labels.items()}
    edits = edits_of(corpus) if config.damage else {}
    objective = Objective(
        config,
        reader,
        dict(zip(labels, inputs, strict=True)),
        labels,
        frozenset(rollout.key for rollout in successful(corpus, config.weights)),
        {name: edits[name] for name in DAMAGES if name in edits},
        functions.get("loss") or builtin_loss(config, is_binary),
        has_intercept,
    )
    network = RewardNetwork(encoder.module, config, limit).to(best_device(device))
    return NeuralMember(network, reader, encoder.architecture, config), objective


def _rare_phrases(corpus: Corpus, texts: Sequence[Sequence[TurnText]]) -> set[str]:
    """Bracketed phrases become tokens that a saved model spells out, unless just one task has them."""
    tasks: dict[str, set[str]] = {}
    for rollout, turns in zip(corpus.rollouts, texts, strict=True):
        for piece in {piece for turn in turns for piece in (turn.user, turn.action, turn.goal)}:
            for match in PLACEHOLDER.finditer(piece):
                tasks.setdefault(match[0], set()).add(rollout.dialogue_id)
    return {phrase for phrase, ids in tasks.items() if len(ids) == 1 < len(corpus)}


def fingerprint(members: Sequence[NeuralMember]) -> str:
    hashed = hashlib.sha256()
    for _, value in sorted(_weights(members).items()):
        hashed.update(value.numpy().tobytes())
    return hashed.hexdigest()[:16]


def files(members: Sequence[NeuralMember]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """Each member's entry in the manifest, and the files."""
    entries = []
    contents = {"weights.safetensors": safetensors.torch.save(_weights(members))}
    for number, member in enumerate(members):
        name = f"tokenizer{number or ''}.json"
        reader = member.reader
        contents[name] = reader.tokenizer.to_str().encode()
        shape = {"style": asdict(reader.style), "layout": asdict(reader.layout)}
        entries.append(shape | {"architecture": member.architecture, "tokenizer": name})
    return entries, contents


def load(config: Config, entries: Sequence[Mapping[str, Any]], opening: Opening) -> list[NeuralMember]:
    tensors = weights.stored_weights(opening.folder)

    def member(number: int, entry: Mapping[str, Any]) -> NeuralMember:
        version = entry["style"]["version"]
        opening.require_known(version, INPUT_VERSION)
        style = (Style if version == INPUT_VERSION else OlderStyle)(**entry["style"])
        layout = Layout(**entry["layout"])
        architecture = entry["architecture"]

        def network() -> RewardNetwork:
            shape = rebuild(architecture), config, layout.max_tokens
            return RewardNetwork(*shape) if version == INPUT_VERSION else OlderNetwork(*shape, version)

        own = weights.under(str(number), tensors)
        trained = weights.restored(network, own).to(best_device(opening.device))
        tokenizer = plain_text_tokenizer(weights.stored_tokenizer(opening.folder, entry["tokenizer"]))
        reader = Reader(tokenizer, style, layout, opening.features)
        return NeuralMember(trained.requires_grad_(False), reader, architecture, config, opening.precision)

    return [member(number, entry) for number, entry in enumerate(entries)]


def _weights(members: Sequence[NeuralMember]) -> Tensors:
    parts = (
        weights.prefixed(str(number), weights.snapshot(member.network))
        for number, member in enumerate(members)
    )
    return {name: value for part in parts for name, value in part.items()}
