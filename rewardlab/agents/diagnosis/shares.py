"""Causes: what share of the failures each kind of mistake explains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rewardlab.agents.diagnosis.attempts import attempts_of
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.diagnosis.statistics import codes, share_with_interval
from rewardlab.data.lists import grouped
from rewardlab.data.outcomes import Data, corpus_of
from rewardlab.data.rollouts import Rollout
from rewardlab.evaluation.blamed import UNEXPLAINED, Blamed
from rewardlab.evaluation.blaming import Blame

_COLUMNS = "cause kind tool argument failures share low high tasks examples".split()
_EXAMPLES = 5


def causes(data: Data, *, behaviours: Questions = None) -> pd.DataFrame:
    """Every failure under one cause, the commonest first.

    Args:
        data: A corpus, or scores. Failures alone will do, if they have expected actions.
        behaviours: Your own, as for `findings`. One that clearly goes with failure can be a cause.

    Returns:
        A row for each cause: cause, kind, tool, argument, failures, share (from low to high at 95%), tasks
        and examples. The last row is "unexplained", so the shares add up to 1.

    Example:
        >>> turn = rl.Turn(user="Where is order 7?", calls=[rl.Call("cancel", {"order": 7}, "ok")])
        >>> graded = {"metrics": {"success": 0}, "expected": ()}
        >>> failure = rl.Rollout(dialogue_id="t", rollout_id="a", turns=(turn,), **graded)
        >>> rl.causes(rl.Corpus.from_rollouts([failure]))[["cause", "share"]].values.tolist()
        [['Extra call to `cancel`', 1.0], ['unexplained', 0.0]]
    """
    attempts_of(data).require_bar()
    return cause_table(Blame(data, behaviours), corpus_of(data).rollouts)


def cause_table(blame: Blame, rollouts: Sequence[Rollout]) -> pd.DataFrame:
    failures = [(rollout, blamed) for rollout in rollouts if (blamed := blame.of(rollout))]
    if not failures:
        return pd.DataFrame(columns=_COLUMNS)
    attempts = blame.outcomes
    group = codes([attempts.corpus.grouping.of[rollout.dialogue_id] for rollout, _ in failures])
    by_cause = {UNEXPLAINED: list[int]()} | grouped(
        (blamed.cause, i) for i, (_, blamed) in enumerate(failures)
    )

    rows = []
    for cause, indexes in by_cause.items():
        by_task = attempts.by_task(failures[index][0] for index in indexes)
        examples = [of_task[0].key for of_task in by_task.values()][:_EXAMPLES]
        first = failures[indexes[0]][1] if cause != UNEXPLAINED else Blamed(None, "")
        share = share_with_interval(np.isin(np.arange(len(failures)), indexes), group)
        rows.append((cause, first.kind, *first.shared, len(indexes), *share, len(by_task), examples))
    rows.sort(key=lambda row: (row[0] == "unexplained", -len(by_cause[row[0]]), row[0]))
    return pd.DataFrame(rows, columns=_COLUMNS)
