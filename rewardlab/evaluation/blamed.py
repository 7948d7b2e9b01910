"""Where one failure went wrong."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rewardlab.agents.steps.writes import Difference

OfLog = Literal["stopped", "failed check"]
OfWrites = Literal["wrong argument", "extra write", "missing write", "wrong order"]
OfPatch = Literal["no change", "other file", "missing file", "other place"]
OfAnswer = Literal["no answer", "answer not found", "answer not used", "wrong answer"]
OfGoal = Literal["wrong offer", "no offer", "open request"]
Kind = OfLog | OfWrites | OfPatch | OfAnswer | OfGoal | Literal["behaviour", "prediction", "unexplained"]
Stated = Literal["log", "expected actions", "expected patch", "expected answer", "goal"]
Basis = Stated | Literal["passing attempt", "finding", "prediction", "reward", "guess", "none"]

UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Blamed:
    index: int | None  # of the turn; None if the fault is a step never taken, or is not known
    reason: str
    kind: Kind = "unexplained"
    basis: Basis = "none"
    tool: str = ""
    argument: str = ""
    cause: str = UNEXPLAINED  # the same words for all failures of one cause
    got: str = ""
    expected: str = ""
    difference: "Difference | None" = None  # between an agent's write and the right one
    shared: tuple[str, str] = ("", "")  # the tool and the argument that all failures of its cause share
    reference: tuple[str, str] | None = None  # the passing attempt that it was compared with
