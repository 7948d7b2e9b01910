"""Blame from all that a log knows: stops, checks, patches, answers and costs."""

import json

import pytest

import rewardlab as rl
from rewardlab.cli.commands import main
from tests.helpers import logged, write_lines


def blamed(*records):
    return rl.blame(rl.load_corpus(list(records))).iloc[0]


def patch(*places):
    return "".join(
        f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -{line} +{line} "
        "@@\n-old\n+the new line\n"
        for name, line in places
    )


@pytest.mark.parametrize(
    ("places", "kind", "said"),
    [
        ([("tests/test_a.py", 5), ("README.md", 1)], "no change", "changes no source file"),
        (
            [("lib/c.py", 5)],
            "other file",
            "it changed `lib/c.py`; the passing attempt changed `lib/a.py`, `lib/b.py`",
        ),
        ([("lib/a.py", 5)], "missing file", "and not `lib/b.py`"),
        ([("lib/a.py", 90), ("lib/b.py", 90)], "other place", "at line 90"),
        ([("lib/a.py", 20), ("lib/b.py", 90)], "failed check", "`test_sum` still fails"),
    ],
)
def test_patches_are_compared_and_the_edit_is_marked(places, kind, said):
    steps = [
        ("bash", {"command": command}, "")
        for command in ("ls", "sed -i 's/old/the new line/' lib/x.py", "rm lib/a.py.bak")
    ]
    passing = logged(0, steps[:1], 1, patch=patch(("lib/a.py", 5), ("lib/b.py", 5)))
    row = blamed(
        passing, logged(0, steps, 0, patch=patch(*places), failed_tests={"FAIL_TO_PASS": ["test_sum"]})
    )
    assert (row["kind"], said in row["reason"], "test_sum" in row["reason"]) == (kind, True, True)
    assert kind == "no change" or row["turn"] == 1


@pytest.mark.parametrize(
    ("answer", "result", "right", "kind"),
    [
        ("", "x", "Lisbon", "no answer"),
        ("Porto", "It is Lisbon.", "Lisbon", "answer not used"),
        ("Porto", "Porto", "Lisbon", "answer not found"),
        ("8", "7 8", "7", "wrong answer"),
        ("1,200.0", "x", "1200", "unexplained"),
    ],
)
def test_answers_are_compared(answer, result, right, kind):
    row = blamed(logged(0, [("search", {"q": "capital"}, result)], 0, answer=answer, expected_answer=right))
    assert (row["kind"], f"“{right}”" in row["reason"]) == (kind, kind != "unexplained")


def test_without_a_field_the_facts_of_the_last_reply_are_compared_and_counted():
    runs = [
        logged(0, [("get", {}, "rows")], count == 403, reply=f"There are {count}.")
        for count in (903, 403, 403)
    ]
    assert all(number in blamed(*runs)["reason"] for number in ("903", "403"))
    assert rl.pick(rl.load_corpus([run | {"trial": n} for n, run in enumerate(runs)]))["votes"].tolist() == [
        1,
        2,
        2,
    ]


def test_a_stop_is_a_cause_unless_a_pass_was_stopped_so_too():
    loop = [("get", {"id": 1}, "row")] * 4
    failure = logged(0, loop, 0, exit_status="submitted (exit_cost)")
    assert blamed(failure)["reason"].endswith(
        "cost (“submitted (exit_cost)”), after making `get(id=1)` 4 times from this turn on"
    )
    assert blamed(failure, logged(0, loop[:1], 1, exit_status="exit_cost"))["kind"] != "stopped"


def test_tau2_names_the_customers_missed_action_and_its_grader_is_not_suspect():
    action = {"requestor": "user", "name": "toggle_roaming", "arguments": {}}
    info = {
        "reward": 0.0,
        "action_checks": [{"action": action, "action_match": False}],
        "communicate_checks": [{"info": "8127", "met": False}],
    }
    run = {
        "task_id": "a",
        "reward_info": info,
        "messages": logged(0, [("enable", {"id": 1}, "ok")])["messages"],
    }
    criteria = {"actions": [{"name": "enable", "arguments": {"id": 1}}, action]}
    corpus = rl.load_corpus([{"tasks": [{"id": "a", "evaluation_criteria": criteria}], "simulations": [run]}])
    assert (
        rl.blame(corpus)["reason"][0]
        == "the customer never made the expected `toggle_roaming`; the user was never told “8127”"
    )
    assert not rl.task_report(corpus)["suspect"].any()


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"content": "if x:\n    f()\n    g()"}, {"content": "if x:\n    f()\ng()"}),
        ({"version": "3.10"}, {"version": "3.1"}),
        ({"items": [{"sku": "A", "qty": 3}]}, {"items": [{"sku": "A"}]}),
        ({"at": [100, 300]}, {"at": [300, 100]}),
        (
            {"text": "set the amount to 250 where the id is 7"},
            {"text": "set the amount to 255 where the id is 7"},
        ),
    ],
)
def test_only_equal_writes_match(good, bad):
    corpus = rl.load_corpus(
        [logged(0, [("search_replace", given, "ok")], given is good) for given in (good, bad)]
    )
    assert (rl.blame(corpus)["kind"][0], rl.task_report(corpus)["suspect"].any()) == ("wrong argument", False)


def test_a_fresh_id_and_a_write_taken_back_are_not_the_cause():
    def attempt(ticket, priority, *slip):
        steps = [
            ("create_ticket", {}, json.dumps({"ticket_id": ticket})),
            ("update_ticket", {"ticket_id": ticket, "priority": priority}, "ok"),
        ]
        return logged(0, [*slip, *steps], priority == "high")

    slip = [(tool, {"item": "x"}, "ok") for tool in ("add_to_cart", "remove_from_cart")]
    assert (
        blamed(attempt("T-481", "high"), attempt("T-977", "low", *slip))["reason"]
        == '`update_ticket` has `priority` "low", which neither the user nor a result gave in that form; '
        'the passing attempt has "high"'
    )


def test_what_a_pass_shows_too_or_does_in_its_shell_is_no_cause():
    refused = [("exchange", {"id": 7}, "Error: the card holds too little")]
    expected = {"expected_actions": [{"name": "exchange", "arguments": {"id": 7}}]}
    assert blamed(*(logged(0, refused, passed, **expected) for passed in (1, 0)))["kind"] == "unexplained"
    edit, tidy = (
        ("bash", {"command": command}, "")
        for command in ("sed -i s/a/b/ x.py", "find . -name '*.pyc' -delete")
    )
    assert blamed(logged(0, [edit, tidy], 1), logged(0, [edit], 0))["kind"] == "unexplained"


def test_two_valid_tools_hide_no_wrong_argument():
    runs = [
        logged(
            task,
            [
                (
                    "credit_back" if task < 6 and k % 2 else "refund",
                    {"order": task, "amount": 25 if k < 2 else 52},
                    "ok",
                )
            ],
            k < 2,
        )
        for task in range(12)
        for k in range(4)
    ]
    assert set(rl.blame(rl.load_corpus(runs, writes=["credit_back", "refund"]))["argument"]) == {"amount"}


def test_comparing_writes_takes_linear_work(monkeypatch):
    from rewardlab.agents.steps import writes

    compared, compare = [], writes._leaves_between
    monkeypatch.setattr(writes, "_leaves_between", lambda *pair: compared.append(1) or compare(*pair))
    blamed(
        *(
            logged(0, [("set_cell", {"row": row, "value": 1000 * k + row}, "ok") for row in range(200)], k)
            for k in (0, 1)
        )
    )
    assert 200 <= len(compared) <= 200 * 10


def test_a_low_reward_is_no_cause():
    corpus = rl.demo_corpus(dialogues=20)
    scores = rl.score(
        lambda one: [
            -(turn.kind == "forgot") + one.metrics["success"] / len(one.turns) for turn in one.turns
        ],
        corpus,
    )
    assert not rl.causes(scores)["cause"].str.contains("reward").any()


def test_versus_gives_the_cost_and_new_stops_and_check_bounds_them(tmp_path):
    old = [logged(task, [], task > 1, model="v1", input_tokens=100 * task + 100) for task in range(12)]
    new = [
        logged(
            task,
            [],
            task > 0,
            model="v2",
            usage={"prompt_tokens": 200 * task + 200},
            stop_reason="stop" if task else "max_steps",
        )
        for task in range(12)
    ]
    compared = rl.versus(rl.load_corpus(old + new), "v1", "v2")
    assert compared.costs.set_index("measure").loc["input_tokens"].tolist() == [650, 1300, 2, 2, 2]
    assert compared.summary()["answer"].endswith(
        "2.0 times the input tokens. It is newly stopped at its limit of steps, in 1 of its runs."
    )
    files = [
        str(write_lines(tmp_path / f"{name}.jsonl", runs)) for name, runs in (("new", new), ("old", old))
    ]
    bounds = ("ratio.input_tokens=2.5", "ratio.input_tokens=1.5", "ratio.cost=9")
    assert [main(["check", files[0], "--against", files[1], "--max", bound]) for bound in bounds] == [0, 1, 1]


def test_these_fields_are_stored_masked_and_kept_from_features(tmp_path):
    secret = "sk-" + "a1B2" * 8
    record = logged(
        0,
        [],
        0,
        patch=patch(("lib/a.py", 1)) + f"+key = '{secret}'\n",
        answer="7",
        expected_answer=secret,
        failed_checks=["x"],
        cost=2,
        exit_status="ok",
    )
    record["messages"][-1]["usage"] = {"input_tokens": 5}
    corpus = rl.load_corpus([record])
    rl.save_corpus(corpus, tmp_path / "a.jsonl")
    rl.score(lambda one: 0, corpus).save(tmp_path / "scores")
    for again in (rl.load_corpus(tmp_path / "a.jsonl"), rl.Scores.load(tmp_path / "scores").corpus):
        assert again.rollouts == corpus.rollouts
        assert (again.rollouts[0].usage, again.rollouts[0].turns[-1].usage.input_tokens) == (
            (5, None, 2, None),
            5,
        )
    assert secret not in rl.explore(corpus).save_html(tmp_path / "a").read_text(encoding="utf-8")


@pytest.mark.parametrize("given", ["", "v1.2", patch(("README.md", 1))])
def test_a_patch_that_the_outcome_does_not_rest_on_hides_no_write(given):
    runs = (
        logged(0, [("refund", {"amount": amount}, "ok")], amount == 25, patch=given) for amount in (25, 52)
    )
    assert blamed(*runs)["kind"] == "wrong argument"


def test_the_explorer_says_of_an_answer_what_blame_says():
    corpus = rl.load_corpus(
        [logged(0, [], answer == "Lisbon", answer=answer, reply=answer) for answer in ("Lisbon", "Porto")]
    )
    page = rl.explore(rl.score(lambda one: 1, corpus)).page
    assert page.view(1).columns[-1].blamed.reason == rl.blame(corpus)["reason"][0]
