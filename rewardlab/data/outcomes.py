"""Which attempts at which task passed. Every diagnosis starts here."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from random import Random

from rewardlab.data.corpus import Corpus
from rewardlab.data.labels import Weights, default_label, is_rated, main_metric, passes, went_well
from rewardlab.data.lists import grouped
from rewardlab.data.masking import masked
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.scores import Scores
from rewardlab.errors import InputError

Data = Corpus | Scores

RARE_IN_PASSES = 0.1
_SAMPLED = 1000  # passes, and as many failures


class Outcomes:
    def __init__(self, corpus: Corpus, label: Weights) -> None:
        self.unmasked = corpus  # for the user's own functions and tables
        self.corpus = masked(corpus)
        self.task_of = corpus.tasks
        self.label = label
        self.passed = passes(corpus, label) if label else {}
        self.went_well = went_well(corpus, label) if label else {}
        self.is_rated = is_rated(corpus, label)

    @cached_property
    def by_key(self) -> dict[Key, Rollout]:
        return {rollout.key: rollout for rollout in self.corpus.rollouts}

    @cached_property
    def judged(self) -> list[Rollout]:
        """The system's own attempts that have an outcome."""
        return [r for r in self.corpus.rollouts if r.key in self.went_well and not r.is_reference]

    def by_task(self, rollouts: Iterable[Rollout]) -> dict[str, list[Rollout]]:
        return grouped((self.task_of[rollout.dialogue_id], rollout) for rollout in rollouts)

    @cached_property
    def passing(self) -> Mapping[str, Sequence[Rollout]]:
        """By task."""
        return self.by_task(rollout for rollout in self.corpus.rollouts if self.passed.get(rollout.key))

    def passes_beside(self, rollout: Rollout) -> Sequence[Rollout]:
        return self.passing.get(self.task_of[rollout.dialogue_id], ())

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

    def usual_in_passes(self, shown_by: Callable[[Rollout], Iterable[Hashable]]) -> set[Hashable]:
        """What many passes of any task show, or passes at least half as often as failures. It is no cause."""

        def shares(passed: bool) -> dict[Hashable, float]:
            rollouts = [rollout for rollout in self.judged if self.went_well[rollout.key] == passed]
            sample = Random(0).sample(rollouts, min(len(rollouts), _SAMPLED))
            counts = Counter(thing for rollout in sample for thing in set(shown_by(rollout)))
            return {thing: count / len(sample) for thing, count in counts.items()}

        in_failures = shares(passed=False)
        in_passes = shares(passed=True)
        bars = {thing: in_failures.get(thing, 0) / 2 for thing in in_passes}
        return {thing for thing, share in in_passes.items() if share > RARE_IN_PASSES or share >= bars[thing]}


def label_in(data: Data) -> Weights:
    return data.label if isinstance(data, Scores) else default_label(corpus_of(data))


def corpus_of(data: Data) -> Corpus:
    if not isinstance(data, Corpus | Scores):
        raise InputError(f"Give a Corpus, as rl.load_corpus returns, or Scores, not {type(data).__name__}.")
    return data.corpus if isinstance(data, Scores) else data


def whole(data: Data) -> Data:
    """What the data was selected from, so that selecting tasks does not change what is said of them."""
    return data.whole if isinstance(data, Scores) else data
