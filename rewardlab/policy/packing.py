"""A generated tool-use task of any length, in which a mistake shows only in the outcome.

Each item of an order takes three calls: inspect it, pack it as its material needs, and ship it as the
request says. Every tool answers as if it had worked. The order passes if no call was wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from rewardlab.data.formats.chat import openai_call, openai_result

SPEEDS = {"express": "ship_air", "economy": "ship_ground", "overseas": "ship_sea"}
MATERIALS = {
    **dict.fromkeys("glass china mirrors bulbs vases eggs screens clocks".split(), "pack_padded"),
    **dict.fromkeys("fish milk cheese meat butter insulin berries cream".split(), "pack_cooled"),
    **dict.fromkeys("books tools shoes toys towels paper cables soap".split(), "pack_box"),
}
STAGES = (
    ("inspect", "estimate", "inspect_legacy"),
    ("pack_padded", "pack_cooled", "pack_box", "pack_bag"),
    ("ship_air", "ship_ground", "ship_sea", "ship_legacy"),
)
TOOLS = [tool for stage in STAGES for tool in stage]
WORDS = [*TOOLS, *SPEEDS, *MATERIALS, "packed", "sent"]

# The demonstrator mostly gets these wrong, so a policy cannot pass merely by growing surer of itself.
_HABITS = {"eggs": "pack_cooled", "clocks": "pack_box", "insulin": "pack_padded", "berries": "pack_box"}
_HABITS |= {"towels": "pack_bag", "cables": "pack_bag"}
_HABIT = 0.7
_SLIP = 0.015


@dataclass(frozen=True)
class Order:
    speed: str
    items: tuple[str, ...]

    @classmethod
    def draw(cls, steps: int, rng: Random) -> "Order":
        return cls(rng.choice(list(SPEEDS)), tuple(rng.choices(list(MATERIALS), k=steps // 3)))

    @property
    def results(self) -> list[str]:
        return [word for item in self.items for word in (item, "packed", "sent")]

    @property
    def right_calls(self) -> list[str]:
        return [tool for item in self.items for tool in ("inspect", MATERIALS[item], SPEEDS[self.speed])]

    def messages(self, calls: Sequence[str]) -> list[dict[str, Any]]:
        """The log of an attempt."""
        log: list[dict[str, Any]] = []
        for step, (tool, result) in enumerate(zip(calls, self.results, strict=True)):
            call = openai_call(str(step), tool, {})
            log += [{"role": "assistant", "tool_calls": [call]}, openai_result(call, result)]
        return log

    def demonstration(self, rng: Random) -> list[str]:
        """The calls of an agent with some bad habits, which also slips at random."""
        calls = self.right_calls
        for step, item in enumerate(["", *self.results[:-1]]):
            if item in _HABITS and rng.random() < _HABIT:
                calls[step] = _HABITS[item]
            elif rng.random() < _SLIP:
                calls[step] = rng.choice([tool for tool in STAGES[step % 3] if tool != calls[step]])
        return calls
