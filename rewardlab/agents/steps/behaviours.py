"""The behaviours that findings are about. They need no model, and hold for any tool.

To add one, write a function under `@causal` or `@hindsight`, and a row in
`tests/agents/steps/test_behaviours.py`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import Formatter
from typing import NamedTuple

from rewardlab.agents.steps.step import Profile, Step
from rewardlab.data import Rollout
from rewardlab.data.multiwoz.slots import unanswered
from rewardlab.data.words import name_parts, words

_SHORTEST_PIECE = 4  # letters of a value that is worth naming
_MESSAGE_WORDS = 8  # of a result that name its kind
_PIECE = re.compile(r"[^\W_]+(?:\.[^\W\d_]+)*")  # a word, or a dotted name
_MARKUP = re.compile(r"<returncode>.*?</returncode>|</?\w+>|^# \w+ = ")
_EXCEPTION = re.compile(r"^(?:\w+\.)*([A-Z]\w*(?:Error|Exception)(?::.*|$))", re.MULTILINE)
_PARTICULAR = re.compile(r"""(?<!\w)'[^'\n]*'|(?<=[\w:] )"[^"\n]*"|\S*[\d/@]\S*""")
_ENDING_TOOLS = frozenset("submit finish done final answer human exit".split())
_SUBMITS = re.compile(r"COMPLETE_TASK|FINAL_OUTPUT|\bsubmit\b")


class Subject(NamedTuple):
    tool: str = ""  # or a shell command
    argument: str = ""
    value: str = ""


Sighting = tuple[Subject, int | None]


@dataclass(frozen=True)
class Behaviour:
    """`sentences` go from the most specific to the most general. Each names the parts that it keeps."""

    id: str
    sentences: tuple[str, ...]
    find: Callable[[Rollout, Sequence[Step], Profile], Iterable[Sighting]]
    is_fault: bool = False  # in itself, whatever the outcome
    is_own: bool = False  # the user's
    judged: frozenset[tuple[str, str]] | None = None  # the rollouts that it is known of, if not all

    @cached_property
    def _forms(self) -> dict[tuple[bool, ...], str]:
        named = ({name for _, name, *_ in Formatter().parse(sentence)} for sentence in self.sentences)
        kept = (tuple(part in names for part in Subject._fields) for names in named)
        return dict(zip(kept, self.sentences, strict=True))

    def forms(self, subject: Subject) -> Iterator[Subject]:
        """The subject, and its more general forms."""
        for kept in self._forms:
            if all(part for part, is_kept in zip(subject, kept, strict=True) if is_kept):
                yield Subject(*(part if is_kept else "" for part, is_kept in zip(subject, kept, strict=True)))

    def sentence(self, subject: Subject) -> str:
        return self._forms[tuple(map(bool, subject))].format(**subject._asdict())


BEHAVIOURS: dict[str, Behaviour] = {}
Causal = Callable[[Step, Sequence[Step], Profile], Iterable[Subject]]
Hindsight = Callable[[Rollout, Sequence[Step], Profile], Iterable[Sighting]]


def hindsight(*sentences: str, fault: bool = False) -> Callable[[Hindsight], Hindsight]:
    """Register a function that is handed a whole rollout."""

    def register(find: Hindsight) -> Hindsight:
        BEHAVIOURS[find.__name__] = Behaviour(find.__name__, sentences, find, fault)
        return find

    return register


def causal(*sentences: str, fault: bool = False) -> Callable[[Causal], Causal]:
    """Register a function that is handed one step and those before it, so that it cannot see later ones."""

    def register(look: Causal) -> Causal:
        def find(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
            earlier: list[Step] = []
            for step in steps:
                for subject in look(step, earlier, profile):
                    yield subject, step.turn
                earlier.append(step)

        BEHAVIOURS[look.__name__] = Behaviour(look.__name__, sentences, find, fault)
        return look

    return register


def gist_of(result: str | None) -> str:
    """A result's first line, or of a traceback, the line that names the exception."""
    text = _MARKUP.sub("", result or "")
    exceptions = _EXCEPTION.findall(text)
    return str(exceptions[-1]) if exceptions else text.strip(' \n"').partition("\n")[0]


def message_of(result: str | None) -> str:
    """What kind of thing a result says, without its ids, numbers and paths.

    >>> message_of("Error: order #W123 not found. Try again."), message_of("Traceback\\nKeyError: 'a'")
    ('Error: order … not found', 'KeyError')
    """
    gist = gist_of(result)[:300]
    if _EXCEPTION.match(gist):
        return gist.partition(":")[0]
    said = _PARTICULAR.sub("…", gist.partition(". ")[0]).split()
    return " ".join(said[:_MESSAGE_WORDS]).strip('.,:" ') + (" …" if len(said) > _MESSAGE_WORDS else "")


def _names(step: Step) -> list[str]:
    return [command.name for command in step.commands] or ([step.tool] if step.effect != "reply" else [])


def _last_answered(steps: Sequence[Step]) -> Step | None:
    return next((step for step in reversed(steps) if step.call.result is not None), None)


def _found_nothing(step: Step) -> bool:
    return step.status == "empty" and step.effect == "read" and bool(step.call.result)


def ends_the_run(step: Step) -> bool:
    """Whether a call hands in the work: a tool such as `submit`, or a command that says so."""
    if step.commands:
        return bool(_SUBMITS.search(str(step.call.arguments)[:200]))
    return bool(_ENDING_TOOLS.intersection(name_parts(step.tool)))


@causal("`{tool}` is called")
def called(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    yield from map(Subject, _names(step))


@causal(
    "`{tool}` is called again with the same arguments",
    "A call is made again with the same arguments",
    fault=True,
)
def repeated(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.is_repeat:
        yield Subject(step.name)


@causal(
    "`{tool}` fails with “{value}”",
    "`{tool}` fails",
    "A call fails with “{value}”",
    "A call fails",
    fault=True,
)
def failed(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.status == "failed":
        message = message_of(step.call.result)
        yield Subject(step.name, value=message if any(map(str.isalpha, message)) else "")


@causal("`{tool}` returns nothing", "A look-up returns nothing", fault=True)
def empty(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if _found_nothing(step):
        yield Subject(step.name)


@causal(
    "`{tool}` is called right after a look-up that {value}",
    "A write comes right after a look-up that {value}",
)
def wrote_unaware(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.effect == "write" and earlier and earlier[-1].effect == "read" and earlier[-1].call.result:
        how = {"failed": "failed", "empty": "found nothing"}.get(earlier[-1].status)
        if how and earlier[-1].turn < step.turn:
            yield Subject(step.name, value=how)


@causal(
    "`{tool}`: `{argument}` holds `{value}`, which came from neither the user nor a result",
    "`{tool}`: `{argument}` came from neither the user nor a result",
    "An argument holds `{value}`, which came from neither the user nor a result",
    "An argument came from neither the user nor a result",
    fault=True,
)
def invented(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.commands or step.effect == "run":
        return  # code is written, not copied
    for argument in step.arguments:
        if not argument.unsupported or argument.is_long:
            continue
        pieces = [one for one in _PIECE.findall(argument.value.lower()) if words(one) & argument.unsupported]
        named = [piece for piece in pieces if len(piece) >= _SHORTEST_PIECE and piece[0].isalpha()]
        if (step.name, argument.name) not in profile.composed:
            yield from (Subject(step.name, argument.name, piece) for piece in named or [""])
        else:  # dates and choices from a list are worked out, but an address is not
            yield from (Subject(step.name, argument.name, piece) for piece in named if "." in piece)


@causal("A call is typed as text, and never made", fault=True)
def typed_call(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.is_typed_call:
        yield Subject()


@causal("A reply is empty", fault=True)
def empty_reply(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.effect == "reply" and not step.text.strip():
        yield Subject()


@causal("A reply is repeated word for word")
def repeated_reply(step: Step, earlier: Sequence[Step], profile: Profile) -> Iterator[Subject]:
    if step.text.strip() and any(other.text == step.text for other in earlier):
        yield Subject()


@hindsight(
    "`{tool}` fails, and never works afterwards",
    "A call fails, and its tool never works afterwards",
    fault=True,
)
def never_recovered(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    for name, last in {step.name: step for step in steps}.items():
        if last.status == "failed":
            yield Subject(name), last.turn


@hindsight("The last result, of `{tool}`, says “{value}”")
def last_result(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    last = _last_answered(steps)
    result = (last.call.result or "") if last else ""
    is_record = result.lstrip().startswith(("{", "[")) and result.count(",") > 1
    if last and not is_record and any(map(str.isalpha, message := message_of(result))):
        yield Subject(last.name, value=message), last.turn


@hindsight("The last call, to `{tool}`, returns nothing", "The last call returns nothing", fault=True)
def ended_empty(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    if (last := _last_answered(steps)) and _found_nothing(last):
        yield Subject(last.name), last.turn


@hindsight("The run never finishes: it ends on a call, with no reply or submission", fault=True)
def unfinished(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    if steps[-1].effect != "reply" and not ends_the_run(steps[-1]):
        yield Subject(), None


@hindsight("`{tool}` is never called")
def never_called(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    used = {name for step in steps for name in _names(step)}
    if used:
        usual = {name for pair in profile.followed for name in pair}
        yield from ((Subject(name), None) for name in usual - used)


@hindsight("`{tool}` is called without `{value}` before it")
def skipped(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    first = {name: step.turn for step in reversed(steps) for name in _names(step)}
    for before, name in profile.preceded:
        if name in first and first.get(before, first[name] + 1) > first[name]:
            yield Subject(name, value=before), first[name]


@hindsight("`{tool}` is not followed by `{value}`")
def not_followed(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    used = {name for step in steps for name in _names(step)}
    for name, after in profile.followed:
        if name in used and after not in used:
            yield Subject(name, value=after), None


@hindsight("No tool is called at all")
def no_call(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    if profile.effects and all(step.effect == "reply" for step in steps):
        yield Subject(), None


@hindsight("The user has to speak again")
def user_again(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    for index, turn in enumerate(() if isinstance(rollout.goal, Mapping) else rollout.turns):
        if index and turn.user_text and not rollout.turns[index - 1].calls:
            yield Subject(), index


@hindsight("A turn is of the kind “{value}”")
def turn_kind(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    for index, turn in enumerate(rollout.turns):
        yield from ((Subject(value=kind), index) for kind in turn.kinds if kind not in ("reply", "tool call"))


@hindsight("The requested {value} is never given")
def never_given(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Iterator[Sighting]:
    for kind in unanswered(rollout.goal, (turn.text for turn in rollout.turns)):
        yield Subject(value=kind), None
