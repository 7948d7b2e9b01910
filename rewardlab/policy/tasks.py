"""What a policy learns from and is judged on: recorded dialogues, and the measures of replies."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Corpus, Dialogue, Floats, Rollout, Turn, label_of
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.multiwoz import evaluator
from rewardlab.data.multiwoz.evaluator import DATABASE_DOMAINS, Database
from rewardlab.data.multiwoz.rollouts import PART_FILES, is_root, read_part
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.scores import label_for
from rewardlab.data.simulator import restaurants
from rewardlab.data.tasks import hashed_fraction
from rewardlab.errors import InputError
from rewardlab.evaluation.bootstrap import Estimate, ratio
from rewardlab.files.reading import PathLike, digest
from rewardlab.policy.decoding import Context
from rewardlab.policy.likelihood import Examples

Judge = Callable[[Rollout], Mapping[str, float]]
Facts = Callable[[Rollout, int], Sequence[str]]

VALID_SHARE = 0.15
TEST_SHARE = 0.2
_WORD = re.compile(r"\[[^][]+\]|\w+(?:'\w+)?")


@dataclass(frozen=True, repr=False)
class Task:
    """One recorded rollout for each dialogue. A policy answers its user turns anew, turn by turn."""

    train: Sequence[Rollout]
    valid: Sequence[Rollout]
    test: Sequence[Rollout]
    judge: Judge
    facts: Facts

    def __post_init__(self) -> None:
        if not (self.train and self.valid and self.test):
            raise InputError(f"A policy needs dialogues in all three parts, and has {self}. Add more.")

    def contexts(self, recorded: Sequence[Rollout], history: int) -> list[Context]:
        """Each turn's context: the last `history` utterances as they were recorded, and its facts."""
        contexts = []
        for rollout in recorded:
            said: list[str] = []
            for index, turn in enumerate(rollout.turns):
                said.append(f"user: {turn.user}")
                contexts.append(Context(" ".join(said[-history:]), tuple(self.facts(rollout, index))))
                said.append(f"system: {turn.response}")
        return contexts

    def examples(self, recorded: Sequence[Rollout], history: int) -> Examples:
        return Examples(self.contexts(recorded, history), [t.response for r in recorded for t in r.turns])

    def judged(self, rollout: Rollout, recorded: Rollout) -> Rollout:
        score = evaluator.bleu(rollout.responses, recorded.responses)
        return replace(rollout, metrics={**self.judge(rollout), "bleu": score})

    @cached_property
    def fingerprint(self) -> str:
        """Of the dialogues and of what the outcome makes of them, for telling runs apart."""
        parts = (self.train, self.valid, self.test)
        return digest([[repr(self.judge(rollout)) + repr(rollout) for rollout in part] for part in parts])

    def __repr__(self) -> str:
        train, valid, test = map(len, (self.train, self.valid, self.test))
        return f"{train:,} training, {valid:,} validation and {test:,} test dialogues"


def answered(recorded: Sequence[Rollout], responses: Sequence[str], name: str) -> list[Rollout]:
    """The recorded dialogues with these responses in place of their own, not yet judged."""
    said = iter(responses)

    def anew(turn: Turn) -> Turn:
        kept = Turn(user=turn.user, state=turn.state, domains=turn.domains, number=turn.number)
        return kept.saying(next(said))

    named = (replace(r, rollout_id=name, source=name, is_reference=False, metrics={}) for r in recorded)
    return [replace(rollout, turns=tuple(map(anew, rollout.turns))) for rollout in named]


def load_task(
    data: PathLike | Corpus = "",
    *,
    outcome: Callable[[Rollout], Any] | None = None,
    fields: Mapping[str, str] | None = None,
    full: bool = False,
) -> Task:
    """The demo, a MultiWOZ folder, or any corpus.

    A corpus gives its reference rollouts, or else each dialogue's best. `outcome(rollout)` judges
    new responses: it returns a success, or a mapping of metrics. Without one, BLEU is all there is.
    `full` trains on MultiWOZ's training part, not on its validation part.
    """
    if isinstance(data, Corpus):
        corpus = data
    elif data and is_root(Path(data)):
        task = _multiwoz(Path(data), full)
        return replace(task, judge=_checked(outcome)) if outcome else task
    else:
        corpus = load_corpus(data, fields=fields) if data else restaurants.recorded_dialogues(500)
    is_demo = corpus.origin.format == "demo"
    default_judge = restaurants.judge if is_demo else lambda rollout: {}
    judge = _checked(outcome) if outcome else default_judge
    label = label_for(corpus, None)
    parts = corpus.split(valid=VALID_SHARE, test=TEST_SHARE)
    train, valid, test = ([_recorded(dialogue, label) for dialogue in part] for part in parts)

    def facts(rollout: Rollout, index: int) -> list[str]:
        state = rollout.turns[index].state
        return _beliefs(state) + (restaurants.looked_up(state) if is_demo else [])

    return Task(train, valid, test, judge, facts)


def _recorded(dialogue: Dialogue, label: Mapping[str, float]) -> Rollout:
    def merit(rollout: Rollout) -> tuple[bool, float]:
        value = label_of(rollout, label)
        return rollout.is_reference, -math.inf if math.isnan(value) else value

    return replace(max(dialogue.rollouts, key=merit), is_reference=True)


def _beliefs(state: object) -> list[str]:
    """`{"hotel": {"area": "north"}}` holds the facts `hotel area` and `hotel area north`."""
    if not isinstance(state, Mapping):
        return [flat_text(state)] if state else []
    filled = {name: part for name, part in state.items() if part}
    return [f"{name} {fact}".strip() for name in filled for fact in ("", *_beliefs(filled[name]))]


def _checked(outcome: Callable[[Rollout], Any]) -> Judge:
    def judge(rollout: Rollout) -> dict[str, float]:
        given = outcome(rollout)
        try:
            named = given if isinstance(given, Mapping) else {"success": given}
            return {"success": float(named["success"])} | {name: float(named[name]) for name in named}
        except (TypeError, ValueError, KeyError):
            raise InputError(
                f"The outcome function gave {given!r:.80} for dialogue {rollout.dialogue_id!r}. "
                'Return True or False, or a mapping of numbers with a "success".'
            ) from None

    return judge


def _multiwoz(root: Path, full: bool) -> Task:
    parts = {name: read_part(root / PART_FILES[name]) for name in ("val", "test", *["train"] * full)}
    humans = {name: human for part in parts.values() for name, human in part.items()}
    database = Database(root / "db")

    def judge(rollout: Rollout) -> dict[str, float]:
        return evaluator.task_metrics(rollout, humans[rollout.dialogue_id].booked, database)

    def facts(rollout: Rollout, index: int) -> list[str]:
        """The belief's slots; and of the active domain its count of venues, and whether it is booked."""
        turn = rollout.turns[index]
        booked = humans[rollout.dialogue_id].booked
        assert isinstance(turn.state, Mapping)
        slots_named = [f"{domain} {slot}" for domain, slots in turn.state.items() for slot in slots]
        for domain in turn.domains or ():
            slots_named += [f"active {domain}", *(f"active {slot}" for slot in turn.state.get(domain, ()))]
            if domain in DATABASE_DOMAINS:
                count = len(database.query(domain, turn.state.get(domain, {})))
                slots_named.append(f"count {count if count < 3 else 'few' if count < 10 else 'many'}")
            if domain in booked[index]:
                is_earlier = index and domain in booked[index - 1]
                slots_named.append("booked earlier" if is_earlier else "booked now")
        return slots_named

    recorded = {name: [human.rollout for human in part.values()] for name, part in parts.items()}
    if full:
        return Task(recorded["train"], recorded["val"], recorded["test"], judge, facts)
    shuffled = sorted(recorded["val"], key=lambda rollout: hashed_fraction(rollout.dialogue_id, 0))
    cut = round(VALID_SHARE * len(shuffled))
    return Task(shuffled[cut:], shuffled[:cut], recorded["test"], judge, facts)


def distinct_ngrams(texts: Sequence[str], n: int) -> int:
    """Of lower-case words and placeholders, without punctuation."""
    sentences = [_WORD.findall(text.lower()) for text in texts]
    return len({tuple(words[i : i + n]) for words in sentences for i in range(len(words) - n + 1)})


def commonest_share(replies: Sequence[str]) -> float:
    """Near 1 for a policy that says "That's great!" to everything."""
    counts = Counter(" ".join(re.findall(r"\w+", reply.lower())) for reply in replies)
    return max(counts.values()) / len(replies)


def estimates(
    rollouts: Sequence[Rollout], recorded: Sequence[Rollout], judge: Judge, resamples: Floats
) -> dict[str, Estimate]:
    """In points. Combined is (inform + success) / 2 + BLEU, of whichever of the two the task has."""
    verdicts = pd.DataFrame(map(judge, rollouts))
    size = len(rollouts)
    by_name = {
        name: ratio(100 * verdicts[metric].to_numpy(), np.ones(size), resamples)
        for name, metric in (("inform", "match"), ("success", "success"))
        if metric in verdicts
    }
    said, meant = ([rollout.responses for rollout in part] for part in (rollouts, recorded))
    counts = np.array(list(map(evaluator.bleu_counts, said, meant)))
    resampled_bleu = np.array([evaluator.bleu_of(row) for row in resamples @ counts])
    fluency = Estimate(evaluator.bleu_of(counts.sum(0)), resampled_bleu, size)
    share = 1 / max(len(by_name), 1)
    value = fluency.value + share * sum(estimate.value for estimate in by_name.values())
    resampled = fluency.resampled + share * sum(estimate.resampled for estimate in by_name.values())
    # A resample repeats dialogues, and so has fewer distinct trigrams. Only seeds can give them an interval.
    trigrams = distinct_ngrams([text for texts in said for text in texts], 3)
    diversity = Estimate(trigrams, np.full(len(resamples), float(trigrams)), size)
    return by_name | {"bleu": fluency, "combined": Estimate(value, resampled, size), "trigrams": diversity}


def measures(rollouts: Sequence[Rollout], recorded: Sequence[Rollout], judge: Judge) -> dict[str, float]:
    by_name = estimates(rollouts, recorded, judge, np.zeros((0, len(rollouts))))
    return {name: estimate.value for name, estimate in by_name.items()}
