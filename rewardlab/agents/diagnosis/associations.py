"""Findings: the behaviours that go with failure across a corpus. They are associations, not causes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from rewardlab.agents.diagnosis import statistics
from rewardlab.agents.diagnosis.attempts import Attempts, attempts_of
from rewardlab.agents.diagnosis.questions import Questions, own_behaviours
from rewardlab.agents.diagnosis.statistics import MIN_TASKS, NOT_MEASURED, Effects, Regression
from rewardlab.agents.steps.behaviours import BEHAVIOURS, Behaviour, Subject
from rewardlab.agents.steps.description import Description
from rewardlab.agents.steps.step import Profile
from rewardlab.data import Flags, Key, label_of, main_metric, pass_rule
from rewardlab.data.grades import ungraded
from rewardlab.data.masking import MASKED
from rewardlab.data.memory import without_collecting
from rewardlab.data.outcomes import Data
from rewardlab.progress import progress_bar

CAUTION = (
    "These are associations, not proven causes: an agent that does one of these may also do something else "
    "that fails. Read the examples."
)
ACROSS_CAUTION = "One that is compared across tasks may merely mark the hard ones."
RATED_CAUTION = "These are associations, not proven causes: one may merely mark the hard conversations."
WITHIN = "within tasks"
ACROSS = "across tasks"
FALSE_DISCOVERIES = 0.01
MAX_FINDINGS = 15
STILL_CLEAR = 3.0  # the deviate that a behaviour must keep beyond earlier findings, and beyond a run's length
CLEARLY_CHANGED = 3.3  # the deviate by which a fault's rate must differ between groups
FAULT_PRIORITY = 2.5  # a fault says more than what follows from it, unless its evidence is this much weaker
MOST_OF = 0.8  # a narrower form stands in for a finding if it covers this share of its rollouts
NAMED_VALUE = 0.5  # and one that names a value, this share
MIN_TOOLS = 3  # that must show a behaviour, for it to be tested across all tools
_NEAREST = 3
_EXAMPLES = 5
_COLUMNS = "finding tasks effect low high rollouts share cost basis clear".split()
_COLUMNS += "behaviour tool argument value sources examples".split()


class Habit(NamedTuple):
    """A behaviour with one subject, and the rollouts that show it, each with the turn that first does."""

    behaviour: Behaviour
    subject: Subject
    turns: dict[int, int | None]  # by the rollout's index

    @property
    def sentence(self) -> str:
        return self.behaviour.sentence(self.subject)

    @property
    def is_fault(self) -> bool:
        return self.behaviour.is_fault

    def narrows(self, other: "Habit") -> bool:
        """Whether it is `other`, or a more specific form of it."""
        return self.behaviour is other.behaviour and other.subject in self.behaviour.forms(self.subject)


class Associations:
    """Rollouts × habits, and each habit's difference in outcome."""

    def __init__(self, attempts: Attempts, users_own: Sequence[Behaviour] = ()) -> None:
        self.attempts = attempts
        self.own = users_own
        self.rollouts = attempts.judged
        self.failed = np.array([not attempts.went_well[rollout.key] for rollout in self.rollouts])
        self.every = np.ones(len(self.rollouts), dtype=bool)
        tasks = [attempts.task_of[rollout.dialogue_id] for rollout in self.rollouts]
        groups = [attempts.corpus.grouping.of[rollout.dialogue_id] for rollout in self.rollouts]
        seen = [ungraded(rollout, attempts.graders) for rollout in self.rollouts]
        self.regression = Regression(seen, self._outcomes(), tasks, groups)
        self.habits = self._habits()
        self.is_fault = np.array([habit.is_fault for habit in self.habits], dtype=bool)
        rows = np.array([index for habit in self.habits for index in habit.turns], dtype=np.int64)
        ends = np.cumsum([0, *(len(habit.turns) for habit in self.habits)])
        shape = len(self.rollouts), len(self.habits)
        self.has = sparse.csc_array((np.ones(len(rows), dtype=bool), rows, ends), shape=shape)

    def _outcomes(self) -> Any:
        corpus = self.attempts.corpus
        label = self.attempts.label
        main = main_metric(label)
        if corpus.given.pass_at is not None:
            return (~self.failed).astype(float)
        if (rule := pass_rule(corpus, label)) and rule.metric == main:
            label = {main: rule.sign}
        outcomes = np.array([label_of(rollout, label) for rollout in self.rollouts])
        return np.where(np.isnan(outcomes), np.nanmean(outcomes), outcomes)

    def _habits(self) -> list[Habit]:
        behaviours = BEHAVIOURS | {behaviour.id: behaviour for behaviour in self.own}
        profile = _of_common_tools(self.attempts.description)
        turns: dict[tuple[str, Subject], dict[int, int | None]] = defaultdict(dict)
        tools: dict[tuple[str, Subject], set[str]] = defaultdict(set)
        for behaviour in self.own:
            turns[behaviour.id, Subject()] = {}

        @cache
        def forms_of(name: str, subject: Subject) -> list[dict[int, int | None]]:
            forms = list(behaviours[name].forms(subject))
            for form in (form for form in forms if subject.tool and not form.tool):
                tools[name, form].add(subject.tool)
            return [turns[name, form] for form in forms]

        for index, rollout in enumerate(progress_bar(self.rollouts, desc="Finding habits", unit="rollout")):
            seen, steps = self.attempts.before_grade(rollout)
            for name, behaviour in behaviours.items():
                for subject, turn in behaviour.find(seen, steps, profile):
                    for showing in forms_of(name, subject):
                        showing.setdefault(index, turn)
        habits = []
        categorized = {name for name, subject in turns if behaviours[name].is_own and subject.value}
        for (name, subject), shown in sorted(turns.items()):
            if behaviours[name].is_own:
                is_kept = bool(subject.value) or name not in categorized
            else:
                least_tools = MIN_TOOLS - 1 if subject.value else MIN_TOOLS
                is_general = (name, subject) not in tools or len(tools[name, subject]) >= least_tools
                is_testable = MIN_TASKS <= len(shown) < len(self.rollouts)
                is_kept = is_general and is_testable and subject.value != MASKED
            if is_kept:
                habits.append(Habit(behaviours[name], subject, shown))
        return habits

    def showing(self, column: int) -> Flags:
        shows = np.zeros(len(self.rollouts), dtype=bool)
        shows[list(self.habits[column].turns)] = True
        return shows

    def judged(self, column: int) -> Flags:
        """The rollouts of which a habit is known. A judge may have been asked about only some."""
        keys = self.habits[column].behaviour.judged
        return self.every if keys is None else np.array([rollout.key in keys for rollout in self.rollouts])

    def effects(self, columns: Sequence[int], rows: Flags, *, beyond_length: bool = False) -> Effects:
        """Among these rollouts. A habit that was judged in only some of them is measured there alone."""
        effects = self._regress(columns, rows, beyond_length)
        for place, column in enumerate(columns):
            if self.habits[column].behaviour.judged is not None:
                known = rows & self.judged(column)
                alone = self._regress([column], known, beyond_length) if known.any() else NOT_MEASURED
                for values, (value,) in zip(effects, alone, strict=True):
                    values[place] = value
        return effects

    def _regress(self, columns: Sequence[int], rows: Flags, beyond_length: bool) -> Effects:
        chosen = list(columns)
        return self.regression.effects(self.has[:, chosen], self.is_fault[chosen], rows, beyond_length)

    @cached_property
    def overall(self) -> Effects:
        return self.effects(range(len(self.habits)), self.every)

    @cached_property
    def clear(self) -> list[int]:
        """The habits that pass the false discovery rate, and that are not a run's length in disguise."""
        tested = np.flatnonzero(self.overall.z)
        if not len(tested):
            return []
        may_help = np.array([self._may_help(habit) for habit in self.habits])
        signs = np.where(may_help & (self.overall.z > 0), 1, -1)  # the direction in which each is tested
        chances = (special.ndtr(-signs * self.overall.z) * np.where(may_help & (signs > 0), 2, 1))[tested]
        columns = tested[stats.false_discovery_control(chances.clip(max=1)) < FALSE_DISCOVERIES]
        columns = columns[(signs * self.overall.effect > self.overall.reach)[columns]]
        beyond = self.effects(columns.tolist(), self.every, beyond_length=True)
        is_beyond = signs[columns] * beyond.z > STILL_CLEAR
        # A fault makes a run longer by itself, and within a task, length does not mark a hard one.
        is_excused = (self.is_fault & self.overall.is_within)[columns]
        return columns[is_beyond | is_excused].tolist()

    def _may_help(self, habit: Habit) -> bool:
        """Whether it is also a finding if it goes with a better outcome."""
        return habit.behaviour.is_own or (self.attempts.is_rated and habit.behaviour.id == "turn_kind")

    @cached_property
    def chosen(self) -> list[int]:
        """The clearest first. A habit that holds only where an earlier one does is left out."""
        left = [i for i in self.clear if not self.habits[i].behaviour.is_own and self.overall.z[i] < 0]
        z = self.overall.z[left]
        rows = self.every.copy()
        chosen: list[int] = []
        while left and len(chosen) < MAX_FINDINGS:
            priority = np.where(self.is_fault[left], FAULT_PRIORITY, 1)
            best = self._most_telling(left[int(np.argmin((z * priority).round(3)))], left, rows)
            chosen.append(best)
            rows &= ~self.showing(best)
            z = self.effects(left, rows).z if rows.any() else np.zeros(len(left))
            left = [column for column, deviate in zip(left, z, strict=True) if deviate < -STILL_CLEAR]
            z = z[z < -STILL_CLEAR]
        return [column for column in chosen if not any(self._is_part_of(column, other) for other in chosen)]

    def _is_part_of(self, column: int, other: int) -> bool:
        """Whether a habit is a narrower form of another, about the same tool."""
        broad = self.habits[other]
        return column != other and self.habits[column].narrows(broad) and bool(broad.subject.tool)

    def _most_telling(self, column: int, candidates: Sequence[int], rows: Flags) -> int:
        """A narrower form of a habit says more, if it accounts for most of it."""
        habit = self.habits[column]
        shown = {index: turn for index, turn in habit.turns.items() if rows[index]}

        def coverage(other: Habit) -> float:
            return sum(index in other.turns for index in shown) / len(shown)

        best = column
        for candidate in candidates:
            other = self.habits[candidate]
            if other.narrows(habit):
                names_value = other.subject.value and not other.subject.tool and not habit.subject.value
                if coverage(other) >= (NAMED_VALUE if names_value else MOST_OF):
                    best = max(best, candidate, key=lambda choice: _detail(self.habits[choice]))
        return best

    @cached_property
    def reported(self) -> list[int]:
        """The findings and the user's own behaviours, those that cost most first."""
        users_own = [column for column, habit in enumerate(self.habits) if habit.behaviour.is_own]
        helpful = [column for column in self.clear if self.overall.z[column] > 0]
        costs = {
            column: -self.overall.effect[column] * len(self.habits[column].turns)
            for column in (*self.chosen, *helpful, *users_own)
        }
        return sorted(costs, key=lambda column: (column not in self.clear, -np.nan_to_num(costs[column])))

    def examples(self, column: int, rows: Flags) -> list[Key]:
        """Of different tasks: failures first, and of those, ones that show few other findings."""
        shown = np.flatnonzero(self.showing(column) & rows)
        others = self.has[:, self.chosen].sum(1)[shown]
        by_task: dict[int, Key] = {}
        for index in shown[np.lexsort((others, ~self.failed[shown]))]:
            by_task.setdefault(self.regression.task[index], self.rollouts[index].key)
        return list(by_task.values())[:_EXAMPLES]

    def table(self, columns: Sequence[int], rows: Flags | None = None) -> pd.DataFrame:
        rows = self.every if rows is None else rows
        sources = pd.Series([rollout.source for rollout in self.rollouts])[rows]
        widest = np.ptp(self.regression.outcome)  # no difference in outcome can be larger
        table = []
        for column, effect, reach, _, is_within in zip(columns, *self.effects(columns, rows), strict=True):
            habit = self.habits[column]
            shows = self.showing(column) & rows
            rates = pd.Series(shows)[rows].groupby(sources).mean().nlargest(3).items()
            failures = rows & self.judged(column) & self.failed
            table.append(
                {
                    "finding": habit.sentence,
                    "tasks": len(set(self.regression.task[shows])),
                    "effect": np.clip(effect, -widest, widest),
                    "low": np.clip(effect - reach, -widest, widest),
                    "high": np.clip(effect + reach, -widest, widest),
                    "rollouts": int(shows.sum()),
                    "share": (shows & self.failed).sum() / max(failures.sum(), 1),
                    "cost": -effect * shows.sum(),
                    "basis": WITHIN if is_within else ACROSS,
                    "clear": column in self.clear,
                    "behaviour": habit.behaviour.id,
                    **habit.subject._asdict(),
                    "sources": ", ".join(f"{name} {rate:.0%}" for name, rate in rates if name and rate),
                    "examples": self.examples(column, rows),
                }
            )
        return pd.DataFrame(table, columns=_COLUMNS).astype({"finding": str})

    def by(self, name: str) -> pd.DataFrame:
        """A row for each finding in each group, with the rate at which it occurs there."""
        value_of = dict(zip(self.attempts.by_key, self.attempts.corpus.values_of(name), strict=True))
        values = np.array([value_of[rollout.key] for rollout in self.rollouts])
        in_order = sorted(set(values), key=lambda one: (0, int(one), "") if one.isdecimal() else (1, 0, one))
        groups = {str(value): values == value for value in in_order}
        columns = [*self.reported, *self.changed_faults(list(groups.values()))]
        tables = []
        for value, rows in groups.items():
            rates = [self._rate(column, rows & self.judged(column)) for column in columns]
            rates_table = pd.DataFrame(rates, columns=["rate", "rate_low", "rate_high"])
            table = self.table(columns, rows)
            group = table[["finding"]].assign(**{f"tag_{name}" if name in table else name: value})
            tables.append(pd.concat([group, rates_table, table.drop(columns="finding")], axis=1))
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

    def _rate(self, column: int, rows: Flags) -> tuple[float, float, float]:
        if not rows.any():
            return np.nan, np.nan, np.nan
        return statistics.share_with_interval(self.showing(column)[rows], self.regression.group[rows])

    def changed_faults(self, groups: Sequence[Flags]) -> list[int]:
        """Faults whose rates differ clearly between groups, even if they do not yet go with failure."""
        changed: list[int] = []
        faults = [column for column in np.flatnonzero(self.is_fault).tolist() if column not in self.reported]
        for column in sorted(faults, key=lambda column: -len(self.habits[column].turns)):
            shows = self.showing(column)
            parts = ((shows[rows], self.regression.group[rows]) for rows in groups)
            bounds = [statistics.share_with_interval(*part, CLEARLY_CHANGED) for part in parts]
            differs = max(low for _, low, _ in bounds) > min(high for *_, high in bounds)
            if differs and self._is_apart(column, [*self.reported, *changed]):
                changed.append(column)
        return changed[:MAX_FINDINGS]

    def _is_apart(self, column: int, others: Sequence[int]) -> bool:
        """Whether none of the others shows in most of a habit's rollouts."""
        return all(self.showing(other)[self.showing(column)].mean() < MOST_OF for other in others)

    def nearest(self) -> list[int]:
        """The habits that come closest to being findings, each about other rollouts."""
        nearest: list[int] = []
        for column in np.argsort(self.overall.z, kind="stable").tolist():
            if self.overall.z[column] >= 0 or len(nearest) == _NEAREST:
                break
            if column not in self.reported and self._is_apart(column, nearest):
                nearest.append(column)
        return nearest


def _detail(habit: Habit) -> tuple[bool, int, int]:
    return bool(habit.subject.value), sum(map(bool, habit.subject)), len(habit.turns)


def _of_common_tools(description: Description) -> Profile:
    """The usual order of a tool that few runs call says nothing, and invented tools are many."""
    users = Counter(name for steps in description.steps.values() for name in {step.name for step in steps})
    profile = description.profile
    rare = {name for pair in profile.preceded | profile.followed for name in pair if users[name] < MIN_TASKS}
    preceded = frozenset(filter(rare.isdisjoint, profile.preceded))
    return replace(profile, preceded=preceded, followed=frozenset(filter(rare.isdisjoint, profile.followed)))


@without_collecting()
def associations_of(attempts: Attempts, behaviours: Questions = None) -> Associations:
    if users_own := own_behaviours(behaviours, attempts.unmasked):
        return Associations(attempts, users_own)
    return attempts.once(Associations, lambda: Associations(attempts))


def findings(data: Data, *, by: str | None = None, behaviours: Questions = None) -> pd.DataFrame:
    """The behaviours that go with failure, the most costly first. They are associations, not proven causes.

    Args:
        data: A corpus with outcomes, or scores. No model is involved, so every task counts.
        by: A tag or "source". Each finding then has a row for each value, with the `rate` at which it occurs.
        behaviours: Your own, as `{name: function of a rollout}` or a table. They are always reported.

    Returns:
        A row for each finding. `effect` is its difference in outcome, from `low` to `high` at 95%, on the
        `basis` of a comparison within tasks or across them. `share` is that of the failures which show it.
        Rows are sorted by `cost`, the effect times the `rollouts` that show it: for pass or fail, the passes
        lost. If nothing is clear, `attrs["nearest"]` lists what came closest.

    Example:
        >>> table = rl.findings(rl.demo_corpus(dialogues=40))
        >>> bool((table["high"] < 0).all()), len(table) > 0
        (True, True)
    """
    attempts = attempts_of(data)
    attempts.require_outcomes("Findings")
    associations = associations_of(attempts, behaviours)
    table = associations.table(associations.reported) if by is None else associations.by(by)
    note = f"{CAUTION} {ACROSS_CAUTION}" if (table["basis"] == ACROSS).any() else CAUTION
    table.attrs = {"note": RATED_CAUTION if attempts.is_rated else note, "is_rated": attempts.is_rated}
    if not associations.chosen:
        table.attrs["nearest"] = associations.table(associations.nearest()).to_dict("records")
    return table
