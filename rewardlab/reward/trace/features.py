"""How a rollout becomes sparse features, and what each one means in words.

This is part of every stored model: whatever changes the features must raise FEATURES_VERSION and keep
the old way for old models. A turn's features depend on that turn, its own results and what came before.

A feature is a tuple whose first item names its group in `GROUPS`. Most count only where they first
occur, so doing a thing twice earns nothing. Those that can only be costs count every time. Those of
the *latest* call or reply replace the ones before, so they are differences of a value.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.slots import flat_text
from rewardlab.core.steps import (
    LONG_VALUE,
    Argument,
    Step,
    acting_tools,
    all_words,
    first_words,
    steps_of,
    words,
)
from rewardlab.reward.kinds import Features, user_features

FEATURES_VERSION = 1

Feature = tuple[Any, ...]


class Group(NamedTuple):
    sign: Literal[-1, 0, 1]  # -1: can only be a cost; 1: only a gain
    counts: Literal["first", "every", "latest call", "latest reply"]
    ingredient: str
    reason: str  # {1}, {2}: the feature's items. A tool's name is "look-up" or "action" for all of that sort.


_FROM_NOWHERE = "{1}: `{2}` came from neither the user nor a result"
GROUPS = {
    "turn": Group(-1, "every", "", "one more turn"),
    "user": Group(-1, "every", "", "the user had to speak again"),
    "word": Group(-1, "first", "words", "the wording of the reply"),
    "length": Group(-1, "first", "words", "the length of the reply"),
    "reply": Group(-1, "every", "", "a reply without a call"),
    "repeat": Group(-1, "every", "", "{1} was called again with the same arguments"),
    "failure": Group(-1, "every", "results", "{1} failed"),
    "error word": Group(-1, "first", "results", "{1} failed"),
    "failures": Group(-1, "first", "results", "several calls have failed"),
    "empty": Group(-1, "every", "results", "{1} returned nothing"),
    "call": Group(-1, "every", "", "{1} was called"),
    "tool": Group(0, "first", "", "{1} was called"),
    "argument": Group(0, "first", "arguments", "{1}: which arguments were given"),
    "status": Group(0, "first", "results", "{1}: whether it returned anything"),
    "nth": Group(0, "first", "order", "{1}: how often it was called before"),
    "after": Group(0, "first", "order", "{1} came right after {2}"),
    "after status": Group(0, "first", "order", "{1} came {2}"),
    "after word": Group(0, "first", "results", "{1}: how well it suits the previous result"),
    "late look-up": Group(-1, "every", "order", "{1}: a look-up after an action"),
    "unsupported": Group(-1, "every", "arguments", _FROM_NOWHERE),
    "unsupported word": Group(-1, "every", "arguments", _FROM_NOWHERE),
    "unknown word": Group(
        -1, "every", "arguments", "{1}: `{2}` has words that no request, result or training task had"
    ),
    "unsupported share": Group(
        -1, "first", "arguments", "{1}: much of `{2}` came from neither the user nor a result"
    ),
    "unrelated": Group(
        -1, "every", "request", "{1}: its arguments have nothing of the request or of a result"
    ),
    "uses request": Group(1, "first", "request", "{1}: its arguments use the request's words"),
    "covered": Group(1, "first", "request", "more of the request is covered"),
    "name fits": Group(0, "first", "request", "{1}: how well it suits the request"),
    "request word": Group(0, "first", "request", "{1}: how well it suits the request"),
    "result fits": Group(0, "first", "results", "{1}: how much of the request its result has"),
    "last tool": Group(0, "latest call", "order", "{1}: where it leaves the task"),
    "last result": Group(0, "latest call", "results", "{1}: what it returned"),
    "last words": Group(0, "latest call", "words", "{1}: the words of its arguments"),
    "last failure": Group(-1, "latest call", "results", "{1} failed"),
    "replied": Group(0, "latest reply", "order", "replying at this point of the task"),
    "replied after": Group(0, "latest reply", "order", "replying once {1} was called"),
    "replied idle": Group(0, "latest reply", "request", "replying to this request without having acted"),
    "custom": Group(0, "first", "", "{1}"),
}
REPLACED = {
    "latest call": "it replaces what the previous call left",
    "latest reply": "it replaces the previous reply",
}

_AFTER = {
    "start": "first",
    "ok": "after a call that worked",
    "empty": "after an empty result",
    "failed": "after a failed call",
}
_TOKEN = re.compile(r"[^\W\d_]+|[^\w\s]")
_MAX_PAIRED_WORDS = 60


class Change(NamedTuple):
    """What one turn adds to the rollout's features, and which of the latest ones it takes away."""

    added: list[Feature]
    removed: list[Feature]


@dataclass
class _State:
    request: frozenset[str] = frozenset()
    covered: set[str] = field(default_factory=set)
    results: set[str] = field(default_factory=set)
    actions: list[str] = field(default_factory=list)
    calls: int = 0
    failures: int = 0
    tool: str = "the start"
    status: str = "start"
    opening: Sequence[str] = ()  # the first words of the latest result

    def coverage(self, words: Collection[str], edges: Sequence[float]) -> int:
        return bisect_right(edges, len(words) / max(len(self.request), 1))


@dataclass(frozen=True)
class TraceReader:
    """What a model took from its training tasks in order to read any rollout. Stored with it."""

    actions: Collection[str]  # the tools that change something; the others look things up
    common_words: Collection[str]  # of arguments
    without: Collection[str] = ()
    features: Features | None = None

    @classmethod
    def of(
        cls, corpus: Corpus, min_tasks: int, without: Collection[str], features: Features | None
    ) -> "TraceReader":
        used: dict[str, set[str]] = defaultdict(set)
        tools: dict[str, set[str]] = defaultdict(set)
        for rollout in corpus.rollouts:
            task = corpus.tasks[rollout.dialogue_id]
            for call in (call for turn in rollout.turns for call in turn.calls):
                used[task] |= words(flat_text(call.arguments))
                tools[call.name].add(task)
        counts = Counter(word for own in used.values() for word in own if word.isalpha())
        actions = frozenset(name for name in acting_tools(corpus) if len(tools[name]) >= min_tasks)
        return cls(
            actions, frozenset(word for word in counts if counts[word] >= min_tasks), without, features
        )

    def texts(self, rollout: Rollout) -> list[list[str]]:
        """What is noticed in each turn."""
        return [list(dict.fromkeys(map(reason_of, change.added))) for change in self.changes(rollout)]

    def changes(self, rollout: Rollout) -> Iterator[Change]:
        state, seen, steps = _State(), set[Feature](), defaultdict[int, list[Step]](list)
        latest: dict[str, set[Feature]] = {name: set() for name in REPLACED}
        for step in steps_of(rollout):
            steps[step.turn].append(step)
        turns = zip(rollout.turns, rollout.user_texts(), user_features(self.features, rollout), strict=True)
        for index, (turn, said, names) in enumerate(turns):
            if len(state.request) < 3:  # a greeting is no request
                state.request |= request_words(said)
            found = [*_of_text(turn.text, bool(index and said)), *(("custom", name) for name in names)]
            now = {} if turn.calls else {"latest reply": set(_at_reply(state))}
            for step in steps[index]:
                own, last = self._of_call(step, state)
                found += own
                now |= {"latest call": last} if last else {}
            change = Change([] if turn.calls else [("reply",)], [])
            for feature in found:
                if feature not in seen:
                    change.added.append(feature)
                    if GROUPS[feature[0]].counts == "first":
                        seen.add(feature)
            for name, features in now.items():
                change.added.extend(features - latest[name])
                change.removed.extend(latest[name] - features)
                latest[name] = features
            yield change

    def _of_call(self, step: Step, state: _State) -> tuple[list[Feature], set[Feature]]:
        """A call's own features, and those that hold while it is the latest. It updates `state`."""
        tool, is_action = f"`{step.call.name}`", step.call.name in self.actions
        both = (tool, "an action" if is_action else "a look-up")
        blind = "results" in self.without or step.status == "pending"  # then it is assumed to work
        status, result = ("ok", None) if blind else (step.status, step.call.result)
        if step.is_repeat:
            return [("repeat", name) for name in (tool, "a tool")], set()
        if status == "failed":
            state.status, state.failures = status, state.failures + 1
            error = [("error word", tool, word) for word in first_words(result or "", 4)]
            return [("failure", tool), ("failure", "a call"), ("failures", min(state.failures, 4)), *error], {
                ("last failure", tool)
            }

        given = frozenset().union(*(argument.words for argument in step.arguments))
        used = state.request & given
        state.covered |= used
        order = len(state.actions) if is_action else state.calls - len(state.actions)
        name_fit = min(
            2, sum(any(word[:4] == part[:4] for word in state.request) for part in words(step.call.name))
        )
        found: list[Feature] = [
            ("tool", tool),
            ("nth", tool, min(step.nth, 3)),
            ("nth", both[1], min(order, 4)),
            ("after", tool, state.tool),
            *(("after word", tool, word) for word in state.opening),
            ("name fits", both[1], name_fit),
            *(
                ("covered", level)
                for level in range(state.coverage(state.covered, (0.01, 0.15, 0.3, 0.45, 0.6, 0.8)))
            ),
            *(("request word", tool, word) for word in state.request if word.isalpha()),
            *(feature for argument in step.arguments for feature in self._of_argument(argument, both)),
        ]
        for name in both:
            found += [("call", name), ("status", name, status), ("after status", name, _AFTER[state.status])]
            found += [
                ("uses request", name, level) for level in range(state.coverage(used, (0.01, 0.15, 0.3, 0.5)))
            ]
            if not (is_action or used or any(argument.origin == "result" for argument in step.arguments)):
                found.append(("unrelated", name))
        found += [("late look-up", both[1])] * bool(state.actions and not is_action) + [("empty", tool)] * (
            status == "empty"
        )

        last: set[Feature] = {
            ("last tool", tool),
            ("last tool", tool, min(step.nth, 4), state.status),
            ("last result", tool, status),
        }
        last.update(("last words", tool, word) for word in given if word.isalpha())
        for argument in step.arguments:
            if len(argument.words) < _MAX_PAIRED_WORDS:
                last.update(
                    ("last words", tool, *pair)
                    for pair in pairwise(_TOKEN.findall(argument.value[:1000].lower()))
                )
        if result is not None:
            found.append(
                ("result fits", tool, state.coverage(state.request & words(result), (0.01, 0.1, 0.25)))
            )
            facts = [
                ("size", int(math.log2(len(result) + 1))),
                ("shape", _shape(result)),
                ("seen", result in state.results),
            ]
            last.update(
                ("last result", tool, *fact)
                for fact in [*facts, *(("word", w) for w in first_words(result, 3))]
            )
            state.results.add(result)
        state.tool, state.status, state.calls = tool, status, state.calls + 1
        state.opening = first_words(result or "", 3)
        state.actions += [tool] * is_action
        return found, last

    def _of_argument(self, argument: Argument, both: tuple[str, str]) -> Iterator[Feature]:
        (tool, sort), name, is_long = both, argument.name, len(argument.words) > LONG_VALUE
        yield "argument", tool, name
        for word in argument.unsupported:
            if word not in self.common_words and not (word.isdigit() and len(word) <= 4):
                yield from (
                    ("unknown word", tool, name),
                    ("unknown word", sort, "a long argument" if is_long else "an argument"),
                )
            elif not is_long and word.isalpha():
                yield "unsupported word", sort, "an argument", word
        if is_long:
            share = len(argument.unsupported) / len(argument.words)
            yield from (
                ("unsupported share", tool, name, level)
                for level in range(bisect_right((0.01, 0.2, 0.4, 0.6, 0.8), share))
            )
        else:
            for level in range({"partly": 1, "nowhere": 2}.get(argument.origin, 0)):
                yield from (("unsupported", tool, name, level), ("unsupported", sort, "an argument", level))


def _of_text(text: str, user_spoke: bool) -> Iterator[Feature]:
    yield ("turn",)
    if user_spoke:
        yield ("user",)
    yield from (("word", word) for word in all_words(text) if word.isalpha())
    yield from (("length", level) for level in range(int(math.log2(len(text) + 1)) - 4))


def _at_reply(state: _State) -> Iterator[Feature]:
    """Where the task stands. Nothing here reads the reply, so no wording can earn it."""
    facts = (), (state.status,), (state.tool, state.status), (state.tool in state.actions, state.status)
    counts = (
        ("actions", min(len(state.actions), 2)),
        ("covered", state.coverage(state.covered, (0.01, 0.25, 0.5))),
    )
    yield from (("replied", *fact) for fact in (*facts, *counts))
    yield from (("replied after", tool) for tool in state.actions)
    yield from (("replied idle", word) for word in state.request if word.isalpha() and not state.actions)


def _shape(result: str) -> str:
    """`[(12, 'Ann')]` is `[(0, 'a'`: what sort of thing came back, without its words."""
    classes = re.sub(r"\d+", "0", re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", result[:60]))
    return re.sub(r"(.)\1+", r"\1", classes)[:8]


def request_words(text: str) -> frozenset[str]:
    return frozenset(word for word in words(text) if len(word) > 2 or word.isdigit())


def reason_of(feature: Feature) -> str:
    return (
        GROUPS[feature[0]]
        .reason.format(*feature)
        .replace("`an argument`", "an argument")
        .replace("`a long argument`", "an argument")
    )
