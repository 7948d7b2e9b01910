"""No wrong answer, lost file or leak under default settings."""

import json
import re
import subprocess
import sys
from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.cli.commands import main
from rewardlab.evaluation.trust import TRUST
from rewardlab.files.writing import write_text
from rewardlab.plots.explorer.editing import LabelFile
from rewardlab.runs.folder import RunFolder
from tests.helpers import ROOT, cross_fitted, figure, logged, refund, refunds, rollout, texts_of, write_lines

QUICK = {"encoder": "scratch", "max_epochs": 1}


def word(rng):
    return "".join(rng.choices("abcdefgh", k=6))


def coin_flips(seed, as_pairs):
    """Each task stands six times, under other ids or as pairs, so a model that met a copy knows it."""
    rng, records = Random(seed), []
    for task in range(60):
        request = {"role": "user", "content": f"Please look into {word(rng)} and {word(rng)}"}
        good, bad = (
            [{"role": "assistant", "tool_calls": [{"function": {"name": word(rng), "arguments": "{}"}}]}]
            for _ in range(2)
        )
        for copy in range(6):
            records += (
                [{"prompt": [request], "chosen": good, "rejected": bad}]
                if as_pairs
                else [
                    {"task_id": f"{task}-{copy}", "messages": [request, *own], "success": own is good}
                    for own in (good, bad)
                ]
            )
    return rl.load_corpus(records)


@pytest.mark.parametrize("as_pairs", [False, True])
def test_at_most_one_of_twenty_seeds_trusts_coin_flips(as_pairs):
    trusted = 0
    for seed in range(20):
        corpus = coin_flips(seed, as_pairs)
        train, valid, _ = corpus.split(valid=0.15, test=0.4)
        scores = rl.train(train, valid, kind="trace", min_tasks=1, regularization=1, quiet=True).score(corpus)
        assert rl.compare(scores, held_out=False, resamples=2)["value"][0] > 0.65  # it did memorize
        trusted += any(line.startswith("Ranking") for line in rl.verdict(scores, resamples=300).under(TRUST))
    assert trusted <= 1


def test_a_shared_greeting_makes_no_copy_and_an_equal_request_does():
    def task(name, request):
        turns = rl.Turn(user="Hi", response="Hello"), rl.Turn(user=request, response="Done")
        return rl.Rollout(dialogue_id=name, rollout_id="0", turns=turns, goal="Be brief.")

    requests = [f"Cancel my order number {n} please" for n in (*range(30), 0)]
    tasks = rl.Corpus.from_rollouts(task(str(i), text) for i, text in enumerate(requests)).copies
    assert len(set(tasks.values())) == 30
    assert tasks["0"] == tasks["30"]


@pytest.mark.parametrize("name", ["cost", "failed", "errors", "latency_ms", "max_tokens", "created"])
def test_a_lone_number_is_not_taken_for_an_outcome(name):
    corpus = rl.Corpus.from_rollouts(
        rollout(f"d{i // 2}", str(i), **{name: i % 2 * (1 if name == "failed" else i)}) for i in range(20)
    )
    with pytest.raises(rl.InputError, match=f"(?s){name}.*label="):
        rl.train(corpus, kind="trace")


def test_a_run_replaces_only_what_it_wrote_and_nobody_changed(tmp_path):
    path = RunFolder(tmp_path) / "exports" / "verdict.txt"
    assert [write_text(path, text) for text in ("first", "second")] == [path, path]
    path.write_text("mine")
    assert write_text(path, "third").read_text() == "third"
    assert path.read_text() == "mine"


def test_a_trace_model_holds_no_prompt_address_or_path(trace_model, agent_logs, tmp_path):
    trace_model.save(tmp_path)
    stored = "".join(path.read_text(encoding="utf-8") for path in tmp_path.iterdir())
    orders = set(re.findall(r"\b\d{4}\b|\w+(?=@)", " ".join(texts_of(agent_logs)))) - {"support"}
    assert len(orders) > 200
    assert [
        text for text in ("You handle refunds", str(tmp_path), *(f'"{o}"' for o in orders)) if text in stored
    ] == []


def test_one_attempt_at_each_task_gives_figures_that_mean_something():
    corpus = rl.Corpus.from_rollouts(rollout(f"d{i}", source="ab"[i % 2], success=i % 2) for i in range(20))
    scores = rl.score(lambda one: 3 + one.metrics["success"], corpus, name="model")
    assert rl.advantages(scores)["advantage"][:2].tolist() == pytest.approx([-10 / 19, 10 / 19])
    assert rl.systems(scores).set_index("source")["relative_reward"].to_dict() == pytest.approx(
        {"a": -0.5, "b": 0.5}
    )
    assert rl.shortcuts(scores).query("scorer == 'model'")["value"].tolist() == [1]


# Outcomes are the user's


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        ("refunded the wrong amount", [1, 0]),
        ("-", [1, 0]),
        ("AgentTimeoutError: the agent used its 900 seconds", [1, 0]),
        ("ContextWindowExceededError: the prompt is too long", [1, 0]),
        ("ConnectionError: the sandbox did not start", [1, None]),
    ],
)
def test_only_a_fault_of_the_infrastructure_removes_an_outcome(error, kept):
    inline = rl.load_corpus([refund(0, ok, error=error) for ok in (1, 0)])
    results = pd.DataFrame({"task_id": "t0", "rollout_id": ["a", "b"], "success": [1, 0], "error": error})
    joined = rl.load_corpus([logged(0, [], rollout_id=name) for name in "ab"], outcomes=results)
    for corpus in (inline, joined):
        assert [one.metrics.get("success") for one in corpus.rollouts] == kept


@pytest.mark.parametrize(
    ("pass_at", "failures"), [(None, ["t0", "t0", "t1", "t2"]), (0.5, ["t0", "t0", "t1"])]
)
def test_whether_a_run_passed_depends_on_no_other_row(pass_at, failures):
    scores = [(0, 0), (1, 0), (0.5, 1)]
    records = [logged(task, [], score=score) for task, own in enumerate(scores) for score in own]
    assert rl.blame(rl.load_corpus(records, pass_at=pass_at))["dialogue_id"].tolist() == failures


def test_a_status_is_learned_and_not_the_cost_beside_it():
    records = [
        logged(task, [], status=status, cost=cost, reply=status)
        for task in range(20)
        for status, cost in (("resolved", 0.1), ("unresolved", 0.9))
    ]
    corpus = rl.load_corpus(records)
    rewards = (
        rl.train(corpus, kind="trace", quiet=True).score(corpus).turns.groupby("response")["reward"].mean()
    )
    assert rewards["resolved"] > rewards["unresolved"]


def test_a_step_label_stays_with_its_run_when_the_lines_change_order(tmp_path):
    records, labels = [refund(0, False), refund(0, True)], tmp_path / "labels.jsonl"
    corpus = rl.load_corpus(records)
    LabelFile(labels, corpus).put(corpus.rollouts[0], 1, -1.0)
    again = rl.load_corpus(records[::-1], labels=labels)
    assert [(one.metrics["success"], one.turns[1].label) for one in again.rollouts] == [(1, None), (0, -1)]


def test_labels_that_mark_only_the_bad_steps_give_credit():
    records = [one if one["success"] else one | {"step_labels": {"3": -1}} for one in refunds()]
    scores = rl.score(lambda one: [0, -1, 0], rl.load_corpus(records), name="model")
    assert figure(rl.credit(scores), metric="wrong_step", scorer="model")["value"] == 1


# A verdict is earned


def test_a_grade_in_the_transcript_reaches_no_model_and_no_finding():
    rng, records = Random(0), []
    for task in range(240):
        ok = rng.random() < 0.5
        steps = [("read", {"id": 1000 + task // 4}, "text"), ("submit", {}, "Correct" if ok else "Incorrect")]
        records.append(logged(task // 4, steps, ok, reply="Great!" if ok else "Oh no."))
    scores = cross_fitted(records)
    assert rl.verdict(scores).figures["ranking"] == 0.5
    assert rl.findings(scores).empty
    assert "`submit` gives the outcome away" in " ".join(scores.corpus.notes)
    assert not rl.findings(rl.load_corpus(records, keep_grades=True)).empty


def from_templates():
    """Which tool is right is arbitrary for each wording, so nothing carries over to a new one."""
    rng = Random(0)
    for template in range(15):
        verb, tools = word(rng), rng.sample(["tool_a", "tool_b", "tool_c", "tool_d"], 2)
        for task in range(100 * template, 100 * template + 15):
            request = f"Please {verb} the account {10000 + task} today"
            for ok, tool in enumerate(tools):
                yield logged(task, [(tool, {"id": 10000 + task}, "ok")], ok, request=request, team=task % 5)


def test_tasks_of_one_wording_stay_in_one_fold():
    scores = cross_fitted(list(from_templates()))
    folds = pd.Series(scores.training.folds)
    assert folds.groupby(lambda name: int(name[1:]) // 100).nunique().tolist() == [1] * 15
    assert not rl.verdict(scores).figures["trusted"]


def test_stated_groups_stay_whole():
    parts = rl.load_corpus(list(from_templates()), group_by="team").split(valid=0.2, test=0.2)
    assert sorted(team for part in parts for team in set(part.values_of("team"))) == list("01234")


def test_plain_training_is_judged_on_every_task_and_says_that_they_have_one_wording():
    corpus = rl.load_corpus(refunds())
    verdict = rl.verdict(rl.train(corpus, quiet=True).score(corpus))
    assert (verdict.figures["tasks"], verdict.figures["trusted"]) == (30, 1)
    assert "same wordings" in verdict.scope


def test_a_part_can_be_split_again():
    train = rl.demo_corpus(dialogues=300).split(valid=0.1, test=0.15)[0]
    assert min(map(len, train.split(valid=0.1, test=0.1))) > 10


def test_a_source_with_another_system_prompt_brings_back_no_training_task():
    records = [
        refund(task, name == "ab"[task % 2], model=name) for task in range(40) for name in ("a", "b", "new")
    ]
    for record in records:
        record["messages"].insert(0, {"role": "system", "content": f"You are {len(record['model'])}."})
    corpus = rl.load_corpus(records)
    train, valid, test = corpus.split(valid=0.2, test=0.2)
    scores = rl.train(train.without_sources(["new"]), valid.without_sources(["new"]), quiet=True).score(
        corpus
    )
    assert scores.held_out().corpus.ids == test.ids
    assert rl.verdict(scores).headline == rl.verdict(scores.held_out()).headline


# What goes out is right, and safe to send

PASSWORD, TOKEN, KEY = "correcthorsebattery", "ghp_INVENTEDabcdefghijklmnopqr", "sk-proj-INVENTEDqwertyuiop"


def test_no_model_table_or_report_holds_a_credential(tmp_path):
    login = {"dsn": f"postgres://admin:{PASSWORD}@db.example/prod", "token": TOKEN}
    records = [
        logged(task, [("update", {"id": 1} if ok else login, f"Used {TOKEN}")], ok, metadata={"api_key": KEY})
        for task in range(20)
        for ok in (0, 1, 0, 1)
    ]
    rl.train(rl.load_corpus(records), quiet=True).save(tmp_path / "model")
    logs = write_lines(tmp_path / "logs.jsonl", records)
    assert main(["score", str(tmp_path / "model"), str(logs), "--out", str(tmp_path / "out")]) == 0
    shared = [
        *(tmp_path / "model").iterdir(),
        tmp_path / "out" / "blame.csv",
        tmp_path / "out" / "report.html",
    ]
    text = " ".join(path.read_text(encoding="utf-8") for path in shared).lower()
    assert "db.example" in text
    assert [secret for secret in (PASSWORD, TOKEN[4:], KEY[8:]) if secret.lower() in text] == []


def test_a_network_holds_no_system_prompt(tmp_path):
    records = [logged(task, [], ok, reply="fixed" if ok else "no") for task in range(12) for ok in (0, 1)]
    for record in records:
        record["messages"].insert(0, {"role": "system", "content": "The staff discount is ZEBRA-4711."})
    rl.train(rl.load_corpus(records), kind="neural", **QUICK).save(tmp_path)
    assert [path for path in tmp_path.rglob("*.*") if b"ZEBRA-4711" in path.read_bytes()] == []


def test_best_of_scores_attempts_as_attempts(trace_model, agent_scores):
    attempts = agent_scores.corpus.dialogues[0].rollouts
    choice = rl.best_of(trace_model, attempts[0].turns[0].user, attempts)
    assert list(choice.rewards) == pytest.approx([agent_scores[one.key].sum() for one in attempts])


def test_an_export_has_the_advantages_of_rl_advantages(agent_scores, tmp_path):
    rl.export_returns(agent_scores, tmp_path / "a.parquet", with_advantages=True)
    assert pd.read_parquet(tmp_path / "a.parquet")["advantage"].equals(
        rl.advantages(agent_scores)["advantage"]
    )


def test_the_last_step_of_a_trainers_record_holds_the_total():
    def run(name, success):
        reply = {"role": "assistant", "content": name, "token_ids": [1]}
        asked = {"role": "user", "content": "Refund order 7."}
        messages = [asked, reply | {"prompt_token_ids": [1]}, asked, reply | {"prompt_token_ids": [1] * 3}]
        return {"task_id": "t", "trial": name, "success": success, "messages": messages}

    rewards = {"good": [1.0, 0.0], "bad": [-0.5, 0.5]}
    scores = rl.score(lambda one: rewards[one.rollout_id], rl.load_corpus([run("good", 1), run("bad", 0)]))
    assert [step["reward_score"] for step in rl.trainer_steps(scores, "verl")][1::2] == [1, 0]
    assert [sum(step["rewards"]) for step in rl.trainer_steps(scores, "skyrl") if step["is_last_step"]] == [
        1,
        0,
    ]


def test_caspi_gets_no_negative_return(oracle, tmp_path):
    assert oracle.turns["reward"].min() < 0
    path = rl.export_returns(oracle, tmp_path / "returns.json", gamma=0.0, format="caspi")
    assert min(turn["G"] for turns in json.loads(path.read_text()).values() for turn in turns.values()) >= 0


def test_a_model_that_reads_states_refuses_messages_without_them(model):
    with pytest.raises(rl.InputError, match="state"):
        rl.reward_function(model)(prompts=["A cheap hotel, please."], completions=["[name] is cheap."])


def test_scoring_other_logs_keeps_the_earlier_results(trace_model, tmp_path, capsys):
    trace_model.save(tmp_path / "model")
    days = [write_lines(tmp_path / f"{start}.jsonl", refunds(3, start)) for start in (100, 200)]
    commands = [["score", str(tmp_path / "model"), str(day), "--out", str(tmp_path / "out")] for day in days]
    assert [main(command) for command in (*commands, commands[0])] == [0, 2, 0]
    assert "other logs" in capsys.readouterr().err


WORDS = ["done"]


def listed_words(one):
    return [[word for word in WORDS if word in turn.text.lower()] for turn in one.turns]


def test_an_edited_list_that_a_feature_reads_does_not_return_the_old_model(tmp_path, monkeypatch):
    corpus = rl.load_corpus(refunds(12))
    rl.train(corpus, features=listed_words, out=tmp_path, quiet=True)
    monkeypatch.setitem(listed_words.__globals__, "WORDS", ["sorry"])
    with pytest.raises(rl.InputError, match="features"):
        rl.train(corpus, features=listed_words, out=tmp_path, quiet=True)


@pytest.mark.parametrize("options", [{"kind": "trace"}, QUICK], ids=["trace", "neural"])
def test_quiet_training_prints_nothing(demo, options, capsys):
    rl.train(demo, quiet=True, **options)
    assert tuple(capsys.readouterr()) == ("", "")


LONG_ROLLOUTS = """
import random, resource
import rewardlab as rl
from tests.helpers import logged

rng, words = random.Random(0), [f"w{i}" for i in range(3000)]
steps = lambda: [("cat", {"file": rng.choice(words)}, " ".join(rng.choices(words, k=150))) for _ in range(29)]
records = [logged(task, steps(), attempt % 2) for task in range(6) for attempt in range(16)]
rl.train(rl.load_corpus(records), encoder="scratch", max_epochs=1, device="cpu")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read as Linux gives it")
def test_a_network_trains_on_long_rollouts_in_2_gib():
    done = subprocess.run([sys.executable, "-c", LONG_ROLLOUTS], cwd=ROOT, capture_output=True, check=True)
    assert float(done.stdout) < 2
