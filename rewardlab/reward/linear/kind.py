"""A fitted linear model of any kind: its rewards, their reasons, and its file."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rewardlab.data import Corpus, Floats, Rollout, mask_of, pass_rule
from rewardlab.files.reading import digest, read_json
from rewardlab.progress import progress_bar
from rewardlab.reward.kinds import Fitted, Job, Opening, Rewarded
from rewardlab.reward.linear.design import Design, Problem, entries_of, rounded
from rewardlab.reward.linear.fitting import BIAS, fit_predictor, fit_reward
from rewardlab.reward.linear.ledger import LedgerReader
from rewardlab.reward.linear.reader import Feature, Reader
from rewardlab.reward.linear.settings import Config

_FILE = "weights.json"
_LEAST_CHANCE = 0.05  # of passing or of failing that a request alone may predict
_NOTABLE = 0.05  # in log-odds of passing
_MOST_LOWERING = 3  # reasons for one prediction
# These settings change no feature, so a fit with other values uses the same design.
_AFTER_READING = "label loss folds seed turn_labels regularization probe_weight features".split()

Weights = Mapping[Feature, float]


class _Part(NamedTuple):
    """What one feature adds to one turn."""

    turn: int
    feature: Feature
    words: str
    amount: float


def reader_class(kind: str) -> type[Reader]:
    """These two are imported only now, and that of agents' logs lies outside the core."""
    if kind == "trace":
        from rewardlab.agents.trace.features import TraceReader

        return TraceReader
    if kind == "chat":
        from rewardlab.reward.linear.chat import ChatReader

        return ChatReader
    return LedgerReader


@dataclass(frozen=True, repr=False, eq=False)
class LinearMember:
    reader: Reader
    weights: Weights  # of the reward
    predictor: Weights  # of the log-odds of passing; empty where outcomes are not pass or fail
    difficulty: Mapping[str, float]  # by word of the request; no reward includes it
    tasks: Mapping[Feature, int]  # the training tasks that have each feature; earlier formats lack this

    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        columns, table = self._table
        readings = self.reader.read_all(rollouts)
        entries = entries_of(rollouts, readings, lambda found: map(columns.get, found, repeat(0)))
        rewards, evidence = (entries.weighted(weights) for weights in table)
        evidence[entries.starts[:-1]] += self.predictor.get(BIAS, 0)
        turns = (slice(start, end) for start, end in pairwise(entries.starts))
        return [
            Rewarded(rewards[own], evidence[own] if self.predictor else None, self._difficulty(rollout))
            for rollout, own in zip(rollouts, turns, strict=True)
        ]

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        turns: list[dict[str, float]] = [defaultdict(float) for _ in rollout.turns]
        for part in self._parts(rollout, self.weights):
            turns[part.turn][part.words] += part.amount
        return list(map(dict, turns))

    def lowered_by(self, rollout: Rollout) -> list[tuple[int, str]]:
        """What lowered its probability of passing most, each with the first turn that shows it."""
        amounts: dict[str, float] = defaultdict(float)
        turns: dict[str, int] = {}
        for part in self._parts(rollout, self.predictor):
            if self.reader.meaning(part.feature).can_explain:
                amounts[part.words] += part.amount
                turns.setdefault(part.words, part.turn)
        lowering = sorted((amount, turns[words], words) for words, amount in amounts.items())
        return [(turn, words) for amount, turn, words in lowering[:_MOST_LOWERING] if amount < -_NOTABLE]

    def _parts(self, rollout: Rollout, weights: Weights) -> Iterator[_Part]:
        for noticed in next(self.reader.read_all([rollout])):
            amounts = np.broadcast_to(np.asarray(noticed.amount, np.float32), len(noticed.features)).tolist()
            for feature, amount in zip(noticed.features, amounts, strict=True):
                reasons = self.reader.reasons(noticed, feature) if feature in weights else []
                for words in reasons:
                    yield _Part(noticed.turn, feature, words, amount * weights[feature] / len(reasons))

    @cached_property
    def _table(self) -> tuple[dict[Feature, int], Floats]:
        """The column of each feature, and both sets of weights. Column 0 is for all that it does not know."""
        features = [(), *dict.fromkeys([*self.weights, *self.predictor])]
        table = [[weights.get(one, 0.0) for one in features] for weights in (self.weights, self.predictor)]
        return {feature: column for column, feature in enumerate(features)}, np.array(table)

    def _difficulty(self, rollout: Rollout) -> float | None:
        if not self.difficulty:
            return None
        from rewardlab.reward.linear.difficulty import request_features

        return sum(self.difficulty.get(word, 0) for word in sorted(request_features(rollout)))

    def __repr__(self) -> str:
        return f"{len(self.weights):,} weights; {self.reader}"


def fields_read(config: Config) -> list[str]:
    return ["belief states", "structured goals"] if config.kind == "ledger" else []


def resolve(config: Config, pool: Corpus, train: Corpus) -> Config:
    return config


def fit(config: Config, job: Job) -> Iterator[Fitted]:
    design = _design(config, job)
    for number, split in enumerate(progress_bar(job.splits, "Fitting", unit="fold", disable=job.quiet)):
        problem = Problem(config, design, split)
        difficulty = _fit_difficulty(problem)
        reward = fit_reward(problem, job.functions.get("loss"))
        predicts = not job.is_reward_only and pass_rule(job.pool, config.weights)
        predictor, held_out = fit_predictor(problem) if predicts else ({}, {})
        job.start(number)
        member = LinearMember(design.reader, reward.weights, predictor, difficulty, reward.tasks)
        yield Fitted(member, reward.history, problem.copies.probes, held_out=held_out)


def _design(config: Config, job: Job) -> Design:
    features = job.functions.get("features")
    key = (Design, config.kind, digest({k: v for k, v in asdict(config).items() if k not in _AFTER_READING}))
    if key not in job.cache:
        reader = reader_class(config.kind).of(config, job.pool, features, job.quiet)
        job.cache[key] = Design(job.pool, reader, job.quiet)
    design: Design = job.cache[key]
    design.quiet = job.quiet
    return design


def _fit_difficulty(problem: Problem) -> dict[str, float]:
    """With one attempt at each of an agent's tasks, rewards explain only what the request does not."""
    config, labels = problem.config, problem.labels
    if problem.is_within_tasks or "difficulty" in getattr(config, "without", ["difficulty"]):
        return {}
    from rewardlab.reward.linear.difficulty import Requests

    pool = problem.design.pool
    requests = Requests.of(problem.rollouts, problem.task, config.least_tasks(pool), mask_of(pool).words)
    if problem.is_regression:
        problem.expected = requests.predicted(labels - labels.mean())
    else:
        chances = requests.predicted((labels > labels.min()).astype(float))
        problem.expected = special.logit(chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
    return requests.weights(problem.passed.astype(float))


def ensemble(members: Sequence[LinearMember]) -> Sequence[LinearMember]:
    """The mean of linear models is one linear model, so new tasks are read only once."""
    if len(members) == 1 or any(member.reader != members[0].reader for member in members):
        return members

    def mean(tables: Sequence[Mapping[Any, float]]) -> dict[Any, float]:
        keys = list(dict.fromkeys(key for table in tables for key in table))
        means = np.mean([[table.get(key, 0.0) for key in keys] for table in tables], axis=0)
        return dict(zip(keys, rounded(means), strict=True))

    names = ("weights", "predictor", "difficulty")
    weights, predictor, difficulty = (mean([getattr(member, name) for member in members]) for name in names)
    return [LinearMember(members[0].reader, weights, predictor, difficulty, {})]


def weight_rows(members: Sequence[LinearMember]) -> Iterator[tuple[str, str, float, float]]:
    """Each feature's words, group, mean weight over the folds, and the most tasks that a fold had with it."""
    for feature in dict.fromkeys(feature for member in members for feature in member.weights):
        meaning = members[0].reader.meaning(feature)
        weight = sum(member.weights.get(feature, 0) for member in members) / len(members)
        counts = [member.tasks[feature] for member in members if feature in member.tasks]
        yield meaning.words, meaning.group, weight, max(counts, default=np.nan)


def fingerprint(members: Sequence[LinearMember]) -> str:
    return digest(list(map(_content, members)))


def files(members: Sequence[LinearMember]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    content = json.dumps(list(map(_content, members)), ensure_ascii=False).encode()
    entries = [{"version": member.reader.version} for member in members]
    return entries, {_FILE: content} | members[0].reader.files()


def load(config: Config, entries: Sequence[Mapping[str, Any]], opening: Opening) -> list[LinearMember]:
    kind = reader_class(config.kind)
    members: list[LinearMember] = []
    for entry, stored in zip(entries, read_json(opening.folder / _FILE), strict=True):
        opening.require_known(entry["version"], kind.version)
        stored = kind.migrated(stored, entry["version"])
        weights, predictor = (
            {tuple(feature): float(weight) for *feature, weight in stored[name]}
            for name in ("weights", "predictor")
        )
        tasks = dict(zip(weights, stored.get("tasks", ()), strict=False))
        reader = kind.from_json(config, stored, opening.features)
        is_shared = members and members[0].reader == reader
        reader = members[0].reader if is_shared else reader.with_files(config, opening.folder)
        members.append(LinearMember(reader, weights, predictor, dict(stored["difficulty"]), tasks))
    return members


def _content(member: LinearMember) -> dict[str, Any]:
    content = member.reader.as_json()
    if member.tasks:
        content["tasks"] = [member.tasks[feature] for feature in member.weights]
    for name in ("weights", "predictor"):
        content[name] = [[*feature, weight] for feature, weight in getattr(member, name).items()]
    return content | {"difficulty": member.difficulty}
