"""The most that a reader accepts. Each limit lies far above real use, and `docs/formats.md` states it."""

from typing import Any

from rewardlab.errors import InputError

MOST_LINE = 64 * 2**20  # characters
MOST_DEPTH = 100
MOST_TURNS = 10_000
MOST_UNPACKED = 2 * 2**30  # bytes


def check_lines(text: str, path: object) -> None:
    start = 0
    while len(text) - start > MOST_LINE:
        end = max(text.rfind(ending, start, start + MOST_LINE + 1) for ending in "\r\n")
        if end < 0:
            line = text.count("\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line} has more than {MOST_LINE:,} characters. Put each record on a line of "
                "its own, or if this is one JSON array, end the file's name in .json."
            )
        start = end + 1


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        if not (level := [one for one in level if isinstance(one, dict | list | tuple)]):
            return False
        level = [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
    return True


def too_deep(place: object) -> InputError:
    return InputError(f"{place} is nested more than {MOST_DEPTH} levels deep. Flatten it, or remove it.")


def check_turns(count: int, place: object) -> None:
    if count > MOST_TURNS:
        raise InputError(
            f"{place} has {count:,} turns, and the limit is {MOST_TURNS:,}. "
            "If it holds several attempts, give each its own rollout_id."
        )


def check_unpacked(size: int, path: object) -> None:
    if size > MOST_UNPACKED:
        raise InputError(
            f"{path} unpacks to more than {MOST_UNPACKED:,} bytes. "
            "Split it into a folder of smaller files, or store it as plain JSON Lines."
        )
