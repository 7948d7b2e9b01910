"""Scorers that need no learning. A reward is worth having only if it beats them."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rewardlab.data import Corpus, Floats, Rollout, Scores
from rewardlab.data.grades import graders_of, without_grades
from rewardlab.data.multiwoz.ledger import rule_rewards
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.data.words import sentiment

Rule = Callable[[Rollout], ArrayLike]  # a reward for each turn

BEST_BASELINE = "best baseline"
BASELINES = (
    "length, fewer words, placeholders, ledger rule, fewer turns, more turns, fewer failed calls, "
    "source mean, request alone, uniform, last turn, earlier turn, later turn, failed call, last call, "
    "writes cost, writes earn, earlier write, reaction sentiment"
).split(", ")


def _words(rollout: Rollout) -> list[int]:
    return [len(turn.response.split()) for turn in rollout.turns]


def _placeholders(rollout: Rollout) -> list[int]:
    return [len(PLACEHOLDER.findall(turn.text)) for turn in rollout.turns]


def _failed_calls(rollout: Rollout) -> list[int]:
    return [-sum(call.failed for call in turn.calls) for turn in rollout.turns]


def _last_call(rollout: Rollout) -> list[int]:
    last = max((index for index, turn in enumerate(rollout.turns) if turn.calls), default=None)
    return [-(index == last) for index in range(len(rollout.turns))]


def _reaction_sentiment(rollout: Rollout) -> list[float]:
    return list(map(sentiment, rollout.reactions))


def _has_reactions(corpus: Corpus) -> bool:
    return corpus.is_chats and any(any(rollout.reactions) for rollout in corpus.rollouts)


def _text_rules(corpus: Corpus) -> dict[str, Rule]:
    rules: dict[str, Rule] = {"length": _words}
    if not corpus.has_calls and any(any(_placeholders(rollout)) for rollout in corpus.rollouts):
        rules["placeholders"] = _placeholders
    if corpus.has_goals:
        rules["ledger rule"] = rule_rewards
    return rules


def turn_baselines(corpus: Corpus) -> dict[str, Rule]:
    """Those that this corpus gives something to count. "last call" and "failed call" blame that turn.

    Under "writes cost", every write costs 1, and later ones a little more.
    """
    rules: dict[str, Rule] = {
        "uniform": lambda rollout: np.ones(len(rollout.turns)),
        "last turn": lambda rollout: np.arange(len(rollout.turns)) == len(rollout.turns) - 1,
        "earlier turn": lambda rollout: -np.arange(len(rollout.turns)),
        "later turn": lambda rollout: np.arange(len(rollout.turns)),
    }
    rules |= _text_rules(corpus)
    if _has_reactions(corpus):
        rules["reaction sentiment"] = _reaction_sentiment
    if not corpus.has_calls:
        return rules
    from rewardlab.agents.steps.description import writes_by_turn

    writes = writes_by_turn(corpus)
    return rules | {
        "failed call": _failed_calls,
        "last call": _last_call,
        "writes cost": lambda rollout: -(1 + np.arange(len(rollout.turns)) / 1000) * writes(rollout),
        "writes earn": lambda rollout: np.array(writes(rollout), dtype=float),
        "earlier write": lambda rollout: -np.cumsum(writes(rollout)),
    }


def total_baselines(scores: Scores) -> dict[str, Floats]:
    """A total for each rollout. A baseline that this corpus gives nothing to count is left out."""
    corpus = without_grades(scores.corpus, graders_of(scores.whole.corpus, scores.label))
    rollouts = corpus.rollouts

    def summed(rule: Rule) -> Floats:
        return np.array([np.sum(rule(rollout)) for rollout in rollouts], dtype=float)

    totals = {name: summed(rule) for name, rule in _text_rules(corpus).items()}
    if corpus.has_calls:
        totals |= {"fewer words": -totals["length"], "fewer failed calls": summed(_failed_calls)}
    elif corpus.is_chats:
        totals["fewer words"] = -totals["length"]
    if _has_reactions(corpus):
        totals["reaction sentiment"] = np.array([np.mean(_reaction_sentiment(r)) for r in rollouts])
    groups = list(corpus.by_task.values()) if corpus.has_repeats else [rollouts]
    if any(len({len(rollout.turns) for rollout in group}) > 1 for group in groups):
        turns = np.array([len(rollout.turns) for rollout in rollouts], dtype=float)
        totals |= {"fewer turns": -turns, "more turns": turns}
    sources = {rollout.source for rollout in rollouts if not rollout.is_reference}
    if len(sources) > 1 and len(means := strengths(scores)):
        totals["source mean"] = means
    if (difficulty := scores.training.difficulty) and not corpus.has_repeats:
        totals["request alone"] = np.array([difficulty.get(r.dialogue_id, 0.0) for r in rollouts])
    return totals


def strengths(scores: Scores) -> Floats:
    """The mean label of each rollout's source: in training, or where that is unknown, on the other tasks."""
    training = scores.training
    corpus = scores.corpus
    if not (overall := training.source_means):
        table = scores.rollouts
        known = table["label"].notna()
        values = pd.DataFrame({"sum": table["label"].fillna(0), "count": known.astype(float)})
        others = values.groupby(table["source"]).transform("sum")
        others -= values.groupby([table["source"], corpus.task_numbers]).transform("sum")
        means = (others["sum"] / others["count"]).fillna(table["label"].mean())
        return np.asarray(means) if known.any() else np.array([])
    unknown = np.mean(list(overall.values()))
    by_fold = dict[int | None, Mapping[str, float]](enumerate(training.fold_source_means))
    known_to = (by_fold.get(training.folds.get(r.dialogue_id), overall) for r in corpus.rollouts)
    return np.array([of.get(r.source, unknown) for r, of in zip(corpus.rollouts, known_to, strict=True)])
