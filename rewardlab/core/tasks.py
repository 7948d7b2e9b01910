"""When two rollouts attempt the same task. Splits, folds, held-out scores and intervals all ask here.

They do if they have the same id, or the same request. A request is what the user opens with, read on
past a greeting. The goal is part of it where the user's words alone do not tell tasks apart, unless
it is a system prompt that different tasks share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from rewardlab.storage.reading import digest

if TYPE_CHECKING:
    from rewardlab.core.corpus import Rollout

Opening = tuple[str, ...]  # the user's first messages

_MAX_MESSAGES = 6
_SEVERAL = 3  # ids
_GREETING_WORDS, _SPECIFIC_WORDS = 3, 15


def same_task(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """For each id, the lowest id of those that a chain of shared requests joins it to."""
    lowest = {rollout.dialogue_id: rollout.dialogue_id for rollout in rollouts}

    def root(name: str) -> str:
        while lowest[name] != name:
            lowest[name] = lowest[lowest[name]]
            name = lowest[name]
        return name

    first: dict[str, str] = {}
    for rollout, request in zip(rollouts, _requests(rollouts), strict=True):
        if request:
            low, high = sorted(
                map(root, (rollout.dialogue_id, first.setdefault(request, rollout.dialogue_id)))
            )
            lowest[high] = low
    return {name: root(name) for name in lowest}


def task_hashes(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """Hashes by which a model recognizes these tasks later, each with its id. They hold no text.

    Another corpus may use an id for another task, so an id counts together with the user's first
    words, unless those differ between the task's attempts, as a simulated user's do.
    """
    firsts: dict[str, set[Opening]] = defaultdict(set)
    for rollout in rollouts:
        firsts[rollout.dialogue_id].add(_opening(rollout)[:1])
    hashes = {}
    for rollout, request in zip(rollouts, _requests(rollouts), strict=True):
        name, first = rollout.dialogue_id, _opening(rollout)[:1]
        if isinstance(rollout.goal, Mapping) or not first:
            hashes[digest([name, rollout.goal])] = name
        else:
            hashes[digest([name] if len(firsts[name]) > 1 else [name, first])] = name
        if request:
            hashes[request] = name
    return hashes


def possible_hashes(rollout: Rollout) -> Iterator[str]:
    """Every hash under which `task_hashes` may have recorded this rollout's task."""
    name, opening, goal = rollout.dialogue_id, _opening(rollout), _goal(rollout)
    yield from map(digest, ([name, rollout.goal], [name, opening[:1]], [name]))
    for length in range(len(opening) + 1):
        yield from (_request(opening[:length], part) for part in {"", goal})


def _requests(rollouts: Sequence[Rollout]) -> list[str]:
    """A hash of each rollout's request, or "" where nothing but the id tells its task from others."""
    openings, goals = list(map(_opening, rollouts)), list(map(_goal, rollouts))
    ids: dict[Opening, set[str]] = defaultdict(set)
    for rollout, opening in zip(rollouts, openings, strict=True):
        for length in range(len(opening) + 1):
            ids[opening[:length]].add(rollout.dialogue_id)
    total = max(len(ids[()]), 1)

    def is_general(start: Opening) -> bool:
        words, sharing = " ".join(start).split(), len(ids[start])
        return _is_greeting(start) or (
            sharing >= _SEVERAL and (len(words) < _SPECIFIC_WORDS or sharing > total / 10)
        )

    asked = {
        one: next((one[:n] for n in range(1, len(one)) if not is_general(one[:n])), one)
        for one in set(openings)
    }
    asked_under: dict[str, set[Opening]] = defaultdict(set)
    for opening, goal in zip(openings, goals, strict=True):
        asked_under[goal].add(asked[opening])
    parts, owners = [], defaultdict[tuple[Opening, str], set[str]](set)
    for rollout, opening, goal in zip(rollouts, openings, goals, strict=True):
        words = asked[opening]
        needs_goal = (len(ids[words]) >= _SEVERAL or _is_greeting(words)) and len(
            asked_under[goal]
        ) < _SEVERAL
        parts.append((words, goal if needs_goal or isinstance(rollout.goal, Mapping) else ""))
        owners[parts[-1]].add(rollout.dialogue_id)

    def identifies(words: Opening, goal: str) -> bool:
        sharing = len(owners[words, goal])
        if _is_greeting(words) and not goal:
            return bool(words) and sharing < max(_SEVERAL, total / 10)
        return sharing < _SEVERAL or sharing <= total / (10 if _is_greeting(words) else 2)

    hashes = {part: _request(*part) if identifies(*part) else "" for part in owners}
    return [hashes[part] for part in parts]


def _is_greeting(messages: Opening) -> bool:
    text = " ".join(messages)
    return len(text.split(maxsplit=_GREETING_WORDS)) <= _GREETING_WORDS and not any(map(str.isdigit, text))


def _request(words: Opening, goal: str) -> str:
    return digest(["request", words, goal])


def _opening(rollout: Rollout) -> Opening:
    return tuple(islice(filter(None, map(_plain, rollout.user_texts())), _MAX_MESSAGES))


def _goal(rollout: Rollout) -> str:
    return _plain(rollout.goal) if isinstance(rollout.goal, str) else digest(rollout.goal)


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def first_request(rollout: Rollout) -> list[str]:
    """The user's messages up to the first that is more than a greeting."""
    said: list[str] = []
    for text in filter(None, rollout.user_texts()):
        said.append(text)
        if not _is_greeting((text,)):
            break
    return said
