"""What a task is, and which tasks stay on one side of every split.

A task is a stated id. Only where every run has an id of its own do runs in which the user says the same form
one. Tasks with equal requests are *copies*, and those filled in from one template are a *group*.
"""

import hashlib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, islice
from typing import NamedTuple, Self

import numpy as np

from rewardlab.data.lists import grouped
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError
from rewardlab.files.reading import digest

Messages = tuple[str, ...]

_MAX_MESSAGES = 6
_GREETING_WORDS = 3
# What a harness makes up for each attempt: scratch folders and UUIDs.
_SCRATCH = re.compile(
    r"(?:/private)?/(?:tmp|var/folders|scratch)/[\w./-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=/)"
)
# Requests are linked by the Jaccard similarity of their sets of words. Links chain, so where the first
# threshold leaves too few groups to judge by, the next is tried.
SIMILARITIES = (0.6, 0.8, 1.0)
MIN_GROUPS = 10
MAX_GROUP_SHARE = 0.35  # of the tasks; a larger group would fill a fold alone
_MAX_DEVIATIONS = 3  # standard deviations by which a part of a split may miss its size
_MAX_COMPARED = 30_000  # wordings; of more, only equal ones are linked
_BLOCK = 500  # wordings that are compared with all others at once
_WORD = re.compile(r"\b[^\W\d_]+\b")


def first_request(rollout: Rollout) -> list[str]:
    """The user's messages up to the first that is more than a greeting."""
    said: list[str] = []
    for text in filter(None, rollout.user_texts()):
        said.append(text)
        if len(text.split(maxsplit=_GREETING_WORDS)) > _GREETING_WORDS or any(map(str.isdigit, text)):
            break
    return said


def task_hash(rollout: Rollout) -> str:
    """Of all that a run is given and judged by: its system prompt, the user's words and the expected calls.

    Strangers open alike, so every message of the user counts.
    """
    goal = _without_scratch(rollout.goal) if isinstance(rollout.goal, str) else rollout.goal
    said = filter(None, [*rollout.user_texts(), rollout.closing_text])
    return digest([goal, list(map(_without_scratch, said)) or [""], *map(str, rollout.expected or ())])[:10]


def _without_scratch(text: str) -> str:
    return _SCRATCH.sub(lambda match: "/tmp/" + "".join(match[0].split("/")[3:][-1:]), text)


def by_users_words(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """For each id, the lowest id with the same `task_hash`."""
    ids = [rollout.dialogue_id for rollout in rollouts]
    asked = {rollout.dialogue_id: task_hash(rollout) for rollout in rollouts if first_request(rollout)}
    return joined(ids, sharing(asked.items()))


def repeats_under_own_ids(rollouts: Sequence[Rollout]) -> bool:
    """Whether every run has an id of its own, and some attempt the same task."""
    has_own_ids = len({rollout.dialogue_id for rollout in rollouts}) == len(rollouts)
    return has_own_ids and len(set(by_users_words(rollouts).values())) < len(rollouts)


def copies_of(rollouts: Sequence[Rollout], links: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    """For each id, the lowest id with an equal request."""
    ids = [rollout.dialogue_id for rollout in rollouts]
    return joined(ids, [*links, *sharing(_requests(_asked_differently(rollouts)))])


def sharing(values: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    """From names with their values, links between the names that share one."""
    first: dict[object, str] = {}
    return [(name, first.setdefault(value, name)) for name, value in values]


def joined(names: Iterable[str], links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each name, the lowest of those that a chain of links joins it to."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(names)
    for first, second in links:
        sets.merge(first, second)
    lowest = {sets[min(subset)]: min(subset) for subset in sets.subsets()}
    return {name: lowest[sets[name]] for name in sets}


def task_hashes(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """Hashes by which a model recognizes these tasks later, each with its id. They hold no text.

    Another corpus may use an id for another task, so an id counts together with the user's first
    words, unless those differ between the task's attempts, as a simulated user's do.
    """
    rollouts = _asked_differently(rollouts)
    reworded = _reworded(rollouts)
    hashes = {request: name for name, request in _requests(rollouts)}
    for rollout in rollouts:
        name = rollout.dialogue_id
        first = _messages(rollout)[:1]
        if isinstance(rollout.goal, Mapping) or not first:
            hashes[digest([name, rollout.goal])] = name
        else:
            hashes[digest([name] if name in reworded else [name, first])] = name
    return hashes


def possible_hashes(rollout: Rollout) -> Iterator[str]:
    """Every hash under which `task_hashes` may have recorded this rollout's task."""
    name = rollout.dialogue_id
    messages = _messages(rollout)
    yield from map(digest, ([name, rollout.goal], [name, messages[:1]], [name]))
    for length in range(len(messages) + 1):
        yield from (_request_hash(messages[:length], goal) for goal in {"", _goal(rollout)})


def _asked_differently(rollouts: Sequence[Rollout]) -> list[Rollout]:
    """Without those whose id, goal and user are the same as the previous one's, as in a recorded corpus."""

    def asked(rollout: Rollout) -> object:
        return rollout.dialogue_id, rollout.goal, [turn.observations for turn in rollout.turns]

    return [next(alike) for _, alike in groupby(rollouts, asked)]


def _requests(rollouts: Sequence[Rollout]) -> list[tuple[str, str]]:
    """Ids, each with a hash of a request that marks its task.

    A request that most ids share, or that a simulated user words anew each time, marks none by itself.
    Then the goal and the user's later messages count too.
    """
    ids = {rollout.dialogue_id for rollout in rollouts}
    reworded = _reworded(rollouts)

    def if_rare(hashes: Sequence[str]) -> list[str | None]:
        pairs = {(rollout.dialogue_id, value) for rollout, value in zip(rollouts, hashes, strict=True)}
        counts = Counter(value for _, value in pairs)
        return [value if counts[value] <= max(len(ids) / 2, 2) else None for value in hashes]

    firsts = [_request_hash(tuple(map(_plain, first_request(r)))[:_MAX_MESSAGES], "") for r in rollouts]
    wholes = [_request_hash(_messages(rollout), _goal(rollout)) for rollout in rollouts]
    requests = []
    for rollout, first, whole in zip(rollouts, if_rare(firsts), if_rare(wholes), strict=True):
        is_worded = bool(_messages(rollout)) and isinstance(rollout.goal, str)
        if is_worded and first and rollout.dialogue_id not in reworded:
            requests.append((rollout.dialogue_id, first))
        elif whole and (_messages(rollout) or rollout.goal):
            requests.append((rollout.dialogue_id, whole))
    return requests


def _reworded(rollouts: Sequence[Rollout]) -> set[str]:
    """The ids whose attempts open with different words."""
    firsts = grouped((rollout.dialogue_id, _messages(rollout)[:1]) for rollout in rollouts)
    return {name for name, openings in firsts.items() if len(set(openings)) > 1}


def _request_hash(messages: Messages, goal: str) -> str:
    return digest(["request", messages, goal])


def _messages(rollout: Rollout) -> Messages:
    return tuple(islice(filter(None, map(_plain, rollout.user_texts())), _MAX_MESSAGES))


def _goal(rollout: Rollout) -> str:
    return _plain(rollout.goal) if isinstance(rollout.goal, str) else digest(rollout.goal)


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


class Grouping(NamedTuple):
    of: Mapping[str, str]  # each task id's group, named by its lowest id
    basis: str  # in words
    has_few_wordings: bool = False  # so that similar requests fall on both sides of a split

    @classmethod
    def by_value(cls, tasks: Mapping[str, str], values: Iterable[tuple[str, str]], name: str) -> Self:
        """Tasks that share a value of the field `name` form a group."""
        links = sharing((task, value) for task, value in values if value)
        return cls(joined(tasks, [*tasks.items(), *links]), f"the field {name}")

    @classmethod
    def by_wording(cls, tasks: Mapping[str, str], rollouts: Sequence[Rollout]) -> Self:
        """Tasks with similar requests form a group."""
        if any(isinstance(rollout.goal, Mapping) for rollout in rollouts):
            return cls(tasks, "tasks")  # the goal is the task, and users word it freely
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
                return cls(groups, "tasks", has_few_wordings)
            if len(sizes) >= MIN_GROUPS and max(sizes.values()) <= MAX_GROUP_SHARE * len(wordings):
                return cls(groups, "the wording of the request", has_few_wordings)
        return cls(tasks, "tasks", has_few_wordings=True)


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
