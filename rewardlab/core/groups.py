"""Which tasks must stay on one side of a split: those whose requests were filled in from one template."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rewardlab.core.tasks import first_request, joined, sharing

if TYPE_CHECKING:
    from rewardlab.core.corpus import Rollout

# Requests are linked by the Jaccard similarity of their sets of words. Links chain, so where the first
# threshold leaves too few groups to judge by, the next is tried.
SIMILARITIES = (0.6, 0.8, 1.0)
MIN_GROUPS = 10
MAX_GROUP_SHARE = 0.35  # of the tasks; a larger group would fill a fold alone
_MAX_COMPARED = 30_000  # wordings; of more, only equal ones are linked
_BLOCK = 500  # wordings that are compared with all others at once
_WORD = re.compile(r"\b[^\W\d_]+\b")


class Grouping(NamedTuple):
    of: Mapping[str, str]  # each task id's group, named by its lowest id
    basis: str  # in words
    has_few_wordings: bool = False  # so that similar requests fall on both sides of a split


def by_value(
    tasks: Mapping[str, str], rollouts: Sequence[Rollout], values: Sequence[str], name: str
) -> Grouping:
    """Tasks that share a value of the field `name` form a group."""
    links = sharing((r.dialogue_id, value) for r, value in zip(rollouts, values, strict=True) if value)
    return Grouping(joined(tasks, [*tasks.items(), *links]), f"the field {name}")


def by_wording(tasks: Mapping[str, str], rollouts: Sequence[Rollout]) -> Grouping:
    """Tasks with similar requests form a group."""
    if any(isinstance(rollout.goal, Mapping) for rollout in rollouts):
        return Grouping(tasks, "tasks")  # the goal is the task, and users word it freely
    requests: dict[str, str] = {}
    for rollout in rollouts:  # a simulated user opens differently each time, and one opening must do
        request = " ".join(first_request(rollout))
        task = tasks[rollout.dialogue_id]
        requests[task] = min(request, requests.get(task, request))
    owners: dict[frozenset[str], str] = {}
    same = [
        (task, owners.setdefault(words, task))
        for task, request in requests.items()
        if (words := frozenset(_WORD.findall(request.lower())))
    ]
    names = list(owners.values())
    for threshold in SIMILARITIES:
        similar = [(names[i], names[j]) for i, j in enumerate(_components(list(owners), threshold))]
        groups = joined(tasks, [*tasks.items(), *same, *similar])
        sizes = Counter(groups[task] for task in requests)
        if len(sizes) == len(requests):
            return Grouping(groups, "tasks", threshold != SIMILARITIES[0])
        if len(sizes) >= MIN_GROUPS and max(sizes.values()) <= MAX_GROUP_SHARE * len(requests):
            return Grouping(groups, "the wording of the request", threshold != SIMILARITIES[0])
    return Grouping(tasks, "tasks", has_few_wordings=True)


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
