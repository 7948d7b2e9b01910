"""Step: what one call or reply did, in terms that hold for any tool. It depends on nothing later."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from rewardlab.agents.steps.effects import Command, Effect, commands_of, effect_by_name
from rewardlab.data import Call, Rollout, arguments_of
from rewardlab.data.alignment import signature_of
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.words import words

Pairs = frozenset[tuple[str, str]]
_PAIRS = ("composed", "preceded", "followed")
Status = Literal["ok", "empty", "failed", "pending"]

LONG_VALUE = 8  # words; a longer argument is prose or code, and not a name or an id
BRIEF_RESULT = 100  # characters
_EMPTY = re.compile(
    r"\W*(null|none|no \w+( \w+)? (found|returned)\b.*|no (results?|matches|output)\b.*)?\W*", re.I
)
_SHELL_MARKUP = re.compile(r"<returncode>[01]</returncode>|</?output>")
_STILL_WAITING = re.compile(r"\b(pending|running|queued|in.progress|processing|waiting|not ready)\b", re.I)
_TYPED_CALL = re.compile(
    r"""<(?:tool_)?call>|<function[=_]|<invoke |(?:Action: |"(?:name|action|tool)": ?")([\w.]+)"""
    r"|(?<![\w.])([\w.]+)\("
)
_NO_CALL = Call("")


@dataclass(frozen=True)
class Profile:
    """It is fitted once, without any outcome, and stored with a model."""

    effects: Mapping[str, Effect] = field(default_factory=dict)  # of each tool
    stated: Mapping[str, Effect] = field(default_factory=dict)  # by the user, of tools or of commands
    polled: frozenset[str] = frozenset()  # tools that are called again until their answer changes
    composed: Pairs = frozenset()  # (tool, argument) whose values are worked out, such as dates, not copied
    preceded: Pairs = frozenset()  # (a, b) where b is usually called after a
    followed: Pairs = frozenset()  # (a, b) where a is usually followed by b
    is_closed: bool = False  # any tool that is not listed reads, and no command is looked into

    def commands(self, call: Call) -> tuple[Command, ...]:
        return () if self.is_closed else commands_of(call)

    def effect(self, tool: str, commands: Sequence[Command] = ()) -> Effect:
        if commands and tool not in self.stated:
            return self.stated.get(commands[0].name, commands[0].effect)
        if known := self.stated.get(tool) or self.effects.get(tool):
            return known
        return "read" if self.is_closed else effect_by_name(tool) or "write"

    def tools_that(self, effect: Effect) -> list[str]:
        return sorted(tool for tool in self.effects if self.effect(tool) == effect)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {name: sorted(getattr(self, name)) for name in ("polled", *_PAIRS)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        sets: dict[str, Any] = {name: frozenset(map(tuple, stored.get(name, ()))) for name in _PAIRS}
        return cls(**{**stored, **sets, "polled": frozenset(stored.get("polled", ()))})


class Argument(NamedTuple):
    name: str
    value: str
    words: frozenset[str]
    unasked: frozenset[str]  # the words that neither the user nor the system prompt had
    unsupported: frozenset[str]  # those of them that no earlier result had either
    unearned: frozenset[str]  # the same, without the results of wasted steps

    @property
    def is_long(self) -> bool:
        return len(self.words) > LONG_VALUE


class Step(NamedTuple):
    turn: int  # the turn's index
    effect: Effect
    text: str = ""  # of a reply
    call: Call = _NO_CALL
    commands: tuple[Command, ...] = ()
    status: Status = "ok"
    arguments: tuple[Argument, ...] = ()
    signature: Hashable = None  # equal for the same call
    is_repeat: bool = False  # of an earlier call, with the same result, and for no reason
    is_poll: bool = False  # the same, while waiting for the answer to change
    is_unrelated: bool = False  # a look-up of something that nobody mentioned
    is_typed_call: bool = False  # a reply that spells a call out, so that it was never made

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def command(self) -> str:
        return self.commands[0].name if self.commands else ""

    @property
    def name(self) -> str:
        """What the step is called: by its command if it has one, and otherwise by its tool."""
        return self.commands[0].name if self.commands else self.call.name

    @property
    def is_wasted(self) -> bool:
        """Whether the task stands after this step exactly where it stood before."""
        is_idle = self.is_repeat or self.is_poll or self.is_unrelated or self.is_typed_call
        return is_idle or self.status == "failed"


def status_of(call: Call) -> Status:
    if call.failed:
        return "failed"
    if call.result is None:
        return "pending"
    is_empty = len(call.result) < BRIEF_RESULT and _EMPTY.fullmatch(_SHELL_MARKUP.sub("", call.result))
    return "empty" if is_empty else "ok"


def steps_of(rollout: Rollout, profile: Profile) -> list[Step]:
    """A step for each call, and for each turn without one."""
    past = _Past(profile, flat_text(rollout.goal))
    steps = []
    for index, turn in enumerate(rollout.turns):
        past.hear(turn.user_text)
        # The calls of one turn cannot have seen each other's results.
        made = [past.step(index, call) for call in turn.calls]
        for step in made:
            past.learn(step)
        steps += made or [Step(index, "reply", turn.text, is_typed_call=_types_a_call(turn.text, profile))]
    return steps


def _types_a_call(text: str, profile: Profile) -> bool:
    matches = _TYPED_CALL.finditer(text) if profile.effects else ()
    return any(not match.lastindex or match[match.lastindex] in profile.effects for match in matches)


class _Past:
    """What a rollout has seen and done so far."""

    def __init__(self, profile: Profile, goal: str) -> None:
        self.profile = profile
        self.goal = words(goal)
        self.asked: set[str] = set()
        self.returned: set[str] = set()
        self.returned_in_waste: set[str] = set()
        self.changes = Counter[Hashable]()  # the calls that may have changed something
        self.change_count = 0
        self.made: dict[Hashable, dict[str | None, int]] = {}  # by result, the others' changes until then

    def hear(self, text: str) -> None:
        self.asked |= words(text)

    def step(self, turn: int, call: Call) -> Step:
        commands = self.profile.commands(call)
        effect = self.profile.effect(call.name, commands)
        given = arguments_of(call).items()
        arguments = tuple(self._argument(name, flat_text(value)) for name, value in given)
        status = status_of(call)
        signature = signature_of(call)
        if effect == "write" and status == "empty" and commands:
            status = "ok"  # a command that worked says nothing
        step = Step(turn, effect, "", call, commands, status, arguments, signature)
        is_about_something = effect == "read" and not commands and any(a.words for a in arguments)
        if is_about_something and all(argument.unearned == argument.words for argument in arguments):
            step = step._replace(is_unrelated=True)
        if self._says_nothing_new(step):
            is_waiting = len(call.result or "") < BRIEF_RESULT and _STILL_WAITING.search(call.result or "")
            is_poll = status != "failed" and bool(call.name in self.profile.polled or is_waiting)
            step = step._replace(is_poll=is_poll, is_repeat=not is_poll)
        is_useful = not step.is_wasted
        if is_useful and effect != "read":
            self.changes[signature] += 1
            self.change_count += 1
        if is_useful or not step.is_unrelated:
            self.made.setdefault(signature, {})[call.result] = self._changes_by_others(signature)
        return step

    def learn(self, step: Step) -> None:
        # A result that echoes a made-up value lends it no support.
        new = words(step.call.result or "").difference(*(argument.words for argument in step.arguments))
        (self.returned_in_waste if step.is_wasted else self.returned).update(new)

    def _argument(self, name: str, value: str) -> Argument:
        given = words(value)
        unasked = given - self.goal - self.asked
        unearned = unasked - self.returned
        return Argument(name, value, given, unasked, unearned - self.returned_in_waste, unearned)

    def _says_nothing_new(self, step: Step) -> bool:
        earlier = self.made.get(step.signature)
        if not earlier or (step.call.result is not None and step.call.result not in earlier):
            return False
        if step.effect == "write" and not step.arguments and step.status != "failed":
            return False  # it acts on state that the log does not show, as `move_forward()` does
        reads_state = step.effect == "run" or step.commands or not step.arguments
        # Running the tests again after an edit is no loop.
        return not reads_state or max(earlier.values()) == self._changes_by_others(step.signature)

    def _changes_by_others(self, signature: Hashable) -> int:
        return self.change_count - self.changes[signature]
