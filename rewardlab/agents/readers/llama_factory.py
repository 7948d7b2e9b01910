"""LLaMA-Factory's pairs of conversations."""

from rewardlab.agents.readers import Entry, Format, Notes, each


def recognizes(values: Entry) -> object:
    return values.keys() >= {"chosen_messages", "rejected_messages"}


def _message_pair(pair: Entry, notes: Notes) -> Entry:
    return {name.removesuffix("_messages"): value for name, value in pair.items()}


FORMAT = Format(recognizes, each(_message_pair))
