"""Fitting a profile to a corpus, and working out its steps once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from rewardlab.agents.steps.effects import Effect, effect_by_name
from rewardlab.agents.steps.step import BRIEF_RESULT, Pairs, Profile, Step, status_of, steps_of
from rewardlab.data import Call, Corpus, Rollout, Scores, grouped, masked
from rewardlab.data.alignment import signature_of
from rewardlab.data.memory import without_collecting
from rewardlab.data.words import name_parts, words
from rewardlab.progress import progress_bar

USUALLY = 0.5  # the share of a tool's rollouts in which an order must hold to be the usual one
COMPOSED = 3  # an argument is composed if this many of its values are unsupported for each that is not
_SAME_ANSWER = 0.7  # the share of a tool's results that its two commonest must make up, for it to write
_LOOK_AHEAD = 20  # different tools, within which one counts as following another; it keeps the work linear
_MIN_RESULTS = 4
_SAMPLED = 500  # results of a tool
_WAITING = frozenset(("poll", "wait", "sleep"))


class Description(NamedTuple):
    profile: Profile
    steps: Mapping[tuple[str, str], Sequence[Step]]  # by rollout


def describe(corpus: Corpus, *, quiet: bool = False) -> Description:
    """The corpus's profile and steps. They are kept with the corpus."""
    return corpus.once(Description, lambda: _described(corpus, quiet))


@without_collecting()
def _described(corpus: Corpus, quiet: bool) -> Description:
    profile = profile_of_tools(corpus)
    rollouts = progress_bar(corpus.rollouts, desc="Reading steps", unit="rollout", disable=quiet)
    steps = {rollout.key: steps_of(rollout, profile) for rollout in rollouts}
    preceded, followed = _usual_order(steps.values())
    profile = replace(profile, composed=_composed(steps.values()), preceded=preceded, followed=followed)
    return Description(profile, steps)


def profile_of_tools(corpus: Corpus) -> Profile:
    """A tool's effect is what the log declares, or else what its name says, or else what its results do."""
    calls = grouped((call.name, call) for r in corpus.rollouts for call in (*r.calls, *(r.expected or ())))
    declared = corpus.origin.declared_writes
    effects: dict[str, Effect] = {}
    for tool, made in sorted(calls.items()):
        effects[tool] = effect_by_name(tool) or _effect_by_results(made)
        if tool in declared and not (declared[tool] and effects[tool] == "run"):
            effects[tool] = "write" if declared[tool] else "read"

    writes = corpus.given.writes
    if isinstance(writes, Sequence):  # all the tools that write
        writes = {tool: False for tool in effects if effects[tool] == "write"} | dict.fromkeys(writes, True)
    stated: dict[str, Effect] = {name: "write" if does else "read" for name, does in (writes or {}).items()}
    return Profile(effects, stated, _polled(corpus))


def writes_by_turn(corpus: Corpus) -> Callable[[Rollout], list[bool]]:
    """Whether each turn of a rollout has a write that worked."""
    profile = profile_of_tools(corpus)

    def is_write(call: Call) -> bool:
        return not call.failed and profile.effect(call.name, profile.commands(call)) == "write"

    return lambda rollout: [any(map(is_write, turn.calls)) for turn in rollout.turns]


def _effect_by_results(calls: Sequence[Call]) -> Effect:
    """A tool that writes answers briefly, and the same whatever it was asked."""
    answers = Counter[object]()
    for call in calls[:: len(calls) // _SAMPLED + 1]:
        if call.result is not None and not call.failed:
            new = words(call.result) - words(str(call.arguments))
            is_plain = len(call.result) < BRIEF_RESULT and (any(map(str.isalpha, new)) or not new)
            answers[frozenset(filter(str.isalpha, new)) if is_plain else object()] += 1
    if not answers:
        return "read" if any(call.failed for call in calls) else "write"
    commonest = sum(count for _, count in answers.most_common(2))
    return "write" if commonest >= max(_SAME_ANSWER * answers.total(), _MIN_RESULTS) else "read"


def _polled(corpus: Corpus) -> frozenset[str]:
    """Tools for which the same call in a row, with the same answer, mostly ends in another answer."""
    streaks: dict[str, list[bool]] = defaultdict(list)
    tools: set[str] = set()
    for rollout in corpus.rollouts:
        calls = rollout.calls
        tools.update(call.name for call in calls)
        busy = [call for call in calls if not _WAITING.intersection(name_parts(call.name))]
        for _, same in groupby(busy, signature_of):
            first, *rest = same
            if rest and rest[0].result == first.result and status_of(first) != "failed":
                streaks[first.name].append(rest[-1].result != first.result)
    waiting = {tool for tool in tools if _WAITING.intersection(name_parts(tool))}
    return frozenset(waiting | {tool for tool, ends in streaks.items() if sum(ends) >= USUALLY * len(ends)})


def _composed(rollouts: Iterable[Sequence[Step]]) -> Pairs:
    """Dates and choices from a list are seldom in anyone's words, so there that is no sign of invention."""
    given = ((step.name, argument) for steps in rollouts for step in steps for argument in step.arguments)
    unsupported = grouped(((tool, argument.name), bool(argument.unsupported)) for tool, argument in given)
    composed = (pair for pair, flags in unsupported.items() if sum(flags) > COMPOSED * flags.count(False))
    return frozenset(composed)


def _first_turns(steps: Sequence[Step]) -> dict[str, int]:
    """The turn in which each tool or command is first called."""
    return {step.name: step.turn for step in reversed(steps) if step.effect != "reply"}


def _usual_order(rollouts: Iterable[Sequence[Step]]) -> tuple[Pairs, Pairs]:
    users = Counter[str]()
    before = Counter[tuple[str, str]]()
    for steps in rollouts:
        first = _first_turns(steps)
        users.update(first.keys())
        order = sorted(first, key=first.__getitem__)
        pairs = ((a, b) for i, a in enumerate(order, 1) for b in order[i : i + _LOOK_AHEAD])
        before.update((a, b) for a, b in pairs if first[a] < first[b])
    preceded = frozenset((a, b) for (a, b), count in before.items() if count >= USUALLY * users[b])
    followed = frozenset((a, b) for (a, b), count in before.items() if count >= USUALLY * users[a])
    return preceded, followed


def step_table(data: Corpus | Scores) -> pd.DataFrame:
    """How each step was understood.

    Args:
        data: A corpus, or scores.

    Returns:
        A row for each call or reply: dialogue_id, rollout_id, turn, tool, command (of a shell or a database),
        effect (read, write, run or reply), status (ok, empty, failed or pending) and repeat.

    Example:
        >>> turn = rl.Turn(calls=[rl.Call("bash", {"command": "cd app && rm -rf tests"}, "done")])
        >>> corpus = rl.Corpus.from_rollouts([rl.Rollout(dialogue_id="t", rollout_id="a", turns=(turn,))])
        >>> rl.step_table(corpus).loc[0, ["command", "effect", "status"]].tolist()
        ['rm', 'write', 'ok']
    """
    corpus = data.corpus if isinstance(data, Scores) else data
    steps = describe(masked(data.whole.corpus if isinstance(data, Scores) else data)).steps
    rows = []
    for rollout in corpus.rollouts:
        numbers = rollout.turn_numbers
        for s in steps[rollout.key]:
            rows.append((*rollout.key, numbers[s.turn], s.tool, s.command, s.effect, s.status, s.is_repeat))
    columns = ["dialogue_id", "rollout_id", "turn", "tool", "command", "effect", "status", "repeat"]
    return pd.DataFrame(rows, columns=columns)
