"""Dialects: each producer's way to write a message, turned into one normal form.

A dialect is a function in `DIALECTS`. It returns the messages that an entry holds, or None if the
entry is not in that dialect. `_part` reads the parts of a message, which the dialects share.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rewardlab.data import Call, Notes
from rewardlab.data.formats.endings import usage_of
from rewardlab.data.formats.failures import exit_code_of
from rewardlab.data.formats.readers import reader_named
from rewardlab.data.formats.records import as_list, as_text, at, first_of, is_empty, is_number, nested
from rewardlab.data.origin import UNKNOWN_ENTRY

Entry = dict[str, Any]

_SPEAKERS = {
    "assistant": "assistant gpt bot chatbot model ai agent function_call tool_call",
    "user": "user human customer client caller visitor",
    "system": "system developer",
    "tool": "tool function observation ipython environment tool_response tool-response tool_result",
}
ROLES = {name: role for role, names in _SPEAKERS.items() for name in names.split()}
_MEDIA = re.compile("image|audio|video|file|document|blob|inline_?data|uri|screenshot", re.IGNORECASE)
_DATA_URI = re.compile(r"data:(image|audio|video|application)/[\w.+-]+;base64,[\w+/=]+")
_CLINE_RESULT = re.compile(r"\[(\w+)(?: for .*)?\] Result:\n?")
_RESULT = re.compile(
    "(tool_result|_call_output|_call_response|function_response|execution_result|search_output)$"
)
_ARGUMENTS = "arguments input rawInput args kwargs parameters action code queries server_tool_call".split()
_CALL_ID = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_NO_ERROR = ("false", "0", "none", "null", "no_error")
_USAGE = ("usage", "usage_metadata", "usageMetadata", "metrics")
_KEPT = {  # what a trainer needs of an assistant's message, under the names that logs use
    "weight": ("weight", "loss_weight", "loss_mask", "step_loss_mask", "mask", "train", "training"),
    "token_ids": ("token_ids", "completion_token_ids", "generation_token_ids", "completion_ids"),
    "prompt_token_ids": ("prompt_token_ids", "prompt_ids"),
}
_RATINGS = ("rating", "feedback", "feedback.rating", "annotation.rating", "vote", "thumbs")


@dataclass(slots=True)
class Message:
    """The normal form. A role other than system, user, assistant and tool is kept as it was written."""

    role: str
    text: str = ""
    calls: list[tuple[str, Call]] = field(default_factory=list)  # each with its id
    reasoning: str = ""
    name: str = ""  # of the agent that spoke, or of the tool that answered
    call_id: str = ""
    failed: bool | None = None  # None: the log does not say
    extras: dict[str, Any] = field(default_factory=dict)
    label: Any = None  # on a user's message, it rates the reply before it
    kind: str = ""
    is_fragment: bool = False  # of an assistant's message that the log splits into several entries

    def extend(self, other: "Message") -> None:
        self.text = "\n".join(filter(None, (self.text, other.text)))
        self.reasoning = "\n".join(filter(None, (self.reasoning, other.reasoning)))
        self.calls = self.calls + other.calls
        self.extras = self.extras | other.extras
        self.label = self.label if other.label is None else other.label


def role_of(stated: str) -> str | None:
    """`Customer:` is the user too."""
    return ROLES.get(unicodedata.normalize("NFKC", stated).strip(" .:").lower())


def normalize(entries: Iterable[Any], notes: Notes, labels: Mapping[int, Any] | None = None) -> list[Message]:
    """The messages of a log's entries. `labels` are by the index of the entry."""
    messages: list[Message] = []
    for index, entry in enumerate(entries):
        read = [replace(entry)] if isinstance(entry, Message) else read_entry(entry, notes)
        if read is None:
            notes.add(UNKNOWN_ENTRY, f"entry {index}")
        if labels and index in labels:
            if replies := [message for message in read or () if message.role == "assistant"]:
                replies[-1].label = labels[index]
            else:
                notes.add("Step labels left out, which are not on an assistant's message", index)
        for message in read or ():
            last = messages[-1] if messages and messages[-1].role == message.role == "assistant" else None
            if last and (message.is_fragment or (last.is_fragment and not (last.text or last.calls))):
                last.extend(message)
            else:
                messages.append(message)
    return messages


def read_entry(entry: Any, notes: Notes) -> list[Message] | None:
    if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str) and entry[0] in ROLES:
        entry = {"role": entry[0], "content": entry[1]}
    if isinstance(entry, dict):
        for dialect in DIALECTS:
            if (messages := dialect(entry, notes)) is not None:
                return messages
    return None


def is_message(entry: Any) -> bool:
    return isinstance(entry, Message) or read_entry(entry, Notes()) is not None


def chat_message(entry: Entry, notes: Notes) -> list[Message] | None:
    """A role and content, as OpenAI, Anthropic, Gemini, Vercel, Inspect and ShareGPT write them."""
    stated = first_of(entry, "role", "from", "speaker", "sender")
    if not isinstance(stated, str) or not (stated := stated.strip()):
        return None
    content = first_of(entry, "parts", "content", "value", "text", "message", "utterance")
    role = role_of(stated) or stated
    name = as_text(first_of(entry, "name", "agent_name", "function"))
    # mini-swe-agent's record of how the run ended; and smolagents' repetition of a call as text.
    if stated in ("exit", "tool-call"):
        return []
    if stated in ("function_call", "tool_call"):
        return [Message(role, calls=list(map(read_call, as_list(content))))]
    parts = _parts(content, notes)
    if role == "user" and parts and _CLINE_RESULT.match(parts[0].text):
        return _cline_results(parts)
    if role == "tool" and not any(part.role == "tool" for part in parts):
        call_id = at(entry, "tool_call_ids.0") or first_of(entry, *_CALL_ID)
        text = _joined(parts) or as_text(at(entry, "error.message"))
        return [Message(role, text, name=name, call_id=as_text(call_id), failed=states_failure(entry))]
    calls = first_of(entry, "tool_calls", "function_call", "toolCalls")
    valid = as_list(calls or at(entry, "additional_kwargs.tool_calls"))
    made = valid + as_list(entry.get("invalid_tool_calls"))
    message = Message(role, calls=list(map(read_call, made)), name=name)
    reasoning = content_text(first_of(entry, "reasoning_content", "reasoning", "thinking"), notes)
    blocks = entry.get("thinking_blocks")
    message.reasoning = reasoning or "\n".join(part.reasoning for part in _parts(blocks, notes))
    if role == "assistant":
        stated_extras = {key: first_of(entry, *names) for key, names in _KEPT.items()}
        message.extras = {key: value for key, value in stated_extras.items() if value is not None}
        if places := [entry[key] for key in _USAGE if key in entry]:
            message.extras["usage"] = usage_of(*places, entry)
        parts += _parts(entry.get("refusal"), notes)
    message.label = first_of(entry, "turn_label", "step_label")
    if is_empty(message.label) and not entry.keys().isdisjoint((*_RATINGS, "annotation")):
        message.label = next(filter(is_number, (at(entry, path) for path in _RATINGS)), None)
    message.kind = as_text(entry.get("kind")).strip()
    return _assembled(message, parts)


def _cline_results(parts: list[Message]) -> list[Message]:
    """Cline writes a result as the user's text, under a heading, and then describes the editor."""
    results: list[Message] = []
    for part in parts:
        if heading := _CLINE_RESULT.match(part.text):
            results.append(Message("tool", part.text[heading.end() :], name=heading[1]))
        elif not part.text.startswith("<environment_details>"):
            results[-1].extend(part)
    return results


def _assembled(opening: Message, parts: list[Message]) -> list[Message]:
    """One message of the parts, or one for each step, with the results that the parts hold after it."""
    messages = [opening]
    calls = opening.calls
    opening.calls = []
    for part in parts:
        if part.role == "step":
            if opening.text or opening.calls:
                messages.append(opening := Message(opening.role, name=opening.name))
        elif part.role == "tool":
            messages.append(part)
        else:
            opening.extend(part)
    known = {call_id for call_id, _ in opening.calls if call_id}  # LangChain repeats a provider's calls
    opening.calls = opening.calls + [(call_id, call) for call_id, call in calls if call_id not in known]
    if opening.role != "assistant" and len(messages) > 1:
        return [*(m for m in messages if m is not opening), *([opening] if opening.text else [])]
    return [m for m in messages if len(messages) == 1 or m.role == "tool" or m.text or m.calls or m.reasoning]


def _parts(content: Any, notes: Notes) -> list[Message]:
    if isinstance(content, list) and any(isinstance(item, dict) and _kind(item) for item in content):
        return [piece for item in content for piece in _parts(item, notes)]
    if isinstance(content, dict) and (kind := _kind(content)):
        return _part(kind, content, notes)
    if isinstance(content, list) and all(isinstance(item, str) for item in content):
        content = "\n".join(content)
    text = as_text(content)
    return [Message("", _DATA_URI.sub(r"<\1>", text) if ";base64," in text else text)] if text else []


def _kind(part: Entry) -> str:
    if isinstance(part.get("type"), str):
        return str(part["type"])
    return next((key for key in _UNTYPED if part.get(key) is not None), "")


# Gemini's and Bedrock's parts have a key in place of a type.
_UNTYPED = (
    "functionCall function_call toolUse functionResponse function_response toolResult executableCode "
    "executable_code codeExecutionResult code_execution_result inlineData inline_data fileData file_data "
    "reasoningContent text"
).split()


def _part(kind: str, part: Entry, notes: Notes) -> list[Message]:
    inner: Any = part[kind] if "type" not in part and isinstance(part[kind], dict) else part
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", kind).lower()
    if plain in ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"):
        text = as_text(first_of(part, "text", "content", "value", "refusal"))
        return [Message("", reasoning=text) if part.get("thought") else Message("", text)]
    if plain in ("thinking", "reasoning", "redacted_thinking", "redacted_reasoning"):
        texts = (part.get(key) for key in ("thinking", "reasoning", "text", "content", "value", "summary"))
        thought = part.get("summary") if part.get("redacted") else next(filter(None, texts), "")
        return [Message("", reasoning=content_text(thought, notes))]
    if plain == "reasoning_content":  # Bedrock
        return [Message("", reasoning=as_text(at(inner, "reasoningText.text")))]
    if plain == "step_start":
        return [Message("step")]
    invocation = part.get("toolInvocation")
    if isinstance(invocation, dict) or ("state" in part and "toolCallId" in part):
        return _call_with_result({"toolName": kind.removeprefix("tool-")} | (invocation or part), notes)
    if _RESULT.search(plain):
        return [_result_part(inner)]
    if plain.endswith(("tool_use", "_call", "executable_code")):
        if isinstance(inner.get("value"), str):  # LLaMA-Factory
            return [Message("", calls=[read_call(inner["value"])])]
        return _call_with_result({"name": plain.removesuffix("_call")} | inner, notes)
    if _MEDIA.search(kind):
        about = f"{first_of(inner, 'mimeType', 'mime_type', 'mediaType', 'modality')} {kind}"
        return [Message("", f"<{next((m for m in ('image', 'audio', 'video') if m in about), 'file')}>")]
    notes.add("Parts of an unknown type, shown by their text or their type", kind)
    shown = part.get("text", part.get(kind))
    return [Message("", shown if isinstance(shown, str) else f"<{kind}>")]


def result_message(output: Any, call_id: Any = "", failed: bool | None = None, name: Any = "") -> Message:
    """A tool's result, from a log's own values."""
    text = content_text(output, None)
    return Message("tool", text, name=as_text(name), call_id=as_text(call_id), failed=failed)


def _result_part(part: Entry) -> Message:
    output = first_of(part, "content", "output", "response", "result", "value", "server_tool_call_response")
    failed = states_failure(part)
    if isinstance(output, dict) and output.keys() <= {"type", "value"} and "value" in output:  # Vercel
        failed = str(output.get("type")).startswith("error") or failed
        output = output["value"]
    elif isinstance(output, dict) and len(output) == 1 and output.keys() <= {"output", "result", "error"}:
        failed = "error" in output or failed
        output = next(iter(output.values()))
    return result_message(output, first_of(part, *_CALL_ID), failed, first_of(part, "name", "toolName"))


def _call_with_result(part: Entry, notes: Notes) -> list[Message]:
    """Tools that the provider runs, and Vercel's UI messages, hold both in one part."""
    call_id, call = read_call(part)
    messages = [Message("", calls=[(call_id, call)])]
    if (output := first_of(part, "errorText", "error", "output", "result", "results", "outputs")) is not None:
        messages.append(result_message(output, call_id, states_failure(part)))
    return messages


def read_call(given: Any) -> tuple[str, Call]:
    """The same call whether its arguments are an object or JSON text. Malformed ones stay text."""
    if not isinstance(entry := nested(given), dict):
        return "", Call("", as_text(given))
    inner = next((entry[key] for key in ("function", "custom") if isinstance(entry.get(key), dict)), entry)
    name = first_of(inner, "toolName", "function_name", "name", "function")
    stated = first_of(inner, *_ARGUMENTS)
    arguments = {} if is_empty(stated) else nested(stated)
    if isinstance(arguments, dict):
        arguments = {str(key): value for key, value in arguments.items() if value is not None}
    call = Call(as_text(name), arguments if isinstance(arguments, dict) else as_text(arguments))
    return as_text(first_of(entry, *_CALL_ID)), call


def states_failure(entry: Entry) -> bool | None:
    """None where the entry does not say. LangChain writes "success" by default, so that says nothing."""
    code = exit_code_of(entry, entry.get("extra"))
    state = re.findall("[a-z]+", as_text(first_of(entry, "status", "state", "outcome")).lower())
    flag = first_of(entry, "is_error", "isError", "error")
    names_error = any("error" in word or "failed" in word for word in state)
    denies_error = names_error and state[0] in ("no", "noerror", "not", "without")
    is_flagged = bool(flag) and str(flag).lower() not in _NO_ERROR
    if code or is_flagged or (names_error and not denies_error):
        return True
    return False if code == 0 or denies_error or str(flag).lower() == "false" else None


def content_text(content: Any, notes: Notes | None) -> str:
    """Without `notes`, it is a tool's output, in which an unknown part is data and stays as JSON."""
    if isinstance(content, str) and ";base64," not in content:
        return content
    unknown = Notes()
    parts = _parts(content, notes or unknown)
    return json.dumps(content, ensure_ascii=False, default=str) if list(unknown) else _joined(parts)


def _joined(parts: list[Message]) -> str:
    return "\n".join(part.text for part in parts if part.text)


def _responses_item(entry: Entry, notes: Notes) -> list[Message] | None:
    """OpenAI's Responses: reasoning, calls and their output are items without a role."""
    kind = entry.get("type")
    if entry.get("object") == "response" and isinstance(entry.get("output"), list):
        said = normalize(entry["output"], notes)
        for message in said[:1]:
            message.is_fragment = False
            message.extras["usage"] = usage_of(entry.get("usage"), entry.get("extra"))
        return said
    is_item = isinstance(kind, str) and kind.endswith(("_call", "_call_output", "search_output"))
    if not is_item and kind != "reasoning":
        return None
    parts = _part(entry["type"], entry, notes)
    return [part if part.role else replace(part, role="assistant", is_fragment=True) for part in parts]


def _langchain(entry: Entry, notes: Notes) -> list[Message] | None:
    """As `messages_to_dict`, `dumpd` and `model_dump` write them."""
    inner = first_of(entry, "kwargs", "data") or entry
    is_dumped = "lc" in entry and isinstance(entry.get("id"), list) and entry["id"]
    kind = as_text(entry["id"][-1] if is_dumped else entry.get("type"))
    role = kind.lower().removesuffix("chunk").removesuffix("message")
    if not isinstance(inner, dict) or "content" not in inner or role not in (*ROLES, "chat"):
        return None
    extra = inner["additional_kwargs"] if isinstance(inner.get("additional_kwargs"), dict) else {}
    given = {key: value for key, value in inner.items() if value != []}
    return chat_message({"role": role} | extra | given, notes)


def _of_producers(entry: Entry, notes: Notes) -> list[Message] | None:
    """Some producers log events, each with a `source`, in place of messages."""
    for name in ("harbor", "openhands") if "source" in entry else ():
        if (messages := reader_named(name).format.messages(entry, notes)) is not None:
            return messages
    return None


def _without_role(entry: Entry, notes: Notes) -> list[Message] | None:
    """Gemini takes content without a role as the user's."""
    return chat_message(entry | {"role": "user"}, notes) if isinstance(entry.get("parts"), list) else None


DIALECTS = (chat_message, _responses_item, _langchain, _of_producers, _without_role)
