"""The words of a text, in any script, and its sentiment."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

# Japanese, Chinese, Korean, Thai, Lao, Myanmar and Khmer. Spaces do not part their words, so each
# character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ASCII_SEPARATORS = str.maketrans({code: " " for code in range(128) if not chr(code).isalnum()})
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_OPENING = 120  # characters
_NEGATIONS = frozenset("not t never cannot nothing none nope without dont cant didnt doesnt isnt".split())
_MAX_FELT = 1000  # characters of which the sentiment is read, since VADER's time is quadratic


def split_words(text: str) -> list[str]:
    text = text.replace("\\n", " ").lower()
    return text.translate(_ASCII_SEPARATORS).split() if text.isascii() else _WORD.findall(text)


@lru_cache(maxsize=2**16)
def joined_words(words: tuple[str, ...]) -> str:
    """As they were written, which may be without spaces.

    >>> joined_words(("don", "t")), joined_words(("t", "care"))
    ("don't", "n't care")
    """
    text = re.sub(r"^t\b", "n't", re.sub(r" (?=(t|s|m|d|ll|re|ve)\b)", "'", " ".join(words)))
    return re.sub(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])", "", text)


@lru_cache(maxsize=2**12)
def words(text: str) -> frozenset[str]:
    return frozenset(split_words(text))


def first_words(text: str, count: int) -> list[str]:
    return [word for word in _WORD.findall(text[:_OPENING].lower()) if word.isalpha()][:count]


def name_parts(name: str) -> list[str]:
    """The words of a tool's name.

    >>> name_parts("mcp__github__createPullRequest")
    ['mcp', 'github', 'create', 'pull', 'request']
    """
    return [part.lower() for part in _NAME_PART.findall(name)]


@lru_cache(maxsize=2**17)
def sentiment(text: str) -> float:
    """VADER's compound score, from −1 to 1. It knows English and emoji, and gives other text 0."""
    return float(_vader().polarity_scores(text[:_MAX_FELT])["compound"])


def valences(words: Sequence[str]) -> list[tuple[str, float]]:
    """The words that carry a feeling, each with its part of a sentiment from −1 to 1.

    It is VADER's lexicon with negation alone. Its other rules take ten times as long.
    """
    lexicon = _vader().lexicon
    felt = [
        (word, lexicon[word] * (1 if _NEGATIONS.isdisjoint(words[max(place - 3, 0) : place]) else -0.74))
        for place, word in enumerate(words)
        if word in lexicon
    ]
    norm = math.sqrt(sum(value for _, value in felt) ** 2 + 15)
    return [(word, value / norm) for word, value in felt]


@cache
def _vader() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()
