"""Logged calls to a model's API: the messages in a request and in its response, for any provider."""

from dataclasses import replace
from typing import Any

from rewardlab.agents.readers import Entry, Format, Message, Notes, each, without
from rewardlab.data.formats.chat import as_messages
from rewardlab.data.formats.dialects import content_text, is_message, normalize
from rewardlab.data.formats.records import as_list, at, first_of, nested

SYSTEM_KEYS = ("systemInstruction", "system_instruction", "instructions", "system")
_ANSWER_PATHS = ("choices.0.message", "candidates.0.content", "message", "content", "output", "messages")
_REQUESTS = ("request", "body", "responses_create_params")


def recognizes(log: Entry) -> bool:
    if log.keys() & {"chosen", "rejected", "output_1", "output_a"}:  # a preference pair
        return False
    if any(at(log, f"{where}.{key}") for where in _REQUESTS for key in ("messages", "input", "contents")):
        return True  # the request is wrapped
    if "messages" in log:  # a chat log, unless a response stands beside it
        has_choices = at(log, "choices.0.message") or at(log, "response.choices.0.message")
        return bool(has_choices) or is_message(log.get("response"))
    has_items = any(is_message(at(nested(log.get(key)), "0")) for key in ("contents", "input", "output"))
    return has_items and "completion" not in log


def _run(log: Entry, notes: Notes) -> Entry:
    """The body of a request to a model, with its response if that was logged too."""
    request = first_of(log, *_REQUESTS)
    log = without(log, *_REQUESTS) | request if isinstance(request, dict) else log
    response = log["response"] if isinstance(log.get("response"), dict) else log
    said = {key: response.get(key) for key in ("choices", "candidates", "output")}
    is_answered = is_message(response) or any(said.values())
    answer = answer_of(response if is_message(response) else said) if is_answered else []
    rest = without(log, "contents", "input", "response", *said, *SYSTEM_KEYS)
    source = {"model": response["model"]} if response.get("model") and not rest.get("model") else {}
    used = {"usage": first_of(response, "usage", "usageMetadata", "usage_metadata")}
    return rest | source | used | {"messages": request_of(log, notes, response) + answer}


def request_of(request: Any, notes: Notes, response: Any = None) -> list[Any]:
    """With its system prompt first. The Responses API gives that back in the response too."""
    request = nested(request)
    system = at(response, "instructions")
    if isinstance(request, dict) and not is_message(request):
        system = first_of(request, *SYSTEM_KEYS) or at(request, "config.system_instruction") or system
        request = first_of(request, "contents", "messages", "input", "prompt") or request
    # LangChain's integration lists the tools' definitions as messages.
    asked = [entry for entry in as_messages(request, "user") if at(entry, "content.type") != "function"]
    prompt = content_text(at(system, "parts") or system, notes)
    return as_messages(prompt, "system") + list(map(_with_real_calls, asked))


def answer_of(response: Any) -> list[Any]:
    """Out of whatever wraps it. Anything else is the reply's text."""
    parsed = nested(response)
    if isinstance(parsed, list) and at(parsed, "0.message.role"):
        parsed = parsed[0]  # a list of choices
    if isinstance(parsed, dict) and not is_message(parsed):
        for path in _ANSWER_PATHS:
            inner = at(parsed, path)
            if any(map(is_message, inner if isinstance(inner, list) else [inner])):
                return as_messages(inner, "assistant")
    if isinstance(parsed, list) and parsed and all(at(item, "toolName") for item in parsed):  # Vercel
        return [{"role": "assistant", "tool_calls": parsed}]
    return list(map(_with_real_calls, as_messages(response, "assistant")))


def as_one_answer(entries: list[Any], notes: Notes) -> list[Message]:
    """A model answers once. Further messages are more of its calls or of its reasoning, or other choices."""
    answer: list[Message] = []
    for message in normalize(entries, notes):
        if not answer or message.role != "assistant" or answer[-1].role != "assistant":
            answer.append(replace(message, is_fragment=False))
        elif message.calls or not answer[-1].text:
            answer[-1].extend(message)
        else:
            notes.add("Further choices of a model left out", f"choice {len(answer) + 1}")
    return answer


def _with_real_calls(entry: Any) -> Any:
    """Koog writes a model's calls as JSON text, and marks them only by the role or the finish reason."""
    if at(entry, "finish_reason") == "tool_calls" or at(entry, "role") == "tool":
        calls = as_list(entry.get("content"))
        functions = [at(call, "function") for call in calls]
        if calls and all(at(one, "name") and at(one, "arguments") is not None for one in functions):
            return {"role": "assistant", "tool_calls": calls}
    return entry


FORMAT = Format(recognizes, each(_run))
