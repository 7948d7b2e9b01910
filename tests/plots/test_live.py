"""The live cell."""

from dataclasses import replace

import numpy as np
import pytest

import rewardlab as rl
from rewardlab.reward.rescoring import Rescorer
from tests.helpers import figure, rated_chats
from tests.plots.explorer.lab import CHROMIUM, command, notebook_page


@pytest.fixture(scope="module")
def tasks():
    return rl.demo_corpus(dialogues=60).split(valid=0.3, test=0)[:2]


def test_a_change_refits_with_the_keywords_that_it_shows_and_writes_nothing(tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, valid = tasks
    live = rl.live(train, valid)
    first = live.now
    live.loss.value = "listmle"
    assert live.before is first
    live.penalty.value, live.damage.value, live.weights["bleu"].value = 10, 0.5, 0.02
    label = {"success": 1, "match": 1, "soft_success": 1, "bleu": 0.02}
    assert live.setting == {"loss": "listmle", "label": label, "regularization": 10, "probe_weight": 0.5}

    again = rl.train(train, test=valid, quiet=True, **live.setting).score(live.now.scores.corpus)
    np.testing.assert_allclose(live.now.scores.turns["reward"], again.turns["reward"], atol=0.05)
    expected = figure(rl.credit(again), metric="pivotal", scorer="ledger rule")
    assert live.now.measures.loc["credit", ["rule", "rule_value"]].tolist() == ["ledger rule", expected.value]
    assert not list(tmp_path.iterdir())


def test_the_validation_outcomes_do_not_reach_the_fit(tasks):
    train, valid = tasks
    flipped = rl.Corpus.from_rollouts(
        replace(one, metrics={name: 1 - value for name, value in one.metrics.items()})
        for one in valid.rollouts
    )
    plain, opposite = (rl.live(train, part, regularization=5).now for part in (valid, flipped))
    assert plain.model.weights.equals(opposite.model.weights)
    assert plain.measures["value"]["ranks success"] > 0.9 > 0.1 > opposite.measures["value"]["ranks success"]


def test_a_setting_that_cannot_train_says_why_and_keeps_the_last_picture(tasks):
    live = rl.live(*tasks, loss="listnet")
    first = live.now
    live.weights["bleu"].value = -0.04
    assert "some are negative" in live.status.value
    assert live.now is first


def test_conversations_get_the_controls_that_apply():
    live = rl.live(rl.load_corpus(rated_chats()), encoder="scratch", folds=5)
    assert (list(live.weights), [name for name, _ in live.loss.options]) == (["rating"], ["pointwise"])
    assert live.damage not in live.widget.children[0].children


def test_too_few_tasks_get_a_sentence():
    assert "too few" in rl.live(rl.demo_corpus(dialogues=1))


def test_kept_features_give_the_rewards_that_the_model_gives(agent_logs, trace_model, agent_scores):
    rescore = Rescorer(agent_logs)
    other = rl.train(agent_logs, without=["words"], quiet=True)
    for model, scores in ((trace_model, agent_scores), (other, other.score(agent_logs))):
        np.testing.assert_allclose(rescore(model).turns["reward"], scores.turns["reward"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium or google-chrome")
def test_in_jupyterlab_a_change_redraws_and_the_saved_notebook_keeps_the_picture(tmp_path):
    slow = "import time\nfor _ in job.progress_bar(range(7), 'Waiting'): time.sleep(0.5)"
    cells = (
        "import rewardlab as rl\nfrom rewardlab import job",
        slow,
        "rl.live(rl.demo_corpus(dialogues=40))",
    )
    with notebook_page(tmp_path, *cells) as page:
        page.wait_for_selector(".jp-OutputArea-output >> text=Waiting")
        page.wait_for_selector("text=loss='pairwise'")
        first = page.get_attribute(".jp-OutputArea img", "src")
        page.locator(".widget-dropdown select").first.select_option(label="listnet")
        page.wait_for_selector("text=loss='listnet'")
        assert page.locator(".jp-OutputArea img").count() == 1
        assert page.get_attribute(".jp-OutputArea img", "src") != first
        command(page, "docmanager:save")
        page.wait_for_function("!window.jupyterapp.shell.currentWidget.context.model.dirty")
    saved = (tmp_path / "explorer.ipynb").read_text(encoding="utf-8")
    assert ("image/png" in saved, "loss='listnet'" in saved, "%|" in saved) == (True, True, False)
