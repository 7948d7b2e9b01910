"""Preference pairs. Each pair is a dialogue of two rollouts, with the metric `preferred`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, cycle
from typing import Any

from rewardlab.data import Notes
from rewardlab.data.formats.chat import as_messages, read_chat
from rewardlab.data.formats.dialects import is_message, normalize
from rewardlab.data.formats.fields import FIELDS, OWN_IDS, squeezed
from rewardlab.data.formats.logs import with_chat
from rewardlab.data.formats.metrics import Reading, read_metrics
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, as_text, nested
from rewardlab.errors import InputError
from rewardlab.files.reading import digest

_OUTPUT = re.compile(r"(?:output|response|answer|completion|conversation)([012ab])")
_VERDICTS = ("label", "winner", "preference", "preferred", "choice")
_EARLIER = ("history", "context")
_REPEATS = "Pairs that repeat a prompt: each is ranked alone, and all stay in one part of a split"
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")


def pair_fields(names: Collection[str]) -> tuple[str, ...]:
    """The two answers' fields, then the label's if there is one; empty for other data."""
    if "chosen" in names and "rejected" in names:
        return "chosen", "rejected"
    outputs = sorted(name for name in names if _OUTPUT.fullmatch(squeezed(name)))
    verdicts = [name for name in _VERDICTS if name in names]
    return (*outputs, verdicts[0]) if len(outputs) == 2 and verdicts else ()


def rollouts(records: Sequence[Record], reading: Reading) -> Placed:
    names = pair_fields({name for record in records for name in record.values})
    seen = Counter[str]()
    notes = reading.notes
    # A number beside a pair says nothing of either answer alone, so it is a tag and no metric.
    others = (record.without(*names, *_EARLIER, *FIELDS, *OWN_IDS) for record in records)
    as_tags = [Record(place, {"tags": values}) for place, values in others]
    repeats_prompts = _repeats_prompts(records, names[:2])
    for record, (_, tags) in zip(records, read_metrics(as_tags, reading), strict=True):
        place, values = record
        for name in names[:2]:
            if values.get(name) is None:
                raise InputError(f"{place}: {name} is missing. A pair needs both answers.")
        prompt, earlier = _prompt(values), _earlier(values)
        answers = [values[name] for name in names[:2]]
        both = _as_turns(prompt, answers) or _conversations(prompt, answers, repeats_prompts, bool(earlier))
        whole = (normalize(_after(earlier, messages), notes) for messages in both)
        chats = [read_chat(messages, place, notes, reading.speakers) for messages in whole]
        task = as_text(values.get("dialogue_id", values.get("id"))).strip()
        task = task or digest([chats[0].system, [turn.user for turn in chats[0].turns]])[:10]
        seen[task] += 1
        if seen[task] > 1:
            # Nobody compared one pair's answer with another's, so they must not share a list.
            notes.add(_REPEATS, place)
            task = f"{task}-{seen[task]}"
        for name, chat, preferred in zip(names, chats, _preferences(record, names, notes), strict=False):
            named = record.having(dialogue_id=task, rollout_id=name)
            metrics = {} if preferred is None else {"preferred": preferred}
            yield place, replace(with_chat(named, chat, reading), metrics=metrics, tags=tags)


def _preferences(record: Record, names: Sequence[str], notes: Notes) -> tuple[float | None, ...]:
    if len(names) == 2:
        return 1.0, 0.0
    stated = squeezed(as_text(record.values.get(names[2])))
    if not stated:
        notes.add("Pairs without a label", record.place)
        return None, None
    if stated.startswith(("tie", "equal", "both")):
        return 0.5, 0.5
    marks = [squeezed(name)[-1] for name in names[:2]]
    wins = tuple(float(stated in (m, f"model{m}", squeezed(n))) for m, n in zip(marks, names, strict=False))
    if not any(wins):
        raise InputError(
            f"{record.place}: {names[2]} is {record.values[names[2]]!r}, which names neither "
            f"{names[0]} nor {names[1]}. Write {marks[0]}, {marks[1]} or tie."
        )
    return wins


def _prompt(values: Mapping[str, Any]) -> Any:
    prompt = values.get("messages") or values.get("prompt")
    if "prompt" in values and isinstance(prompt, str) and isinstance(values.get("instruction"), str):
        return "\n".join(filter(None, (values["instruction"], prompt)))  # Alpaca's instruction and input
    return prompt


def _earlier(values: Mapping[str, Any]) -> list[Any]:
    """The messages before the prompt: a list of messages, a list of [question, answer], or text."""
    earlier = []
    for given in (nested(values.get(name)) for name in _EARLIER):
        is_pairs = isinstance(given, list) and all(isinstance(x, list) and not is_message(x) for x in given)
        earlier += _alternating(chain(*given)) if is_pairs else as_messages(given, "user")
    return earlier


def _after(earlier: list[Any], messages: list[Any]) -> list[Any]:
    return messages if messages[: len(earlier)] == earlier else earlier + messages


def _alternating(texts: Iterable[Any]) -> list[Any]:
    return [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]


def _as_turns(prompt: Any, answers: Sequence[Any]) -> list[list[Any]]:
    """Arena votes hold a list of prompts, and for each side a list of as many replies."""
    asked, *sides = lists = [nested(value) for value in (prompt, *answers)]
    is_even = all(isinstance(texts, list) and len(texts) == len(asked) for texts in lists)
    if is_even and all(isinstance(text, str | None) for text in chain(*lists)):
        return [_alternating(chain(*zip(asked, replies, strict=True))) for replies in sides]
    return []


def _repeats_prompts(records: Sequence[Record], names: Sequence[str]) -> bool:
    """Whether this file's answers open with their prompts. One pair's may by chance, as after "Hello"."""
    texts = [list(map(as_text, (_prompt(values), *map(values.get, names)))) for _, values in records]
    repeated = [prompt for prompt, *answers in texts if all(one.startswith(prompt) for one in answers)]
    return 2 * len(repeated) > len(records) and any(len(prompt.split()) > 1 for prompt in repeated)


def _conversations(prompt: Any, answers: list[Any], repeats_prompt: bool, has_history: bool) -> list[Any]:
    """Two whole conversations, whether the prompt stands apart, inside both answers, or both."""
    if all(as_messages(a, "") in ([], [{"role": "", "content": a}]) for a in answers):
        texts = [as_text(answer) for answer in answers]
        if not (prompt or has_history):
            prompt, repeats_prompt = _shared_prompt(texts), True
        if repeats_prompt and isinstance(prompt, str) and all(text.startswith(prompt) for text in texts):
            texts = [text.removeprefix(prompt) for text in texts]
        if isinstance(prompt, str) and _SPEAKER.match(prompt):
            return [_transcript(prompt + text) for text in texts]
        replies = [[{"role": "assistant", "content": text.strip()}] for text in texts]
    else:
        replies = [as_messages(answer, "assistant") for answer in answers]
    opening = as_messages(prompt.strip() if isinstance(prompt, str) else prompt, "user")
    return [reply if _opens_a_chat(reply) else opening + reply for reply in replies]


def _opens_a_chat(entries: list[Any]) -> bool:
    return [message.role for message in normalize(entries[:1], Notes())] in (["user"], ["system"])


def _shared_prompt(texts: Sequence[str]) -> str:
    """The common start, up to the end of a line or else a sentence, since answers often open alike."""
    common = os.path.commonprefix(list(texts))
    if _SPEAKER.match(common):
        return common
    cuts = (re.match(pattern, common, re.DOTALL) for pattern in (r".*\n", r".*\?", r".*[.!:]\s", r".*\s"))
    return next((cut[0] for cut in cuts if cut), "")


def _transcript(text: str) -> list[dict[str, str]]:
    """`Human: ... Assistant: ...`, as in Anthropic's HH data."""
    pieces = _SPEAKER.split(text)[1:]
    messages = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": who, "content": said.strip()} for who, said in messages]


FORMAT = Format(rollouts=rollouts)
