"""Taking rewards to a trainer: a reward function, best-of-n, and advantages on tokens."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from rewardlab.core.corpus import Rollout
from rewardlab.core.scorers import ScorerLike, as_scorer
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError
from rewardlab.export.returns import advantages
from rewardlab.formats.chat import as_conversation, as_messages, joined_goal, read_chat
from rewardlab.formats.values import as_structure

if TYPE_CHECKING:
    from torch import Tensor

Messages = str | Sequence[Mapping[str, Any]]
_MARK = "\ue000"  # a private-use character, which no reply starts or ends with


class Choice(NamedTuple):
    best: int
    response: Any
    rewards: list[float]  # of every candidate, in the order given


class TokenAdvantages(NamedTuple):
    """Tensors of shape (batch, tokens), padded on the right; row i is the rollout `keys[i]`."""

    input_ids: "Tensor"
    attention_mask: "Tensor"
    advantages: "Tensor"
    mask: "Tensor"  # True on the assistant's tokens, its end-of-turn token included
    keys: list[tuple[str, str]]


def reward_function(scorer: ScorerLike) -> Callable[..., list[float]]:
    """A function for `GRPOTrainer(reward_funcs=...)`: the total reward of prompt and completion.

    Both may be text or messages. The data set's columns `goal` and `dialogue_id` are used if present.
    """
    model = as_scorer(scorer)

    def rewardlab(
        prompts: Sequence[Messages], completions: Sequence[Messages], **columns: Any
    ) -> list[float]:
        goals, ids = (columns.get(name) or [""] * len(prompts) for name in ("goal", "dialogue_id"))
        rollouts = [_rollout(*row) for row in zip(prompts, completions, goals, ids, strict=True)]
        return [float(rewards.sum()) for rewards in model.rewards(rollouts)]

    return rewardlab


def best_of(scorer: ScorerLike, context: Messages | Rollout, candidates: Sequence[Any]) -> Choice:
    """The candidate reply that earns most as the next turn; the first of equals.

    `context` is the chat so far, or a rollout whose last response the candidates stand in for.
    """
    if isinstance(candidates, str) or not len(candidates):
        raise InputError("best_of needs a list of one or more candidate replies.")
    if isinstance(context, Rollout):
        rollouts = [context.with_turn(-1, response=candidate) for candidate in candidates]
    else:
        rollouts = [_rollout(context, candidate) for candidate in candidates]
    rewards = [float(turns[-1]) for turns in as_scorer(scorer).rewards(rollouts)]
    best = rewards.index(max(rewards))
    return Choice(best, candidates[best], rewards)


def _rollout(prompt: Messages, completion: Any, goal: object = "", dialogue_id: object = "") -> Rollout:
    # A policy's text is never parsed, or it could write its own tool results.
    reply = [{"role": "assistant", "content": completion}] if isinstance(completion, str) else completion
    chat = read_chat(as_messages(prompt, "user") + as_messages(reply, "assistant"), "The conversation")
    if not chat.turns:
        raise InputError("The conversation has no assistant message to reward.")
    rollout = Rollout(dialogue_id=str(dialogue_id), rollout_id="", turns=chat.turns)
    return replace(rollout, goal=joined_goal(chat.system, as_structure(goal)))


def token_advantages(
    scores: Scores, tokenizer: Any, *, gamma: float = 1.0, **template_options: Any
) -> TokenAdvantages:
    """Each turn's advantage on every one of its tokens, laid out by the tokenizer's chat template.

    Pass whole dialogues, as `scores.select(ids)` gives: a rollout's baseline is its group.
    `template_options`, such as `tools=`, go to `apply_chat_template`.
    """
    import torch
    from torch.nn.utils.rnn import pad_sequence

    if not (getattr(tokenizer, "chat_template", None) or template_options.get("chat_template")):
        raise InputError("This tokenizer has no chat template. Set tokenizer.chat_template to your policy's.")

    def render(messages: Sequence[Mapping[str, Any]]) -> str:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **template_options))

    values = iter(advantages(scores, gamma=gamma)["advantage"])
    rows = []
    for rollout in tqdm(scores.corpus.rollouts, desc="Tokenizing", unit="rollout", delay=2):
        messages = as_conversation(rollout)
        text = render(messages)
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        first, last = torch.tensor(encoded["offset_mapping"]).T
        spread, mask = torch.zeros(len(first)), torch.zeros(len(first), dtype=torch.bool)
        replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        for index, value in zip(replies, islice(values, len(replies)), strict=True):
            start, end = _reply_span(messages, index, text, render)
            own = (last > start) & (first < end)
            spread[own], mask[own] = value, True
        rows.append(
            (torch.tensor(encoded["input_ids"]), torch.ones(len(first), dtype=torch.long), spread, mask)
        )
    fills = (tokenizer.pad_token_id or 0, 0, 0, 0)
    ids, attention, spread, mask = (
        pad_sequence(list(column), batch_first=True, padding_value=fill)
        for column, fill in zip(zip(*rows, strict=True), fills, strict=True)
    )
    return TokenAdvantages(ids, attention, spread, mask, [rollout.key for rollout in scores.corpus.rollouts])


def _reply_span(
    messages: Sequence[Mapping[str, Any]], index: int, text: str, render: Callable[..., str]
) -> tuple[int, int]:
    """Where one reply stands in the rendered text, found by rendering a mark in its place.

    Comparing prefixes would fail on templates that write the last turn differently from the rest.
    """
    marked = [*messages[:index], {"role": "assistant", "content": _MARK}]
    before, found, after = render([*marked, *messages[index + 1 :]]).partition(_MARK)
    if not found:
        raise InputError("The chat template does not show assistant messages. Use your policy's own.")
    start = len(os.path.commonprefix([before, text]))
    end = len(text) - len(os.path.commonprefix([after[::-1], text[start:][::-1]]))
    closing = render(marked).partition(_MARK)[2]
    return start, end + len(os.path.commonprefix([closing, text[end:]]).rstrip())
