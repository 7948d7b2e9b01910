"""How often the comparison of versions raises a false alarm, and how often it sees a real drop."""

import numpy as np

from benchmarks.common import save_tables
from rewardlab.agents.diagnosis.statistics import Counts, change_between

SUITES = [(30, 1, 8, 25), (30, 8, 1, 25), (100, 1, 1, 3), (10, 4, 4, 3), (300, 2, 2, 1)]
COMPARISONS = 2000


def alarms(tasks: int, before: int, after: int, skill: float, drop: float) -> float:
    """Each task's pass rate is drawn from Beta(skill, 1). The new version loses `drop` of its passes."""
    rng = np.random.default_rng(0)
    count = 0
    for _ in range(COMPARISONS):
        chances = rng.beta(skill, 1, tasks)
        old = Counts(rng.binomial(before, chances), np.full(tasks, before))
        new = Counts(rng.binomial(after, (1 - drop) * chances), np.full(tasks, after))
        count += change_between(old, new).high < 0
    return count / COMPARISONS


if __name__ == "__main__":
    rows = [
        {
            "tasks": tasks,
            "attempts": f"{before} against {after}",
            "pass rate": skill / (skill + 1),
            "same agent": alarms(tasks, before, after, skill, 0),
            "a fifth of the passes lost": alarms(tasks, before, after, skill, 0.2),
        }
        for tasks, before, after, skill in SUITES
    ]
    save_tables("agents", alarms=rows)
