"""The chat kind: the features of a conversation that has neither structured goals nor tool calls.

A turn's result is part of the turn. In a conversation that is the *reaction*: the user's next message, or
after the last turn the rollout's `closing`. It carries most of the signal. Nothing later is read.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rewardlab.data import Corpus, Floats, Rollout, grouped
from rewardlab.data.words import joined_words, split_words, valences
from rewardlab.reward.kinds import Features
from rewardlab.reward.linear.reader import Feature, Matrix, Meaning, Noticed, Reader, Readings

if TYPE_CHECKING:
    from rewardlab.reward.neural.encoders import FrozenEncoder

SIDES = ("reply", "reaction")  # the groups of words, and of pairs of words
_FIRST = "first"  # the group of the words that a rollout's replies say for the first time
_NUMBER = "number"
_VECTOR = "vector"
_WORDS_OF = {"reply": "reply says", "reaction": "reaction says", _FIRST: "reply is the first to say"}
_NUMBERS = {
    "reply length": "length of the reply",
    "reply sentiment": "sentiment of the reply",
    "reply overlap": "words that the reply shares with the user's message",
    "reply repetition": "words that the reply shares with an earlier reply",
    "reaction length": "length of the reaction",
    "reaction sentiment": "sentiment of the reaction",
    "reaction overlap": "words that the reaction shares with the reply",
    "reaction repetition": "words that the reaction shares with an earlier message of the user",
    "no reaction": "no reaction follows",
}
_NUMBER_SIZE = 0.1  # a number's standard deviation in the fit, where a text's words have a length of 1
_SENTIMENT_SIZE = 0.3  # that of the reaction's sentiment
_REMEMBERED = 30  # earlier messages, among which a repetition is looked for
_SAMPLE = 200  # rollouts, from which the numbers' means are taken


@dataclass(frozen=True)
class ChatReader(Reader):
    predictor_penalties = (2.5,)

    reaction: bool
    marks_first_words: bool
    means: Mapping[str, float]  # of the numbers, so that a usual turn earns nothing for them
    encoder: "FrozenEncoder | None" = field(default=None, compare=False)

    @classmethod
    def of(cls, config: Any, pool: Corpus, features: Features | None, quiet: bool) -> Self:
        sample = pool.rollouts[:: len(pool.rollouts) // _SAMPLE + 1]
        by_turn = (numbers for rollout in sample for numbers in _numbers(rollout, config.reaction))
        values = grouped(pair for numbers in by_turn for pair in numbers.items())
        means = {name: round(float(np.mean(values[name])), 4) for name in values if name != "no reaction"}
        reader = cls(config.reaction, pool.has_repeats, means, features=features)
        if not config.embeddings:
            return reader
        from rewardlab.reward.neural.encoders import FrozenEncoder

        return replace(reader, encoder=FrozenEncoder.named(config.embeddings))

    @classmethod
    def from_json(cls, config: Any, stored: Mapping[str, Any], features: Features | None) -> Self:
        return cls(config.reaction, stored["marks_first_words"], stored["means"], features=features)

    def as_json(self) -> dict[str, Any]:
        return {"marks_first_words": self.marks_first_words, "means": self.means}

    def files(self) -> dict[str, bytes]:
        return self.encoder.files() if self.encoder else {}

    def with_files(self, config: Any, folder: Path) -> Self:
        if not config.embeddings:
            return self
        from rewardlab.reward.neural.encoders import FrozenEncoder

        return replace(self, encoder=FrozenEncoder.stored(folder))

    def __str__(self) -> str:
        return "it reads each reply" + " and the user's next message" * self.reaction

    def read_all(self, rollouts: Sequence[Rollout], pool: Corpus | None = None) -> Readings:
        if self.encoder:  # in large batches
            self.encoder.learn(text for rollout in rollouts for _, _, text in self._texts(rollout))
        return super().read_all(rollouts, pool)

    def read(self, rollout: Rollout) -> Iterator[Noticed]:
        said: set[Feature] = set()
        for turn, side, text in self._texts(rollout):
            if phrases := _phrases(side, text):
                yield Noticed(turn, phrases, len(phrases) ** -0.5)
            if self.marks_first_words and side == "reply":
                new = [(_FIRST, *phrase[1:]) for phrase in phrases if len(phrase) == 2 and phrase not in said]
                said.update(phrases)
                yield Noticed(turn, new, 0.25)
            if self.encoder:
                yield _of_vector(turn, side, self.encoder.vector(text))
        for turn, numbers in enumerate(_numbers(rollout, self.reaction)):
            centred = [value - self.means.get(name, 0) for name, value in numbers.items()]
            yield Noticed(turn, list(zip(repeat(_NUMBER), numbers)), centred)

    def _texts(self, rollout: Rollout) -> Iterator[tuple[int, str, str]]:
        for turn, texts in enumerate(zip(rollout.turns, rollout.reactions, strict=True)):
            both = zip(SIDES, (texts[0].response, texts[1] * self.reaction), strict=True)
            yield from ((turn, side, text) for side, text in both if text)

    def word_rewards(self, rollout: Rollout, weights: Mapping[Feature, float]) -> list[dict[str, Any]]:
        """For each turn and side, what each word adds: alone, as half of a pair, and by its sentiment."""
        turns: list[dict[str, Any]] = [{side: Counter() for side in SIDES} for _ in rollout.turns]
        for turn, side, text in self._texts(rollout):
            phrases = _phrases(side, text)
            for phrase in filter(weights.__contains__, phrases):
                for word in phrase[1:]:
                    turns[turn][side][word] += weights[phrase] / len(phrases) ** 0.5 / len(phrase[1:])
            for word, part in valences(_split(text).words):
                turns[turn][side][word] += part * weights.get((_NUMBER, f"{side} sentiment"), 0)
        return turns

    def describe(self, feature: Feature) -> Meaning:
        group, *rest = feature
        if group == _NUMBER:
            return Meaning(_NUMBERS[rest[0]], "measure")
        if group == _VECTOR:
            return Meaning(f"dimension {rest[1]} of the {rest[0]}'s vector", "embedding")
        return Meaning(f"{_WORDS_OF[group]} “{joined_words(feature[1:])}”", group.replace(_FIRST, "reply"))

    def words_in(self, feature: Feature) -> Sequence[str]:
        return feature[1:] if feature[0] in _WORDS_OF else ()

    def penalties(self, size: float) -> Sequence[float]:
        """`scales` gives a rollout's features a variance of 1, so these suit a corpus of any size."""
        return (2.5, 0.8, 0.25) if self.marks_first_words else (2.5,)

    def scales(self, features: Sequence[Feature], turns: Matrix, totals: Matrix) -> Floats:
        """TF-IDF for words, and a fixed standard deviation for each number."""
        groups = np.array([feature[0] for feature in features])
        count = turns.shape[0]
        squares = turns.power(2).sum(0) / count
        sizes = [_SENTIMENT_SIZE if f == (_NUMBER, "reaction sentiment") else _NUMBER_SIZE for f in features]
        scales: Floats = sizes / np.sqrt(squares.clip(1e-12))
        rarity = 1 + np.log((1 + count) / (1 + np.bincount(turns.indices, minlength=len(features))))
        for group in {*_WORDS_OF, _VECTOR}.intersection(groups):
            is_in = groups == group
            scales[is_in] = rarity[is_in] / np.sqrt(rarity[is_in] ** 2 @ squares[is_in])
        variances = totals.power(2).mean(0) - totals.mean(0) ** 2
        return scales / (np.sqrt(variances.clip(0) @ scales**2) or 1)


class _Text(NamedTuple):
    words: list[str]
    distinct: frozenset[str]
    valence: float


@lru_cache(maxsize=2**12)
def _split(text: str) -> _Text:
    words = split_words(text)
    return _Text(words, frozenset(words), sum(part for _, part in valences(words)))


def _phrases(side: str, text: str) -> list[Feature]:
    """Each word and pair of words, once."""
    words = _split(text).words
    return list(dict.fromkeys(chain(zip(repeat(side), words), zip(repeat(side), words, words[1:]))))


def _of_vector(turn: int, side: str, vector: Floats) -> Noticed:
    reason = [f"meaning of the {side}, as the encoder reads it"]
    return Noticed(turn, [(_VECTOR, side, i) for i in range(len(vector))], vector, lambda _: reason)


def _numbers(rollout: Rollout, with_reaction: bool) -> Iterator[dict[str, float]]:
    replies: list[frozenset[str]] = []
    messages: list[frozenset[str]] = []
    for turn, reaction in zip(rollout.turns, rollout.reactions, strict=True):
        reply = _split(turn.response)
        messages.append(_split(turn.user).distinct)
        numbers = {
            "reply length": math.log1p(len(reply.words)),
            "reply sentiment": reply.valence,
            "reply overlap": _overlap(reply.distinct, messages[-1:]),
            "reply repetition": _overlap(reply.distinct, replies),
        }
        replies.append(reply.distinct)
        if with_reaction and reaction:
            heard = _split(reaction)
            numbers |= {
                "reaction length": math.log1p(len(heard.words)),
                "reaction sentiment": heard.valence,
                "reaction overlap": _overlap(heard.distinct, replies[-1:]),
                "reaction repetition": _overlap(heard.distinct, messages),
            }
        elif with_reaction:
            numbers["no reaction"] = 1.0
        yield numbers


def _overlap(words: frozenset[str], others: Sequence[frozenset[str]]) -> float:
    """The Jaccard similarity to the most similar of the others."""
    best = 0.0
    for other in others[-_REMEMBERED:]:
        if shared := len(words & other):
            best = max(best, shared / (len(words) + len(other) - shared))
    return best
