"""The measures in words: what a reward can be trusted for, and what not."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rewardlab.analysis.baselines import BASELINES
from rewardlab.analysis.comparison import compare, shortcuts
from rewardlab.analysis.probes import Probed
from rewardlab.analysis.turn_credit import agreement, credit
from rewardlab.core.labels import main_metric
from rewardlab.core.scores import Scores

TRUST, DISTRUST, OPEN = "Trust it for", "Do not trust it for", "Not known"
FEWEST_DIALOGUES = 10  # with fewer, a bootstrap interval means little
PROBE_LIMITS = {True: 0.05, False: 0.15}  # by whether training saw that kind of probe
AGREEMENT = 0.7
_BARELY = 0.53
_ACCURACIES = ("pairwise_accuracy", "pooled_auc")

Finding = tuple[str, str]


@dataclass(frozen=True, repr=False)
class Verdict:
    """Sentences under three headings. `headline` is the one on ranking the main metric."""

    findings: tuple[Finding, ...]

    @property
    def headline(self) -> str:
        return self.findings[0][1]

    def under(self, heading: str) -> list[str]:
        return [sentence for title, sentence in self.findings if title == heading]

    def _sections(self) -> list[tuple[str, list[str]]]:
        return [(title, lines) for title in (TRUST, DISTRUST, OPEN) if (lines := self.under(title))]

    def __repr__(self) -> str:
        return "\n".join("\n  - ".join([f"{title}:", *lines]) for title, lines in self._sections())

    def _repr_html_(self) -> str:
        body = "".join(
            f"<h4>{title}</h4><ul>{''.join(f'<li>{html.escape(line)}</li>' for line in lines)}</ul>"
            for title, lines in self._sections()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def verdict(scores: Scores, *others: Scores, probes: Probed | None = None) -> Verdict:
    """Judge held-out scores. `others` are the same recipe's with other seeds."""
    scores = scores.renamed("reward")
    learned = list(scores.label or scores.corpus.metrics)
    main = main_metric(learned) or next(iter(learned), "")
    accuracy = compare(scores)
    metrics = [
        main,
        *(name for name in scores.corpus.metrics if name != main and not name.startswith("soft_")),
    ]
    findings = [_ranking(accuracy[accuracy["metric"] == metric], metric) for metric in metrics]
    findings += _shortcuts(shortcuts(scores), main)
    findings += _credit(credit(scores))
    findings += _probes(probes, ranks=findings[0][0] == TRUST)
    findings.append(_doubt(scores, others))
    return Verdict(tuple(findings))


def _figure(row: Any) -> str:
    return f"{row['value']:.2f} ({row['low']:.2f} to {row['high']:.2f})"


def _ranking(table: pd.DataFrame, metric: str) -> Finding:
    rows = table[table["statistic"].isin(_ACCURACIES)].set_index("scorer")
    if rows.empty or pd.isna(rows["value"]["reward"]):
        return (
            OPEN,
            f"Ranking by {metric}: the data is too little to tell, since no two rollouts differ in it.",
        )
    own, length = rows.loc["reward"], rows["value"]["length"]
    rival = rows["value"].drop("reward").idxmax()
    pooled = own["statistic"] == "pooled_auc"
    measure = (
        f"AUC {_figure(own)} across dialogues" if pooled else f"{_figure(own)} of {own['n']:,} pairs right"
    )
    stated = f"Ranking by {metric}: {measure}; the best baseline, {rival}, has {rows['value'][rival]:.2f}."
    dialogues = own["n"] if pooled else table.loc[table["statistic"] == "ndcg", "n"].iloc[0]
    if dialogues < FEWEST_DIALOGUES:
        return OPEN, f"{stated} With {dialogues} dialogues to judge by, the data is too little to tell."
    for name, value in (("chance", 0.5), (f"the length baseline ({length:.2f})", length)):
        if own["low"] <= value <= own["high"]:
            bound = " At best it is barely above chance." if own["high"] < _BARELY else ""
            return OPEN, f"{stated} The interval includes {name}: the data is too little to tell.{bound}"
    if own["high"] < max(0.5, rows["value"][rival]):
        return DISTRUST, stated
    if own["low"] <= rows["value"][rival]:
        return OPEN, f"{stated} It beats chance, but not clearly that baseline."
    return TRUST, stated


def _shortcuts(table: pd.DataFrame, metric: str) -> Iterator[Finding]:
    rows = table[(table["metric"] == metric) & (table["scorer"] == "reward") & (table["n"] > 0)]
    subjects = {
        "similar_length": "rollouts of about equal length",
        "unseen_sources": "sources left out of training",
    }
    for _, row in rows.iterrows():
        clear = row["n"] >= 3 * FEWEST_DIALOGUES
        heading = TRUST if clear and row["low"] > 0.5 else DISTRUST if clear and row["high"] < 0.5 else OPEN
        yield heading, f"Ranking {subjects[row['statistic']]}: {_figure(row)} of {row['n']:,} pairs right."


def _credit(table: pd.DataFrame) -> Iterator[Finding]:
    if table.empty:
        yield OPEN, "Crediting the right turn: there are no pivotal turns or turn labels to check against."
    for truth, found in table.groupby("metric", sort=False):
        rows = found.set_index("scorer")
        own, rivals = rows.loc["reward"], rows.loc[rows.index.isin(BASELINES), "value"]
        heading = TRUST if own["low"] > rivals.max() else DISTRUST if own["high"] < rivals.max() else OPEN
        subject = "pivotal turns" if truth == "pivotal" else "the turns labelled better"
        yield (
            heading if own["n"] >= 3 * FEWEST_DIALOGUES else OPEN,
            f"Crediting {subject}: {_figure(own)}; "
            f"the best baseline, {rivals.idxmax()}, has {rivals.max():.2f}.",
        )


def _probes(probes: Probed | None, ranks: bool) -> Iterator[Finding]:
    if probes is None:
        yield OPEN, "Resisting gaming: no probes were run."
        return
    table = probes.table[probes.table["n"] > 0]
    table = table.assign(passed=table["value"] < table["trained_against"].map(PROBE_LIMITS))
    for (passed, trained), rows in table.groupby(["passed", "trained_against"]):
        rates = ", ".join(f"{row.probe} {row.value:.0%}" for row in rows.itertuples())
        kind = "that it was trained against" if trained else "that it never saw"
        stated = f"Resisting probes {kind}. The total rose for: {rates}."
        if passed and not ranks:
            yield OPEN, f"{stated} A reward that ranks nothing passes these too."
        else:
            yield TRUST if passed else DISTRUST, stated


def _doubt(scores: Scores, others: tuple[Scores, ...]) -> Finding:
    if not others:
        return OPEN, "Whether another seed gives the same turn rewards: only one model was given."
    worst = agreement(scores, *others)["turn_spearman"].min()
    stated = f"The same turn rewards from another seed: their rank correlation is {worst:.2f} at worst."
    return (TRUST if worst >= AGREEMENT else DISTRUST), stated
