"""Blame says nothing false, and says where a wrong value came from."""

import json

import pytest

import rewardlab as rl
from tests.helpers import invented_words, logged


def first_blame(records):
    return rl.blame(rl.load_corpus(records)).iloc[0]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("-15", "15"), ("x + 1", "x - 1"), ("x > 3", "x < 3"), (".5", "5"), ("2^3", "2*3"), ("C++", "C#")],
)
def test_a_sign_or_an_operator_makes_another_answer(right, wrong):
    answers = [wrong, right, right, right]
    records = [logged(0, [], one == right, reply=f"<answer>{one}</answer>") for one in answers]
    assert first_blame(records)["kind"] == "wrong answer"
    assert rl.pick(rl.load_corpus(records))["votes"].tolist() == [1, 3, 3, 3]


def test_an_answer_in_the_working_was_not_given():
    record = logged(0, [], False, reply="Half of 24 is 12. So the answer is 36.", expected_answer="12")
    assert first_blame([record])["reason"].endswith("but ends on “So the answer is 36.”")


def test_an_answer_that_holds_the_right_value_has_used_it():
    steps = [("search", {"query": "12 Elm Road"}, "12 Elm Road sold for 640000")]
    record = logged(0, steps, False, answer="12 Elm Road, 640000", expected_answer="640000")
    assert first_blame([record])["kind"] == "wrong answer"


@pytest.mark.parametrize(
    ("amount", "origin"),
    [
        (1250, "which the user said before turn 0"),
        (4375, "which `get` returned in turn 0"),
        (9911, "which neither the user nor a result gave in that form"),
    ],
)
def test_a_wrong_value_is_traced_to_its_source(amount, origin):
    steps = [("get", {}, "paid 4375, of which 880 is due back"), ("refund", {"amount": amount}, "ok")]
    due = [{"name": "refund", "arguments": {"amount": 880}}]
    record = logged(0, steps, False, request="I want 1250 back", expected_actions=due)
    assert (
        first_blame([record])["reason"]
        == f"`refund` has `amount` {amount}, {origin}; the expected call has 880"
    )


def test_a_pass_with_other_expected_calls_excuses_nothing():
    look, voucher = ("get_order", {"id": 7}, "late"), ("send_voucher", {"amount": 15}, "sent")
    old, new = ([{"name": name, "arguments": arguments}] for name, arguments, _ in (look, voucher))
    records = [
        logged(0, [look], True, expected_actions=old),
        logged(0, [look, voucher], True, expected_actions=new),
        logged(0, [look], False, expected_actions=new),
    ]
    assert first_blame(records)[["kind", "tool"]].tolist() == ["missing write", "send_voucher"]


def test_a_value_that_the_tool_ignored_is_not_blamed():
    tools = ("send_mail", "create_event", "create_task", "add_contact")
    records = [
        logged(
            task,
            [(tools[task % 4], {"to": to}, "ok")],
            to == "ann@firm.test",
            request=f"Write to ann@firm.test. {invented_words(task)}",
        )
        for task in range(40)
        for to in ("ann@firm.test", "ann@example.com") * 2
    ]
    request = "Forward the last mail of kim@firm.test"
    for sender in ("kim@example.com", "kim@firm.test"):
        records.append(
            logged(40, [("search_mail", {"sender": sender}, "mail 1; mail 2")], False, request=request)
        )
    corpus = rl.load_corpus(records)
    assert rl.findings(corpus)["finding"].str.contains("neither").any()
    assert not rl.blame(corpus).query("dialogue_id == 't40'")["reason"].str.contains("neither").any()


def diff(name, line, new):
    return f"--- a/{name}\n+++ b/{name}\n@@ -{line},1 +{line},1 @@\n-old line here\n+{new}\n"


def test_what_the_passes_of_other_tasks_do_too_is_no_cause():
    def attempt(task):
        steps = [("refund", {"id": task if task % 2 else 999}, "ok")]
        due = [{"name": "refund", "arguments": {"id": task}}]
        return logged(task, steps, task % 2, stop_reason="max_steps", expected_actions=due)

    assert set(rl.blame(rl.load_corpus(map(attempt, range(40))))["kind"]) == {"wrong argument"}
    script = diff("solution.py", 1, "print(answer())").replace(
        "--- a/solution.py", "new file mode 100644\n--- /dev/null"
    )
    scripts = [logged(task, [("bash", {"command": "ls"}, "a")], task % 2, patch=script) for task in range(40)]
    assert set(rl.blame(rl.load_corpus(scripts))["kind"]) == {"unexplained"}


def test_a_loop_is_counted_from_its_start():
    steps = [("get_user", {"id": 1}, "Ann"), *[("get_line", {"id": 2}, "active")] * 60]
    row = first_blame([logged(0, steps, False, reply=None, termination_reason="max_steps")])
    assert row["turn"] == 1
    assert "60 times" in row["reason"]


def test_the_turn_edits_the_file_that_the_sentence_is_about():
    steps = [
        ("edit", {"args": "10:10\nreturn locked_fields(form)"}, "SyntaxError: in the editor's own script"),
        ("edit", {"args": "5:5\n<b>read only row</b>"}, "File updated."),
    ]
    patch = diff("pkg/core.py", 10, "return locked_fields(form)") + diff(
        "pkg/row.html", 5, "<b>read only row</b>"
    )
    row = first_blame(
        [logged(0, steps, False, patch=patch, expected_patch=diff("pkg/core.py", 200, "return 1"))]
    )
    assert row["turn"] == 0
    assert "`pkg/core.py`" in row["reason"]


def test_nothing_is_said_of_writes_where_none_is_known():
    records = [
        logged(0, [("python", {"code": f"put({thing!r})"}, "ok")], thing == "mug") for thing in ("mug", "cup")
    ]
    assert "wrote nothing" not in first_blame(records)["reason"]


def tau2(tmp_path, actions, made, grading, agent="llm_agent", user="user_simulator"):
    """One failure, which is graded by assertions on the environment."""
    messages = [{"role": "user", "content": "My lamp is dark."}]
    for name in made:
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": name, "name": name, "arguments": {"n": 1}}]}
        )
        messages.append({"role": "tool", "id": name, "content": "ok", "requestor": "assistant"})
    due = [{"requestor": "user", "name": name, "arguments": {"n": 1}} for name in actions]
    basis = {"reward_basis": ["ENV_ASSERTION"]}
    results = {
        "info": {"agent_info": {"implementation": agent}, "user_info": {"implementation": user}},
        "tasks": [{"id": "0", "evaluation_criteria": {"actions": due, **basis}}],
        "simulations": [
            {
                "id": "s",
                "task_id": "0",
                "messages": messages,
                "reward_info": {"reward": 0, **basis, **grading},
            }
        ],
    }
    (tmp_path / "results.json").write_text(json.dumps(results))
    return first_blame(tmp_path / "results.json")


def test_a_write_that_the_grading_ignores_gives_way_to_the_check_with_its_arguments(tmp_path):
    assertion = {"env_assertion": {"func_name": "assert_lit", "arguments": {"room": "hall"}}, "met": False}
    row = tau2(tmp_path, ["flip_switch"], ["enable_alerts"], {"env_assertions": [assertion]})
    assert row["kind"] == "failed check"
    assert "hall" in row["reason"]


def test_in_solo_mode_the_users_actions_are_the_agents(tmp_path):
    row = tau2(tmp_path, ["reset_modem", "reboot_phone"], ["reset_modem"], {}, "llm_agent_solo", "dummy_user")
    assert row[["kind", "tool"]].tolist() == ["missing write", "reboot_phone"]
