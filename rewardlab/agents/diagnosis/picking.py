"""Choosing among a task's attempts without their outcomes."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from rewardlab.agents.diagnosis.attempts import Attempts, attempts_of
from rewardlab.agents.diagnosis.by_answer import answer_key, stated_answer
from rewardlab.agents.diagnosis.by_patch import source_changes
from rewardlab.agents.diagnosis.by_writes import is_hand_over
from rewardlab.agents.diagnosis.statistics import codes
from rewardlab.agents.steps.writes import Write, comparable, is_prose
from rewardlab.data import Floats, Ints, Key, Rollout, Scores, arguments_of
from rewardlab.data.outcomes import Data, corpus_of, whole
from rewardlab.data.tasks import hashed_fraction
from rewardlab.evaluation import rankings
from rewardlab.reward.linear.regression import Preferences, fit_weights

FOLDS = 10
# Of the share of votes, the model's log-odds and the source's log-odds, before any outcome is seen.
PRIOR_WEIGHTS = np.array([3.0, 0.5, 1.0])
PRIOR_STRENGTH = np.array([0.3, 3.0, 3.0])  # the penalty on moving away from those


def pick(data: Data) -> pd.DataFrame:
    """Choose an attempt at each task, by the attempts' agreement, the model, and each source's record.

    The three are weighed by a fit on the other tasks' outcomes, so a task's own play no part.

    Args:
        data: Scores, or a corpus. Neither needs outcomes.

    Returns:
        A row for each attempt: dialogue_id, rollout_id, votes (the task's attempts with the same writes,
        patch or answer, itself included), score and picked. Where there are outcomes, `attrs["pass rate"]`
        has that of the picks, a random pick, the vote, the best source and the oracle.

    Example:
        >>> def attempt(name, amount):
        ...     turn = rl.Turn(user="Refund order 7.", calls=[rl.Call("refund", {"amount": amount}, "ok")])
        ...     return rl.Rollout(dialogue_id="t", rollout_id=name, turns=(turn,))
        >>> table = rl.pick(rl.Corpus.from_rollouts([attempt("a", 52), attempt("b", 25), attempt("c", 25)]))
        >>> table["votes"].tolist(), table["picked"].tolist()
        ([1, 2, 2], [False, True, False])
    """
    attempts = attempts_of(whole(data))
    rollouts = [rollout for rollout in attempts.corpus.rollouts if not rollout.is_reference]
    table = pd.DataFrame([rollout.key for rollout in rollouts], columns=["dialogue_id", "rollout_id"])
    task = codes([attempts.task_of[rollout.dialogue_id] for rollout in rollouts])
    groups = (attempts.corpus.grouping.of[rollout.dialogue_id] for rollout in rollouts)
    fold = np.array([int(FOLDS * hashed_fraction(group, 2)) for group in groups])
    passed = np.array([attempts.passed.get(rollout.key, np.nan) for rollout in rollouts], dtype=float)
    by_model = _model_scores(whole(data), rollouts)

    votes = _votes(attempts, rollouts)
    score, record = np.zeros((2, len(rollouts)))
    for part in np.unique(fold):
        is_held = fold == part
        seen = np.where(is_held, np.nan, passed)
        records = _source_records(whole(data), rollouts, seen)
        features = np.column_stack([votes / np.bincount(task)[task], by_model, records])
        score[is_held] = (features @ _weights(features, task, seen))[is_held]
        record[is_held] = records[is_held]

    table = table.assign(votes=votes.astype(int), score=score, picked=False)
    table.loc[table.groupby(task)["score"].idxmax(), "picked"] = True
    is_asked = table["dialogue_id"].isin(corpus_of(data).ids).to_numpy()
    table = table[is_asked].reset_index(drop=True)
    if (is_known := is_asked & ~np.isnan(passed)).any():
        rules = {"the picks": score, "a random pick": 0 * score, "the vote": votes}
        rules |= {"the best source": record, "the oracle": passed}
        known = task[is_known], passed[is_known]
        table.attrs["pass rate"] = {name: _pass_rate(rule[is_known], *known) for name, rule in rules.items()}
    return table


def _model_scores(data: Data, rollouts: Sequence[Rollout]) -> Floats:
    if not isinstance(data, Scores):
        return np.zeros(len(rollouts))
    if data.pass_probability:
        chances = [data.pass_probability[rollout.key] for rollout in rollouts]
        return np.asarray(special.logit(np.clip(chances, 1e-6, 1 - 1e-6)))
    totals = np.array([data[rollout.key].sum() for rollout in rollouts])
    return np.asarray(totals / (totals.std() or 1))


def _votes(attempts: Attempts, rollouts: Sequence[Rollout]) -> Floats:
    """Self-consistency (Wang et al., 2023), over what each attempt left behind."""
    votes: dict[Key, int] = {}
    for of_task in attempts.by_task(rollouts).values():
        is_question = not any(map(attempts.writes, of_task))
        left = {rollout.key: _left(attempts, rollout, is_question) for rollout in of_task}
        counts = Counter(left.values())
        votes |= {key: counts[own] for key, own in left.items()}
    return np.array([votes[rollout.key] for rollout in rollouts], dtype=float)


def _left(attempts: Attempts, rollout: Rollout, is_question: bool) -> Hashable:
    """Its patch, its answer, or its writes in any order and without their prose."""
    if rollout.patch is not None:
        changes = source_changes(rollout.patch).items()
        return frozenset((name, change.added, change.removed) for name, change in changes)
    if is_question or stated_answer(attempts, rollout) is not None:
        return answer_key(attempts, rollout)
    gists = (_gist(write) for write in attempts.writes(rollout) if not is_hand_over(write.step.name))
    return frozenset(Counter(gists).items())


def _gist(write: Write) -> Hashable:
    kept = {name: value for name, value in arguments_of(write.step.call).items() if not is_prose(value)}
    return write.key if write.step.commands else (write.step.tool, comparable(kept, write.origins))


def _source_records(data: Data, rollouts: Sequence[Rollout], passed: Floats) -> Floats:
    """The log-odds that each rollout's source passes: here, or without outcomes, in training."""
    sources = pd.Series([rollout.source for rollout in rollouts])
    if np.isnan(passed).all():
        is_ungraded = not attempts_of(data).passed
        means = data.training.source_means if isinstance(data, Scores) and is_ungraded else {}
        rates = sources.map(means).astype(float) / max([1.0, *means.values()])
        return np.asarray(special.logit(rates.fillna(rates.mean()).fillna(0.5).clip(0.02, 0.98)))
    outcomes = pd.Series(passed).groupby(sources)
    rates = (outcomes.transform("sum") + 2 * np.nanmean(passed)) / (outcomes.transform("count") + 2)
    return np.asarray(special.logit(rates.clip(0.02, 0.98)))


def _weights(features: Floats, task: Ints, passed: Floats) -> Floats:
    """Pairwise logistic regression, drawn towards the prior. A task's pairs count as their square root."""
    pairs = [pair for some in rankings.pairs(task, passed) for pair in zip(*some, strict=True)]
    if not pairs:
        return PRIOR_WEIGHTS
    winners, losers = np.transpose(pairs)
    counts = Counter(task[better] for better, _ in pairs)
    preferences = Preferences.of(winners, losers, [counts[task[better]] ** -0.5 for better, _ in pairs])
    matrix = sparse.csr_array(features)
    weights = fit_weights(matrix, [preferences], PRIOR_STRENGTH, np.ones(3), prior=PRIOR_WEIGHTS)
    return np.maximum(weights, 1e-3)  # so that each still breaks a tie


def _pass_rate(score: Floats, task: Ints, passed: Floats) -> float:
    """Of the attempt with the highest score, over tasks. A tie is broken at random."""
    is_top = score == pd.Series(score).groupby(task).transform("max").to_numpy()
    return float(pd.Series(passed[is_top]).groupby(task[is_top]).mean().mean())
