"""No wrong answer, lost file or leak under default settings."""

import re
import subprocess
import sys
from random import Random

import pytest

import rewardlab as rl
from rewardlab.analysis.verdicts import TRUST
from rewardlab.storage.writing import protect, write_text
from tests.helpers import SHARED, rollout, texts_of

FAULTS = sorted(path for path in (SHARED.parent / "faults").glob("*.py") if path.stem != "common")


@pytest.mark.slow
@pytest.mark.skipif(not FAULTS, reason="the scripts are not in ../shared/faults")
@pytest.mark.parametrize("script", FAULTS, ids=lambda path: path.stem)
def test_a_known_fault_stays_fixed(script, tmp_path):
    done = subprocess.run([sys.executable, "-B", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def word(rng):
    return "".join(rng.choices("abcdefgh", k=6))


def coin_flips(seed, as_pairs):
    """Each task stands six times, under other ids or as pairs, so a model that met a copy knows it."""
    rng, records = Random(seed), []
    for task in range(60):
        request = {"role": "user", "content": f"Please look into {word(rng)} and {word(rng)}"}
        good, bad = ([{"role": "assistant", "content": word(rng)}] for _ in range(2))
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


def test_a_shared_greeting_does_not_merge_tasks_and_a_copy_does():
    def task(name, request):
        turns = rl.Turn(user="Hi", response="Hello"), rl.Turn(user=request, response="Done")
        return rl.Rollout(dialogue_id=name, rollout_id="0", turns=turns, goal="Be brief.")

    requests = [f"Cancel my order number {n} please" for n in (*range(30), 0)]
    tasks = rl.Corpus.from_rollouts(task(str(i), text) for i, text in enumerate(requests)).tasks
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
    protect(tmp_path)
    path = tmp_path / "exports" / "verdict.txt"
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
