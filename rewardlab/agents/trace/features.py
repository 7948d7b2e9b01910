"""How a rollout's steps become sparse features. Those of a step depend on it and on what came before.

Most count only where they first occur, so doing a thing twice earns nothing. Those that can only be costs
count every time. A wasted step has only those, and leaves no trace for later steps: a rollout's total is
that of the same rollout without its wasted steps, less their costs.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, ClassVar, NamedTuple, Self

from rewardlab.agents.steps.description import Description, describe
from rewardlab.agents.steps.step import Argument, Profile, Step, steps_of
from rewardlab.agents.trace import groups
from rewardlab.agents.trace.migration import trace_from_format_2
from rewardlab.data import Corpus, Rollout, mask_of
from rewardlab.data.words import first_words, split_words, words
from rewardlab.errors import listing
from rewardlab.reward.kinds import Features, user_features
from rewardlab.reward.linear.reader import OWN, Damage, Feature, Meaning, Noticed, Reader, Readings
from rewardlab.reward.linear.settings import TraceConfig

Words = frozenset[str]
_TOKEN = re.compile(r"[^\W\d_]+|[^\w\s]")
_MAX_PAIRED_WORDS = 60  # of an argument whose neighbouring words are features too
_MAX_PAIRED_CHARACTERS = 1000
_GREETING_WORDS = 3  # a shorter message is no request
_PER_DOUBLING = 4  # of a run's size, the times that its feature occurs
_YEAR_DIGITS = 4  # a number this short is seldom copied
# The shares of the request, or of an argument, at which a feature moves up a level.
_COVERED = (0.01, 0.15, 0.3, 0.45, 0.6, 0.8)
_COVERED_AT_REPLY = (0.01, 0.25, 0.5)
_USED = (0.01, 0.15, 0.3, 0.5)
_IN_RESULT = (0.01, 0.1, 0.25)
_UNSUPPORTED = (0.01, 0.2, 0.4, 0.6, 0.8)


class Change(NamedTuple):
    """What one step adds to the rollout's features, and which of the latest ones it takes away."""

    step: Step
    added: list[Feature]
    removed: list[Feature]

    def reasons(self, feature: Feature) -> list[str]:
        """What an added feature means here: one sentence, or one for each argument that it is about."""
        group = groups.GROUPS[feature[0]]
        names = [""]
        if group.names_argument:
            unsupported = [argument.name for argument in self.step.arguments if argument.unearned]
            names = [feature[2]] if isinstance(feature[2], str) else unsupported
        return [group.reason.format(*feature, tool=self.step.name, argument=name) for name in names]

    def replaced(self, feature: Feature) -> list[str]:
        return [f"it replaces what the previous {'reply' if self.step.effect == 'reply' else 'call'} left"]


@dataclass(frozen=True)
class TraceReader(Reader):
    version = 2
    damages: ClassVar = {
        "needless look-up": Damage(0.4),
        "invented value": Damage(0.05),
        "early stop": Damage(1.0, sharpness=1.5),  # finished work must lead by enough to hold on new tasks
        "typed call": Damage(0.02),
    }
    predictor_penalties = (300.0, 100.0, 30.0)

    profile: Profile
    common_words: frozenset[str]  # of arguments
    without: Collection[str] = ()
    waste_leaves_trace: bool = False  # as in the weights of format 2

    @classmethod
    def of(cls, config: TraceConfig, pool: Corpus, features: Features | None, quiet: bool) -> Self:
        description = describe(pool, quiet=quiet)
        common = common_words(pool, description, config.least_tasks(pool)) - mask_of(pool).words
        return cls(description.profile, common, config.without, features=features)

    @classmethod
    def migrated(cls, stored: Mapping[str, Any], version: int) -> Mapping[str, Any]:
        return trace_from_format_2(stored) if version == 1 else stored

    @classmethod
    def from_json(cls, config: TraceConfig, stored: Mapping[str, Any], features: Features | None) -> Self:
        profile, common = Profile.from_json(stored["profile"]), frozenset(stored["common_words"])
        return cls(profile, common, config.without, stored["waste_leaves_trace"], features=features)

    def as_json(self) -> dict[str, Any]:
        stored = {"profile": self.profile.as_json(), "common_words": sorted(self.common_words)}
        return stored | {"waste_leaves_trace": self.waste_leaves_trace}

    def __str__(self) -> str:
        return f"tools taken to write: {listing(self.profile.tools_that('write'), 6)}"

    def read_all(self, rollouts: Sequence[Rollout], pool: Corpus | None = None) -> Readings:
        described = describe(pool).steps if pool else {}
        return (self.read(rollout, described.get(rollout.key)) for rollout in rollouts)

    def read(self, rollout: Rollout, steps: Sequence[Step] | None = None) -> Iterator[Noticed]:
        """A user's name counts where it first occurs, and a number every time. Neither counts if wasted."""
        reading = _Reading(self)
        own = user_features(self.features, rollout)
        for index, group in groupby(steps or steps_of(rollout, self.profile), lambda step: step.turn):
            turn = rollout.turns[index]
            of_group = list(group)
            is_wasted = all(map(reading.is_left_out, of_group))
            names = [name for name, number in own[index] if number is None]
            of_turn = reading.of_turn(index, turn.user_text, turn.text, names, is_wasted)
            for name, number in () if is_wasted else own[index]:
                if number is not None:
                    yield Noticed(index, [(OWN, name)], number)
            for step in of_group:
                change = reading.change(step, of_turn)
                yield Noticed(index, change.added, 1.0, change.reasons)
                if change.removed:
                    yield Noticed(index, change.removed, -1.0, change.replaced)
                of_turn = []

    def describe(self, feature: Feature) -> Meaning:
        group = groups.GROUPS[feature[0]]
        ingredient = group.ingredient or "steps"
        is_wording = feature[0] in ("word", "length")
        is_fault = feature[0] in groups.FAULTS
        return Meaning(groups.words_of(feature), ingredient, group.sign, is_wording, is_fault)

    def penalties(self, size: float) -> Sequence[float]:
        return 200.0, 60.0, 20.0  # under a weaker one, probes pay

    def is_usable(self, feature: Feature) -> bool:
        return groups.GROUPS[feature[0]].ingredient not in self.without


def common_words(corpus: Corpus, description: Description, min_tasks: int) -> frozenset[str]:
    """The words that arguments have in many tasks. One template's own words are not among them."""
    tasks: dict[str, set[str]] = defaultdict(set)
    templates: dict[str, set[str]] = defaultdict(set)
    for (name, _), steps in description.steps.items():
        used = {word for step in steps for argument in step.arguments for word in argument.words}
        tasks[corpus.copies[name]] |= used
        templates[corpus.grouping.of[name]] |= used
    in_tasks = Counter(word for used in tasks.values() for word in used if word.isalpha())
    in_groups = Counter(word for used in templates.values() for word in used)
    return frozenset(word for word, count in in_tasks.items() if count >= min_tasks and in_groups[word] > 1)


class _Reading:
    """Where one rollout stands, as far as the features remember it."""

    def __init__(self, reader: TraceReader) -> None:
        self.reader = reader
        self.sees_results = "results" not in reader.without
        self.seen: set[Feature] = set()
        self.latest: dict[str, set[Feature]] = defaultdict(set)
        self.request: frozenset[str] = frozenset()
        self.request_words: list[str] = []
        self.covered: set[str] = set()
        self.results: set[str] = set()
        self.listed: list[frozenset[str]] = []  # the words of each look-up's result
        self.acted_on: set[str] = set()  # the ids that writes took from those
        self.actions: list[str] = []
        self.times = Counter[str]()
        self.sizes = Counter[str]()
        self.look_ups = 0
        self.failures = 0
        self.wasted: set[str] = set()  # how the steps since the last useful one were wasted
        self.has_user_spoken = False
        self.tool: str | None = None
        self.status = "start"
        self.opening: Sequence[str] = ()  # the first words of the latest result

    def is_left_out(self, step: Step) -> bool:
        is_wasted = step.is_wasted if self.sees_results else step.is_repeat
        return is_wasted and not self.reader.waste_leaves_trace

    def of_turn(self, index: int, heard: str, text: str, custom: list[str], is_wasted: bool) -> list[Feature]:
        features: list[Feature] = [("turn",), *self._grown("turns", 1), *self._grown("text", len(text))]
        if heard and len(self.request) < _GREETING_WORDS:
            self.request |= {word for word in words(heard) if len(word) > 2 or word.isdigit()}
            self.request_words = [word for word in self.request if word.isalpha()]
            features += self._first({("asked", word) for word in self.request_words})
        self.has_user_spoken |= bool(index and heard)
        wording: set[Feature] = {("word", word) for word in split_words(text) if word.isalpha()}
        wording.update(("length", level) for level in range(int(math.log2(len(text) + 1)) - 4))
        if is_wasted:
            return [*features, *(wording - self.seen)]
        if self.has_user_spoken:
            features.append(("user",))
            self.has_user_spoken = False
        return features + self._first(wording.union((OWN, name) for name in custom))

    def change(self, step: Step, of_turn: list[Feature]) -> Change:
        change = Change(step, of_turn, [])
        change.added.extend(self._grown("arguments", sum(len(argument.value) for argument in step.arguments)))
        if step.is_typed_call and self.is_left_out(step):
            change.added.extend([("reply",), ("typed call",)])
        elif step.effect == "reply":
            change.added.extend([("reply",), *(("gave up", how) for how in self.wasted)])
            self._replace("reply", set(self._at_reply()), change)
        elif self.is_left_out(step) or step.is_repeat or step.is_poll:
            self._waste(step, change)
        elif step.status == "failed" and self.sees_results:
            self._failure_with_trace(step, change)
        else:
            self._call(step, change)
        return change

    def _grown(self, what: str, amount: int) -> list[Feature]:
        """A feature that occurs as often as makes its total the logarithm of the run's size so far."""
        before = int(_PER_DOUBLING * math.log2(1 + self.sizes[what]))
        self.sizes[what] += amount
        return [("size", what)] * (int(_PER_DOUBLING * math.log2(1 + self.sizes[what])) - before)

    def _first(self, features: set[Feature]) -> list[Feature]:
        new = features - self.seen
        self.seen |= new
        return list(new)

    def _replace(self, place: str, features: set[Feature], change: Change) -> None:
        change.added.extend(features - self.latest[place])
        change.removed.extend(self.latest[place] - features)
        self.latest[place] = features

    def _level(self, covered: Collection[str], edges: Sequence[float]) -> int:
        return bisect_right(edges, len(covered) / max(len(self.request), 1))

    def _waste(self, step: Step, change: Change) -> None:
        tool = step.name
        costs = change.added
        if step.is_repeat:
            costs += [("repeat", tool), ("repeat", groups.ANY_TOOL)]
        if step.is_poll or self.reader.waste_leaves_trace:
            return
        sort = groups.ACTION if step.effect == "write" else groups.LOOK_UP
        status = step.status if self.sees_results else "ok"
        if status == "failed":
            self.failures += 1
            costs += [("failure", tool), ("failure", groups.ANY_TOOL)]
            costs += self._first({("failures", min(self.failures, 4))})
            costs.append(("failure after", tool, self.tool, self.status))
            costs.append(("failure after", sort, bool(self.actions)))
            costs += [("error word", tool, word) for word in set(first_words(step.call.result or "", 4))]
        elif status == "empty":
            costs += [("empty", tool), ("empty", groups.ANY_TOOL)]
        if step.is_unrelated:
            costs += [("unrelated", tool), ("unrelated", groups.LOOK_UP)]
        for argument in step.arguments:
            costs += self._unsupported(argument, tool, sort)
        costs += self._first({("tried", tool, word) for word in ("", *self.request_words)})
        self.wasted.add(status)
        self._replace("waste", {("last failure", name, status) for name in (tool, groups.ANY_TOOL)}, change)

    def _failure_with_trace(self, step: Step, change: Change) -> None:
        tool = step.name
        self.status = "failed"
        self.failures += 1
        self.times[tool] += 1
        errors: set[Feature] = {("error word", tool, word) for word in first_words(step.call.result or "", 4)}
        change.added.extend([("failure", tool), ("failure", groups.ANY_TOOL)])
        change.added.extend(self._first(errors | {("failures", min(self.failures, 4))}))
        self._replace("call", {("last failure", tool)}, change)

    def _call(self, step: Step, change: Change) -> None:
        tool = step.name
        is_action = step.effect == "write"
        sort = groups.ACTION if is_action else groups.LOOK_UP
        is_known = self.sees_results and step.status != "pending"  # otherwise it is assumed to work
        status, result = (step.status, step.call.result) if is_known else ("ok", None)
        given = frozenset().union(*(argument.words for argument in step.arguments))
        used = self.request & given
        self.covered |= used

        change.added.extend(self._costs(step, sort, status, bool(used)))
        change.added.extend(self._first(self._facts(step, sort, status, used, result)))
        self._replace("call", self._while_latest(step, status, given, result), change)
        self._replace("waste", set(), change)

        self.tool = tool
        self.status = status
        self.opening = first_words(result or "", 3)
        self.times[tool] += 1
        self.wasted = set()
        if result is not None:
            self.results.add(result)
        if is_action:
            self.actions.append(tool)
            self.acted_on.update(*(a.unasked - a.unearned for a in step.arguments if len(a.words) == 1))
            left = self._left()
            self._replace("write", {("left", tool, left, word) for word in ("", *self.request_words)}, change)
        else:
            self.look_ups += 1
            self.listed.append(words(result or ""))

    def _left(self) -> int:
        """How many ids stand beside those that were written to, and are still untouched: 0, 1 or 2."""
        shapes = {(len(word), word.isdigit()) for word in self.acted_on if not word.isalpha()}
        beside = (word for listed in self.listed if listed & self.acted_on for word in listed - self.acted_on)
        ids = {word for word in beside if (len(word), word.isdigit()) in shapes and not word.isalpha()}
        return min(2, len(ids))

    def _missing(self, argument: Argument) -> frozenset[str]:
        return argument.unsupported if self.reader.waste_leaves_trace else argument.unearned

    def _costs(self, step: Step, sort: int, status: str, uses_request: bool) -> list[Feature]:
        tool = step.name
        costs: list[Feature] = [("call", tool), ("call", sort)]
        costs += [("after waste", name, how) for how in self.wasted for name in (tool, sort)]
        for argument in step.arguments:
            costs += self._unsupported(argument, tool, sort)
        if sort == groups.LOOK_UP:
            uses_result = any(argument.unasked and not self._missing(argument) for argument in step.arguments)
            if not uses_request and not uses_result:
                costs += [("unrelated", tool), ("unrelated", sort)]
            if self.actions:
                costs.append(("late look-up", sort))
        if status == "empty":
            costs.append(("empty", tool))
        return costs

    def _unsupported(self, argument: Argument, tool: str, sort: int) -> Iterator[Feature]:
        if not (missing := self._missing(argument)):
            return
        for word in missing:
            if word not in self.reader.common_words and not (word.isdigit() and len(word) <= _YEAR_DIGITS):
                yield "unknown word", tool, argument.name
                yield "unknown word", sort, groups.LONG_ARGUMENT if argument.is_long else groups.ANY_ARGUMENT
            elif not argument.is_long and word.isalpha():
                yield "unsupported word", sort, groups.ANY_ARGUMENT, word
        if not argument.is_long:
            for level in range(2 if missing == argument.words else 1):
                yield "unsupported", tool, argument.name, level
                yield "unsupported", sort, groups.ANY_ARGUMENT, level

    def _facts(self, step: Step, sort: int, status: str, used: Words, result: str | None) -> set[Feature]:
        tool = step.name
        facts: set[Feature] = {
            ("tool", tool),
            ("nth", tool, min(self.times[tool], 3)),
            ("nth", sort, min(len(self.actions) if sort == groups.ACTION else self.look_ups, 4)),
            ("after", tool, self.tool),
            ("name fits", sort, _name_fit(tool, self.request)),
            *(("after word", tool, word) for word in self.opening),
            *(("covered", level) for level in range(self._level(self.covered, _COVERED))),
        }
        if ("tool", tool) not in self.seen or len(self.request) < _GREETING_WORDS or self.times[tool] < 2:
            facts.update(("request word", tool, word) for word in self.request_words)
        for name in (tool, sort):
            facts.update([("status", name, status), ("after status", name, self.status)])
            facts.update(("uses request", name, level) for level in range(self._level(used, _USED)))
        for argument in step.arguments:
            facts.add(("argument", tool, argument.name))
            if argument.unearned != argument.unsupported:
                facts.add(("from waste", tool, argument.name))
                facts.add(("from waste", sort, not argument.unsupported))
            if argument.is_long:
                levels = bisect_right(_UNSUPPORTED, len(self._missing(argument)) / len(argument.words))
                facts.update(("unsupported share", tool, argument.name, level) for level in range(levels))
        if result is not None:
            facts.add(("result fits", tool, self._level(self.request & words(result), _IN_RESULT)))
        return facts

    def _while_latest(self, step: Step, status: str, given: Words, result: str | None) -> set[Feature]:
        tool = step.name
        latest: set[Feature] = {("last words", tool, word) for word in given if word.isalpha()}
        latest.add(("last tool", tool))
        latest.add(("last tool", tool, min(self.times[tool], 4), self.status))
        latest.add(("last result", tool, status))
        for argument in step.arguments:
            if len(argument.words) < _MAX_PAIRED_WORDS:
                tokens = _TOKEN.findall(argument.value[:_MAX_PAIRED_CHARACTERS].lower())
                latest.update([("last words", tool, first, second) for first, second in pairwise(tokens)])
        if result is not None:
            latest.add(("last result", tool, "size", int(math.log2(len(result) + 1))))
            latest.add(("last result", tool, "shape", _shape(result[:60])))
            latest.add(("last result", tool, "seen", result in self.results))
            latest.update(("last result", tool, "word", word) for word in first_words(result, 3))
        return latest

    def _at_reply(self) -> Iterator[Feature]:
        """Where the task stands. Nothing here reads the reply, so no wording can earn it."""
        yield ("replied",)
        yield "replied", self.status
        yield "replied", self.tool, self.status
        yield "replied", self.tool in self.actions, self.status
        yield "replied", "actions", min(len(self.actions), 2)
        yield "replied", "covered", self._level(self.covered, _COVERED_AT_REPLY)
        yield from (("replied after", tool) for tool in self.actions)
        if not self.actions:
            yield from (("replied idle", word) for word in self.request_words)


@lru_cache(maxsize=1024)
def _name_fit(tool: str, request: frozenset[str]) -> int:
    """How many words of a tool's name begin as a word of the request does: 0, 1 or 2."""
    starts = {word[:4] for word in request}
    return min(2, sum(part[:4] in starts for part in words(tool)))


@lru_cache(maxsize=4096)
def _shape(result: str) -> str:
    """`[(12, 'Ann')]` is `[(0, 'a'`: what sort of thing came back, without its words."""
    classes = re.sub(r"\d+", "0", re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", result))
    return re.sub(r"(.)\1+", r"\1", classes)[:8]
