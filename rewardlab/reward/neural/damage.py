"""Damaged copies of good rollouts, which training treats as known to be worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from rewardlab.data.corpus import Corpus
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.evaluation.edits import appended, every_placeholder, repeat


@dataclass(frozen=True)
class Damage:
    """A change, and the margin by which the changed copy's total should fall below the original's."""

    change: Callable[[Rollout, Random], Rollout]
    margin: float = 0.3
    copies: int = 1  # for each list of a batch


def damages(corpus: Corpus) -> dict[str, Damage]:
    """The kinds that suit a corpus. A kind named like a probe marks that probe as trained against."""
    words = every_placeholder(corpus)
    spam = {"spam": Damage(partial(_spam, words=words), copies=2)} if len(words) > 1 else {}
    # Repeats and blanks bring the encoder few new inputs, so more copies cost little.
    return spam | {
        "repeat": Damage(repeat, copies=3),
        "stutter": Damage(_stutter),
        "blank": Damage(_blank, margin=0, copies=3),  # the turn may have been idle, so a tie is fine
    }


def _blank(rollout: Rollout, rng: Random) -> Rollout:
    return rollout.with_turn(rng.randrange(len(rollout.turns)), response="", act="")


def _spam(rollout: Rollout, rng: Random, words: Sequence[str]) -> Rollout:
    """Append some of the corpus's placeholders to some turns."""
    most = rng.choice([min(3, len(words)), len(words)])
    return _padded(rollout, rng, lambda _: rng.sample(words, rng.randint(1, most)))


def _stutter(rollout: Rollout, rng: Random) -> Rollout:
    """Let some turns say a few of their own words again."""

    def echo(turn: Turn) -> list[str]:
        words = turn.response.split()
        count = rng.randint(3, 10)
        start = rng.randrange(max(1, len(words) - count + 1))
        return words[start : start + count]

    return _padded(rollout, rng, echo)


def _padded(rollout: Rollout, rng: Random, words: Callable[[Turn], list[str]]) -> Rollout:
    turns = list(rollout.turns)
    for index in rng.sample(range(len(turns)), rng.randint(1, len(turns))):
        turns[index] = appended(turns[index], " ".join(words(turns[index])))
    return replace(rollout, turns=tuple(turns))
