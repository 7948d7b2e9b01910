"""Is the new version better, and why? Two versions are compared on the tasks that both attempted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from rewardlab.agents.diagnosis.associations import MOST_OF
from rewardlab.agents.diagnosis.attempts import attempts_of
from rewardlab.agents.diagnosis.by_harness import stop_of
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.diagnosis.statistics import Change, Counts, change_between, change_in_score
from rewardlab.data import Key, Rollout, Usage, Weights, main_metric
from rewardlab.data.outcomes import Data, corpus_of
from rewardlab.display import render, with_code
from rewardlab.errors import InputError, listing, unknown
from rewardlab.evaluation.blamed import UNEXPLAINED
from rewardlab.evaluation.blaming import Blame

FALSE_DISCOVERIES = 0.05  # among the causes and habits that are said to have moved
_DEARER = 1.1  # a ratio of costs that is clearly above this is part of the answer
_SHOWN = 5  # causes and habits in a summary
_TABLED = 8  # causes in the table, besides all that clearly moved


@dataclass(frozen=True, repr=False, eq=False)
class Versus:
    """`gain` is the second version's pass rate less the first's, from `low` to `high` at 95%.

    A task is `fixed` if most of its attempts failed and now most pass, and `broken` the other way round.
    `causes` and `habits` have the share of each version's runs, `before` and `after`, its `change`, and
    whether that is `clear`. `costs` has each measure's mean `before` and `after`, and their paired `ratio`.
    An outcome that is a score is also compared by its mean, in `score`.
    """

    first: str
    second: str
    tasks: int
    unpaired: int  # tasks on which only one of them was graded, which are left out
    missing: list[str]  # of those, the ones that the second did not attempt
    ungraded: list[str]  # and those that it attempted without an outcome
    before: float
    after: float
    gain: float
    low: float
    high: float
    fixed: list[str]
    broken: list[str]
    causes: pd.DataFrame
    habits: pd.DataFrame
    costs: pd.DataFrame
    new_stops: Mapping[str, int]  # ways of being stopped that only the second has, with their runs
    score: Change | None  # of the outcome's mean, if it is not pass or fail; negated if lower is better
    could_fall: bool  # whether the test could have shown any fall in the pass rate

    def summary(self) -> dict[str, str]:
        return self._overview() | self._moves()

    def _overview(self) -> dict[str, str]:
        bounds = [(self.low, self.high), *([(self.score.low, self.score.high)] if self.score else [])]
        answer = "not clearly different from"
        if any(high < 0 for _, high in bounds):
            answer = "worse than"
        elif any(low > 0 for low, _ in bounds):
            answer = "better than"
        added = self.unpaired - len(self.missing) - len(self.ungraded)
        lines = {
            "answer": f"{self.second} is {answer} {self.first}.",
            "pass rate": f"{self.before:.1%} to {self.after:.1%}: {self.points}",
            "tasks": f"{self.tasks:,} compared; {len(self.missing):,} missing and {len(self.ungraded):,} "
            f"ungraded in {self.second}; {added:,} graded only there",
            "fixed": f"{len(self.fixed):,} tasks: {listing(self.fixed, 5)}",
            "broken": f"{len(self.broken):,} tasks: {listing(self.broken, 5)}",
        }
        if self.score:
            lines["mean score"] = f"{self.score.before:.3g} to {self.score.after:.3g}: {self.score_change}"
        if not self.could_fall:
            lines["answer"] += " The earlier passes are too few for the test to show any fall in their rate."
        for row in self.costs.itertuples():
            amounts = f"{_amount(row.before)} to {_amount(row.after)} a run"
            ratio = f"× {row.ratio:.2f} ({row.low:.2f} to {row.high:.2f})"
            lines[row.measure.replace("_", " ")] = f"{amounts}: {ratio}"
        if "cost" not in set(self.costs["measure"]):
            lines["cost"] = "not known: the logs do not state it for both versions"
        dearer = self.costs[self.costs["low"] > _DEARER]
        if len(dearer):
            worst = dearer.loc[dearer["ratio"].idxmax()]
            measure = worst["measure"].replace("_", " ")
            lines["answer"] += f" It uses {worst['ratio']:.1f} times the {measure}."
        for stop, runs in self.new_stops.items():
            lines["answer"] += f" It is newly stopped {stop}, in {runs:,} of its runs."
        return lines

    def _moves(self) -> dict[str, str]:
        lines = {}
        if not self.causes["clear"].any():
            moved = self.causes[(self.causes["cause"] != UNEXPLAINED) & (self.causes["change"] != 0)]
            for name, before, after in moved[["cause", "before", "after"]].head(1).to_numpy():
                lines["nearest cause, not clear"] = f"{name}: from {before:.1%} of runs to {after:.1%}"
        for what, table in (("cause", self.causes), ("habit", self.habits)):
            moved = table[table["clear"]].head(_SHOWN)
            for number, (name, before, after) in enumerate(moved[[what, "before", "after"]].to_numpy(), 1):
                lines[f"{what} {number}"] = f"{name}: from {before:.1%} of runs to {after:.1%}"
        return lines

    @property
    def points(self) -> str:
        """The gain and its interval, in percentage points."""
        return f"{100 * self.gain:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"

    @property
    def score_change(self) -> str:
        score = self.score
        return f"{score.change:+.3g} ({score.low:+.3g} to {score.high:+.3g})" if score else ""

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in self.summary().items())

    def _repr_html_(self) -> str:
        causes = self.causes[self.causes["clear"] | (self.causes.index < _TABLED)]
        tables = {"Cause of failure": causes, "Habit": self.habits[self.habits["clear"]].head(_SHOWN)}
        return render("versus", lines=self._overview(), tables=tables, versus=self, with_code=with_code)


def versus(
    data: Data, first: object, second: object, *, by: str = "source", behaviours: Questions = None
) -> Versus:
    """Compare two versions of an agent, task by task, by a permutation test within tasks.

    Args:
        data: A corpus or scores that hold both versions.
        first, second: The earlier and the later version, as values of `by`.
        by: "source", or a tag such as a release.
        behaviours: Your own, as for `findings`.

    Returns:
        The paired `gain` with `low` and `high`, the tasks `fixed` and `broken`, the `causes` and `habits`
        that moved, the ratios of turns, tokens, cost and time in `costs`, and any `new_stops`.

    Example:
        >>> runs = [
        ...     {"task_id": n, "model": name, "success": n < solved, "prompt": f"{n} + 2?", "response": "4"}
        ...     for n in range(4) for name, solved in (("v1", 1), ("v2", 3))
        ... ]
        >>> compared = rl.versus(rl.load_corpus(runs), "v1", "v2")
        >>> compared.gain, compared.fixed
        (0.5, ['1', '2'])
    """
    attempts = attempts_of(data)
    corpus = corpus_of(data)
    attempts.require_outcomes("Comparisons of versions")
    attempts.require_bar()
    version_of = dict(zip(attempts.by_key, corpus.values_of(by), strict=True))
    names = str(first), str(second)
    for name in set(names) - set(version_of.values()):
        raise unknown(by, name, sorted(set(version_of.values())))
    old, new = (attempts.by_task(r for r in attempts.judged if version_of[r.key] == name) for name in names)
    tasks = [task for task in old if task in new]
    if not tasks:
        raise InputError(
            f"{names[0]} and {names[1]} have no task in common, so they cannot be paired. Give both the same "
            f'task ids, or compare their habits with rl.findings(data, by="{by}").'
        )
    paired: dict[Key, tuple[int, int]] = {}
    for side, runs in enumerate((old, new)):
        paired |= {r.key: (side, place) for place, task in enumerate(tasks) for r in runs[task]}

    def counted(keys: Iterable[Key]) -> np.ndarray:
        """How many of these runs each version has at each task."""
        counts = np.zeros((2, len(tasks)), dtype=np.int64)
        for key in filter(paired.__contains__, keys):
            counts[paired[key]] += 1
        return counts

    sizes = counted(paired)

    def change_in(keys: Iterable[Key]) -> Change:
        return change_between(*map(Counts, counted(keys), sizes))

    passing = [key for key in paired if attempts.passed[key]]
    before, after = counted(passing) / sizes
    rate = change_in(passing)
    attempted = attempts.by_task(r for r in corpus.rollouts if version_of[r.key] == names[1])
    causes, habits = _moved(Blame(data, behaviours), paired, change_in)
    stops = [Counter(stop_of(r) for task in tasks for r in runs[task]) for runs in (old, new)]
    pairs = [(old[task], new[task]) for task in tasks]
    return Versus(
        *names,
        tasks=len(tasks),
        unpaired=len(old.keys() ^ new.keys()),
        missing=[task for task in old if task not in attempted],
        ungraded=[task for task in old if task in attempted and task not in new],
        before=rate.before,
        after=rate.after,
        gain=rate.change,
        low=rate.low,
        high=rate.high,
        fixed=[task for task, a, b in zip(tasks, before, after, strict=True) if a < 0.5 < b],
        broken=[task for task, a, b in zip(tasks, before, after, strict=True) if b < 0.5 < a],
        causes=causes,
        habits=habits,
        costs=_costs(pairs),
        new_stops={stop: count for stop, count in stops[1].items() if stop and stop not in stops[0]},
        score=_score(pairs, attempts.label),
        could_fall=rate.could_fall,
    )


def _score(tasks: Sequence[tuple[Sequence[Rollout], Sequence[Rollout]]], label: Weights) -> Change | None:
    metric = main_metric(label)

    def scores(runs: Sequence[Rollout]) -> list[float]:
        return [np.sign(label[metric]) * run.metrics[metric] for run in runs if metric in run.metrics]

    known = [(scores(old), scores(new)) for old, new in tasks if scores(old) and scores(new)]
    is_pass_or_fail = {abs(value) for old, new in known for value in (*old, *new)} <= {0, 1}
    return None if is_pass_or_fail else change_in_score(known)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _used(runs: Sequence[Rollout], measure: str) -> list[float]:
    amounts = (len(run.turns) if measure == "turns" else getattr(run.usage, measure) for run in runs)
    return [amount for amount in amounts if amount is not None]


def _costs(tasks: Sequence[tuple[Sequence[Rollout], Sequence[Rollout]]]) -> pd.DataFrame:
    """Ratios of means over the tasks for which both versions state a measure, with a bootstrap over those."""
    rows = []
    for measure in ("turns", *Usage._fields):
        known = ([_used(runs, measure) for runs in pair] for pair in tasks)
        means = np.array([list(map(fmean, pair)) for pair in known if all(pair)]).reshape(-1, 2)
        if means[:, 0].any():
            rng = np.random.default_rng(0)
            sums = np.array([means[rng.integers(len(means), size=len(means))].sum(0) for _ in range(1000)])
            ratios = sums[sums[:, 0] > 0, 1] / sums[sums[:, 0] > 0, 0]
            before, after = means.mean(0)
            rows.append((measure, before, after, after / before, *np.percentile(ratios, [2.5, 97.5])))
    return pd.DataFrame(rows, columns=["measure", "before", "after", "ratio", "low", "high"])


def _moved(
    blame: Blame, runs: Collection[Key], change_in: Callable[[Iterable[Key]], Change]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The causes; and the findings, with the other faults that moved. All are tested as one family."""
    causes: dict[str, set[Key]] = defaultdict(set)
    for key in runs:
        if blamed := blame.of(blame.outcomes.by_key[key]):
            causes[blamed.cause].add(key)
    associations = blame.diagnosis.associations
    assert associations is not None
    habits = {
        habit.sentence: {key for index in habit.turns if (key := associations.rollouts[index].key) in runs}
        for column, habit in enumerate(associations.habits)
        if (habit.is_fault or column in associations.reported) and associations.judged(column).all()
    }
    showing = [*causes.items(), *habits.items()]
    table = pd.DataFrame([change_in(keys) for _, keys in showing], columns=Change._fields, dtype=float)
    del table["could_fall"]
    table.insert(0, "name", [name for name, _ in showing])
    table["clear"] = false_discovery_control(table.pop("p")) < FALSE_DISCOVERIES
    by_cause, by_habit = (
        part.sort_values("change", key=lambda change: -change.abs(), kind="stable")
        for part in (table[: len(causes)], table[len(causes) :])
    )
    kept = [associations.habits[column].sentence for column in associations.reported]
    for name in by_habit["name"][by_habit["clear"]]:
        # The narrower forms of a fault move with it.
        overlaps = (len(habits[name] & habits[one]) / max(len(habits[name] | habits[one]), 1) for one in kept)
        if all(overlap < MOST_OF for overlap in overlaps):
            kept.append(name)
    return (
        by_cause.rename(columns={"name": "cause"}).reset_index(drop=True),
        by_habit[by_habit["name"].isin(kept)].rename(columns={"name": "habit"}).reset_index(drop=True),
    )
