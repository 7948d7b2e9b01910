"""LLaMA-Factory's pairs of conversations."""

from rewardlab.agents.readers.common import each
from rewardlab.data import Notes
from rewardlab.data.formats.dialects import Entry
from rewardlab.data.formats.readers import Format


def recognizes(values: Entry) -> object:
    return values.keys() >= {"chosen_messages", "rejected_messages"}


def _message_pair(pair: Entry, notes: Notes) -> Entry:
    return {name.removesuffix("_messages"): value for name, value in pair.items()}


FORMAT = Format(recognizes, each(_message_pair))
