"""The explorer's data: finding tasks, and putting them in order. No widgets here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from rewardlab.analysis import rankings
from rewardlab.analysis.associations import Associations
from rewardlab.core.corpus import PARTS, Rollout
from rewardlab.core.labels import label_of, pass_metric
from rewardlab.core.scores import Scores
from rewardlab.core.slots import flat_text, goal_domains
from rewardlab.core.tasks import first_request
from rewardlab.plots.view import Viewer

WIDEST_GAP, DISAGREEMENT, TO_LABEL = (
    "widest gap in outcome",
    "most disagreement",
    "most to learn from a label",
)
_WITH = "disagreement with "
TAG = "tag:"  # opens the name of a filter on a tag


class Catalogue:
    def __init__(self, scorers: Sequence[Scores]) -> None:
        self.viewer, self.scores, self.corpus = Viewer(scorers), scorers[0], scorers[0].corpus
        self.passed, self._wrong = self.viewer.blame.passed, dict[str, dict[str, float]]()
        self._passing = pass_metric(self.corpus, self.scores.label)
        self.has_outcomes = bool(self.scores.label and self.passed)
        self.orders = (
            WIDEST_GAP,
            DISAGREEMENT,
            *(_WITH + name for name in self.corpus.metrics),
            TO_LABEL,
            "id",
            "as given",
        )

    def choices(self) -> dict[str, list[str]]:
        """The values of each filter."""
        rollouts = self.corpus.rollouts
        calls = {(call.name, call.failed) for r in rollouts for turn in r.turns for call in turn.calls}
        parts = set(map(self.scores.part_of, self.corpus.ids))
        return {
            "source": sorted(filter(None, self.corpus.sources)),
            "domain": sorted(set().union(*(_domains(dialogue.rollouts[0]) for dialogue in self.corpus))),
            "split": [part for part in PARTS if part in parts],
            "outcome": ["mixed", "all pass", "all fail"] if self._passing else ["mixed", "tied"],
            "tool": sorted({name for name, _ in calls}),
            "calls": ["one failed", "none failed"] * any(failed for _, failed in calls),
        }

    @cached_property
    def _associations(self) -> Associations:
        return Associations(self.scores)

    @cached_property
    def findings(self) -> pd.DataFrame:
        return self._associations.table if self.has_outcomes else pd.DataFrame({"finding": []})

    def examples(self, finding: str) -> list[Rollout]:
        return self._associations.examples(self._associations.names.index(finding))

    def turn_of(self, finding: str, rollout: Rollout) -> int | None:
        """Where a rollout first shows a finding."""
        own = (
            shown
            for r, shown in zip(self._associations.rollouts, self._associations.shown, strict=True)
            if r.key == rollout.key
        )
        return next(own, {}).get(finding)

    def find(
        self,
        text: str = "",
        filters: Mapping[str, str] | None = None,
        order: str = WIDEST_GAP,
        labelled: Collection[object] = (),
    ) -> dict[str, list[Rollout]]:
        """The tasks in order, each with its rollouts that meet the search and every filter."""
        filters = {name: value for name, value in (filters or {}).items() if value}
        words, found = text.casefold().split(), dict[str, list[Rollout]]()
        for rollout in self.examples(filters["finding"]) if "finding" in filters else self.corpus.rollouts:
            if self._meets(rollout, filters) and all(word in self._texts[rollout.key] for word in words):
                found.setdefault(rollout.dialogue_id, []).append(rollout)
        if outcome := filters.get("outcome"):
            found = {
                name: own
                for name, own in found.items()
                if self._outcome(name, filters.get("source")) == outcome
            }
        if order == TO_LABEL:
            doubts = {
                r.key: -1 if r.key in labelled else self._doubts[r.key] for own in found.values() for r in own
            }
            found = {name: sorted(own, key=lambda r: -doubts[r.key]) for name, own in found.items()}
            ids = sorted(found, key=lambda name: -doubts[found[name][0].key])
        elif order == "as given" or (order == WIDEST_GAP and "finding" in filters):
            ids = list(found)
        elif order == "id":
            ids = sorted(found)
        else:
            measure = self._gaps if order == WIDEST_GAP else self.disagreement(order)
            ids = sorted(found, key=lambda name: -measure[name])
        return {
            name: found[name]
            for name in sorted(ids, key=lambda name: name.casefold() != text.strip().casefold())
        }

    def _meets(self, rollout: Rollout, filters: Mapping[str, str]) -> bool:
        if not filters:
            return True
        calls = [c for turn in rollout.turns for c in turn.calls if c.name == filters.get("tool", c.name)]
        own = {
            "source": lambda value: rollout.source == value,
            "domain": lambda value: value in _domains(rollout),
            "split": lambda value: self.scores.part_of(rollout.dialogue_id) == value,
            "tool": lambda value: bool(calls),
            "calls": lambda value: any(call.failed for call in calls) == (value == "one failed"),
        }
        tags = (
            rollout.tags.get(name.removeprefix(TAG)) == value
            for name, value in filters.items()
            if name.startswith(TAG)
        )
        return all(tags) and all(own[name](value) for name, value in filters.items() if name in own)

    def title(self, dialogue_id: str, order: str = DISAGREEMENT) -> str:
        """A line for the list: the id, the passes, how far reward and outcome disagree, and the request."""
        rollouts, facts = self.corpus[dialogue_id].rollouts, [dialogue_id]
        if self._passing and (
            results := [self.passed[r.key] for r in rollouts if r.key in self.passed and not r.is_reference]
        ):
            facts.append(f"{sum(results)}/{len(results)} pass")
        if (wrong := self.disagreement(order)[dialogue_id]) >= 0.005:
            facts.append(f"{wrong:.0%} off")
        return " · ".join(filter(None, [*facts, " ".join(" ".join(first_request(rollouts[0]))[:90].split())]))

    def disagreement(self, order: str) -> dict[str, float]:
        """For each task, the share of pairs ranked against the label or a metric, weighted by gap."""
        name = order.removeprefix(_WITH) if order.startswith(_WITH) else ""
        if name not in self._wrong:
            weights = {name: self.scores.label.get(name, 1)} if name else self.scores.label
            values = np.array(
                [np.nan if r.is_reference else label_of(r, weights) for r in self.corpus.rollouts]
            )
            totals = np.array([rewards.sum() for rewards in self.scores.rewards])
            task = np.repeat(
                np.arange(len(self.corpus)), [len(dialogue.rollouts) for dialogue in self.corpus]
            )
            level, (missed, gaps) = rankings.levels(task, totals), np.zeros((2, len(self.corpus)))
            for better, worse in rankings.pairs(task, values):
                gap = values[better] - values[worse]
                missed += np.bincount(
                    task[better], gap * (1 - rankings.wins(level, better, worse)), len(gaps)
                )
                gaps += np.bincount(task[better], gap, len(gaps))
            wrong = missed / np.maximum(gaps, 1e-12)
            if not self.corpus.has_repeats:  # then, how far its rank by reward lies from its rank by outcome
                ranks = pd.DataFrame({"outcome": values, "total": totals}).rank(pct=True)
                np.maximum.at(wrong, task, (ranks["outcome"] - ranks["total"]).abs().fillna(0).to_numpy())
            self._wrong[name] = dict(zip(self.corpus.ids, wrong, strict=True))
        return self._wrong[name]

    @cached_property
    def _gaps(self) -> dict[str, float]:
        return self.viewer.widest_gap()

    @cached_property
    def _doubts(self) -> dict[tuple[str, str], float]:
        """A label teaches most in a failure that the model finds fine, or whose two worst turns it cannot
        tell apart.
        """
        ranks = pd.Series([rewards.sum() for rewards in self.scores.rewards]).rank(pct=True)
        spread, doubts = np.concatenate([[0], *self.scores.rewards]).std() or 1, {}
        for (rollout, rewards), rank in zip(self.scores.items(), ranks, strict=True):
            is_open = (
                len(rewards) > 1
                and not self.passed.get(rollout.key, False)
                and all(t.label is None for t in rollout.turns)
            )
            doubts[rollout.key] = rank + np.exp(-np.ptp(np.sort(rewards)[:2]) / spread) if is_open else 0.0
        return doubts

    @cached_property
    def _texts(self) -> dict[tuple[str, str], str]:
        """What a search looks in. It skips the lines of a prompt that most tasks share."""
        goals = {dialogue.id: flat_text(dialogue.goal).splitlines() for dialogue in self.corpus}
        counts = Counter(line for lines in goals.values() for line in set(lines))
        own = {
            name: [line for line in lines if counts[line] <= max(len(goals) / 2, 1)]
            for name, lines in goals.items()
        }
        return {
            r.key: "\n".join(
                [
                    *r.key,
                    *r.tags.values(),
                    *own[r.dialogue_id],
                    r.closing,
                    *(p for t in r.turns for p in (t.user, t.response, t.reasoning)),
                ]
            ).casefold()
            for r in self.corpus.rollouts
        }

    def _outcome(self, dialogue_id: str, source: str | None) -> str:
        """With a source, the outcome is its own."""
        rollouts = [
            r
            for r in self.corpus[dialogue_id].rollouts
            if (r.source == source if source else not r.is_reference)
        ]
        results = {
            self.passed[r.key] if self._passing else self.viewer.label(r)
            for r in rollouts
            if r.key in self.passed
        }
        if len(results) != 1:
            return "mixed" if results else ""
        return ("all pass" if True in results else "all fail") if self._passing else "tied"


def _domains(rollout: Rollout) -> set[str]:
    return set(goal_domains(rollout.goal)) or {name for turn in rollout.turns for name in turn.domains or ()}
