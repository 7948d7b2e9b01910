"""Scoring the same rollouts with one linear model after another. Their features are built once."""

from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np

from rewardlab.data import Corpus, Provenance, Scores
from rewardlab.data.grades import ungraded
from rewardlab.data.scores import label_for
from rewardlab.reward.linear.design import entries_of
from rewardlab.reward.linear.reader import Feature
from rewardlab.reward.model import RewardModel


class Rescorer:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self._reading: tuple[Any, ...] = ()  # the reader and the hidden grades that `_turns` comes from

    def __call__(self, model: RewardModel) -> Scores:
        """The rewards that `model.score(corpus)` has, and the tasks that the model trained on."""
        self._read(model)
        roles = model.roles(self.corpus)
        by_role = {}
        for role in set(roles.values()):
            member: Any = model.members_for(role)[0]
            by_role[role] = self._turns @ np.array([member.weights.get(f, 0.0) for f in self._columns])
        rewards = []
        for rollout, start, end in zip(self.corpus.rollouts, self._starts, self._starts[1:], strict=False):
            earned = np.zeros(len(rollout.turns))  # the turns after a grade earn nothing
            earned[: end - start] = by_role[roles[rollout.dialogue_id]][start:end]
            rewards.append(earned)
        parts = {name: role for name, role in roles.items() if isinstance(role, str)}
        training = Provenance(parts=parts, source_means=model.record.source_means, damage=model.record.damage)
        has_label = set(model.config.label) <= set(self.corpus.metrics)
        label = model.config.label if has_label else label_for(self.corpus, None)
        return Scores(self.corpus, rewards, label=label, training=training)

    def _read(self, model: RewardModel) -> None:
        reading = (model.reader, getattr(model.config, "embeddings", ""), model.record.graders)
        if self._reading == reading:
            return
        seen = [ungraded(rollout, model.record.graders) for rollout in self.corpus.rollouts]
        self._columns: dict[Feature, int] = defaultdict(count().__next__)
        readings = model.reader.read_all(seen)
        entries = entries_of(seen, readings, lambda found: map(self._columns.__getitem__, found))
        self._turns, self._starts, self._reading = entries.turns(len(self._columns)), entries.starts, reading
