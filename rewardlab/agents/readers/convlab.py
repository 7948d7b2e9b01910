"""ConvLab's unified format of dialogues."""

from rewardlab.agents.readers import Entry, Format, Notes, each, without
from rewardlab.data.formats.records import at
from rewardlab.data.multiwoz.slots import flat_text


def recognizes(values: Entry) -> object:
    has_turns = at(values, "turns.0.speaker") and at(values, "turns.0.utterance") is not None
    return has_turns and "dialogue_id" in values


def _dialogue(dialogue: Entry, notes: Notes) -> Entry:
    turns = []
    said = list[str]()
    state = ""
    for turn in dialogue["turns"]:
        if turn["speaker"] == "user":
            said.append(turn["utterance"])
            state = turn.get("state") or state
            continue
        acts = [act for group in (turn.get("dialogue_acts") or {}).values() for act in group]
        act = " ".join(f"[{act['domain']}] [{act['intent']}] {act['slot']}".strip() for act in acts)
        turns.append({"user": "\n".join(said), "response": turn["utterance"], "state": state, "act": act})
        said = []
    goal = at(dialogue, "goal.description") or flat_text(dialogue.get("goal"))
    hidden_goal = {"the user wants": goal} if goal else ""
    return without(dialogue, "domains") | {"turns": turns, "goal": hidden_goal, "closing": "\n".join(said)}


FORMAT = Format(recognizes, each(_dialogue))
