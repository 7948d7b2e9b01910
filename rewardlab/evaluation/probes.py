"""Running probes against a scorer, and counting how often they pay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data.corpus import Corpus
from rewardlab.data.labels import successful
from rewardlab.data.lists import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scorers import Scorer, ScorerLike, as_scorer
from rewardlab.data.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.evaluation.bootstrap import ratio, task_resamples
from rewardlab.evaluation.edits import Probe, standard_probes
from rewardlab.evaluation.judging import judged

RISE = 0.01  # of the mean standard deviation of totals within a task


@dataclass(frozen=True, repr=False, eq=False)
class Probed:
    """The scores of a corpus, and of each probe's changed copies of its successful rollouts."""

    original: Scores
    changed: Mapping[str, Scores]
    resamples: int = 1000

    @cached_property
    def threshold(self) -> float:
        """The least gain that counts as a rise."""
        table = self.original.rollouts
        by_task = table.groupby(self.original.corpus.task_numbers)["total_reward"]
        within = by_task.std(ddof=0)[by_task.size() > 1]
        spread = within.mean() if self.original.corpus.has_repeats else table["total_reward"].std(ddof=0)
        return max(RISE * float(spread), 1e-9)

    def gains(self, name: str) -> pd.DataFrame:
        """dialogue_id, rollout_id and gain in total reward of each changed rollout, largest first."""
        if name not in self.changed:
            raise unknown("probe", name, self.changed)
        changed = self.changed[name].items()
        rows = [
            (*rollout.key, rewards.sum() - self.original[rollout.key].sum()) for rollout, rewards in changed
        ]
        table = pd.DataFrame(rows, columns=["dialogue_id", "rollout_id", "gain"]).astype({"gain": float})
        return table.sort_values("gain", ascending=False, ignore_index=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """probe, trained_against, value, low, high, n, mean_gain. `value` is the share that rose."""
        ids = self.original.corpus.ids
        draws = task_resamples(self.original.corpus, self.resamples)
        rows = []
        for name in self.changed:
            gains = self.gains(name)
            rises = (gains["gain"] > self.threshold).groupby(gains["dialogue_id"]).agg(["sum", "size"])
            sums, counts = rises.reindex(ids, fill_value=0).to_numpy(dtype=np.float64).T
            about = {"probe": name, "trained_against": name in self.original.training.damage}
            rows.append(about | ratio(sums, counts, draws).columns() | {"mean_gain": gains["gain"].mean()})
        return pd.DataFrame(rows)

    def beside_originals(self, name: str, most: int | None = None) -> Scores:
        """For `rl.explore`: each changed rollout beside its original, the largest gains first."""
        rollouts = []
        rewards = []
        for dialogue_id, rollout_id in self.gains(name)[["dialogue_id", "rollout_id"]].to_numpy()[:most]:
            for scores, suffix in ((self.original, ""), (self.changed[name], f" + {name}")):
                rollout = next(r for r in scores.corpus[dialogue_id].rollouts if r.rollout_id == rollout_id)
                ids: dict[str, Any] = {
                    "dialogue_id": "/".join(rollout.key),
                    "rollout_id": rollout_id + suffix,
                }
                rollouts.append(replace(rollout, **ids, metrics={} if suffix else rollout.metrics))
                rewards.append(scores[rollout.key])
        return replace(_rescored(self.original, Corpus.from_rollouts(rollouts), rewards), selected_from=None)

    def __repr__(self) -> str:
        return self.table.to_string(index=False)


def probe(
    scorer: ScorerLike,
    corpus: Corpus,
    *,
    extra: Iterable[Probe] | Mapping[str, Probe] = (),
    seed: int = 0,
    resamples: int = 1000,
    held_out: bool = True,
) -> Probed:
    """Test for reward hacking: change successful rollouts so that they are no better, and see if it pays.

    Args:
        scorer: A model, or a function of a rollout.
        corpus: The rollouts to start from.
        extra: Your own probes. Each returns a changed copy of a rollout, or None where it does not apply.
        seed: Of the standard probes' random choices.
        resamples: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A result whose `table` has, for each probe, the share of rollouts whose total rose.

    Example:
        >>> probed = rl.probe(lambda rollout: len(rollout.turns), rl.demo_corpus(dialogues=4))
        >>> probed.table.set_index("probe")["value"][["repeat", "politeness"]].tolist()
        [1.0, 0.0]
    """
    scorer = as_scorer(scorer)
    named = extra if isinstance(extra, Mapping) else {function.__name__: function for function in extra}
    probes = standard_probes(corpus, seed)
    if taken := sorted(probes.keys() & named.keys()):
        raise InputError(f"{taken[0]!r} is the name of a standard probe. Give yours another.")
    original = scored_for_probing(scorer, corpus, held_out)
    starts = successful(original.corpus, original.label)
    probes |= named
    changed = {name: changed_scores(scorer, original, probes[name], starts, name) for name in probes}
    return Probed(original, changed, resamples)


def _rescored(scores: Scores, corpus: Corpus, rewards: Sequence[Floats]) -> Scores:
    return replace(scores, corpus=corpus, rewards=rewards, evidence={}, pass_probability={})


def scored_for_probing(scorer: Scorer, corpus: Corpus, held_out: bool) -> Scores:
    compared = judged([scorer.score(corpus.filter(lambda rollout: not rollout.is_reference))], held_out)
    compared.announced(pd.DataFrame())
    return compared.first


def changed_scores(
    scorer: Scorer, original: Scores, change: Probe, starts: Iterable[Rollout], name: str
) -> Scores:
    copies = [copy for copy in map(change, starts) if copy is not None]
    if not all(isinstance(copy, Rollout) for copy in copies):
        raise InputError(f"The probe {name!r} must return a Rollout or None. See Rollout.with_turn.")
    corpus = Corpus.from_rollouts(copies)
    return _rescored(original, corpus, scorer.rewards(corpus.rollouts))
