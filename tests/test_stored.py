"""What a release stored keeps opening. Never write tests/stored again: add a folder for a new format."""

import json
import shutil

import numpy as np
import pytest

import rewardlab as rl
from rewardlab import managers, policy
from rewardlab.policy import Context, load_policy
from rewardlab.policy.decoding import teacher_forced
from rewardlab.replies.convolution import CLASSIFIERS
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored"


def first_logits(folder):
    policy = load_policy(folder).eval()
    replies = policy.vocabulary.encode(["a b"], policy.device)
    return teacher_forced(policy, policy.begin([Context("a b c", ("x",))]), replies).logits[0, -1].tolist()


def first_chances(folder):
    belief, info = managers.DialogueEnv(domain := managers.load_domain(), 2).reset(seed=0)
    return managers.load_manager(folder, domain).chances(belief, info["action_mask"])


KINDS = dict.fromkeys(("words", "latent", "language", "pretrained"), first_logits) | {
    "manager": first_chances,
    "classifier": lambda folder: CLASSIFIERS.load(folder)(["a b", "d c a"]),
}


@pytest.mark.parametrize("run", sorted(STORED.glob("format-*")), ids=lambda run: run.name)
def test_a_stored_model_gives_its_stored_corpus_the_stored_scores(run):
    corpus, stored = rl.load_corpus(run), rl.Scores.load(run)
    assert stored.corpus.select(corpus.ids) == corpus
    again = rl.RewardModel.load(run).score(stored.corpus)
    np.testing.assert_allclose(again.turns["reward"], stored.turns["reward"], atol=1e-4)
    assert again.training.parts == stored.training.parts


@pytest.mark.parametrize("folder", sorted(STORED.glob("learners-*/*/")), ids=lambda folder: folder.name)
def test_a_stored_policy_manager_or_classifier_gives_its_stored_answer(folder):
    answers = json.loads((folder.parent / "answers.json").read_text())
    np.testing.assert_allclose(KINDS[folder.name](folder), answers[folder.name], atol=1e-4)


def test_a_latent_policy_of_format_1_has_its_prior_as_its_posterior():
    policy = load_policy(STORED / "learners-1" / "latent")
    replies = policy.vocabulary.encode(["a b"], policy.device)
    assert policy.guided([Context("a b c", ("x",))], replies).divergence.item() == 0


@pytest.mark.parametrize("name", ["format-2-trace", "format-3-trace"])
def test_a_stored_run_does_not_look_changed(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / name)
    again = rl.train(rl.load_corpus(run), folds=2, out=run, quiet=True)
    assert again.id == rl.Scores.load(STORED / name).training.model_id


def test_a_released_policy_run_still_knows_its_dialogues():
    """The hash is the one that the release with format 3 gave them."""
    assert policy.load_task(rl.demo_corpus(dialogues=20)).fingerprint == "97f84fa9fe5ab597"
