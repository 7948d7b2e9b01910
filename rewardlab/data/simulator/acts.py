"""What the two sides mean, before it is put into words, and how the user may be misheard."""

from random import Random
from typing import NamedTuple

from rewardlab.data.simulator.domain import ANY, Domain, Pairs


class Item(NamedTuple):
    """Part of a user's turn: hello, inform, request, affirm, negate, alternatives or bye."""

    kind: str
    slot: str = ""
    value: str = ""


Utterance = tuple[Item, ...]


class Act(NamedTuple):
    """A system's turn.

    | Kind | `pairs` |
    | request, confirm, select | the slot with no, one or two values |
    | offer | none; it names `venue` and its searchable values |
    | answer | the details given about `venue` |
    | no match, no other | what was searched for |
    | vague, evade | none, or the detail not given: words in place of an offer or an answer |
    | more, bye, empty | none |
    """

    kind: str
    pairs: Pairs = ()
    venue: int | None = None

    @property
    def slots(self) -> list[str]:
        return [slot for slot, _ in self.pairs]


Hypotheses = list[tuple[Utterance, float]]

MAX_HYPOTHESES = 5
_LISTED = 0.7  # the chance that a misheard turn is still somewhere in the list
# Beta shapes of the top score: means of 0.8 and 0.5, which overlap.
_RIGHT = (6, 1.5)
_WRONG = (3, 3)
# What becomes of a confused item; otherwise its kind changes.
_OTHER_VALUE = 0.7
_OTHER_SLOT = 0.2


def understand(meant: Utterance, domain: Domain, error_rate: float, rng: Random) -> Hypotheses:
    """The best hypothesis is wrong in `error_rate` of turns. Scores fall, and sum to 1 or less."""
    if not error_rate:
        return [(meant, 1.0)]
    is_wrong = rng.random() < error_rate
    listed = [_confused(meant, domain, rng) for _ in range(rng.randint(2, MAX_HYPOTHESES) - 1)]
    if not is_wrong:
        listed.insert(0, meant)
    elif rng.random() < _LISTED:
        listed.insert(1 + (rng.random() < 0.25), meant)
    scores = [rng.betavariate(*(_WRONG if is_wrong else _RIGHT))]
    for _ in listed[1:]:
        scores.append(min(scores[-1], (1 - sum(scores)) * rng.uniform(0.4, 0.9)))
    return list(zip(listed, scores, strict=True))


def _confused(meant: Utterance, domain: Domain, rng: Random) -> Utterance:
    at = rng.randrange(len(meant))
    while (item := _mistaken(meant[at], domain, rng)) == meant[at]:
        pass
    return (*meant[:at], item, *meant[at + 1 :])


def _mistaken(item: Item, domain: Domain, rng: Random) -> Item:
    draw = rng.random()
    if item.kind == "inform" and draw < _OTHER_VALUE + _OTHER_SLOT:
        kind = "inform"
        slot = item.slot if draw < _OTHER_VALUE else rng.choice(domain.slots)
    elif item.kind == "request" and draw < _OTHER_VALUE:
        kind = "request"
        slot = ""
    else:
        kind = rng.choice(("hello", "inform", "affirm", "negate", "alternatives", "request", "bye"))
        slot = rng.choice(domain.slots)
    if kind == "inform":
        return Item(kind, slot, rng.choice([*domain.values[slot], ANY]))
    return Item(kind, rng.choice(domain.details or domain.slots)) if kind == "request" else Item(kind)
