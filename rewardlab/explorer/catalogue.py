"""The explorer's data: finding dialogues, and choosing what to show of each. No widgets here."""

from collections.abc import Sequence
from functools import cached_property
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.analysis import rankings
from rewardlab.analysis.comparison import named_apart
from rewardlab.core.corpus import Dialogue, Rollout
from rewardlab.core.labels import label_of, pass_metric
from rewardlab.core.returns import Floats, discounted_returns
from rewardlab.core.scores import Scores
from rewardlab.core.slots import flat_text, goal_domains
from rewardlab.explorer.transcript import Column, dialogue_html, message_html
from rewardlab.plots.colours import Scale
from rewardlab.storage.reading import PathLike
from rewardlab.storage.writing import write_text

ORDERS = ("widest gap in outcome", "most disagreement", "id", "as given")
NOTHING_FOUND = "No dialogue matches. Clear the search or a filter."
_SCALE_SAMPLE = 1000  # rollouts; enough to fix a colour scale


class Catalogue:
    def __init__(self, scorers: Sequence[Scores]) -> None:
        self.scores = scorers[0]
        self.corpus = self.scores.corpus
        self.scorers = {name: one.on(self.corpus) for name, one in named_apart(scorers).items()}
        self._passing = pass_metric(self.corpus)
        self._labels = {r.key: label_of(r, self.scores.label) for r in self.corpus.rollouts}
        self._scales: dict[float, dict[str, Scale]] = {}
        self.sources = {d.id: {r.source for r in d.rollouts if r.source} for d in self.corpus}
        self.domains = {
            d.id: set(goal_domains(d.goal)) or {name for t in d.rollouts[0].turns for name in t.domains or ()}
            for d in self.corpus
        }
        self.gap, self.disagreement = self._measure()

    @property
    def outcomes(self) -> tuple[str, ...]:
        return ("mixed", "all pass", "all fail") if self._passing else ("mixed", "tied")

    def find(
        self,
        text: str = "",
        source: str = "",
        domain: str = "",
        split: str = "",
        outcome: str = "",
        order: str = ORDERS[0],
    ) -> list[str]:
        """The ids of the dialogues that meet every filter. With a source, the outcome is its own."""
        words = text.casefold().split()
        ids = [
            d.id
            for d in self.corpus
            if (not source or source in self.sources[d.id])
            and (not domain or domain in self.domains[d.id])
            and (not split or split == self.scores.part_of(d.id))
            and (not outcome or outcome == self._outcome(d, source))
            and all(word in self._texts[d.id] for word in words)
        ]
        if order in ORDERS[:2]:
            measure = self.gap if order == ORDERS[0] else self.disagreement
            return sorted(ids, key=lambda name: -measure[name])
        return sorted(ids) if order == "id" else ids

    def title(self, dialogue_id: str) -> str:
        """A line for the list: the id, the passes, and how far reward and outcome disagree."""
        facts = [dialogue_id]
        if results := self._results(self.corpus[dialogue_id], "") if self._passing else []:
            facts.append(f"{sum(results):.0f}/{len(results)} pass")
        if self.disagreement[dialogue_id] >= 0.005:
            facts.append(f"{self.disagreement[dialogue_id]:.0%} off")
        return " · ".join(facts)

    def default_rollouts(self, dialogue_id: str, source: str = "") -> list[str]:
        """The best rollout beside the worst: a pass and a fail, if there are both."""
        every = self.corpus[dialogue_id].rollouts
        rollouts = [r for r in every if not r.is_reference]
        judged = [r for r in rollouts if not np.isnan(self._labels[r.key])]
        if len(judged) < 2:
            return [rollout.rollout_id for rollout in every[:2]]
        # Rewards play no part in the choice. Among equals, the turns should line up.
        worst = min(reversed(judged), key=lambda r: self._labels[r.key])
        judged.remove(worst)
        pair = [
            min(judged, key=lambda r: (-self._labels[r.key], abs(len(r.turns) - len(worst.turns)))),
            worst,
        ]
        if (own := [r for r in every if r.source == source]) and not any(r in own for r in pair):
            pair[self._labels[own[0].key] < self._labels[pair[0].key]] = own[0]
        return [rollout.rollout_id for rollout in pair]

    def columns(self, dialogue_id: str, rollout_ids: Sequence[str]) -> list[Column]:
        by_id = {rollout.rollout_id: rollout for rollout in self.corpus[dialogue_id].rollouts}
        return [self._column(by_id[name]) for name in rollout_ids]

    def scales(self, gamma: float) -> dict[str, Scale]:
        """One scale for each scorer, the same for all dialogues."""
        if gamma not in self._scales:
            step = len(self.scores.rewards) // _SCALE_SAMPLE + 1
            self._scales[gamma] = {
                name: Scale.of(
                    np.concatenate([[], *(discounted_returns(r, gamma) for r in one.rewards[::step])])
                )
                for name, one in self.scorers.items()
            }
        return self._scales[gamma]

    def save_html(self, path: PathLike, ids: Sequence[str], gamma: float) -> Path:
        """One file without scripts or links, with every rollout of these dialogues."""
        sections = []
        for index, name in enumerate(ids):
            order = dict.fromkeys(
                [*self.default_rollouts(name), *(r.rollout_id for r in self.corpus[name].rollouts)]
            )
            body = dialogue_html(self.columns(name, list(order)), self.scales(gamma), gamma)
            sections.append(
                f"<details{'' if index else ' open'}><summary>{escape(self.title(name))}</summary>"
                f"{body}</details>"
            )
        write_text(
            path,
            (
                '<!doctype html><html lang="en"><meta charset="utf-8">'
                '<meta name="color-scheme" content="light dark">'
                "<title>Turn rewards</title><style>body{font:14px system-ui,sans-serif;margin:2em}"
                "body>details{margin:.5em 0}summary{cursor:pointer}</style><body><h1>Turn rewards</h1>"
                f"<p>{len(ids):,} dialogues. Click one to open it. "
                "Blue turns earned most, orange ones least.</p>"
                f"{''.join(sections) or message_html(NOTHING_FOUND)}</body></html>"
            ),
        )
        return Path(path)

    def _column(self, rollout: Rollout) -> Column:
        return Column(rollout, {name: one[rollout.key] for name, one in self.scorers.items()})

    @cached_property
    def _texts(self) -> dict[str, str]:
        def text(dialogue: Dialogue) -> str:
            said = {part for r in dialogue.rollouts for t in r.turns for part in (t.user, t.response)}
            return "\n".join([dialogue.id, flat_text(dialogue.goal), *said]).casefold()

        return {dialogue.id: text(dialogue) for dialogue in self.corpus}

    def _results(self, dialogue: Dialogue, source: str) -> list[float]:
        rollouts = [r for r in dialogue.rollouts if (r.source == source if source else not r.is_reference)]
        values = [
            r.metrics.get(self._passing, np.nan) if self._passing else self._labels[r.key] for r in rollouts
        ]
        return [value for value in values if value == value]

    def _outcome(self, dialogue: Dialogue, source: str) -> str:
        results = set(self._results(dialogue, source))
        if len(results) != 1:
            return "mixed" if results else ""
        return ("all pass" if 1 in results else "all fail") if self._passing else "tied"

    def _measure(self) -> tuple[dict[str, float], dict[str, float]]:
        """For each dialogue: its labels' range, and the gap-weighted share of pairs ranked wrongly."""
        rollouts = self.corpus.rollouts
        labels: Floats = np.array([np.nan if r.is_reference else self._labels[r.key] for r in rollouts])
        totals: Floats = np.array([rewards.sum() for rewards in self.scores.rewards])
        dialogue = np.repeat(np.arange(len(self.corpus)), [len(d.rollouts) for d in self.corpus])
        gap, wrong = np.zeros((2, len(self.corpus)))
        stacks = list(rankings.stacks(dialogue, ~np.isnan(labels)))
        for dialogues, at in stacks:
            weights = np.maximum(labels[at][:, :, None] - labels[at][:, None, :], 0)
            misses = (1 - rankings.reward_order(totals[at])) / 2
            gap[dialogues] = weights.max((1, 2))
            wrong[dialogues] = (weights * misses).sum((1, 2)) / np.maximum(weights.sum((1, 2)), 1e-12)
        if not stacks:  # one rollout each: how far its rank by reward lies from its rank by label
            ranks = pd.DataFrame({"label": labels, "total": totals}).rank(pct=True)
            np.maximum.at(wrong, dialogue, (ranks["label"] - ranks["total"]).abs().fillna(0).to_numpy())
        return dict(zip(self.corpus.ids, gap, strict=True)), dict(zip(self.corpus.ids, wrong, strict=True))
