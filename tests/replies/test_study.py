import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

import rewardlab as rl
from rewardlab import replies
from rewardlab.replies.chats import context_of, prompts_of
from rewardlab.replies.results import TokenCredit, reply_estimates, similarities
from tests.helpers import SHARED, needs_data, rollout
from tests.replies.toys import word_classifier


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return replies.PretrainedSentiment(word_classifier(tmp_path_factory.mktemp("classifier")))


def test_a_classifier_that_is_missing_unknown_or_unlabelled_is_refused(tmp_path):
    for name, message in (
        ("", "No sentiment classifier is named"),
        (tmp_path, "Cannot load the sentiment classifier"),
    ):
        with pytest.raises(rl.InputError, match=message):
            replies.PretrainedSentiment(name)
    folder = word_classifier(tmp_path, labels=("LABEL_0", "LABEL_1"))
    with pytest.raises(rl.InputError, match="do not say which is positive: LABEL_0, LABEL_1"):
        replies.PretrainedSentiment(folder)
    assert replies.PretrainedSentiment(folder, positive="LABEL_0")(["no", "yes", "no"]).round().tolist() == [
        1,
        0,
        1,
    ]


def test_what_a_study_lacks_is_named_before_training(classifier, tmp_path, demo):
    def study(chats, **options):
        return replies.Study(chats, replies.make_settings(), classifier, tmp_path, **options)

    with pytest.raises(rl.InputError, match="needs the user's next turn"):
        study(replies.load_chats(rl.Corpus.from_rollouts(rollout(f"d{i}") for i in range(50))))
    for judge in (None, classifier):
        with pytest.raises(rl.InputError, match="cannot also judge"):
            study(replies.load_chats(rl.demo_corpus(dialogues=40)), judge=judge)
    whole = study(replies.load_chats())
    for reward, estimator, message in (
        ("lookahead", "hybrid", "Did you mean 'look-ahead'"),
        ("current", "selfcritical", "Did you mean 'self-critical'"),
        ("learned", "hybrid", "needs a reward model"),
    ):
        with pytest.raises(rl.InputError, match=message):
            whole.tune(reward, estimator)
    assert not any(tmp_path.iterdir())


def test_a_context_never_holds_the_reference_or_what_followed():
    turns = (rl.Turn(user="u1", response="s1"), rl.Turn(user="u2", response="s2"))
    corpus = rl.Corpus.from_rollouts([replace(rollout(), turns=turns, closing="u3")])
    first, second = sorted(prompts_of(corpus), key=lambda prompt: prompt.closing)
    assert (first.closing, second.closing) == ("u2", "u3")
    assert context_of(first, 2).history == "user: u1"
    assert context_of(second, 2).history == "system: s1 user: u2"
    assert context_of(second, 2, "new").history == "user: u2 system: new"


def test_dailydialog_loses_its_duplicates_from_the_earlier_part(tmp_path):
    def dialogue(part, name, *said):
        turns = [
            {"utterance": text, "emotion": "happiness" if text == "a" else "no emotion"} for text in said
        ]
        return {"data_split": part, "original_id": name, "turns": turns}

    dialogues = [
        dialogue("train", "kept", "a", "b", "c"),
        dialogue("train", "twin", "X ", "y"),
        dialogue("validation", "v", "v", "w"),
        dialogue("test", "t", "x", "y"),
    ]
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/dialogues.json", json.dumps(dialogues))
    chats = replies.load_chats(tmp_path)
    assert [[one.dialogue_id for one in part] for part in (chats.train, chats.valid, chats.test)] == [
        ["kept"],
        ["v"],
        ["t"],
    ]
    assert (chats.valences, chats.train[0].closing) == ({"a": 1, "b": 0.5, "c": 0.5}, "c")
    assert "twin" in chats.notes[0]


@needs_data
def test_the_real_dailydialog_keeps_its_test_part_whole():
    chats = replies.load_chats(SHARED / "dailydialog")
    assert len({prompt.dialogue_id for prompt in chats.test}) == 1000
    assert len({prompt.dialogue_id for prompt in chats.train}) < 11_118 - 200


def test_the_metrics_by_hand(classifier):
    prompts = [
        rollout(f"d{i}", responses=[said]).with_turn(0, user="sad")
        for i, said in enumerate(["yes", "yes", "no", "no"])
    ]

    def judge(texts):
        return np.array([float(text in ("yes", "glad")) for text in texts])

    found = reply_estimates(
        prompts, ["yes", "no", "no", "no"], ["glad"] * 3 + ["sad"], judge, classifier, np.ones((1, 4))
    )
    expected = {"next sentiment": 0.75, "improvement": 0.75, "sentiment": 0.25, "agreement F1": 2 / 3}
    expected |= {"correlation": 3**-0.5, "distinct-1": 2, "commonest reply": 0.75, "length": 1, "BLEU-1": 75}
    assert {name: found[name].value for name in expected} == pytest.approx(expected)


def test_embedding_similarities_by_hand():
    first, second = torch.tensor([[1.0, 0.0], [0.0, -2.0]]), torch.tensor([[3.0, 0.0]])
    assert similarities(first, second) == pytest.approx([5**-0.5, 5**-0.5, (1 + 0.5) / 2])


def test_coloured_tokens_stay_text():
    page = TokenCredit([("<i>", 0.5, [("<b>", 0.25), ("no", -0.5)])])._repr_html_()
    assert "&lt;i&gt;" in page
    assert 'rgba(0,114,178,0.30);padding:2px;border-radius:3px">&lt;b&gt;' in page
    assert "<b>0.25</b>" in page
