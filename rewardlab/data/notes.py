"""What a reader skipped or repaired."""

from collections import Counter
from collections.abc import Iterator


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
