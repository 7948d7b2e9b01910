"""What real producers write that is easy to misread without noticing."""

import json
import shutil

import pytest

import rewardlab as rl
from tests.data.formats.test_logs import EXPECTED, LOGS
from tests.export.test_trainers import TEMPLATE, WORDS
from tests.helpers import logged, tiny_tokenizer, write_lines

ASK = {"role": "user", "content": "Refund order 7."}


def says(text):
    return {"role": "assistant", "content": text}


def only(records, **options):
    [rollout] = rl.load_corpus(records, **options).rollouts
    return rollout


def outcomes(records, name, **options):
    return [rollout.metrics.get(name) for rollout in rl.load_corpus(records, **options).rollouts]


def openinference(number, inputs, outputs, **attributes):
    for side, messages in (("input", inputs), ("output", outputs)):
        for index, message in enumerate(messages):
            attributes |= {f"llm.{side}_messages.{index}.message.{key}": v for key, v in message.items()}
    return {"trace_id": "t", "span_id": number, "name": "llm", "start_time": number, "attributes": attributes}


def refunding(*orders):
    message = {"role": "assistant"}
    for index, order in enumerate(orders):
        call = {"id": f"c{order}", "function.name": "refund", "function.arguments": f'{{"order": {order}}}'}
        message |= {f"tool_calls.{index}.tool_call.{key}": value for key, value in call.items()}
    return message


def test_all_outputs_of_an_agent_span_are_its_steps():
    outputs = [says("One moment."), refunding(7), says("Done.")]
    rollout = only([openinference("1", [ASK], outputs, **{"openinference.span.kind": "AGENT"})])
    assert (len(rollout.calls), rollout.turns[-1].text) == (1, "Done.")


def test_parallel_calls_that_the_next_span_lists_apart_count_once():
    results = [{"role": "tool", "content": "sent", "tool_call_id": f"c{order}"} for order in (7, 8)]
    history = [ASK, refunding(7), refunding(8), *results]
    spans = [openinference("1", [ASK], [refunding(7, 8)]), openinference("2", history, [says("Done.")])]
    assert [[call.result for call in turn.calls] for turn in only(spans).turns] == [["sent", "sent"], []]


def chat_span(number, **fields):
    def parts(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    messages = {"input": parts("user", "Refund order 7."), "output": parts("assistant", "Done.")}
    attributes = {f"gen_ai.{side}.messages": text for side, text in messages.items()}
    return {"trace_id": "t", "span_id": number, "start_time": number, "attributes": attributes, **fields}


def generation(name, **fields):
    call = {"id": name, "traceId": "t", "type": "GENERATION", "startTime": name}
    return call | {"input": [ASK], "output": says("Done.")} | fields


@pytest.mark.parametrize(
    "records",
    [
        [chat_span("1"), chat_span("2", parent_span_id="1")],
        [chat_span("1"), chat_span("1")],
        [generation("1"), generation("2", parentObservationId="1")],
        [generation("1", output={"index": 0, "message": says("Done.")})],
    ],
    ids=["two layers", "exported twice", "two layers in Langfuse", "a bare choice"],
)
def test_one_model_call_is_one_turn(records):
    assert [turn.text for turn in only(records).turns] == ["Done."]


def test_calls_that_langfuse_holds_as_text_are_calls():
    calls = json.dumps([{"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}])
    [turn] = only([generation("1", output=[says(calls) | {"finish_reason": "tool_calls"}])]).turns
    assert (turn.text, [call.name for call in turn.calls]) == ("", ["refund"])


def test_each_evaluation_of_a_span_is_a_metric_of_its_own():
    events = [
        {"name": "gen_ai.evaluation.result", "attributes": {"gen_ai.evaluation.name": name, key: value}}
        for name, key, value in [
            ("correctness", "gen_ai.evaluation.score.label", "fail"),
            ("fluency", "gen_ai.evaluation.score.value", 0.9),
        ]
    ]
    assert only([chat_span("1", events=events)]).metrics == {"correctness": 0, "fluency": 0.9}


def langfuse(name, values=(), history=(), **fields):
    scores = [{"name": "correctness", "value": value, "dataType": "NUMERIC"} for value in values]
    observations = [generation(name, traceId=name, input=[*history, ASK])]
    return {
        "id": name,
        "htmlPath": "/t",
        "timestamp": name,
        "observations": observations,
        "scores": scores,
    } | fields


def test_langfuse_scores_of_one_name_give_their_mean():
    assert outcomes([langfuse("a", (1, 1, 1, 0)), langfuse("b", (0, 1, 1, 1))], "correctness") == [0.75, 0.75]


def test_a_langfuse_session_counts_each_turn_once():
    traces = [langfuse("a", sessionId="s"), langfuse("b", [1], [ASK, says("Done.")], sessionId="s")]
    assert (len(only(traces).turns), only(traces).metrics) == (2, {"correctness": 1})


def inspect_log(*scores, question="What is 2 + 2?", **about):
    samples = [
        {
            "id": number,
            "epoch": 1,
            "messages": [{"role": "user", "content": f"{number}. {question}"}, says("4")],
            "scores": {scorer: {"value": value} for scorer, value in given.items()},
        }
        for number, given in enumerate(scores)
    ]
    return {"eval": {"task": "quiz", "model": "m", "task_id": "T", **about}, "samples": samples}


def test_inspects_score_is_always_the_same_scorers():
    assert outcomes([inspect_log({"right": "I", "polite": "C"}, {"polite": "C"})], "score") == [0, None]


def test_an_inspect_score_may_be_a_word_and_an_invalidated_sample_has_none():
    log = inspect_log({"right": "C", "language": "fr"}, {"right": "I", "language": "en"}, {"right": "C"})
    log["samples"][2]["invalidation"] = {"reason": "the grader was down"}
    assert outcomes([log], "score") == [1, 0, None]


def test_inspect_samples_that_other_task_args_change_are_other_tasks(tmp_path):
    for subject in ("maths", "law"):
        log = inspect_log({"right": "C"}, question=f"What is {subject}?", task_args={"subject": subject})
        (tmp_path / f"{subject}.json").write_text(json.dumps(log))
    assert len(rl.load_corpus(tmp_path)) == 2


def test_atif_steps_that_the_agent_did_not_make_are_no_turns():
    marks = [{"extra": {"is_sidechain": True}}, {"is_copied_context": True}, {}]
    steps = [{"step_id": 1, "source": "user", "message": "Refund order 7."}]
    steps += [
        {"step_id": n, "source": "agent", "message": f"step {n}"} | mark for n, mark in enumerate(marks, 2)
    ]
    rollout = only(
        [{"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": "a"}, "steps": steps}]
    )
    assert [turn.text for turn in rollout.turns] == ["step 4"]


def test_an_atif_step_that_no_model_made_is_not_trained_on():
    def run(reward):
        steps = [
            {"step_id": 1, "source": "user", "message": "hi"},
            {"step_id": 2, "source": "agent", "message": "canned", "llm_call_count": 0},
            {"step_id": 3, "source": "agent", "message": "sampled"},
        ]
        about = {"schema_version": "ATIF-v1.7", "session_id": f"s{reward}", "agent": {"name": "a"}}
        return about | {"steps": steps, "reward": reward}

    tokenizer = tiny_tokenizer([WORDS, "canned sampled"], pad_token="<pad>", chat_template=TEMPLATE)
    scores = rl.score(lambda rollout: rollout.metrics["reward"], rl.load_corpus([run(0), run(1)]))
    batch = rl.token_advantages(scores, tokenizer)
    assert {"canned", "sampled"} & set(tokenizer.decode(batch.input_ids[batch.mask]).split()) == {"sampled"}


def claude_line(number, parent, role, text, model="m-1", **fields):
    message = {"role": role, "content": [{"type": "text", "text": text}]}
    if role == "assistant":
        message |= {"id": f"m{number}", "model": model}
    return {
        "type": role,
        "uuid": number,
        "parentUuid": parent,
        "sessionId": "s1",
        "message": message,
    } | fields


def test_claude_codes_notices_subagents_and_abandoned_branches_are_no_turns(tmp_path):
    session = [
        claude_line("1", None, "user", "Refund order 7."),
        claude_line("2", "1", "assistant", "API Error: busy", "<synthetic>", isApiErrorMessage=True),
        claude_line("3", "2", "user", "Cancel it instead."),
        claude_line("4", "3", "assistant", "It is cancelled."),
        claude_line("5", "2", "user", "Try again."),
        claude_line("6", "5", "assistant", "It is refunded."),
    ]
    subagent = [
        claude_line("7", None, "user", "List the orders.", isSidechain=True),
        claude_line("8", "7", "assistant", "Only 7.", isSidechain=True),
    ]
    (tmp_path / "s1" / "subagents").mkdir(parents=True)
    write_lines(tmp_path / "s1.jsonl", session)
    write_lines(tmp_path / "s1" / "subagents" / "agent-x.jsonl", subagent)
    rollout = only(tmp_path)
    assert (rollout.source, [turn.text for turn in rollout.turns]) == ("m-1", ["It is refunded."])


def test_bedrock_results_go_to_their_own_calls():
    calls = [{"toolUse": {"toolUseId": name, "name": name, "input": {}}} for name in ("find", "refund")]
    results = [
        {"toolResult": {"toolUseId": name, "content": [{"text": text}], "status": status}}
        for name, text, status in (("refund", "bank closed", "error"), ("find", "paid", "success"))
    ]
    thought = {"reasoningContent": {"reasoningText": {"text": "Do both.", "signature": "xx"}}}
    [turn] = only([{"messages": [ASK, says([thought, *calls]), {"role": "user", "content": results}]}]).turns
    assert [(call.result, call.failed) for call in turn.calls] == [("paid", False), ("bank closed", True)]
    assert (turn.reasoning, turn.text) == ("Do both.", "")


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"resolved_ids": ["t0"], "unresolved_ids": ["t1", "t2"], "infra_failure_ids": ["t2"]}, [1, 0, None]),
        ({"resolved": ["t0"], "unresolved_ids": ["t1"], "empty_patch_ids": ["t2"]}, [1, 0, 0]),
    ],
)
def test_a_swe_bench_report_gives_outcomes(report, expected):
    assert outcomes([logged(task, []) for task in range(3)], "resolved", outcomes=report) == expected


def test_verls_predicted_answer_is_no_metric():
    rows = [
        {"input": "What is 2 + 2?", "output": f"Answer: {pred}", "gts": "4", "score": score, "pred": pred}
        for pred, score in (("4", 1), ("5", -1), ("[INVALID]", -1))
    ]
    assert outcomes(rows, "score") == [1, -1, -1]
    assert "pred" not in rl.load_corpus(rows).metrics


def test_an_unknown_format_is_pointed_to_the_recipe():
    with pytest.raises(rl.InputError, match="Any other format") as refusal:
        rl.load_corpus([{"run": 1, "log": {"who": ["me"], "what": ["hi"]}}])
    assert "column" not in str(refusal.value)


def as_on_windows(path):
    """With a byte-order mark, its line ends, and its suffix in capitals."""
    if path.suffix in (".json", ".jsonl", ".csv", ".traj", ".txt"):
        text = path.read_text(encoding="utf-8-sig")
        path.unlink()
        path = path.with_suffix(path.suffix.upper())
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_that_is_saved_another_way_loads_the_same(name, tmp_path):
    if (LOGS / name).is_dir():
        copy = shutil.copytree(LOGS / name, tmp_path / name)
        for path in list(copy.rglob("*.*")):
            as_on_windows(path)
    else:
        copy = as_on_windows(shutil.copyfile(LOGS / name, tmp_path / name))
    assert rl.load_corpus(copy).rollouts == rl.load_corpus(LOGS / name).rollouts
