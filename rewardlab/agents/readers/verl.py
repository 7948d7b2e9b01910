"""The rollouts that verl dumps: decoded text, in which only the roles' names are left of the template."""

import re

from rewardlab.agents.readers import Entry, Format, Notes, each, without

_HEADER = re.compile(r"(?:^|\n|(?<=</tool_call>))(system|user|assistant|tool)\n")
_TAGGED = re.compile(r"<(think|tool_call|tool_response)>\s*(.*?)\s*</\1>", re.DOTALL)


def recognizes(values: Entry) -> object:
    is_text = all(isinstance(values.get(key), str) for key in ("input", "output"))
    return is_text and ("gts" in values or values.keys() >= {"score", "step"})


def _run(row: Entry, notes: Notes) -> Entry:
    said = _by_role(row["input"], row["output"])
    entries: list[Entry] = []
    for (role, text), (_, following) in zip(said, [*said[1:], ("", "")], strict=True):
        if role == "assistant":
            entries.append(_reply(text, is_answered="<tool_response>" in following))
        elif role != "system" and (results := _inside("tool_response", text)):
            entries += [{"role": "tool", "content": result} for result in results]
        else:
            entries.append({"role": role, "content": text.strip()})
    return without(row, "input", "output", "gts") | {"messages": entries}


def _by_role(prompt: str, output: str) -> list[tuple[str, str]]:
    """The prompt ends on the assistant's header. Only an output with results holds further messages."""
    said = _split(prompt) or [("user", prompt)]
    start = said.pop()[1] if said[-1][0] == "assistant" else ""
    if "<tool_response>" in output:
        return said + _split(f"assistant\n{start}{output}")
    return [*said, ("assistant", start + output)]


def _split(text: str) -> list[tuple[str, str]]:
    _, *pieces = _HEADER.split(text)
    return list(zip(pieces[::2], pieces[1::2], strict=True))


def _reply(text: str, is_answered: bool) -> Entry:
    """A call is real if it was answered, and otherwise stays text."""
    real = ("think", "tool_call") if is_answered else ("think",)
    return {
        "role": "assistant",
        "content": _TAGGED.sub(lambda match: "" if match[1] in real else match[0], text).strip(),
        "reasoning": _inside("think", text),
        "tool_calls": _inside("tool_call", text) if is_answered else [],
    }


def _inside(tag: str, text: str) -> list[str]:
    return [inner for name, inner in _TAGGED.findall(text) if name == tag]


FORMAT = Format(recognizes, each(_run))
