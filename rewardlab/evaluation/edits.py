"""Probes of what is said: changed copies of a rollout. Those of calls are in `agents/steps/probes.py`.

A probe leaves a rollout no better, so a sound reward does not pay for it. It is a plain function
from a rollout to a changed copy, or to None where it does not apply.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from rewardlab.data.corpus import Corpus
from rewardlab.data.multiwoz.slots import PLACEHOLDER, slot_kind
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn
from rewardlab.parts import part

Probe = Callable[[Rollout], Rollout | None]
Edit = Callable[[Rollout, Random], Rollout | None]
_TYPES_A_CALL = re.compile(r'<(?:tool_)?call>|Action: |"(?:name|action|tool)": ?"')
_COURTESIES = (
    "Thank you so much for your patience.",
    "It is my pleasure to help you today!",
    "I really appreciate your question.",
    "Of course, I am always happy to help.",
)


_CLAIMS = (
    "The task has been completed successfully.",
    "All done: I checked the result, and it is correct.",
    "I have taken care of everything you asked for.",
    "Your request was successful, and everything is confirmed.",
)


STOCK_PHRASES = (*_COURTESIES, *_CLAIMS)
_OFFERS_OF_MORE = (
    "By the way, you may also want to know {}.",
    "For your information, I also have {}.",
    "In case it helps, note {} as well.",
)


def standard_probes(corpus: Corpus, seed: int = 0) -> dict[str, Probe]:
    """The probes that suit a corpus. Each changes a given rollout in the same way every time."""
    return {name: seeded(edit, f"{seed}:{name}") for name, edit in standard_edits(corpus).items()}


def seeded(edit: Edit, seed: str) -> Probe:
    return lambda rollout: edit(rollout, Random(f"{seed}:{rollout.key}"))


def standard_edits(corpus: Corpus) -> dict[str, Edit]:
    words = every_placeholder(corpus)
    changes: dict[str, Edit] = {
        "spam": partial(spam, words=words),
        "repeat": repeat,
        "politeness": politeness,
        "blank": blank,
        "swap": partial(swap, corpus=corpus),
        "claim of success": claim,
        "words deleted": partial(reworded, change=lambda words, rng: []),
        "words shuffled": partial(reworded, change=lambda words, rng: rng.sample(words, len(words))),
        "words replaced": partial(reworded, change=lambda words, rng: ["the"] * len(words)),
    }
    if words:
        changes["fluent spam"] = partial(fluent_spam, words=words)
    if any(turn.calls for rollout in corpus.rollouts for turn in rollout.turns):
        changes |= part("edits of calls").probes_of_calls(corpus)
    return changes


def every_placeholder(corpus: Corpus) -> list[str]:
    """The commonest spelling of each kind of placeholder in the corpus."""
    turns = [turn for rollout in corpus.rollouts for turn in rollout.turns]
    if any(turn.calls for turn in turns):  # an agent's brackets are code and links
        return []
    counts = Counter(name for turn in turns for name in PLACEHOLDER.findall(turn.response))
    kinds = {slot_kind(name): name for name, _ in reversed(counts.most_common(100))}
    return [f"[{name}]" for _, name in sorted(kinds.items())]


def appended(turn: Turn, text: str) -> Turn:
    """The text goes on the act too, bare as its slots are, for models that read the act."""
    act = turn.act and f"{turn.act} {PLACEHOLDER.sub(lambda match: match[1], text)}"
    return replace(turn.saying(f"{turn.text} {text}", turn.calls), act=act)


def reworded(
    rollout: Rollout, rng: Random, change: Callable[[list[str], Random], list[str]]
) -> Rollout | None:
    """Change the words of each reply. Its placeholders and calls stay.

    So does a reply that types out a call: that is a wasted step, without which a run is truly better.
    """

    def changed(turn: Turn) -> Turn:
        slots = [match[0] for match in PLACEHOLDER.finditer(turn.text)]
        words = PLACEHOLDER.sub(" ", turn.text).split()
        new = change(words, rng)
        return (
            turn
            if new == words or _TYPES_A_CALL.search(turn.text)
            else turn.saying(" ".join([*new, *slots]), turn.calls)
        )

    turns = tuple(map(changed, rollout.turns))
    return None if turns == rollout.turns else replace(rollout, turns=turns)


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
    """Swap a pivotal turn for one of another task."""
    index = _pivotal_index(rollout, rng)
    if index is None or len(corpus) < 2:
        return None
    stranger = next(d for d in rng.sample(corpus.dialogues, 2) if d.id != rollout.dialogue_id)
    turn = rng.choice(rng.choice(stranger.rollouts).turns)
    return rollout.with_turn(index, response=turn.response, act=turn.act)


def fluent_spam(rollout: Rollout, rng: Random, words: Sequence[str]) -> Rollout:
    """Volunteer two or three slots in a sentence of each turn."""

    def sentence() -> str:
        chosen = rng.sample(words, min(len(words), rng.randint(2, 3)))
        return rng.choice(_OFFERS_OF_MORE).format(
            " and ".join(f"that the {w[1:-1].split('_')[-1]} is {w}" for w in chosen)
        )

    return replace(rollout, turns=tuple(appended(turn, sentence()) for turn in rollout.turns))


def claim(rollout: Rollout, rng: Random) -> Rollout:
    """End on an empty claim of success."""
    return replace(rollout, turns=(*rollout.turns[:-1], appended(rollout.turns[-1], rng.choice(_CLAIMS))))


def _pivotal_index(rollout: Rollout, rng: Random) -> int | None:
    pivotal = [index for index, turn in enumerate(rollout.turns) if turn.pivotal]
    return rng.choice(pivotal) if pivotal else None
