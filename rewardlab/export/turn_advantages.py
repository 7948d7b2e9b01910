"""From GRPO's advantage A of a completion to one for each of its turns.

Only differences between turns are added.

A turn's *lead* is its credit less the mean credit of the group at that turn, so a constant credit changes
nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rewardlab.data.corpus import Corpus
from rewardlab.data.lists import Floats
from rewardlab.data.returns import discounted_returns
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scorers import Scorer, score

_EPSILON = 1e-4  # that TRL adds to a standard deviation


@runtime_checkable
class Forecaster(Protocol):
    def chances(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """The chance of passing after each turn."""


class Completion(NamedTuple):
    outcome: float  # NaN if no reward function scored it
    advantage: float  # GRPO's
    credit: Floats  # of each turn that the policy wrote


Group = Sequence[Completion]


def credit_of(credit: Any, batch: Corpus, keep_outcome: bool) -> list[Floats]:
    """What each turn changed in the chance of passing, or else its reward."""
    if keep_outcome and isinstance(credit, Forecaster):
        return [np.diff(chances, prepend=0) for chances in credit.chances(batch.rollouts)]

    def by_turn(rollout: Rollout) -> Any:
        """One number says nothing of any one turn, and on the last it would pay for stopping."""
        given = credit(rollout)
        return given if keep_outcome or np.ndim(given) else [given] * len(rollout.turns)

    scorer = credit if isinstance(credit, Scorer) or not callable(credit) else by_turn
    return list(score(scorer, batch).rewards)


def with_outcome_kept(groups: Sequence[Group], lam: float, scale: str) -> list[Floats]:
    """Aₜ = A − (the leads before turn t) · range / σ at λ = 1, and GAE over the same steps below that.

    The mean credit, the range of the outcomes and σ all come from the *other* completions. So what is taken
    from A does not depend on the turn itself or on later ones, and the expected gradient stays exactly
    GRPO's.
    """
    outcomes = np.array([[completion.outcome for completion in group] for group in groups], dtype=float)
    by_turn = []
    for row, group in enumerate(groups):
        for place, (outcome, advantage, credit) in enumerate(group):
            others = outcomes.copy()
            others[row, place] = np.nan
            unit = 0.0 if np.isnan(outcome) else _range_in_advantages(others[row], others, scale)
            if not (unit and len(credit)):
                by_turn.append(np.full(len(credit), advantage))
                continue
            steps = unit * _lead(credit, [*group[:place], *group[place + 1 :]])[:-1]
            by_turn.append(discounted_returns(np.append(steps, advantage - steps.sum()), lam))
    return by_turn


def _range_in_advantages(of_group: Floats, of_batch: Floats, scale: str) -> float:
    """What passing rather than failing is worth. It is 0 in a tied group."""
    known = of_group[~np.isnan(of_group)]
    if len(known) < 2:
        return 0.0
    spread = np.nanstd(of_batch if scale == "batch" else known, ddof=1) + _EPSILON
    return float(np.ptp(known) / (1 if scale == "none" else spread))


def with_credit_added(groups: Sequence[Group], weight: float, scale: str) -> list[Floats]:
    """Aₜ = A + weight · the turn's lead, in standard deviations of the batch unless nothing is scaled."""
    completions = [(completion, group) for group in groups for completion in group]
    leads = [_lead(one.credit, group) * (not np.isnan(one.outcome)) for one, group in completions]
    scored = [lead for lead, (one, _) in zip(leads, completions, strict=True) if not np.isnan(one.outcome)]
    every = np.concatenate([[], *scored])
    spread = 1 if scale == "none" or not len(every) else every.std() + _EPSILON
    return [one.advantage + weight * lead / spread for lead, (one, _) in zip(leads, completions, strict=True)]


def _lead(credit: Floats, group: Group) -> Floats:
    """It is 0 at a turn that no scored completion of the group reached."""
    sums, counts = np.zeros((2, len(credit)))
    for other in (other.credit[: len(credit)] for other in group if not np.isnan(other.outcome)):
        sums[: len(other)] += credit[: len(other)] - other
        counts[: len(other)] += 1
    leads: Floats = sums / np.maximum(counts, 1)
    return leads
