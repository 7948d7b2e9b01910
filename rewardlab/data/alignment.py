"""Lining up two rollouts by what their turns do, as a diff does."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from rewardlab.data import Call, Rollout, Turn

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # `007` and a card's number are names

# The indexes of two turns that correspond; None where one rollout has no such turn.
Row = tuple[int | None, int | None]


def action_of(turn: Turn) -> Hashable:
    """Two turns did the same if they made the same calls, or without calls, said the same."""
    return tuple(map(signature_of, turn.calls)) or turn.text


# From the strictest likeness to the loosest. Each lines up what the one before left over.
_KEYS: tuple[Callable[[Turn], Hashable], ...] = (
    lambda turn: action_of(turn) if turn.calls else (turn.user, turn.text),
    lambda turn: tuple(call.name for call in turn.calls) or turn.user,
)


def align(first: Rollout, second: Rollout, anchor: tuple[int, int] | None = None) -> list[Row]:
    """`anchor` is a pair of turns that must stand side by side."""
    a = first.turns
    b = second.turns
    if anchor is None:
        return _rows(a, b, range(len(a)), range(len(b)), 0)
    i, j = anchor
    after = _rows(a, b, range(i + 1, len(a)), range(j + 1, len(b)), 0)
    return [*_rows(a, b, range(i), range(j), 0), anchor, *after]


def _rows(a: Sequence[Turn], b: Sequence[Turn], left: range, right: range, level: int) -> list[Row]:
    if level == len(_KEYS) or not left or not right:
        return list(_in_order(a, b, left, right))
    first_keys = [_KEYS[level](a[i]) for i in left]
    second_keys = [_KEYS[level](b[j]) for j in right]
    rows: list[Row] = []
    matcher = SequenceMatcher(None, first_keys, second_keys, autojunk=False)
    for tag, i, end_i, j, end_j in matcher.get_opcodes():
        stretch = left[i:end_i]
        other = right[j:end_j]
        rows += zip(stretch, other, strict=True) if tag == "equal" else _rows(a, b, stretch, other, level + 1)
    return rows


def _in_order(a: Sequence[Turn], b: Sequence[Turn], left: range, right: range) -> Iterator[Row]:
    """Of turns that are not alike: a reply beside a reply, and a call beside a call, from the start."""
    while left and right:
        first_calls = bool(a[left[0]].calls)
        second_calls = bool(b[right[0]].calls)
        takes_first = first_calls or not second_calls
        takes_second = second_calls or not first_calls
        yield left[0] if takes_first else None, right[0] if takes_second else None
        left = left[1:] if takes_first else left
        right = right[1:] if takes_second else right
    yield from ((i, None) for i in left)
    yield from ((None, j) for j in right)


def plain(value: Any) -> Hashable:
    """A value without differences of case, spacing, number format or the order of keys.

    Stored trace models find repeated calls by it, so it cannot follow blame's stricter `comparable`.
    """
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) else " ".join(value.casefold().split())
    if isinstance(value, Mapping):
        return frozenset((key, plain(item)) for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, float | None) else plain(str(value))


def signature_of(call: Call) -> Hashable:
    return call.name, plain(call.arguments)
