"""What the two sides mean, before it is put into words."""

from typing import NamedTuple

from rewardlab.data.simulator.domain import Pairs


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
