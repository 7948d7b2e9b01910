"""What a step is taken to do, whether it worked, and whether it was wasted."""

import pytest

import rewardlab as rl
from rewardlab.agents.steps.description import describe
from rewardlab.data.alignment import align
from tests.helpers import SHARED, logged, needs_data


def table(steps, **options):
    return rl.step_table(rl.load_corpus([logged(0, steps, reply=None)], **options))


@pytest.mark.parametrize(
    ("tool", "effect"),
    [
        ("calculate", "read"),
        ("book_reservation", "write"),
        ("get_book", "read"),
        ("calendar.delete_event", "write"),
        ("mcp__github__createPullRequest", "write"),
        ("mcp__update_server__listReleases", "read"),
        ("issue_refund", "write"),
        ("issue_read", "read"),
        ("check_in", "write"),
        ("order_status", "read"),
        ("execute_python", "run"),
    ],
)
def test_an_effect_follows_from_the_verb_in_the_name(tool, effect):
    assert table([(tool, {}, "fine")])["effect"].tolist() == [effect]


def test_without_a_verb_a_tool_that_always_answers_alike_writes():
    steps = [("zap", {"n": n}, "ok") for n in range(6)]
    steps += [("zip", {"n": n}, name) for n, name in enumerate("oak elm ash fir yew box".split())]
    assert table(steps).groupby("tool")["effect"].first().to_dict() == {"zap": "write", "zip": "read"}


def test_a_declaration_beats_the_name_and_the_user_beats_both():
    tools = [{"name": "send_query", "annotations": {"readOnlyHint": True}}]
    records = [logged(0, [("send_query", {}, "rows"), ("cancel", {}, "ok")], reply=None, tools=tools)]
    assert rl.step_table(rl.load_corpus(records))["effect"].tolist() == ["read", "write"]
    stated = rl.load_corpus(records, writes=["send_query"])
    assert rl.step_table(stated)["effect"].tolist() == ["write", "read"]


@pytest.mark.parametrize(
    ("script", "command", "effect"),
    [
        ("cd /repo && git checkout -- a.py", "git checkout", "write"),
        ("git -C repo status", "git status", "read"),
        ("sed -n 1,5p a.py", "sed", "read"),
        ("sed -i.bak s/a/b/ a.py", "sed -i", "write"),
        ("cat <<'EOF' > a.py\nrm -rf /\nEOF", "cat >", "write"),
        ("grep 'a > b' a.py 2>/dev/null | head", "grep", "read"),
        ("FAST=1 timeout 60 python3 -m pytest -q 2>&1 | tail", "pytest", "run"),
        ("find . -name '*.pyc' | xargs rm", "rm", "write"),
        ("bash -lc 'ls src'", "ls", "read"),
    ],
)
def test_a_shell_step_has_its_command(script, command, effect):
    assert table([("bash", {"command": script}, "out")]).loc[0, ["command", "effect"]].tolist() == [
        command,
        effect,
    ]


ERRORS = [
    "Error: Rate limit exceeded",
    "RateLimitError: Rate limit reached",
    "Error: none of the flights has seats",
    "ValueError: None is not allowed",
    '{"error": "rate_limit_exceeded"}',
    '{"status": 500, "body": "Internal Server Error"}',
    '{"code": 403, "message": "Forbidden"}',
    '{"status": "failed"}',
    '{"result": null, "error": "timeout"}',
    '{"errors": [{"message": "bad id"}]}',
    '{"stdout": "", "returncode": 2}',
    "<returncode>1</returncode>\n<output>all is well</output>",
    "429 Too Many Requests",
    "cat: x: No such file or directory",
    "Your proposed edit has introduced new syntax error(s). Please retry.",
]
HEALTHY = [
    "0 failed, 12 passed",
    "No error",
    "0 errors",
    '{"error": null}',
    '{"error": {}, "data": 1}',
    "class ParseError(Exception):\n    pass",
    "Error handling in Python: a guide",
    "Heart failure is a condition in which",
    "<returncode>0</returncode>\n<output>Error: this line is from the log file</output>",
]


@pytest.mark.parametrize("result", ERRORS + HEALTHY)
def test_a_status_decides_failure_and_wording_only_without_one(result):
    assert (table([("tool", {}, result)]).loc[0, "status"] == "failed") == (result in ERRORS)


def test_the_users_own_test_of_failure_overrides():
    steps = [("tool", {"n": 1}, "Error: expected here"), ("tool", {"n": 2}, "nope")]
    statuses = table(steps, failed=lambda call: call.result == "nope")["status"]
    assert statuses.tolist() == ["ok", "failed"]


def unsupported(steps, request):
    corpus = rl.load_corpus([logged(0, steps, request=request, reply=None)])
    [own] = describe(corpus).steps.values()
    return set(own[-1].arguments[0].unsupported)


def test_a_value_has_its_origin_anywhere_in_a_long_result():
    listing = ("list_orders", {}, " ".join(f"ord{n}" for n in range(5000)))
    assert unsupported([listing, ("refund", {"id": "ord2500"}, "ok")], "Refund it") == set()
    assert unsupported([listing, ("refund", {"id": "ord7777"}, "ok")], "Refund it") == {"ord7777"}


def test_a_value_has_its_origin_in_a_request_without_spaces():
    assert unsupported([("weather", {"city": "東京"}, "晴れ")], "明日の東京の天気は") == set()
    assert unsupported([("weather", {"city": "大阪"}, "晴れ")], "明日の東京の天気は") == {"大", "阪"}


def test_calls_made_at_once_have_not_seen_each_other():
    calls = [("find", {}, "x77"), ("refund", {"id": "x77"}, "ok")]
    assert unsupported(calls, "Refund it") == set()
    assert unsupported([calls], "Refund it") == {"x77"}


TEST, EDIT = ("bash", {"command": "pytest"}, "1 failing"), ("bash", {"command": "sed -i s/a/b/ x"}, "")
GET = ("get", {"id": 1000}, "row")


@pytest.mark.parametrize(
    ("steps", "repeats"),
    [
        ([GET, ("get", {"id": "1000"}, "row")], [False, True]),
        ([GET, ("get", {"id": 1000}, "a new row")], [False, False]),
        ([("job", {"id": 1000}, result) for result in ("zzz", "zzz", "finished")], [False] * 3),
        ([("move_forward", {}, "ok")] * 2, [False, False]),
        ([TEST, EDIT, TEST, TEST], [False, False, False, True]),
    ],
    ids=["the same call", "another answer", "polling", "hidden state", "tests after an edit"],
)
def test_only_a_call_that_says_nothing_new_is_a_repeat(steps, repeats):
    assert table(steps)["repeat"].tolist() == repeats


def test_a_tag_in_a_request_is_only_text():
    topics = ["Who wrote Emma", "Where is Lima", "What melts ice"]
    records = [logged(0, [], 1, request=f"Answer in <result> tags. {topic}?") for topic in topics]
    corpus = rl.load_corpus([{"messages": record["messages"]} for record in records])
    assert len(set(corpus.tasks.values())) == 3


def test_an_extra_step_does_not_shift_the_rest_of_an_alignment():
    records = [logged(0, [(tool, {}, "ok") for tool in tools], reply=None) for tools in ("abc", "axbc")]
    assert align(*rl.load_corpus(records).rollouts) == [(0, 0), (None, 1), (1, 2), (2, 3)]


@needs_data
def test_the_tools_of_tau_bench_that_write():
    steps = rl.step_table(rl.load_corpus(SHARED / "tau-bench" / "gpt-4o-airline.json"))
    writing = set(steps.query("effect == 'write'")["tool"]) - {"transfer_to_human_agents"}
    assert writing == {
        "book_reservation",
        "cancel_reservation",
        "send_certificate",
        *(f"update_reservation_{part}" for part in ("baggages", "flights", "passengers")),
    }


def test_replies_that_differ_line_up_from_the_start():
    def chat(name, *turns):
        return rl.Rollout(dialogue_id="t", rollout_id=name, turns=turns)

    def say(text):
        return rl.Turn(user=text.upper(), response=text)

    first = chat("a", say("a"), rl.Turn(calls=[rl.Call("get")]), say("b"), say("c"))
    assert align(first, chat("b", say("x"), say("y"))) == [(0, 0), (1, None), (2, 1), (3, None)]


def test_a_result_that_echoes_a_made_up_value_lends_it_no_support():
    steps = [("check", {"id": "x77"}, "x77 is noted"), ("refund", {"id": "x77"}, "ok")]
    assert unsupported(steps, "Refund it") == {"x77"}


def test_the_usual_order_is_that_of_most_runs():
    orders = ["ab", "ab", "a", "a", "a", "ba"]
    corpus = rl.load_corpus([logged(0, [(tool, {}, "ok") for tool in order]) for order in orders])
    profile = describe(corpus).profile
    assert (profile.preceded, profile.followed) == ({("a", "b")}, set())


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("cat a > /dev/null", "read"),
        ("cat a 2>/dev/null", "read"),
        ("cat a &> /dev/null", "read"),
        ("cat a >&2", "read"),
        ("cat a > b", "write"),
        ("ls && cat a | sort >> b", "write"),
        ("cat > a <<END\nrm b\nEND", "write"),
    ],
)
def test_only_a_redirection_to_a_file_writes(command, effect):
    corpus = rl.load_corpus([logged(0, [("bash", {"command": command}, "ok")])])
    assert rl.step_table(corpus).loc[0, "effect"] == effect
