"""The trace kind: its rewards, their reasons, and its file."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rewardlab.agents.steps.difficulty import request_features
from rewardlab.agents.steps.profile import Profile
from rewardlab.agents.trace.design import design_of
from rewardlab.agents.trace.features import Change, TraceReader
from rewardlab.agents.trace.fitting import Problem, fit_predictor, fit_reward, rounded
from rewardlab.agents.trace.groups import BIAS, FEATURES_VERSION, Feature
from rewardlab.agents.trace.migration import trace_from_format_2
from rewardlab.agents.trace.settings import Config
from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import digest, read_json
from rewardlab.data.labels import pass_rule
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError, listing
from rewardlab.reward.kinds import Fitted, Fold, Loading, Rewarded

_FILE = "weights.json"

Weights = Mapping[Feature, float]


@dataclass(frozen=True, repr=False, eq=False)
class TraceMember:
    reader: TraceReader
    weights: Weights  # of the reward
    predictor: Weights  # of the log-odds of passing; empty where outcomes are not pass or fail
    difficulty: Mapping[str, float]

    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        return [self._rewarded(rollout) for rollout in rollouts]

    def _rewarded(self, rollout: Rollout) -> Rewarded:
        changes = list(self.reader.changes(rollout))
        rewards = _by_turn(changes, self.weights)
        evidence = _by_turn(changes, self.predictor)
        evidence[0] += self.predictor.get(BIAS, 0)
        difficulty = None
        if self.difficulty:
            difficulty = sum(self.difficulty.get(word, 0) for word in sorted(request_features(rollout)))
        return Rewarded(rewards, evidence if self.predictor else None, difficulty)

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        turns: list[dict[str, float]] = [defaultdict(float) for _ in rollout.turns]
        for change in self.reader.changes(rollout):
            parts = turns[change.step.turn]
            for feature in filter(self.weights.__contains__, change.added):
                reasons = change.reasons(feature)
                for reason in reasons:
                    parts[reason] += self.weights[feature] / len(reasons)
            if replaced := sum(self.weights.get(feature, 0) for feature in change.removed):
                previous = "reply" if change.step.effect == "reply" else "call"
                parts[f"it replaces what the previous {previous} left"] -= replaced
        return list(map(dict, turns))

    def __repr__(self) -> str:
        writing = listing(self.reader.profile.tools_that("write"), 6)
        return f"{len(self.weights):,} weights; tools taken to write: {writing}"


def _by_turn(changes: Sequence[Change], weights: Weights) -> Floats:
    def summed(features: Sequence[Feature]) -> float:
        return sum(filter(None, map(weights.get, features)))

    worths = [summed(change.added) - summed(change.removed) for change in changes]
    return np.bincount([change.step.turn for change in changes], worths).astype(float)


def compares_within_tasks(config: Config, pool: Corpus) -> bool:
    return pool.has_repeats


def fields_read(config: Config) -> list[str]:
    return []


def resolve(config: Config, pool: Corpus, train: Corpus) -> Config:
    return config


def fit(config: Config, pool: Corpus, folds: Sequence[Fold]) -> Iterator[Fitted]:
    design = design_of(config, pool, folds[0].functions.get("features"), quiet=not folds[0].title)
    for fold in tqdm(folds, "Fitting", unit="fold", delay=2, disable=not folds[0].title):
        fold.start()
        problem = Problem(config, design, fold)
        reward = fit_reward(problem)
        predictor, held_out = fit_predictor(problem) if pass_rule(pool, config.weights) else ({}, {})
        member = TraceMember(design.reader, reward.weights, predictor, reward.difficulty)
        yield Fitted(member, reward.history, reward.damage, held_out=held_out)


def ensemble(members: Sequence[TraceMember]) -> Sequence[TraceMember]:
    """The mean of linear models is one linear model, so new tasks are read only once."""
    if len(members) == 1 or any(member.reader != members[0].reader for member in members):
        return members

    def mean(tables: Sequence[Mapping[Any, float]]) -> dict[Any, float]:
        keys = list(dict.fromkeys(key for table in tables for key in table))
        means = np.mean([[table.get(key, 0.0) for key in keys] for table in tables], axis=0)
        return dict(zip(keys, rounded(means), strict=True))

    fields = ("weights", "predictor", "difficulty")
    return [
        TraceMember(
            members[0].reader, *(mean([getattr(member, name) for member in members]) for name in fields)
        )
    ]


def fingerprint(members: Sequence[TraceMember]) -> str:
    return digest(list(map(_content, members)))


def files(members: Sequence[TraceMember]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    content = json.dumps(list(map(_content, members)), ensure_ascii=False).encode()
    return [{"version": FEATURES_VERSION} for _ in members], {_FILE: content}


def load(
    config: Config, entries: Sequence[Mapping[str, Any]], folder: Path, loading: Loading
) -> list[TraceMember]:
    members = []
    for entry, stored in zip(entries, read_json(folder / _FILE), strict=True):
        if entry["version"] > FEATURES_VERSION:
            raise InputError(
                f"{folder} reads steps in a way newer than this rewardlab knows. Upgrade rewardlab."
            )
        if entry["version"] == 1:
            stored = trace_from_format_2(stored)
        reader = TraceReader(
            Profile.from_json(stored["profile"]),
            frozenset(stored["common_words"]),
            config.without,
            loading.features,
            stored["waste_leaves_trace"],
        )
        weights, predictor = (
            {tuple(feature): float(weight) for *feature, weight in stored[name]}
            for name in ("weights", "predictor")
        )
        members.append(TraceMember(reader, weights, predictor, dict(stored["difficulty"])))
    return members


def _content(member: TraceMember) -> dict[str, Any]:
    return {
        "profile": member.reader.profile.as_json(),
        "common_words": sorted(member.reader.common_words),
        "waste_leaves_trace": member.reader.waste_leaves_trace,
        "weights": [[*feature, weight] for feature, weight in member.weights.items()],
        "predictor": [[*feature, weight] for feature, weight in member.predictor.items()],
        "difficulty": member.difficulty,
    }
