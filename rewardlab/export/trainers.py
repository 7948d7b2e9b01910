"""Taking rewards to a trainer: a reward function, and best-of-n."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from rewardlab.data import Floats, Notes, Rollout, Turn
from rewardlab.data.formats.chat import as_messages, joined_goal, read_chat
from rewardlab.data.formats.dialects import normalize
from rewardlab.data.formats.native import read_turn
from rewardlab.data.formats.records import Record, as_structure, nested
from rewardlab.data.scorers import Scorer, ScorerLike, as_scorer
from rewardlab.errors import InputError
from rewardlab.reward.model import RewardModel

Messages = str | Sequence[Mapping[str, Any]]

Batch = Sequence[Messages]


class Choice(NamedTuple):
    best: int
    response: Any
    rewards: list[float]  # of every candidate, in the order given


@dataclass(frozen=True)
class RewardFunction:
    """A class, so that a trainer can pickle it for another process."""

    scorer: Scorer
    __name__ = "rewardlab"  # under which TRL logs it

    def __call__(self, prompts: Batch, completions: Batch, **columns: Any) -> list[float]:
        rollouts = rollouts_of(prompts, completions, columns)
        return [float(rewards.sum()) for rewards in _checked_rewards(self.scorer, rollouts)]


def rollouts_of(prompts: Batch, completions: Batch, columns: Mapping[str, Any]) -> list[Rollout]:
    """A trainer's batch, with what its data set's columns say."""
    goals, ids = (columns.get(name) or [""] * len(prompts) for name in ("goal", "dialogue_id"))
    rollouts = [_rollout(*row) for row in zip(prompts, completions, goals, ids, strict=True)]
    for field in ("state", "domains", "act"):
        if field in columns:
            rollouts = list(map(partial(_with_field, field), rollouts, columns[field]))
    return rollouts


def _with_field(field: str, rollout: Rollout, given: Any) -> Rollout:
    """A list of states or acts has one for each of the assistant's turns. Any other value holds for all."""
    given = nested(given)
    is_list = isinstance(given, list)
    is_by_turn = is_list and (field != "domains" or any(isinstance(item, list) for item in given))
    values = given if is_by_turn else [given] * len(rollout.turns)
    if len(values) != len(rollout.turns):
        raise InputError(
            f"The column {field} has {len(values)} entries for {len(rollout.turns)} turns. "
            "Give one for each, or one for all."
        )
    read = (getattr(read_turn(Record(f"The column {field}", {field: value})), field) for value in values)
    turns = (replace(turn, **{field: value}) for turn, value in zip(rollout.turns, read, strict=True))
    return replace(rollout, turns=tuple(turns))


def reward_function(scorer: ScorerLike) -> RewardFunction:
    """A function for TRL's `GRPOTrainer(reward_funcs=...)`. Where you have outcomes, prefer `advantages`.

    Args:
        scorer: A model, or a function of a rollout.

    Returns:
        A function from prompts and completions, as text or messages, to their total rewards. It uses the data
        set's columns `goal`, `dialogue_id`, `state`, `domains` and `act` if they are there.

    Example:
        >>> rl.reward_function(lambda rollout: len(rollout.turns[-1].response))(["Hi"], ["Hello"])
        [5.0]
    """
    return RewardFunction(as_scorer(scorer))


def _checked_rewards(scorer: Scorer, rollouts: Sequence[Rollout]) -> list[Floats]:
    if isinstance(scorer, RewardModel):
        scorer.check_input(rollouts)
    return scorer.rewards(rollouts)


def best_of(scorer: ScorerLike, context: Messages | Rollout, candidates: Sequence[Any]) -> Choice:
    """The candidate that earns most; the first of equals.

    Args:
        scorer: A model, or a function of a rollout.
        context: The chat so far, or a rollout whose last turn the candidates stand in for.
        candidates: Next replies, as text, messages or `Turn`s; text cannot make a call. Or whole attempts, as
            `Rollout`s, which are compared by their totals and need no context.

    Returns:
        A named tuple: the index `best`, that `response`, and every candidate's `rewards`.

    Example:
        >>> best_of(lambda rollout: len(rollout.turns[-1].text), "Hi", ["Hi", "Good morning"]).response
        'Good morning'
    """
    if isinstance(candidates, str) or not len(candidates):
        raise InputError("best_of needs a list of one or more candidate replies.")
    if all(isinstance(candidate, Rollout) for candidate in candidates):
        rewards = [float(turns.sum()) for turns in _checked_rewards(as_scorer(scorer), candidates)]
    else:
        rollouts = [_continued(scorer, context, candidate) for candidate in candidates]
        rewards = [float(turns[-1]) for turns in _checked_rewards(as_scorer(scorer), rollouts)]
    best = rewards.index(max(rewards))
    return Choice(best, candidates[best], rewards)


def _continued(scorer: ScorerLike, context: Messages | Rollout, candidate: Any) -> Rollout:
    if isinstance(candidate, Turn):
        turn = candidate
    elif isinstance(candidate, str | Mapping | list):
        if not isinstance(context, Rollout):
            return _rollout(context, candidate)
        turn = _rollout("", candidate).turns[-1]
    else:
        raise InputError(
            f"best_of cannot score a {type(candidate).__name__} here. Give texts, messages or Turns, or "
            "only Rollouts."
        )
    if getattr(getattr(scorer, "config", None), "action", "") == "act":
        raise InputError("This model rewards acts, and not replies. Score rollout.with_turn(-1, act=...).")
    start = context if isinstance(context, Rollout) else _rollout(context, "")
    # What the user said next was an answer to the recorded reply, and not to this one.
    return replace(start, closing="").with_turn(-1, response=turn.text, calls=turn.calls)


def _rollout(prompt: Messages, completion: Any, goal: object = "", dialogue_id: object = "") -> Rollout:
    # A policy's text is never parsed, or it could write its own tool results.
    reply = [{"role": "assistant", "content": completion}] if isinstance(completion, str) else completion
    messages = normalize(as_messages(prompt, "user") + as_messages(reply, "assistant"), notes := Notes())
    chat = read_chat(messages, "The conversation", notes)
    if not chat.turns:
        raise InputError("The conversation has no assistant message to reward.")
    task = "" if dialogue_id is None else str(dialogue_id)
    whole_goal = joined_goal(chat.system, as_structure(goal))
    return Rollout(dialogue_id=task, rollout_id="", turns=chat.turns, goal=whole_goal)
