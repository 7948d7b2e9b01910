"""The explorer's bars: the causes and the findings, each with its runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from rewardlab.agents.diagnosis.shares import cause_table
from rewardlab.agents.diagnosis.tasks import task_status
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.display import number
from rewardlab.evaluation.blamed import UNEXPLAINED
from rewardlab.evaluation.blaming import Blame

Json = dict[str, Any]

_RARE = 0.02  # of the failures
_ALWAYS_SHOWN = 6


def statuses(blame: Blame) -> dict[str, str]:
    attempts = blame.outcomes
    if attempts.is_rated:
        return {}
    graded = attempts.by_task(rollout for rollout in attempts.judged if rollout.key in attempts.passed)
    return {task: task_status(attempts, runs) for task, runs in graded.items()}


def cause_rows(blame: Blame, rollouts: Sequence[Rollout]) -> list[Json]:
    """Each cause with its runs, by their places among these rollouts."""
    runs: dict[str, dict[int, None]] = defaultdict(dict)
    for index, rollout in enumerate(rollouts):
        if blamed := blame.of(rollout):
            runs[blamed.cause][index] = None
    rows = [
        {
            "name": row.cause,
            "share": row.share,
            "about": f"{row.failures:,} failures in {row.tasks:,} tasks; {row.low:.0%} to {row.high:.0%}",
            "runs": runs[row.cause],
        }
        for row in cause_table(blame, rollouts).itertuples()
        if row.failures
    ]
    unexplained = [row for row in rows if row["name"] == UNEXPLAINED]
    explained = rows[: len(rows) - len(unexplained)]
    if blame.outcomes.is_rated and not explained:
        return []
    rare = [row for row in explained[_ALWAYS_SHOWN:] if row["share"] < _RARE]
    if len(rare) < 2:
        return rows
    folded = {
        "name": f"{len(rare):,} rarer causes",
        "share": sum(row["share"] for row in rare),
        "about": "The list names each run's own.",
        "runs": {index: None for row in rare for index in row["runs"]},
    }
    return [*explained[: -len(rare)], folded, *unexplained]


def finding_rows(blame: Blame, index_of: Mapping[Key, int]) -> list[Json]:
    associations = blame.diagnosis.associations
    if associations is None:
        return []
    columns = associations.reported or associations.nearest()
    findings = []
    for column, row in zip(columns, associations.table(columns).itertuples(), strict=True):
        turns = {associations.rollouts[i].key: turn for i, turn in associations.habits[column].turns.items()}
        effect = f"{number(row.effect)} ({number(row.low)} to {number(row.high)}) {row.basis}"
        about = f"Difference in outcome: {effect}" if pd.notna(row.effect) else "Too rare to measure"
        name = row.finding if row.clear else f"Unclear: {row.finding}"
        name += " (goes with a better outcome)" if row.effect > 0 else ""
        runs = {index_of[key]: turn for key, turn in turns.items() if key in index_of}
        findings.append({"name": name, "share": row.share, "about": about, "runs": runs})
    return findings
