"""Whether a figure earns trust: it must beat chance and every baseline on the same resamples."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from rewardlab.data.grades import Grader, graders_of
from rewardlab.data.labels import went_well
from rewardlab.data.scores import Scores
from rewardlab.errors import listing
from rewardlab.evaluation.bootstrap import Estimate
from rewardlab.evaluation.calibration import beats_chance
from rewardlab.evaluation.comparison import Ranking, main_metrics
from rewardlab.evaluation.judging import judged

TRUST = "Trust it for"
DISTRUST = "Do not trust it for"
OPEN = "Not known"
MIN_TASKS = 10  # with fewer, a bootstrap interval means little
_POWER = 2.8  # standard errors by which a true lead must exceed 0 to show in four tests of five
OWN = "reward"


class Statement(NamedTuple):
    heading: str
    subject: str
    detail: str
    figure: str = ""  # the reward's, in short
    rival: str = ""  # the best baseline's

    @property
    def text(self) -> str:
        return f"{self.subject}: {self.detail}"

    def opened(self, reason: str) -> "Statement":
        """No longer trusted, for this reason."""
        return (
            self._replace(heading=OPEN, detail=f"{self.detail} {reason}") if self.heading == TRUST else self
        )


def statement(
    subject: str, estimates: Mapping[str, Estimate], size: str, tasks: int, advise: bool = False
) -> Statement:
    ours = estimates[OWN]
    if math.isnan(ours.value) and not all(math.isnan(rival.value) for rival in estimates.values()):
        return Statement(OPEN, subject, "this scorer reads the outcome, so that proves nothing.")
    if math.isnan(ours.value):
        return Statement(OPEN, subject, "the data is too little to tell, since no two rollouts differ in it.")
    rivals = {name: estimate for name, estimate in estimates.items() if name != OWN}
    best = max(rivals, key=lambda name: rivals[name].value)
    figure = "{value:.2f} ({low:.2f} to {high:.2f})".format(**ours.columns())
    stated = partial(Statement, subject=subject, figure=figure, rival=f"{rivals[best].value:.2f}, {best}")
    text = f"{figure} {size}; the best baseline, {best}, has {rivals[best].value:.2f}."
    if lost := [f"{name} ({rival.value:.2f})" for name, rival in rivals.items() if rival.value > ours.value]:
        text += f" It loses to {listing(lost, len(lost))}."

    chance = Estimate(0.5, np.full_like(ours.resampled, 0.5), ours.n)
    leads = {"chance": ours.minus(chance)} | {
        f"the {name} baseline": ours.minus(rival) for name, rival in rivals.items()
    }
    unclear = [name for name, lead in leads.items() if not lead.columns()["low"] > 0]
    if tasks < MIN_TASKS:
        advice = f" Bring at least {MIN_TASKS - tasks} more whose attempts differ." if advise else ""
        return stated(
            OPEN, detail=f"{text} With {tasks} tasks to judge by, the data is too little to tell.{advice}"
        )
    if not unclear:
        return stated(TRUST, detail=text)
    if any(lead.columns()["high"] < 0 for lead in leads.values()):
        return stated(DISTRUST, detail=text)
    text += f" The interval includes {unclear[0]}: the data is too little to tell."
    return stated(
        OPEN, detail=text + (_more_tasks([leads[name] for name in unclear], tasks) if advise else "")
    )


def _more_tasks(leads: list[Estimate], tasks: int) -> str:
    """An interval narrows with the square root of the tasks.

    Without a lead, this asks what would show one of 0.05.
    """
    has_lead = all(lead.value > 0.01 for lead in leads)
    factor = max(
        (_POWER * np.nanstd(lead.resampled) / (lead.value if has_lead else 0.05)) ** 2 for lead in leads
    )
    if factor <= 1:
        return " More tasks are unlikely to show a lead of 0.05."
    more = float(f"{tasks * (factor - 1):.2g}")
    return (
        f" About {math.ceil(more):,} more tasks like these {tasks:,} would show "
        f"{'this lead' if has_lead else 'a lead of 0.05'}, if it is real."
    )


def readable_grades(scores: Scores) -> list[Grader]:
    graders = graders_of(scores.whole.corpus, scores.label)
    return [grader for grader in graders if grader.speaker not in scores.training.hidden]


def headline(scores: Scores) -> Statement:
    """The verdict on ranking the label, alone."""
    ranking = Ranking(judged([scores.renamed(OWN)]))
    metric = main_metrics(scores)[0]
    estimates = next(iter(ranking.accuracy([metric]).values()))
    size = "as AUC" if ranking.is_pooled(metric) else "of pairs right"
    stated = statement(f"Ranking by {metric}", estimates, size, ranking.tasks_that_differ(metric))
    return stated.opened("This scorer could read a grade.") if readable_grades(scores) else stated


def is_trusted(scores: Scores) -> bool:
    """Without outcomes to judge by, what training found stands."""
    return headline(scores).heading == TRUST if can_be_judged(scores) else scores.training.trusted


def is_at_chance(scores: Scores) -> bool:
    """Whether enough held-out tasks show that the totals rank no better than chance."""
    if not can_be_judged(scores):
        return bool(scores.training.model_id) and not scores.training.beats_chance
    corpus = scores.corpus
    passed = went_well(scores.corpus, scores.label)
    rows = [
        (corpus.tasks[rollout.dialogue_id], rewards.sum(), passed[rollout.key])
        for rollout, rewards in scores.items()
        if rollout.key in passed
        and not rollout.is_reference
        and scores.part_of(rollout.dialogue_id) == "test"
    ]
    table = pd.DataFrame(rows, columns=["task", "total", "passed"])
    if corpus.has_repeats:
        table = table[table.groupby("task")["passed"].transform("nunique") > 1]
        table["total"] = table["total"] - table.groupby("task")["total"].transform("mean")
    if table["task"].nunique() < MIN_TASKS:
        return False
    return not beats_chance(table["total"].tolist(), table["passed"].tolist(), table["task"].tolist())


def can_be_judged(scores: Scores) -> bool:
    """Whether enough tasks that training did not see have outcomes, and those differ."""
    passed = went_well(scores.corpus, scores.label) if scores.label else {}
    held = {key: did for key, did in passed.items() if scores.part_of(key[0]) == "test"}
    least = MIN_TASKS if scores.training.model_id else 1
    return len({task for task, _ in held}) >= least and len(set(held.values())) > 1
