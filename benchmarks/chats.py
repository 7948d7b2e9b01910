"""People's conversations with one rating each: is the reward right about their turns, and how fast is it?

    python -m benchmarks.chats    # after: rewardlab download uss

Each third of the conversations is judged by models that learned from the ratings of the other two.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

import rewardlab as rl
from benchmarks.common import DATA, save_tables, seconds
from rewardlab.data.words import sentiment

USS = Path(os.environ.get("USS", "data/uss"))
CHATS = DATA / "chats"
SETS = {
    "USS: MWOZ": (USS / "mwoz.csv", {}),
    "USS: ReDial": (USS / "redial.csv", {}),
    "conture": (CHATS / "conture.csv.gz", {}),
    "casino": (CHATS / "casino.csv.gz", {"speakers": ["first"], "label": "other_satisfaction"}),
    "persuasion": (CHATS / "persuasion.csv.gz", {"speakers": ["persuader"], "label": "donated"}),
}
RULES = {
    "reaction sentiment": lambda rollout: list(map(sentiment, rollout.reactions)),
    "earlier turn": lambda rollout: -np.arange(len(rollout.turns)),
    "later turn": lambda rollout: np.arange(len(rollout.turns)),
}
GAP = 0.5  # between two turns' mean ratings, from which one of them counts as better


def credit(corpus, rewards):
    """How often the better of two turns earns more, averaged over conversations."""
    shares = []
    for rollout, earned in zip(corpus.rollouts, map(np.array, rewards), strict=True):
        labels = np.array([turn.label for turn in rollout.turns], dtype=float)
        is_better = labels[:, None] - labels >= GAP - 1e-9
        if is_better.any():
            shares.append((np.sign(earned[:, None] - earned)[is_better].mean() + 1) / 2)
    return np.mean(shares) if shares else np.nan


def explained_by_position(rewards):
    """The share of the rewards' variance that a mean for each turn's number explains."""
    table = pd.DataFrame([row for earned in rewards for row in enumerate(earned)], columns=["turn", "reward"])
    return table.groupby("turn")["reward"].transform("mean").var() / table["reward"].var()


def ridge(train, label):
    """The peer: scikit-learn's TF-IDF and ridge regression on the same text. Returns its reward function."""
    vectorizers = [TfidfVectorizer(ngram_range=(1, 2), min_df=3) for _ in range(2)]

    def texts(rollouts):
        return [t.text for r in rollouts for t in r.turns], [t for r in rollouts for t in r.reactions]

    turns = sparse.hstack(
        [v.fit_transform(t) for v, t in zip(vectorizers, texts(train.rollouts), strict=True)]
    )
    owners = np.repeat(np.arange(len(train.rollouts)), [len(r.turns) for r in train.rollouts])
    totals = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners))))) @ turns
    penalty = 10 * (totals.power(2).mean(0) - np.square(totals.mean(0))).sum()
    weights = Ridge(penalty).fit(totals, [r.metrics[label] for r in train.rollouts]).coef_
    return lambda r: (
        sparse.hstack([v.transform(t) for v, t in zip(vectorizers, texts([r]), strict=True)]) @ weights
    )


def quality(name):
    corpus = rl.load_corpus(SETS[name][0], **SETS[name][1])
    model = rl.train(corpus, folds=3, quiet=True)
    [label] = model.config.label
    fold_of = model.score(corpus).training.folds
    ridges = [ridge(corpus.filter(lambda r, k=k: fold_of[r.dialogue_id] != k), label) for k in range(3)]
    outcomes = [rollout.metrics[label] for rollout in corpus.rollouts]
    rewards = {
        "reward": model.rewards(corpus.rollouts),
        "reply alone": rl.train(corpus, folds=3, reaction=False, quiet=True).rewards(corpus.rollouts),
        "ridge": [ridges[fold_of[rollout.dialogue_id]](rollout) for rollout in corpus.rollouts],
    }
    by_rule = {rule: list(map(RULES[rule], corpus.rollouts)) for rule in RULES}
    totals = {scorer: list(map(np.sum, rewards[scorer])) for scorer in ("reward", "ridge")}
    totals["mean sentiment"] = list(map(np.mean, by_rule["reaction sentiment"]))
    of_turns = {scorer: credit(corpus, earned) for scorer, earned in (rewards | by_rule).items()}
    of_totals = {scorer: stats.spearmanr(outcomes, total)[0] for scorer, total in totals.items()}
    position = {"position explains": explained_by_position(rewards["reward"])}
    return {"data": name, **of_turns}, {"data": name, "label": label, **of_totals, **position}


def speed(times):
    """Each copy has a word of its own in every text, so that nothing is read only once for all copies."""
    corpus = rl.load_corpus(SETS["USS: MWOZ"][0])

    def copied(rollout, copy):
        for place, turn in enumerate(rollout.turns):
            rollout = rollout.with_turn(place, user=f"{turn.user} u{copy}", response=f"{turn.text} r{copy}")
        return replace(rollout, dialogue_id=f"{copy}-{rollout.dialogue_id}")

    rollouts = [copied(rollout, copy) for copy in range(times) for rollout in corpus.rollouts]

    def parts():
        return rl.Corpus.from_rollouts(rollouts).split(valid=0.1, test=0)[:2]

    taken = {
        "ridge": min(seconds(ridge, rl.Corpus.from_rollouts(rollouts), "rating") for _ in range(2)),
        "one fit": min(seconds(lambda *given: rl.train(*given, quiet=True), *parts()) for _ in range(2)),
        "3 folds, with the verdict": seconds(lambda: rl.train(rl.Corpus.from_rollouts(rollouts), quiet=True)),
    }
    return {"conversations": len(rollouts)} | {name: f"{time:.1f} s" for name, time in taken.items()}


if __name__ == "__main__":
    of_turns, of_totals = zip(*map(quality, SETS), strict=True)
    save_tables(
        "chats", turns=pd.DataFrame(of_turns).dropna(), ratings=of_totals, speed=[speed(1), speed(10)]
    )
