"""Where one failure went wrong."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "stopped",
    "failed check",
    "wrong argument",
    "extra write",
    "missing write",
    "wrong order",
    "no change",
    "other file",
    "missing file",
    "other place",
    "no answer",
    "answer not found",
    "answer not used",
    "wrong answer",
    "behaviour",
    "unexplained",
]
Basis = Literal[
    "log",
    "expected actions",
    "expected patch",
    "expected answer",
    "passing attempt",
    "finding",
    "reward",
    "guess",
    "none",
]

UNEXPLAINED = "unexplained"
LIKELY_FAILED = 0.5  # a rollout without an outcome is blamed if its probability of passing is below this


@dataclass(frozen=True)
class Blamed:
    index: int | None  # of the turn; None if the fault is a step never taken, or is not known
    reason: str
    kind: Kind = "unexplained"
    basis: Basis = "none"
    tool: str = ""
    argument: str = ""
    cause: str = UNEXPLAINED  # the same words for all failures of one cause
    difference: Any = None  # between an agent's write and the right one
    habit: Any = None
    reference: tuple[str, str] | None = None  # the passing attempt that it was compared with
