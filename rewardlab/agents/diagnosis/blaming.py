"""Where each failure went wrong. The explorer, figures and exports all ask here.

Unlike a reward, blame comes after the fact, so it may look at the task's other attempts.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
from tqdm import tqdm

from rewardlab.agents.diagnosis import reasons
from rewardlab.agents.diagnosis.associations import Associations, Habit, associations_of
from rewardlab.agents.diagnosis.attempts import Data, Key, attempts_of, corpus_of, whole
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.steps.behaviours import BEHAVIOURS, ends_the_run, events_of
from rewardlab.agents.steps.differences import Difference, differences, signatures, size_of
from rewardlab.agents.steps.step import Step
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores
from rewardlab.evaluation.blamed import LIKELY_FAILED, Basis, Blamed
from rewardlab.evaluation.low_reward import LowReward

LARGE_EFFECT = 0.4  # of the outcome's range
_MAX_PASSES = 16  # of a task, with different writes, that a failure is compared with
_COLUMNS = [
    "dialogue_id",
    "rollout_id",
    "turn",
    "reason",
    "kind",
    "tool",
    "argument",
    "got",
    "expected",
    "basis",
]


class Blame:
    def __init__(self, data: Data, behaviours: Questions = None) -> None:
        data = whole(data)
        self.attempts = attempts_of(data)
        self.scores = data if isinstance(data, Scores) else None
        self._behaviours = behaviours
        self._has_own = not (behaviours is None or (isinstance(behaviours, list) and not behaviours))
        self._low_reward = LowReward(self.scores) if self.scores else None
        self._references: dict[str, dict[Hashable, tuple[Key, list[Step]]]] = {}
        self._blamed: dict[Key, Blamed] = {}

    @cached_property
    def associations(self) -> Associations | None:
        return associations_of(self.attempts, self._behaviours) if self.attempts.judged else None

    @cached_property
    def _index(self) -> dict[Key, int]:
        return {rollout.key: index for index, rollout in enumerate(self.attempts.judged)}

    def has_failed(self, rollout: Rollout) -> bool:
        if rollout.key in self.attempts.passed:
            return not self.attempts.passed[rollout.key]
        return bool(self.scores and self.scores.pass_probability.get(rollout.key, 1) < LIKELY_FAILED)

    def of(self, rollout: Rollout) -> Blamed | None:
        """None for a rollout that did not fail. The strongest basis that says anything decides."""
        if not self.has_failed(rollout):
            return None
        if rollout.key not in self._blamed:
            self._blamed[rollout.key] = self._blame(self.attempts.by_key[rollout.key])
        return self._blamed[rollout.key]

    def _blame(self, rollout: Rollout) -> Blamed:
        passing = self.attempts.passing.get(self.attempts.task_of[rollout.dialogue_id], [])[:_MAX_PASSES]
        if not self.attempts.description.profile.effects:  # dialogues, in which nobody calls a tool
            by_own = self._by_finding(rollout, own_only=True) if self._has_own else None
            if blamed := by_own or self._by_reward(rollout, passing):
                return blamed
            return (None if self.scores else self._by_finding(rollout)) or Blamed(None, "no turn stands out")

        basis, reference, differing = self._contrast(rollout)
        writes = self.attempts.writes(rollout)
        if differing:
            return replace(self._by_difference(rollout, differing, basis), reference=reference)
        # Where the writes are right, none of them is to blame.
        cleared = {step.turn for step in writes} if basis != "none" else set()
        blamed = self._by_finding(rollout, cleared) or self._by_reward(rollout, [], cleared)
        if blamed:
            return replace(blamed, reference=reference)
        if basis != "none":
            return Blamed(None, reasons.same_writes(basis, bool(writes)), basis=basis, reference=reference)
        faults = [behaviour for behaviour in BEHAVIOURS.values() if behaviour.is_fault]
        events = list(
            events_of(rollout, self.attempts.steps(rollout), self.attempts.description.profile, faults)
        )
        last = self._last_write(rollout)
        reason = reasons.not_known(last, events, rollout.turn_numbers)
        return Blamed(last.turn, reason, basis="guess", tool=last.name) if last else Blamed(None, reason)

    def _contrast(self, rollout: Rollout) -> tuple[Basis, Key | None, list[Difference]]:
        """Against the expected actions, or else the passing attempt whose writes differ least."""
        writes = self.attempts.writes(rollout)
        tolerance = self.attempts.tolerance
        options = [
            (differences(writes, theirs, tolerance), key) for key, theirs in self._passing_writes(rollout)
        ]
        differing, nearest = min(options, key=lambda option: size_of(option[0]), default=([], None))
        if (expected := self.attempts.expected(rollout)) is not None:
            return "expected actions", nearest, differences(writes, expected, tolerance)
        return "passing attempt" if nearest else "none", nearest, differing

    def _passing_writes(self, rollout: Rollout) -> list[tuple[Key, list[Step]]]:
        task = self.attempts.task_of[rollout.dialogue_id]
        references = self._references.setdefault(task, {})
        if not references:
            for other in self.attempts.passing.get(task, ()):
                writes = self.attempts.writes(other)
                references.setdefault(signatures(writes), (other.key, writes))
        if same := references.get(signatures(self.attempts.writes(rollout))):
            return [same]
        return list(islice(references.values(), _MAX_PASSES))

    def _by_difference(self, rollout: Rollout, differing: Sequence[Difference], basis: Basis) -> Blamed:
        first = differing[0]
        steps = self.attempts.steps(rollout)
        index = first.step and first.step.turn
        reason = reasons.difference(differing, steps, basis)
        if first.kind == "missing write":
            # It has no step of its own, but a failed try at it, or a fault that the run shows, may say why.
            tries = [step for step in steps if step.name == first.name and step.status == "failed"]
            made = {step.turn for step in self.attempts.writes(rollout)}
            if tries and not any(step.name == first.name and step.turn > tries[-1].turn for step in steps):
                index = tries[-1].turn
                reason = f"{reasons.failure(tries[-1])}. {reason}"
            elif (shown := self._by_finding(rollout, made)) and shown.index is not None:
                index = shown.index
                reason = f"{reason}. In this turn, {shown.reason}"
        argument = first.leaves[0].name if first.leaves else ""
        return Blamed(index, reason, first.kind, basis, first.name, argument, reasons.cause_of(first), first)

    def _by_finding(
        self, rollout: Rollout, cleared: Collection[int] = (), *, own_only: bool = False
    ) -> Blamed | None:
        """The worst finding that the run shows: the user's own first, and then faults in themselves."""
        row = self._index.get(rollout.key)
        if row is None:
            return None
        writes = {step.turn for step in self.attempts.writes(rollout)}
        for habit, effect in self._explaining:
            if row not in habit.turns or (own_only and not habit.behaviour.is_own):
                continue
            turns = [turn for turn in self._turns_showing(habit, rollout) if turn not in cleared]
            # With nothing to compare the writes with, one of them is likelier wrong than a look-up is.
            if writes and not cleared and not habit.behaviour.is_own:
                turns = [turn for turn in turns if turn is None or turn in writes]
            if not turns:
                continue
            steps = [step for step in self.attempts.steps(rollout) if step.turn == turns[0]]
            step = min(steps, key=lambda step: step.name != habit.subject.tool, default=None)
            tool = habit.subject.tool or (step.name if step else "")
            reason = reasons.habit(habit, step, effect)
            return Blamed(
                turns[0],
                reason,
                "behaviour",
                "finding",
                tool,
                habit.subject.argument,
                habit.sentence,
                habit=habit,
            )
        return None

    def _turns_showing(self, habit: Habit, rollout: Rollout) -> list[int | None]:
        sightings = habit.behaviour.find(
            *self.attempts.before_grade(rollout), self.attempts.description.profile
        )
        return [turn for subject, turn in sightings if habit.subject in habit.behaviour.forms(subject)]

    @cached_property
    def _explaining(self) -> list[tuple[Habit, float]]:
        """The clear findings that can be a cause. What is no fault in itself must have a large effect."""
        associations = self.associations
        assert associations is not None
        effect, reach, *_ = associations.overall
        large = -LARGE_EFFECT * np.ptp(associations.regression.outcome)
        is_large = (effect < large) & (effect + reach < large / 2)  # and not by the luck of a few runs
        causes = [
            (habit, float(effect[column]))
            for column in associations.reported
            if column in associations.clear
            and ((habit := associations.habits[column]).is_fault or is_large[column])
        ]
        return sorted(causes, key=lambda pair: (not pair[0].behaviour.is_own, not pair[0].is_fault, pair[1]))

    def _by_reward(
        self, rollout: Rollout, passing: Sequence[Rollout], cleared: Collection[int] = ()
    ) -> Blamed | None:
        lowest = self._low_reward and self._low_reward.of(rollout, passing, cleared)
        if not lowest:
            return None
        index, reason = lowest
        step = (
            next((step for step in self.attempts.steps(rollout) if step.turn == index), None)
            if rollout.calls
            else None
        )
        if step and step.effect != "reply":
            reason = f"{reasons.failure(step) if step.status == 'failed' else reasons.call(step)}; {reason}"
        tool = step.name if step else ""
        cause = f"A low reward for {f'`{tool}`' if tool else 'a reply'}"
        return Blamed(index, reason, "low reward", "reward", tool, cause=cause)

    def _last_write(self, rollout: Rollout) -> Step | None:
        writes = [
            s for s in self.attempts.writes(rollout) if not self.attempts.tolerance.ignores_tool(s.name)
        ]
        return next((step for step in reversed(writes) if not ends_the_run(step)), None)


def blame(data: Data, *, behaviours: Questions = None) -> pd.DataFrame:
    """Where each failure went wrong.

    Parameters
    ----------
    data : A corpus, or scores. A rollout without an outcome counts as failed if its `pass_probability` is
        below 0.5.
    behaviours : Your own, as for `findings`.

    Returns
    -------
    A row for each failure: dialogue_id, rollout_id, turn, reason, kind, tool, argument, got, expected, basis.
    `turn` is missing where the fault is a step never taken, or is not known. `basis` is, strongest first,
    "expected actions", "passing attempt", "finding", "reward", "guess" (the last write) or "none".

    Examples
    --------
    >>> import rewardlab as rl
    >>> def attempt(amount):
    ...     turn = rl.Turn(user="Refund order 7.", calls=[rl.Call("refund", {"amount": amount}, "ok")])
    ...     metrics = {"success": amount == 25}
    ...     return rl.Rollout(dialogue_id="t", rollout_id=str(amount), turns=(turn,), metrics=metrics)
    >>> rl.blame(rl.Corpus.from_rollouts([attempt(25), attempt(52)])).loc[0, "reason"]
    '`refund` has `amount` 52; the passing attempt has 25'
    """
    attempts_of(data).require_bar()
    return blame_table(Blame(data, behaviours), corpus_of(data).rollouts)


def blame_table(blaming: Blame, rollouts: Sequence[Rollout]) -> pd.DataFrame:
    rows = []
    for rollout in tqdm(rollouts, desc="Blaming", unit="rollout", delay=2):
        if blamed := blaming.of(rollout):
            turn = None if blamed.index is None else rollout.turn_numbers[blamed.index]
            values = reasons.values(blamed.difference) if blamed.difference else ("", "")
            rows.append(
                (
                    *rollout.key,
                    turn,
                    blamed.reason,
                    blamed.kind,
                    blamed.tool,
                    blamed.argument,
                    *values,
                    blamed.basis,
                )
            )
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"turn": "Int64"})
