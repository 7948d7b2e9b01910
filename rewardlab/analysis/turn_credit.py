"""Does the reward land on the right turn, and on the same turn whatever the seed?"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from rewardlab.analysis import rankings
from rewardlab.analysis.baselines import turn_baselines
from rewardlab.analysis.bootstrap import draw_resamples, ratio
from rewardlab.analysis.comparison import COLUMNS, named_apart
from rewardlab.core.corpus import Turn
from rewardlab.core.pivotal import Outcome, mark_pivotal
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError

_TRUTHS: dict[str, Callable[[Turn], float | None]] = {
    "pivotal": lambda turn: turn.pivotal,
    "turn_label": lambda turn: turn.label,
}


def credit(
    scores: Scores, *others: Scores, outcome: Outcome | None = None, resamples: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """How often the better of two turns of a rollout has the higher reward, in `compare`'s columns.

    `metric` says what makes a turn better: being "pivotal", or a higher "turn_label". The table is
    empty for a corpus with neither; `outcome` finds the pivotal turns, as in `mark_pivotal`.
    """
    corpus = scores.corpus.filter(lambda rollout: not rollout.is_reference)
    if outcome is not None:
        corpus = mark_pivotal(corpus, outcome)
    scorers, draws, rows = named_apart([scores, *others]), draw_resamples(len(corpus), resamples, seed), []
    for truth, value_of in _TRUTHS.items():
        sums: dict[str, np.ndarray] = {}
        for index, dialogue in enumerate(corpus):
            for rollout in dialogue.rollouts:
                values = np.array([value_of(turn) for turn in rollout.turns], dtype=float)
                if not (pairs := values[:, None] > values).any():
                    continue
                rewards = {name: one[rollout.key] for name, one in scorers.items()} | turn_baselines(rollout)
                won, count = rankings.wins(
                    rankings.reward_order(np.stack(list(rewards.values()))), pairs[None]
                )
                for name, wins in zip(rewards, won, strict=True):
                    sums.setdefault(name, np.zeros((2, len(corpus))))[:, index] += wins, count[0]
        rows += [
            {"metric": truth, "statistic": "credit", "scorer": name, **ratio(won, pairs, draws).columns()}
            for name, (won, pairs) in sums.items()
        ]
    return pd.DataFrame(rows, columns=COLUMNS)


def doubt(scores: Scores, *others: Scores) -> pd.DataFrame:
    """`scores.turns`, with the mean `reward` over several models and its standard deviation `doubt`."""
    rewards = np.stack([one.turns["reward"] for one in _aligned(scores, others).values()])
    return scores.turns.assign(reward=rewards.mean(0), doubt=rewards.std(0, ddof=1))


def agreement(scores: Scores, *others: Scores) -> pd.DataFrame:
    """A row for each two scorers, with how far they agree.

    `turn_spearman` is the rank correlation of all turn rewards, `same_best_turn` the share of
    rollouts in which both pay the same turn most, and `same_order` the share of pairs of a
    dialogue's rollouts that both put in the same order.
    """
    rows = []
    for (first, a), (second, b) in combinations(_aligned(scores, others).items(), 2):
        dialogue = pd.factorize(a.rollouts["dialogue_id"])[0]
        same: list[bool] = []
        for _, at in rankings.stacks(dialogue, np.ones(len(dialogue), dtype=bool)):
            orders = [rankings.reward_order(one.rollouts["total_reward"].to_numpy()[at]) for one in (a, b)]
            same += (orders[0] == orders[1])[:, np.tri(at.shape[1], k=-1, dtype=bool)].ravel().tolist()
        both = pd.DataFrame({"a": a.turns["reward"], "b": b.turns["reward"]})
        rows.append(
            {
                "first": first,
                "second": second,
                "turn_spearman": both.corr(method="spearman").iloc[0, 1],
                "same_best_turn": np.mean(
                    [x.argmax() == y.argmax() for x, y in zip(a.rewards, b.rewards, strict=True)]
                ),
                "same_order": np.mean(same) if same else np.nan,
            }
        )
    return pd.DataFrame(rows)


def _aligned(scores: Scores, others: tuple[Scores, ...]) -> dict[str, Scores]:
    if not others:
        raise InputError("This needs the scores of two or more models. Train again with another seed.")
    return named_apart([scores, *(other.on(scores.corpus) for other in others)])
