"""TRL's GRPOTrainer, with an advantage for each turn."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from trl import GRPOTrainer

from rewardlab.data.corpus import Corpus
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scorers import ScorerLike, score
from rewardlab.errors import InputError
from rewardlab.export.advantages import advantages
from rewardlab.export.trainers import rollouts_of

# From a batch, and GRPO's advantage of each of its rollouts, to each rollout's advantages by turn.
TurnAdvantages = Callable[[Corpus, Floats], Sequence[Floats]]


class TurnCreditTrainer(GRPOTrainer):
    """A `GRPOTrainer` in which each of a completion's turns has its own advantage.

    A turn is a stretch of the policy's own tokens, between those of tools or of a `rollout_func`'s
    `env_mask`. `reward_funcs` give the outcome. Give either `credit` or `advantages`.

    Parameters
    ----------
    credit : A model, or a function from a `Rollout` to a reward for each turn.
    keep_outcome, lam : As in `advantages`. By default a `RewardModel` only moves the outcome between turns,
        since a policy can game a learned reward. Other credit is added to GRPO's advantage: a turn's reward
        less the group's mean reward at that turn, in standard deviations of the batch.
    credit_weight : Of that added term.
    advantages : Any other rule: a function of the batch, as a `Corpus` whose metric "reward" is the outcome,
        and of GRPO's advantages. It returns each rollout's advantages by turn.

    Returns
    -------
    The trainer. Other arguments are `GRPOTrainer`'s.

    Examples
    --------
    >>> TurnCreditTrainer(policy, reward_funcs=passed, credit=model, tools=tools).train()  # doctest: +SKIP
    """

    def __init__(
        self,
        *args: Any,
        credit: ScorerLike | None = None,
        credit_weight: float = 1.0,
        keep_outcome: bool | None = None,
        lam: float = 1.0,
        advantages: TurnAdvantages | None = None,
        **options: Any,
    ) -> None:
        if (credit is None) == (advantages is None):
            raise InputError("Give either credit=, a scorer of turns, or advantages=, a function of a batch.")
        super().__init__(*args, **options)
        self.turn_advantages = advantages or partial(
            with_credit, credit=credit, weight=credit_weight, keep_outcome=keep_outcome, lam=lam
        )
        self._batches = 0

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, ids: Any) -> torch.Tensor:
        by_function: torch.Tensor = super()._calculate_rewards(inputs, prompts, completions, ids)
        outcomes = (by_function * self.reward_weights.to(by_function.device)).nansum(1)
        self._latest = (
            inputs,
            prompts,
            completions,
            outcomes.masked_fill(by_function.isnan().all(1), torch.nan),
        )
        return by_function

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        is_own = (batch["completion_mask"] * batch.get("tool_mask", 1)).bool()
        rollouts, counts = self._rollouts(batch["completion_ids"], is_own, batch["completion_mask"].sum(1))
        # A group can be spread over several processes.
        by_turn = self._by_turn(gather_object(rollouts), self.accelerator.gather(batch["advantages"]))
        by_turn = by_turn[self.accelerator.process_index * len(rollouts) :][: len(rollouts)]

        starts = is_own & ~torch.nn.functional.pad(is_own, (1, -1))
        by_token = torch.zeros_like(is_own, dtype=batch["advantages"].dtype)
        for row, (gains, count) in enumerate(zip(by_turn, counts, strict=True)):
            turn_of_token = starts[row].cumsum(0)[is_own[row]] - 1
            if len(turn_of_token) and turn_of_token[-1] + 1 != count:
                raise InputError(
                    f"A completion has {count} assistant messages, and its mask has "
                    f"{int(turn_of_token[-1]) + 1} stretches of the policy's tokens. "
                    "Put at least one masked token between two turns."
                )
            by_token[row, is_own[row]] = by_token.new_tensor(gains[len(gains) - count :])[turn_of_token]
        return batch | {"advantages": by_token}

    def _rollouts(
        self, ids: torch.Tensor, is_own: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[list[Rollout], list[int]]:
        """Also the number of each one's turns that the policy wrote, since a prompt may hold earlier ones."""
        inputs, prompts, completions, _ = self._latest
        if self.rollout_func is not None and not self.tools:
            completions = [
                given.get("messages") or self._decoded(tokens[:length], own[:length])
                for given, tokens, own, length in zip(
                    inputs, ids.tolist(), is_own.tolist(), lengths, strict=True
                )
            ]
        columns = {name: [given[name] for given in inputs] for name in inputs[0]}
        counts = [
            1 if isinstance(said, str) else sum(message["role"] == "assistant" for message in said)
            for said in completions
        ]
        return rollouts_of(prompts, completions, columns), counts

    def _decoded(self, ids: list[int], is_own: list[bool]) -> list[dict[str, str]]:
        """Without `messages` from the rollout_func, the environment's tokens count as the user's."""
        messages = [
            {
                "role": "assistant" if own else "user",
                "content": self.processing_class.decode(
                    [token for token, _ in run], skip_special_tokens=True
                ),
            }
            for own, run in groupby(zip(ids, is_own, strict=True), key=lambda pair: pair[1])
        ]
        return messages or [{"role": "assistant", "content": ""}]

    def _by_turn(self, rollouts: Sequence[Rollout], grpo: torch.Tensor) -> list[Floats]:
        size = self.num_generations if self.model.training else self.num_generations_eval
        self._batches += 1
        outcomes = self._latest[3].tolist()
        named = [
            replace(
                rollout,
                dialogue_id=rollout.dialogue_id or f"{self._batches}-{row // size}",
                rollout_id=f"{self._batches}-{row}",
                metrics={} if np.isnan(outcomes[row]) else {"reward": outcomes[row]},
            )
            for row, rollout in enumerate(rollouts)
        ]
        corpus = Corpus.from_rollouts(named)
        of_rollout = {rollout.key: gain for rollout, gain in zip(named, grpo.tolist(), strict=True)}
        gains = self.turn_advantages(
            corpus, np.array([of_rollout[rollout.key] for rollout in corpus.rollouts])
        )
        if [np.shape(gain) for gain in gains] != [(len(rollout.turns),) for rollout in corpus.rollouts]:
            raise InputError("advantages= must return, for each of batch.rollouts, a number for each turn.")
        by_key = {rollout.key: np.asarray(gain) for rollout, gain in zip(corpus.rollouts, gains, strict=True)}
        return [by_key[rollout.key] for rollout in named]


def with_credit(
    batch: Corpus,
    grpo: Floats,
    *,
    credit: Any,
    weight: float = 1.0,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
) -> list[Floats]:
    """The redistributed outcome's advantages, or Aₜ = A + weight · (rₜ − the task's mean rₜ) / σ."""
    scores = score(credit, batch, label="reward" if "reward" in batch.metrics else None)
    if scores.training.model_id if keep_outcome is None else keep_outcome:
        gains = advantages(scores, keep_outcome=keep_outcome, lam=lam)["advantage"].to_numpy()
        return np.split(gains / (gains.std() + 1e-6), np.cumsum([len(r.turns) for r in batch.rollouts])[:-1])
    at_turn = defaultdict(list)
    for rollout, rewards in scores.items():
        for turn, reward in enumerate(rewards):
            at_turn[rollout.dialogue_id, turn].append(reward)
    leads = [
        rewards - [np.mean(at_turn[rollout.dialogue_id, turn]) for turn in range(len(rewards))]
        for rollout, rewards in scores.items()
    ]
    spread = np.concatenate(leads).std() + 1e-4  # as TRL adds
    return [gain + weight * lead / spread for gain, lead in zip(grpo, leads, strict=True)]
