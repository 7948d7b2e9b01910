"""The groups of features of the trace kind: the sign that each may have in a reward, and what it means.

A feature is a tuple. Its first item names its group, and its second is mostly a tool or a shell command.
Features are the keys of stored weights, so a change to their meaning must raise the reader's version.
"""

from typing import Literal, NamedTuple

from rewardlab.reward.linear.reader import COST, FREE, GAIN, Feature

# In place of a tool's name, for what holds of every tool of a sort; and likewise of an argument's name.
LOOK_UP, ACTION, ANY_TOOL = 0, 1, 2
ANY_ARGUMENT, LONG_ARGUMENT = 0, 1


class Group(NamedTuple):
    sign: int | None  # None: it only predicts the outcome, and is no part of a reward
    ingredient: Literal["", "results", "arguments", "request", "order", "words"]
    reason: str  # {tool} is the step's; {1} and {2} are the feature's items
    names_argument: bool = False  # as its third item


_NEW_WORDS = "`{tool}`: `{argument}` has words that no request, result or training task had"
_FROM_NOWHERE = "`{tool}`: `{argument}` came from neither the user nor a result"
GROUPS = {
    "turn": Group(COST, "", "one more turn"),
    "user": Group(COST, "", "the user had to speak again"),
    "word": Group(COST, "words", "the wording of the reply"),
    "length": Group(COST, "words", "the length of the reply"),
    "reply": Group(COST, "", "a reply without a call"),
    "typed call": Group(COST, "", "a call is typed as text, and never made"),
    "gave up": Group(COST, "results", "replying after a wasted call"),
    "after waste": Group(COST, "order", "`{tool}` follows a wasted call"),
    "failure after": Group(COST, "results", "`{tool}` failed"),
    "repeat": Group(COST, "", "`{tool}` was called again with the same arguments"),
    "failure": Group(COST, "results", "`{tool}` failed"),
    "error word": Group(COST, "results", "`{tool}` failed"),
    "empty": Group(COST, "results", "`{tool}` returned nothing"),
    "call": Group(COST, "", "`{tool}` was called"),
    "tool": Group(FREE, "", "`{tool}` was called"),
    "argument": Group(FREE, "arguments", "`{tool}`: which arguments were given"),
    "status": Group(FREE, "results", "`{tool}`: whether it returned anything"),
    "nth": Group(FREE, "order", "`{tool}`: how often it was called before"),
    "after": Group(FREE, "order", "`{tool}`: which call it follows"),
    "after status": Group(FREE, "order", "`{tool}`: which call it follows"),
    "after word": Group(FREE, "results", "`{tool}`: how well it suits the previous result"),
    "late look-up": Group(COST, "order", "`{tool}`: a look-up after a write"),
    "unsupported": Group(COST, "arguments", _FROM_NOWHERE, True),
    "unsupported word": Group(COST, "arguments", _FROM_NOWHERE, True),
    "unsupported share": Group(COST, "arguments", _FROM_NOWHERE.replace("`{a", "much of `{a"), True),
    "unknown word": Group(COST, "arguments", _NEW_WORDS, True),
    "unrelated": Group(COST, "request", "`{tool}`: its arguments have nothing of the request or of a result"),
    "uses request": Group(GAIN, "request", "`{tool}`: its arguments use the request's words"),
    "covered": Group(GAIN, "request", "more of the request is covered"),
    "name fits": Group(FREE, "request", "`{tool}`: how well it suits the request"),
    "request word": Group(FREE, "request", "`{tool}`: how well it suits the request"),
    "result fits": Group(FREE, "results", "`{tool}`: how much of the request its result has"),
    # These hold of the latest call or reply. Each replaces the one before, as a potential does.
    "last tool": Group(FREE, "order", "`{tool}`: where it leaves the task"),
    "last result": Group(FREE, "results", "`{tool}`: what it returned"),
    "last words": Group(FREE, "words", "`{tool}`: the words of its arguments"),
    "left": Group(FREE, "results", "`{tool}`: how many of the listed items are left"),
    "replied": Group(FREE, "order", "replying at this point of the task"),
    "replied after": Group(FREE, "order", "replying once `{1}` was called"),
    "replied idle": Group(FREE, "request", "replying to this request without having acted"),
    "custom": Group(FREE, "", "{1}"),
    # With any of these in a reward, a wasted step could let a later one gain.
    "failures": Group(None, "results", "several calls have failed"),
    "last failure": Group(None, "results", "`{tool}` failed"),
    "tried": Group(None, "request", "`{tool}` was tried"),
    "from waste": Group(None, "arguments", "`{tool}`: an argument came from an error message"),
    "asked": Group(None, "request", "the request"),
    "size": Group(None, "", "the length of the run"),
}

# These name something that went wrong. That a run has turns, calls and words explains no failure.
FAULTS = frozenset(
    "typed call, gave up, repeat, failure, failures, failure after, last failure, error word, empty, "
    "unsupported, unsupported word, unsupported share, unknown word, unrelated, from waste, "
    "replied idle".split(", ")
)

# What a feature is, apart from any step. Its items fill the places; a group may have several lengths.
_WORDS: dict[str, str | dict[int, str]] = {
    "word": "the reply says “{0}”",
    "length": "the reply reaches length level {0}",
    "gave up": "replies after a call that was {0}",
    "after waste": "{tool} follows a call that was {1}",
    "failure after": {2: "{tool} fails (after a write: {1})", 3: "{tool} fails after {other}, which was {2}"},
    "repeat": "{tool} is repeated with the same arguments",
    "failure": "{tool} fails",
    "error word": "{tool} fails with “{1}”",
    "empty": "{tool} returns nothing",
    "call": "each call of {tool}",
    "tool": "the first call of {tool}",
    "argument": "{tool} is given `{1}`",
    "status": "{tool} has the status {1}",
    "nth": "{tool}, after {1} others",
    "after": "{tool} follows {other}",
    "after status": "{tool} follows the status {1}",
    "after word": "{tool} follows a result that starts with “{1}”",
    "unsupported": "{argument} of {tool} came from nowhere (level {2})",
    "unsupported word": "{argument} of {tool} has “{2}”, which came from nowhere",
    "unsupported share": "much of {argument} of {tool} came from nowhere (level {2})",
    "unknown word": "{argument} of {tool} has a word that no task had",
    "unrelated": "{tool} uses nothing of the request or of a result",
    "late look-up": "a look-up after a write",
    "uses request": "{tool} uses the request's words (level {1})",
    "covered": "the calls cover more of the request (level {0})",
    "name fits": "the name of {tool} shares {1} words with the request",
    "request word": "{tool}, when the request says “{1}”",
    "result fits": "the result of {tool} has the request's words (level {1})",
    "last tool": {
        1: "the latest call is {tool}",
        3: "the latest call is {tool}, after {1} others and the status {2}",
    },
    "last result": {
        2: "the latest result, of {tool}, is {1}",
        3: "the latest result, of {tool}, has {1} “{2}”",
    },
    "last words": {2: "the latest call, {tool}, has “{1}”", 3: "the latest call, {tool}, has “{1} {2}”"},
    "left": "{tool} leaves {1} listed items, when the request says “{2}”",
    "replied": {0: "replies", 1: "replies after the status {0}", 2: "replies at this point: {0}, {1}"},
    "replied after": "replies once {tool} was called",
    "replied idle": "replies without a write, when the request says “{0}”",
}
_SORTS = {LOOK_UP: "a look-up", ACTION: "a write", ANY_TOOL: "any tool", None: "the start"}
_ARGUMENTS: dict[object, str] = {ANY_ARGUMENT: "an argument", LONG_ARGUMENT: "a long argument"}


def words_of(feature: Feature) -> str:
    name, *items = feature
    first, second, *_ = [*items, None, None]
    forms = _WORDS.get(name, GROUPS[name].reason.replace("`{tool}`", "{tool}"))
    form = forms if isinstance(forms, str) else forms[len(items)]
    tool, other = (_SORTS.get(item, f"`{item}`") for item in (first, second))
    argument = _ARGUMENTS.get(second, f"`{second}`")
    words = form.format(*items, *[""] * 3, tool=tool, other=other, argument=argument)
    return words.removesuffix(", when the request says “”")
