"""TRL's GRPOTrainer, with an advantage for each turn.

A turn's *lead* is its credit less the group's mean credit at that turn. Only leads are added to GRPO's
advantage A, so a constant credit changes nothing.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from accelerate.utils import gather_object
from trl import GRPOTrainer

from rewardlab.data import Corpus, Floats, Rollout, chunks, discounted_returns
from rewardlab.data.returns import check_shares
from rewardlab.data.scorers import Scorer, ScorerLike, score
from rewardlab.errors import InputError
from rewardlab.export.trainers import rollouts_of

_EPSILON = 1e-4  # that TRL adds to a standard deviation
# From a batch, and GRPO's advantage of each of its rollouts, to each rollout's advantages by turn.
TurnAdvantages = Callable[[Corpus, Floats], Sequence[Floats]]


@runtime_checkable
class Forecaster(Protocol):
    def chances(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """The chance of passing after each turn."""


class Completion(NamedTuple):
    outcome: float  # NaN if no reward function scored it
    advantage: float  # GRPO's
    credit: Floats  # of each turn that the policy wrote


Group = Sequence[Completion]


def credit_of(credit: Any, batch: Corpus, keep_outcome: bool) -> list[Floats]:
    """What each turn changed in the chance of passing, or else its reward."""
    if keep_outcome and isinstance(credit, Forecaster):
        return [np.diff(chances, prepend=0) for chances in credit.chances(batch.rollouts)]

    def by_turn(rollout: Rollout) -> Any:
        """One number says nothing of any one turn, and on the last it would pay for stopping."""
        given = credit(rollout)
        return given if keep_outcome or np.ndim(given) else [given] * len(rollout.turns)

    scorer = credit if isinstance(credit, Scorer) or not callable(credit) else by_turn
    return list(score(scorer, batch).rewards)


def with_outcome_kept(groups: Sequence[Group], lam: float, scale: str) -> list[Floats]:
    """Aₜ = A − (the leads before turn t) · range / σ at λ = 1, and GAE over the same steps below that.

    The mean credit, the range of the outcomes and σ all come from the *other* completions. So what is taken
    from A does not depend on the turn itself or on later ones, and the expected gradient stays GRPO's.
    """
    outcomes = np.array([[completion.outcome for completion in group] for group in groups], dtype=float)
    by_turn = []
    for row, group in enumerate(groups):
        for place, (outcome, advantage, credit) in enumerate(group):
            others = outcomes.copy()
            others[row, place] = np.nan
            unit = 0.0 if np.isnan(outcome) else _range_in_advantages(others[row], others, scale)
            if not (unit and len(credit)):
                by_turn.append(np.full(len(credit), advantage))
                continue
            steps = unit * _lead(credit, [*group[:place], *group[place + 1 :]])[:-1]
            by_turn.append(discounted_returns(np.append(steps, advantage - steps.sum()), lam))
    return by_turn


def _range_in_advantages(of_group: Floats, of_batch: Floats, scale: str) -> float:
    """What passing rather than failing is worth. It is 0 in a tied group."""
    known = of_group[~np.isnan(of_group)]
    if len(known) < 2:
        return 0.0
    spread = np.nanstd(of_batch if scale == "batch" else known, ddof=1) + _EPSILON
    return float(np.ptp(known) / (1 if scale == "none" else spread))


def with_credit_added(groups: Sequence[Group], weight: float, scale: str) -> list[Floats]:
    """Aₜ = A + weight · the turn's lead, in standard deviations of the batch unless nothing is scaled."""
    completions = [(completion, group) for group in groups for completion in group]
    leads = [_lead(one.credit, group) * (not np.isnan(one.outcome)) for one, group in completions]
    scored = [lead for lead, (one, _) in zip(leads, completions, strict=True) if not np.isnan(one.outcome)]
    every = np.concatenate([[], *scored])
    spread = 1 if scale == "none" or not len(every) else every.std() + _EPSILON
    return [one.advantage + weight * lead / spread for lead, (one, _) in zip(leads, completions, strict=True)]


def _lead(credit: Floats, group: Group) -> Floats:
    """It is 0 at a turn that no scored completion of the group reached."""
    sums, counts = np.zeros((2, len(credit)))
    for other in (other.credit[: len(credit)] for other in group if not np.isnan(other.outcome)):
        sums[: len(other)] += credit[: len(other)] - other
        counts[: len(other)] += 1
    return sums / np.maximum(counts, 1)


class TurnCreditTrainer(GRPOTrainer):
    """A `GRPOTrainer` in which each of a completion's turns has its own advantage.

    A turn is a stretch of the policy's own tokens, between those of tools or of a `rollout_func`'s
    `env_mask`. `reward_funcs` give the outcome. Give either `credit` or `advantages`.

    Args:
        credit: A model, or a function from a `Rollout` to a reward for each turn.
        keep_outcome: Whether credit only moves GRPO's advantage between turns, which leaves the expected
            gradient as it is. By default a `RewardModel` does, since a policy can game a learned reward.
            Other credit is added to GRPO's advantage: a turn's reward less the group's mean at that turn.
        lam: GAE's λ, where the outcome is kept. Below 1 it trusts the model, which biases the gradient.
        credit_weight: Of added credit.
        advantages: Any other rule: a function of the batch, as a `Corpus` whose metric "reward" is the
            outcome, and of GRPO's advantages. It returns each rollout's advantages by turn.

    Returns:
        The trainer. Other arguments are `GRPOTrainer`'s.

    Example:
        >>> TurnCreditTrainer(policy, reward_funcs=passed, credit=model).train()  # doctest: +SKIP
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
        check_shares(lam=lam)
        super().__init__(*args, **options)
        self.credit = credit
        self.credit_weight = credit_weight
        self.lam = lam
        self.turn_advantages = advantages
        self.keep_outcome = isinstance(credit, Forecaster) if keep_outcome is None else keep_outcome
        self._batches = 0
        if credit is not None and self.keep_outcome and self.num_generations < 3:
            raise InputError(
                "To keep the outcome, a completion's credit is scaled by the outcomes of two or more "
                "others. Set num_generations to 3 or more, or pass keep_outcome=False."
            )
        if lam != 1 and (credit is None or not self.keep_outcome):
            raise InputError("lam has an effect only on credit= with keep_outcome=True. Leave it out.")

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **options: Any) -> Any:
        """TRL cuts each part of a batch to its longest completion, and leaves the advantages uncut."""
        cut = inputs["advantages"][:, : inputs["completion_ids"].shape[1]]
        return super().compute_loss(model, inputs | {"advantages": cut}, *args, **options)

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, ids: Any) -> torch.Tensor:
        by_function: torch.Tensor = super()._calculate_rewards(inputs, prompts, completions, ids)
        outcomes = (by_function * self.reward_weights.to(by_function.device)).nansum(1)
        is_unscored = by_function.isnan().all(1)
        self._outcomes = outcomes.masked_fill(is_unscored, torch.nan).tolist()  # of all processes
        self._generated = inputs, prompts, completions
        return by_function

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        of_data_set = [given.get("messages") for given in inputs]  # TRL writes a rollout_func's over these
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        is_own = (batch["completion_mask"] * batch.get("tool_mask", 1)).bool()
        turn_of_token = (is_own & ~torch.nn.functional.pad(is_own, (1, -1))).cumsum(1) - 1
        counts = (turn_of_token[:, -1] + 1).tolist()  # 0 for a completion that is masked whole
        rollouts = self._named(self._rollouts(batch, is_own, counts, of_data_set))

        grpo = self.accelerator.gather(batch["advantages"]).tolist()
        has_rule = self.turn_advantages is not None
        by_turn = self._by_rule(rollouts, grpo) if has_rule else self._by_credit(rollouts, counts, grpo)
        by_token = batch["advantages"][:, None].repeat(1, is_own.shape[1])
        for row, gains in enumerate(self._own_share(by_turn)):
            own = by_token.new_tensor(gains[len(gains) - counts[row] :])  # a prompt may hold earlier turns
            by_token[row, is_own[row]] = own[turn_of_token[row, is_own[row]]]
        return batch | {"advantages": by_token}

    def _rollouts(
        self, batch: dict[str, Any], is_own: torch.Tensor, counts: Sequence[int], of_data_set: Sequence[Any]
    ) -> list[Rollout]:
        inputs, prompts, completions = self._generated
        if self.rollout_func is not None and not self.tools:
            completions = []
            for row, length in enumerate(batch["completion_mask"].sum(1).tolist()):
                logged = inputs[row].get("messages")
                is_the_policys = logged and logged is not of_data_set[row]
                tokens = batch["completion_ids"][row, :length].tolist(), is_own[row, :length].tolist()
                completions.append(logged if is_the_policys else self._decoded(*tokens))
        for said, count in zip(completions, counts, strict=True):
            replies = 1 if isinstance(said, str) else sum(message["role"] == "assistant" for message in said)
            if count not in (0, replies):
                raise InputError(
                    f"A completion has {replies} assistant messages, and its mask has {count} stretches of "
                    "the policy's tokens. Put at least one masked token between two turns."
                )
        columns = {name: [given[name] for given in inputs] for name in inputs[0]}
        return rollouts_of(prompts, completions, columns)

    def _decoded(self, ids: list[int], is_own: list[bool]) -> list[dict[str, str]]:
        """Without `messages` from the rollout_func, the environment's tokens count as the user's."""
        messages = []
        for own, run in groupby(zip(ids, is_own, strict=True), key=lambda pair: pair[1]):
            text = self.processing_class.decode([token for token, _ in run], skip_special_tokens=True)
            messages.append({"role": "assistant" if own else "user", "content": text})
        return messages or [{"role": "assistant", "content": ""}]

    @property
    def _group_size(self) -> int:
        return int(self.num_generations if self.model.training else self.num_generations_eval)

    def _own_share(self, of_all: Sequence[Any]) -> Sequence[Any]:
        """This process's part of the batch. A group can be spread over several processes."""
        size = len(of_all) // self.accelerator.num_processes
        return of_all[self.accelerator.process_index * size :][:size]

    def _named(self, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """Each of TRL's groups is a task, with the data set's `dialogue_id` if no other group has that."""
        self._batches += 1
        given = gather_object([rollout.dialogue_id for rollout in rollouts])[:: self._group_size]
        uses = Counter(given)
        made_up = (f"{name}#{self._batches}-{group}" for group, name in enumerate(given))
        ids = [name if name and uses[name] == 1 else new for name, new in zip(given, made_up, strict=True)]
        named = []
        for row, rollout in zip(self._own_share(range(len(self._outcomes))), rollouts, strict=True):
            metrics = {} if np.isnan(self._outcomes[row]) else {"reward": self._outcomes[row]}
            in_task = replace(rollout, dialogue_id=ids[row // self._group_size], metrics=metrics)
            named.append(replace(in_task, rollout_id=f"{self._batches}-{row}"))
        return named

    def _by_credit(self, rollouts: Sequence[Rollout], counts: list[int], grpo: list[float]) -> list[Floats]:
        """Each process scores its own completions, and of those only the ones that are trained on."""
        trained = [rollout for rollout, count in zip(rollouts, counts, strict=True) if count]
        batch = Corpus.from_rollouts(trained)
        scored = iter(credit_of(self.credit, batch, self.keep_outcome) if trained else ())
        credits = gather_object([next(scored)[-count:] if count else np.zeros(0) for count in counts])
        groups = chunks(list(map(Completion, self._outcomes, grpo, credits)), self._group_size)
        scale = self.scale_rewards if self.multi_objective_aggregation == "sum_then_normalize" else "group"
        if self.keep_outcome:
            return with_outcome_kept(groups, self.lam, scale)
        return with_credit_added(groups, self.credit_weight, scale)

    def _by_rule(self, rollouts: Sequence[Rollout], grpo: Sequence[float]) -> list[Floats]:
        assert self.turn_advantages
        batch = Corpus.from_rollouts(gather_object(rollouts))
        gains = [np.asarray(gain, dtype=float) for gain in self.turn_advantages(batch, np.array(grpo))]
        if [gain.shape for gain in gains] != [(len(rollout.turns),) for rollout in batch.rollouts]:
            raise InputError("advantages= must return, for each of batch.rollouts, a number for each turn.")
        for rollout, gain in zip(batch.rollouts, gains, strict=True):
            if not np.isfinite(gain).all():
                raise InputError(
                    f"advantages= gave {gain.tolist()!s:.80} for {rollout.key}, which would ruin the "
                    "policy's weights. Look in it for a division by a tied group's spread."
                )
        return gains
