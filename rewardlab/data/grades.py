"""Finding a grader's reply at the end of the runs, and hiding it from models and findings.

A model that reads the grade predicts the outcome perfectly, and has learned nothing about the agent.
The corpus keeps the grade. A model remembers its graders, so it needs no outcome to hide them again.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from rewardlab.data import Call, Corpus, Key, Rollout, Weights, label_of, went_well
from rewardlab.data.labels import default_label
from rewardlab.files.reading import digest

MIN_EACH_WAY = 5  # passes, and failures
# By how much a word must be commoner in one outcome's last message than in the other's.
MIN_GAP_OF_GRADE_WORD = 0.8
MIN_GAP_OF_ANY_WORD = 0.95
_USER = ""  # in place of a tool's name
_READ = 300  # characters at each end of a message
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[✅❌✓✔✗✘👍👎]")
_GRADE_WORDS = frozenset(
    "correct incorrect wrong right pass passed fail failed solved unsolved resolved unresolved accepted "
    "congratulations won lost ✅ ❌ ✓ ✔ ✗ ✘ 👍 👎".split()
)
_FAILURE_WORDS = frozenset(("fail", "failed"))  # which any tool may say of itself
_SCORE = re.compile(r"\b(?:score|reward|grade|verdict)\b", re.IGNORECASE)
_GRADER = re.compile(r"submit|grade|eval|verif|answer|finish|done|judge|score|validat|solution", re.I)
_RUNS_TESTS = re.compile(r"test|bash|shell|terminal|exec|run|python", re.IGNORECASE)
_CLOSES = re.compile(r"submit|finish|done|final|exit", re.IGNORECASE)


class Grader(NamedTuple):
    speaker: str  # a tool, or "" for the user
    wordings: Sequence[str]  # hashes of how its grades begin. One of those is a grade wherever it stands.
    is_answered: bool  # whether the agent usually goes on to react

    def __str__(self) -> str:
        return f"The result of `{self.speaker}`" if self.speaker else "The user's last message"


@dataclass(frozen=True)
class _Message:
    """What a tool or the user said in answer to a turn."""

    turn: int
    text: str
    call: Call | None = None

    @cached_property
    def tokens(self) -> frozenset[str]:
        """Without those that only echo the call."""
        ends = self.text if len(self.text) < 2 * _READ else f"{self.text[:_READ]} {self.text[-_READ:]}"
        echoed = _TOKEN.findall(str(self.call.arguments)[: 2 * _READ].lower()) if self.call else ()
        return frozenset(_TOKEN.findall(ends.lower())).difference(echoed)


def graders_of(corpus: Corpus, label: Weights | None = None) -> list[Grader]:
    """The speakers whose last message gives the outcome away. None, if the user said to keep grades."""
    labels = [] if corpus.given.keep_grades else [default_label(corpus), label]
    graders: dict[str, Grader] = {}
    for weights in filter(None, labels):
        found = corpus.once((Grader, *weights.items()), partial(_graders, corpus, weights))
        graders |= {grader.speaker: grader for grader in found}
    return list(graders.values())


def ungraded(rollout: Rollout, graders: Sequence[Grader]) -> Rollout:
    """The rollout up to its first grade, without that and the agent's reaction to it."""
    grades = [message for grader in graders for message in _grades(rollout, grader)]
    if not grades:
        return rollout
    last = min(message.turn for message in grades)
    graded = [message.call for message in grades if message.turn == last]
    turn = rollout.turns[last]
    calls = tuple(Call(call.name, call.arguments) if call in graded else call for call in turn.calls)
    return replace(rollout, turns=(*rollout.turns[:last], replace(turn, calls=calls)), closing="")


def without_grades(corpus: Corpus, graders: Sequence[Grader]) -> Corpus:
    return corpus.with_rollouts(ungraded(one, graders) for one in corpus.rollouts) if graders else corpus


def _grades(rollout: Rollout, grader: Grader) -> Iterator[_Message]:
    """An agent may try again after a grade, so an earlier message in a grade's words is one too."""
    for speaker, message in _messages(rollout):
        if speaker == grader.speaker and _wording(message) in grader.wordings:
            yield message
    # A user's last message in an unfinished run is no grade if graded runs end on theirs.
    if (grader.speaker or grader.is_answered) and (last := _last_words(rollout).get(grader.speaker)):
        yield last


def _graders(corpus: Corpus, label: Weights) -> list[Grader]:
    passed = went_well(corpus, label)
    judged = {rollout.key: rollout for rollout in corpus.rollouts if rollout.key in passed}
    outcomes = {key: label_of(rollout, label) for key, rollout in judged.items()}
    answered = ({call.name for call in one.calls if call.result is not None} for one in judged.values())
    heard = Counter(name for names in answered for name in names)
    last_words = corpus.once(_last_words, lambda: {r.key: _last_words(r) for r in corpus.rollouts})
    endings: dict[str, dict[Key, _Message]] = defaultdict(dict)
    for key in judged:
        for speaker, message in last_words[key].items():
            endings[speaker][key] = message
    graders = []
    for speaker, last in endings.items():
        # A tool after which the agent often goes on working is part of the work.
        is_at_end = speaker == _USER or len(last) >= MIN_GAP_OF_GRADE_WORD * heard[speaker]
        is_answered = 2 * sum(one.turn + 1 < len(judged[key].turns) for key, one in last.items()) > len(last)
        if is_at_end and (_tells_outcome(speaker, last, passed, is_answered) or _is_score(last, outcomes)):
            graders.append(Grader(speaker, _usual_wordings(speaker, list(last.values())), is_answered))
    return graders


def _usual_wordings(speaker: str, grades: Sequence[_Message]) -> list[str]:
    """The agent's own earlier runs of the tests are part of its work, and a user's thanks are no grade."""
    if _RUNS_TESTS.search(speaker):
        return []
    # An environment's last message may also be an ordinary observation, as at a limit of steps.
    if not _GRADER.search(speaker):
        grades = [one for one in grades if one.tokens & _GRADE_WORDS or _SCORE.search(one.text[:_READ])]
    counts = Counter(map(_wording, grades))
    return sorted(wording for wording, count in counts.items() if count > 1)


def _last_words(rollout: Rollout) -> dict[str, _Message]:
    """Each speaker's last message, if no call follows it but one that closes the run."""
    made = ((index, call) for index, turn in enumerate(rollout.turns) for call in turn.calls)
    end = max((index for index, call in made if not _CLOSES.search(call.name)), default=0)
    heard = (index - 1 for index in range(len(rollout.turns) - 1, 0, -1) if rollout.turns[index].user_text)
    start = end if rollout.calls else next(heard, 0)  # without calls, only the user's last message matters
    return {speaker: message for speaker, message in _messages(rollout, start) if message.turn >= end}


def _messages(rollout: Rollout, start: int = 0) -> Iterator[tuple[str, _Message]]:
    for index, turn in enumerate(rollout.turns[start:], start):
        if index and (said := turn.user_text):
            yield _USER, _Message(index - 1, said)
        for call in turn.calls:
            if call.result is not None:
                yield call.name, _Message(index, call.result, call)
    if rollout.closing and (said := rollout.closing_text):
        yield _USER, _Message(len(rollout.turns) - 1, said)


def _tells_outcome(
    speaker: str, last: dict[Key, _Message], passed: dict[Key, bool], is_answered: bool
) -> bool:
    """Whether one word of the speaker's last message all but decides the outcome.

    An ordinary tool's result may do so rightly, as "denied" does. There the word must be a grader's,
    unless that message ends the runs, as an environment's last one does.
    """
    sizes = Counter(passed[key] for key in last)
    totals = Counter(passed.values())
    if len(last) < MIN_EACH_WAY or min(totals[True], totals[False]) < MIN_EACH_WAY:
        return False
    counts = {outcome: Counter[str]() for outcome in (True, False)}
    for key, message in last.items():
        counts[passed[key]].update(message.tokens)
    ends_runs = not is_answered and not any(one.call and one.call.failed for one in last.values())
    may_grade = speaker == _USER or ends_runs or bool(_GRADER.search(speaker))
    if min(sizes[True], sizes[False]) < MIN_EACH_WAY:  # it speaks only to passes, or only to failures
        sizes = totals
        may_grade = False
    has_score = 2 * sum(bool(_SCORE.search(message.text[:_READ])) for message in last.values()) > len(last)
    grade_words = _GRADE_WORDS if may_grade else _GRADE_WORDS - _FAILURE_WORDS
    is_tests = all(counts[True][word] + counts[False][word] for word in ("passed", "failed"))
    for word in counts[True].keys() | counts[False].keys():
        gap = abs(counts[True][word] / sizes[True] - counts[False][word] / sizes[False])
        if gap >= MIN_GAP_OF_GRADE_WORD and word in grade_words:
            return True
        if gap >= MIN_GAP_OF_ANY_WORD and (may_grade or has_score or is_tests):
            return True
    return False


def _is_score(last: Mapping[Key, _Message], outcomes: Mapping[Key, float]) -> bool:
    """Whether the last message is a score that equals the outcome, as "Score: 0.73" is."""
    quoted = [
        outcomes[key]
        for key, message in last.items()
        if _SCORE.search(message.text[:_READ])
        and any(abs(float(token) - outcomes[key]) < 0.01 for token in message.tokens if token[0].isdecimal())
    ]
    return len(quoted) >= max(MIN_GAP_OF_ANY_WORD * len(last), 2 * MIN_EACH_WAY) and len(set(quoted)) > 2


def _wording(message: _Message) -> str:
    return digest(re.findall(r"[^\W\d_]+|[^\w\s]", message.text[:_READ].lower())[:3])
