"""A trained reward model of any kind: scoring, saving and loading."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from rewardlab.data import Corpus, Floats, Key, Provenance, Rollout, Scores, grouped, label_of
from rewardlab.data.grades import Grader, ungraded
from rewardlab.data.labels import describe_label, with_metric
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.data.scores import LIKELY_FAILED, LoweredBy, label_for
from rewardlab.data.tasks import possible_hashes
from rewardlab.errors import InputError, listing
from rewardlab.evaluation.calibration import Logistic
from rewardlab.files.reading import PathLike, digest
from rewardlab.progress import progress_bar
from rewardlab.reward.kinds import Features, Member, Opening, Rewarded
from rewardlab.reward.options import family_of
from rewardlab.runs import processes

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_TURNS = 8192  # scored together, padding included; duplicates within a block are encoded once
_FIELDS: dict[str, Callable[[Rollout], object]] = {
    "belief states": lambda rollout: any(turn.state != "" for turn in rollout.turns),
    "dialogue acts": lambda rollout: any(turn.act for turn in rollout.turns),
    "structured goals": lambda rollout: goal_domains(rollout.goal),
}

Role = str | int | None  # of a task: "train" or "valid", the fold that held it out, or None if it is new


@dataclass(frozen=True)
class TrainingRecord:
    """What a model met in training. Tasks and tools stand in it as hashes."""

    tasks: Mapping[str, str | int]
    source_means: Mapping[str, float]
    fold_source_means: Sequence[Mapping[str, float]] = ()
    damage: Sequence[str] = ()
    fields: Sequence[str] = ()  # those of `_FIELDS` that most rollouts had
    tools: Sequence[str] | None = None
    history: Sequence[Mapping[str, Any]] = ()
    notes: Sequence[str] = ()
    calibrations: Sequence[Logistic] = ()  # from each member's score to its probability of passing
    beats_chance: bool = False  # at telling passes from failures, on tasks that it was not fitted on
    pass_at: float | None = None
    verdict: Mapping[str, Any] | None = None  # on the tasks that training held out, if it had any
    graders: Sequence[Grader] = ()  # whose grades it never reads

    def role(self, rollouts: Sequence[Rollout]) -> Role:
        """Of the task that these rollouts attempt."""
        keys = (key for rollout in rollouts for key in possible_hashes(rollout))
        return next((self.tasks[key] for key in keys if key in self.tasks), None)


def fields_in(rollouts: Sequence[Rollout]) -> list[str]:
    return [name for name, has in _FIELDS.items() if 2 * sum(bool(has(r)) for r in rollouts) > len(rollouts)]


_Scored = tuple[list[Rewarded], Counter[str]]  # with the count of turns that had each part cut
_Block = list[tuple[Rollout, Role]]


@dataclass(frozen=True, repr=False, eq=False)
class RewardModel:
    """Gives each turn a reward from that turn, its result, and the turns before it. `train` makes one.

    A model trained with `folds` has a member for each. A task that it was trained on is scored by the one
    member that never saw it, and any other by their mean.

    Attributes:
        kind: What a linear model reads, "ledger", "chat" or "trace"; or "neural".
        weights: A row for each feature of a linear model.
        history: A row for each validation.
        standing: Whether the verdict trusted it on the tasks that training held out.

    Example:
        >>> corpus = rl.demo_corpus(dialogues=12)
        >>> rl.train(corpus, quiet=True).save(folder := getfixture("tmp_path"))
        >>> model = rl.RewardModel.load(folder)
        >>> len(model.score(corpus).rollouts), list(model.reasons(corpus.rollouts[0]))
        (72, ['turn', 'reason', 'amount'])
    """

    kind: str
    config: Any
    members: Sequence[Member]
    record: TrainingRecord
    metric: Callable[[Rollout], Any] | None = None  # the label, if a user's function computes it
    stored_id: str = ""

    @cached_property
    def id(self) -> str:
        """A fingerprint of the weights, which scores carry."""
        return self.stored_id or family_of(self.kind).fingerprint(self.members)

    @cached_property
    def _ensemble(self) -> Sequence[Member]:
        return family_of(self.kind).ensemble(self.members)

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.record.history)

    @property
    def weights(self) -> pd.DataFrame:
        """feature (in plain words), group, weight, and the training tasks that have it. Gains come first."""
        if self.kind == "neural":
            raise InputError("A network has no weight for each feature. Train the default, linear model.")
        from rewardlab.reward.linear.kind import weight_rows

        rows = weight_rows(cast(Any, self.members))
        table = pd.DataFrame(rows, columns=["feature", "group", "weight", "tasks"])
        return table.sort_values(["weight", "feature"], ascending=[False, True], ignore_index=True)

    @property
    def standing(self) -> str:
        """What the verdict said when the model was trained."""
        if not self.record.verdict:
            return "This model is not trusted: training judged it on no held-out tasks. Train it with folds."
        return f"This model is {_in_words(self.record.verdict)}"

    @property
    def _on_probability(self) -> Mapping[str, Any]:
        """Models of earlier formats stored the verdict on their rewards alone."""
        return (self.record.verdict or {}).get("probability", {})

    @property
    def probability_standing(self) -> str:
        """The same for its probability of passing."""
        if not (verdict := self._on_probability):
            return "This model's probability of passing is not trusted: training did not judge it."
        return f"This model's probability of passing is {_in_words(verdict)}"

    @property
    def reader(self) -> Any:
        """`model.reader.texts(rollout)` shows what the model reads of each turn."""
        return self.members[0].reader

    def score(self, corpus: Corpus, *, quiet: bool = False) -> Scores:
        """Give every turn of a corpus its reward, and every rollout its probability of passing.

        Under `torchrun` every process must call this, and those with the same corpus share the work.
        """
        self.check_input(corpus.rollouts)
        label = self.config.label
        if self.metric:
            corpus = with_metric(corpus, next(iter(label)), self.metric)
        if self.record.pass_at is not None and corpus.given.pass_at is None:
            corpus = corpus.with_given(pass_at=self.record.pass_at)
        roles = self.roles(corpus)
        results, cuts = self._shared([(one, roles[one.dialogue_id]) for one in corpus.rollouts], quiet)
        by_key = dict(zip((rollout.key for rollout in corpus.rollouts), results, strict=True))
        calibrated = by_key if self.record.calibrations else {}
        probabilities = {key: self._probability(calibrated[key], roles[key[0]]) for key in calibrated}
        cut_notes = (f"{count:,} turns had their {part} cut to fit" for part, count in cuts.items())
        training = Provenance(
            model_id=self.id,
            action=getattr(self.config, "action", "response"),
            parts={name: role for name, role in roles.items() if isinstance(role, str)},
            source_means=self.record.source_means,
            damage=self.record.damage,
            folds={name: role for name, role in roles.items() if isinstance(role, int)},
            fold_source_means=self.record.fold_source_means,
            difficulty={key[0]: one.difficulty for key, one in by_key.items() if one.difficulty is not None},
            beats_chance=self.record.beats_chance,
            trusted=bool(self.record.verdict and self.record.verdict["trusted"]),
            probability_trusted=bool(self._on_probability.get("trusted")),
            hidden=[grader.speaker for grader in self.record.graders],
        )
        return Scores(
            corpus,
            [rewarded.rewards for rewarded in results],
            label=label if set(label) <= set(corpus.metrics) else label_for(corpus, None),
            training=training,
            notes=(*self.record.notes, *cut_notes),
            evidence={key: one.evidence for key, one in by_key.items() if one.evidence is not None},
            pass_probability=probabilities,
            lowered_by=self._lowered_by(corpus, probabilities, roles),
        )

    def _lowered_by(self, corpus: Corpus, chances: dict[Key, float], roles: dict[str, Role]) -> LoweredBy:
        """Of the rollouts without an outcome that have probably failed."""
        lowered = {}
        for rollout in corpus.rollouts if self.kind != "neural" and self.record.beats_chance else ():
            is_ungraded = math.isnan(label_of(rollout, self.config.label))
            if is_ungraded and chances.get(rollout.key, 1) < LIKELY_FAILED:
                member: Any = self.members_for(roles[rollout.dialogue_id])[0]
                lowered[rollout.key] = member.lowered_by(ungraded(rollout, self.record.graders))
        return lowered

    def _probability(self, rewarded: Rewarded, role: Role) -> float:
        calibrations = self.record.calibrations
        chosen = [calibrations[role]] if isinstance(role, int) else calibrations
        return sum(float(calibration([rewarded.log_odds.sum()])) for calibration in chosen) / len(chosen)

    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """One reward for each turn of each rollout, computed by this process alone."""
        results, _ = _joined(self._scored(_blocks([(rollout, self._fold(rollout)) for rollout in rollouts])))
        return [rewarded.rewards for rewarded in results]

    def chances(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """After each turn, the probability of passing of the rollout so far, as training calibrated it."""
        self.check_input(rollouts)
        curves = self.record.calibrations or [Logistic([1.0], 0.0)]
        results, _ = _joined(self._scored(_blocks([(rollout, None) for rollout in rollouts])))
        so_far = (rewarded.log_odds.cumsum()[:, None] for rewarded in results)
        return [np.mean([curve(scores) for curve in curves], axis=0) for scores in so_far]

    def reasons(self, rollout: Rollout) -> pd.DataFrame:
        """turn, reason, amount: named parts of each turn's reward, which add up to it. Costs come first."""
        members = self.members_for(self._fold(rollout))
        seen = ungraded(rollout, self.record.graders)
        rows = [
            (number, reason, amount / len(members))
            for member in members
            for number, parts in zip_longest(rollout.turn_numbers, member.reasons(seen))
            for reason, amount in (parts or {"nothing that the model knows": 0.0}).items()
        ]
        table = pd.DataFrame(rows, columns=["turn", "reason", "amount"])
        sums = table.groupby(["turn", "reason"], as_index=False).sum()
        return sums.sort_values(["turn", "amount"], ignore_index=True)

    def word_rewards(self, rollout: Rollout) -> list[dict[str, dict[str, float]]]:
        """Of the chat kind: for each turn, what each word of its "reply" and of its "reaction" adds."""
        [member] = cast(Any, self.members_for(self._fold(rollout)))
        seen = ungraded(rollout, self.record.graders)
        return list(member.reader.word_rewards(seen, member.weights))

    def check_input(self, rollouts: Sequence[Rollout]) -> None:
        """Refuse rollouts that all lack something that the model reads: their rewards would mean nothing."""
        read = family_of(self.kind).fields_read(self.config) if rollouts else []
        needed = [name for name in self.record.fields if name in read]
        lacking = [name for name in needed if not any(map(_FIELDS[name], rollouts))]
        if lacking:
            raise InputError(
                f"This model reads {' and '.join(lacking)}, and these rollouts have none. Score rl.Rollout "
                "objects that hold them, give a trainer's data set the columns goal and state, "
                "or train a model on the same chat messages."
            )

    def differences(self, corpus: Corpus) -> list[str]:
        """The ways in which these logs are unlike those that the model was trained on."""
        calls = Counter(call.name for r in corpus.rollouts for turn in r.turns for call in turn.calls)
        if self.record.tools is None:
            return []
        if self.record.tools and not calls:
            return ["The model was trained on tool calls, and these logs have none."]
        new = [name for name, _ in calls.most_common() if digest(name) not in self.record.tools]
        share = sum(calls[name] for name in new) / max(calls.total(), 1)
        return [f"{share:.1%} of the calls use tools that training never saw: {listing(new)}."] if new else []

    def roles(self, corpus: Corpus) -> dict[str, Role]:
        """A task that is known under one of its ids is known under all."""
        by_id = {dialogue.id: self.record.role(dialogue.rollouts) for dialogue in corpus}
        known = {corpus.copies[name]: role for name, role in by_id.items() if role is not None}
        return by_id | {name: known.get(corpus.copies[name]) for name in by_id if by_id[name] is None}

    def _fold(self, rollout: Rollout) -> Role:
        return self.record.role([rollout]) if len(self.members) > 1 else None

    def members_for(self, role: Role) -> Sequence[Member]:
        return [self.members[role]] if isinstance(role, int) else self._ensemble

    def _shared(self, rollouts: _Block, quiet: bool) -> _Scored:
        blocks = _blocks(rollouts)
        count = processes.count()
        if count == 1 or not processes.all_agree((self.id, digest(list(map(repr, blocks))))):
            return _joined(self._scored(blocks, quiet))
        shares = processes.gathered(self._scored(blocks[processes.rank() :: count], quiet))
        return _joined([shares[i % count][i // count] for i in range(len(blocks))])

    def _scored(self, blocks: Sequence[_Block], quiet: bool = False) -> list[_Scored]:
        is_hidden = quiet or processes.rank() > 0
        return list(map(self._score_block, progress_bar(blocks, "Scoring", unit="batch", disable=is_hidden)))

    def _score_block(self, block: _Block) -> _Scored:
        answers: list[list[Rewarded]] = [[] for _ in block]
        cuts = Counter[str]()
        folds = grouped((role if isinstance(role, int) else None, i) for i, (_, role) in enumerate(block))
        for fold, rows in folds.items():
            seen = [ungraded(block[row][0], self.record.graders) for row in rows]
            for number, member in enumerate(self.members_for(fold)):
                results = member.rewarded(seen, Counter() if number else cuts)  # each turn counts once
                for row, rewarded in zip(rows, results, strict=True):
                    answers[row].append(rewarded)
        return [padded(_mean(own), rollout) for own, (rollout, _) in zip(answers, block, strict=True)], cuts

    def soft_reward(self, rollout: Rollout, probabilities: Tensor) -> Tensor:
        """The last turn's reward, with a (length, vocabulary) matrix in place of its action.

        Gradients reach `probabilities`, whose columns are the ids of `model.reader.tokenizer`.
        One-hot rows give the reward of those tokens.
        """
        return self.soft_rewards([rollout], [probabilities])[0]

    def soft_rewards(self, rollouts: Sequence[Rollout], matrices: Sequence[Tensor]) -> Tensor:
        """`soft_reward` for a batch."""
        from rewardlab.reward.neural.soft import mean_rewards, require_soft_input

        require_soft_input(self.config)
        return mean_rewards(self.members, list(map(self._fold, rollouts)), rollouts, matrices)

    def save(self, folder: PathLike) -> None:
        """Write a folder that opens alone and offline. `docs/formats.md` says what of your text it holds."""
        from rewardlab.reward.storage import save_model

        save_model(self, Path(folder))

    @classmethod
    def load(
        cls,
        folder: PathLike,
        *,
        precision: str = "fp32",
        features: Features | None = None,
        device: str | None = None,
    ) -> RewardModel:
        """Open a model's folder, or a run's. A model trained with `features` needs that function again.

        In fp32 a network's reward is the same in any batch and on any machine, to about six digits.
        "bf16" or "auto" score faster, to about two.
        """
        from rewardlab.reward.storage import load_model

        return load_model(Opening(Path(folder), features, precision, device))

    def __repr__(self) -> str:
        folds = f", {len(self.members)} folds" if len(self.members) > 1 else ""
        lines = [f"RewardModel: {self.kind}{folds}", str(self.members[0])]
        return "\n  ".join([*lines, f"label {describe_label(self.config.label)}", *self.record.notes])


def _blocks(rollouts: _Block) -> list[_Block]:
    blocks: list[_Block] = []
    longest = 0
    for rollout, role in rollouts:
        longest = max(longest, len(rollout.turns))
        if not blocks or longest * (len(blocks[-1]) + 1) > _BLOCK_TURNS:
            blocks.append([])
            longest = len(rollout.turns)
        blocks[-1].append((rollout, role))
    return blocks


def _joined(blocks: Sequence[_Scored]) -> _Scored:
    return [one for results, _ in blocks for one in results], sum((cuts for _, cuts in blocks), Counter())


def _mean(answers: Sequence[Rewarded]) -> Rewarded:
    if len(answers) == 1:
        return answers[0]
    evidence = [answer.evidence for answer in answers if answer.evidence is not None]
    difficulties = [answer.difficulty for answer in answers if answer.difficulty is not None]
    return Rewarded(
        np.mean([answer.rewards for answer in answers], axis=0),
        np.mean(evidence, axis=0) if evidence else None,
        float(np.mean(difficulties)) if difficulties else None,
    )


def padded(rewarded: Rewarded, rollout: Rollout) -> Rewarded:
    """The turns after a grade earn nothing."""
    if not (hidden := len(rollout.turns) - len(rewarded.rewards)):
        return rewarded
    evidence = None if rewarded.evidence is None else np.pad(rewarded.evidence, (0, hidden))
    return rewarded._replace(rewards=np.pad(rewarded.rewards, (0, hidden)), evidence=evidence)


def _in_words(verdict: Mapping[str, Any]) -> str:
    return f"{'trusted' if verdict['trusted'] else 'not trusted'}. {verdict['headline']}"
