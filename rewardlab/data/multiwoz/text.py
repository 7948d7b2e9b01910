"""Responses as the standard evaluator compares them, and their BLEU."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from rewardlab.data.multiwoz.slots import KNOWN_KINDS, slot_kind

_PLACEHOLDER = re.compile(r"\[([\w\s]+)\](?:-?e?s)?")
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


@lru_cache(maxsize=2**15)
def normalize(response: str) -> str:
    """Lower case, with each placeholder as one upper-case word and Moses's spacing."""
    text = _PLACEHOLDER.sub(_upper_case_word, response.lower())
    tokenizer, detokenizer = _moses()
    return str(detokenizer.detokenize(tokenizer.tokenize(text.replace("-s", "").replace("-ly", ""))))


def bleu(responses: Sequence[str], references: Sequence[str]) -> float:
    """Corpus BLEU, from 0 to 100, of delexicalized responses."""
    return bleu_of(bleu_counts(responses, references))


def sentence_bleu(reply: str, reference: str) -> float:
    """Smoothed and lower-cased, from 0 to 100, of plain text."""
    return float(_sacrebleu(lowercase=True, effective_order=True).sentence_score(reply, [reference]).score)


def bleu_counts(responses: Sequence[str], references: Sequence[str]) -> list[int]:
    """Both lengths, then the matched and the total 1- to 4-grams. They add up over dialogues."""
    score = _sacrebleu().corpus_score(list(map(normalize, responses)), [list(map(normalize, references))])
    return [score.sys_len, score.ref_len, *score.counts, *score.totals]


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

    return MosesTokenizer(lang="en"), MosesDetokenizer(lang="en")


@cache
def _sacrebleu(**options: Any) -> Any:
    from sacrebleu import BLEU

    return BLEU(**options)
