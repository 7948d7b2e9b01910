"""Which tasks must stay on one side of a split: those whose requests were filled in from one template."""

import hashlib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rewardlab.data.lists import grouped
from rewardlab.data.rollouts import Rollout
from rewardlab.data.tasks import first_request, joined, sharing
from rewardlab.errors import InputError

# Requests are linked by the Jaccard similarity of their sets of words. Links chain, so where the first
# threshold leaves too few groups to judge by, the next is tried.
SIMILARITIES = (0.6, 0.8, 1.0)
MIN_GROUPS = 10
MAX_GROUP_SHARE = 0.35  # of the tasks; a larger group would fill a fold alone
_MAX_DEVIATIONS = 3  # standard deviations by which a part of a split may miss its size
_MAX_COMPARED = 30_000  # wordings; of more, only equal ones are linked
_BLOCK = 500  # wordings that are compared with all others at once
_WORD = re.compile(r"\b[^\W\d_]+\b")


class Grouping(NamedTuple):
    of: Mapping[str, str]  # each task id's group, named by its lowest id
    basis: str  # in words
    has_few_wordings: bool = False  # so that similar requests fall on both sides of a split


def by_value(tasks: Mapping[str, str], rollouts: Sequence[Rollout], values: list[str], name: str) -> Grouping:
    """Tasks that share a value of the field `name` form a group."""
    links = sharing((r.dialogue_id, value) for r, value in zip(rollouts, values, strict=True) if value)
    return Grouping(joined(tasks, [*tasks.items(), *links]), f"the field {name}")


def by_wording(tasks: Mapping[str, str], rollouts: Sequence[Rollout]) -> Grouping:
    """Tasks with similar requests form a group."""
    if any(isinstance(rollout.goal, Mapping) for rollout in rollouts):
        return Grouping(tasks, "tasks")  # the goal is the task, and users word it freely
    wordings = _wordings(tasks, rollouts)
    worded = [(task, words) for task, words in wordings.items() if words]
    equal = sharing(worded)
    task_with = {words: task for task, words in worded}
    names = list(task_with.values())
    for threshold in SIMILARITIES:
        firsts = _components(list(task_with), threshold)
        similar = [(name, names[first]) for name, first in zip(names, firsts, strict=True)]
        groups = joined(tasks, [*tasks.items(), *equal, *similar])
        sizes = Counter(groups[task] for task in wordings)
        has_few_wordings = threshold != SIMILARITIES[0]
        if len(sizes) == len(wordings):
            return Grouping(groups, "tasks", has_few_wordings)
        if len(sizes) >= MIN_GROUPS and max(sizes.values()) <= MAX_GROUP_SHARE * len(wordings):
            return Grouping(groups, "the wording of the request", has_few_wordings)
    return Grouping(tasks, "tasks", has_few_wordings=True)


def _wordings(tasks: Mapping[str, str], rollouts: Sequence[Rollout]) -> dict[str, frozenset[str]]:
    """The words of each task's request. Where a simulated user opens differently each time, one must do."""
    requests = grouped((tasks[one.dialogue_id], " ".join(first_request(one))) for one in rollouts)
    return {task: frozenset(_WORD.findall(min(texts).lower())) for task, texts in requests.items()}


def _components(wordings: Sequence[frozenset[str]], threshold: float) -> list[int]:
    """For each wording, the first of those that a chain of similar ones joins it to."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = len(wordings)
    if threshold == 1 or not 1 < count <= _MAX_COMPARED:
        return list(range(count))
    columns: dict[str, int] = {}
    indices = [columns.setdefault(word, len(columns)) for words in wordings for word in words]
    sizes = np.array([len(words) for words in wordings])
    matrix = sparse.csr_array((np.ones(len(indices), np.float32), indices, np.append(0, sizes.cumsum())))
    blocks = []
    for start in range(0, count, _BLOCK):
        shared = (matrix[start : start + _BLOCK] @ matrix.T).toarray()
        either = sizes[start : start + _BLOCK, None] + sizes - shared
        blocks.append(sparse.csr_array(shared >= threshold * either - 1e-6))
    components = connected_components(sparse.vstack(blocks), directed=False)[1]
    return np.unique(components, return_index=True)[1][components].tolist()


def hashed_fraction(name: str, seed: int) -> float:
    """A number in [0, 1) that looks random and is the same on every machine."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:6]) / 2**48


def drawn_tasks(names: Iterable[str], count: int | None) -> set[str]:
    """That many tasks, or all. They are drawn by a hash, so that a larger subset holds every smaller one."""
    if count is not None and not (isinstance(count, int) and count >= 1):
        raise InputError(
            f"tasks must be a whole number of at least 1, not {count!r}. Leave it out to use all."
        )
    return set(sorted(names, key=lambda name: hashed_fraction(f"subset:{name}", 0))[:count])


def drawn_parts(sizes: Counter[str], shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """The part of each group, by a hash of its name, so that new tasks do not move the old ones.

    That can miss the shares badly: with a few large groups, or in a part of an earlier split. Then the
    groups are dealt out in the order of their hashes instead.
    """
    parts = list(shares)
    ends = list(accumulate(shares.values()))[:-1]
    draws = {group: hashed_fraction(group, seed) for group in sizes}
    drawn = {group: parts[bisect_right(ends, draw)] for group, draw in draws.items()}
    counts = Counter(drawn[group] for group in sizes.elements())
    due = {part: share * sizes.total() for part, share in shares.items() if share}
    misses = (abs(counts[part] - size) > _MAX_DEVIATIONS * size**0.5 for part, size in due.items())
    if all(counts[part] for part in due) and not any(misses):
        return drawn
    waiting = sorted(sizes, key=draws.__getitem__, reverse=True)
    dealt = {}
    for part in list(due)[:-1]:
        count = 0
        while len(waiting) > 1 and (not count or count + sizes[waiting[-1]] / 2 <= due[part]):
            count += sizes[waiting[-1]]
            dealt[waiting.pop()] = part
    return dealt | dict.fromkeys(waiting, "train")
