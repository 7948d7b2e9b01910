import json
from dataclasses import replace
from itertools import count

import pandas as pd
import pytest
import torch

import rewardlab as rl
from rewardlab import policy as policies
from rewardlab.policy import tuning
from rewardlab.policy.recurrent import LatentPolicy, word_vocabulary
from rewardlab.policy.storage import POLICIES
from rewardlab.policy.supervised import folds_of
from rewardlab.policy.tasks import answered, distinct_ngrams, measures
from rewardlab.runs import loop
from tests.helpers import SHARED, figure, needs_data, rollout

SMALL = {
    "width": 16,
    "epochs": 2,
    "fold_epochs": 2,
    "folds": 2,
    "max_tokens": 12,
    "tuning_epochs": 1,
    "episodes": 40,
}
SETTINGS = policies.make_settings(**SMALL, episodes_per_validation=10)


@pytest.fixture(scope="module")
def task(demo):
    return policies.load_task(demo)


def test_a_demo_policy_is_told_the_venue_that_fits_once_the_belief_is_whole(task):
    for recorded in task.train[:20]:
        [offer] = [i for i, turn in enumerate(recorded.turns) if turn.kind == "offer"]
        told = [[f[6:] for f in c.facts if f.startswith("venue ")] for c in task.contexts([recorded], 1)]
        assert not any(told[:offer])
        assert len(told[offer]) > 1
        assert " ".join(told[offer]) in recorded.turns[offer].response.lower()


def test_folds_are_a_partition(task):
    folds = folds_of(task.train, 4)
    assert sorted(r.dialogue_id for fold in folds for r in fold) == sorted(r.dialogue_id for r in task.train)
    assert max(map(len, folds)) - min(map(len, folds)) <= 1


def test_k_fold_rollouts_are_a_corpus_and_caspis_reports(task, tmp_path):
    corpus = policies.k_fold_rollouts(task, SETTINGS, out=tmp_path, caspi_reports="hard")
    assert set(corpus.ids) == {one.dialogue_id for one in task.train}
    assert corpus.sources == ("reference", "epoch-1", "epoch-2")
    assert rl.load_corpus(tmp_path / "rollouts.jsonl") == corpus

    def log(one):
        blank = dict.fromkeys(("sys_act", "constraint", "turn_domain"), "")
        return [{"turn_num": i, "user": t.user, "resp": t.response, **blank} for i, t in enumerate(one.turns)]

    humans = {one.dialogue_id: {"goal": one.goal, "log": log(one)} for one in task.train}
    (tmp_path / "data_for_damd.json").write_text(json.dumps(humans))
    read = rl.load_corpus(tmp_path / "reward_report_2_hard_0_dp.csv")
    for dialogue in corpus:
        for ours, theirs in zip(dialogue.rollouts[1:], read[dialogue.id].rollouts[1:], strict=True):
            assert [t.response for t in theirs.turns] == [t.response for t in ours.turns]
            assert theirs.metrics == {name: ours.metrics[name] for name in ("success", "match", "bleu")}


def test_a_folds_policy_never_sees_the_dialogues_that_it_answers(tmp_path):
    words = "alpha beta gamma delta epsilon zeta eta theta iota kappa".split()
    recorded = [rollout(word, responses=[word]) for word in words]
    task = policies.tasks.Task(recorded, recorded, recorded, lambda one: {}, lambda *_: ())
    corpus = policies.k_fold_rollouts(task, SETTINGS, out=tmp_path)
    said = [
        (one.dialogue_id, one.turns[0].response.split()) for one in corpus.rollouts if not one.is_reference
    ]
    assert all(name not in reply for name, reply in said)
    assert any(set(reply) & set(words) for _, reply in said)


def test_an_interrupt_writes_the_best_responses_and_a_second_run_equals_an_unbroken_one(
    task, tmp_path, monkeypatch
):
    def run(folder):
        return policies.train_methods(["latent-success"], task, SETTINGS, out=tmp_path / folder)[
            "latent-success"
        ]

    whole, loss, steps = run("whole"), tuning.episode_loss, count(1)

    def interrupting(*given):
        if next(steps) == 33:
            raise KeyboardInterrupt
        return loss(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(tuning, "episode_loss", interrupting)
        run("cut")
    written = json.loads((tmp_path / "cut" / "latent-success" / "predictions.json").read_text())
    assert list(written) == [one.dialogue_id for one in task.test]
    resumed = run("cut")
    pd.testing.assert_frame_equal(resumed.history, whole.history)
    torch.testing.assert_close(resumed.policy.state_dict(), whole.policy.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["words-success", "leave-one-out"])
def test_a_method_learns_what_its_reward_pays(method, tmp_path):
    """Only "yes" succeeds, and the corpus says it to x always, to y in two cases of five, and to z never."""
    recorded = [
        rollout(f"d{i}", responses=["yes" if (i + 2) % 5 < (5, 2, 0)[i % 3] else "no"]).with_turn(
            0, user="xyz"[i % 3]
        )
        for i in range(30)
    ]

    def judge(one):
        return {"success": float("yes" in one.turns[0].response)}

    def reward(one):
        return 5 * judge(one)["success"]

    task = policies.tasks.Task(recorded, recorded[:2], recorded[:2], judge, lambda *_: ())
    settings = replace(
        SETTINGS,
        epochs=120,
        tuning_epochs=60,
        learning_rate=0.01,
        episodes=200,
        word_temperature=1.0,
        max_tokens=2,
        episode_rate=0.05,
        episodes_per_validation=50,
    )
    results = policies.train_methods([method], task, settings, reward=reward, out=tmp_path)
    start, end = (measures(result.rollouts, task.test, task.judge)["success"] for result in results.values())
    assert (start, end) == (50, 100)


def test_latent_reinforce_finds_the_paid_reply_and_leaves_the_decoder_alone(tmp_path):
    """A random decoder says different things for different actions. All but its first reply pay."""
    torch.manual_seed(0)
    policy = LatentPolicy(word_vocabulary(["yes no"], 1), [], 16, 0.0)
    before = {name: weight.clone() for name, weight in policy.state_dict().items()}
    [first] = policies.reply_to(policy, [policies.Context("user: x")], policies.Sampling(max_tokens=1))
    recorded = [rollout(responses=["yes"]).with_turn(0, user="x")]
    task = policies.tasks.Task(
        recorded,
        recorded,
        recorded,
        lambda one: {"success": float(one.turns[0].response != first)},
        lambda *_: (),
    )
    settings = replace(SETTINGS, episodes=200, max_tokens=1, episode_rate=0.05, episodes_per_validation=100)
    trained = loop.train(
        lambda: tuning.episodes_plan(policy, task, settings, None),
        title="latent",
        settings={"seed": 0},
        out=tmp_path,
        store=POLICIES,
    )
    assert trained.history["success"].tolist() == [0, 100, 100]
    changed = {name for name, weight in trained.policy.state_dict().items() if not weight.equal(before[name])}
    assert "actor.weight" in changed
    assert not any(name.startswith(("meanings", "decoder")) for name in changed), changed


@pytest.mark.parametrize("method", ["latent-success", "latent-reward"])
def test_a_latent_policy_learns_to_give_a_reply_that_is_rare_in_its_context(method, tmp_path):
    """The decoder stays fixed, so this needs an action that says which of the two replies to give."""
    recorded = [
        rollout(f"d{i}", responses=["no" if i % 5 else "yes"]).with_turn(0, user="x") for i in range(30)
    ]

    def reward(one):
        return float(one.turns[0].response == "yes")

    task = policies.tasks.Task(
        recorded, recorded, recorded[:1], lambda r: {"success": reward(r)}, lambda *_: ()
    )
    settings = replace(
        SETTINGS,
        epochs=60,
        batch_size=6,
        learning_rate=0.01,
        episodes=200,
        max_tokens=2,
        episodes_per_validation=100,
    )
    results = policies.train_methods([method], task, settings, reward=reward, out=tmp_path)
    assert [one.rollouts[0].turns[0].response for one in results.values()] == ["no", "yes"]


def test_a_reward_that_takes_no_soft_tokens_is_refused_before_training(task, model, tmp_path):
    with pytest.raises(rl.InputError, match=r"cannot take soft tokens.*input='memory'"):
        policies.train_methods(["likelihood", "gumbel"], task, SETTINGS, reward=model, out=tmp_path)
    assert not any(tmp_path.iterdir())


def test_bad_choices_are_named(task, demo):
    with pytest.raises(rl.InputError, match="Did you mean 'gumbel'"):
        policies.choose_methods(["gumble"], task)
    unjudged = policies.load_task(rl.Corpus(demo.dialogues))
    assert "words-success" not in policies.choose_methods([], unjudged)
    with pytest.raises(rl.InputError, match="Give an outcome function"):
        policies.choose_methods(["words-success"], unjudged)
    with pytest.raises(rl.InputError, match="Did you mean 'episodes'"):
        policies.make_settings(episode=3)


def test_the_table_by_hand(task):
    silent = answered(task.test, ["well"] * 999, "silent")
    results = {
        name: policies.methods.Result(None, None, rollouts)
        for name, rollouts in (("supervised", silent), ("likelihood", task.test))
    }
    table = policies.results_table(task, results)
    assert figure(table, method="likelihood", metric="combined")["value"] == pytest.approx(200)
    gain = figure(table, method="likelihood", metric="success")
    assert gain[["difference", "difference_low", "against"]].tolist() == [100, 100, "supervised"]
    assert distinct_ngrams(["It is [a b], it is [a b].", "it is"], 3) == 3


@needs_data
def test_on_multiwoz_the_predictions_file_scores_as_the_table_says(tmp_path):
    task = policies.load_task(SHARED / "multiwoz")
    assert (len(task.train) + len(task.valid), len(task.test)) == (999, 1000)
    task = replace(task, train=task.train[:40], valid=task.valid[:3], test=task.test[:40])
    results = policies.train_methods(["likelihood"], task, SETTINGS, out=tmp_path)
    theirs = rl.multiwoz.evaluate(tmp_path / "likelihood" / "predictions.json", root=SHARED / "multiwoz")
    ours = measures(results["likelihood"].rollouts, task.test, task.judge)
    assert [ours["inform"], ours["success"], ours["bleu"]] == pytest.approx(
        [100 * theirs["match"].mean(), 100 * theirs["success"].mean(), theirs.attrs["bleu"]]
    )
