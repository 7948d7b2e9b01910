"""Findings: the behaviours that go with failure across a corpus. They are associations, not causes."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from rewardlab.analysis.behaviours import FAULT, behaviours_of
from rewardlab.analysis.rankings import Flags, Ints
from rewardlab.core.corpus import Rollout
from rewardlab.core.labels import label_of, main_metric, pass_metric
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError
from rewardlab.reward.trace.fitting import request_features
from rewardlab.reward.trace.regression import as_matrix

CAUTION = (
    "These are associations, not proven causes: an agent that does one of these may also do "
    "something else that "
    "fails. Read the examples."
)
MIN_TASKS_WITH = 5
FALSE_DISCOVERIES = 0.01
_MAX_FINDINGS, _MAX_BEHAVIOURS, _MAX_WORDS, _EXAMPLES = 15, 600, 1500, 5
_EXPLAINED = 0.8  # of a behaviour's variance; if the request explains more, the two cannot be told apart
_COLUMNS = ["finding", "tasks", "effect", "low", "high", "rollouts", "cost", "sources", "examples"]


class _Effects(NamedTuple):
    """For each behaviour. `z` is 0 where there is too little to go by."""

    effect: Floats
    error: Floats
    z: Floats


class Associations:
    """Rollouts × behaviours, and each behaviour's difference in outcome beyond what the task explains."""

    def __init__(self, scores: Scores) -> None:
        label = (
            {main_metric(scores.label): scores.label[main_metric(scores.label)]}
            if pass_metric(scores.corpus, scores.label) in scores.label
            else scores.label
        )
        self.corpus = scores.corpus.filter(lambda r: not r.is_reference and not np.isnan(label_of(r, label)))
        if not len(self.corpus):
            raise InputError(
                "Findings need outcomes, and no rollout has a label. Pass outcomes= to load_corpus."
            )
        self.scores, self.rollouts = scores, self.corpus.rollouts
        self.outcome = np.array([label_of(rollout, label) for rollout in self.rollouts])
        self.shown = behaviours_of(self.corpus)
        counts = Counter(name for own in self.shown for name in own)
        usable = [name for name, count in counts.items() if MIN_TASKS_WITH <= count < len(self.rollouts)]
        self.names = sorted(usable, key=lambda name: (name.endswith("never called"), -counts[name], name))[
            :_MAX_BEHAVIOURS
        ]
        columns = {name: i for i, name in enumerate(self.names)}
        self.has = as_matrix((dict.fromkeys(own, 1) for own in self.shown), columns).astype(bool).toarray()
        self.dialogue = pd.factorize(pd.Series([r.dialogue_id for r in self.rollouts]))[0]
        self.task = pd.factorize(pd.Series([self.corpus.tasks[r.dialogue_id] for r in self.rollouts]))[0]

    @cached_property
    def chosen(self) -> list[int]:
        """The clearest first.

        One that holds only in rollouts that an earlier one explains is merged into that.
        """
        from scipy.stats import false_discovery_control

        every = np.ones(len(self.rollouts), dtype=bool)
        if not self.names:
            return []
        z = self.effects(every, np.arange(len(self.names))).z
        left, chosen = (
            np.flatnonzero(false_discovery_control(special.ndtr(z)) < FALSE_DISCOVERIES),
            list[int](),
        )
        z, is_fault = z[left], np.array([bool(FAULT.search(name)) for name in self.names])
        while len(left) and len(chosen) < _MAX_FINDINGS:
            # A fault in itself says more than what follows from it, unless its evidence is far weaker.
            chosen.append(best := int(left[np.argmin((z * np.where(is_fault[left], 2.5, 1)).round(4))]))
            every &= ~self.has[:, best]
            z = self.effects(every, left).z if every.any() else np.zeros(len(left))
            left, z = left[z < -3], z[z < -3]
        return chosen

    def effects(self, rows: Flags, columns: Ints) -> _Effects:
        """Least squares of the outcome on each behaviour, both less what the task explains."""
        raw = np.column_stack([self.outcome[rows], self.has[np.ix_(rows, columns)]]).astype(np.float32)
        rest = raw - (
            self._task_means(raw, rows) if self.corpus.has_repeats else self._from_request(raw, rows)
        )
        y, x = rest[:, :1], rest[:, 1:]
        by_task = _summing(self.task[rows])
        spread = (x * x).sum(0) + 1e-9
        effect = (x * y).sum(0) / spread
        error = np.sqrt(((by_task @ (x * (y - effect * x))) ** 2).sum(0)) / spread
        # With few tasks that error can be near 0 by luck, so the test also takes the one that no effect would
        # give.
        sizes = np.bincount(self.dialogue[rows])[self.dialogue[rows], None]
        if self.corpus.has_repeats:
            null = (
                np.sqrt((x * x * self._task_means(y * y, rows) * sizes / np.maximum(sizes - 1, 1)).sum(0))
                / spread
            )
            enough = ((by_task @ (np.abs(x) > 1e-6)) > 0).sum(0) >= MIN_TASKS_WITH
        else:
            null = y.std() / np.sqrt(spread)
            enough = (raw[:, 1:].sum(0) >= MIN_TASKS_WITH) & (x.var(0) > (1 - _EXPLAINED) * raw[:, 1:].var(0))
        z = np.where(enough, effect / np.maximum(np.maximum(error, null), 1e-9), 0)
        effect, error = (np.where(enough, one, np.nan).astype(float) for one in (effect, error))
        return _Effects(effect, error, z.astype(float))

    def _task_means(self, values: Any, rows: Flags) -> Any:
        groups = pd.factorize(self.dialogue[rows])[0]
        return ((_summing(groups) @ values) / np.bincount(groups)[:, None]).astype(np.float32)[groups]

    def _from_request(self, values: Any, rows: Flags) -> Any:
        """Ridge regression on the request's words, each task predicted from the other folds."""
        asked, fold, predicted = self._requests[rows], self.task[rows] % 5, np.zeros_like(values)
        for part in np.unique(fold):
            seen, mean = asked[fold != part], values.mean(0)
            gram = (seen.T @ seen).toarray() + np.diag([1e-3] + [3.0] * (asked.shape[1] - 1))
            predicted[fold == part] = mean + asked[fold == part] @ np.linalg.solve(
                gram, seen.T @ (values[fold != part] - mean)
            )
        return predicted

    @cached_property
    def _requests(self) -> sparse.csr_array:
        asked = [{"", *request_features(rollout)} for rollout in self.rollouts]
        counts = Counter(word for own in asked for word in own)
        common = sorted(
            (w for w in counts if counts[w] >= MIN_TASKS_WITH or not w), key=lambda w: (-counts[w], w)
        )[:_MAX_WORDS]
        return as_matrix(map(Counter, asked), {word: i for i, word in enumerate(common)})

    def examples(self, column: int, rows: Flags | None = None) -> list[Rollout]:
        """The rollouts that show a behaviour, first those that did worst beside their task's others."""
        gap = self.outcome - pd.Series(self.outcome).groupby(self.dialogue).transform("max").to_numpy()
        found = np.flatnonzero(self.has[:, column] & (True if rows is None else rows))
        others = self.has[np.ix_(found, np.array(self.chosen, dtype=int))].sum(1)
        return [self.rollouts[i] for i in found[np.lexsort((others, self.outcome[found], gap[found]))]]

    def rows(self, columns: Sequence[int], rows: Flags) -> list[dict[str, Any]]:
        found, table = self.effects(rows, np.array(columns, dtype=int)), []
        sources = pd.Series([rollout.source for rollout in self.rollouts])[rows]
        for column, effect, error in zip(columns, found.effect, found.error, strict=True):
            own = self.has[:, column] & rows
            rates = (
                pd.Series(own[rows], sources.index)
                .groupby(sources)
                .mean()
                .sort_values(ascending=False, kind="stable")
            )
            first: dict[str, tuple[str, str]] = {}
            for rollout in self.examples(column, rows)[: 20 * _EXAMPLES]:
                first.setdefault(rollout.dialogue_id, rollout.key)
            table.append(
                {
                    "finding": self.names[column],
                    "tasks": len(set(self.task[own])),
                    "effect": effect,
                    "low": effect - 1.96 * error,
                    "high": effect + 1.96 * error,
                    "rollouts": int(own.sum()),
                    "cost": -effect * own.sum(),
                    "sources": ", ".join(
                        f"{name} {rate:.0%}" for name, rate in rates[:3].items() if name and rate
                    ),
                    "examples": list(first.values())[:_EXAMPLES],
                }
            )
        return table

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = self.rows(self.chosen, np.ones(len(self.rollouts), dtype=bool))
        return pd.DataFrame(rows, columns=_COLUMNS).sort_values("cost", ascending=False, ignore_index=True)

    def by(self, name: str) -> pd.DataFrame:
        values = np.array(self.corpus.values_of(name))
        groups = {
            value: values == value
            for value in sorted(set(values), key=lambda v: (not v.isdigit(), len(v) * v.isdigit(), v))
        }
        columns = [self.names.index(finding) for finding in self.table["finding"]]
        columns += [c for c in self._changed_faults(list(groups.values())) if c not in columns]
        rows = []
        for value, own in groups.items():
            for place, (column, row) in enumerate(zip(columns, self.rows(columns, own), strict=True)):
                rates = dict(
                    zip(
                        ("rate", "rate_low", "rate_high"),
                        _rate(self.has[own, column], self.task[own]),
                        strict=True,
                    )
                )
                rows.append((place, row | rates | {name: str(value)}))
        ordered = [row for _, row in sorted(rows, key=lambda pair: pair[0])]
        return pd.DataFrame(
            ordered, columns=["finding", name, "rate", "rate_low", "rate_high", *_COLUMNS[1:]]
        )

    def _changed_faults(self, groups: Sequence[Flags]) -> list[int]:
        """Faults whose rates differ clearly between groups, even if they do not yet go with failure."""
        changed: list[int] = []
        for column in (c for c, name in enumerate(self.names) if FAULT.search(name)):
            _, lows, highs = zip(
                *(_rate(self.has[own, column], self.task[own], 3.3) for own in groups), strict=True
            )
            known = self.has[:, [*self.chosen, *changed]][self.has[:, column]]
            if max(lows) > min(highs) and known.mean(0).max(initial=0) < 0.8:
                changed.append(column)
        return changed


def _summing(groups: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups), dtype=np.float32), (groups, np.arange(len(groups)))))


def _rate(has: Flags, task: Ints, z: float = 1.96) -> tuple[float, float, float]:
    """With Wilson's interval, for as many independent rollouts as the tasks are worth."""
    rate, variance = has.mean(), (np.bincount(task, has - has.mean()) ** 2).sum() / len(has) ** 2
    size = min(rate * (1 - rate) / variance, len(has)) if variance > 1e-12 else len(set(task))
    middle, reach = rate + z * z / (2 * size), z * np.sqrt(rate * (1 - rate) / size + (z / (2 * size)) ** 2)
    return (
        rate,
        max((middle - reach) / (1 + z * z / size), 0) * (rate > 0),
        min((middle + reach) / (1 + z * z / size), 1),
    )


def findings(scores: Scores, *, by: str | None = None) -> pd.DataFrame:
    """The behaviours that go with failure, the most harmful first. They are associations, not proven causes.

    `effect` is the difference in outcome within the same task, with a 95% interval from `low` to `high`.
    Where tasks have one attempt, it is the difference beyond what the request predicts. `cost` is the
    effect times the `rollouts` that show it: for pass or fail, the passes lost. `examples` are keys that
    `rl.explore(scores, dialogue_id=...)` opens. No model is involved, so every task counts.

    With `by`, a tag or "source", each finding has a row for each value, with the `rate` at which it occurs.

    >>> import rewardlab as rl
    >>> table = rl.findings(rl.score(lambda rollout: 0, rl.demo_corpus(dialogues=40)))
    >>> bool((table["high"] < 0).all()), len(table) > 0
    (True, True)
    """
    found = Associations(scores)
    table = found.table if by is None else found.by(by)
    table.attrs["note"] = CAUTION
    return table
