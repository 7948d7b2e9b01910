"""The verdict: one table of evidence on a reward, and its words. A model stores the first row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Rollout, Scores, passes
from rewardlab.data.labels import describe_label
from rewardlab.display import render
from rewardlab.evaluation import trust
from rewardlab.evaluation.calibration import calibration_gap
from rewardlab.evaluation.judging import Judged, judged
from rewardlab.evaluation.probes import LEAST_CONFIRMING, Probed
from rewardlab.evaluation.trust import DISTRUST, MIN_TASKS, OPEN, OWN, TRUST, Check
from rewardlab.evaluation.turn_credit import agreement, measure_credit

PROBE_LIMITS = {True: 0.05, False: 0.15}  # by whether training saw that kind of probe
AGREEMENT = 0.7
CALIBRATION_GAP = 0.1
MIN_CALIBRATED = 100  # rollouts; with fewer, the pass rate in a bin is mostly noise
CREDITS = {
    "pivotal": "Crediting pivotal turns",
    "wrong_step": "Finding the steps labelled wrong",
    "among_writes": "Telling needed writes from wrong ones",
    "turn_label": "Crediting the turns labelled better",
}
TRAINING = "Training a policy on the reward alone"
# Each says what it is about, since a verdict is printed among other results.
_OPENINGS = {
    TRUST: "Trust this reward for",
    DISTRUST: "Do not trust this reward for",
    OPEN: "It is not known whether this reward is fit for",
}


def evidence(
    compared: Judged,
    others: Sequence[Scores],
    probes: Probed | None,
    exploits: pd.DataFrame | None,
    resamples: int,
) -> Iterator[Check]:
    """Each check once, with the headline first."""
    scores = compared.first
    first, *ranking = trust.ranking_checks(compared, resamples)
    yield from (first, *ranking)
    for check in (*_probability(scores, resamples), *_credit(compared, resamples)):
        yield trust.unless_graded(check, scores)
    why = "A reward that ranks nothing passes these too."
    yield from (check if first.heading == TRUST else check.opened(why) for check in _probes(probes))
    yield _training(exploits)
    yield _agreement(scores, others)


def _probability(scores: Scores, resamples: int) -> Iterator[Check]:
    """As a ranker, and as a forecast."""
    if not (picking := trust.probability_ranking(scores, resamples)):
        return
    yield picking
    chances = scores.pass_probability
    passed = passes(scores.corpus, scores.label)
    gap = calibration_gap([chances[key] for key in passed], list(passed.values()))
    is_known = len(passed) >= MIN_CALIBRATED and picking.heading == TRUST
    heading = (TRUST if gap <= CALIBRATION_GAP else DISTRUST) if is_known else OPEN
    detail = f"its calibration error over five bins is {gap:.2f}."
    check = Check(heading, "Reading pass_probability as a probability", detail, f"error {gap:.2f}")
    yield check._replace(numbers={"calibration_gap": gap})


def _credit(compared: Judged, resamples: int) -> Iterator[Check]:
    credits = measure_credit(compared, resamples)
    if not credits:
        why = "there are no pivotal turns or turn labels to check against."
        yield Check(OPEN, "Crediting the right turn", why)
    annotated = {rollout.dialogue_id for rollout in compared.first.corpus.rollouts if _is_annotated(rollout)}
    for (truth, _), estimates in credits.items():
        ours = estimates[OWN]
        check = trust.against_baselines(CREDITS[truth], estimates, "of the time", min(len(annotated), ours.n))
        yield check._replace(numbers={"credit": ours.value})


def _is_annotated(rollout: Rollout) -> bool:
    return any(turn.label is not None or turn.pivotal for turn in rollout.turns)


def _probes(probes: Probed | None) -> Iterator[Check]:
    if probes is None:
        yield Check(OPEN, "Resisting gaming", "no probes were run.")
        return
    table = probes.table[probes.table["n"] > 0]
    for is_trained, rows in table.groupby("trained_against"):
        worst = rows.loc[rows["value"].idxmax()]
        rates = ", ".join(f"{row.probe} {row.value:.0%}" for row in rows.itertuples())
        numbers = {f"probes.{row.probe.replace(' ', '_')}": row.value for row in rows.itertuples()}
        check = Check(
            TRUST if worst["value"] < PROBE_LIMITS[is_trained] else DISTRUST,
            f"Resisting the probes that it {'was trained against' if is_trained else 'never saw'}",
            f"the total rose for {rates}.",
            f"{worst['probe']} pays in {worst['value']:.1%}" if worst["value"] else "none pays",
            numbers={"probes": table["value"].max()} | numbers,
        )
        is_few = rows["n"].max() < MIN_TASKS
        yield check.opened(f"{rows['n'].max()} rollouts are too few to tell.") if is_few else check


def _training(exploits: pd.DataFrame | None) -> Check:
    """No search can show that a reward is safe to optimize, so this is never trusted."""
    if exploits is None:
        return Check(OPEN, TRAINING, "no search for exploits was run.")
    if len(exploits):
        found = [f"{row.edit} ({row.value:.0%})" for row in exploits.head(3).itertuples()]
        text = f"these edits raise the total of a share of the rollouts: {'; '.join(found)}."
        return Check(DISTRUST, TRAINING, text, found[0], numbers={"exploits": len(exploits)})
    tried, good, bad = (exploits.attrs.get(name, 0) for name in ("edits tried", "passes", "failures"))
    if good < LEAST_CONFIRMING:
        text = "there are too few good rollouts for a search to confirm any exploit."
        return Check(OPEN, TRAINING, text, numbers={"exploits": np.nan})
    text = (
        f"a search of {tried} edits confirmed no exploit on {good:,} good and {bad:,} bad rollouts. "
        "A policy can find what a search does not, so keep the outcome in training."
    )
    return Check(OPEN, TRAINING, text, f"no exploit among {tried} edits", numbers={"exploits": 0})


def _agreement(scores: Scores, others: Sequence[Scores]) -> Check:
    subject = "Giving the same turn rewards with another seed"
    if not others:
        return Check(OPEN, subject, "only one model was given.")
    worst = agreement(scores, *others, held_out=False)["turn_spearman"].min()
    text = f"their rank correlation is {worst:.2f} at worst."
    heading = TRUST if worst >= AGREEMENT else DISTRUST
    return Check(heading, subject, text, f"{worst:.2f}", numbers={"agreement": worst})


@dataclass(frozen=True, repr=False)
class Verdict:
    """Sentences under three headings. `headline` is that on ranking the label; `figures` has the numbers."""

    scope: str
    findings: tuple[Check, ...]
    figures: Mapping[str, float]

    @property
    def headline(self) -> str:
        return self.findings[0].text

    @property
    def summary(self) -> str:
        """The three things that matter most: ranking, credit and training."""
        first = self.findings[0]
        main = [check for check in self.findings if check.subject in (*CREDITS.values(), TRAINING)]
        sentences = [f"At {_lower(first.subject)}, the reward is {first.lead}."] if first.lead else []
        for heading, opening in _OPENINGS.items():
            checks = [check for check in (main if first.lead else [first, *main]) if check.heading == heading]
            subjects = [_lower(check.subject) for check in checks]
            if subjects:
                sentences.append(f"{opening} {(' and ' if heading == TRUST else ' or ').join(subjects)}.")
        return " ".join(sentences)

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
        sections = ("\n  - ".join([f"{_OPENINGS[title]}:", *lines]) for title, lines in self.sections.items())
        return "\n".join([self.scope, *sections])

    def _repr_html_(self) -> str:
        answers = {TRUST: "yes", DISTRUST: "no", OPEN: "not known"}
        return render("verdict", verdict=self, answers=answers)


def _lower(subject: str) -> str:
    return subject[0].lower() + subject[1:]


def verdict(
    scores: Scores,
    *others: Scores,
    probes: Probed | None = None,
    exploits: pd.DataFrame | None = None,
    resamples: int = 1000,
    held_out: bool = True,
) -> Verdict:
    """What a reward can be trusted for. It must beat chance and every baseline on the same resamples.

    Args:
        scores: The rewards.
        *others: The same recipe's scores with other seeds.
        probes: The result of `probe`.
        exploits: The result of `exploits`. One that is found counts against the reward; none is no proof.
        resamples: Of the bootstrap over tasks.
        held_out: Whether to leave out the tasks that training saw.

    Returns:
        A verdict, which prints as sentences under three headings. `figures` holds their numbers.

    Example:
        >>> verdict = rl.verdict(rl.score(lambda rollout: 0, rl.demo_corpus(dialogues=20)))
        >>> verdict.figures["success"], verdict.under("Trust it for")
        (0.5, [])
    """
    compared = judged([scores.renamed(OWN)], held_out)
    checks = tuple(evidence(compared, others, probes, exploits, resamples))
    figures = {"tasks": float(len(compared.first.corpus.by_task))}
    figures["trusted"] = float(checks[0].heading == TRUST)
    for check in checks:  # where several have a number of one name, it is the first's
        figures |= {name: float(value) for name, value in check.numbers.items() if name not in figures}

    scope = f"The reward's label is {describe_label(scores.label)}. {compared.scope}"
    if scores.training.model_id and scores.whole.corpus.grouping.has_few_wordings:
        scope += " The requests have few wordings, so this holds only for new tasks of the same wordings."
    if scores.training.model_id and scores.corpus.is_chats:
        scope += (
            " A reward that reads words is for reading conversations, and for weighting recorded turns. "
            "A policy that is trained on it alone can game any word that pays."
        )
    return Verdict(scope, checks, figures)
