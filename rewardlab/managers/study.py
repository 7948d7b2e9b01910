"""Experiments in one setting of the simulator, each over several seeds, and stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.data import Corpus
from rewardlab.data.simulator.conversation import exploring, hand_written, played, random_agent, setting_of
from rewardlab.data.simulator.domain import Domain
from rewardlab.data.simulator.transcripts import as_text
from rewardlab.errors import InputError
from rewardlab.evaluation.methods import curves_table, methods_table, within_percent
from rewardlab.managers.learned import LABEL, collect, scale_of, true_credit
from rewardlab.managers.learning import Recipe, evaluate, make_recipe, train_manager
from rewardlab.managers.network import Manager
from rewardlab.reward.model import RewardModel
from rewardlab.reward.train import train
from rewardlab.runs.loop import TrainedPolicy

Runs = Mapping[str, Sequence[TrainedPolicy[Manager]]]  # by name, a run for each seed

FIXED_POLICIES = {"hand-written": hand_written, "random": random_agent}
# A policy needs totals that mean the same for every user, which ranking within a dialogue does not give.
_REWARD = {"encoder": "scratch", "label": LABEL, "max_epochs": 6, "loss": "pointwise", "damage": 0}
# A memory would learn which agent is playing, and pay for that.
_VALUE = {"loss": "value", "head": "signed", "zero_point": "learned", "idle_penalty": 0, "max_epochs": 12}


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
    ) -> list[TrainedPolicy[Manager]]:
        """On the true reward, or on a learned one, scaled to the spread of these rollouts' returns."""
        scale = round(scale_of(reward, rollouts), 2) if reward and rollouts else 1.0
        paid = "redistributed" if options.get("keep_outcome") else "learned" if reward else "true"
        folder = self.out / "policies" / f"{learner}-{paid}"
        chosen = {**self.options, **options, "learner": learner, "reward": reward, "scale": scale}
        chosen.pop("seed", None)
        return [
            train_manager(self.domain, self.setting, out=f"{folder}-seed{seed}", seed=seed, **chosen)
            for seed in self.seeds
        ]

    def learn_reward(self, rollouts: Corpus, **options: Any) -> RewardModel:
        return train(rollouts, out=self.out / "reward", **{**_REWARD, **options})

    def learn_value(self, rollouts: Corpus, **options: Any) -> RewardModel:
        """A reward whose sum so far predicts the outcome, which suits credit and `keep_outcome`."""
        return train(rollouts, out=self.out / "value", **{**_REWARD, **_VALUE, **options})

    def true_credit(self, **options: Any) -> Corpus:
        """Of an agent that slips in most turns: one that recovers from every slip has no turn that counts."""
        count = max(self._tests // 10, 1)
        agent = exploring(hand_written, 0.8)
        return true_credit(agent, self.domain, self.setting, dialogues=count, continuations=32, **options)

    def curves(self, runs: Runs, measure: str, *, yardsticks: bool = False) -> pd.DataFrame:
        """For `plots.progress`: the mean over seeds at each test, with its 95% interval."""
        histories = {name: [run.history for run in seeds] for name, seeds in runs.items()}
        ends = (0, max(run["dialogues"].max() for seeds in histories.values() for run in seeds))
        for name, seeds in self._fixed_policies().items() if yardsticks else ():
            histories[name] = [pd.DataFrame({"dialogues": ends, **runs}) for runs in seeds]
        table = curves_table(histories, "dialogues", measure)
        return within_percent(table) if measure == "success" else table

    def results_table(self, runs: Runs) -> pd.DataFrame:
        """Each method's last test, beside the hand-written and the random policy."""
        measures = ["success", "turns", "return"]
        last = {name: [run.history[measures].iloc[-1].to_dict() for run in runs[name]] for name in runs}
        table = methods_table(last | self._fixed_policies())
        return within_percent(table, table["metric"] == "success")

    def side_by_side(self, runs: Runs) -> Corpus:
        """The first seed's policies with the same new users."""
        agents = {name: seeds[0].policy.greedy for name, seeds in runs.items()}
        return collect(self.domain, self.setting, self._tests, agents=agents, users="new")

    @property
    def _tests(self) -> int:
        return int(self.options.get("test_dialogues", Recipe.test_dialogues))

    def _fixed_policies(self) -> dict[str, list[dict[str, float]]]:
        return {
            name: [evaluate(agent, self.domain, self.setting, self._tests, seed=seed) for seed in self.seeds]
            for name, agent in FIXED_POLICIES.items()
        }
