"""The standard evaluator (Nekvinda and Dušek, 2021): match (inform), success and BLEU."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rapidfuzz import fuzz

from rewardlab.data import Rollout, Turn
from rewardlab.data.multiwoz import slots
from rewardlab.data.multiwoz.slots import KNOWN_KINDS
from rewardlab.errors import fixed_shape
from rewardlab.files.reading import read_json

DATABASE_DOMAINS = ("attraction", "hotel", "restaurant", "train")
_FUZZY_SLOTS = ("name", "food", "departure", "destination")
_UNSEARCHED = ("location", "openhours", "takesbookings", "introduction", "signature")
Bookings = Sequence[Collection[str]]  # for each turn, the domains that are booked by then
_COUNTED = frozenset(("name", "trainid", "phone", "address", "postcode", "reference"))
_PLACEHOLDER = re.compile(r"\[([\w\s]+)\](?:-?e?s)?")
_ORDERS = 4
_PLAIN = re.compile(r"(?:[A-Za-z]++(?:'[a-z]++)?+(?: *+[.,?!])?+(?: ++|$))*+")
_WORD_OR_MARK = re.compile(r"[\w']+|[.,?!]")


class Database:
    """Finds the venues that fit a state. Each constraint is looked up once."""

    def __init__(self, folder: Path) -> None:
        self._rows: dict[str, list[dict[str, str]]] = {}
        self._ids: dict[str, list[str]] = {}
        self._rows_with = cache(self._find_rows)
        self._answer = cache(self._find_ids)
        for domain in DATABASE_DOMAINS:
            with fixed_shape(path := folder / f"{domain}_db.json", FETCH):
                rows = self._rows[domain] = list(map(_searched, read_json(path)))
                self._ids[domain] = [row["trainid" if domain == "train" else "id"] for row in rows]

    def query(self, domain: str, constraints: Mapping[str, str]) -> frozenset[str]:
        """The ids of the venues or trains that meet every normalized constraint."""
        return self._answer(domain, *constraints.items())

    def _find_ids(self, domain: str, *constraints: tuple[str, str]) -> frozenset[str]:
        rows = self._rows[domain]
        binding = [(slot, value) for slot, value in constraints if rows and slot in rows[0]]
        matches = [self._rows_with(domain, slot, value) for slot, value in binding if value != "dontcare"]
        indexes = frozenset.intersection(*matches) if matches else range(len(rows))
        return frozenset(self._ids[domain][i] for i in indexes)

    def _find_rows(self, domain: str, slot: str, value: str) -> frozenset[int]:
        column = [row.get(slot, "") for row in self._rows[domain]]
        fitting = {stored for stored in set(column) if _fits(slot, stored, value)}
        return frozenset(i for i, stored in enumerate(column) if stored in fitting)


def _searched(row: Mapping[str, object]) -> dict[str, str]:
    searched = {k: v for k, v in row.items() if isinstance(v, str) and k not in _UNSEARCHED}
    return slots.normalize_slots(searched)


def _fits(slot: str, stored: str, wanted: str) -> bool:
    if stored == "?":
        return True
    if slot == "leave":
        return _minutes(stored) >= _minutes(wanted)
    if slot == "arrive":
        return _minutes(stored) <= _minutes(wanted)
    if slot in _FUZZY_SLOTS:
        return round(fuzz.partial_ratio(stored, wanted)) >= 90
    return stored == wanted


def _minutes(time: str) -> int:
    """An unreadable time counts as 00:00."""
    clock = re.fullmatch(r"(\d\d):(\d\d)", time)
    return 60 * int(clock[1]) + int(clock[2]) if clock else 0


def task_metrics(rollout: Rollout, booked: Bookings, database: Database) -> dict[str, float]:
    """Hard and soft match and success."""
    parts = slots.goal_domains(rollout.goal).items()
    verdicts = [_judge_domain(rollout, domain, goal, booked, database) for domain, goal in parts]
    matched, answered = zip(*verdicts, strict=True) if verdicts else ((True,), (True,))
    return {
        "success": float(all(matched) and all(answered)),
        "match": float(all(matched)),
        "soft_success": sum(answered) / len(answered),
        "soft_match": sum(matched) / len(matched),
    }


def may_count(turn: Turn) -> bool:
    """Whether the evaluator looks at any placeholder of this reply."""
    return not _COUNTED.isdisjoint(slots.placeholders(turn.text))


def _judge_domain(
    rollout: Rollout, domain: str, goal: Mapping[str, Any], booked: Bookings, database: Database
) -> tuple[bool, bool]:
    """Whether the right venue was offered, and whether every wanted slot was given."""
    is_train = domain == "train"
    counted = {"trainid", "reference"} if is_train else {"phone", "address", "postcode", "reference"}
    wanted = counted.intersection(slots.requested(goal))
    given: set[str] = set()
    offer: frozenset[str] = frozenset()
    for turn, booked_now in zip(rollout.turns, booked, strict=True):
        if domain not in (turn.domains or ()):
            continue
        said = set(slots.placeholders(turn.response))
        given |= said if domain in booked_now else said - {"reference"}
        if domain in DATABASE_DOMAINS and ("trainid" if is_train else "name") in said:
            believed = turn.state.get(domain) if isinstance(turn.state, Mapping) else None
            venues = frozenset() if believed is None else database.query(domain, believed)
            if not offer or not offer <= venues:
                offer = venues

    needs_no_train = is_train and not offer and "trainid" not in wanted
    needs_no_offer = domain not in DATABASE_DOMAINS or "name" in goal["info"] or needs_no_train
    matched = needs_no_offer or (bool(offer) and offer <= database.query(domain, goal["info"]))
    return matched, wanted <= given


FETCH = "Fetch it with `rewardlab download multiwoz`."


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
    kind = slots.slot_kind(placeholder[1])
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
