"""Where each failure went wrong. The explorer, figures and exports all ask here.

Unlike a reward, blame comes after the fact, so it may look at the task's other attempts.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from rewardlab.agents.diagnosis import reasons
from rewardlab.agents.diagnosis.associations import Associations, Habit, associations_of
from rewardlab.agents.diagnosis.attempts import Data, Key, attempts_of, corpus_of, whole
from rewardlab.agents.diagnosis.by_answer import by_answer, stated_answer
from rewardlab.agents.diagnosis.by_harness import by_checks, by_stop
from rewardlab.agents.diagnosis.by_patch import by_patch, edit_turn, rests_on_patch
from rewardlab.agents.diagnosis.by_writes import NEARLY_ALWAYS, OFTEN, Contrast, contrast
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.steps.behaviours import BEHAVIOURS, Behaviour, ends_the_run
from rewardlab.agents.steps.differences import Difference
from rewardlab.agents.steps.patches import source_changes
from rewardlab.agents.steps.step import Step
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores
from rewardlab.evaluation.blamed import LIKELY_FAILED, Basis, Blamed
from rewardlab.evaluation.low_reward import LowReward, as_guess, what_followed, what_it_did
from rewardlab.progress import progress_bar

LARGE_EFFECT = 0.4  # of the outcome's range
_RARE_IN_PASSES = 0.1
_ERRORS = ("failed", "never_recovered", "last_result")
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
        if self.attempts.is_rated and rollout.key in self.attempts.went_well:
            return not self.attempts.went_well[rollout.key]
        return bool(self.scores and self.scores.pass_probability.get(rollout.key, 1) < LIKELY_FAILED)

    def of(self, rollout: Rollout) -> Blamed | None:
        """None for a rollout that did not fail. The strongest basis that says anything decides."""
        if not self.has_failed(rollout):
            return None
        if rollout.key not in self._blamed:
            self._blamed[rollout.key] = self._blame(self.attempts.by_key[rollout.key])
        return self._blamed[rollout.key]

    def _blame(self, rollout: Rollout) -> Blamed:
        """The first that applies: a stop, a difference in what it left behind, a failed check, a habit."""
        attempts = self.attempts
        passes = attempts.passes_beside(rollout)
        checks = by_checks(attempts, rollout)
        blamed = by_stop(attempts, rollout)
        if rests_on_patch(attempts, rollout):  # the patch says all that the writes came to
            blamed = _with_checks(blamed or by_patch(attempts, rollout), checks) or self._by_finding(
                rollout, own_only=True
            )
            blamed = blamed or Blamed(
                None, reasons.patch_not_known(rollout, any(other.patch for other in passes)), basis="guess"
            )
            if blamed.index is None:
                blamed = replace(
                    blamed, index=edit_turn(attempts, rollout, source_changes(rollout.patch or ""))
                )
            return replace(blamed, reference=passes[0].key if passes else None)
        if not attempts.description.profile.effects:  # dialogues, in which nobody calls a tool
            is_delexicalized = bool(goal_domains(rollout.goal))
            blamed = _with_checks(
                blamed or (None if is_delexicalized else by_answer(attempts, rollout)), checks
            )
            blamed = blamed or self._by_finding(rollout, own_only=True)
            by_habit = self._by_finding(rollout)
            lowest = self._by_reward(rollout, passes)
            if by_habit and lowest and by_habit.index is None:
                by_habit = replace(by_habit, index=lowest.index)
            return blamed or by_habit or lowest or Blamed(None, "no turn stands out")
        compared = contrast(attempts, rollout)
        blamed = _with_checks(blamed, checks) if blamed else self._of_agent(rollout, compared, checks)
        assert blamed
        return replace(blamed, reference=compared.reference)

    def _of_agent(self, rollout: Rollout, compared: Contrast, checks: Blamed | None) -> Blamed:
        def by_writes(below: float) -> Blamed | None:
            found = [
                one
                for one, slight in zip(compared.differences, compared.slightness, strict=True)
                if slight < below
            ]
            return self._by_difference(rollout, found, compared.basis) if found else None

        writes = [write.step for write in self.attempts.writes(rollout)]
        # Where the writes are right, none of them is to blame.
        cleared = (
            {step.turn for step in writes} if compared.basis != "none" and not compared.differences else set()
        )
        differing = (
            self._without_a_call(rollout, compared) or by_writes(OFTEN) or by_answer(self.attempts, rollout)
        )
        last = next((step for step in reversed(writes) if not ends_the_run(step)), None)
        is_unchecked = last is not None and compared.basis == "none"
        if checks and last and is_unchecked and not differing:
            reason = (
                f"{checks.reason}. Nothing shows whether its writes are right; this is its last, "
                f"{reasons.call(last)}"
            )
            return replace(checks, index=last.turn, reason=reason)
        if blamed := _with_checks(differing, checks) or self._by_finding(rollout, own_only=True):
            return blamed
        if (
            blamed := by_writes(NEARLY_ALWAYS)
            or self._by_finding(rollout, cleared)
            or (None if is_unchecked else self._by_last_error(rollout))
        ):
            return blamed
        if guess := by_writes(math.inf):
            reason = f"not known. As a guess, though passes differ in such ways too: {guess.reason}"
            return Blamed(guess.index, reason, basis="guess", tool=guess.tool, difference=guess.difference)
        if lowest := self._by_reward(rollout, [], cleared):
            return lowest
        if compared.basis != "none":
            return Blamed(
                None,
                reasons.same_writes(compared.basis, bool(writes), compared.is_equal),
                basis=compared.basis,
            )
        faults = [
            (fault.sentence(subject), turn)
            for fault in self._lasting_faults
            for subject, turn in fault.find(
                rollout, self.attempts.steps(rollout), self.attempts.description.profile
            )
        ]
        reason = reasons.not_known(last, faults, rollout.turn_numbers)
        return Blamed(last.turn, reason, basis="guess", tool=last.name) if last else Blamed(None, reason)

    @cached_property
    def _lasting_faults(self) -> list[Behaviour]:
        """Those that a run ends with, unless many passes end so too."""
        passes = [rollout for runs in self.attempts.passing.values() for rollout in runs][:500]
        profile = self.attempts.description.profile
        return [
            fault
            for fault in (BEHAVIOURS["never_recovered"], BEHAVIOURS["unfinished"])
            if sum(any(fault.find(other, self.attempts.steps(other), profile)) for other in passes)
            <= _RARE_IN_PASSES * len(passes)
        ]

    def _without_a_call(self, rollout: Rollout, compared: Contrast) -> Blamed | None:
        """That says more than the writes which such a run then lacks."""
        passes = self.attempts.passes_beside(rollout)
        # In a conversation, it may rightly have asked first, so there the missing write says more.
        if len(rollout.turns) > 1 and compared.differences:
            return None
        if rollout.calls or not (passes or compared.differences) or not all(other.calls for other in passes):
            return None
        if not compared.differences and stated_answer(self.attempts, rollout):
            return None  # it may have needed none
        reason = "it makes no call at all"
        if compared.differences:
            reason += f"; {reasons.difference(compared.differences, [], compared.basis)}"
        first = compared.differences[0] if compared.differences else None
        return Blamed(
            0 if len(rollout.turns) == 1 else None,
            reason,
            "behaviour",
            compared.basis,
            cause=BEHAVIOURS["no_call"].sentences[0],
            difference=first,
        )

    def _by_last_error(self, rollout: Rollout) -> Blamed | None:
        def error_of(run: Rollout) -> Step | None:
            last = self.attempts.last_step(run)
            return last if last and last.status == "failed" else None

        step = error_of(rollout)
        if (
            not step
            or BEHAVIOURS["never_recovered"] not in self._lasting_faults
            or any(map(error_of, self.attempts.passes_beside(rollout)))
        ):
            return None
        return Blamed(
            step.turn,
            f"it ends on an error: {reasons.failure(step)}",
            "behaviour",
            "finding",
            step.name,
            cause=reasons.cause_of_error(step),
        )

    def _by_difference(self, rollout: Rollout, differing: Sequence[Difference], basis: Basis) -> Blamed:
        first = differing[0]
        steps = self.attempts.steps(rollout)
        index = first.step and first.step.turn
        reason = reasons.difference(differing, steps, basis)
        if first.kind == "missing write":
            # It has no step of its own, but a failed try at it, or a fault that the run shows, may say why.
            tries = [step for step in steps if step.name == first.name and step.status == "failed"]
            made = {write.step.turn for write in self.attempts.writes(rollout)}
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
        if row is None or (own_only and not self._has_own):
            return None
        writes = {write.step.turn for write in self.attempts.writes(rollout)}
        passes = [self._index.get(other.key) for other in self.attempts.passes_beside(rollout)]
        for habit, effect in self._explaining:
            if (
                row not in habit.turns
                or (own_only and not habit.behaviour.is_own)
                or any(other in habit.turns for other in passes)
            ):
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
                reasons.cause_of_error(step)
                if step and step.status == "failed" and habit.behaviour.id in _ERRORS
                else habit.sentence,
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
            and effect[column] < 0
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
        deed = reasons.deed(step) if step and step.effect != "reply" else what_it_did(rollout, index)
        if self.attempts.is_rated and not deed:
            deed = what_followed(rollout, index)
        return Blamed(index, as_guess(deed, reason), basis="reward", tool=step.name if step else "")


def _with_checks(blamed: Blamed | None, checks: Blamed | None) -> Blamed | None:
    return (
        replace(blamed, reason=f"{blamed.reason}. Failed: {checks.reason}")
        if blamed and checks
        else blamed or checks
    )


def blame(data: Data, *, behaviours: Questions = None) -> pd.DataFrame:
    """Where each failure went wrong.

    Parameters
    ----------
    data : A corpus, or scores. A rollout without an outcome counts as failed if its `pass_probability` is
        below 0.5. So does a conversation that is rated below the mean.
    behaviours : Your own, as for `findings`.

    Returns
    -------
    A row for each failure: dialogue_id, rollout_id, turn, reason, kind, tool, argument, got, expected, basis.
    `turn` is missing where the fault is a step never taken, or is not known. `basis` is "log", "expected
    actions", "expected patch", "expected answer", "passing attempt" or "finding". Where `kind` is
    "unexplained", a `basis` of "reward" or "guess" says only where to start reading.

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
    if not attempts_of(data).is_rated:
        attempts_of(data).require_bar()
    return blame_table(Blame(data, behaviours), corpus_of(data).rollouts)


def blame_table(blaming: Blame, rollouts: Sequence[Rollout]) -> pd.DataFrame:
    rows = []
    for rollout in progress_bar(rollouts, desc="Blaming", unit="rollout"):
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
