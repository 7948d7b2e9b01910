"""Linear fits on the same training tasks, each judged on the same validation tasks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from rewardlab.data.corpus import Corpus
from rewardlab.data.scores import Provenance, Scores
from rewardlab.evaluation.baselines import BASELINES
from rewardlab.evaluation.comparison import ACCURACIES, Ranking, main_metrics
from rewardlab.evaluation.judging import as_table, judged
from rewardlab.evaluation.probes import Probed, probe
from rewardlab.evaluation.turn_credit import CREDIT_MEASURES, measure_credit
from rewardlab.reward.model import RewardModel
from rewardlab.reward.rescoring import Rescorer
from rewardlab.reward.splits import Split
from rewardlab.reward.train import fitted, plan_of

_JUDGED_TURNS = 15_000  # of the validation tasks, at most, so that a change shows in seconds
_PROBED_TURNS = 3_000
_RESAMPLES = 200


class Trial(NamedTuple):
    model: RewardModel
    scores: Scores
    measures: pd.DataFrame  # by measure: value, low, high, and the best `rule` with its `rule_value`
    probes: pd.DataFrame  # by probe: value, low, high


class Trials:
    def __init__(self, train: Corpus, valid: Corpus, options: Mapping[str, Any]) -> None:
        """The first fit chooses its penalty as `rl.train` does. Its label stays the one that is judged."""
        plan = plan_of(train, valid, **options)
        self.first = fitted(plan, None, False, is_reward_only=True)
        self.label = dict(plan.config.weights)
        self.pool = plan.pool
        # A label that a function computes is a metric of the pool by now.
        self.train, self.valid = plan.splits[0][:2] if "label" in plan.functions else (train, valid)
        self.options = {**options, "label": self.label}

        judged_on = self.valid.filter(lambda rollout: not rollout.is_reference).with_given(label=self.label)
        self._rescore = Rescorer(_cut_to(judged_on, _JUDGED_TURNS))
        probed = probe(lambda rollout: 0, _cut_to(judged_on, _PROBED_TURNS))
        self._probed = Rescorer(probed.original.corpus)
        self._changed = {name: Rescorer(of.corpus) for name, of in probed.changed.items() if len(of.corpus)}

    def __call__(self, setting: Mapping[str, Any]) -> Trial:
        plan = plan_of(self.train, self.valid, **self.options | dict(setting))
        without_valid = [Split(self.train, Corpus(()), Corpus(()))]
        model = fitted(plan._replace(splits=without_valid), None, True, is_reward_only=True)
        training = Provenance(source_means=self.first.record.source_means)
        scores = replace(self._rescore(model), label=self.label, training=training)
        changed = {name: rescore(model) for name, rescore in self._changed.items()}
        probes = Probed(self._probed(model), changed, _RESAMPLES).table
        return Trial(model, scores, _measures(scores), probes.set_index("probe") if changed else probes)


def _cut_to(corpus: Corpus, turns: int) -> Corpus:
    share = turns / sum(len(rollout.turns) for rollout in corpus.rollouts)
    return corpus.sample(max(int(share * len(corpus.by_task)), 2)) if share < 1 else corpus


def _measures(scores: Scores) -> pd.DataFrame:
    compared = judged([scores])
    ranking = Ranking(compared, _RESAMPLES).accuracy(main_metrics(scores)[:3])
    table = as_table(ranking | measure_credit(compared, _RESAMPLES)).dropna(subset="value")
    table = table[table["statistic"].isin([*ACCURACIES, "credit"])]
    table.index = [CREDIT_MEASURES.get(metric, f"ranks {metric}") for metric in table["metric"]]
    rules = table[table["scorer"].isin(BASELINES)].sort_values("value").groupby(level=0).last()
    return table[table["scorer"] == scores.name].assign(rule=rules["scorer"], rule_value=rules["value"])
