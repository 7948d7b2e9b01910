"""Opening trace models that an earlier release stored."""

from collections.abc import Mapping
from typing import Any

from rewardlab.agents.trace.groups import ACTION, ANY_ARGUMENT, ANY_TOOL, LONG_ARGUMENT, LOOK_UP

_NAMES = {
    "a look-up": LOOK_UP,
    "an action": ACTION,
    "a tool": ANY_TOOL,
    "a call": ANY_TOOL,
    "the start": None,
    "an argument": ANY_ARGUMENT,
    "a long argument": LONG_ARGUMENT,
}
_STATUSES = {
    "first": "start",
    "after a call that worked": "ok",
    "after an empty result": "empty",
    "after a failed call": "failed",
}


def trace_from_format_2(member: Mapping[str, Any]) -> dict[str, Any]:
    """Its features were keyed by English phrases, and all that it knew of tools was a list of actions."""

    def renamed(group: str, item: Any) -> Any:
        if not isinstance(item, str) or group == "custom":
            return item
        if group == "after status" and item in _STATUSES:
            return _STATUSES[item]
        is_tool = len(item) > 1 and item[0] == item[-1] == "`"
        return item[1:-1] if is_tool else _NAMES.get(item, item)

    return {
        "profile": {"effects": dict.fromkeys(member["actions"], "write"), "is_closed": True},
        "common_words": member["common_words"],
        "waste_leaves_trace": True,
        "weights": [[group, *(renamed(group, one) for one in items)] for group, *items in member["weights"]],
        "predictor": [],
        "difficulty": member["difficulty"],
    }
