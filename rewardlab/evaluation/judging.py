"""What all judges share: which rollouts they count, and the table that they return."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from rewardlab.data import Scores, is_rated
from rewardlab.errors import InputError, unknown
from rewardlab.evaluation.baselines import BASELINES
from rewardlab.evaluation.bootstrap import Estimate

COLUMNS = ["metric", "statistic", "scorer", "value", "low", "high", "n"]

Measured = dict[tuple[str, str], dict[str, Estimate]]  # by metric and statistic, then by scorer


class Judged(NamedTuple):
    """Scorers by name, on the same rollouts, and a sentence that says which those are."""

    scorers: dict[str, Scores]
    scope: str
    is_all: bool

    @property
    def first(self) -> Scores:
        return next(iter(self.scorers.values()))

    @property
    def informed(self) -> Scores:
        """The scores that the baselines and the label come from, whatever the scorers' order.

        They are of one whose training data is known, so that no baseline is fitted on the judged outcomes.
        """

        def precedence(scores: Scores) -> tuple[bool, str, str]:
            training = scores.training
            return bool(training.source_means), training.model_id, str(sorted(training.source_means.items()))

        return max(self.scorers.values(), key=precedence)

    def without_outcome_readers(self, measured: Measured) -> Measured:
        """A scorer that reads the outcome cannot be judged by telling rollouts apart."""
        for name in (name for name, scores in self.scorers.items() if scores.training.reads_outcome):
            for estimates in measured.values():
                estimates[name] = estimates[name].undefined()
        return measured

    def announced(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.is_all:
            warnings.warn(self.scope, stacklevel=3)
        table.attrs["scope"] = self.scope
        return table


def judged(scorers: Sequence[Scores], held_out: bool = True) -> Judged:
    """The rollouts that every scorer covers, of the tasks that none was trained on, and no references."""
    whole = scorers[0].corpus
    shared = whole.filter(lambda r: not r.is_reference and all(r.key in scores for scores in scorers))
    if not len(shared):
        apart = "The scorers have no rollout in common. Score the same corpus."
        why = apart if len(scorers) > 1 else "Select some, with rollouts other than the reference."
        raise InputError(f"There is no task to judge. {why}")
    uncovered = sum(not rollout.is_reference for rollout in whole.rollouts) - len(shared.rollouts)
    corpus = shared
    for scores in scorers if held_out else ():
        corpus = scores.on(corpus).held_out().corpus
    trained = len(shared) - len(corpus)
    is_held_out = held_out and any(s.training.model_id or s.training.parts for s in scorers)
    noun = "conversations" if is_rated(whole, scorers[0].label) else "tasks"
    scope = f"Judged on {len(corpus.by_task):,} {'held-out ' if is_held_out else ''}{noun}."
    if not held_out and scorers[0].training.parts:
        scope += " Training tasks are among them, so the figures are too good."
    if trained:
        scope += f" {trained:,} {noun} that training saw, or copies of them, are left out;"
        scope += " held_out=False counts them."
    if uncovered:
        scope += f" {uncovered:,} rollouts that another scorer lacks are left out."
    named = {name: scores.on(corpus) for name, scores in named_apart(scorers).items()}
    return Judged(named, scope, not trained + uncovered)


def named_apart(scorers: Sequence[Scores]) -> dict[str, Scores]:
    """Scorers by name, with a number added to a name that is taken."""
    named: dict[str, Scores] = {}
    for scores in scorers:
        options = (scores.name, *(f"{scores.name} {n}" for n in range(2, len(scorers) + 2)))
        named[next(name for name in options if name not in named and name not in BASELINES)] = scores
    return named


def as_table(measured: Measured, against: str | None = None) -> pd.DataFrame:
    rows = []
    for (metric, statistic), estimates in measured.items():
        if against is not None and against not in estimates:
            raise unknown("scorer", against, estimates)
        for scorer, estimate in estimates.items():
            shown = estimate if against is None else estimate.minus(estimates[against])
            rows.append({"metric": metric, "statistic": statistic, "scorer": scorer, **shown.columns()})
    return pd.DataFrame(rows, columns=COLUMNS)
