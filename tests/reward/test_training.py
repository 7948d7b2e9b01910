import json
from dataclasses import asdict, fields, replace

import numpy as np
import pytest
import torch
from filelock import FileLock

import rewardlab as rl
from rewardlab.reward.neural.settings import PRESETS, Config, make_config
from rewardlab.runs import loop
from tests.helpers import figure, good_and_bad, refunds, rollout

QUICK = {"encoder": "scratch", "max_epochs": 2}


def failing_after(monkeypatch, steps, failure):
    take_step, calls = loop.take_step, iter(range(steps))
    monkeypatch.setattr(
        loop, "take_step", lambda *given: failure() if next(calls, None) is None else take_step(*given)
    )


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "pointwise"},
        {"loss": "listnet"},
        {"loss": "listnet", "transform": "power", "list_size": 3},
        {"loss": "listmle", "head": "signed"},
        {"loss": "listmle", "transform": "power", "power": 2},
        {"preset": "rewardnet-2023", "accumulate": 1, "label": "success"},
        {"preset": "rewardmle-2023", "accumulate": 2, "label": "success"},
        {"precision": "bf16"},
    ],
    ids=str,
)
def test_every_loss_learns_the_better_reply(options):
    corpus = good_and_bad(16)
    bad, good = rl.train(corpus, learning_rate=2e-3, **QUICK | options).rewards(corpus.rollouts[:2])
    assert good[1] > bad[1]
    assert good.sum() > bad.sum()


def test_the_same_seed_gives_the_same_model_and_leaves_the_callers_random_state(model, parts):
    state = torch.get_rng_state()
    again, other = (rl.train(*parts[:2], **QUICK, precision="fp32", seed=seed) for seed in (0, 1))
    assert again.id == model.id != other.id
    assert torch.equal(state, torch.get_rng_state())


def test_an_interrupted_run_resumes_to_the_same_model(parts, tmp_path, monkeypatch):
    options = QUICK | {"dropout": 0.1}
    unbroken = rl.train(*parts[:2], **options)
    with monkeypatch.context() as patch:
        failing_after(patch, 5, interrupt)
        with pytest.raises(KeyboardInterrupt):
            rl.train(*parts[:2], out=tmp_path, **options)
    failing_after(monkeypatch, 4, interrupt)  # too few steps for a run from the start
    resumed = rl.train(*parts[:2], out=tmp_path, **options)
    assert resumed.id == unbroken.id
    assert resumed.history.equals(unbroken.history)
    assert not (tmp_path / "checkpoint").exists()


def test_a_finished_run_is_reused_and_other_settings_are_refused(parts, tmp_path, monkeypatch):
    first = rl.train(*parts[:2], out=tmp_path, **QUICK)
    failing_after(monkeypatch, 0, interrupt)
    assert rl.train(*parts[:2], out=tmp_path, **QUICK).id == first.id
    with pytest.raises(rl.InputError, match="seed: 0 there, 3 now"):
        rl.train(*parts[:2], out=tmp_path, seed=3, **QUICK)
    with pytest.raises(rl.InputError, match=r"corpus\.jsonl"):
        rl.train(parts[0], parts[2], out=tmp_path, **QUICK)
    assert rl.RewardModel.load(tmp_path).id == first.id
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["loss"] == "pairwise"


def test_a_folder_in_use_or_of_other_files_is_refused(parts, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(rl.InputError, match="Another process"):
        rl.train(*parts[:2], out=tmp_path, **QUICK)
    (tmp_path / "corpus.jsonl").write_text("mine")
    with pytest.raises(rl.InputError, match="would be overwritten"):
        rl.train(*parts[:2], out=tmp_path, **QUICK)
    assert (tmp_path / "corpus.jsonl").read_text() == "mine"


def test_a_non_finite_loss_stops_names_the_dialogues_and_keeps_the_best_weights(parts, monkeypatch):
    failing_after(monkeypatch, 3, lambda: False)
    with pytest.warns(UserWarning, match=r"not finite at step 4. Check the metrics of demo00"):
        model = rl.train(*parts[:2], **QUICK)
    assert model.history["step"].tolist() == [2]
    assert np.isfinite(model.rewards(parts[2].rollouts[:1])[0]).all()


def test_a_plateau_lowers_the_rate_then_stops_and_keeps_the_best_weights():
    train, contrary = good_and_bad(4), good_and_bad(8, good=0, bad=1).select(["d5", "d6"])
    options = QUICK | {"schedule": "plateau", "damage": 0, "learning_rate": 1e-3}
    model = rl.train(train, contrary, **options | {"max_epochs": 50})
    assert model.history["best"].tolist() == [True] + [False] * 7
    assert model.history["learning_rate"].tolist() == pytest.approx([1e-3] * 5 + [8e-4] * 3)
    assert model.id == rl.train(train, contrary, **options | {"max_epochs": 1}).id


def test_accumulated_steps_equal_one_large_batch():
    corpus = good_and_bad(20)
    found = [
        rl.train(corpus, **QUICK, damage=0, precision="fp32", lists_per_step=size, accumulate=8 // size)
        for size in (2, 8)
    ]
    np.testing.assert_allclose(*(one.rewards(corpus.rollouts[:2]) for one in found), atol=1e-3)


def test_checkpointing_keeps_far_fewer_activations_and_learns_the_same(parts):
    def train(checkpointing):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda one: kept.append(one.numel()) or one, lambda one: one
        ):
            options = {"input": "memory", "dropout": 0.1, "max_epochs": 1, "checkpointing": checkpointing}
            return rl.train(*parts[:2], **QUICK | options).id, sum(kept)

    (plain, many), (recomputed, few) = train(False), train(True)
    assert plain == recomputed
    assert few < many / 5


def test_with_folds_a_dialogues_own_labels_cannot_move_its_rewards(demo, tmp_path):
    corpus = demo.select(demo.ids[:9])
    options = {"encoder": "scratch", "max_epochs": 1, "folds": 3, "damage": 0, "label": "bleu"}
    name = corpus.ids[0]
    flipped = rl.Corpus.from_rollouts(
        replace(r, metrics={**r.metrics, "bleu": -r.metrics["bleu"]}) if r.dialogue_id == name else r
        for r in corpus.rollouts
    )
    rl.train(corpus, out=tmp_path, **options)
    a, b = rl.RewardModel.load(tmp_path).score(corpus), rl.train(flipped, **options).score(corpus)
    moved = (a.turns["reward"] - b.turns["reward"]).abs().groupby(a.turns["dialogue_id"]).max() > 1e-6
    assert not moved[name]
    assert moved.sum() >= 3
    assert a.held_out().corpus.ids == corpus.ids


def test_one_rollout_for_each_task_trains_pointwise():
    corpus = good_and_bad(40).filter(lambda r: r.rollout_id == "ab"[int(r.dialogue_id[1:]) % 2])
    model = rl.train(corpus, learning_rate=2e-3, **QUICK)
    assert model.config.loss == "pointwise"
    assert (
        figure(rl.compare(model.score(corpus), held_out=False), statistic="pooled_auc", scorer="model")[
            "value"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (good_and_bad(5, 1, 1), {}, "Nothing to rank: every rollout has the same label"),
        (good_and_bad(1), {}, "Too little to rank"),
        (good_and_bad(5, 1, -1), {"loss": "listnet"}, "negative"),
        (good_and_bad(5), {"label": "sucess"}, "Did you mean 'success'"),
        (good_and_bad(5), {"epochs": 3}, "Did you mean 'max_epochs'"),
        (good_and_bad(5), {"learning_rate": "1e-4"}, "must be a number"),
        (good_and_bad(5), {"list_size": 1}, "at least 2"),
        (good_and_bad(5), {"action": "act"}, "none has one"),
        (good_and_bad(5), {"valid": good_and_bad(2)}, "in two of train, valid and test"),
        (
            rl.Corpus.from_rollouts(rollout(f"d{i // 2}", str(i), success=i // 4) for i in range(8)),
            {},
            "tied on success.*pointwise",
        ),
        (
            rl.Corpus.from_rollouts(
                rollout(f"d{i // 2}", str(i), ["a " * 99], success=i % 2) for i in range(8)
            ),
            {"max_tokens": 16},
            "Every reply is too long",
        ),
    ],
)
def test_bad_input_stops_before_anything_is_written(corpus, options, message, tmp_path):
    with pytest.raises(rl.InputError, match=message):
        rl.train(corpus, out=tmp_path / "run", **QUICK | options)
    assert not (tmp_path / "run").exists()


def test_the_presets_are_the_published_recipes_whatever_the_defaults_become():
    for preset in PRESETS.values():
        assert {f.name for f in fields(Config)} - set(preset) == {
            "folds",
            "seed",
            "token_budget",
            "checkpointing",
            "precision",
            "features",
            "turn_labels",
        }
    net, mle = (asdict(make_config(name)) for name in ("rewardnet-2023", "rewardmle-2023"))
    assert {key: (net[key], mle[key]) for key in net if net[key] != mle[key]} == {
        "loss": ("listnet", "listmle"),
        "list_size": (3, 5),
        "transform": ("power", "exp"),
    }
    assert (net["learning_rate"], net["lists_per_step"], net["accumulate"], net["power"]) == (3e-5, 4, 16, 1)


def hinge(totals, labels, mask):
    is_better = (labels[..., None] > labels[..., None, :]) & mask[..., None] & mask[..., None, :]
    return ((1 - totals[..., None] + totals[..., None, :]).relu() * is_better).mean()


def test_your_own_loss_is_used_and_a_changed_one_is_a_changed_setting(tmp_path):
    corpus, options = good_and_bad(20), {"encoder": "scratch", "max_epochs": 3, "damage": 0}

    def backwards(totals, labels, mask):
        return hinge(-totals, labels, mask)

    for loss, sign in ((hinge, 1), (backwards, -1)):
        bad, good = rl.train(corpus, loss=loss, out=tmp_path / loss.__name__, **options).rewards(
            corpus.rollouts[:2]
        )
        assert np.sign(good.sum() - bad.sum()) == sign
    backwards.__name__ = "hinge"
    with pytest.raises(rl.InputError, match=r"loss: 'hinge@\w+' there, 'hinge@\w+' now"):
        rl.train(corpus, loss=backwards, out=tmp_path / "hinge", **options)
    assert rl.RewardModel.load(tmp_path / "hinge").kind == "neural"  # without the function


def test_the_value_loss_pays_at_the_turn_that_decides():
    corpus = good_and_bad(30)
    model = rl.train(corpus, encoder="scratch", loss="value", damage=0, max_epochs=15, head="signed")
    bad, good = model.rewards(corpus.rollouts[:2])
    assert good - bad == pytest.approx([0, 1, 0], abs=0.15)


def test_a_new_reading_of_failures_does_not_return_the_old_model(tmp_path):
    rl.train(rl.load_corpus(refunds()), out=tmp_path, quiet=True)
    with pytest.raises(rl.InputError, match="other settings or data"):
        rl.train(rl.load_corpus(refunds(), failed=lambda call: call.name == "get"), out=tmp_path, quiet=True)


def test_a_saved_corpus_and_a_run_remember_how_they_were_read(tmp_path):
    tools = [{"name": "get", "annotations": {"readOnlyHint": False}}]
    corpus = rl.load_corpus(
        [one | {"approved": not one["success"], "tools": tools} for one in refunds()], label="approved"
    )
    rl.save_corpus(corpus, tmp_path / "saved.jsonl")
    rl.train(corpus, out=tmp_path / "run", quiet=True)
    for again in map(rl.load_corpus, (tmp_path / "saved.jsonl", tmp_path / "run")):
        assert rl.blame(again).equals(rl.blame(corpus))
        assert set(rl.step_table(again)["effect"]) == {"write", "reply"}
