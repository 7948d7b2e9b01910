"""One description of a task's rollouts side by side, which the explorer and the figure both draw."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rewardlab.data import Call, Floats, Rollout, Scores, Turn, discounted_returns, label_of, pass_rule
from rewardlab.data.alignment import align, signature_of
from rewardlab.data.multiwoz.slots import describe_goal, flat_text
from rewardlab.data.tasks import first_request
from rewardlab.display import number
from rewardlab.errors import unknown
from rewardlab.evaluation.blamed import Blamed
from rewardlab.evaluation.blaming import Blame
from rewardlab.evaluation.comparison import main_metrics
from rewardlab.evaluation.judging import named_apart
from rewardlab.plots.colours import Scale

if TYPE_CHECKING:
    from rewardlab.agents.steps.writes import Difference

_MAX_ROLLOUTS = 40
_GOAL = 300  # characters in a figure
PREVIEW = 240  # characters of a long result that show while it is folded


@dataclass(frozen=True)
class Column:
    rollout: Rollout
    rewards: Mapping[str, Floats]  # by scorer
    outcome: str = ""
    blamed: Blamed | None = None
    change: str = ""  # "edited", or a probe's name
    name: str = ""  # where "attempt 0" would say nothing
    topic: str = ""  # its own goal, or else the user's first request

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.name or title_of(self.rollout), self.change)))


def title_of(rollout: Rollout) -> str:
    source = rollout.source
    name = rollout.rollout_id
    if source in name and not name.isdigit():
        return name
    return f"{source}, attempt {name}" if source else f"attempt {name}"


@dataclass(frozen=True)
class View:
    columns: Sequence[Column]

    @cached_property
    def rows(self) -> list[list[int | None]]:
        """Each column's turn. All are lined up with the first, so an extra step does not shift the rest."""
        places: dict[tuple[int, int], list[int | None]] = {}
        for x, column in enumerate(self.columns):
            anchor = -1
            extra = 0
            for first, index in align(self.columns[0].rollout, column.rollout, self._anchor(column)):
                anchor, extra = (anchor, extra + 1) if first is None else (first, 0)
                if index is not None:
                    places.setdefault((anchor, extra), [None] * len(self.columns))[x] = index
        return [places[place] for place in sorted(places)]

    def turns_of(self, row: Sequence[int | None]) -> list[Turn | None]:
        pairs = zip(self.columns, row, strict=True)
        return [None if index is None else column.rollout.turns[index] for column, index in pairs]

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

    def row_of(self, difference: "Difference") -> int:
        """Where the last column's wrong write stands, or where its missing one belongs."""
        if difference.step:
            return self._rows_of(-1)[difference.step.turn]
        theirs = self._turn_with(difference.reference.call) if difference.reference else None
        return self._rows_of(-1)[-1] if theirs is None or len(self.columns) == 1 else self._rows_of(0)[theirs]

    def _rows_of(self, column: int) -> list[int]:
        """The row of each of its turns."""
        return [y for y, row in enumerate(self.rows) if row[column] is not None]

    @cached_property
    def _focus(self) -> int | None:
        """The last column's turn at the step in question, or before it."""
        blamed = self.columns[-1].blamed
        if blamed and blamed.difference:
            return max(bisect_right(self._rows_of(-1), self.row_of(blamed.difference)) - 1, 0)
        return blamed.index if blamed else None

    def _patch(self, column: Column) -> str:
        """With the expected one, unless another column shows a patch to compare with."""
        patches = {"Its patch": column.rollout.patch}
        if len(self.columns) == 1 or self.columns[0].rollout.patch is None:
            patches["The expected patch"] = column.rollout.expected_patch
        known = {title: text for title, text in patches.items() if text is not None}
        return "\n\n".join(f"{title}:\n{text.strip() or '(empty)'}" for title, text in known.items())

    def table(self, gamma: float = 0.0) -> pd.DataFrame:
        """A row for each turn, for the figure. Its last column holds the rewards or returns."""
        return pd.concat((self._table(x, gamma) for x in range(len(self.columns))), ignore_index=True)

    def _table(self, x: int, gamma: float) -> pd.DataFrame:
        column, topic = self.columns[x], self.columns[0].topic
        turns = column.rollout.turns
        rewards = next(iter(column.rewards.values()))
        lines = [[turn.text, *map(_call_text, turn.calls)] for turn in turns]
        if (focus := self._focus if column is self.columns[-1] else None) is not None:
            lines[focus] += _marks(column)
        table = {
            "task": column.rollout.dialogue_id,
            "goal": topic if len(topic) <= _GOAL else f"{topic[:_GOAL]}…",
            "rollout_id": column.title,
            "outcome": column.outcome,
            "total": rewards.sum(),
            "reason": column.blamed.reason if column.blamed else "",
            "closing": column.rollout.closing_text,
            "patch": [self._patch(column)] + [""] * (len(turns) - 1),
            "row": self._rows_of(x),
            "turn": column.rollout.turn_numbers,
            "user": list(column.rollout.user_texts()),
            "response": ["\n".join(filter(None, of_turn)).strip() for of_turn in lines],
            "blamed": np.arange(len(turns)) == (column.blamed and column.blamed.index),
            "focus": np.arange(len(turns)) == focus,
            f"return, γ = {gamma:g}" if gamma else "reward": discounted_returns(rewards, gamma),
        }
        return pd.DataFrame(table)


def _marks(column: Column) -> Iterator[str]:
    """In words, what the screen marks in a wrong write."""
    if difference := column.blamed and column.blamed.difference:
        for leaf in difference.leaves[:3]:
            yield f"▶ {leaf.name} is {leaf.got!r:.80}, and should be {leaf.expected!r:.80}"
        if difference.reference and not difference.step:
            yield f"▶ Missing write: {difference.reference.call}"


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
        self.blame = Blame(self.scores, behaviours)
        self.passed = self.blame.outcomes.passed
        self.has_rewards = any(rewards.any() for scores in scorers for rewards in scores.rewards)
        self.scales = cache(self._fit_scales)
        self._metrics = main_metrics(self.scores)[:3]
        self.is_rated = self.blame.outcomes.is_rated
        rule = None if self.is_rated else pass_rule(self.scores.corpus, self.scores.label)
        self._passing = rule and rule.metric

    def request(self, rollout: Rollout) -> str:
        """What the user first asks, without a template that many requests are set in."""
        text = "\n".join(first_request(rollout))
        return self._without_shared(text) or text

    def own_goal(self, rollout: Rollout) -> str:
        """Its goal, without a system prompt that many tasks share."""
        goal = rollout.goal
        return self._without_shared(goal) if isinstance(goal, str) else describe_goal(goal)

    def _without_shared(self, text: str) -> str:
        return "\n".join(line for line in text.splitlines() if line not in self._shared_lines)

    @cached_property
    def _shared_lines(self) -> set[str]:
        firsts = [dialogue.rollouts[0] for dialogue in self.scores.whole.corpus]
        texts = ("\n".join([*first_request(first), flat_text(first.goal)]) for first in firsts)
        counts = Counter(line for text in texts for line in set(text.splitlines()))
        return {line for line, count in counts.items() if count > max(len(firsts) / 3, 1)}

    def label(self, rollout: Rollout) -> float:
        return label_of(rollout, self.scores.label)

    def outcome(self, rollout: Rollout) -> str:
        metrics = {name: rollout.metrics[name] for name in self._metrics if name in rollout.metrics}
        is_said = {name: name == self._passing and value in (0, 1) for name, value in metrics.items()}
        words = [f"{name} {value:.3g}" for name, value in metrics.items() if not is_said[name]]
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
        rewards = {name: own[rollout.key] for name, own in self.scorers.items() if rollout.key in own}
        has_own_id = self.is_rated or self.scores.corpus.given.join_tasks
        name = ", ".join(filter(None, (rollout.dialogue_id, rollout.source))) if has_own_id else ""
        blamed = self.blame.of(rollout) if with_blame else None
        topic = self.own_goal(rollout).strip() or self.request(rollout)
        return Column(rollout, rewards, self.outcome(rollout), blamed, name=name, topic=topic)

    def partner(self, rollout: Rollout) -> Rollout | None:
        """The attempt that blame compared a run with, or else one with another outcome."""
        blamed = self.blame.of(rollout)
        if blamed and blamed.reference and blamed.reference in self.scores:
            return self.blame.outcomes.by_key[blamed.reference]
        other = next((one for one in self.pair(rollout.dialogue_id, rollout) if one.key != rollout.key), None)
        return None if other is None or self.label(other) == self.label(rollout) else other

    def pair(self, dialogue_id: str, including: Rollout | None = None) -> list[Rollout]:
        """The best rollout beside the worst: a pass and a fail, if there are both. Rewards play no part."""
        corpus = self.scores.corpus
        every = corpus.by_task[corpus.tasks[corpus[dialogue_id].id]]
        judged = [r for r in every if not r.is_reference and not np.isnan(self.label(r))]
        if len(judged) < 2:
            rest = [r for r in every if r is not including]
            return [including, *rest[:1]] if including else rest[:2]
        chosen = including or min(reversed(judged), key=self.label)
        sign = 1 if self.label(chosen) < max(map(self.label, judged)) or not including else -1
        others = (r for r in judged if r is not chosen)
        other = min(others, key=lambda r: (-sign * self.label(r), abs(len(r.turns) - len(chosen.turns))))
        return [other, chosen][::sign]

    def _fit_scales(self, gamma: float = 0.0) -> dict[str, Scale]:
        scales = {}
        for name, scores in self.scorers.items():
            sample = scores.rewards[:: len(scores.rewards) // 1000 + 1]
            scales[name] = Scale.of(np.concatenate([[], *(discounted_returns(r, gamma) for r in sample)]))
        return scales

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
