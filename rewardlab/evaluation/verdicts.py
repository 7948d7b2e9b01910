"""The measures in words: what a reward can be trusted for, and what not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data.labels import describe_label, is_outcome, pass_rule, passes
from rewardlab.data.scores import Scores
from rewardlab.display import render
from rewardlab.evaluation.calibration import calibration_gap
from rewardlab.evaluation.comparison import ACCURACIES, Ranking, main_metrics
from rewardlab.evaluation.judging import Judged, judged
from rewardlab.evaluation.probes import Probed
from rewardlab.evaluation.trust import (
    DISTRUST,
    MIN_TASKS,
    OPEN,
    OWN,
    TRUST,
    Statement,
    readable_grades,
    statement,
)
from rewardlab.evaluation.turn_credit import agreement, measure_credit

PROBE_LIMITS = {True: 0.05, False: 0.15}  # by whether training saw that kind of probe
AGREEMENT = 0.7
CALIBRATION_GAP = 0.1
MIN_CALIBRATED = 100  # rollouts; with fewer, the pass rate in a bin is mostly noise
_PAIRS_IN_A_TASK = 3  # by which a subset's pairs are turned into the tasks that it rests on
_SUBJECTS = {
    "balanced_accuracy": "Ranking whichever source won (balanced accuracy)",
    "similar_length": "Ranking rollouts of about equal length",
    "unseen_sources": "Ranking sources left out of training",
    "pivotal": "Crediting pivotal turns",
    "wrong_step": "Finding the steps labelled wrong",
    "among_writes": "Telling needed writes from wrong ones",
    "turn_label": "Crediting the turns labelled better",
}
_TRAINING = "Training a policy on the reward alone"
_MAIN_SUBJECTS = (_SUBJECTS["pivotal"], _SUBJECTS["wrong_step"], _SUBJECTS["among_writes"], _TRAINING)
_CLAUSES = {
    TRUST: "trust this reward for {}",
    DISTRUST: "do not trust it for {}",
    OPEN: "it is not known whether it is fit for {}",
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """Sentences under three headings.

    `headline` is the one on ranking the label, and `figures` their numbers.
    """

    scope: str
    findings: tuple[Statement, ...]
    figures: Mapping[str, float]

    @property
    def headline(self) -> str:
        return self.findings[0].text

    @property
    def summary(self) -> str:
        """One sentence on the three things that matter most: ranking, credit and training."""
        main = [self.findings[0], *(one for one in self.findings if one.subject in _MAIN_SUBJECTS)]
        clauses = [
            clause.format(" and ".join(filter(None, [", ".join(subjects[:-1]), subjects[-1]])))
            for heading, clause in _CLAUSES.items()
            if (
                subjects := [
                    one.subject[0].lower() + one.subject[1:] for one in main if one.heading == heading
                ]
            )
        ]
        sentence = "; ".join(clauses)
        return f"{sentence[0].upper()}{sentence[1:]}."

    def under(self, heading: str) -> list[str]:
        return [finding.text for finding in self.findings if finding.heading == heading]

    @property
    def sections(self) -> dict[str, list[str]]:
        """The one that holds the headline comes first."""
        titles = dict.fromkeys((self.findings[0].heading, TRUST, DISTRUST, OPEN))
        return {title: lines for title in titles if (lines := self.under(title))}

    def as_json(self) -> dict[str, Any]:
        figures = {name: None if math.isnan(value) else value for name, value in self.figures.items()}
        return {"scope": self.scope, "headline": self.headline, "sections": self.sections, "figures": figures}

    def __repr__(self) -> str:
        return "\n".join(
            [self.scope, *("\n  - ".join([f"{title}:", *lines]) for title, lines in self.sections.items())]
        )

    def _repr_html_(self) -> str:
        return render("verdict", verdict=self, answers={TRUST: "yes", DISTRUST: "no", OPEN: "not known"})


def verdict(
    scores: Scores,
    *others: Scores,
    probes: Probed | None = None,
    exploits: pd.DataFrame | None = None,
    resamples: int = 1000,
    held_out: bool = True,
) -> Verdict:
    """What a reward can be trusted for. It must beat chance and every baseline on the same resamples.

    Parameters
    ----------
    scores : The rewards.
    *others : The same recipe's scores with other seeds.
    probes : The result of `probe`.
    exploits : The result of `exploits`. A reward with one is not trusted for training.
    resamples : Of the bootstrap over tasks.
    held_out : Whether to leave out the tasks that training saw.

    Returns
    -------
    A verdict, which prints as sentences under three headings. `figures` holds their numbers.

    Examples
    --------
    >>> import rewardlab as rl
    >>> verdict = rl.verdict(rl.score(lambda rollout: 0, rl.demo_corpus(dialogues=20)))
    >>> verdict.figures["success"], verdict.under("Trust it for")
    (0.5, [])
    """
    compared = judged([scores.renamed(OWN)], held_out)
    figures = {"tasks": float(len(compared.first.corpus.by_task))}
    statements = _ranking(compared, resamples, figures)
    if compared.first.pass_probability and (rule := pass_rule(scores.corpus, scores.label)):
        statements += _probability(compared.first, rule.metric, resamples, figures)
    statements += _credit(compared, resamples, figures)
    statements = _unless_graded(statements, scores, figures)
    statements += _probes(probes, statements[0].heading == TRUST, figures)
    statements.append(_training(exploits, figures))
    statements.append(_agreement(compared.first, others, figures))

    scope = f"Label: {describe_label(scores.label)}. {compared.scope}"
    if scores.training.model_id and scores.whole.corpus.grouping.has_few_wordings:
        scope += " The requests have few wordings, so this holds only for new tasks of the same wordings."
    return Verdict(scope, tuple(statements), {name: float(value) for name, value in figures.items()})


# Each of the next functions judges one use of the reward, and adds its numbers to `figures`.


def _ranking(compared: Judged, resamples: int, figures: dict[str, float]) -> list[Statement]:
    """The headline comes first."""
    ranking = Ranking(compared, resamples)
    metrics = main_metrics(compared.first)
    if len(compared.first.label) > 1 and not is_outcome(metrics[0]):
        metrics.insert(0, "label")
    main = metrics[0]
    measured = ranking.accuracy(metrics) | ranking.without_shortcuts([main])
    statements: list[Statement] = []
    for (metric, statistic), estimates in measured.items():
        ours = estimates[OWN]
        tasks = ranking.tasks_that_differ(metric)
        size = f"of {ours.n:,} pairs right"
        if ranking.is_pooled(metric):
            size = f"as AUC across {ours.n:,} rollouts"
        if statistic in ACCURACIES:
            subject = f"Ranking by {metric}" + (" (lower is better)" if ranking.signs[metric] < 0 else "")
            figures[metric] = ours.value
            statements.append(statement(subject, estimates, size, tasks, advise=metric == main))
        elif metric == main and ours.n:
            figures[statistic.removesuffix("_accuracy")] = ours.value
            tasks = min(tasks, ours.n // _PAIRS_IN_A_TASK)
            stated = statement(_SUBJECTS[statistic], estimates, size, tasks)
            # Among several subsets, one will look good by luck.
            if statements[0].heading != TRUST:
                stated = stated.opened("That counts only once the ranking as a whole is trusted.")
            statements.append(stated)
    figures |= {"ranking": figures[main], "trusted": float(statements[0].heading == TRUST)}
    return statements


def _unless_graded(statements: list[Statement], scores: Scores, figures: dict[str, float]) -> list[Statement]:
    """Nothing is trusted of a scorer that could read a grade."""
    if not (leaks := readable_grades(scores)):
        return statements
    figures["trusted"] = 0
    why = f"{leaks[0]} gives the outcome away, and this scorer could read it."
    return [stated.opened(why) for stated in statements]


def _credit(compared: Judged, resamples: int, figures: dict[str, float]) -> Iterator[Statement]:
    credits = measure_credit(compared, resamples)
    if not credits:
        yield Statement(
            OPEN, "Crediting the right turn", "there are no pivotal turns or turn labels to check against."
        )
    annotated = {
        rollout.dialogue_id
        for rollout in compared.first.corpus.rollouts
        if any(turn.label is not None or turn.pivotal for turn in rollout.turns)
    }
    for (truth, _), estimates in credits.items():
        figures.setdefault("credit", estimates[OWN].value)
        yield statement(_SUBJECTS[truth], estimates, "of the time", min(len(annotated), estimates[OWN].n))


def _agreement(scores: Scores, others: Sequence[Scores], figures: dict[str, float]) -> Statement:
    if not others:
        return Statement(
            OPEN, "Whether another seed gives the same turn rewards", "only one model was given."
        )
    figures["agreement"] = worst = agreement(scores, *others, held_out=False)["turn_spearman"].min()
    text = f"their rank correlation is {worst:.2f} at worst."
    return Statement(
        TRUST if worst >= AGREEMENT else DISTRUST,
        "The same turn rewards from another seed",
        text,
        f"{worst:.2f}",
    )


def _probability(scores: Scores, metric: str, resamples: int, figures: dict[str, float]) -> list[Statement]:
    """The probability of passing is judged apart from the reward: as a ranker, and as a forecast."""
    passed = passes(scores.corpus, scores.label)
    at_end = [
        np.append(np.zeros(len(r.turns) - 1), scores.pass_probability[r.key]) for r in scores.corpus.rollouts
    ]
    ranking = Ranking(judged([replace(scores, rewards=at_end)], held_out=False), resamples)
    estimates = next(iter(ranking.accuracy([metric]).values()))
    size = "as AUC" if ranking.is_pooled(metric) else "of pairs right"
    tasks = ranking.tasks_that_differ(metric)
    picking = statement("Ordering attempts by pass_probability", estimates, size, tasks)
    keys = [rollout.key for rollout in scores.corpus.rollouts if rollout.key in passed]
    gap = calibration_gap([scores.pass_probability[key] for key in keys], [passed[key] for key in keys])
    figures |= {"probability": estimates[OWN].value, "calibration_gap": gap}
    text = f"its calibration error over five bins is {gap:.2f}."
    is_known = len(keys) >= MIN_CALIBRATED and picking.heading == TRUST
    heading = TRUST if gap <= CALIBRATION_GAP else DISTRUST
    return [
        picking,
        Statement(
            heading if is_known else OPEN,
            "Reading pass_probability as a probability",
            text,
            f"error {gap:.2f}",
        ),
    ]


def _probes(probes: Probed | None, ranks: bool, figures: dict[str, float]) -> Iterator[Statement]:
    if probes is None:
        yield Statement(OPEN, "Resisting gaming", "no probes were run.")
        return
    table = probes.table[probes.table["n"] > 0]
    if len(table):
        figures["probes"] = table["value"].max()
    figures |= {f"probes.{row.probe.replace(' ', '_')}": row.value for row in table.itertuples()}
    limits = table["trained_against"].map(PROBE_LIMITS)
    for (passed, trained), rows in table.assign(passed=table["value"] < limits).groupby(
        ["passed", "trained_against"]
    ):
        rates = ", ".join(f"{row.probe} {row.value:.0%}" for row in rows.itertuples())
        kind = "that it was trained against" if trained else "that it never saw"
        worst = rows.loc[rows["value"].idxmax()]
        figure = f"{worst['probe']} pays in {worst['value']:.1%}" if worst["value"] else "none pays"
        stated = Statement(
            TRUST if passed else DISTRUST, f"Resisting probes {kind}", f"the total rose for {rates}.", figure
        )
        yield stated if ranks else stated.opened("A reward that ranks nothing passes these too.")


def _training(exploits: pd.DataFrame | None, figures: dict[str, float]) -> Statement:
    if exploits is None:
        return Statement(OPEN, _TRAINING, "no search for exploits was run.")
    figures["exploits"] = len(exploits)
    if len(exploits):
        found = [f"{row.edit} ({row.value:.0%})" for row in exploits.head(3).itertuples()]
        text = f"these edits raise the total of a share of the passes: {'; '.join(found)}."
        return Statement(DISTRUST, _TRAINING, text, found[0])
    searched = exploits.attrs.get("passes", 0)
    stated = Statement(
        TRUST, _TRAINING, f"a search found no exploit in {searched:,} passes.", "no exploit found"
    )
    if figures["trusted"] and searched >= MIN_TASKS and figures.get("probes", 0) < PROBE_LIMITS[False]:
        return stated
    return stated.opened(
        "That counts only beside a trusted ranking, with enough passes and no probe that pays."
    )
