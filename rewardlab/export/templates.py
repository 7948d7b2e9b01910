"""What a model saw and what it generated in each turn, according to its chat template."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from rewardlab.data import Turn
from rewardlab.data.formats.chat import openai_call, openai_result
from rewardlab.data.formats.records import as_text
from rewardlab.errors import InputError

Message = Mapping[str, Any]

# Stand for texts in the conversations that examine a template.
_REPLY = "xREPLYx"
_NEXT = "xNEXTx"


_HELLO = {"role": "user", "content": "Hello"}
_MADE = openai_call("c0000n000", "f", {"x": _REPLY})
_CALL = {"role": "assistant", "content": "", "tool_calls": [_MADE]}


class _Ending(NamedTuple):
    """How the rendering of a last turn differs from what is generated up to the stop token."""

    extra: str
    missing: str


class ChatTemplate:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        if not (getattr(tokenizer, "chat_template", None) or options.get("chat_template")):
            raise InputError(
                "This tokenizer has no chat template. Set tokenizer.chat_template to your policy's, "
                "or log each reply's prompt_token_ids and token_ids."
            )
        self.tokenizer = tokenizer
        self.options = options
        special = sorted(filter(str.strip, tokenizer.get_added_vocab()), key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def prompt(self, messages: Sequence[Message]) -> str:
        return self._render(messages, add_generation_prompt=True)

    def generated(self, messages: Sequence[Message], prompt: str, turn: Turn) -> str:
        """The last message, as the model wrote it after `prompt`, with the token that stopped it."""
        text = self._render(messages)
        if not text.startswith(prompt):
            at = max(len(os.path.commonprefix([text, prompt])) - 10, 0)
            raise InputError(
                f"it prompts with {prompt[at : at + 50]!r}, but writes the finished turn as "
                f"{text[at : at + 50]!r}. If it has an option such as enable_thinking, pass it as in sampling"
            )
        text = text[len(prompt) :]
        ending = self._call_ending if turn.calls else self._reply_ending
        parts = {"the reply's text": turn.text, "the turn's reasoning": turn.reasoning}
        for what, part in (parts | {f"the call of {call.name}": call.name for call in turn.calls}).items():
            if not any(form in text for form in (part.strip(), json.dumps(part, ensure_ascii=False)[1:-1])):
                raise InputError(f"it leaves out {what}")
        if not text.endswith(ending.extra):
            raise InputError(f"it ends this turn with {text[-30:]!r}, so its stop token is unclear")
        return text.removesuffix(ending.extra) + ending.missing

    @cached_property
    def _reply_ending(self) -> _Ending:
        return self._ending({"role": "assistant", "content": _REPLY}, {"role": "user", "content": _NEXT})

    @cached_property
    def _call_ending(self) -> _Ending:
        return self._ending(_CALL, openai_result(_MADE, _NEXT))

    def _ending(self, reply: Message, following: Message) -> _Ending:
        """Found by comparing how the turn ends when it is the last, and when another message follows."""
        start = [_HELLO, reply]
        _, is_shown, last = self._render(start).rpartition(_REPLY)
        before, is_followed, _ = self._render([*start, following]).partition(_NEXT)
        if not (is_shown and is_followed):
            raise InputError("it does not show the assistant's messages, its calls or their results")
        earlier = before.rpartition(_REPLY)[2]
        shared = len(os.path.commonprefix([last, earlier]))
        specials = list(self._special.finditer(last))
        later = list(self._special.finditer(earlier))
        both = [token for token in specials if token.end() <= shared]
        if reply is _CALL and not self._reply_ending.missing and (stop := self._stop_of_replies) not in last:
            is_closed = bool(specials) and not last[specials[-1].end() :].strip()
            stops = specials[-1:] if is_closed else []  # calls have their own
        elif reply is _CALL:
            stops = [token for token in both if not self._reply_ending.missing and token[0] == stop][-1:]
        else:
            ends = [token for token in both if token[0] == self.tokenizer.eos_token]
            is_closed = bool(both) and last[both[-1].end() :].strip() in ("", self.tokenizer.eos_token)
            stops = ends[:1] or (both[-1:] if is_closed else specials[:1])
        if stops:
            return _Ending(last[stops[0].end() :], "")
        # The turn is not closed, so the model stops by writing the header of the next message.
        if header := next((token for token in later if token.end() > shared), None):
            cut = min(shared, header.start())
            return _Ending(last[cut:], earlier[cut : header.end()])
        return _Ending(last[len(last.rstrip()) :], "")

    @cached_property
    def _stop_of_replies(self) -> str:
        text = self._render([_HELLO, {"role": "assistant", "content": _REPLY}])
        closing = text.rpartition(_REPLY)[2].removesuffix(self._reply_ending.extra)
        return str([_NEXT, *self._special.findall(closing)][-1])

    def _render(self, messages: Sequence[Message], **options: Any) -> str:
        adapted = [self._adapted(message) for message in messages]
        try:
            return str(self.tokenizer.apply_chat_template(adapted, tokenize=False, **options, **self.options))
        except Exception as error:  # a template is a program, and may raise anything
            raise InputError(f"it rejects the messages ({type(error).__name__}: {error})") from None

    def _adapted(self, message: Message) -> Message:
        if thoughts := message.get("reasoning_content"):
            message = {**message, "thinking": thoughts, "reasoning": thoughts}  # its names in other families
        if message.get("tool_calls") and self._wants_json_text:
            return {**message, "tool_calls": list(map(_with_json_text, message["tool_calls"]))}
        return message

    @cached_property
    def _wants_json_text(self) -> bool:
        try:
            self.tokenizer.apply_chat_template([_HELLO, _CALL], tokenize=False, **self.options)
        except Exception:
            return True
        return False


def _with_json_text(call: Message) -> Message:
    return openai_call(call["id"], call["function"]["name"], as_text(call["function"]["arguments"]))
