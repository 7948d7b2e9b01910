import contextlib
import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rewardlab as rl
from tests.helpers import SHARED, needs_data, write_lines


def say(role, content, **rest):
    return {"role": role, "content": content, **rest}


def call(arguments):
    return say(
        "assistant", None, tool_calls=[{"id": "same", "function": {"name": "find", "arguments": arguments}}]
    )


CHAT = [
    say("system", "Be brief."),
    say("user", "Hi"),
    call('{"b": 1, "a": "x"}'),
    say("tool", "42"),
    say("user", "Well?"),
    say("assistant", "42."),
]
TURNS = [("Hi", '<call> find({"a": "x", "b": 1})'), ("<result> 42\nWell?", "42.")]


@pytest.fixture
def load(tmp_path):
    return lambda *records, **options: rl.load_corpus(
        write_lines(tmp_path / "logs.jsonl", records), **options
    )


def turns(rollout):
    return [(turn.user, turn.response) for turn in rollout.turns]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT},
        {"messages": [*CHAT[:2], call({"a": "x", "b": 1}), *CHAT[3:]]},
        {
            "messages": [
                m | {"content": m["content"] and [{"type": "text", "text": m["content"]}]} for m in CHAT
            ]
        },
        {
            "system": "Be brief.",
            "messages": [
                CHAT[1],
                say("assistant", [{"type": "tool_use", "name": "find", "input": {"a": "x", "b": 1}}]),
                say("user", [{"type": "tool_result", "content": "42"}, {"type": "text", "text": "Well?"}]),
                CHAT[5],
            ],
        },
        {
            "conversations": [
                {"from": who, "value": text}
                for who, text in [
                    ("system", "Be brief."),
                    ("human", "Hi"),
                    ("function_call", '{"name": "find", "arguments": {"a": "x", "b": 1}}'),
                    ("observation", "42"),
                    ("human", "Well?"),
                    ("gpt", "42."),
                ]
            ]
        },
        {"traj": CHAT, "trial": 0, "info": {"task": {"actions": "SOLUTION"}}},
        {"prompt": CHAT[:2], "completion": CHAT[2:]},
    ],
    ids=["openai", "object", "parts", "blocks", "sharegpt", "tau", "trl"],
)
def test_every_dialect_gives_the_same_turns(load, record):
    (rollout,) = load({"task_id": 0, "reward": 1, **record}).rollouts
    assert (rollout.dialogue_id, rollout.goal, rollout.metrics) == ("0", "Be brief.", {"reward": 1})
    assert turns(rollout) == TURNS
    assert "SOLUTION" not in repr(rollout)


def test_chats_in_tables(tmp_path):
    frame = pd.DataFrame([{"task_id": "t", "messages": CHAT, "passed": True}])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "printed.csv")
    frame.assign(messages=json.dumps(CHAT)).to_csv(tmp_path / "json.csv")
    for data in (pd.read_parquet(tmp_path / "a.parquet"), *tmp_path.iterdir()):
        assert turns(rl.load_corpus(data).rollouts[0]) == TURNS


def test_malformed_arguments_and_a_reused_call_id_load(load):
    rollout = load({"task_id": 0, "messages": [call('{"a": '), call("{}")]}).rollouts[0]
    assert [turn.response for turn in rollout.turns] == ['<call> find({"a": )', "<call> find({})"]


def test_cut_crashed_and_silent_trials_are_reported(load):
    corpus = load(
        {"task_id": 0, "reward": 0, "messages": CHAT[:4]},
        {"task_id": 0, "reward": 0, "messages": CHAT, "info": {"error": "Connection error."}},
        {"task_id": 0, "reward": 0, "messages": CHAT[:2]},
    )
    assert [(one.closing, one.metrics) for one in corpus.rollouts] == [
        ("<result> 42", {"reward": 0}),
        ("", {}),
        ("", {"reward": 0}),
    ]
    for phrase in ("end on a user or tool message", "ended in an error", "before their first reply"):
        assert any(phrase in note for note in corpus.notes)


def test_without_a_task_id_the_users_words_group_rollouts(load):
    chat = [CHAT[0], say("user", "Find order 17 for me"), *CHAT[2:]]
    corpus = load(
        {"messages": chat}, {"messages": [*chat[:-1], say("assistant", "No.")]}, {"messages": CHAT[4:]}
    )
    assert [len(dialogue.rollouts) for dialogue in corpus] == [2, 1]


def test_other_names_go_through_one_mapping(load):
    record = {"case": {"ref": "007"}, "log": CHAT, "result": {"ok": "yes"}}
    with pytest.raises(rl.InputError, match=r'found are: case\.ref, log, result\.ok.*"messages": "log"'):
        load(record)
    fields = {"dialogue_id": "case.ref", "messages": "log", "success": "result.ok"}
    (rollout,) = load(record, fields=fields).rollouts
    assert (rollout.dialogue_id, rollout.metrics, turns(rollout)) == ("007", {"success": 1}, TURNS)
    with pytest.raises(rl.InputError, match=r"no field 'case\.id'"):
        load(record, fields=fields | {"dialogue_id": "case.id"})
    with pytest.raises(rl.InputError, match="Did you mean 'dialogue_id'"):
        load(record, fields={"dialoge_id": "case.ref"})


ASK, GOOD, BAD = "What is 2 + 2?", "It is 4.", "It is 5."


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": ASK, "chosen": GOOD, "rejected": BAD},
        {"chosen": f"{ASK} {GOOD}", "rejected": f"{ASK} {BAD}"},
        {"prompt": ASK, "chosen": f"{ASK}\n{GOOD}", "rejected": f"{ASK}\n{BAD}"},
        {
            "chosen": f"\n\nHuman: {ASK}\n\nAssistant: {GOOD}",
            "rejected": f"\n\nHuman: {ASK}\n\nAssistant: {BAD}",
        },
        {
            "prompt": [say("user", ASK)],
            "chosen": [say("assistant", GOOD)],
            "rejected": [say("assistant", BAD)],
        },
        {
            "chosen": [say("user", ASK), say("assistant", GOOD)],
            "rejected": [say("user", ASK), say("assistant", BAD)],
        },
        {
            "prompt": ASK,
            "chosen": [say("user", ASK), say("assistant", GOOD)],
            "rejected": [say("user", ASK), say("assistant", BAD)],
        },
        {"input": ASK, "output_1": BAD, "output_2": GOOD, "label": 2},
        {"prompt": ASK, "response_a": GOOD, "response_b": BAD, "winner": "model_a"},
    ],
)
def test_every_way_to_write_a_pair_gives_the_same_two_rollouts(load, record):
    (dialogue,) = load(record)
    found = {one.metrics["preferred"]: turns(one) for one in dialogue.rollouts}
    assert found == {1: [(ASK, GOOD)], 0: [(ASK, BAD)]}


def test_a_label_that_names_neither_output_is_not_guessed(load):
    with pytest.raises(rl.InputError, match="line 1: label is 0, which names neither"):
        load({"input": ASK, "output_1": BAD, "output_2": GOOD, "label": 0})


KEYS = st.sampled_from(
    "dialogue_id turns response messages role content metrics success chosen rejected prompt".split()
    + "tool_calls function type turn goal state".split()
)
VALUES = st.recursive(
    st.sampled_from([None, 0, 1.5, True, "", "user", "assistant", "[", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
SEEDS = [
    {"messages": CHAT},
    {"dialogue_id": 1, "turns": [{"response": ""}]},
    {"dialogue_id": 1, "response": ""},
    {"chosen": "a", "rejected": "b"},
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.sampled_from(SEEDS), noise=st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_record_gives_a_corpus_or_a_clear_error(load, start, noise):
    with contextlib.suppress(rl.InputError):
        assert all(
            isinstance(turn.response, str)
            for one in load(start, start | noise).rollouts
            for turn in one.turns
        )


@needs_data
def test_the_real_logs_have_their_known_counts():
    tau = rl.load_corpus(SHARED / "tau-bench/gpt-4o-airline.json")
    passes = [sum(one.metrics["reward"] for one in dialogue.rollouts) for dialogue in tau]
    assert (len(tau), sum(passes), sum(n * (4 - n) for n in passes)) == (50, 84, 88)
    assert sum(bool(turn.response) for one in tau.rollouts for turn in one.turns) == 2454
    pairs = rl.load_corpus(SHARED / "llmbar/natural.json")
    assert [sum(one.metrics["preferred"] for one in dialogue.rollouts) for dialogue in pairs] == [1] * 100
