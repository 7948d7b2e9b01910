"""What a corpus keeps of its reading: where it came from, what its user said, and what was skipped."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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


class Notes:
    """Collects what a reader skipped or repaired: one line for each kind, with a count and examples."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = {}

    def add(self, what: str, place: object, *, once: bool = False) -> None:
        examples = self._examples.setdefault(what, {})
        self._counts[what] += not (once and str(place) in examples)
        if once or len(examples) < 10:
            examples[str(place)] = None

    def discard(self, what: str) -> None:
        self._counts.pop(what, None)

    def __contains__(self, what: str) -> bool:
        return what in self._counts

    def __iter__(self) -> Iterator[str]:
        for what, count in self._counts.items():
            shown = list(self._examples[what])[: 3 if count > 10 else 10]
            rest = f" and {count - len(shown):,} more" if count > len(shown) else ""
            separator = "; " if any(", " in place for place in shown) else ", "
            yield f"{what} ({count:,}): {separator.join(shown)}{rest}"


UNKNOWN_ROLE = "Messages of an unknown role, read as observations (see speakers=)"
NO_TASK_ID = (
    "No task id, so runs with the same system prompt, user's messages and expected calls form a task. "
    'To keep them apart, pass fields={"dialogue_id": "@row"}'
)
UNKNOWN_ENTRY = "Entries left out, which are in no known form"
