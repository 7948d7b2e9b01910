"""mini-swe-agent's `.traj.json` files."""

import re

from rewardlab.agents.readers import Entry, Format, Message, Notes, each, swe_ending, with_results, without
from rewardlab.data import Call
from rewardlab.data.formats.dialects import normalize
from rewardlab.data.formats.records import as_text, at

_BASH = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def recognizes(values: Entry) -> object:
    return as_text(values.get("trajectory_format")).startswith("mini-swe")


def _run(log: Entry, notes: Notes) -> Entry:
    about = {"source": at(log, "info.config.model.model_name"), **swe_ending(log)}
    messages = with_calls(normalize(log["messages"], notes))
    return about | without(log, "info", "trajectory_format") | {"messages": messages}


def with_calls(messages: list[Message]) -> list[Message]:
    """Without tool calling, it runs a reply's one block of bash, and the user says the output."""
    for message in messages:
        is_only_text = message.role == "assistant" and not message.calls
        if is_only_text and len(blocks := _BASH.findall(message.text)) == 1:
            message.text = _BASH.sub("", message.text).strip()
            message.calls = [("", Call("bash", {"command": blocks[0]}))]
    return with_results(messages)


FORMAT = Format(recognizes, each(_run))
