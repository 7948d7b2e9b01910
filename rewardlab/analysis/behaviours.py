"""The behaviours that findings are about, in plain words. They need no model, and hold for any tool."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.slots import goal_domains, placeholders, requested
from rewardlab.core.steps import LONG_VALUE, Step, steps_of

Behaviours = dict[str, int | None]  # each with the index of the turn that first shows it, if one does

# The share of a tool's rollouts in which another must come first, for its absence to be a behaviour.
_USUALLY = 0.5
_COMPOSED = 3  # unsupported values of an argument for each supported one
_PLAIN_KINDS = ("", "reply", "tool call")
# Behaviours that are faults in themselves, whatever the outcome.
FAULT = re.compile("fails|returns nothing|same arguments|from neither")


def behaviours_of(corpus: Corpus) -> list[Behaviours]:
    """Those of each rollout."""
    steps = [list(steps_of(rollout)) for rollout in corpus.rollouts]
    firsts = [{step.call.name: step.turn for step in reversed(own)} for own in steps]
    users = Counter(name for own in firsts for name in own)
    before = Counter((a, b) for own in firsts for a in own for b in own if own[a] < own[b])
    usual = [(a, b) for (a, b), count in before.items() if count >= _USUALLY * users[b]]
    follows = [(a, b) for (a, b), count in before.items() if count >= _USUALLY * users[a]]
    given = [(s.call.name, a.name, bool(a.unsupported)) for own in steps for s in own for a in s.arguments]
    times = Counter(given)
    # Dates and choices from a list are seldom in anyone's words, so there that is no sign of invention.
    composed = {(t, a) for t, a, _ in times if times[t, a, True] > _COMPOSED * times[t, a, False]}
    found = []
    for rollout, own, first in zip(corpus.rollouts, steps, firsts, strict=True):
        pairs = [*_of_steps(own, composed), *_of_turns(rollout)]
        if users:
            pairs += (
                [(f"`{name}` is never called", None) for name in users if first and name not in first]
                if len(users) < 60
                else []
            )
            pairs += [
                (f"`{b}` is called without `{a}` before it", first[b])
                for a, b in usual
                if b in first and first.get(a, first[b]) >= first[b]
            ]
            pairs += [
                (f"`{a}` is not followed by `{b}`", None) for a, b in follows if a in first and b not in first
            ]
            pairs += [("No tool is called at all", None)] * (not first)
        found.append(dict(reversed(pairs)))
    return found


def _of_steps(
    steps: Sequence[Step], composed: Collection[tuple[str, str]]
) -> Iterator[tuple[str, int | None]]:
    last_of = {step.call.name: step for step in steps}
    for previous, step in zip([None, *steps], steps, strict=False):
        tool = f"`{step.call.name}`"
        yield f"{tool} is called", step.turn
        if step.is_repeat:
            yield f"{tool} is called again with the same arguments", step.turn
        elif step.nth in (1, 3):
            yield f"{tool} is called {step.nth + 1} or more times", step.turn
        if step.status == "failed":
            yield f"{tool} fails", step.turn
            if step is last_of[step.call.name]:
                yield f"{tool} fails, and is not tried again", step.turn
        if step.status == "empty":
            yield f"{tool} returns nothing", step.turn
            if step is steps[-1]:
                yield f"The last call, to {tool}, returns nothing", step.turn
        if previous and previous.status in ("failed", "empty") and previous.call.name != step.call.name:
            yield (
                f"{tool} is called right after "
                f"{'a failed call' if previous.status == 'failed' else 'an empty result'}",
                step.turn,
            )
        for argument in step.arguments:
            is_copied = (step.call.name, argument.name) not in composed and len(argument.words) <= LONG_VALUE
            if argument.unsupported and is_copied:
                yield f"{tool}: `{argument.name}` came from neither the user nor a result", step.turn


def _of_turns(rollout: Rollout) -> Iterator[tuple[str, int | None]]:
    said = set()
    for index, (turn, heard) in enumerate(zip(rollout.turns, rollout.user_texts(), strict=True)):
        if turn.kind not in _PLAIN_KINDS:
            yield f"A turn is of the kind “{turn.kind}”", index
        if not turn.calls:
            if not turn.text.strip():
                yield "A reply is empty", index
            elif turn.text in said:
                yield "A reply is repeated word for word", index
            said.add(turn.text)
        if index and heard and not rollout.turns[index - 1].calls and not isinstance(rollout.goal, Mapping):
            yield "The user has to speak again", index
    given = (
        {kind for turn in rollout.turns for kind in placeholders(turn.text)}
        if isinstance(rollout.goal, Mapping)
        else set()
    )
    for part in goal_domains(rollout.goal).values():
        yield from (
            (f"The requested {kind} is never given", None) for kind in requested(part) if kind not in given
        )
