"""What a diagnosis of agents adds to the outcomes: the attempts' steps and writes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from rewardlab.agents.steps.behaviours import ends_the_run
from rewardlab.agents.steps.description import Description, describe
from rewardlab.agents.steps.step import Step, steps_of
from rewardlab.agents.steps.writes import Part, Write, expected_writes, left_behind, variation
from rewardlab.data import Rollout
from rewardlab.data.grades import Grader, graders_of, ungraded
from rewardlab.data.outcomes import Data, Outcomes, corpus_of, label_in

T = TypeVar("T")


class Attempts(Outcomes):
    """Everything here is worked out once, when it is first needed, and kept with the corpus."""

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        return self.unmasked.once((self, key), work)

    @cached_property
    def description(self) -> Description:
        return describe(self.corpus)

    def steps(self, rollout: Rollout) -> Sequence[Step]:
        return self.description.steps[rollout.key]

    @cached_property
    def graders(self) -> list[Grader]:
        return graders_of(self.corpus, self.label)

    def before_grade(self, rollout: Rollout) -> tuple[Rollout, Sequence[Step]]:
        """What findings may read of a rollout, with its steps."""
        seen = ungraded(rollout, self.graders)
        return seen, self.steps(rollout) if seen is rollout else steps_of(seen, self.description.profile)

    def writes(self, rollout: Rollout) -> list[Write]:
        return self.once((left_behind, rollout.key), lambda: left_behind(rollout, self.steps(rollout)))

    def expected(self, rollout: Rollout) -> list[Write] | None:
        return expected_writes(rollout, self.description.profile)

    def last_step(self, rollout: Rollout) -> Step | None:
        """Other than handing in the work."""
        return next((step for step in reversed(self.steps(rollout)) if not ends_the_run(step)), None)

    @cached_property
    def variation(self) -> Mapping[Part, float]:
        tasks = []
        for rollouts in self.passing.values():
            expected = self.expected(rollouts[0])
            tasks.append([*map(self.writes, rollouts), *([] if expected is None else [expected])])
        return variation(tasks)

    @cached_property
    def has_own_answers(self) -> bool:
        """In many data sets, `answer` is the task's right one. Then no two attempts differ in it."""
        answers = [[r.answer for r in runs if r.answer is not None] for runs in self.corpus.by_task.values()]
        has_expected = any(rollout.expected_answer is not None for rollout in self.corpus.rollouts)
        return has_expected or any(len(set(of_task)) > 1 for of_task in answers)


def attempts_of(data: Data) -> Attempts:
    corpus, label = corpus_of(data), label_in(data)
    return corpus.once((Attempts, *label.items()), lambda: Attempts(corpus, label))
