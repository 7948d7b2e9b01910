"""A module for each producer of agents' logs. This one has what they share."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

from rewardlab.data import Notes
from rewardlab.data.formats.dialects import Entry, Message
from rewardlab.data.formats.readers import Format
from rewardlab.data.formats.records import Record, as_text, at

__all__ = ["Entry", "Format", "Message", "Notes", "Record"]

NO_MESSAGE = "Events left out, which are no message"
SUBAGENTS = "Subagents' own steps left out; what they returned is a call's result"
ABANDONED = "Steps left out, which a rewind abandoned"
COPIED = "Steps left out, which were copied from earlier as context"


def each(convert: Callable[[Entry, Notes], Entry]) -> Callable[[Iterable[Record], Notes], Iterable[Record]]:
    """For formats with a rollout in each record."""
    return lambda records, notes: (Record(place, convert(dict(values), notes)) for place, values in records)


def without(values: Mapping[str, Any], *names: str) -> Entry:
    return {name: value for name, value in values.items() if name not in names}


def with_results(messages: list[Message]) -> list[Message]:
    """In these harnesses, the user's message after a call is its result."""
    for last, message in pairwise(messages):
        if last.calls and message.role == "user":
            message.role = "tool"
    return messages


def swe_ending(log: Entry) -> Entry:
    """SWE-agent and mini-swe-agent keep it in `info`. A submission may also be an error's text."""
    handed_in = as_text(at(log, "info.submission"))
    is_diff = "diff --git" in handed_in or "\n+++ " in handed_in or not handed_in.strip()
    patch = handed_in if is_diff and "submission" in (log.get("info") or {}) else None
    return {"exit_status": at(log, "info.exit_status"), "usage": at(log, "info.model_stats"), "patch": patch}
