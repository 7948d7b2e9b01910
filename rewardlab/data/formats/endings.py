"""What a log says beside the transcript: what was due and handed in, why the run stopped, what it used."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from rewardlab.data import Call, Turn, Usage
from rewardlab.data.formats.records import as_list, as_text, at, is_empty, nested
from rewardlab.errors import InputError

_TEXTS = {
    "answer": ("answer", "final_answer", "model_answer", "extracted_answer", "prediction", "pred"),
    "patch": ("patch", "model_patch", "git_patch"),
    "expected_answer": ("expected_answer", "ground_truth", "true_answer", "gold", "target"),
    "expected_patch": ("expected_patch", "gold_patch"),
}
_STOPS = ("stop_reason", "exit_status", "termination_reason")
_USED = {
    "input_tokens": "input_tokens prompt_tokens total_prompt_tokens n_input_tokens tokens_sent inputTokens "
    "promptTokenCount prompt_token_count".split(),
    "output_tokens": "output_tokens completion_tokens total_completion_tokens n_output_tokens "
    "tokens_received outputTokens candidatesTokenCount candidates_token_count".split(),
    "cost": "cost cost_usd total_cost total_cost_usd instance_cost agent_cost accumulated_cost".split(),
    "seconds": "seconds duration total_time".split(),
}
# Anthropic, Inspect and Bedrock leave these out of the input. OpenAI's and Gemini's counts include them.
_CACHED_APART = {
    "input_tokens": "cache_read_input_tokens cache_creation_input_tokens input_tokens_cache_read "
    "input_tokens_cache_write".split(),
    "inputTokens": ["cacheReadInputTokens", "cacheWriteInputTokens"],
}


def ending_of(values: Mapping[str, Any], turns: Sequence[Turn]) -> dict[str, Any]:
    """As keywords of `Rollout`."""
    inner = nested(values.get("metadata"))
    values = {**inner, **values} if isinstance(inner, Mapping) else values
    texts = {
        field: next((as_text(values[name]) for name in names if _is_given(values.get(name))), None)
        for field, names in _TEXTS.items()
    }
    checks = [*checks_of(values.get("failed_checks")), *checks_of(values.get("failed_tests"))]
    stated = usage_of(values.get("usage"), values)
    summed = total_usage(turn.usage for turn in turns)
    return texts | {
        "stop_reason": next((as_text(values[name]) for name in _STOPS if not is_empty(values.get(name))), ""),
        "failed_checks": (*checks, *_unsaid(values, turns)),
        "grades_writes": values.get("grades_writes") is not False,
        "usage": Usage(*(total if own is None else own for own, total in zip(stated, summed, strict=True))),
    }


def _is_given(value: object) -> bool:
    """An empty patch is a patch."""
    return isinstance(value, str) or not is_empty(value)


def checks_of(given: Any) -> Iterator[str]:
    given = nested(given)
    if isinstance(given, Mapping):  # SWE-bench's two lists
        for group, names in given.items():
            how = {"FAIL_TO_PASS": "still fails", "PASS_TO_PASS": "now fails"}.get(group, "fails")
            yield from (f"`{name}` {how}" for name in map(as_text, as_list(names)))
    else:
        yield from map(as_text, as_list(given))


def _unsaid(values: Mapping[str, Any], turns: Sequence[Turn]) -> Iterator[str]:
    """tau-bench requires each of these in some reply, whatever its case and its commas."""
    due = values.get("expected_outputs") or at(values.get("info"), "task.outputs")
    for fact in map(as_text, as_list(due)):
        if not any(fact.lower().replace(",", "") in turn.text.lower().replace(",", "") for turn in turns):
            yield never_said(fact)


def never_said(fact: str) -> str:
    return f"the user was never told “{fact}”"


def usage_of(*places: Any) -> Usage:
    """Each measure from the first of these mappings that has it, under any producer's name."""
    mappings = [place for place in places if isinstance(place, Mapping) and place]
    return Usage(*(next(_amounts(mappings, names), None) for names in _USED.values()))


def _amounts(places: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Iterator[float]:
    for place in places:
        for name in names:
            if _is_amount(place.get(name)):
                cached = map(place.get, _CACHED_APART.get(name, ()))
                yield place[name] + sum(filter(_is_amount, cached))


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= 0


def total_usage(parts: Iterable[Usage]) -> Usage:
    known = ([value for value in column if value is not None] for column in zip(*parts, strict=True))
    return Usage(*(sum(values) if values else None for values in known))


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
