"""Does the reward land on the right turn, and on the same turn whatever the seed?"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Corpus, Floats, Ints, Rollout, Scores
from rewardlab.data.labels import Outcome, mark_pivotal, turn_labels
from rewardlab.errors import InputError
from rewardlab.evaluation import rankings
from rewardlab.evaluation.baselines import turn_baselines
from rewardlab.evaluation.bootstrap import ratio, spearman, task_resamples
from rewardlab.evaluation.judging import Judged, Measured, as_table, judged
from rewardlab.evaluation.rankings import auc

# What makes each turn of a rollout better. A wrong step is one with a negative label.
_TRUTHS: dict[str, Callable[[Rollout], Sequence[float | None]]] = {
    "pivotal": lambda rollout: [turn.pivotal for turn in rollout.turns],
    "wrong_step": lambda rollout: [None if label is None else label >= 0 for label in turn_labels(rollout)],
    "turn_label": turn_labels,
}

CREDIT_MEASURES = {
    "pivotal": "credit",
    "wrong_step": "wrong step found",
    "turn_label": "labelled turns",
    "among_writes": "among writes",
}


def credit(
    scores: Scores,
    *others: Scores,
    outcome: Outcome | None = None,
    labels: Any = None,
    resamples: int = 1000,
    seed: int = 0,
    held_out: bool = True,
) -> pd.DataFrame:
    """Step ranking accuracy: how often the better of two turns of a rollout earns more. Chance is 0.5.

    Args:
        scores, *others: The rewards of one or more scorers.
        outcome: A function that finds the pivotal turns, as in `mark_pivotal`.
        labels: A table of step labels, or its path.
        resamples, seed: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        The columns of `compare`. `metric` says what makes a turn better: being "pivotal", a higher
        "turn_label", or not being a "wrong_step", which has a negative label. That last is averaged over
        rollouts, and the others over pairs. "among_writes" compares like with like: the needed and the wrong
        writes of all rollouts, pooled. Conversations also get the `statistic` "spearman": the rank
        correlation with the labels of all turns.

    Example:
        >>> scores = rl.score(lambda r: [turn.label for turn in r.turns], rl.demo_corpus(dialogues=10))
        >>> rl.credit(scores).query("metric == 'turn_label' and scorer == 'lambda'")["value"].tolist()
        [1.0]
    """
    if labels is not None:
        from rewardlab.data.formats.joins import with_labels

        scores = scores.on(with_labels(scores.corpus, labels))
    compared = judged([scores, *others], held_out)
    if outcome is not None:
        marked = mark_pivotal(compared.first.corpus, outcome)
        scorers = {name: scorer.on(marked) for name, scorer in compared.scorers.items()}
        compared = compared._replace(scorers=scorers)
    return compared.announced(as_table(measure_credit(compared, resamples, seed, with_spearman=True)))


def measure_credit(compared: Judged, resamples: int, seed: int = 0, with_spearman: bool = False) -> Measured:
    corpus = compared.first.corpus
    measured = {}
    turns = [turn for rollout in corpus.rollouts for turn in rollout.turns]
    if all(turn.label is None and turn.pivotal is None for turn in turns):
        return {}
    rollout = np.repeat(np.arange(len(corpus.rollouts)), [len(rollout.turns) for rollout in corpus.rollouts])
    task = np.repeat(np.arange(len(corpus)), [len(dialogue.rollouts) for dialogue in corpus])
    rewards = {name: scores.rewards for name, scores in compared.scorers.items()}
    for name, rule in turn_baselines(corpus).items():
        rewards[name] = [np.asarray(rule(one), float) for one in corpus.rollouts]
    flat = {name: np.concatenate(of_scorer).astype(float) for name, of_scorer in rewards.items()}
    levels = {name: rankings.levels(rollout, values) for name, values in flat.items()}
    draws = task_resamples(corpus, resamples, seed)
    for truth, values_of in _TRUTHS.items():
        values = np.array([value for r in corpus.rollouts for value in values_of(r)], dtype=float)
        paired = np.zeros(len(task))
        won = {name: np.zeros(len(task)) for name in levels}
        for better, worse in rankings.pairs(rollout, values):
            paired += np.bincount(rollout[better], minlength=len(task))
            for name, level in levels.items():
                won[name] += np.bincount(rollout[better], rankings.wins(level, better, worse), len(task))
        if paired.any():
            weights = 1 / np.maximum(paired, 1) if truth == "wrong_step" else 1
            counts = np.bincount(task, paired * weights).astype(float)
            sums = {name: np.bincount(task, wins * weights).astype(float) for name, wins in won.items()}
            measured[truth, "credit"] = {name: ratio(sums[name], counts, draws) for name in sums}
    if with_spearman and corpus.is_chats and ("turn_label", "credit") in measured:
        rated = np.array([turn.label for turn in turns], dtype=float)
        varied = [name for name in flat if np.ptp(flat[name])]
        correlations = {name: spearman(flat[name], rated, task[rollout], draws) for name in varied}
        measured["turn_label", "spearman"] = correlations
    if any(turn.calls and turn.label is not None for turn in turns):
        measured |= compared.without_outcome_readers(_among_writes(corpus, flat, task[rollout], draws))
    return measured


def _among_writes(corpus: Corpus, rewards: Mapping[str, Floats], task: Ints, draws: Floats) -> Measured:
    """Needed writes against wrong ones, pooled. Where only writes are labelled, other pairs are too easy."""
    from rewardlab.agents.steps.description import writes_by_turn

    writes = writes_by_turn(corpus)
    labels = np.array([label for r in corpus.rollouts for label in turn_labels(r)], dtype=float)
    counted = np.concatenate(list(map(writes, corpus.rollouts))) & ~np.isnan(labels)
    is_right = labels[counted] > np.nanmin(labels)
    if is_right.all() or not is_right.any():
        return {}
    judge = partial(auc, good=is_right, task=task[counted], resamples=draws, strata=0 * task[counted])
    return {("among_writes", "credit"): {name: judge(own[counted].round(9)) for name, own in rewards.items()}}


def doubt(scores: Scores, *others: Scores) -> pd.DataFrame:
    """How far each turn's reward varies between models, such as one recipe's seeds.

    Args:
        scores, *others: The rewards of two or more models.

    Returns:
        `scores.turns`, with the models' mean `reward` and its standard deviation `doubt`.

    Example:
        >>> corpus = rl.demo_corpus(dialogues=1)
        >>> table = rl.doubt(*(rl.score(lambda r: [level] * len(r.turns), corpus) for level in (1, 2, 3)))
        >>> table[["reward", "doubt"]].values[0].tolist()
        [2.0, 1.0]
    """
    _require_several(others)
    corpus = scores.corpus.filter(lambda rollout: all(rollout.key in other for other in others))
    rewards = np.stack([np.concatenate(scorer.on(corpus).rewards) for scorer in (scores, *others)])
    return scores.on(corpus).turns.assign(reward=rewards.mean(0), doubt=rewards.std(0, ddof=1))


def agreement(scores: Scores, *others: Scores, held_out: bool = True) -> pd.DataFrame:
    """How far scorers agree with each other.

    Args:
        scores, *others: The rewards of two or more scorers.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A row for each two scorers. `turn_spearman` is the rank correlation of all turn rewards,
        `same_best_turn` the share of rollouts in which both pay the same turn most, and `same_order` the
        share of pairs of a task's rollouts that both put in the same order.

    Example:
        >>> scores = rl.score(lambda r: [len(turn.text) for turn in r.turns], rl.demo_corpus(dialogues=4))
        >>> rl.agreement(scores, scores)["same_order"].tolist()
        [1.0]
    """
    _require_several(others)
    compared = judged([scores, *others], held_out)
    rows = []
    task = compared.first.corpus.task_numbers
    for (first, a), (second, b) in combinations(compared.scorers.items(), 2):
        x, y = (rankings.levels(task, scorer.rollouts["total_reward"].to_numpy()) for scorer in (a, b))
        every_pair = rankings.pairs(task, np.arange(len(task), dtype=float))
        same = np.concatenate([rankings.wins(x, i, j) == rankings.wins(y, i, j) for i, j in every_pair])
        both = pd.DataFrame({"a": np.concatenate(a.rewards), "b": np.concatenate(b.rewards)})
        best = np.mean([p.argmax() == q.argmax() for p, q in zip(a.rewards, b.rewards, strict=True)])
        order = same.mean() if len(same) else np.nan
        rows.append((first, second, both.corr(method="spearman").iloc[0, 1], best, order))
    columns = ["first", "second", "turn_spearman", "same_best_turn", "same_order"]
    return compared.announced(pd.DataFrame(rows, columns=columns))


def _require_several(others: tuple[Scores, ...]) -> None:
    if not others:
        raise InputError("This needs the scores of two or more models. Train again with another seed.")
