"""The trace kind: its rewards, their reasons, and its file."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.errors import InputError, listing
from rewardlab.reward.kinds import Fitted, Fold, Loading, Rewarded
from rewardlab.reward.splits import has_lists
from rewardlab.reward.trace.features import (
    FEATURES_VERSION,
    GROUPS,
    REPLACED,
    Feature,
    TraceReader,
    reason_of,
)
from rewardlab.reward.trace.fitting import fit_trace, request_features
from rewardlab.reward.trace.settings import Config
from rewardlab.storage.reading import digest, read_json

_FILE = "weights.json"
_VAGUE = {*REPLACED.values(), *(GROUPS[name].reason for name in ("word", "length", "turn"))}
_FAULTS = ("repeat", "failure", "empty", "unsupported", "unknown word", "unrelated")
_FAULT_ENDINGS = tuple(GROUPS[name].reason.rpartition("}")[2].lstrip("`") for name in _FAULTS)


@dataclass(frozen=True, repr=False, eq=False)
class TraceMember:
    reader: TraceReader
    weights: Mapping[Feature, float]
    difficulty: Mapping[str, float]

    def rewarded(self, rollouts: Sequence[Rollout], cuts: Counter[str]) -> list[Rewarded]:
        found = []
        for rollout in rollouts:
            turns = self.reasons(rollout)
            difficulty = (
                sum(self.difficulty.get(word, 0) for word in request_features(rollout))
                if self.difficulty
                else None
            )
            found.append(
                Rewarded(
                    np.array([sum(parts.values()) for parts in turns], dtype=float),
                    list(map(_main_cost, turns)),
                    difficulty,
                )
            )
        return found

    def reasons(self, rollout: Rollout) -> list[dict[str, float]]:
        known, turns = self._with_reasons, []
        for turn, change in zip(rollout.turns, self.reader.changes(rollout), strict=True):
            parts: dict[str, float] = defaultdict(float)
            for weight, reason in filter(None, map(known.get, change.added)):
                parts[reason] += weight
            for feature in filter(known.__contains__, change.removed):
                parts[REPLACED[GROUPS[feature[0]].counts]] -= known[feature][0]
            turns.append(_for_the_tool(parts, turn.calls[0].name) if len(turn.calls) == 1 else dict(parts))
        return turns

    @cached_property
    def _with_reasons(self) -> dict[Feature, tuple[float, str]]:
        return {feature: (weight, reason_of(feature)) for feature, weight in self.weights.items()}

    def __repr__(self) -> str:
        return f"{len(self.weights):,} weights; tools taken to act: {listing(sorted(self.reader.actions), 6)}"


def _for_the_tool(parts: Mapping[str, float], tool: str) -> dict[str, float]:
    """What holds for every tool of a sort is added to what holds for this one."""
    named: dict[str, float] = defaultdict(float)
    for reason, amount in parts.items():
        named[_named(reason, tool)] += amount
    for general in [reason for reason in named if ": an argument " in reason]:
        start, _, end = general.partition("an argument ")
        if specific := sorted(
            reason
            for reason in named
            if reason != general and reason.startswith(start) and reason.endswith(end)
        ):
            amount = named.pop(general)
            for reason in specific:
                named[reason] += amount / len(specific)
    return dict(named)


@lru_cache(maxsize=2**16)
def _named(reason: str, tool: str) -> str:
    return re.sub("^(an action|a look-up|a tool|a call)", lambda _: f"`{tool}`", reason)


def _main_cost(parts: Mapping[str, float]) -> str:
    """The largest cost, preferring a plain fault to what only a tool's place or words suggest."""
    costs = sorted((amount, reason) for reason, amount in parts.items() if amount < 0)
    named = [
        reason for amount, reason in costs if reason.endswith(_FAULT_ENDINGS) and amount < 0.2 * costs[0][0]
    ]
    return next(iter(named + sorted((reason for _, reason in costs), key=_VAGUE.__contains__)), "")


def compares_within_tasks(config: Config, pool: Corpus) -> bool:
    return has_lists(pool)


def fields_read(config: Config) -> list[str]:
    return []


def resolve(config: Config, pool: Corpus, train: Corpus) -> Config:
    return config


def fit(config: Config, fold: Fold) -> Fitted:
    found = fit_trace(config, fold)
    return Fitted(TraceMember(found.reader, found.weights, found.difficulty), found.history, found.damage)


def fingerprint(members: Sequence[TraceMember]) -> str:
    return digest(list(map(_content, members)))


def files(members: Sequence[TraceMember]) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """Each member's entry in the manifest, and the files."""
    content = json.dumps(list(map(_content, members)), ensure_ascii=False).encode()
    return [{"version": FEATURES_VERSION} for _ in members], {_FILE: content}


def load(
    config: Config, entries: Sequence[Mapping[str, Any]], folder: Path, loading: Loading
) -> list[TraceMember]:
    if any(entry["version"] > FEATURES_VERSION for entry in entries):
        raise InputError(f"{folder} reads steps in a way newer than this rewardlab knows. Upgrade rewardlab.")
    return [
        TraceMember(
            TraceReader(
                frozenset(one["actions"]), frozenset(one["common_words"]), config.without, loading.features
            ),
            {tuple(feature): float(weight) for *feature, weight in one["weights"]},
            dict(one["difficulty"]),
        )
        for _, one in zip(entries, read_json(folder / _FILE), strict=True)
    ]


def _content(member: TraceMember) -> dict[str, Any]:
    return {
        "actions": sorted(member.reader.actions),
        "common_words": sorted(member.reader.common_words),
        "weights": [[*feature, weight] for feature, weight in member.weights.items()],
        "difficulty": member.difficulty,
    }
