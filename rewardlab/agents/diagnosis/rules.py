"""The rules of blame, in their order. The first that says anything about a failure decides."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from rewardlab.agents.diagnosis import reasons
from rewardlab.agents.diagnosis.associations import Associations, associations_of
from rewardlab.agents.diagnosis.attempts import attempts_of
from rewardlab.agents.diagnosis.by_answer import by_answer, origin_of, stated_answer
from rewardlab.agents.diagnosis.by_habit import Habits
from rewardlab.agents.diagnosis.by_harness import by_checks, by_stop
from rewardlab.agents.diagnosis.by_patch import CAUSES, by_patch, edit_turn, rests_on_patch, source_changes
from rewardlab.agents.diagnosis.by_writes import NEARLY_ALWAYS, OFTEN, Contrast, contrast
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.steps.behaviours import BEHAVIOURS, Behaviour, ends_the_run
from rewardlab.agents.steps.step import Step
from rewardlab.data import Rollout, Scores
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.data.outcomes import RARE_IN_PASSES, Data
from rewardlab.display import number
from rewardlab.evaluation.blamed import UNEXPLAINED, Blamed
from rewardlab.evaluation.trust import TRUST, can_be_judged, headline

STANDS_OUT = 0.15  # standard deviations below the median reward of a turn


class Diagnosis:
    """What the rules know of the whole corpus."""

    def __init__(self, data: Data, behaviours: Questions) -> None:
        self.attempts = attempts_of(data)
        self.scores = data if isinstance(data, Scores) else None
        self.has_own_behaviours = bool(behaviours) if isinstance(behaviours, list) else behaviours is not None
        self._behaviours = behaviours

    def blame(self, rollout: Rollout) -> Blamed:
        failure = Failure(self, rollout)
        if rests_on_patch(self.attempts, rollout):  # the patch says all that the writes came to
            rules, reference = FOR_A_PATCH, next((other.key for other in failure.passes), None)
        elif self.attempts.description.profile.effects:
            rules, reference = FOR_CALLS, failure.compared.reference
        else:
            rules, reference = FOR_WORDS, None
        blamed = next(filter(None, (rule(failure) for rule in rules)), Blamed(None, "not known"))
        if failure.checks and blamed.kind != "failed check":
            blamed = replace(blamed, reason=f"{blamed.reason}. Failed: {failure.checks.reason}")
        if rules is FOR_A_PATCH and blamed.index is None and blamed.kind not in CAUSES:
            changes = source_changes(rollout.patch or "")
            blamed = replace(blamed, index=edit_turn(self.attempts, rollout, changes))
        return replace(blamed, reference=reference)

    @cached_property
    def associations(self) -> Associations | None:
        return associations_of(self.attempts, self._behaviours) if self.attempts.judged else None

    @cached_property
    def habits(self) -> Habits | None:
        return Habits(self.associations) if self.associations else None

    @cached_property
    def lasting_faults(self) -> list[Behaviour]:
        """Those that a run ends with, unless many passes end so too."""
        passes = [rollout for runs in self.attempts.passing.values() for rollout in runs][:500]
        profile = self.attempts.description.profile
        return [
            fault
            for fault in (BEHAVIOURS["never_recovered"], BEHAVIOURS["unfinished"])
            if sum(any(fault.find(other, self.attempts.steps(other), profile)) for other in passes)
            <= RARE_IN_PASSES * len(passes)
        ]

    @cached_property
    def low_reward(self) -> float:
        """A reward below this shows where to start reading. None does unless it has earned some trust."""
        if (scores := self.scores) is None:
            return -math.inf
        if can_be_judged(scores):
            ranking = headline(scores)
            is_trusted, is_at_chance = ranking.heading == TRUST, ranking.is_at_chance
        else:
            training = scores.training
            is_trusted, is_at_chance = training.trusted, bool(training.model_id and not training.beats_chance)
        # Calls are better evidence than a reward, so there it must beat every baseline.
        is_useful = is_trusted if self.attempts.description.profile.effects else not is_at_chance
        rewards = np.concatenate(scores.rewards)
        return float(np.median(rewards) - STANDS_OUT * rewards.std()) - 1e-9 if is_useful else -math.inf


class Failure:
    """What the rules know of one failure."""

    def __init__(self, diagnosis: Diagnosis, rollout: Rollout) -> None:
        self.diagnosis = diagnosis
        self.attempts = diagnosis.attempts
        self.rollout = rollout
        self.passes = self.attempts.passes_beside(rollout)
        self.steps = self.attempts.steps(rollout)
        self.checks = by_checks(self.attempts, rollout)

    @cached_property
    def compared(self) -> Contrast:
        return contrast(self.attempts, self.rollout)

    @cached_property
    def writes(self) -> list[Step]:
        return [write.step for write in self.attempts.writes(self.rollout)]

    @cached_property
    def cleared(self) -> set[int]:
        """Where the writes are right, none of their turns is to blame."""
        are_right = self.compared.basis != "none" and not self.compared.ranked
        return {step.turn for step in self.writes if are_right}

    @cached_property
    def unchecked_write(self) -> Step | None:
        """The last write, if there is nothing to compare the writes with."""
        writes = self.writes if self.compared.basis == "none" else []
        return next((step for step in reversed(writes) if not ends_the_run(step)), None)


Rule = Callable[[Failure], Blamed | None]


def stop(failure: Failure) -> Blamed | None:
    return by_stop(failure.attempts, failure.rollout)


def patch(failure: Failure) -> Blamed | None:
    return by_patch(failure.attempts, failure.rollout)


def answer(failure: Failure) -> Blamed | None:
    is_delexicalized = goal_domains(failure.rollout.goal) and not failure.rollout.calls
    return None if is_delexicalized else by_answer(failure.attempts, failure.rollout)


def no_call(failure: Failure) -> Blamed | None:
    """That says more than the writes which such a run then lacks."""
    rollout, passes = failure.rollout, failure.passes
    lacking = [difference for _, difference in failure.compared.ranked]
    if rollout.calls or not all(other.calls for other in passes):
        return None
    is_one_turn = len(rollout.turns) == 1
    blamed = Blamed(0 if is_one_turn else None, "it makes no call at all", "behaviour")
    blamed = replace(blamed, basis=failure.compared.basis, cause=BEHAVIOURS["no_call"].sentences[0])
    if not lacking:  # a run that states an answer may have needed no call
        return blamed if passes and not stated_answer(failure.attempts, rollout) else None
    if not is_one_turn:  # in a conversation it may rightly have asked first
        return None
    missing = reasons.of_difference(lacking, [], blamed.basis)
    reason = f"{blamed.reason}; {missing.reason}"
    return replace(blamed, reason=reason, difference=lacking[0], expected=missing.expected)


def write(failure: Failure, below: float) -> Blamed | None:
    """The gravest difference in the writes, among those that a share of passes `below` this would show."""
    compared = failure.compared
    found = [one for slight, one in compared.ranked if slight < below]
    if not found:
        return None
    first = found[0]
    origin = ""
    if first.step and first.leaves:
        origin = origin_of(first.leaves[0].got, failure.rollout, failure.steps, first.step.turn)
    blamed = reasons.of_difference(found, failure.steps, compared.basis, origin)
    if first.kind != "missing write":
        return blamed
    # It has no step of its own, but a failed try at it, or a fault that the run shows, may say why.
    tries = [step for step in failure.steps if step.name == first.name]
    if tries and tries[-1].status == "failed":
        return replace(blamed, index=tries[-1].turn, reason=f"{reasons.failure(tries[-1])}. {blamed.reason}")
    habits = failure.diagnosis.habits
    shown = habits and habits.blame(failure.rollout, {step.turn for step in failure.writes})
    if shown and shown.index is not None:
        return replace(blamed, index=shown.index, reason=f"{blamed.reason}. In this turn, {shown.reason}")
    return blamed


def guessed_write(failure: Failure) -> Blamed | None:
    if not (guess := write(failure, math.inf)):
        return None
    reason = f"not known. As a guess, though passes differ in such ways too: {guess.reason}"
    return replace(guess, reason=reason, kind="unexplained", basis="guess", argument="", cause=UNEXPLAINED)


def check(failure: Failure) -> Blamed | None:
    return failure.checks


def check_after_write(failure: Failure) -> Blamed | None:
    checks, last = failure.checks, failure.unchecked_write
    if not (checks and last and failure.rollout.grades_writes):
        return None
    doubt = f"Nothing shows whether its writes are right; this is its last, {reasons.call(last)}"
    return replace(checks, index=last.turn, reason=f"{checks.reason}. {doubt}")


def own_habit(failure: Failure) -> Blamed | None:
    habits = failure.diagnosis.habits if failure.diagnosis.has_own_behaviours else None
    return habits.blame(failure.rollout, own_only=True) if habits else None


def habit(failure: Failure) -> Blamed | None:
    habits = failure.diagnosis.habits
    return habits.blame(failure.rollout, failure.cleared) if habits else None


def last_error(failure: Failure) -> Blamed | None:
    def error_of(rollout: Rollout) -> Step | None:
        last = failure.attempts.last_step(rollout)
        return last if last and last.status == "failed" else None

    step = error_of(failure.rollout)
    is_usual = BEHAVIOURS["never_recovered"] not in failure.diagnosis.lasting_faults
    if not step or failure.unchecked_write or is_usual or any(map(error_of, failure.passes)):
        return None
    reason = f"it ends on an error: {reasons.failure(step)}"
    cause = reasons.cause_of_error(step)
    return Blamed(step.turn, reason, "behaviour", "finding", step.name, cause=cause, shared=(step.name, ""))


def prediction(failure: Failure) -> Blamed | None:
    """Of a run without an outcome: what lowered the model's probability that it passed."""
    scores = failure.diagnosis.scores
    if not (scores and (parts := scores.lowered_by.get(failure.rollout.key))):
        return None
    numbers = failure.rollout.turn_numbers
    listed = "; ".join(f"{words} (turn {numbers[turn]})" for turn, words in parts)
    reason = f"a prediction, not a known cause. The model expects a failure most for this: {listed}"
    index, first = parts[0]
    return Blamed(index, reason, "prediction", "prediction", cause=f"Predicted: {first}")


def lowest_reward(failure: Failure) -> Blamed | None:
    """This is no cause. A structured goal says what was due, so a reward adds nothing to it."""
    rollout, scores = failure.rollout, failure.diagnosis.scores
    if not scores or goal_domains(rollout.goal):
        return None
    rewards = scores[rollout.key].copy()
    rewards[list(failure.cleared)] = math.inf
    index = int(rewards.argmin())
    if not rewards[index] < failure.diagnosis.low_reward:
        return None
    step = next(step for step in failure.steps if step.turn == index)
    deed = reasons.deed(step, rollout.reactions[index] if failure.attempts.is_rated else "")
    among = "the other" if failure.cleared else "all"
    lowest = f"it has the lowest reward of {among} turns, {number(rewards[index])}"
    reason = f"{deed} (a guess: {lowest})" if deed else f"not known. As a guess, {lowest}"
    return Blamed(index, reason, basis="reward", tool=step.name)


def same_writes(failure: Failure) -> Blamed | None:
    if (basis := failure.compared.basis) == "none":
        return None
    reason = reasons.same_writes(basis, bool(failure.writes), failure.compared.is_equal)
    return Blamed(None, reason, basis=basis)


def last_write(failure: Failure) -> Blamed:
    rollout, last = failure.rollout, failure.unchecked_write
    faults = [
        (fault.sentence(subject), turn)
        for fault in failure.diagnosis.lasting_faults
        for subject, turn in fault.find(rollout, failure.steps, failure.attempts.description.profile)
    ]
    reason = reasons.not_known(last, faults, rollout.turn_numbers)
    return Blamed(last.turn, reason, basis="guess", tool=last.name) if last else Blamed(None, reason)


def same_place(failure: Failure) -> Blamed:
    has_pass = any(other.patch for other in failure.passes)
    return Blamed(None, reasons.patch_not_known(failure.rollout, has_pass), basis="guess")


FOR_A_PATCH: Sequence[Rule] = (stop, patch, check, own_habit, prediction, same_place)
FOR_WORDS: Sequence[Rule] = (stop, answer, check, own_habit, habit, prediction, lowest_reward)
FOR_CALLS: Sequence[Rule] = (
    stop,
    no_call,
    partial(write, below=OFTEN),
    answer,
    check_after_write,
    check,
    own_habit,
    partial(write, below=NEARLY_ALWAYS),
    habit,
    last_error,
    prediction,
    # The rest name no cause, and say only where to start reading.
    guessed_write,
    lowest_reward,
    same_writes,
    last_write,
)
