"""What a log or its user says about calls: which were expected, which failed, which tools only read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rewardlab.data.formats.values import as_list, at, is_empty, nested
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Call
from rewardlab.errors import InputError

FailureTest = Callable[[Call], bool | None]


def expected_calls(values: Mapping[str, Any], place: str) -> tuple[Call, ...] | None:
    """The task's right calls. An empty list says that none was due; None, that the log does not say."""
    stated = values.get("expected_actions")
    if is_empty(stated):
        stated = at(nested(values.get("info")), "task.actions")  # tau-bench
        stated = stated if all(at(entry, "name") for entry in as_list(stated)) else None
    if stated is None:
        return None
    from rewardlab.data.formats.dialects import read_call

    # In tau2's telecom domain, some actions are the customer's to take.
    calls = tuple(read_call(entry)[1] for entry in as_list(stated) if at(entry, "requestor") != "user")
    if not all(call.name for call in calls):
        example = '[{"name": "refund", "arguments": {"id": 7}}]'
        raise InputError(f"{place}: the expected actions must be a list like {example}.")
    return calls


def declared_writes(values: Mapping[str, Any]) -> dict[str, bool]:
    """Whether each tool writes, where its definition has MCP's annotations."""
    declared = {}
    for tool in as_list(values.get("tools")):
        definition = at(tool, "function") or tool
        hints = at(definition, "annotations") or at(tool, "annotations")
        read_only = at(hints, "readOnlyHint")
        name = at(definition, "name")
        if isinstance(name, str) and (isinstance(read_only, bool) or at(hints, "destructiveHint") is True):
            declared[name] = not read_only
    return declared


def with_failures(rollout: Rollout, test: FailureTest) -> Rollout:
    """The rollout with the user's own test of each call that has a result. None keeps our guess."""

    def tested(call: Call) -> Call:
        failed = None if call.result is None else test(call)
        return call if failed is None else replace(call, failed=bool(failed))

    turns = (replace(turn, calls=tuple(map(tested, turn.calls))) for turn in rollout.turns)
    return replace(rollout, turns=tuple(turns))
