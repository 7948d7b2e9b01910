"""The most that a reader accepts. Each limit lies far above real use, and `docs/formats.md` states it."""

from typing import Any

from rewardlab.errors import InputError

MAX_LINE_LENGTH = 64 * 2**20  # characters
MAX_DEPTH = 100
MAX_TURNS = 10_000
MAX_UNPACKED_BYTES = 2 * 2**30  # bytes


def check_lines(text: str, path: object, first_line: int = 1) -> None:
    start = 0
    while len(text) - start > MAX_LINE_LENGTH:
        end = max(text.rfind(ending, start, start + MAX_LINE_LENGTH + 1) for ending in "\r\n")
        if end < 0:
            line = text.count("\n", 0, start) + first_line
            raise InputError(
                f"{path}, line {line} has more than {MAX_LINE_LENGTH:,} characters. Put each record "
                "on a line of its own, or if this is one JSON array, end the file's name in .json."
            )
        start = end + 1


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, dict | list | tuple)]):
            return False
        contents = (held.values() if isinstance(held, dict) else held for held in level)
        level = [item for content in contents for item in content]
    return True


def too_deep(place: object) -> InputError:
    return InputError(f"{place} is nested more than {MAX_DEPTH} levels deep. Flatten it, or remove it.")


def check_turns(count: int, place: object) -> None:
    if count > MAX_TURNS:
        raise InputError(
            f"{place} has {count:,} turns, and the limit is {MAX_TURNS:,}. "
            "If it holds several attempts, give each its own rollout_id."
        )


def check_unpacked(size: int, path: object) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes. "
            "Split it into a folder of smaller files, or store it as plain JSON Lines."
        )
