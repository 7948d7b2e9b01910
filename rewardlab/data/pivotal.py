"""Pivotal turns: those without which a successful rollout would have failed."""

from collections.abc import Callable
from dataclasses import replace

from rewardlab.data.corpus import Corpus
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.progress import progress_bar

Outcome = Callable[[Rollout], float]


def with_pivotal(rollout: Rollout, outcome: Outcome, may_count: Callable[[Turn], bool] = bool) -> Rollout:
    """Blank each response of a successful rollout in turn, and mark those that it needed."""
    passed = outcome(rollout) >= 1
    turns = []
    for index, turn in enumerate(rollout.turns):
        is_needed = passed and may_count(turn) and outcome(rollout.with_turn(index, response="")) < 1
        mark = bool(is_needed) if passed else None
        turns.append(turn if turn.pivotal is mark else replace(turn, pivotal=mark))
    return replace(rollout, turns=tuple(turns))


def mark_pivotal(corpus: Corpus, outcome: Outcome) -> Corpus:
    """Find the pivotal turns. The demo and MultiWOZ come already marked.

    Args:
        corpus: The rollouts.
        outcome: A function that returns True or 1 for a success. It must judge what the turns say, and not
            read the stored metrics.

    Returns:
        A copy of the corpus with `Turn.pivotal` set.

    Example:
        >>> turns = (rl.Turn(response="Hello."), rl.Turn(response="It is 42."))
        >>> corpus = rl.Corpus.from_rollouts([rl.Rollout(dialogue_id="t", rollout_id="a", turns=turns)])
        >>> marked = rl.mark_pivotal(corpus, lambda rollout: "42" in rollout.turns[-1].text)
        >>> [turn.pivotal for turn in marked.rollouts[0].turns]
        [False, True]
    """
    rollouts = progress_bar(corpus.rollouts, desc="Finding pivotal turns", unit="rollout")
    return corpus.with_rollouts(with_pivotal(rollout, outcome) for rollout in rollouts)
