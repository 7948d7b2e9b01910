"""Experiments in one setting of the simulator, each over several seeds, and stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rewardlab.core.corpus import Corpus
from rewardlab.errors import InputError
from rewardlab.managers.credit import true_credit
from rewardlab.managers.learned import LABEL, collect, scale_of
from rewardlab.managers.learning import Recipe, evaluate, make_recipe, train_manager
from rewardlab.managers.network import Manager
from rewardlab.reward.model import RewardModel
from rewardlab.reward.training import train
from rewardlab.simulator.agents import exploring, hand_written, played, random_agent
from rewardlab.simulator.conversation import setting_of
from rewardlab.simulator.domain import Domain
from rewardlab.simulator.transcripts import as_text
from rewardlab.training.loop import Trained

Runs = Mapping[str, Sequence[Trained[Manager]]]  # by name, a run for each seed

YARDSTICKS = {"hand-written": hand_written, "random": random_agent}
# A policy needs totals that mean the same for every user, which ranking within a dialogue does not give.
_REWARD: dict[str, Any] = {
    "encoder": "scratch",
    "label": LABEL,
    "max_epochs": 6,
    "loss": "pointwise",
    "damage": 0,
}


@dataclass(frozen=True)
class Study:
    """`options` are keywords of `train_manager`."""

    domain: Domain
    setting: int
    out: Path
    seeds: Sequence[int] = (0,)
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setting_of(self.setting)
        if not self.seeds:
            raise InputError("Give at least one seed, as in [0].")
        for seed in self.seeds:
            make_recipe(**{**self.options, "seed": seed})

    def example(self) -> str:
        """The longest of a few dialogues of the hand-written policy."""
        talks = played(hand_written, self.domain, self.setting, 5, "example")
        return as_text(max(talks, key=lambda talk: len(talk.exchanges)))

    def train(
        self, learner: str, reward: RewardModel | None = None, rollouts: Corpus | None = None, **options: Any
    ) -> list[Trained[Manager]]:
        """On the true reward, or on a learned one, scaled to the spread of these rollouts' returns."""
        scale = round(scale_of(reward, rollouts), 2) if reward and rollouts else 1.0
        folder = self.out / "policies" / f"{learner}-{'learned' if reward else 'true'}"
        chosen = {**self.options, **options, "learner": learner, "reward": reward, "scale": scale}
        chosen.pop("seed", None)
        return [
            train_manager(self.domain, self.setting, out=f"{folder}-seed{seed}", seed=seed, **chosen)
            for seed in self.seeds
        ]

    def learn_reward(self, rollouts: Corpus, **options: Any) -> RewardModel:
        return train(rollouts, out=self.out / "reward", **_REWARD | options)

    def true_credit(self) -> Corpus:
        """Of an agent that slips in most turns: one that recovers from every slip has no turn that counts."""
        count = max(self._tests // 10, 1)
        return true_credit(
            exploring(hand_written, 0.8), self.domain, self.setting, dialogues=count, continuations=32
        )

    def curves(self, runs: Runs, measure: str, *, yardsticks: bool = False) -> pd.DataFrame:
        """For `plots.progress`: the mean over seeds at each test, with its 95% interval."""
        tests = pd.concat(one.history.assign(method=name) for name, seeds in runs.items() for one in seeds)
        if yardsticks:
            ends = [self._yardsticks().assign(dialogues=end) for end in (0, tests["dialogues"].max())]
            tests = pd.concat([tests, *ends])
        table = over_runs(tests, ["method", "dialogues"], measure).rename(columns={"value": measure})
        if measure == "success":
            table[["low", "high"]] = table[["low", "high"]].clip(0, 100)
        return table

    def results_table(self, runs: Runs) -> pd.DataFrame:
        """Each method's last test, beside the yardsticks."""
        last = (one.history.tail(1).assign(method=name) for name, seeds in runs.items() for one in seeds)
        tests = pd.concat([*last, self._yardsticks()])
        return pd.concat(
            over_runs(tests, ["method"], m).assign(metric=m) for m in ("success", "turns", "return")
        )

    def side_by_side(self, runs: Runs) -> Corpus:
        """The first seed's policies with the same new users."""
        agents = {name: seeds[0].policy.greedy for name, seeds in runs.items()}
        return collect(self.domain, self.setting, self._tests, agents=agents, users="new")

    @property
    def _tests(self) -> int:
        return int(self.options.get("test_dialogues", Recipe.test_dialogues))

    def _yardsticks(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"method": name, **evaluate(agent, self.domain, self.setting, self._tests, seed=seed)}
            for name, agent in YARDSTICKS.items()
            for seed in self.seeds
        )


def over_runs(tests: pd.DataFrame, keys: list[str], measure: str) -> pd.DataFrame:
    """Each group's mean, with Student's 95% interval. It covers test users too: each run has its own."""
    found = tests.groupby(keys, sort=False)[measure].agg(["mean", "sem", "size"]).reset_index()
    reach = found["sem"] * stats.t.ppf(0.975, np.maximum(found["size"] - 1, 1))
    least, most = (0, 100) if measure == "success" else (-np.inf, np.inf)
    low, high = (found["mean"] - reach).clip(lower=least), (found["mean"] + reach).clip(upper=most)
    return found[keys].assign(value=found["mean"], low=low, high=high)
