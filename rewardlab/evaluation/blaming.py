"""Where each failure went wrong. The explorer, the figures and the tables all ask here.

Unlike a reward, blame comes after the fact, so it may look at the task's other attempts.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from rewardlab.data.outcomes import Data, Outcomes, corpus_of, label_in, whole
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.scores import LIKELY_FAILED, Scores
from rewardlab.evaluation.blamed import Blamed
from rewardlab.evaluation.by_ledger import Ledgers
from rewardlab.progress import progress_bar

if TYPE_CHECKING:
    from rewardlab.agents.diagnosis.rules import Diagnosis

_COLUMNS = "dialogue_id rollout_id turn reason kind tool argument got expected basis".split()


class Blame:
    def __init__(self, data: Data, behaviours: Any = None) -> None:
        self.data = whole(data)
        self.scores = self.data if isinstance(self.data, Scores) else None
        self.outcomes = Outcomes(corpus_of(self.data), label_in(self.data))
        self._behaviours = behaviours
        self._ledgers = Ledgers(self.outcomes)
        self._blamed: dict[Key, Blamed] = {}

    @cached_property
    def diagnosis(self) -> "Diagnosis":
        """All evidence other than a dialogue's ledger. It reads every step of the corpus."""
        from rewardlab.agents.diagnosis.rules import Diagnosis

        return Diagnosis(self.data, self._behaviours)

    def has_failed(self, rollout: Rollout) -> bool:
        known = self.outcomes.went_well if self.outcomes.is_rated else self.outcomes.passed
        if rollout.key in known:
            return not known[rollout.key]
        return bool(self.scores and self.scores.pass_probability.get(rollout.key, 1) < LIKELY_FAILED)

    def of(self, rollout: Rollout) -> Blamed | None:
        """None for a rollout that did not fail."""
        if not self.has_failed(rollout):
            return None
        if rollout.key not in self._blamed:
            self._blamed[rollout.key] = self._blame(self.outcomes.by_key[rollout.key])
        return self._blamed[rollout.key]

    def _blame(self, rollout: Rollout) -> Blamed:
        """What the log states comes first, then the ledger, and then all else."""
        by_ledger = self._ledgers.blame(rollout)
        if by_ledger and not (rollout.stop_reason or rollout.failed_checks):
            return by_ledger
        blamed = self.diagnosis.blame(rollout)
        return by_ledger if by_ledger and blamed.basis != "log" else blamed


def blame(data: Data, *, behaviours: Any = None) -> pd.DataFrame:
    """Where each failure went wrong.

    Args:
        data: A corpus, or scores. A rollout without an outcome counts as failed if its `pass_probability` is
            below 0.5. So does a conversation that is rated below the mean.
        behaviours: Your own, as for `findings`.

    Returns:
        A row for each failure: dialogue_id, rollout_id, turn, reason, kind, tool, argument, got, expected,
        basis. `turn` is missing where the fault is a step never taken, or is not known. `basis` is "log",
        "expected actions", "expected patch", "expected answer", "goal", "passing attempt", "finding" or
        "prediction". Where `kind` is "unexplained", a `basis` of "reward" or "guess" says only where to start
        reading.

    Example:
        >>> def attempt(amount):
        ...     turn = rl.Turn(user="Refund order 7.", calls=[rl.Call("refund", {"amount": amount}, "ok")])
        ...     metrics = {"success": amount == 25}
        ...     return rl.Rollout(dialogue_id="t", rollout_id=str(amount), turns=(turn,), metrics=metrics)
        >>> rl.blame(rl.Corpus.from_rollouts([attempt(25), attempt(52)])).loc[0, "reason"]
        '`refund` has `amount` 52; the passing attempt has 25'
    """
    blaming = Blame(data, behaviours)
    if not blaming.outcomes.is_rated:
        blaming.outcomes.require_bar()
    return blame_table(blaming, corpus_of(data).rollouts)


def blame_table(blaming: Blame, rollouts: Sequence[Rollout]) -> pd.DataFrame:
    rows = []
    for rollout in progress_bar(rollouts, desc="Blaming", unit="rollout"):
        if blamed := blaming.of(rollout):
            turn = None if blamed.index is None else rollout.turn_numbers[blamed.index]
            rows.append((*rollout.key, turn, *(getattr(blamed, name) for name in _COLUMNS[3:])))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"turn": "Int64"})
