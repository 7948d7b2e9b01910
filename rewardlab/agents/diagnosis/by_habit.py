"""Blame by a finding: a habit that goes with failure in the corpus, and that no pass of the task shows."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from rewardlab.agents.diagnosis import reasons
from rewardlab.agents.diagnosis.associations import Associations, Habit
from rewardlab.agents.steps.step import Step
from rewardlab.data import Rollout
from rewardlab.evaluation.blamed import Blamed

LARGE_EFFECT = 0.4  # of the outcome's range
_ERRORS = ("failed", "never_recovered", "last_result")


class Habits:
    def __init__(self, associations: Associations) -> None:
        self.attempts = associations.attempts
        self._row = {rollout.key: row for row, rollout in enumerate(associations.rollouts)}
        self._causes = _possible_causes(associations)

    def blame(self, rollout: Rollout, cleared: Collection[int] = (), own_only: bool = False) -> Blamed | None:
        """The worst that the rollout shows outside the `cleared` turns."""
        passes = [self._row.get(other.key) for other in self.attempts.passes_beside(rollout)]
        for habit, effect in self._causes:
            is_shown = self._row.get(rollout.key) in habit.turns and habit.turns.keys().isdisjoint(passes)
            if is_shown and (habit.behaviour.is_own or not own_only):
                for turn in self._turns(habit, rollout, cleared):
                    return _blamed(habit, effect, turn, self._step(habit, rollout, turn))
        return None

    def _turns(self, habit: Habit, rollout: Rollout, cleared: Collection[int]) -> Iterator[int | None]:
        """Those that show the habit, and can be to blame."""
        behaviour = habit.behaviour
        writes = {write.step.turn for write in self.attempts.writes(rollout)}
        # With nothing to compare the writes with, one of them is likelier wrong than a look-up is.
        only_writes = writes and not cleared and not behaviour.is_own
        seen, steps = self.attempts.before_grade(rollout)
        for subject, turn in behaviour.find(seen, steps, self.attempts.description.profile):
            if habit.subject not in behaviour.forms(subject) or turn in cleared:
                continue
            if only_writes and turn is not None and turn not in writes:
                continue
            step = self._step(habit, rollout, turn)
            if not (step and subject.argument and self._is_ignored(rollout, step, subject.argument)):
                yield turn

    def _step(self, habit: Habit, rollout: Rollout, turn: int | None) -> Step | None:
        steps = (step for step in self.attempts.steps(rollout) if step.turn == turn)
        return min(steps, key=lambda step: step.name != habit.subject.tool, default=None)

    def _is_ignored(self, rollout: Rollout, step: Step, argument: str) -> bool:
        """Whether the same look-up returned the same at this task without the invented value."""
        attempts = self.attempts.corpus.by_task[self.attempts.task_of[rollout.dialogue_id]]
        return step.effect == "read" and any(
            (other.name, other.call.result) == (step.name, step.call.result)
            and not any(given.name == argument and given.unsupported for given in other.arguments)
            for attempt in attempts
            for other in self.attempts.steps(attempt)
        )


def _possible_causes(associations: Associations) -> list[tuple[Habit, float]]:
    """Clear findings with their effects: the user's own first, and then faults in themselves."""
    effect, reach, *_ = associations.overall
    large = -LARGE_EFFECT * np.ptp(associations.regression.outcome)
    is_large = (effect < large) & (effect + reach < large / 2)  # and not by the luck of a few runs
    causes = []
    for column in associations.reported:
        habit = associations.habits[column]
        # Where runs pass or fail, a turn's kind is often a note on the very mistake.
        is_annotation = habit.behaviour.id == "turn_kind" and not associations.attempts.is_rated
        is_harmful = column in associations.clear and effect[column] < 0
        if is_harmful and (habit.is_fault or is_large[column]) and not is_annotation:
            causes.append((habit, float(effect[column])))
    return sorted(causes, key=lambda pair: (not pair[0].behaviour.is_own, not pair[0].is_fault, pair[1]))


def _blamed(habit: Habit, effect: float, turn: int | None, step: Step | None) -> Blamed:
    tool, argument, _ = habit.subject
    reason = reasons.habit(habit, step, effect)
    blamed = Blamed(turn, reason, "behaviour", "finding", tool or (step.name if step else ""), argument)
    if step and step.status == "failed" and habit.behaviour.id in _ERRORS:
        return replace(blamed, cause=reasons.cause_of_error(step), shared=(blamed.tool, ""))
    return replace(blamed, cause=habit.sentence, shared=(tool, argument))
