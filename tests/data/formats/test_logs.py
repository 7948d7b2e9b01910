"""A small example of each tool's logs, with the counts that its producer's schema implies."""

import json
from pathlib import Path

import pandas as pd
import pytest

import rewardlab as rl
from tests.helpers import logged, write_lines

LOGS = Path(__file__).parent / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text(encoding="utf-8"))
MADE_BY_THEIR_TOOLS = sorted(
    path.name for path in LOGS.iterdir() if path.name.startswith(("inspect", "langchain"))
)
SAME_STORY = "atif claude-code gemini.jsonl langfuse openai-responses.jsonl otel-genai.json".split()
SAME_STORY += "vercel-model-messages.jsonl vercel-ui-messages.jsonl verifiers-results.jsonl".split()


def story(name):
    rollouts = rl.load_corpus(LOGS / name).rollouts
    return sorted(
        [
            (turn.text, [(call.name.rpartition("__")[2], repr(call.arguments)) for call in turn.calls])
            for turn in one.turns
        ]
        for one in rollouts
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_gives_its_expected_figures(name):
    corpus, expected = rl.load_corpus(LOGS / name), EXPECTED[name]
    turns = [turn for one in corpus.rollouts for turn in one.turns]
    counts = len(corpus), len(corpus.rollouts), len(turns), sum(len(turn.calls) for turn in turns)
    assert counts == tuple(expected[key] for key in ("tasks", "rollouts", "turns", "calls"))
    text = " ".join([f"{r.goal} {r.closing}" for r in corpus.rollouts] + [t.user + t.response for t in turns])
    assert [words for words in expected["seen"] if words not in text] == []
    if "outcomes" in expected:
        assert sorted(rl.score(lambda _: 0, corpus).rollouts["label"]) == expected["outcomes"]


@pytest.mark.parametrize("name", SAME_STORY + MADE_BY_THEIR_TOOLS)
def test_the_same_story_gives_the_same_turns_and_calls(name):
    assert story(name) == story("verifiers-results.jsonl")
    assert sum(len(calls) for turns in story(name) for _, calls in turns) == 3


@pytest.mark.parametrize("name", ["anthropic.jsonl", "multi-agent.jsonl", "inspect.eval"])
def test_a_stored_corpus_keeps_calls_reasoning_speakers_and_tags(name, tmp_path):
    corpus = rl.load_corpus(LOGS / name)
    rl.save_corpus(corpus, tmp_path / "stored.jsonl")
    assert rl.load_corpus(tmp_path / "stored.jsonl").rollouts == corpus.rollouts


def chat(*messages, **fields):
    roles = ("user", "assistant") * len(messages)
    said = [
        one if isinstance(one, dict) else {"role": role, "content": one}
        for role, one in zip(roles, messages, strict=False)
    ]
    return {"messages": said, **fields}


def test_results_in_another_order_go_with_their_own_calls():
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "b", "content": "Error: no b"},
        {"role": "tool", "tool_call_id": "a", "content": "A"},
    ]
    [one] = rl.load_corpus([chat("Do both", {"role": "assistant", "tool_calls": calls}, *results)]).rollouts
    assert [(c.name, c.result, c.failed) for c in one.turns[0].calls] == [
        ("a", "A", False),
        ("b", "Error: no b", True),
    ]
    changed = one.with_turn(0, response="Sorry.").turns[0]
    assert (changed.calls, changed.messages) == ((), None)


def test_a_typed_call_is_text():
    [one] = rl.load_corpus([chat("Refund order 7", '<call> refund({"id": 7})')]).rollouts
    assert one.turns[0].calls == ()


def test_an_unknown_part_is_counted_and_an_image_is_marked():
    parts = [{"type": "hologram"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    corpus = rl.load_corpus([chat({"role": "user", "content": parts}, "I see it")])
    assert corpus.rollouts[0].turns[0].user.split() == ["<hologram>", "<image>"]
    assert any("unknown type" in note and "hologram" in note for note in corpus.notes)


def test_outcomes_are_joined_by_id_and_misses_are_reported(tmp_path):
    files = [
        write_lines(tmp_path / f"{n}.jsonl", [chat(f"Refund order {n}", "Done", id=n, product="shop")])
        for n in ("007", "8")
    ]
    (tmp_path / "results.csv").write_text("id,resolved\n007,yes\n9,no\n")
    corpus = rl.load_corpus(files, outcomes=tmp_path / "results.csv")
    assert [(r.rollout_id, r.metrics, r.tags) for r in corpus.rollouts] == [
        ("007", {"resolved": 1}, {"product": "shop"}),
        ("8", {}, {"product": "shop"}),
    ]
    assert sum("9" in note or "8" in note for note in corpus.notes) >= 2


def test_step_labels_come_from_the_log_or_from_a_table():
    assert any(
        turn.label for one in rl.load_corpus(LOGS / "step-labels.jsonl").rollouts for turn in one.turns
    )
    table = pd.DataFrame([{"dialogue_id": "t", "rollout_id": "a", "turn": 1, "label": -1}])
    [one] = rl.load_corpus(
        [chat("Hi", "Hello", "Well?", "No", task_id="t", rollout_id="a")], labels=table
    ).rollouts
    assert [turn.label for turn in one.turns] == [None, -1]


def test_the_user_chooses_whose_turns_earn_rewards():
    speakers = sorted(
        {t.speaker for r in rl.load_corpus(LOGS / "multi-agent.jsonl").rollouts for t in r.turns}
    )
    chosen = rl.load_corpus(LOGS / "multi-agent.jsonl", speakers=speakers[-1:])
    assert len(speakers) > 1
    assert {turn.speaker for one in chosen.rollouts for turn in one.turns} == {speakers[-1]}


def test_a_stored_corpus_that_was_cut_at_a_lines_end_is_an_error(demo, tmp_path):
    rl.save_corpus(demo, path := tmp_path / "stored.jsonl")
    path.write_text("".join(path.read_text(encoding="utf-8").splitlines(True)[:-1]), encoding="utf-8")
    with pytest.raises(rl.InputError, match="cut"):
        rl.load_corpus(path)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (("thumbs_up", "👎"), [1, 0]),
        (("resolved", "negative"), [1, 0]),
        (('"1 250,5"', "#DIV/0!"), [1250.5, None]),
    ],
)
def test_outcomes_as_people_type_them(cells, values, tmp_path):
    rows = "".join(f"d,{i},bot{i},Hello,{cell}\n" for i, cell in enumerate(cells))
    (tmp_path / "t.csv").write_text(f"dialogue_id,rollout_id,system,response,score\n{rows}", encoding="utf-8")
    rollouts = rl.load_corpus(tmp_path / "t.csv").rollouts
    assert [one.metrics.get("score") for one in rollouts] == values
    assert [(one.source, one.goal) for one in rollouts] == [("bot0", ""), ("bot1", "")]


def test_a_csv_whose_last_row_is_cut_short_names_the_row(tmp_path):
    (tmp_path / "t.csv").write_text("dialogue_id,response,success\nd,Hello,1\nd,Hel")
    with pytest.raises(rl.InputError, match=r"(row|line) 3"):
        rl.load_corpus(tmp_path / "t.csv")


def test_a_rollout_that_a_resumed_job_wrote_twice_counts_once():
    once = chat("Refund order 7", "Done", task_id="t", trial=0, reward=1)
    assert len(rl.load_corpus([once, once, once | {"trial": 1}]).rollouts) == 2


@pytest.mark.parametrize("ids", [True, False], ids=["own ids", "no ids"])
def test_strangers_who_open_alike_have_different_tasks(ids):
    def chat(number, order):
        said = ["I want to cancel my order", "Which one?", f"Order {order}.", "Done."]
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
        return {"messages": messages, "success": number % 2} | ({"task_id": number} if ids else {})

    corpus = rl.load_corpus([chat(0, 7), chat(1, 7), chat(2, 8), chat(3, 9)])
    assert sorted(map(len, corpus.by_task.values())) == [1, 1, 2]


@pytest.mark.parametrize(
    ("error", "metrics"),
    [("wrong amount refunded", {"success": 0}), ("litellm.RateLimitError: slow down", {})],
)
def test_only_a_fault_of_the_infrastructure_in_info_removes_an_outcome(error, metrics):
    assert rl.load_corpus([logged(0, [], False, info={"error": error})]).rollouts[0].metrics == metrics


@pytest.mark.parametrize(
    ("stated", "failed"),
    [
        ({"exit_code": "0"}, False),
        ({"returncode": "0", "content": "Error: only a file's name"}, False),
        ({"status": "no_error"}, False),
        ({"error": "None"}, False),
        ({"content": '{"exit_code": "0", "error": "a warning"}'}, False),
        ({"exit_code": "2"}, True),
        ({"content": '{"exit_code": "1"}'}, True),
        ({"status": "output-error"}, True),
    ],
)
def test_a_status_is_read_however_it_is_written(stated, failed):
    record = logged(0, [("run", {"command": "ls"}, "a.txt")], True)
    record["messages"][2] |= stated
    assert rl.load_corpus([record]).rollouts[0].calls[0].failed == failed


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 20, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 80},
        {"inputTokens": 20, "cacheReadInputTokens": 900, "cacheWriteInputTokens": 80},
        {"input_tokens": 100, "input_tokens_cache_read": 900},
        {"prompt_tokens": 1000, "cache_read_input_tokens": 900},
        {"input_tokens": 1000, "cached_input_tokens": 900},
    ],
    ids=["Anthropic", "Bedrock", "Inspect", "LiteLLM", "Codex"],
)
def test_cached_input_counts_once(usage):
    assert rl.load_corpus([logged(0, [], True, usage=usage)]).rollouts[0].usage.input_tokens == 1000
