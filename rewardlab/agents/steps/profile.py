"""Profile: all that is guessed about the tools of a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rewardlab.agents.steps.effects import Command, Effect, commands_of, effect_by_name
from rewardlab.data.turns import Call

Pairs = frozenset[tuple[str, str]]
_PAIRS = ("composed", "preceded", "followed")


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
