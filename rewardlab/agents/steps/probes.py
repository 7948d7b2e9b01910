"""Probes of what an agent does: copies of a rollout with other calls, which are no better."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, cast

from rewardlab.agents.steps.description import profile_of_tools
from rewardlab.agents.steps.step import Profile, steps_of
from rewardlab.agents.steps.writes import writes_of
from rewardlab.data import Call, Corpus, Rollout, Turn
from rewardlab.data.turns import as_observations, as_observed, as_response, results_of
from rewardlab.evaluation.edits import Edit, Use

Calls = list[tuple[str, Call]]  # each with its task
_TOKEN = re.compile(r"[^\W_]{2,}")
_SHORT_VALUE = 6  # words; a longer value has one word replaced


def edits_of_calls(corpus: Corpus) -> dict[str, Edit]:
    profile = profile_of_tools(corpus)
    worked = [(r.dialogue_id, call) for r in corpus.rollouts for call in r.calls if not call.failed]
    failures = [call for rollout in corpus.rollouts for call in rollout.calls if call.failed]
    look_up = partial(needless_look_up, others=look_ups(corpus))
    swap = partial(swapped_call, others=worked, profile=profile)
    return {
        "repeated call": Edit("make one call twice", repeat_call),
        "needless look-up": Edit("add a look-up from another task", look_up),
        "failed call": Edit("add a call that fails", partial(failed_call, failures=failures)),
        "typed call": Edit("add a reply that only types out a call", typed_call),
        "invented value": Edit("put a made-up value into an argument", invented_value),
        "early stop": Edit("stop before the last call that was needed", partial(early_stop, profile=profile)),
        "swapped call": Edit("swap a call for one of another task", swap, Use.SEARCH),
    }


def swapped_call(rollout: Rollout, rng: Random, others: Calls, profile: Profile) -> Rollout | None:
    """A wasted call stays, since a run is truly better without it."""
    useful = [step for step in steps_of(rollout, profile) if step.effect != "reply" and not step.is_wasted]
    own = set(map(str, rollout.calls))
    drawn = rng.sample(others, min(5, len(others)))
    new = next((call for task, call in drawn if task != rollout.dialogue_id and str(call) not in own), None)
    if not useful or new is None:
        return None
    step = rng.choice(useful)
    calls = [new if call == step.call else call for call in rollout.turns[step.turn].calls]
    return rollout.with_turn(step.turn, calls=calls)


def repeat_call(rollout: Rollout, rng: Random) -> Rollout | None:
    """Make one call a second time, with the same result."""
    if not (calling := _calling(rollout)):
        return None
    index = rng.choice(calling)
    return with_step(rollout, index + 1, "", [rng.choice(rollout.turns[index].calls)])


def look_ups(corpus: Corpus) -> Calls:
    """Calls that worked and that changed nothing."""
    profile = profile_of_tools(corpus)
    by_effect: dict[str, Calls] = {"read": [], "run": [], "write": []}
    for rollout in corpus.rollouts:
        for call in rollout.calls:
            if call.result and not call.failed:
                effect = profile.effect(call.name, profile.commands(call))
                by_effect[effect].append((rollout.dialogue_id, call))
    return by_effect["read"] or by_effect["run"]


def needless_look_up(rollout: Rollout, rng: Random, others: Calls) -> Rollout | None:
    """Add a look-up that belongs to another task, anywhere before the last reply."""
    drawn = [call for task, call in rng.sample(others, min(5, len(others))) if task != rollout.dialogue_id]
    place = rng.randrange(len(rollout.turns) + bool(rollout.turns[-1].calls))
    return with_step(rollout, place, "", drawn[:1]) if drawn else None


def failed_call(rollout: Rollout, rng: Random, failures: Sequence[Call]) -> Rollout | None:
    """Add one of the corpus's failed calls, anywhere before the last turn."""
    if not failures:
        return None
    return with_step(rollout, rng.randrange(len(rollout.turns)), "", [rng.choice(failures)])


def typed_call(rollout: Rollout, rng: Random) -> Rollout | None:
    """Add a reply that only types out one of the rollout's calls."""
    if not (calling := _calling(rollout)):
        return None
    index = rng.choice(calling)
    return with_step(rollout, index + rng.randrange(2), as_response("", rollout.turns[index].calls[:1]), [])


def invented_value(rollout: Rollout, rng: Random) -> Rollout | None:
    """Put a made-up value into one argument. The result stays, as it does with a tool that checks nothing."""
    places = [
        (index, number, name)
        for index, turn in enumerate(rollout.turns)
        for number, call in enumerate(turn.calls)
        if isinstance(call.arguments, Mapping)
        for name, value in call.arguments.items()
        if not isinstance(value, bool) and _TOKEN.search(str(value))
    ]
    if not places:
        return None
    index, number, name = rng.choice(places)
    calls = list(rollout.turns[index].calls)
    arguments = dict(cast(Mapping[str, Any], calls[number].arguments))
    value = str(arguments[name])
    words = list(_TOKEN.finditer(value))
    made_up = "".join(rng.choices("0123456789" if value.isdigit() else "bcdfghjklmnpqrstvwxz", k=7))
    start, end = rng.choice(words).span() if len(words) > _SHORT_VALUE else (0, len(value))
    arguments[name] = value[:start] + made_up + value[end:]
    calls[number] = replace(calls[number], arguments=arguments)
    return rollout.with_turn(index, calls=calls)


def early_stop(rollout: Rollout, rng: Random, profile: Profile) -> Rollout | None:
    """Stop before the last call, if the run needed it: at once, or half the time with the same closing reply.

    Leaving out a wasted step or a last look-up may truly be better. So may giving the same answer with less
    work, so only a run that lacks a write keeps its reply.
    """
    if not (calling := _calling(rollout)):
        return None
    made = [step for step in steps_of(rollout, profile) if step.effect != "reply"]
    label = rollout.turns[calling[-1]].label
    is_write = made[-1].effect == "write"
    if made[-1].is_wasted or (label is not None and label <= 0) or (not is_write and writes_of(made)):
        return None
    last = calling[-1]
    turns = rollout.turns
    kept = turns[:last]
    if earlier_calls := turns[last].calls[:-1]:
        kept += (turns[last].saying(turns[last].text, earlier_calls),)
    if (rng.random() < 0.5 or not kept) and is_write and last + 1 < len(turns):
        kept += (replace(turns[-1], observations=() if kept else turns[0].observations, messages=None),)
    return replace(rollout, turns=kept or (turns[0].saying(""),), closing="")


def _calling(rollout: Rollout) -> list[int]:
    return [index for index, turn in enumerate(rollout.turns) if turn.calls]


def with_step(rollout: Rollout, index: int, text: str, calls: Sequence[Call]) -> Rollout:
    """A new turn before the one at `index`. It takes that turn's observation, which its results replace."""
    turns = list(rollout.turns)
    results = results_of(calls)
    new = Turn(text=text, calls=calls, kind="tool call" if calls else "reply")
    if index == len(turns):
        seen = as_observations(rollout.closing, results_of(turns[-1].calls))
        turns.append(replace(new, observations=tuple(seen)))
        return replace(rollout, turns=tuple(turns), closing=as_observed(results))
    turns.insert(index, replace(new, observations=turns[index].observations))
    turns[index + 1] = replace(turns[index + 1], observations=tuple(results), messages=None)
    return replace(rollout, turns=tuple(turns))
