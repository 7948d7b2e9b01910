"""The groups of features of the trace kind: the sign that each may have in a reward, and what it means.

A feature is a tuple. Its first item names its group, and its second is mostly a tool or a shell command.
Features are the keys of stored weights, so a change to their meaning must raise FEATURES_VERSION.
"""

from typing import Any, Literal, NamedTuple

FEATURES_VERSION = 2

Feature = tuple[Any, ...]

# In place of a tool's name, for what holds of every tool of a sort; and likewise of an argument's name.
LOOK_UP, ACTION, ANY_TOOL = 0, 1, 2
ANY_ARGUMENT, LONG_ARGUMENT = 0, 1
COST = -1
FREE = 0
GAIN = 1
BIAS: Feature = ("bias",)  # of the predictor; no step has it


class Group(NamedTuple):
    sign: int | None  # None: it only predicts the outcome, and is no part of a reward
    ingredient: Literal["", "results", "arguments", "request", "order", "words"]
    reason: str  # {tool} is the step's; {1} and {2} are the feature's items
    names_argument: bool = False  # as its third item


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
    "unknown word": Group(
        COST,
        "arguments",
        "`{tool}`: `{argument}` has words that no request, result or training task had",
        True,
    ),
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
