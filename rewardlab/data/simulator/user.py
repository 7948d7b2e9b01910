"""An agenda-based user (Schatzmann et al., 2007), who has a goal and reacts to the system's acts."""

from dataclasses import dataclass, field
from random import Random

from rewardlab.data.simulator.acts import Act, Item, Utterance
from rewardlab.data.simulator.domain import ANY, Domain, Pairs


@dataclass(frozen=True, kw_only=True)
class Manner:
    """How a kind of user behaves. A pair is a range to draw from, and a float a chance."""

    indifference: float = 0.2  # of not caring about a slot
    requests: tuple[int, int] = (0, 2)  # details wanted, beside the name
    opening: tuple[int, int] = (1, 3)  # constraints told unasked at the start
    volunteering: float = 0.3  # of telling one more with an answer
    fussiness: float = 0.1  # of asking once for another venue
    inattention: float = 0.25  # of overlooking that an offered venue does not fit
    patience: tuple[int, int] = (4, 5)  # the useless turn at which the user hangs up
    is_curt: bool = False  # says "no" without the right value, and corrects or asks one thing at a time
    is_trusting: bool = False  # takes any offer, and any reply for an answer


STANDARD = Manner()
RETICENT = Manner(opening=(0, 1), volunteering=0, is_curt=True)


@dataclass(frozen=True)
class Goal:
    """All that is fixed about one user, so that several rollouts can share it."""

    constraints: Pairs  # every slot, in the order in which the user would tell them
    requests: tuple[str, ...]
    opening: int
    is_fussy: bool
    patience: int

    @classmethod
    def drawn(cls, domain: Domain, manner: Manner, rng: Random) -> "Goal":
        """From one venue, so that at least one fits. The user cares about at least one slot."""
        cared: dict[str, str] = {}
        while not cared:
            venue = rng.choice(domain.venues)
            cared = {s: venue[s] for s in domain.slots if s in venue and rng.random() >= manner.indifference}
        return cls(
            tuple((slot, cared.get(slot, ANY)) for slot in rng.sample(domain.slots, len(domain.slots))),
            tuple(rng.sample(domain.details, min(rng.randint(*manner.requests), len(domain.details)))),
            rng.randint(*manner.opening),
            rng.random() < manner.fussiness,
            rng.randint(*manner.patience),
        )

    @property
    def cared(self) -> dict[str, str]:
        return {slot: value for slot, value in self.constraints if value != ANY}


@dataclass
class User:
    """Its fields are replaced and never changed in place, so that a shallow copy is a whole one."""

    domain: Domain
    manner: Manner
    goal: Goal
    untold: tuple[str, ...] = field(init=False)  # the agenda
    venue: int | None = None  # the last one offered
    answered: frozenset[str] = frozenset()  # about that venue
    asked: frozenset[str] = frozenset()
    is_settled: bool = False  # has taken an offer
    has_fussed: bool = False
    useless: int = 0
    last: tuple[Act | None, Utterance] = (None, ())

    def __post_init__(self) -> None:
        self.untold = tuple(self.goal.cared)

    @property
    def is_served(self) -> bool:
        """Success: the last venue offered fits the goal, and every request about it was answered."""
        fits = self.venue is not None and not self.domain.violated(self.venue, self.goal.constraints)
        return fits and self.answered.issuperset(self.goal.requests)

    def open(self) -> Utterance:
        self.last = (None, self._tell(*self.untold[: self.goal.opening]) or (Item("hello"),))
        return self.last[1]

    def react(self, act: Act, rng: Random) -> Utterance | None:
        """None is hanging up. To an empty or a repeated act, the user says the same again."""
        if act.kind == "empty" or act == self.last[0]:
            self.useless += 1
            return self.last[1] if self.useless < self.goal.patience else None
        self.last = (act, self._reply(act, rng))
        return self.last[1]

    def _reply(self, act: Act, rng: Random) -> Utterance:
        wanted = dict(self.goal.constraints)
        if act.kind in ("request", "select"):
            extra = [slot for slot in self.untold if slot != act.slots[0]]
            return self._tell(act.slots[0], *extra[: rng.random() < self.manner.volunteering])
        if act.kind == "confirm":
            [(slot, value)] = act.pairs
            if wanted[slot] == value:
                return (Item("affirm"),)
            return (Item("negate"), *(() if self.manner.is_curt else self._tell(slot)))
        if act.kind == "no match":
            return self._correct([slot for slot, value in act.pairs if wanted[slot] != value])

        if act.venue not in (None, self.venue):
            self.has_fussed |= self.is_settled
            self.venue = act.venue
            self.answered = frozenset()
            self.is_settled = rng.random() < self.manner.inattention
        if act.kind == "answer":
            self.answered |= set(act.slots)
        self.has_fussed |= act.kind == "no other"
        wrong = [] if self.venue is None else self.domain.violated(self.venue, self.goal.constraints)
        self.is_settled |= self.manner.is_trusting or (self.venue is not None and not wrong)
        corrected = wrong or [*self.untold, *self.goal.cared][:1]
        return self._go_on() if self.is_settled else self._correct(corrected)

    def _go_on(self) -> Utterance:
        if self.goal.is_fussy and not self.has_fussed:
            return (Item("alternatives"),)
        done = self.asked if self.manner.is_trusting else self.answered
        unknown = [slot for slot in self.goal.requests if slot not in done]
        asking = unknown[:1] if self.manner.is_curt else unknown
        self.asked |= set(asking)
        return tuple(Item("request", slot) for slot in asking) or (Item("bye"),)

    def _correct(self, slots: list[str]) -> Utterance:
        return self._tell(*slots[: 1 if self.manner.is_curt else None])

    def _tell(self, *slots: str) -> Utterance:
        self.untold = tuple(slot for slot in self.untold if slot not in slots)
        return tuple(Item("inform", slot, dict(self.goal.constraints)[slot]) for slot in slots)
