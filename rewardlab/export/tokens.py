"""Advantages on the tokens that a model generated, as tensors or in the forms that trainers take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from rewardlab.data import Key, Rollout, Scores, Turn
from rewardlab.data.formats.chat import as_conversation
from rewardlab.data.formats.records import as_text
from rewardlab.errors import InputError, unknown
from rewardlab.export.advantages import advantages
from rewardlab.export.templates import ChatTemplate
from rewardlab.progress import progress_bar

if TYPE_CHECKING:
    from torch import Tensor

TRAINERS = ("verl", "skyrl", "verifiers")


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
        rollout is one row, unless the template changes earlier turns: then each such turn starts a row of its
        own.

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
