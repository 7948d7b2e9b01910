"""Logs as today's releases of the listed producers write them, with invented content."""

import json

import pytest

import rewardlab as rl
from tests.data.formats.test_logs import LOGS
from tests.helpers import logged, write_lines

ASK = {"role": "user", "content": "Fix the sum."}


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return rl.load_corpus(folder)


def calls_of(corpus):
    return [
        (call.name, call.arguments, call.result, call.failed) for one in corpus.rollouts for call in one.calls
    ]


def test_the_openhands_sdk_folder_of_events_is_one_rollout(tmp_path):
    call = {"id": "c", "name": "terminal", "arguments": '{"command": "ls"}'}
    events = [
        {"kind": "MessageEvent", "source": "user", "llm_message": ASK},
        {
            "kind": "ActionEvent",
            "source": "agent",
            "action": {"kind": "TerminalAction"},
            "tool_call": call,
            "tool_call_id": "c",
        },
        {
            "kind": "ObservationEvent",
            "source": "environment",
            "tool_call_id": "c",
            "observation": {"content": "none", "exit_code": 2},
        },
    ]
    corpus = written(tmp_path, {f"talk/events/event-{n:05}-x.json": event for n, event in enumerate(events)})
    assert (len(corpus.rollouts), calls_of(corpus)) == (1, [("terminal", {"command": "ls"}, "none", True)])


def test_a_harbor_job(tmp_path):
    def trial(name, reward, error=None, steps=(), **more):
        result = {
            "task_name": name,
            "trial_name": name,
            "verifier_result": reward is not None and {"rewards": {"reward": reward}},
            "exception_info": {"exception_type": error},
            "step_results": [{"step_name": step} for step in steps],
        }
        return {f"{name}/result.json": result | more} | {
            f"{name}/{place}/trajectory.json": {
                "schema_version": "ATIF-v1.7",
                "steps": [
                    {"step_id": 1, "source": "user", "message": name},
                    {"step_id": 2, "source": "agent", "message": place},
                ],
            }
            for place in [f"steps/{step}/agent" for step in steps] or ["agent"]
        }

    files = (
        trial("a", 1, steps=("plan", "build"))
        | trial("b", 0, reward_valid=False)
        | trial("c", None, "AgentTimeoutError")
        | trial("d", None, "VerifierTimeoutError")
    )
    corpus = written(tmp_path, files)
    assert [one.metrics.get("reward") for one in corpus.rollouts] == [1, None, 0, None]
    assert [turn.text for turn in corpus.rollouts[0].turns] == ["steps/plan/agent", "steps/build/agent"]
    assert rl.blame(corpus)["kind"].tolist() == ["stopped"]


def test_codex_context_forks_and_scripts(tmp_path):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    def said(text):
        return item(type="message", role="user", content=[{"type": "input_text", "text": text}])

    def script(name, source):
        return [
            item(type="custom_tool_call", name="exec", call_id=name, input=source),
            item(type="custom_tool_call_output", call_id=name, output="ok"),
        ]

    parent = [
        {"type": "session_meta", "payload": {"id": "p"}},
        said("<recommended_plugins>x"),
        said("Fix it."),
        *script("a", 'await tools.exec_command({cmd: "cat a.py"})'),
    ]
    write_lines(tmp_path / "1.jsonl", parent)
    write_lines(
        tmp_path / "2.jsonl",
        [
            {"type": "session_meta", "payload": {"id": "f", "forked_from_id": "p"}},
            *parent,
            said("Go on."),
            *script("b", 'tools.apply_patch("*** Begin Patch")'),
        ],
    )
    corpus = rl.load_corpus(tmp_path)
    assert [one.turns[0].user for one in corpus.rollouts] == ["Fix it.", "Go on."]
    assert rl.step_table(corpus)["effect"].tolist() == ["read", "write"]


def test_gemini_cli_has_each_result_once_and_no_context(tmp_path):
    output = "Output: " + "collected\n" * 60 + "Exit Code: 1\nProcess Group PGID: 41"
    result = [{"functionResponse": {"id": "c", "name": "run", "response": {"output": output}}}]
    lines = [
        {"sessionId": "s", "projectHash": "a"},
        *(
            {"id": text, "type": "user", "content": [{"text": text}]}
            for text in ("<session_context>Monday", "Fix it.")
        ),
        {
            "id": "g",
            "type": "gemini",
            "toolCalls": [{"id": "c", "name": "run", "args": {}, "result": result, "status": "success"}],
        },
        {"id": "r", "type": "user", "content": result},
        {"id": "e", "type": "gemini", "content": "Done."},
    ]
    first, second = rl.load_corpus(write_lines(tmp_path / "a.jsonl", lines)).rollouts[0].turns
    assert (first.user, first.calls[0].failed, second.user.count("Exit Code")) == ("Fix it.", True, 1)


BASH = {"role": "assistant", "content": "```bash\nls\n```"}
LISTED = ("bash", {"command": "ls"}, "<returncode>2</returncode>", True)


@pytest.mark.parametrize(
    ("log", "call"),
    [
        ([ASK, BASH, {"role": "user", "content": LISTED[2]}], LISTED),
        (
            {
                "trajectory_format": "mini-swe-agent-1.1",
                "messages": [
                    ASK,
                    {
                        "object": "response",
                        "output": [
                            {
                                "type": "function_call",
                                "call_id": "c",
                                "name": "bash",
                                "arguments": '{"command": "ls"}',
                            }
                        ],
                    },
                    {"type": "function_call_output", "call_id": "c", "output": LISTED[2]},
                ],
            },
            LISTED,
        ),
        (
            {
                "history": [
                    ASK | {"agent": "main"},
                    {"role": "assistant", "content": "", "action": "ls"},
                    {"role": "user", "content": "a"},
                ]
            },
            ("ls", {"command": "ls"}, "a", False),
        ),
        (
            [
                ASK,
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "[read for 'a'] Result:\nError: gone"},
                        {"type": "text", "text": "<environment_details>"},
                    ],
                },
            ],
            ("read", {}, "Error: gone", True),
        ),
        (
            [
                ASK,
                {
                    "role": "assistant",
                    "parts": [
                        {
                            "type": "tool-pay",
                            "toolCallId": "c",
                            "state": "output-error",
                            "rawInput": {"id": "x"},
                            "errorText": "No.",
                        }
                    ],
                },
            ],
            ("pay", {"id": "x"}, "No.", True),
        ),
        (logged(0, [("get", {}, "row")], id="a", epoch=1, scores=[1, 0]), ("get", {}, "row", False)),
    ],
    ids=["mini-swe list", "mini-swe responses", "swe-agent history", "cline", "vercel", "no inspect"],
)
def test_one_call(tmp_path, log, call):
    assert calls_of(written(tmp_path, {"a.json": log})) == [call]


def test_adk_evaluations_and_verifiers_traces_have_their_outcomes(tmp_path):
    def invocation(order):
        return {
            "user_content": {"parts": [{"text": "Refund 7."}]},
            "intermediate_data": {"tool_uses": [{"name": "refund", "args": {"order": order}}]},
        }

    case = {
        "eval_set_id": "s",
        "eval_id": "c",
        "final_eval_status": 2,
        "eval_metric_result_per_invocation": [
            {"actual_invocation": invocation(99), "expected_invocation": invocation(7)}
        ],
    }
    for corpus in (
        written(tmp_path, {"a.evalset_result.json": {"eval_case_results": [case]}}),
        rl.load_corpus(LOGS / "verifiers-traces.jsonl"),
    ):
        assert rl.blame(corpus).loc[0, ["argument", "got", "expected"]].tolist() == ["order", "99", "7"]


def test_tempo_jaeger_and_smolagents(tmp_path):
    def span(*messages, said):
        facts = {
            "openinference.span.kind": "LLM",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": said,
        }
        for n, pair in enumerate(messages):
            facts |= {
                f"llm.input_messages.{n}.message.{key}": value
                for key, value in zip(("role", "content"), pair, strict=True)
            }
        return [{"key": key, "value": value} for key, value in facts.items()]

    asked = ("user", "Add them.")
    spans = [
        span(asked, said="print(3)"),
        span(
            asked,
            ("assistant", "print(3)"),
            ("tool-call", "Calling tools: [...]"),
            ("tool-response", "Observation: 3"),
            said="It is 3.",
        ),
    ]
    tempo = [
        {"traceId": "t", "spanId": str(n), "startTimeUnixNano": str(n), "attributes": facts}
        for n, facts in enumerate(spans, 1)
    ]
    jaeger = [
        {"traceID": "t", "spanID": str(n), "startTime": n, "tags": facts} for n, facts in enumerate(spans, 1)
    ]
    for log in (
        {"batches": [{"resource": {}, "instrumentationLibrarySpans": [{"spans": tempo}]}]},
        {"data": [{"spans": jaeger}]},
    ):
        assert [turn.text for turn in written(tmp_path, {"a.json": log}).rollouts[0].turns] == [
            "print(3)",
            "It is 3.",
        ]


def test_a_flat_swe_bench_report_gives_the_outcome_the_tests_and_the_patch(tmp_path):
    report = {"resolved": False, "tests_status": {"FAIL_TO_PASS": {"failure": ["test_sum"]}}}
    log = {"trajectory_format": "mini-swe-agent-1", "info": {"submission": ""}, "messages": [ASK, BASH]}
    corpus = written(tmp_path, {"logs/a__b-1/report.json": report, "trajs/a__b-1.traj.json": log})
    assert rl.blame(corpus)["reason"].tolist() == ["it handed in no patch. Failed: `test_sum` still fails"]


def test_trials_may_be_written_as_floats(tmp_path):
    (tmp_path / "o.csv").write_text("task_id,trial,success\nt0,0.0,1\nt0,1.0,0\n")
    corpus = rl.load_corpus(
        [logged(0, [], None, trial=n, reply=str(n)) for n in (0, 1)], outcomes=tmp_path / "o.csv"
    )
    assert [one.metrics["success"] for one in corpus.rollouts] == [1, 0]


@pytest.mark.parametrize(
    ("command", "result", "status"),
    [
        ("grep -r 'a|b' .", "<returncode>1</returncode>\n<output>\n</output>", "empty"),
        ("grep a b", "<returncode>2</returncode>\n<output>\ngrep: b: no such file</output>", "failed"),
        ("grep a b && false", "<returncode>1</returncode>\n<output>\n</output>", "failed"),
        ("make", '{"response_status": "Error", "message": "No rows."}', "failed"),
        ("python a.py", '  File "a.py", line 1\n    x =\n       ^\nSyntaxError: invalid syntax', "failed"),
    ],
)
def test_status(command, result, status):
    assert (
        rl.step_table(rl.load_corpus([logged(0, [("bash", {"command": command}, result)])]))["status"][0]
        == status
    )


def test_everyday_effects():
    reading = [
        "git remote -v",
        "git stash list",
        "git config --list",
        "git branch -a",
        "apt list",
        "tar -tf a.tar",
        "curl -X GET a",
    ]
    writing = [
        "git branch -D a",
        "git stash",
        "git config a b",
        "curl -o a b",
        "find . -exec rm {} +",
        "cat <<'E'; rm a\nx\nE",
    ]
    steps = [("bash", {"command": command}, "ok") for command in reading + writing]
    steps += [(tool, {}, "ok") for tool in ("find_and_replace", "get_or_create_user")]
    effects = rl.step_table(rl.load_corpus([logged(0, steps)]))["effect"].tolist()
    assert effects == ["read"] * len(reading) + ["write"] * (len(writing) + 2) + ["reply"]


def test_a_trace_has_the_tokens_of_its_spans():
    [rollout] = rl.load_corpus(LOGS / "langfuse" / "trace-2.json").rollouts
    assert rollout.usage[:2] == (60, 16)


def read_spans(*attributes):
    spans = [
        {"trace_id": "t", "span_id": str(number), "start_time": number, "name": "step", "attributes": given}
        for number, given in enumerate(attributes, 1)
    ]
    return [
        (turn.text, [(call.name, call.result) for call in turn.calls])
        for turn in rl.load_corpus(spans).rollouts[0].turns
    ]


def test_any_agent_writes_its_calls_as_the_models_output():
    def model(output, **more):
        return {"gen_ai.operation.name": "call_llm", "gen_ai.output": output, **more}

    assert read_spans(
        model(
            json.dumps([{"tool.name": "get_time", "tool.args": "{}"}]),
            **{"gen_ai.input.messages": '[{"role": "user", "content": "When?"}]'},
        ),
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_time", "gen_ai.output": "noon"},
        model("It is noon."),
    ) == [("", [("get_time", "noon")]), ("It is noon.", [])]


def test_smolagents_repeats_a_reply_with_its_block_of_code_closed():
    def model(seen, answer):
        messages = {f"input_messages.{number}": one for number, one in enumerate(seen)}
        messages["output_messages.0"] = ("assistant", answer)
        return {"openinference.span.kind": "LLM"} | {
            f"llm.{place}.message.{field}": value
            for place, one in messages.items()
            for field, value in zip(("role", "content"), one, strict=True)
        }

    asked, code = ("user", "How many live in Oslo?"), "<code>search('Oslo')"
    later = [
        asked,
        ("assistant", f"{code}</code>"),
        ("tool-call", "Calling tools: []"),
        ("tool-response", "Observation: many"),
    ]
    assert read_spans(
        model([asked], code),
        {"openinference.span.kind": "TOOL", "tool.name": "search", "output.value": "many"},
        model(later, "Many."),
    ) == [(code, [("search", "many")]), ("Many.", [])]


@pytest.mark.parametrize(("grade", "score"), [("C", 1), ("P", 0.5), ("I", 0), ("N", 0)])
def test_inspects_grades(grade, score):
    sample = {
        "id": 1,
        "epoch": 1,
        "messages": [{"role": "assistant", "content": "Hello"}],
        "scores": {"judge": {"value": grade}},
    }
    assert rl.load_corpus([{"eval": {"task": "quiz"}, "samples": [sample]}]).rollouts[0].metrics == {
        "score": score
    }
