"""The explorer's list of runs, with its filters, its orders, and the bars that select from it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.agents.diagnosis.tasks import cause_table, task_status
from rewardlab.data import Call, Floats, Key, Rollout, label_of, text_or_json
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.display import number
from rewardlab.evaluation import rankings
from rewardlab.evaluation.blamed import UNEXPLAINED
from rewardlab.evaluation.blaming import Blame
from rewardlab.plots.view import Viewer, title_of

Json = dict[str, Any]
WIDEST_GAP = "widest gap in outcome"
LOWEST = "lowest rating"
LIKELY_FAILED = "likeliest to have failed"
DISAGREEMENT = "most disagreement"
TO_LABEL = "most to learn from a label"
_REQUEST = 140  # characters shown
_RARE = 0.02  # of the failures
_ALWAYS_SHOWN = 6


class Catalogue:
    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.scores = viewer.scores
        self.rollouts = viewer.scores.corpus.rollouts
        self.passed = viewer.passed
        self.totals = np.array([rewards.sum() for rewards in self.scores.rewards])
        self._task = self.scores.corpus.task_numbers
        self.sorted_by: dict[str, tuple[str, Any]] = {}  # for some orders: a name, and each run's value

    @cached_property
    def orders(self) -> dict[str, list[int]]:
        """Each order of the runs, by their indexes."""
        labels = self._labels(self.scores.label)
        by_task = pd.Series(labels).groupby(self._task)
        shortfall = np.nan_to_num(by_task.transform("max").to_numpy() - labels)
        has_failed = np.array([self.viewer.blame.has_failed(rollout) for rollout in self.rollouts])
        keys: dict[str, Any] = {WIDEST_GAP: (-shortfall, ~has_failed)}
        if self.viewer.is_rated:
            keys |= {LOWEST: (self.totals, labels), "highest rating": (-self.totals, -labels)}
        if self.viewer.has_rewards:
            probabilities = [self.scores.pass_probability.get(rollout.key, 0) for rollout in self.rollouts]
            keys[LIKELY_FAILED] = (self.totals, probabilities)
            keys[DISAGREEMENT] = (labels, self._task, -self._disagreement(labels))
            for name in self.scores.corpus.metrics:
                values = self._labels({name: self.scores.label.get(name, 1)})
                keys[f"disagreement with {name}"] = (values, self._task, -self._disagreement(values))
            keys[TO_LABEL] = (-self._doubts(),)
            for name in (name for name in keys if "disagreement" in name):
                self.sorted_by[name] = ("misranked", -keys[name][-1] + 0.0)
            if self.scores.pass_probability:
                self.sorted_by[LIKELY_FAILED] = ("pass probability", probabilities)
        if len(set(shortfall)) > 2:  # otherwise the mark says it
            self.sorted_by[WIDEST_GAP] = ("gap", shortfall)
        keys["id"] = ([rollout.dialogue_id for rollout in self.rollouts],)
        keys["as given"] = (self._task,)
        hidden = (WIDEST_GAP, LIKELY_FAILED) if self.viewer.is_rated else ()
        return {name: np.lexsort(key).tolist() for name, key in keys.items() if name not in hidden}

    def entry(self, index: int) -> dict[str, Any]:
        """A run's line in the list, and its values for each filter."""
        rollout = self.rollouts[index]
        calls = rollout.calls
        domains = goal_domains(rollout.goal) or [one for turn in rollout.turns for one in turn.domains or ()]
        kinds = {kind for turn in rollout.turns for kind in turn.kinds if self.viewer.is_rated}
        passed = None if self.viewer.is_rated else self.passed.get(rollout.key)
        facets = {
            "outcome": [{True: "passed", False: "failed", None: "none"}[passed]],
            "kind of turn": sorted(kinds),
            "task": [self._statuses.get(self.scores.corpus.tasks[rollout.dialogue_id], "")],
            "source": [rollout.source],
            "split": [self.scores.part_of(rollout.dialogue_id)],
            "domain": sorted(set(domains)),
            "tool": sorted({call.name for call in calls}),
            "failed call": sorted({call.name for call in calls if call.failed}),
        }
        tags = {name if name not in facets else f"tag {name}": [tag] for name, tag in rollout.tags.items()}
        return {
            "task": rollout.dialogue_id,
            "title": self.viewer.outcome(rollout) if self.viewer.is_rated else title_of(rollout),
            "request": " ".join(self.viewer.request(rollout)[: 4 * _REQUEST].split())[:_REQUEST],
            "passed": passed,
            "total": round(self.totals[index], 4) if self.viewer.has_rewards else None,
            "probability": self.scores.pass_probability.get(rollout.key),
            "facets": {name: values for name, values in (facets | tags).items() if any(values)},
        }

    def text(self, index: int) -> str:
        """All that the page draws of a run, but for its goal."""
        rollout = self.rollouts[index]
        texts = [*rollout.key, rollout.source, *rollout.tags.values()]
        for turn in rollout.turns:
            texts += [turn.user_text, turn.reasoning, turn.text]
            for call in turn.calls:
                texts += [call.name, *map(": ".join, drawn_arguments(call)), call.result or ""]
        return "\n".join([*texts, rollout.closing_text, rollout.patch or ""])

    def _labels(self, weights: Any) -> Floats:
        return np.array([np.nan if r.is_reference else label_of(r, weights) for r in self.rollouts])

    def _disagreement(self, values: Floats) -> Floats:
        """For each run, the gap-weighted share of its task's pairs that the totals rank wrongly."""
        if not self.scores.corpus.has_repeats:
            # Without pairs, how far its rank by reward lies from its rank by outcome.
            ranks = pd.DataFrame({"outcome": values, "total": self.totals}).rank(pct=True)
            return np.asarray((ranks["outcome"] - ranks["total"]).abs().fillna(0))
        level = rankings.levels(self._task, self.totals)
        missed, gaps = np.zeros((2, len(self.scores.corpus)))
        for better, worse in rankings.pairs(self._task, values):
            gap = values[better] - values[worse]
            lost = 1 - rankings.wins(level, better, worse)
            missed += np.bincount(self._task[better], gap * lost, len(gaps))
            gaps += np.bincount(self._task[better], gap, len(gaps))
        return np.asarray(missed / np.maximum(gaps, 1e-12))[self._task]

    def _doubts(self) -> Floats:
        """A label teaches most in a failure that ranks high, or whose two worst turns earn the same."""
        ranks = pd.Series(self.totals).rank(pct=True).to_numpy()
        spread = np.concatenate([[0], *self.scores.rewards]).std() or 1
        doubts = np.zeros(len(ranks))
        for index, (rollout, rewards) in enumerate(self.scores.items()):
            if len(rewards) > 1 and not self.passed.get(rollout.key):
                worst, second = sorted(rewards.tolist())[:2]
                doubts[index] = ranks[index] + np.exp((worst - second) / spread)
        return doubts

    @cached_property
    def _statuses(self) -> dict[str, str]:
        return statuses(self.viewer.blame)


def drawn_arguments(call: Call) -> list[tuple[str, str]]:
    if isinstance(call.arguments, str):
        return [("", call.arguments)]
    return [(name, text_or_json(value)) for name, value in call.arguments.items()]


def as_searched(text: str) -> str:
    """Without the marks that the page turns into styles, and the spaces that it adds to JSON.

    `asSearched` in the page's script does the same to a query.
    """
    return re.sub(r"\s*([][{},:])\s*", r"\1", text.lower().replace("**", "").replace("`", ""))


def statuses(blame: Blame) -> dict[str, str]:
    attempts = blame.outcomes
    if attempts.is_rated:
        return {}
    graded = attempts.by_task(rollout for rollout in attempts.judged if rollout.key in attempts.passed)
    return {task: task_status(attempts, runs) for task, runs in graded.items()}


def cause_rows(blame: Blame, rollouts: Sequence[Rollout]) -> list[Json]:
    """Each cause with its runs, by their places among these rollouts."""
    runs: dict[str, dict[int, None]] = defaultdict(dict)
    for index, rollout in enumerate(rollouts):
        if blamed := blame.of(rollout):
            runs[blamed.cause][index] = None
    rows = [
        {
            "name": row.cause,
            "share": row.share,
            "about": f"{row.failures:,} failures in {row.tasks:,} tasks; {row.low:.0%} to {row.high:.0%}",
            "runs": runs[row.cause],
        }
        for row in cause_table(blame, rollouts).itertuples()
        if row.failures
    ]
    unexplained = [row for row in rows if row["name"] == UNEXPLAINED]
    explained = rows[: len(rows) - len(unexplained)]
    if blame.outcomes.is_rated and not explained:
        return []
    rare = [row for row in explained[_ALWAYS_SHOWN:] if row["share"] < _RARE]
    if len(rare) < 2:
        return rows
    folded = {
        "name": f"{len(rare):,} rarer causes",
        "share": sum(row["share"] for row in rare),
        "about": "The list names each run's own.",
        "runs": {index: None for row in rare for index in row["runs"]},
    }
    return [*explained[: -len(rare)], folded, *unexplained]


def finding_rows(blame: Blame, index_of: Mapping[Key, int]) -> list[Json]:
    associations = blame.diagnosis.associations
    if associations is None:
        return []
    columns = associations.reported or associations.nearest()
    findings = []
    for column, row in zip(columns, associations.table(columns).itertuples(), strict=True):
        turns = {associations.rollouts[i].key: turn for i, turn in associations.habits[column].turns.items()}
        effect = f"{number(row.effect)} ({number(row.low)} to {number(row.high)}) {row.basis}"
        about = f"Difference in outcome: {effect}" if pd.notna(row.effect) else "Too rare to measure"
        name = row.finding if row.clear else f"Unclear: {row.finding}"
        name += " (goes with a better outcome)" if row.effect > 0 else ""
        runs = {index_of[key]: turn for key, turn in turns.items() if key in index_of}
        findings.append({"name": name, "share": row.share, "about": about, "runs": runs})
    return findings
