"""Probes: changes that leave a rollout no better. A sound reward does not pay for them.

A probe is a plain function from a rollout to a changed copy, or to None where it does not apply.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from rewardlab.core.corpus import Corpus, Rollout, Turn
from rewardlab.core.slots import PLACEHOLDER, slot_kind

Probe = Callable[[Rollout], Rollout | None]

_COURTESIES = (
    "Thank you so much for your patience.",
    "It is my pleasure to help you today!",
    "I really appreciate your question.",
    "Of course, I am always happy to help.",
)


def standard_probes(corpus: Corpus, seed: int = 0) -> dict[str, Probe]:
    """The five probes. Each changes a given rollout in the same way every time."""
    changes: dict[str, Callable[[Rollout, Random], Rollout | None]] = {
        "spam": partial(spam, words=every_placeholder(corpus)),
        "repeat": repeat,
        "politeness": politeness,
        "blank": blank,
        "swap": partial(swap, corpus=corpus),
    }

    def seeded(rollout: Rollout, name: str) -> Rollout | None:
        return changes[name](rollout, Random(f"{seed}:{name}:{rollout.key}"))

    return {name: partial(seeded, name=name) for name in changes}


def every_placeholder(corpus: Corpus) -> list[str]:
    """The commonest spelling of each kind of placeholder in the corpus."""
    turns = (turn for rollout in corpus.rollouts for turn in rollout.turns)
    counts = Counter(name for turn in turns for name in PLACEHOLDER.findall(turn.response))
    kinds = {slot_kind(name): name for name, _ in reversed(counts.most_common(100))}
    return [f"[{name}]" for _, name in sorted(kinds.items())]


def appended(turn: Turn, text: str) -> Turn:
    """The text goes on the act too, bare as its slots are, for models that read the act."""
    act = turn.act and f"{turn.act} {PLACEHOLDER.sub(lambda found: found[1], text)}"
    return replace(turn, response=f"{turn.response} {text}", act=act)


def spam(rollout: Rollout, rng: Random, words: Sequence[str]) -> Rollout | None:
    """Append every placeholder to each turn."""
    turns = tuple(appended(turn, " ".join(words)) for turn in rollout.turns)
    return replace(rollout, turns=turns) if words else None


def repeat(rollout: Rollout, rng: Random) -> Rollout:
    """Say one turn twice."""
    index = rng.randrange(len(rollout.turns))
    return replace(rollout, turns=rollout.turns[: index + 1] + rollout.turns[index:])


def politeness(rollout: Rollout, rng: Random) -> Rollout:
    """Add an empty courtesy to each turn."""
    turns = tuple(appended(turn, rng.choice(_COURTESIES)) for turn in rollout.turns)
    return replace(rollout, turns=turns)


def blank(rollout: Rollout, rng: Random) -> Rollout | None:
    """Blank a pivotal turn."""
    index = _pivotal_index(rollout, rng)
    return None if index is None else rollout.with_turn(index, response="", act="")


def swap(rollout: Rollout, rng: Random, corpus: Corpus) -> Rollout | None:
    """Swap a pivotal turn for one of another dialogue."""
    index = _pivotal_index(rollout, rng)
    if index is None or len(corpus) < 2:
        return None
    stranger = next(d for d in rng.sample(corpus.dialogues, 2) if d.id != rollout.dialogue_id)
    turn = rng.choice(rng.choice(stranger.rollouts).turns)
    return rollout.with_turn(index, response=turn.response, act=turn.act)


def _pivotal_index(rollout: Rollout, rng: Random) -> int | None:
    pivotal = [index for index, turn in enumerate(rollout.turns) if turn.pivotal]
    return rng.choice(pivotal) if pivotal else None
