"""One conversation's messages, in the order in which they were written and along one branch."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

from dateutil import parser

from rewardlab.data.formats.dialects import role_of
from rewardlab.data.formats.fields import squeezed
from rewardlab.data.formats.records import as_text, first_of, is_empty
from rewardlab.data.lists import grouped
from rewardlab.data.notes import Notes

Entry = Mapping[str, Any]

# Names as `squeezed` writes them, the most trusted first.
_POSITIONS = "turn messageindex uttidx position seq".split()
_TIMES = "timestamp createdat createtime created sentat datetime time ts date".split()
_IDS = "messageid id uuid".split()
_PARENTS = "parentid parentmessageid parent".split()
PLACING = frozenset([*_POSITIONS, *_TIMES, *_IDS, *_PARENTS])

NEWEST_FIRST = "Conversations listed newest first, and read from their oldest message"
_COUNTED = re.compile(r"([^\W\d_]*[-_]?)(\d+(?:\.\d+)?)")  # 7, m7 or msg_7
_DAY_UNKNOWN = datetime(1999, 1, 1)


def direction(entries: Sequence[Entry]) -> int:
    """1 if their positions, times or ids rise, −1 if they fall, and 0 if they do not say."""
    for name in _named(entries, [*_POSITIONS, *_TIMES, *_IDS]):
        ends = _places([entries[0], entries[-1]], name)
        if ends and ends[0] < ends[1] and squeezed(name) not in _IDS:
            return 1
        if ends and ends[0] > ends[1] and (places := _places(entries, name)):
            return -all(earlier >= later for earlier, later in pairwise(places))
    return 0


def stated_order(entries: Sequence[Entry]) -> list[int]:
    """The indexes of a table's rows by their positions or times. Ties stay as they are."""
    for name in _named(entries, [*_POSITIONS, *_TIMES]):
        places = _places(entries, name)
        # A time without its day starts again at midnight.
        if places and not 0 <= places[0] - _DAY_UNKNOWN.timestamp() < 24 * 3600:
            return sorted(range(len(entries)), key=places.__getitem__)
    return list(range(len(entries)))


def as_written(entries: list[Any], place: str, notes: Notes) -> list[Any]:
    """A log's list of messages, oldest first, without those that were replaced."""
    if not all(isinstance(entry, Mapping) for entry in entries):
        return entries
    if direction(entries) < 0:
        notes.add(NEWEST_FIRST, place)
        entries = entries[::-1]
    branch = _longest_branch(entries)
    if len(branch) < len(entries):
        notes.add("Conversations with a regenerated or edited message, read along the longest branch", place)
    return branch


def _named(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    """Those of these fields that the entries have, as they spell them."""
    spelled = {squeezed(key): key for entry in (*entries[:1], *entries[-1:]) for key in entry}
    return [spelled[name] for name in names if name in spelled]


def _places(entries: Sequence[Entry], name: str) -> list[float]:
    """The field as numbers; empty unless every entry has one."""
    texts = [as_text(entry.get(name)).strip() for entry in entries]
    counts = [match for match in map(_COUNTED.fullmatch, texts) if match]
    if len(counts) == len(texts) and len({match[1] for match in counts}) == 1:
        return [float(match[2]) if "." in match[2] else int(match[2]) for match in counts]
    if squeezed(name) not in _TIMES:
        return []
    with suppress(ValueError):
        return [datetime.fromisoformat(text).timestamp() for text in texts]
    with suppress(ValueError, OverflowError):  # 01/02 is read in the way that keeps the messages closer
        readings = (
            [parser.parse(text, default=_DAY_UNKNOWN, dayfirst=first).timestamp() for text in texts]
            for first in (False, True)
        )
        return min(readings, key=lambda times: max(times) - min(times))
    return []


def _longest_branch(entries: list[Entry]) -> list[Entry]:
    """Messages of one role with one parent are alternatives. Of equally long branches, the last counts."""
    names = [_named(entries, fields)[:1] for fields in (_IDS, _PARENTS)]
    if not all(names):
        return entries
    [own], [parent] = names
    index_of = {as_text(entry[own]): i for i, entry in enumerate(entries) if not is_empty(entry.get(own))}
    parents = (index_of.get(as_text(entry.get(parent))) for entry in entries)
    children = defaultdict(list, grouped((above, index) for index, above in enumerate(parents)))
    roles = [role_of(as_text(first_of(entry, "role", "from", "speaker", "sender"))) for entry in entries]
    forks = [{roles[index] for index in siblings} for siblings in children.values() if len(siblings) > 1]
    # Otherwise a parent means something else, such as a thread, or the call that a result answers.
    if len(children) == 1 or not forks or any(fork not in ({"user"}, {"assistant"}) for fork in forks):
        return entries
    branches = [[index] for index in children[None]]
    for branch in branches:  # the list grows, so the longest come last
        branches += [[*branch, child] for child in children[branch[-1]]]
    return [entries[index] for index in max(branches, key=lambda b: (len(b), b[-1]))] if branches else entries
