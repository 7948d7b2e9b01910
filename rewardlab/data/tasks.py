"""What a task is, and which tasks are copies of each other.

A task is a stated id. Only where every run has an id of its own do runs in which the user
says the same form one.
Tasks with equal requests are *copies*. They stay apart, but on one side of every split.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, islice

from rewardlab.data.files.reading import digest
from rewardlab.data.lists import grouped
from rewardlab.data.rollouts import Rollout

Messages = tuple[str, ...]

_MAX_MESSAGES = 6
_GREETING_WORDS = 3
# What a harness makes up for each attempt: scratch folders and UUIDs.
_SCRATCH = re.compile(
    r"(?:/private)?/(?:tmp|var/folders|scratch)/[\w./-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=/)"
)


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
