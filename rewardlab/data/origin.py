"""Where a corpus came from, and what its user said about it. A part of a corpus keeps both."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter


@dataclass(frozen=True, kw_only=True)
class Given:
    """The keywords that the user gave `load_corpus`. None is one that was not given."""

    format: str | None = None
    fields: Mapping[str, str] | None = None
    speakers: Sequence[str] | None = None
    tasks: int | None = None
    # These still matter once the data is read.
    label: Mapping[str, float] | None = None
    writes: Sequence[str] | Mapping[str, bool] | None = None
    pass_at: float | None = None
    group_by: str | None = None
    join_tasks: bool | None = None
    keep_grades: bool | None = None


LASTING = ("label", "writes", "pass_at", "group_by", "join_tasks", "keep_grades")


@dataclass(frozen=True, kw_only=True)
class Origin:
    format: str = ""
    data: str = ""  # a fingerprint of the files
    outcomes: Sequence[str] = ()  # the metrics whose values, such as "pass", say that they are outcomes
    unstarted: int = 0  # trials that never began, and so have no rollout
    declared_writes: Mapping[str, bool] = field(default_factory=dict)  # what the log says of its tools
    # Of CASPI's reports.
    k: int | None = None
    metric: str | None = None
    options: Given = Given()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(stored)

    def as_json(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})
