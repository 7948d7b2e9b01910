"""A corpus without its credentials. Whatever is made to be shared starts from that copy.

Passwords, keys and tokens are recognized by their own form, or by the name that stands beside them. A corpus
is masked once, before anything is compared, shortened or quoted, so no later code can leak.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ahocorasick_rs import AhoCorasick

from rewardlab.data.corpus import Corpus
from rewardlab.data.memory import without_collecting
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Call, Turn

Span = tuple[int, int]

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|credentials?|authorization|cookie"
    r"|(?:api|access|secret|private|auth|license|subscription|account|encryption|signing|master)[ _.-]?key"
    r"|(?<!page)(?<!page_)(?<!next_)(?<!eos_)(?<!pad_)(?<!bos_)(?<!stop_)token)"
)
_SECRET_NAME = re.compile(
    rf"{_NAME}(?:[_-]?(?:value|header|hash|id|str|string|base|\d))?$|^(?:pin|otp|cvv|auth)$", re.IGNORECASE
)
# These often name something else, as in `issue_key`, `FAIL_TO_PASS` and `to_token`, so the value decides.
_PASS_NAME = re.compile(r"(?<![a-z])(?<!to_)(?:pass|pw)$|(?-i:[a-z]Pass)$", re.IGNORECASE)
_KEY_NAME = re.compile(r"(?:key|auth)$", re.IGNORECASE)
_TOKEN_NAME = re.compile(r"(?!.*(?:access|auth|api|refresh|session|secret)).*token$", re.IGNORECASE)
_LONGER_NAME = re.compile(rf"{_NAME}(?:[_.-]|(?-i:[A-Z]))", re.IGNORECASE)  # such as API_KEY_PROD
_DESCRIBES = re.compile(r"(?:name|file|path|dir|ur[il]|arn|address|type|at|date|expiry|version)$", re.I)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_UNLIKE_A_SETTING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|[A-Za-z]{16,}")
_WORD_OR_CURRENCY = re.compile(r"\d?[A-Za-z][A-Za-z.]{0,9}|[A-Z][A-Z\d]{1,5}|0x[\da-fA-F]{40}")
_TYPED_FIELDS = ("text", "value", "input", "keys")  # of a call that fills in a form

_QUOTE = r"""\\?["']"""
_MARKUP = r"[*`]{0,2}"
_PAIR = re.compile(
    rf"""(?P<ending>[a-z][\w-]{{0,40}}+){_MARKUP}(?:{_QUOTE})?[\])]*(?:{_QUOTE})?
    (?:\ *:\ *[\w.\[\]|\ ]{{2,30}}?\ ?=\ ?(?=["'])  # a type annotation
      |(?:\ (?:is|was))?[ \t]*(?::=|=>|=(?!=)|:){_MARKUP}[ \t]*|>|\.(?:fill|type|send_keys)\(
      |[,\s]+(?:{_QUOTE})?(?:value|text)(?:{_QUOTE})?\ ?[:=]\ ?
      |(?P<loose>(?:\ [a-z]+){{0,4}}?\ (?:is|is\ now|was|to):?\ |,\ ?|[ \t]*\|[ \t]*|[ \t]+))
    {_MARKUP}
    (?:\\?(?P<quote>["'])(?P<quoted>(?:(?!\\?(?P=quote))[^\n])++)|(?P<bare>[^\s"'<\\]++))""",
    re.IGNORECASE | re.VERBOSE,
)
_NAME_PIECES = ("pass", "pw", "secret", "token", "key", "auth", "cookie", "credential")
_NAME_START = re.compile(r"[\w-]*$")
_CODE = re.compile(
    r"(?![A-Za-z]*[A-Z][a-z]*\d+[(\[])[\w.]+[(\[].*|[a-z_]+(?:\.[a-z_]\w*)+|[A-Za-z]*_[A-Za-z_]*"
)
# A variable, a template's slot, or a value that is masked already.
_STAND_IN = re.compile(
    r"\$(?:[A-Z_][A-Z_\d]*|[a-z_]+|\d|[({].*|env:.*)|[<{\[].*|\([^\d]*|%(?:\w|\(.*|\w+%)|\*+\w{0,4}"
    r"|(?i:none|null|true|false|string|required|bearer|basic|token)"
)
# Each pattern is tried only where one of its lower-case pieces starts, which is far quicker than a search.
_FORMS = [
    (("://",), r"://[^\s/:@]*:(?P<secret>[^\s/]+)@"),
    (("private key-----",), r"[A-Z ]+-----(?P<secret>[\w\s+/=:,\\]{16,})"),
    (("bearer ",), r"\w+ (?P<secret>(?![a-z]{1,15}\b(?![-_]))[\w.~+/=-]{8,})"),
    (("authorization",), r"\w+\W{1,6}[A-Za-z-]+ (?P<secret>(?![a-z]{1,15}\b)[\w.~+/=:-]{8,})"),
    (("cookie: ",), r"\w+: (?P<secret>[\w-]+=[^\n\"'\\]+)"),
    (
        ("sk-", "sk_", "rk_", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "xox", "hf_", "npm_"),
        r"(?:(?<=\\n)|(?<![A-Za-z0-9]))(?P<secret>(?:sk-|[sr]k_(?:live|test)_|gh[posu]_|github_pat_|glpat-"
        r"|xox[a-z]-)[\w-]{12,}|(?:hf|npm)_[A-Za-z0-9]{24,})",
    ),
    (("akia", "asia", "aiza"), r"\b(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,})"),
    (("eyj",), r"\b(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    (("hooks.slack.com/",), r"[\w.]+/\w+/(?P<secret>[\w/]{16,})"),
    (("identified by ",), r"\w+ \w+ ['\"](?P<secret>[^'\"\n]+)"),
    (("curl ",), r"[^\n]{0,500}?(?:-u|--user) ?[\"']?[\w.@-]+:(?P<secret>[^\s\"']{4,})"),
    (("mysql", "mariadb"), r"[^\n|;&]{0,200}? -p[\"']?(?P<secret>[^\s\"']+)"),
    (("sshpass", "login ", "mongo"), r"[^\n|;&]{0,200}? -p ?[\"']?(?P<secret>(?!\d+:)[^\s\"']{4,})"),
    (("redis-cli",), r"[^\n|;&]{0,200}? -a [\"']?(?P<secret>[^\s\"']+)"),
]
_COMPILED = [(pieces, re.compile(pattern)) for pieces, pattern in _FORMS]
_ANY_PIECE = AhoCorasick([*_NAME_PIECES, *(piece for pieces, _ in _FORMS for piece in pieces)])
MASKED = "masked"
_SHORTEST = 6  # characters; a shorter credential is masked where it is recognized, and not looked for
_UNLIKE_A_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}|.{16,}", re.DOTALL)
_PIECES = re.compile(r"[^\W_]{4,}"), re.compile(r"[^\W\d_]{4,}")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_secret(name: str, value: object) -> bool:
    """Whether a field of this name holds a credential."""
    if type(value) not in (str, int) or _STAND_IN.fullmatch(text := str(value)) or not text:
        return False
    if is_secret_name(name):
        return not (_TOKEN_NAME.match(name) and _WORD_OR_CURRENCY.fullmatch(text))
    if _LONGER_NAME.search(name):
        return bool(_UNLIKE_A_SETTING.fullmatch(text) and not _DESCRIBES.search(name))
    if _PASS_NAME.search(name):
        return name != "PASS" and len(text) > len("false")
    is_setting = name.isupper() and "_" in name and any(map(str.isdigit, text))
    return bool(_KEY_NAME.search(name) and (is_setting or _RANDOM.search(text)))


def named_fields(fields: Mapping[Any, Any]) -> Iterator[tuple[Any, str]]:
    """Each key with the name that its value goes by. What is typed into a password box is a password."""
    labels = (value for key, value in fields.items() if isinstance(value, str) and key not in _TYPED_FIELDS)
    words = (word for label in labels if len(label) < 100 for word in re.findall(r"[\w-]+", label))
    box = next(filter(is_secret_name, words), "") if any(key in fields for key in _TYPED_FIELDS) else ""
    return ((key, box if box and key in _TYPED_FIELDS else str(key)) for key in fields)


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The credentials in a text or a nested value.

    >>> list(secrets_in({"dsn": "postgres://admin:hunter22@db/prod", "api_key": "abc123", "id": 7}))
    ['hunter22', 'abc123']
    """
    if isinstance(value, Mapping):
        for key, inner_name in named_fields(value):
            yield from secrets_in(value[key], inner_name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
    else:
        if isinstance(value, str):
            yield from (value[start:end] for start, end in spans_in(value))
        if name and is_secret(name, value):
            yield from {str(value), str(value).rpartition(" ")[2]}  # with and without a scheme, as Bearer


@lru_cache(maxsize=2**16)
def spans_in(text: str) -> tuple[Span, ...]:
    """Where a text holds credentials. Spans may overlap."""
    lower = text.encode("ascii", "replace").decode().lower()  # as long as the text, whatever its script
    if not _ANY_PIECE.find_matches_as_indexes(lower):
        return ()
    spans = []
    for pieces, pattern in _COMPILED:
        matches = (pattern.match(text, place) for place in _places(pieces, lower))
        spans += [m.span("secret") for m in matches if m and not _STAND_IN.fullmatch(m["secret"])]
    for place in _places(_NAME_PIECES, lower):
        if pair := _PAIR.match(text, place):
            spans += _value_of(pair, text)
    return tuple(spans)


def _places(pieces: tuple[str, ...], text: str) -> Iterator[int]:
    for piece in pieces:
        place = -1
        while (place := text.find(piece, place + 1)) >= 0:
            yield place


def _value_of(pair: re.Match[str], text: str) -> list[Span]:
    """The value after a name, if it is a credential, and not code or prose as in `token = self.next()`."""
    before = text[max(pair.start() - 40, 0) : pair.start()]
    name = _NAME_START.findall(before)[0] + pair["ending"]
    name = "api " + name if before.lower().endswith("api ") else name
    start = pair.start("quoted" if pair["quote"] else "bare")
    value = pair["quoted"] or pair["bare"].rstrip(".,;:)}]>`*|")
    end = start + len(value)
    is_shell = name.isupper() and text[pair.end("ending") : start] == "=" and not {".", "_"} & set(value)
    is_folder = name.endswith("PWD") and value[:1] == "/"
    is_code = not pair["quote"] and ((_CODE.fullmatch(value) and not is_shell) or is_folder)
    if len(value) < 4 or is_code or not is_secret(name, value):
        return []
    is_flag = name.startswith("--") and not value.startswith("-")
    is_word = value.replace("-", "").isalpha() and len(value) < 15
    if pair["loose"] and not is_flag:
        is_amount = value.isdigit() and "pass" not in name.lower()  # as in "the token limit is 128000"
        is_long_word = " " not in value and len(value) >= 6
        is_credential = is_long_word and any(map(str.isdigit, value)) and not is_amount
    elif is_word and not (pair["quote"] or is_flag):
        ends_line = text[end : end + 1] in ("", "\n", "\r", "<")
        is_setting = name.isupper() or ("pass" in name.lower() and ends_line)
        is_credential = is_setting and not is_secret_name(value)
    else:
        is_credential = True
    # In an address or a connection string, the credential ends where the next setting starts.
    first = re.split(r"[&;,](?=\w+=)", value)[0]
    return [(start, end), (start, start + len(first))] if is_credential and first else []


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
            calls = tuple(map(call, taken.calls))
            return replace(taken, **texts, calls=calls, observations=seen, messages=None)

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
