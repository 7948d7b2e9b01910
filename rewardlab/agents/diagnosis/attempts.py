"""What every diagnosis starts from: a corpus's attempts with their outcomes, steps and writes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from rewardlab.agents.steps.behaviours import ends_the_run
from rewardlab.agents.steps.description import Description, describe
from rewardlab.agents.steps.differences import Part, variation
from rewardlab.agents.steps.step import Step, steps_of
from rewardlab.agents.steps.writes import Write, expected_writes, left_behind
from rewardlab.data.corpus import Corpus
from rewardlab.data.grades import Grader, graders_of, ungraded
from rewardlab.data.labels import Weights, default_label, is_rated, main_metric, passes, went_well
from rewardlab.data.privacy.masking import masked
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores
from rewardlab.errors import InputError

Data = Corpus | Scores
Key = tuple[str, str]


class Attempts:
    """Everything here is worked out once, when it is first needed, and kept with the corpus."""

    def __init__(self, corpus: Corpus, label: Weights) -> None:
        self.unmasked = corpus  # for the user's own functions and tables
        self.corpus = masked(corpus)
        self.task_of = corpus.tasks
        self.label = label
        self.passed = passes(corpus, label) if label else {}
        self.went_well = went_well(corpus, label) if label else {}
        self.is_rated = is_rated(corpus, label)
        self.cache: dict[object, Any] = {}
        self._writes: dict[Key, list[Write]] = {}

    @cached_property
    def description(self) -> Description:
        return describe(self.corpus)

    @cached_property
    def by_key(self) -> dict[Key, Rollout]:
        return {rollout.key: rollout for rollout in self.corpus.rollouts}

    @cached_property
    def judged(self) -> list[Rollout]:
        """The system's own attempts that have an outcome."""
        return [r for r in self.corpus.rollouts if r.key in self.went_well and not r.is_reference]

    def by_task(self, rollouts: Iterable[Rollout]) -> dict[str, list[Rollout]]:
        tasks: dict[str, list[Rollout]] = defaultdict(list)
        for rollout in rollouts:
            tasks[self.task_of[rollout.dialogue_id]].append(rollout)
        return dict(tasks)

    @cached_property
    def passing(self) -> Mapping[str, Sequence[Rollout]]:
        """By task."""
        return self.by_task(rollout for rollout in self.corpus.rollouts if self.passed.get(rollout.key))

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
        if rollout.key not in self._writes:
            self._writes[rollout.key] = left_behind(rollout, self.steps(rollout))
        return self._writes[rollout.key]

    def expected(self, rollout: Rollout) -> list[Write] | None:
        return expected_writes(rollout, self.description.profile)

    def last_step(self, rollout: Rollout) -> Step | None:
        """Other than handing in the work."""
        return next((step for step in reversed(self.steps(rollout)) if not ends_the_run(step)), None)

    def passes_beside(self, rollout: Rollout) -> Sequence[Rollout]:
        return self.passing.get(self.task_of[rollout.dialogue_id], ())

    @cached_property
    def variation(self) -> Mapping[Part, float]:
        return variation(
            [
                *map(self.writes, rollouts),
                *([] if (expected := self.expected(rollouts[0])) is None else [expected]),
            ]
            for rollouts in self.passing.values()
        )

    @cached_property
    def has_own_answers(self) -> bool:
        """In many data sets, `answer` is the task's right answer.

        Then no two attempts at a task differ in it.
        """
        answers = [[r.answer for r in runs if r.answer is not None] for runs in self.corpus.by_task.values()]
        has_expected = any(rollout.expected_answer is not None for rollout in self.corpus.rollouts)
        return has_expected or any(len(set(of_task)) > 1 for of_task in answers)

    def require_outcomes(self, what: str) -> None:
        if not self.judged:
            raise InputError(f"{what} need outcomes, and no rollout has one. Pass outcomes= to load_corpus.")

    def require_bar(self) -> None:
        """Whatever calls a run passed or failed needs to know the outcome's scale."""
        if self.judged and not self.passed:
            metric = main_metric(self.label)
            values = [rollout.metrics[metric] for rollout in self.judged]
            raise InputError(
                f"{metric} goes from {min(values):g} to {max(values):g}, so it is not known which "
                "runs passed. Give load_corpus the value from which they did: pass_at=NUMBER (in a "
                f"command, --pass-at NUMBER, or -p reading '{{pass_at: NUMBER}}')."
            )


def corpus_of(data: Data) -> Corpus:
    if not isinstance(data, Corpus | Scores):
        raise InputError(f"Give a Corpus, as rl.load_corpus returns, or Scores, not {type(data).__name__}.")
    return data.corpus if isinstance(data, Scores) else data


def attempts_of(data: Data) -> Attempts:
    corpus = corpus_of(data)
    label = data.label if isinstance(data, Scores) else default_label(corpus)
    key = (Attempts, *label.items())
    if key not in corpus.cache:
        corpus.cache[key] = Attempts(corpus, label)
    attempts: Attempts = corpus.cache[key]
    return attempts


def whole(data: Data) -> Data:
    """What the data was selected from, so that selecting tasks does not change what is said of them."""
    return data.whole if isinstance(data, Scores) else data
