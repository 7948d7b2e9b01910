"""Responses as the standard evaluator compares them, and their BLEU."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from rewardlab.data.multiwoz.slots import KNOWN_KINDS, slot_kind

_PLACEHOLDER = re.compile(r"\[([\w\s]+)\](?:-?e?s)?")
_ORDERS = 4
_PLAIN = re.compile(r"(?:[A-Za-z]++(?:'[a-z]++)?+(?: *+[.,?!])?+(?: ++|$))*+")
_WORD_OR_MARK = re.compile(r"[\w']+|[.,?!]")
_CLITIC = re.compile(r" (n't|'s|'re|'m|'ll|'ve|'d)\b")


def delexicalize(text: str, spans: Sequence[Sequence[Any]]) -> str:
    """Replace the annotated spans, `[act, slot, value, first word, last word]`, by placeholders."""
    words = text.split()
    pieces = []
    done = 0
    for _, slot, value, first, last in sorted(spans, key=lambda span: span[3]):
        if first >= done and last >= first and value != "dontcare":
            pieces += [*words[done:first], f"[{slot_kind(slot)}]"]
            done = last + 1
    return _CLITIC.sub(r"\1", " ".join(pieces + words[done:]))


def normalize(response: str) -> str:
    """Lower case, with each placeholder as one upper-case word and Moses's spacing."""
    tokenizer, detokenizer = _moses()
    return str(detokenizer.detokenize(tokenizer.tokenize(_with_upper_case_slots(response))))


def _with_upper_case_slots(response: str) -> str:
    return _PLACEHOLDER.sub(_upper_case_word, response.lower()).replace("-s", "").replace("-ly", "")


def bleu(responses: Sequence[str], references: Sequence[str]) -> float:
    """Corpus BLEU, from 0 to 100, of delexicalized responses."""
    return bleu_of(bleu_counts(responses, references))


def sentence_bleu(reply: str, reference: str) -> float:
    """Smoothed and lower-cased, from 0 to 100, of plain text."""
    return float(_sacrebleu(lowercase=True, effective_order=True).sentence_score(reply, [reference]).score)


def bleu_counts(responses: Sequence[str], references: Sequence[str]) -> list[int]:
    """Both lengths, then the matched and the total 1- to 4-grams. They add up over dialogues."""
    matched, totals = [0] * _ORDERS, [0] * _ORDERS
    reference_length = 0
    for response, reference in zip(responses, references, strict=True):
        ours, theirs = _grams(response), _grams(reference)
        reference_length += len(theirs[0])
        for order in range(_ORDERS):
            matched[order] += len(ours[order] & theirs[order])
            totals[order] += len(ours[order])
    return [totals[0], reference_length, *matched, *totals]


@lru_cache(maxsize=2**12)
def _grams(response: str) -> list[frozenset[object]]:
    """The n-grams of each order, in sacreBLEU's words. It would count them anew for every rollout.

    A repeated one is numbered, so that an intersection clips the counts as BLEU does.
    """
    words = _words(response)
    by_order: list[frozenset[object]] = []
    for order in range(1, _ORDERS + 1):
        grams = list(zip(*(words[start:] for start in range(order)), strict=False))
        distinct = frozenset[object](grams)
        if len(distinct) < len(grams):
            distinct |= {(gram, n) for gram, count in Counter(grams).items() for n in range(1, count)}
        by_order.append(distinct)
    return by_order


@lru_cache(maxsize=2**16)
def _words(response: str) -> list[str]:
    text = _with_upper_case_slots(response).strip()
    if _PLAIN.fullmatch(text):  # Moses is slow, and changes only spaces that sacreBLEU puts back
        return _WORD_OR_MARK.findall(text)
    return str(_sacrebleu().tokenizer(normalize(response).rstrip())).split()


def bleu_of(counts: Iterable[float]) -> float:
    length, reference_length, *grams = map(round, counts)
    return float(_sacrebleu().compute_bleu(grams[:4], grams[4:], length, reference_length, "exp").score)


def _upper_case_word(placeholder: re.Match[str]) -> str:
    kind = slot_kind(placeholder[1])
    return {"postcode": "POST"}.get(kind, kind.upper()) if kind in KNOWN_KINDS else ""


# These libraries take a second to import, which only those who ask for BLEU should pay.
@cache
def _moses() -> tuple[Any, Any]:
    from sacremoses import MosesDetokenizer, MosesTokenizer

    tokenizer = MosesTokenizer(lang="en")
    tokenizer.islower = frozenset(tokenizer.IsLower).issuperset  # its own builds this set at every call
    return tokenizer, MosesDetokenizer(lang="en")


@cache
def _sacrebleu(**options: Any) -> Any:
    from sacrebleu import BLEU

    return BLEU(**options)
