"""A corpus without its credentials. Whatever is made to be shared starts from that copy.

It is masked once, before anything is compared, shortened or quoted, so no later code can leak.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ahocorasick_rs import AhoCorasick

from rewardlab.data.corpus import Corpus
from rewardlab.data.memory import without_collecting
from rewardlab.data.privacy.credentials import is_secret, is_secret_name, named_fields, secrets_in, spans_in
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Call, Turn

MASKED = "masked"
_SHORTEST = 6  # characters; a shorter credential is masked where it is recognized, and not looked for
_UNLIKE_A_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}|.{16,}", re.DOTALL)
_PIECES = re.compile(r"[^\W_]{4,}"), re.compile(r"[^\W\d_]{4,}")


class Mask:
    """Gives each credential of a corpus a number, so that two attempts still differ where theirs did.

    One that is recognized anywhere is masked in every task; if it might be a plain word, in its own task.
    """

    def __init__(self, rollouts: Iterable[Rollout] = ()) -> None:
        self._words: dict[str, set[str]] = defaultdict(set)
        self._numbers: dict[str, int] = {}
        self.secrets: set[str] = set()
        for rollout in rollouts:
            for secret in secrets_in(_contents(rollout)):
                self.secrets.add(secret)
                if len(secret) >= _SHORTEST and not (_UNLIKE_A_WORD.match(secret) or is_secret_name(secret)):
                    self._words[rollout.dialogue_id].add(secret)
        self._anywhere = AhoCorasick(sorted(filter(_UNLIKE_A_WORD.match, self.secrets)))

    @property
    def words(self) -> frozenset[str]:
        """The lower-case pieces of the credentials, which no model may store."""
        lower = " ".join(self.secrets).lower()
        return frozenset(piece for pattern in _PIECES for piece in pattern.findall(lower))

    def corpus(self, corpus: Corpus) -> Corpus:
        notes = tuple(map(self.text, corpus.notes))
        if not self.secrets and notes == corpus.notes:
            return corpus
        return Corpus.from_rollouts(map(self.rollout, corpus.rollouts), notes=notes, origin=corpus.origin)

    def rollout(self, rollout: Rollout) -> Rollout:
        def value(given: Any) -> Any:
            return self.value(given, task=rollout.dialogue_id)

        def call(made: Call) -> Call:
            return replace(made, arguments=value(made.arguments), result=value(made.result))

        def turn(taken: Turn) -> Turn:
            texts = {name: value(getattr(taken, name)) for name in _TEXTS_OF_TURNS}
            seen = tuple(one._replace(text=value(one.text)) for one in taken.observations)
            return replace(
                taken, **texts, calls=tuple(map(call, taken.calls)), observations=seen, messages=None
            )

        texts = {name: value(getattr(rollout, name)) for name in _TEXTS}
        expected = rollout.expected and tuple(map(call, rollout.expected))
        return replace(rollout, turns=tuple(map(turn, rollout.turns)), expected=expected, **texts)

    def value(self, value: Any, name: str = "", task: str = "") -> Any:
        if isinstance(value, str) and not name:
            return value and self.text(value, task)
        if isinstance(value, Mapping):
            return {key: self.value(value[key], inner, task) for key, inner in named_fields(value)}
        if isinstance(value, list | tuple):
            return type(value)(self.value(item, name, task) for item in value)
        if name and is_secret(name, value):
            return self._mask(str(value))
        return self.text(value, task) if isinstance(value, str) else value

    def text(self, text: str, task: str = "") -> str:
        known = self._anywhere.find_matches_as_indexes(text, overlapping=True)
        spans = [*spans_in(text), *((start, end) for _, start, end in known)]
        for word in self._words.get(task, ()):
            spans += [match.span() for match in re.finditer(re.escape(word), text)]
        if not spans:
            return text
        pieces = []
        done = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], self._mask(text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _mask(self, secret: str) -> str:
        """Blame ignores case, so a mask must not tell apart what differs in that alone."""
        return f"[{MASKED} {self._numbers.setdefault(secret.casefold(), len(self._numbers) + 1)}]"


_TEXTS_OF_TURNS = "text reasoning state human_state act".split()
# The fields of a rollout, beside its turns and expected calls.
_TEXTS = "goal closing tags answer patch expected_answer expected_patch stop_reason failed_checks".split()


def _contents(rollout: Rollout) -> list[Any]:
    contents = [getattr(rollout, name) for name in _TEXTS]
    for call in (*rollout.calls, *(rollout.expected or ())):
        contents += [call.arguments, call.result]
    for turn in rollout.turns:
        contents += [getattr(turn, name) for name in _TEXTS_OF_TURNS]
        contents += [seen.text for seen in turn.observations]
    return contents


def mask_of(corpus: Corpus) -> Mask:
    return corpus.once(Mask, lambda: Mask(corpus.rollouts))


@without_collecting()
def masked(corpus: Corpus) -> Corpus:
    return corpus.once(masked, lambda: mask_of(corpus).corpus(corpus))
