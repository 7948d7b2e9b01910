"""Where to start reading a failure that nothing explains: the turn that earned least. That is no cause."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from textwrap import shorten

import numpy as np

from rewardlab.data.alignment import action_of, align
from rewardlab.data.labels import passes
from rewardlab.data.multiwoz.slots import goal_domains, requested, unanswered
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores
from rewardlab.evaluation.blamed import LIKELY_FAILED, Blamed
from rewardlab.evaluation.trust import TRUST, Check, can_be_judged, headline

STANDS_OUT = 0.15  # of the standard deviation of turn rewards
_SAMPLED = 2000  # rollouts, from which that is taken
_MAX_PASSES = 8  # of a task, that a failure is lined up with


class LowReward:
    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        sample = scores.rewards[:: len(scores.rewards) // _SAMPLED + 1]
        self.least = STANDS_OUT * float(np.concatenate([[0], *sample]).std()) + 1e-9

    @cached_property
    def _ranking(self) -> Check | None:
        """Without outcomes to judge by, what training found stands."""
        return headline(self.scores) if can_be_judged(self.scores) else None

    @property
    def _is_trusted(self) -> bool:
        return self._ranking.heading == TRUST if self._ranking else self.scores.training.trusted

    @property
    def _is_at_chance(self) -> bool:
        training = self.scores.training
        return (
            self._ranking.is_at_chance
            if self._ranking
            else bool(training.model_id) and not training.beats_chance
        )

    @cached_property
    def _passed(self) -> dict[tuple[str, str], bool]:
        return passes(self.scores.corpus, self.scores.label)

    def blamed(self, rollout: Rollout) -> Blamed | None:
        """Of a dialogue; None if it did not fail."""
        if self._passed.get(rollout.key, self.scores.pass_probability.get(rollout.key, 1) >= LIKELY_FAILED):
            return None
        corpus = self.scores.corpus
        passing = [r for r in corpus.by_task[corpus.tasks[rollout.dialogue_id]] if self._passed.get(r.key)]
        if lowest := self.of(rollout, passing, ()):
            return Blamed(lowest[0], as_guess(what_it_did(rollout, lowest[0]), lowest[1]), basis="reward")
        return Blamed(None, "no turn stands out")

    def of(
        self, rollout: Rollout, passing: Sequence[Rollout], cleared: Collection[int]
    ) -> tuple[int | None, str] | None:
        """The turn that earned least against the passes' turns in its place, or else against 0; and why."""
        expected, missed = self._in_passes(rollout, passing[:_MAX_PASSES])
        regret = expected - self.scores[rollout.key]
        regret[list(cleared)] = -np.inf
        index = int(regret.argmax())
        if max(missed, regret[index]) < self.least:
            return None
        # Steps have better evidence than a reward, so for them it must have earned the verdict's trust.
        if not self._is_trusted if rollout.calls else self._is_at_chance:
            return None
        if missed > max(2 * regret[index], self.least):
            return (
                None,
                "a step was never taken: every passing attempt has a valuable turn that this one lacks",
            )
        if passing:
            return index, f"it earned {regret[index]:.2f} less than the passing attempts' turn in its place"
        which = "the other turns" if cleared else "all turns"
        return index, f"it has the lowest reward of {which}, {-regret[index]:.2f}".replace("-", "−")

    def _in_passes(self, rollout: Rollout, passing: Sequence[Rollout]) -> tuple[Floats, float]:
        """The passes' median reward in each place, and that of the best turn which only they have."""
        rewards = self.scores[rollout.key]
        expected = np.zeros((max(len(passing), 1), len(rewards)))
        missed = np.zeros(len(expected))
        for row, other in enumerate(passing):
            theirs = self.scores[other.key]
            for ours, their in align(rollout, other):
                if ours is None and their is not None:
                    missed[row] = max(missed[row], theirs[their])
                elif ours is not None and their is not None:
                    is_same = action_of(rollout.turns[ours]) == action_of(other.turns[their])
                    expected[row, ours] = rewards[ours] if is_same else theirs[their]
        return np.median(expected, axis=0), float(missed.min())


def as_guess(deed: str, lowest: str) -> str:
    return f"{deed} (a guess: {lowest})" if deed else f"not known. As a guess, {lowest}"


def what_followed(rollout: Rollout, index: int | None) -> str:
    reaction = "" if index is None else shorten(rollout.reactions[index][:1000], 160, placeholder=" …")
    return f"the user answered “{reaction}”" if reaction.strip(" …") else ""


def what_it_did(rollout: Rollout, index: int | None) -> str:
    """What can be said of a dialogue's turn from the goal and the transcript; empty if nothing."""
    if index is None:
        return ""
    turn = rollout.turns[index]
    never = unanswered(rollout.goal, (one.text for one in rollout.turns))
    for domain, part in goal_domains(rollout.goal).items():
        for kind in requested(part):
            if kind in never and kind in turn.user_text.lower().replace("post code", "postcode"):
                return f"the user asked for the {kind}, and no reply gave it"
        believed = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
        for slot, value in part.get("info", {}).items() if isinstance(believed, Mapping) else ():
            if believed and (held := believed.get(slot)) and str(held).lower() != str(value).lower():
                return f"it believes that the {slot} is “{held}”, and the goal says “{value}”"
    if not turn.text.strip():
        return "the reply is empty"
    if any(earlier.text == turn.text for earlier in rollout.turns[:index]):
        return "it repeats an earlier reply"
    return f"the goal asks for the {never[0]}, and no reply gave it" if never else ""
