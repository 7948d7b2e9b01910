"""For each behaviour: a small rollout with the events that it must give, and one that must give none."""

from dataclasses import replace

import pytest

import rewardlab as rl
from rewardlab.agents.steps.behaviours import BEHAVIOURS
from rewardlab.agents.steps.step import Profile, steps_of

PROFILE = Profile(
    {"get": "read", "refund": "write", "bash": "run"},
    preceded=frozenset({("get", "refund")}),
    followed=frozenset({("get", "refund")}),
)


def call(tool, result="ok", **arguments):
    return rl.Turn(calls=[rl.Call(tool, arguments or {"id": 7}, result, result.startswith("Error"))])


def say(text, **fields):
    return rl.Turn(response=text, **fields)


GET, REFUND, DONE = call("get", "paid by ann@shop.example"), call("refund"), say("Done.")
EMPTY, DENIED = call("get", "[]"), call("refund", "Error: order 7 is locked")
CLEAN = [GET, REFUND, DONE]

# The turns, and each event as (sentence, turn).
CASES = {
    "called": ([call("bash", command="ls && rm x"), DONE], [("`rm` is called", 0), ("`ls` is called", 0)]),
    "repeated": ([GET, GET], [("`get` is called again with the same arguments", 1)]),
    "failed": ([GET, DENIED], [("`refund` fails with “Error: order … is locked”", 1)]),
    "empty": ([EMPTY, call("refund", "[]")], [("`get` returns nothing", 0)]),
    "wrote_unaware": ([EMPTY, REFUND], [("`refund` is called right after a look-up that found nothing", 1)]),
    "invented": (
        [GET, call("refund", to="ann@shop.example"), call("refund", to="ann@example.com")],
        [("`refund`: `to` holds `example.com`, which came from neither the user nor a result", 2)],
    ),
    "typed_call": (
        [say("cost(7) is high"), say("refund(id=7)")],
        [("A call is typed as text, and never made", 1)],
    ),
    "empty_reply": ([GET, say(" ")], [("A reply is empty", 1)]),
    "repeated_reply": ([DONE, GET, DONE], [("A reply is repeated word for word", 2)]),
    "never_recovered": (
        [call("get", "Error: busy"), GET, DENIED, DONE],
        [("`refund` fails, and never works afterwards", 2)],
    ),
    "last_result": (
        [GET, call("refund", "Sent 20"), DONE],
        [("The last result, of `refund`, says “Sent …”", 1)],
    ),
    "ended_empty": ([REFUND, EMPTY, DONE], [("The last call, to `get`, returns nothing", 1)]),
    "unfinished": (
        [GET, REFUND],
        [("The run never finishes: it ends on a call, with no reply or submission", None)],
    ),
    "never_called": ([GET, DONE], [("`refund` is never called", None)]),
    "skipped": ([REFUND, GET], [("`refund` is called without `get` before it", 0)]),
    "not_followed": ([GET, DONE], [("`get` is not followed by `refund`", None)]),
    "no_call": ([DONE], [("No tool is called at all", None)]),
    "user_again": ([say("Which?"), say("Done.", user="Seven")], [("The user has to speak again", 1)]),
    "turn_kind": ([say("Sorry", kind="apology")], [("A turn is of the kind “apology”", 0)]),
    "never_given": ([say("Call [phone].")], [("The requested postcode is never given", None)]),
}
GOALS = {"never_given": {"hotel": {"reqt": ["phone", "postcode"]}}}
IN_ANY_RUN = ("called", "last_result")


def events(name, turns, goal="Refund order 7."):
    rollout = rl.Rollout(dialogue_id="t", rollout_id="a", turns=tuple(turns), goal=goal)
    found = BEHAVIOURS[name].find(rollout, steps_of(rollout, PROFILE), PROFILE)
    return [(BEHAVIOURS[name].sentence(subject), turn) for subject, turn in found]


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_a_behaviour_gives_its_events(name):
    turns, expected = CASES[name]
    assert events(name, turns, GOALS.get(name, "Refund order 7.")) == expected


@pytest.mark.parametrize("name", [name for name in BEHAVIOURS if name not in IN_ANY_RUN])
def test_a_clean_run_shows_no_behaviour(name):
    assert events(name, CLEAN) == []


def test_a_run_that_submits_has_finished():
    assert events("unfinished", [GET, call("submit")]) == []


def test_an_argument_that_is_always_worked_out_is_not_invented():
    rollout = rl.Rollout(dialogue_id="t", rollout_id="a", turns=(call("get", since="2031-11-21"),))
    for profile, count in ((PROFILE, 1), (replace(PROFILE, composed=frozenset({("get", "since")})), 0)):
        found = BEHAVIOURS["invented"].find(rollout, steps_of(rollout, profile), profile)
        assert len(list(found)) == count


def test_code_is_written_and_so_not_invented():
    assert events("invented", [call("bash", command="cat notes.txt")]) == []
