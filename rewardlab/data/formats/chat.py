"""From messages to turns, and back. Each assistant message is a turn, and observes what came before."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rewardlab.data import Call, Notes, Rollout, Turn
from rewardlab.data.formats.dialects import ROLES, Message, is_message, normalize
from rewardlab.data.formats.failures import found_nothing, has_failed
from rewardlab.data.formats.records import as_number, as_text, is_empty, nested
from rewardlab.data.multiwoz.slots import describe_goal
from rewardlab.data.origin import UNKNOWN_ROLE
from rewardlab.data.turns import RESULT, UNKNOWN_USAGE, Observation, as_observed, as_response


class Chat(NamedTuple):
    system: str
    turns: tuple[Turn, ...]
    closing: str  # what followed the last assistant message


def as_messages(value: Any, role: str) -> list[Any]:
    """A list of messages as it is; text, or nothing, as that many messages of `role`."""
    parsed = nested(value)
    if isinstance(parsed, Mapping) and is_message(parsed):
        return [parsed]
    if isinstance(parsed, list) and any(map(is_message, parsed)):
        return parsed
    return [] if is_empty(value) or value == [] else [{"role": role, "content": value}]


class _Pending(NamedTuple):
    """A call that has no result yet."""

    id: str
    name: str
    turn: int | None  # None: the user's side made it
    place: int = 0  # among the calls of its turn


def read_chat(messages: Sequence[Message], place: str, notes: Notes, speakers: Collection[str] = ()) -> Chat:
    """With `speakers`, only those agents' messages are turns, and the others' are part of what they see."""
    chat = _Draft()
    for message in messages:
        role = message.role
        is_turn = role in speakers or message.name in speakers if speakers else role == "assistant"
        if role == "tool":
            chat.add_result(message)
        elif role not in ROLES and chat.waits_for(role):  # LangGraph gives a result its tool's name as role
            chat.add_result(replace(message, name=role))
        elif is_turn:
            chat.add_turn(message, place)
        elif role == "system" and not chat.turns:
            chat.system.append(message.text)
            chat.before.append({"role": role, "content": message.text})
        elif role not in ("user", "system"):
            said = as_response(message.text, [call for _, call in message.calls])
            chat.hear("user", f"{message.name or role}: {said}")
            if not speakers:
                notes.add(UNKNOWN_ROLE, role)
        else:
            if message.calls:
                notes.add("Calls by the user's side, left out with their results", message.calls[0][1].name)
                chat.pending += [_Pending(call_id, "", None) for call_id, _ in message.calls]
            if message.text or not message.calls:
                chat.hear(role, message.text)
        # Another speaker's label is that of their own turn.
        if role == "user" and not is_turn and not is_empty(message.label):
            chat.rate_last_turn(as_number(message.label, "a turn's label", place), place, notes)
    return chat.finished()


class _Draft:
    """A chat as far as it has been read. A turn's calls stand apart until their results are in."""

    def __init__(self) -> None:
        self.system: list[str] = []
        self.turns: list[Turn] = []
        self.calls: list[list[Call]] = []  # of each turn
        self.pending: list[_Pending] = []
        self.seen: list[Observation] = []  # since the last turn
        self.before: list[dict[str, Any]] = []  # the same without results, as messages
        self.ratings: list[float] = []  # of the last turn, on the user's messages

    def hear(self, role: str, text: str) -> None:
        self.seen.append(Observation(text))
        self.before.append({"role": role, "content": text})

    def add_turn(self, message: Message, place: str) -> None:
        extras = dict(message.extras)
        label = as_number(message.label, "a turn's label", place)
        usage = extras.pop("usage", UNKNOWN_USAGE)
        speaker = message.name or message.role
        for index, (call_id, call) in enumerate(message.calls):
            self.pending.append(_Pending(call_id, call.name, len(self.turns), index))
        turn = Turn(
            observations=self.seen,
            text=message.text,
            kind=message.kind or ("tool call" if message.calls else "reply"),
            label=label,
            usage=usage,
            reasoning=message.reasoning,
            speaker="" if speaker in ("assistant", "system") else speaker,
            messages=[*self.before, {"role": "assistant", "content": message.text, **extras}],
        )
        self.turns.append(turn)
        self.calls.append([call for _, call in message.calls])
        self.seen = []
        self.before = []
        self.ratings = []

    def rate_last_turn(self, label: float | None, place: str, notes: Notes) -> None:
        """Where several messages rate one reply, it gets their mean."""
        if label is None:
            return
        if not self.turns or (self.turns[-1].label is not None and not self.ratings):
            notes.add("Labels on users' messages left out, which follow no reply or a labelled one", place)
            return
        self.ratings.append(label)
        self.turns[-1] = replace(self.turns[-1], label=sum(self.ratings) / len(self.ratings))

    def add_result(self, result: Message) -> None:
        answered = self._take_pending(result)
        if answered is None:
            self.before.append({"role": "tool", "content": result.text})
        elif answered.turn is None:
            return
        else:
            calls = self.calls[answered.turn]
            failed = has_failed(result.text) if result.failed is None else result.failed
            failed = failed and not found_nothing(calls[answered.place].arguments, result.text)
            calls[answered.place] = replace(calls[answered.place], result=result.text, failed=failed)
        self.seen.append(Observation(result.text, is_result=True))

    def waits_for(self, tool: str) -> bool:
        return any(call.name == tool and call.turn is not None for call in self.pending)

    def finished(self) -> Chat:
        pairs = zip(self.turns, self.calls, strict=True)
        turns = (replace(turn, calls=tuple(calls)) if calls else turn for turn, calls in pairs)
        return Chat("\n".join(self.system), tuple(turns), as_observed(self.seen))

    def _take_pending(self, result: Message) -> _Pending | None:
        """The call that a result belongs to: by its id, or else by name and order among the newest turn's."""
        by_id = [call for call in self.pending if result.call_id and call.id == result.call_id]
        options = by_id or [call for call in self.pending if not (call.id and result.call_id)]
        if not options:
            return None
        newest = [call for call in options if call.turn == options[-1].turn]
        taken = next((call for call in newest if call.name == result.name), newest[0])
        self.pending.remove(taken)
        return taken


def joined_goal(system: str, goal: str | Mapping[str, Any]) -> str | Mapping[str, Any]:
    """The system prompt is the goal, or the start of it."""
    return "\n".join(filter(None, (system, as_text(goal)))) if system and system != goal else goal


def openai_call(call_id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def openai_result(call: Mapping[str, Any], text: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": text}


def as_conversation(rollout: Rollout, *, with_hidden_goal: bool = False) -> list[dict[str, Any]]:
    """Messages for a chat template, in OpenAI's form with arguments as objects.

    Each turn is one assistant's. A structured goal is the user's own, and no policy sees it.
    """
    is_shown = rollout.goal and (with_hidden_goal or isinstance(rollout.goal, str))
    messages: list[dict[str, Any]] = []
    for index, turn in enumerate(rollout.turns):
        *before, last = turn.messages or [{}]
        if index == 0 and is_shown and not any(message.get("role") == "system" for message in before):
            messages.append({"role": "system", "content": describe_goal(rollout.goal)})
        if not turn.messages and (said := turn.user_text):
            before = [{"role": "user", "content": said}]
        messages += [*map(dict, before), reply := {**last, "role": "assistant", "content": turn.text}]
        if turn.reasoning:
            reply["reasoning_content"] = turn.reasoning
        for number, call in enumerate(turn.calls):
            made = openai_call(f"c{index:04}n{number:03}", call.name, call.arguments)
            reply.setdefault("tool_calls", []).append(made)
            if call.result is not None:
                messages.append(openai_result(made, call.result))
    return messages


def with_recovered_calls(rollout: Rollout) -> list[Turn]:
    """Format 1 kept a log's messages as they were written, and calls only as text. That text stays."""
    logged = [entry for turn in rollout.turns for entry in turn.messages or ()]
    ending = [Message("tool", text.rstrip("\n")) for text in rollout.closing.split(f"{RESULT} ")[1:]]
    read = iter(read_chat(normalize(logged, Notes()) + ending, str(rollout.key), Notes()).turns)
    turns = []
    for turn in rollout.turns:
        again = next(read, None) if turn.messages else None
        kept = ("calls", "reasoning", "speaker", "messages") if again else ()
        changes: dict[str, Any] = {"response": turn.response} | {name: getattr(again, name) for name in kept}
        recovered = replace(turn, **changes)
        # A turn that was changed kept its old messages, and then its text alone is true.
        turns.append(recovered if recovered.response == turn.response else replace(turn, messages=None))
    return turns
