"""One description of a task's rollouts side by side, which the explorer and the figure both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from rewardlab.data.alignment import align, signature_of
from rewardlab.data.labels import is_rated, label_of, pass_metric, passes
from rewardlab.data.multiwoz.slots import describe_goal, goal_domains
from rewardlab.data.returns import Floats, discounted_returns
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores
from rewardlab.data.turns import Call, Turn
from rewardlab.display import number
from rewardlab.errors import unknown
from rewardlab.evaluation.blamed import Blamed
from rewardlab.evaluation.comparison import main_metrics
from rewardlab.evaluation.judging import named_apart
from rewardlab.evaluation.low_reward import LowReward
from rewardlab.parts import part
from rewardlab.plots.colours import Scale

_MAX_ROLLOUTS = 40
_GOAL = 300  # characters in a figure
PREVIEW = 240  # characters of a long result that show while it is folded


@dataclass(frozen=True)
class Cell:
    """A turn as it is shown: with the user's words before it, and its calls beside their own results."""

    index: int
    number: int
    turn: Turn
    values: dict[str, float]  # by scorer; the first colours the turn
    is_blamed: bool

    @property
    def value(self) -> float:
        return next(iter(self.values.values()))


@dataclass(frozen=True)
class Column:
    rollout: Rollout
    rewards: Mapping[str, Floats]  # by scorer
    outcome: str = ""
    blamed: Blamed | None = None
    change: str = ""  # "edited", or a probe's name
    name: str = ""  # where "attempt 0" would say nothing

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.name or title_of(self.rollout), self.change)))

    def cells(self, gamma: float) -> list[Cell]:
        returns = {name: discounted_returns(rewards, gamma) for name, rewards in self.rewards.items()}
        numbered = enumerate(zip(self.rollout.turn_numbers, self.rollout.turns, strict=True))
        blamed = self.blamed.index if self.blamed else None
        return [
            Cell(
                index,
                number,
                turn,
                {name: values[index] for name, values in returns.items()},
                index == blamed,
            )
            for index, (number, turn) in numbered
        ]


def title_of(rollout: Rollout) -> str:
    source = rollout.source
    name = rollout.rollout_id
    if source in name and not name.isdigit():
        return name
    return f"{source}, attempt {name}" if source else f"attempt {name}"


@dataclass(frozen=True)
class View:
    columns: Sequence[Column]
    gamma: float = 0.0
    scales: Mapping[str, Scale] = field(default_factory=dict)

    @property
    def goal(self) -> str:
        return describe_goal(self.columns[0].rollout.goal)

    @property
    def quantity(self) -> str:
        return f"return, γ = {self.gamma:g}" if self.gamma else "reward"

    @cached_property
    def rows(self) -> list[list[Cell | None]]:
        """Each rollout is lined up with the first, so an extra step does not shift the rest."""
        places: dict[tuple[int, int], list[Cell | None]] = {}
        for x, column in enumerate(self.columns):
            cells = column.cells(self.gamma)
            anchor = -1
            extra = 0
            for first, index in align(self.columns[0].rollout, column.rollout, self._anchor(column)):
                anchor, extra = (anchor, extra + 1) if first is None else (first, 0)
                if index is not None:
                    places.setdefault((anchor, extra), [None] * len(self.columns))[x] = cells[index]
        return [places[place] for place in sorted(places)]

    def _anchor(self, column: Column) -> tuple[int, int] | None:
        """The first column's call of the same tool must stand beside this column's wrong write."""
        difference = column.blamed.difference if column.blamed else None
        if column is self.columns[0] or not (difference and difference.step and difference.reference):
            return None
        turn = self._turn_with(difference.reference.call)
        return None if turn is None else (turn, difference.step.turn)

    def _turn_with(self, wanted: Call) -> int | None:
        """Of the first column: the turn that makes this call, or else its last good call of that tool."""
        made = [
            (signature_of(call) == signature_of(wanted), index)
            for index, turn in enumerate(self.columns[0].rollout.turns)
            for call in turn.calls
            if call.name == wanted.name and not call.failed
        ]
        return max(made)[1] if made else None

    def row_of_difference(self) -> int:
        """Where the last column's wrong write stands, or where its missing one belongs."""
        blamed = self.columns[-1].blamed
        assert blamed is not None
        assert blamed.difference is not None
        step = blamed.difference.step
        reference = blamed.difference.reference
        if step:
            x = len(self.columns) - 1
            turn = step.turn
        elif reference and len(self.columns) > 1 and (theirs := self._turn_with(reference.call)) is not None:
            x = 0
            turn = theirs
        else:
            x = len(self.columns) - 1
            turn = len(self.columns[-1].rollout.turns) - 1
        return next(y for y, row in enumerate(self.rows) if (cell := row[x]) and cell.index == turn)

    def _marks(self) -> dict[int, list[str]]:
        """In words, what the screen marks in the last column, by the row at or before it that has a turn."""
        blamed = self.columns[-1].blamed
        if not (blamed and (difference := blamed.difference)):
            return {}
        marks = [
            f"▶ {leaf.name} is {leaf.got!r:.80}, and should be {leaf.expected!r:.80}"
            for leaf in difference.leaves[:3]
        ]
        if difference.step is None:
            marks.append(f"▶ Missing write: {difference.reference.call}")
        own = [y for y, row in enumerate(self.rows) if row[-1]]
        place = self.row_of_difference()
        return {max((y for y in own if y <= place), default=own[0]): marks}

    def table(self) -> pd.DataFrame:
        """A row for each turn, for the figure. Its last column holds the rewards or returns."""
        goal = self.goal if len(self.goal) <= _GOAL else f"{self.goal[:_GOAL]}…"
        rows = []
        for x, column in enumerate(self.columns):
            about = {
                "task": column.rollout.dialogue_id,
                "goal": goal,
                "rollout_id": column.title,
                "outcome": column.outcome,
                "total": next(iter(column.rewards.values())).sum(),
                "reason": column.blamed.reason if column.blamed else "",
                "closing": column.rollout.closing_text,
            }
            marks = self._marks() if column is self.columns[-1] else {}
            for y, cell in ((y, cell) for y, row in enumerate(self.rows) if (cell := row[x])):
                response = "\n".join(filter(None, [cell.turn.text, *map(_call_text, cell.turn.calls)]))
                response = "\n".join([response, *marks.get(y, ())]).strip()
                of_turn = {"row": y, "turn": cell.number, "user": cell.turn.user_text, "response": response}
                rows.append(about | of_turn | {"blamed": cell.is_blamed, self.quantity: cell.value})
        return pd.DataFrame(rows)


def _call_text(call: Call) -> str:
    line = str(call)
    result = call.result or ""
    rest = f"… ({len(result) - PREVIEW:,} more characters)" if len(result) > PREVIEW else ""
    arrow = "→ FAILED:" if call.failed else "→"
    return line if call.result is None else f"{line}\n{arrow} {result[:PREVIEW]}{rest}"


class Viewer:
    """Makes views of some scorers' rollouts, with one colour scale and one definition of blame for all."""

    def __init__(self, scorers: Sequence[Scores], behaviours: Any = None) -> None:
        self.scorers = named_apart(scorers)
        self.scores = scorers[0].masked
        self.passed = passes(self.scores.whole.corpus, self.scores.label)
        self._behaviours = behaviours
        self.has_rewards = any(rewards.any() for scores in scorers for rewards in scores.rewards)
        self._scales: dict[float, dict[str, Scale]] = {}
        self._metrics = main_metrics(self.scores)[:3]
        self.is_rated = is_rated(self.scores.whole.corpus, self.scores.label)
        self._passing = None if self.is_rated else pass_metric(self.scores.corpus, self.scores.label)

    @cached_property
    def blame(self) -> Any:
        return part("blame")(self.scores, self._behaviours)

    def blamed(self, rollout: Rollout) -> Blamed | None:
        """A figure of a dialogue needs nothing of the part for agents."""
        if self._low_turns is None:
            return cast("Blamed | None", self.blame.of(rollout))
        return self._low_turns.blamed(rollout)

    @cached_property
    def _low_turns(self) -> LowReward | None:
        is_dialogue = all(
            goal_domains(rollout.goal)
            and not (rollout.calls or rollout.expected or rollout.stop_reason or rollout.failed_checks)
            for rollout in self.scores.whole.corpus.rollouts
        )
        return (
            LowReward(self.scores.whole)
            if is_dialogue and self._behaviours is None and self.has_rewards
            else None
        )

    @property
    def scales(self) -> Mapping[str, Scale]:
        return self.view([]).scales

    def label(self, rollout: Rollout) -> float:
        return label_of(rollout, self.scores.label)

    def outcome(self, rollout: Rollout) -> str:
        metrics = {name: rollout.metrics[name] for name in self._metrics if name in rollout.metrics}
        words = [
            f"{name} {value:.3g}"
            for name, value in metrics.items()
            if name != self._passing or value not in (0, 1)
        ]
        if self._passing in rollout.metrics:
            words.insert(0, "passed" if self.passed.get(rollout.key) else "failed")
        return ", ".join(words) or "no outcome"

    def total(self, column: Column) -> str:
        """Its total reward and its probability of passing, in words."""
        words = [f"total {number(next(iter(column.rewards.values())).sum())}"] if self.has_rewards else []
        if not (column.change or self.is_rated) and column.rollout.key in self.scores.pass_probability:
            words.append(f"pass probability {self.scores.pass_probability[column.rollout.key]:.2f}")
        return ", ".join(words)

    def column(self, rollout: Rollout, *, with_blame: bool = True) -> Column:
        rewards = {
            name: scores[rollout.key] for name, scores in self.scorers.items() if rollout.key in scores
        }
        has_own_id = self.is_rated or self.scores.corpus.stated("join_tasks")
        name = ", ".join(filter(None, (rollout.dialogue_id, rollout.source))) if has_own_id else ""
        blamed = self.blamed(rollout) if with_blame else None
        return Column(rollout, rewards, self.outcome(rollout), blamed, name=name)

    def partner(self, rollout: Rollout) -> Rollout | None:
        """The attempt that blame compared a run with, or else one with another outcome."""
        blamed = self.blamed(rollout)
        if blamed and blamed.reference and blamed.reference in self.scores:
            return next(
                r for r in self.scores.corpus[blamed.reference[0]].rollouts if r.key == blamed.reference
            )
        other = next(
            (attempt for attempt in self.pair(rollout.dialogue_id, rollout) if attempt.key != rollout.key),
            None,
        )
        return None if other is None or self.label(other) == self.label(rollout) else other

    def pair(self, dialogue_id: str, including: Rollout | None = None) -> list[Rollout]:
        """The best rollout beside the worst: a pass and a fail, if there are both. Rewards play no part."""
        corpus = self.scores.corpus
        every = corpus.by_task[corpus.tasks[corpus[dialogue_id].id]]
        judged = [r for r in every if not r.is_reference and not np.isnan(self.label(r))]
        if len(judged) < 2:
            return (
                [including, *[r for r in every if r is not including][:1]] if including else list(every[:2])
            )
        chosen = including or min(reversed(judged), key=self.label)
        sign = 1 if self.label(chosen) < max(map(self.label, judged)) or not including else -1
        others = (r for r in judged if r is not chosen)
        other = min(others, key=lambda r: (-sign * self.label(r), abs(len(r.turns) - len(chosen.turns))))
        return [other, chosen][::sign]

    def view(self, columns: Sequence[Column], gamma: float = 0.0) -> View:
        if gamma not in self._scales:
            samples = {
                name: scores.rewards[:: len(scores.rewards) // 1000 + 1]
                for name, scores in self.scorers.items()
            }
            self._scales[gamma] = {
                name: Scale.of(np.concatenate([[], *(discounted_returns(r, gamma) for r in sample)]))
                for name, sample in samples.items()
            }
        return View(columns, gamma, self._scales[gamma])

    def widest_gap(self) -> dict[str, float]:
        """For each task, how far apart its rollouts' labels lie."""
        labels = {
            task: [x for r in attempts if not r.is_reference and not np.isnan(x := self.label(r))]
            for task, attempts in self.scores.corpus.by_task.items()
        }
        return {name: max(of_task, default=0) - min(of_task, default=0) for name, of_task in labels.items()}


def dialogue(scores: Scores, dialogue_id: str, rollouts: Sequence[str] | None = None) -> pd.DataFrame:
    """The turns of some rollouts: by default the best and the worst."""
    viewer = Viewer([scores])
    dialogue_id = str(dialogue_id)
    known = {rollout.rollout_id: rollout for rollout in viewer.scores.corpus[dialogue_id].rollouts}
    for name in set(rollouts or ()) - set(known):
        raise unknown("rollout", name, known)
    chosen = [known[name] for name in rollouts] if rollouts else viewer.pair(dialogue_id)
    if not rollouts and len(chosen) == 2:
        chosen[0] = viewer.partner(chosen[1]) or chosen[0]
    return View(list(map(viewer.column, chosen))).table()


def extremes(scores: Scores, each: int) -> pd.DataFrame:
    """The turns of the conversations that are rated highest, and of those rated lowest."""
    viewer = Viewer([scores])
    rated = [rollout for rollout in viewer.scores.corpus.rollouts if not np.isnan(viewer.label(rollout))]
    longest = np.percentile([len(rollout.turns) for rollout in rated], 75)  # so that they fit a figure
    ranked = sorted((r for r in rated if len(r.turns) <= longest), key=viewer.label, reverse=True)
    chosen = [*ranked[:each], *ranked[each:][-each:]]
    return pd.concat([View([viewer.column(rollout)]).table() for rollout in chosen], ignore_index=True)


def all_rollouts(scores: Scores, dialogue_id: str) -> pd.DataFrame:
    """The turns of a task's rollouts, the highest total first. Of very many, an even sample."""
    ranked = sorted(scores.corpus[str(dialogue_id)].rollouts, key=lambda r: -scores[r.key].sum())
    places = np.unique(np.linspace(0, len(ranked) - 1, _MAX_ROLLOUTS).round().astype(int))
    return dialogue(scores, dialogue_id, [ranked[i].rollout_id for i in places]).sort_index()
