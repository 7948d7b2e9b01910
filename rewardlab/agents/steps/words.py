"""The words of a text, in any script."""

import re
from functools import lru_cache

# Japanese, Chinese, Korean, Thai, Lao, Myanmar and Khmer. Spaces do not part their words, so each
# character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ASCII_SEPARATORS = str.maketrans({code: " " for code in range(128) if not chr(code).isalnum()})
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_OPENING = 120  # characters


def split_words(text: str) -> list[str]:
    text = text.replace("\\n", " ").lower()
    return text.translate(_ASCII_SEPARATORS).split() if text.isascii() else _WORD.findall(text)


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
