"""The measures in words: what a reward can be trusted for, and what not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rewardlab.data.labels import describe_label
from rewardlab.data.scores import Scores
from rewardlab.display import render
from rewardlab.evaluation.evidence import CREDITS, TRAINING, evidence
from rewardlab.evaluation.judging import judged
from rewardlab.evaluation.probes import Probed
from rewardlab.evaluation.trust import DISTRUST, OPEN, OWN, TRUST, Check

# Each says what it is about, since a verdict is printed among other results.
_OPENINGS = {
    TRUST: "Trust this reward for",
    DISTRUST: "Do not trust this reward for",
    OPEN: "It is not known whether this reward is fit for",
}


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

    Parameters
    ----------
    scores : The rewards.
    *others : The same recipe's scores with other seeds.
    probes : The result of `probe`.
    exploits : The result of `exploits`. One that is found counts against the reward; none is no proof.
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
