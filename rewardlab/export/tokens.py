"""Advantages on the tokens that a model generated, as tensors or in the forms that trainers take."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from rewardlab.data import Key, Rollout, Scores, Turn
from rewardlab.data.formats.chat import as_conversation, openai_call, openai_result
from rewardlab.data.formats.records import as_text
from rewardlab.errors import InputError, unknown
from rewardlab.export.advantages import advantages
from rewardlab.progress import progress_bar

if TYPE_CHECKING:
    from torch import Tensor

TRAINERS = ("verl", "skyrl", "verifiers")
Message = Mapping[str, Any]

# Stand for texts in the conversations that examine a template.
_REPLY = "xREPLYx"
_NEXT = "xNEXTx"
_HELLO = {"role": "user", "content": "Hello"}
_MADE = openai_call("c0000n000", "f", {"x": _REPLY})
_CALL = {"role": "assistant", "content": "", "tool_calls": [_MADE]}


class TokenAdvantages(NamedTuple):
    """Tensors of shape (batch, tokens), padded on the right; row i is of the rollout `keys[i]`."""

    input_ids: "Tensor"
    attention_mask: "Tensor"
    advantages: "Tensor"
    mask: "Tensor"  # True on what the assistant generated, its stop token included
    keys: list[Key]


class _TurnTokens(NamedTuple):
    is_new_sequence: bool  # its context is not the last turn's context and reply, continued
    context: list[int]  # all of it in a new sequence, and otherwise what was added
    reply: list[int]
    is_trained: bool
    reward: float
    advantage: float


@dataclass
class _Sequence:
    key: Key
    ids: list[int] = field(default_factory=list)
    mask: list[bool] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)


def token_advantages(
    scores: Scores,
    tokenizer: Any = None,
    *,
    gamma: float = 1.0,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
    **template_options: Any,
) -> TokenAdvantages:
    """Each turn's advantage on every token that the model generated in it.

    Args:
        scores: Of whole tasks, as `scores.select(ids)` gives, since a rollout's baseline is its group.
        tokenizer: Its chat template lays the rollouts out. Token ids in the log are used as they are.
        gamma, keep_outcome, lam: As in `advantages`.
        **template_options: For the chat template, such as `tools=`.

    Returns:
        The tensors input_ids, attention_mask, advantages and mask, and each row's rollout in `keys`. A
        rollout is one row, unless the template changes earlier turns: then each such turn starts a new row.

    Example:
        >>> reply = {"role": "assistant", "content": "Hi", "prompt_token_ids": [7], "token_ids": [8, 9]}
        >>> runs = [{"task_id": 1, "success": passed, "messages": [reply]} for passed in (1, 0)]
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.load_corpus(runs))
        >>> rl.token_advantages(scores).advantages.tolist()
        [[0.0, 1.0, 1.0], [0.0, -1.0, -1.0]]
    """
    import torch
    from torch.nn.utils.rnn import pad_sequence

    rows: list[_Sequence] = []
    options = {"gamma": gamma, "keep_outcome": keep_outcome, "lam": lam}
    for rollout, steps in _steps(scores, tokenizer, options, template_options):
        for step in steps:
            if step.is_new_sequence:
                rows.append(_Sequence(rollout.key))
            advantage = step.advantage if step.is_trained else 0.0
            rows[-1].ids += step.context + step.reply
            rows[-1].mask += [False] * len(step.context) + [step.is_trained] * len(step.reply)
            rows[-1].advantages += [0.0] * len(step.context) + [advantage] * len(step.reply)

    def padded(lists: Any, fill: int = 0) -> "Tensor":
        return pad_sequence([torch.tensor(row) for row in lists], batch_first=True, padding_value=fill)

    return TokenAdvantages(
        padded((row.ids for row in rows), getattr(tokenizer, "pad_token_id", 0) or 0),
        padded([1] * len(row.ids) for row in rows),
        padded(row.advantages for row in rows),
        padded(row.mask for row in rows),
        [row.key for row in rows],
    )


def trainer_steps(
    scores: Scores,
    trainer: str,
    tokenizer: Any = None,
    *,
    gamma: float = 1.0,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
    **template_options: Any,
) -> list[dict[str, Any]]:
    """A plain record for each turn, with a trainer's field names.

    Args:
        scores: Of whole tasks.
        trainer: "verl", "skyrl" or "verifiers". `docs/trainers.md` says what each does with step credit.
        tokenizer, gamma, keep_outcome, lam, **template_options: As in `token_advantages`.

    Returns:
        The records. Each also has dialogue_id, rollout_id, turn and turn_reward.

    Example:
        >>> reply = {"role": "assistant", "content": "Hi", "prompt_token_ids": [7], "token_ids": [8, 9]}
        >>> runs = [{"task_id": 1, "success": passed, "messages": [reply]} for passed in (1, 0)]
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.load_corpus(runs))
        >>> [step["reward_score"] for step in rl.trainer_steps(scores, "verl")]
        [1.0, 0.0]
    """
    if trainer not in TRAINERS:
        raise unknown("trainer", trainer, TRAINERS)
    records = []
    seen = list[int]()
    attempts: dict[str, int] = {}  # of each task, the number of the current one
    options = {"gamma": gamma, "keep_outcome": keep_outcome, "lam": lam}
    for rollout, steps in _steps(scores, tokenizer, options, template_options):
        task = scores.corpus.tasks[rollout.dialogue_id]
        attempts[task] = attempts.get(task, -1) + 1
        total = math.fsum(step.reward for step in steps)
        for number, step in enumerate(steps):
            # verl and SkyRL read only the last step's reward, and give it to the whole trajectory.
            reward = total if number == len(steps) - 1 else 0.0
            prompt = step.context if step.is_new_sequence else seen + step.context
            seen = prompt + step.reply
            mask = [int(step.is_trained)] * len(step.reply)
            advantages_of_tokens = [step.advantage * is_trained for is_trained in mask]
            forms: dict[str, dict[str, Any]] = {
                "verl": {
                    "prompt_ids": prompt,
                    "response_ids": step.reply,
                    "response_mask": mask,
                    "reward_score": reward,
                    "metrics": {},
                    "extra_fields": {"turn_reward": step.reward, "advantages": advantages_of_tokens},
                    "advantages": advantages_of_tokens,
                },
                "skyrl": {
                    "prompt_token_ids": prompt,
                    "response_ids": step.reply,
                    "loss_masks": mask,
                    "rewards": [0.0] * (len(mask) - 1) + [reward],
                    "trajectory_ids": {"instance_id": task, "repetition_id": attempts[task]},
                    "is_last_step": number == len(steps) - 1,
                    "advantages": advantages_of_tokens,
                },
                "verifiers": {
                    "parent": None if step.is_new_sequence else number - 1,
                    "message": _message(rollout.turns[number], number),
                    "sampled": step.is_trained,
                    "token_ids": step.context + step.reply,  # what this turn adds to its parent's
                    "mask": [False] * len(step.context) + list(map(bool, mask)),
                    "advantages": [step.advantage] * sum(mask),  # of the sampled tokens alone
                },
            }
            about: dict[str, Any] = {"dialogue_id": rollout.dialogue_id, "rollout_id": rollout.rollout_id}
            about |= {"turn": rollout.turn_numbers[number], "turn_reward": step.reward}
            records.append(about | forms[trainer])
    return records


def _message(turn: Turn, number: int) -> dict[str, Any]:
    calls = [
        {"id": f"c{number}n{place}", "name": call.name, "arguments": as_text(call.arguments)}
        for place, call in enumerate(turn.calls)
    ]
    return {"role": "assistant", "content": turn.text, "tool_calls": calls or None}


def _steps(
    scores: Scores, tokenizer: Any, options: Mapping[str, Any], template_options: Mapping[str, Any]
) -> Iterator[tuple[Rollout, list[_TurnTokens]]]:
    template = cache(lambda: ChatTemplate(tokenizer, template_options))
    values = iter(advantages(scores, **options)[["reward", "advantage"]].to_numpy().tolist())

    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    for rollout in progress_bar(scores.corpus.rollouts, desc="Tokenizing", unit="rollout"):
        messages = as_conversation(rollout)
        replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        steps: list[_TurnTokens] = []
        so_far: Any = None  # as ids or as text, whichever the last turn had
        for index, turn in zip(replies, rollout.turns, strict=True):
            prompt: Any = messages[index].get("prompt_token_ids")
            written: Any = messages[index].get("token_ids")
            reply = written
            if not (prompt and reply):
                chat = template()
                try:
                    prompt = chat.prompt(messages[:index])
                    written = chat.generated(messages[: index + 1], prompt, turn)
                except InputError as error:
                    raise InputError(
                        f"The chat template of {tokenizer.name_or_path or 'this tokenizer'} cannot be masked "
                        f"exactly on rollout {rollout.key}, turn {len(steps)}: {error}. Use the "
                        "template that made the rollout, change the messages to suit it, or log each reply's "
                        "prompt_token_ids and token_ids."
                    ) from None
                reply = reply or encode(written)
            continues = so_far is not None and prompt[: len(so_far)] == so_far
            added = prompt[len(so_far) :] if continues else prompt
            context = encode(added) if isinstance(added, str) else list(added)
            is_trained = messages[index].get("weight", 1) not in (0, False)
            steps.append(_TurnTokens(not continues, context, list(reply), is_trained, *next(values)))
            so_far = prompt + written
        yield rollout, steps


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
