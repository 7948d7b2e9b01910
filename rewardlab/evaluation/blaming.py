"""Where each failure went wrong. The explorer, the figures and the tables all ask here.

Unlike a reward, blame comes after the fact, so it may look at the task's other attempts. For a dialogue with
a structured goal, the turn and the sentence come from one entry of its ledger.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from rewardlab.data import Key, Rollout, Scores
from rewardlab.data.alignment import align
from rewardlab.data.multiwoz.ledger import OFFERS, Line, Values, beliefs_of, ledger, values_of
from rewardlab.data.multiwoz.slots import goal_domains, placeholders, requested, slot_kind, state_slot
from rewardlab.data.outcomes import Data, Outcomes, corpus_of, label_in, whole
from rewardlab.data.scores import LIKELY_FAILED
from rewardlab.data.words import split_words
from rewardlab.evaluation.blamed import Blamed, Kind
from rewardlab.progress import progress_bar

if TYPE_CHECKING:
    from rewardlab.agents.diagnosis.rules import Diagnosis

_COLUMNS = "dialogue_id rollout_id turn reason kind tool argument got expected basis".split()
_MAX_PASSES = 8  # of a task, that a failure is lined up with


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
        "prediction". A `basis` of "reward" or "guess" is no cause, and says only where to start reading.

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


class Fault(NamedTuple):
    """One way in which a dialogue ends short of its goal."""

    kind: Kind
    domain: str
    slot: str = ""
    how: str = ""  # the ledger's word for a wrong offer: contradicts, differs or lacks


class Ledgers:
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self._lines = cache(self._read_lines)  # a pass is read beside each failure of its task

    @cached_property
    def _values(self) -> Values:
        return values_of(self.outcomes.corpus)

    @cached_property
    def _placeholders(self) -> set[str]:
        """A slot that no reply has as a placeholder may be spelled out, and the ledger cannot see that."""
        replies = {turn.text for rollout in self.outcomes.corpus.rollouts for turn in rollout.turns}
        return set(placeholders("\n".join(replies)))

    @cached_property
    def _usual(self) -> set[Hashable]:
        return self.outcomes.usual_in_passes(self._faults)

    def _read_lines(self, key: Key) -> list[tuple[int, Line]]:
        """Those of the goal's domains, each with its turn."""
        turns = enumerate(ledger(self.outcomes.by_key[key], self._values))
        return [(index, line) for index, lines in turns for line in lines if line.is_in_goal]

    def blame(self, rollout: Rollout) -> Blamed | None:
        """The earliest fault that no pass of the task shows, and that is rare in all passes."""
        if rollout.calls or not goal_domains(rollout.goal):
            return None
        passes = self.outcomes.passes_beside(rollout)
        excused = self._usual.union(*map(self._faults, passes))
        faults = {fault: turn for fault, turn in self._faults(rollout).items() if fault not in excused}
        blamed = [
            self._omission(rollout, fault, passes) if turn is None else _offer(rollout, fault, turn)
            for fault, turn in faults.items()
        ]
        return min(blamed, key=lambda one: math.inf if one.index is None else one.index, default=None)

    def _faults(self, rollout: Rollout) -> dict[Fault, int | None]:
        """Each with the turn that committed it. What was never said has none."""
        lines = self._lines(rollout.key)
        faults: dict[Fault, int | None] = {}
        for domain, part in goal_domains(rollout.goal).items():
            own = [(index, line) for index, line in lines if line.domain == domain]
            given = {slot for _, line in own for _, slot in line.given}
            unanswered = sorted(self._placeholders.intersection(requested(part)) - given)
            faults |= {Fault("open request", domain, slot): None for slot in unanswered}
            if "name" in part.get("info", {}):
                continue  # the user names the venue, so none has to be found
            if offers := [(index, line) for index, line in own if _is_offer(line)]:
                faults |= _lasting_mistakes(offers)
            else:
                faults[Fault("no offer", domain)] = None
        return faults

    def _omission(self, rollout: Rollout, fault: Fault, passes: Sequence[Rollout]) -> Blamed:
        """Its turn is where the passes said it, or else where the user asked for it."""
        if fault.kind == "no offer":
            cause = f"No {fault.domain} is offered"
            reason = f"no reply makes an offer for the {fault.domain}"
        else:
            cause = f"The requested {fault.slot} is never given"
            reason = f"the goal asks for the {fault.domain}'s {fault.slot}, and no reply gives it"
        places = {other.key: self._place_in(rollout, other, fault) for other in passes[:_MAX_PASSES]}
        index, reference = None, None
        if counts := Counter(place for place in places.values() if place is not None):
            [(index, _)] = counts.most_common(1)
            reference = next(key for key, place in places.items() if place == index)
            reason += "; a passing attempt does so in this turn"
        elif fault.slot and (index := _asked_in(rollout, fault)) is not None:
            reason += "; the user mentions it before this turn"
        blamed = Blamed(index, reason, fault.kind, "goal", argument=fault.slot, cause=cause)
        return replace(blamed, reference=reference)

    def _place_in(self, rollout: Rollout, passing: Rollout, fault: Fault) -> int | None:
        """The rollout's turn that stands beside the one in which a pass first said what it lacks."""
        for index, line in self._lines(passing.key):
            says = fault.slot in (slot for _, slot in line.given) if fault.slot else _is_offer(line)
            if says and line.domain == fault.domain:
                return next(ours for ours, theirs in align(rollout, passing) if theirs == index)
        return None


def _is_offer(line: Line) -> bool:
    """It has a venue's placeholder, or it describes a venue by more than one value."""
    return any(slot in OFFERS for _, slot in line.given) or len(line.named) > 1


def _lasting_mistakes(offers: Sequence[tuple[int, Line]]) -> dict[Fault, int]:
    """How the last offer goes against the goal, each with the first offer since which it has."""
    since: dict[Fault, int] = {}
    for index, line in offers:
        entries = ((how, slot) for how, slot in (*line.named, *line.belief) if slot != "book")
        faults = (Fault("wrong offer", line.domain, slot, how) for how, slot in entries if how in _AGAINST)
        since = {fault: since.get(fault, index) for fault in faults}
    return since


_AGAINST = {
    "contradicts": "names another {slot}",
    "differs": "is made in the belief that the {slot} is “{believed}”",
    "lacks": "is made before the {slot} is known",
}


def _offer(rollout: Rollout, fault: Fault, index: int) -> Blamed:
    info = goal_domains(rollout.goal)[fault.domain]["info"]
    wanted = next(str(value) for slot, value in info.items() if fault.slot in (slot, state_slot(slot)))
    believed = beliefs_of(rollout.turns[index], fault.domain).get(fault.slot, "")
    mistake = _AGAINST[fault.how].format(slot=fault.slot, believed=believed)
    how = "too early" if fault.how == "lacks" else f"with a wrong {fault.slot}"
    reason = f"the {fault.domain} offer {mistake}; the goal says “{wanted}”, and no later offer corrects that"
    blamed = Blamed(index, reason, fault.kind, "goal", argument=fault.slot, expected=wanted)
    got = believed if fault.how == "differs" else ""
    return replace(blamed, cause=f"The {fault.domain} is offered {how}", got=got)


def _asked_in(rollout: Rollout, fault: Fault) -> int | None:
    for index, turn in enumerate(rollout.turns):
        is_about_it = turn.domains is None or fault.domain in turn.domains
        if is_about_it and fault.slot in map(slot_kind, split_words(turn.user_text)):
            return index
    return None
