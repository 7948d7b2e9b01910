"""Whether a figure earns trust: it must beat chance and every baseline on the same resamples."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rewardlab.data import Scores, is_rated, pass_rule, went_well
from rewardlab.data.grades import graders_of
from rewardlab.data.labels import is_outcome
from rewardlab.errors import listing
from rewardlab.evaluation.bootstrap import Estimate
from rewardlab.evaluation.comparison import ACCURACIES, Ranking, main_metrics
from rewardlab.evaluation.judging import Judged, Measured, judged

TRUST = "Trust it for"
DISTRUST = "Do not trust it for"
OPEN = "Not known"
MIN_TASKS = 10  # with fewer, a bootstrap interval means little
_POWER = 2.8  # standard errors by which a true lead must exceed 0 to show in four tests of five
OWN = "reward"
_PAIRS_IN_A_TASK = 3  # by which a subset's pairs are turned into the tasks that it rests on
_SUBSETS = {
    "balanced_accuracy": "Ranking whichever source won (balanced accuracy)",
    "similar_length": "Ranking at about equal length",
    "unseen_sources": "Ranking sources left out of training",
}


class Check(NamedTuple):
    """One row of the evidence."""

    heading: str
    subject: str
    detail: str
    figure: str = ""  # the reward's, in short
    rival: str = ""  # the best baseline's
    numbers: Mapping[str, float] = {}  # by their names in `Verdict.figures`
    lead: str = ""  # how the figure stands against the baselines, if there is enough data to say
    is_at_chance: bool = False  # whether enough tasks show no lead over chance

    @property
    def text(self) -> str:
        return f"{self.subject}: {self.detail}"

    def opened(self, reason: str) -> "Check":
        """No longer trusted, for this reason."""
        if self.heading != TRUST:
            return self
        return self._replace(heading=OPEN, detail=f"{self.detail} {reason}", lead="")


def against_baselines(
    subject: str, estimates: dict[str, Estimate], size: str, tasks: int, advise: bool = False
) -> Check:
    """`size` says what the figure is of. With `advise`, an open check says how many tasks would settle it."""
    ours = estimates[OWN]
    rivals = {name: rival for name, rival in estimates.items() if name != OWN and not math.isnan(rival.value)}
    if math.isnan(ours.value) and rivals:
        return Check(OPEN, subject, "this scorer reads the outcome, so that proves nothing.")
    if math.isnan(ours.value):
        return Check(OPEN, subject, "the data is too little to tell, since no two rollouts differ in it.")
    by_chance = Estimate(0.5, np.full_like(ours.resampled, 0.5), ours.n)
    best, rival = max(rivals.items(), key=lambda item: item[1].value, default=("chance", by_chance))
    figure = "{value:.2f} ({low:.2f} to {high:.2f})".format(**ours.columns())
    text = f"{figure} {size}; the best baseline, {best}, has {rival.value:.2f}."
    if lost := [f"{name} ({other.value:.2f})" for name, other in rivals.items() if other.value > ours.value]:
        text += f" It loses to {listing(lost, len(lost))}."
    check = Check(OPEN, subject, text, figure, f"{rival.value:.2f}, {best}")
    if tasks < MIN_TASKS:
        advice = f" Bring at least {MIN_TASKS - tasks} more whose outcomes differ." if advise else ""
        text += f" With {tasks} tasks to judge by, the data is too little to tell."
        return check._replace(detail=text + advice)

    bars = {"chance": by_chance} | {f"the rule “{name}”": other for name, other in rivals.items()}
    leads = {name: ours.minus(bar) for name, bar in bars.items()}
    unclear = [name for name, lead in leads.items() if not lead.columns()["low"] > 0]
    ahead = [name for name, lead in leads.items() if lead.columns()["high"] < 0]
    strongest = max(ahead or unclear or bars, key=lambda name: bars[name].value)
    beside = f"({ours.value:.2f} against {bars[strongest].value:.2f})"
    check = check._replace(is_at_chance="chance" in unclear)
    if not unclear:
        return check._replace(heading=TRUST, lead=f"better than every simple rule {beside}")
    if ahead:
        return check._replace(heading=DISTRUST, lead=f"worse than {strongest} {beside}")
    text += f" The interval includes {unclear[0]}: the data is too little to tell."
    advice = _more_tasks([leads[name] for name in unclear], tasks) if advise else ""
    return check._replace(detail=text + advice, lead=f"not clearly better than {strongest} {beside}")


def _more_tasks(leads: list[Estimate], tasks: int) -> str:
    """An interval narrows with the root of the tasks. Without a lead, this asks what would show 0.05."""
    has_lead = all(lead.value > 0.01 for lead in leads)
    errors = (np.nanstd(lead.resampled) / (lead.value if has_lead else 0.05) for lead in leads)
    factor = (_POWER * max(errors)) ** 2
    if factor <= 1:
        return " More tasks are unlikely to show a lead of 0.05."
    more = float(f"{tasks * (factor - 1):.2g}")
    shown = "this lead" if has_lead else "a lead of 0.05"
    return f" About {math.ceil(more):,} more tasks like these {tasks:,} would show {shown}, if it is real."


def headline(scores: Scores) -> Check:
    """The first check of the evidence, on ranking by the label."""
    return next(ranking_checks(judged([scores.renamed(OWN)])))


def unless_graded(check: Check, scores: Scores) -> Check:
    """Nothing is trusted of a scorer that could read a grade."""
    for grader in graders_of(scores.whole.corpus, scores.label):
        if grader.speaker not in scores.training.hidden:
            return check.opened(f"{grader} gives the outcome away, and this scorer could read it.")
    return check


def ranking_checks(compared: Judged, resamples: int = 1000) -> Iterator[Check]:
    """Those after the first are worked out only when they are asked for."""
    ranking = Ranking(compared, resamples)
    main, *others = main_metrics(compared.first)
    if len(compared.first.label) > 1 and not is_outcome(main):
        main, others = "label", [main, *others]

    noun = "conversations" if is_rated(compared.first.corpus, compared.first.label) else "rollouts"

    def checks(measured: Measured) -> Iterator[Check]:
        for (metric, statistic), estimates in measured.items():
            ours = estimates[OWN]
            tasks = ranking.tasks_that_differ(metric)
            is_pooled = ranking.is_pooled(metric)
            size = f"as AUC across {ours.n:,} {noun}" if is_pooled else f"of {ours.n:,} pairs right"
            if statistic in ACCURACIES:
                subject = f"Ranking by {metric}" + (" (lower is better)" if ranking.signs[metric] < 0 else "")
                check = against_baselines(subject, estimates, size, tasks, advise=metric == main)
                check = check._replace(numbers={metric: ours.value, "ranking": ours.value})
                yield unless_graded(check, compared.first)
            elif metric == main and ours.n:
                tasks = min(tasks, ours.n // _PAIRS_IN_A_TASK)
                check = against_baselines(_SUBSETS[statistic], estimates, size, tasks)
                yield check._replace(numbers={statistic.removesuffix("_accuracy"): ours.value})

    first, *subsets = checks(ranking.accuracy([main]))
    yield first
    yield from checks(ranking.accuracy(others))
    for check in (*subsets, *checks(ranking.without_shortcuts([main]))):
        # Among several subsets, one will look good by luck.
        why = "That counts only once the ranking as a whole is trusted."
        yield check if first.heading == TRUST else check.opened(why)


def can_be_judged(scores: Scores) -> bool:
    """Whether enough tasks that training did not see have outcomes, and those differ."""
    passed = went_well(scores.corpus, scores.label) if scores.label else {}
    held = {key: did for key, did in passed.items() if scores.part_of(key[0]) == "test"}
    least = MIN_TASKS if scores.training.model_id else 1
    return len({task for task, _ in held}) >= least and len(set(held.values())) > 1


def probability_ranking(scores: Scores, resamples: int = 1000) -> Check | None:
    """The probability of passing as a ranker, apart from the reward. None if there is none to judge."""
    rule = pass_rule(scores.whole.corpus, scores.label)
    if not (scores.pass_probability and rule) or is_rated(scores.whole.corpus, scores.label):
        return None
    chances = scores.pass_probability
    at_end = [np.append(np.zeros(len(r.turns) - 1), chances[r.key]) for r in scores.corpus.rollouts]
    ranking = Ranking(judged([replace(scores, rewards=at_end, name=OWN)], held_out=False), resamples)
    estimates = next(iter(ranking.accuracy([rule.metric]).values()))
    size = "as AUC" if ranking.is_pooled(rule.metric) else "of pairs right"
    tasks = ranking.tasks_that_differ(rule.metric)
    check = against_baselines("Ordering rollouts by pass_probability", estimates, size, tasks)
    return unless_graded(check._replace(numbers={"probability": estimates[OWN].value}), scores)


def stored_verdict(scores: Scores) -> dict[str, Any] | None:
    """What a model keeps, so that whoever scores logs without outcomes learns whether to believe it."""
    if not can_be_judged(scores):
        return None

    def stored(check: Check) -> dict[str, Any]:
        return {"trusted": check.heading == TRUST, "headline": check.text}

    probability = probability_ranking(scores.held_out())
    return stored(headline(scores)) | ({"probability": stored(probability)} if probability else {})
