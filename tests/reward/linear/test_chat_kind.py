"""Conversations with one rating each."""

import numpy as np
import pytest
from scipy import stats

import rewardlab as rl
from rewardlab import job
from tests.helpers import HELPFUL, UNHELPFUL, figure, invented_words, rated_chats, said, scored
from tests.reward.neural.test_encoders import checkpoint


def by_reply(records, **options):
    train, valid, test = rl.load_corpus(records).split(valid=0.15, test=0.25)
    return (
        rl.train(train, valid, quiet=True, **options).score(test).turns.groupby("response")["reward"].mean()
    )


@pytest.fixture(scope="module")
def chats():
    return rl.load_corpus(rated_chats())


@pytest.fixture(scope="module")
def chat_model(chats):
    return rl.train(chats, quiet=True)


def test_the_deciding_reply_gets_the_credit_and_an_idle_one_none():
    rewards = by_reply(rated_chats())
    assert rewards[HELPFUL[0]] > 0.3
    assert rewards[UNHELPFUL[0]] < -0.3
    assert abs(rewards["let me check that"]) < 0.1


@pytest.mark.parametrize(
    "options", [{}, {"loss": "pointwise"}, {"encoder": "scratch", "max_epochs": 1, "precision": "fp32"}]
)
def test_the_level_of_the_scale_changes_no_reward(options):
    graded = [record | {"rating": record["rating"] + n % 3 / 4} for n, record in enumerate(rated_chats())]
    shifted = [record | {"rating": record["rating"] + 10} for record in graded]
    np.testing.assert_allclose(by_reply(graded, **options), by_reply(shifted, **options), atol=1e-3)


def test_a_turn_reads_its_reaction_and_nothing_later(chats, chat_model):
    one = chats.rollouts[0]
    before, after = chat_model.rewards([one, one.with_turn(2, user=HELPFUL[1])])
    assert (before != after)[:2].tolist() == [False, True]


def test_without_the_reaction_the_users_next_message_changes_nothing(chats):
    one = chats.rollouts[0]
    model = rl.train(chats, reaction=False, quiet=True)
    before, after = model.rewards([one, one.with_turn(2, user=HELPFUL[1])])
    assert before[1] == after[1]
    assert not model.weights["feature"].str.contains("reaction").any()


def test_text_without_spaces_gets_features():
    records = rated_chats(helpful=("退款已经发出", "好"), unhelpful=("这不是我的问题", "好"))
    model = rl.train(rl.load_corpus(records), quiet=True)
    assert figure(model.weights, feature="reply says “退款”").weight > 0


def test_the_words_that_are_highlighted_are_those_that_moved_the_reward(chats, chat_model):
    one = chats.rollouts[0]
    [words] = (
        words
        for turn, words in zip(one.turns, chat_model.word_rewards(one), strict=True)
        if turn.response == UNHELPFUL[0]
    )
    assert words["reply"]["problem"] < 0
    assert min(words["reaction"], key=words["reaction"].get) == "useless"


def test_a_frozen_encoders_vectors_are_features_and_are_stored(chats, tmp_path):
    checkpoint(encoder := tmp_path / "encoder", "bert", chats)
    model = rl.train(chats, embeddings=encoder, quiet=True)
    assert (model.kind, "embedding" in set(model.weights["group"])) == ("chat", True)
    model.save(tmp_path / "model")
    (tmp_path / "encoder").rename(tmp_path / "gone")
    loaded, one = rl.RewardModel.load(tmp_path / "model"), chats.rollouts[1]
    np.testing.assert_allclose(loaded.rewards([one]), model.rewards([one]), atol=1e-5)
    np.testing.assert_allclose(
        loaded.reasons(one).groupby("turn")["amount"].sum(), *model.rewards([one]), atol=1e-5
    )


def test_preference_pairs_get_the_chat_kind():
    pairs = [{"prompt": invented_words(n), "chosen": HELPFUL[0], "rejected": UNHELPFUL[0]} for n in range(30)]
    model = rl.train(rl.load_corpus(pairs), quiet=True)
    assert model.kind == "chat"
    assert figure(model.weights, feature="reply says “refund”").weight > 0


def test_a_run_scores_every_conversation_by_a_fit_without_it():
    *_, test, folds = job.split(rl.load_corpus(rated_chats(300)), "", None)
    assert (len(test), folds) == (0, 5)


def test_spearmans_correlation_is_scipys():
    rng = np.random.default_rng(0)
    corpus = rl.load_corpus(
        [
            {
                "conversation_id": n,
                "rating": int(rng.integers(1, 6)),
                "messages": [
                    message | {"turn_label": int(rng.integers(1, 6))} if place % 2 else message
                    for place, message in enumerate(said(invented_words(n), "a", "b", "c"))
                ],
            }
            for n in range(60)
        ]
    )
    labels = [[turn.label for turn in one.turns] for one in corpus.rollouts]
    rewards = np.array(labels) + rng.normal(size=(60, 2))
    scores = scored(*zip(corpus.rollouts, rewards, strict=True))
    of_turns = figure(rl.credit(scores), statistic="spearman", scorer="model")
    of_totals = figure(rl.compare(scores), statistic="spearman", scorer="model")
    ratings = [one.metrics["rating"] for one in corpus.rollouts]
    assert of_turns.value == pytest.approx(stats.spearmanr(np.ravel(labels), rewards.ravel())[0])
    assert of_totals.value == pytest.approx(stats.spearmanr(ratings, rewards.sum(1))[0])
    assert of_turns.low < of_turns.value < of_turns.high
    assert "reaction sentiment" in set(rl.credit(scores)["scorer"])


def test_a_behaviour_that_helps_is_a_finding():
    corpus = rl.load_corpus(rated_chats())
    found = rl.findings(
        corpus, behaviours={"refunds": lambda one: any("refund" in t.text for t in one.turns)}
    )
    row = figure(found, finding="refunds")
    assert (row.clear, row.effect) == (True, pytest.approx(2, abs=0.1))


def test_conversations_that_open_alike_are_drawn_apart():
    records = [
        {
            "task_id": f"c{n}",
            "rating": n,
            "messages": said("A flat, please.", "Where?", invented_words(n), "Ok"),
        }
        for n in range(6)
    ]
    scores = rl.score(lambda one: [1, 2], rl.load_corpus(records))
    drawn = [list(line.get_xdata()) for line in rl.plots.turn_rewards(scores, "c0").lines]
    assert all(len(turns) <= 2 for turns in drawn)


def test_the_verdict_speaks_of_conversations_and_says_what_the_reward_is_for(chats, chat_model):
    text = str(rl.verdict(chat_model.score(chats), resamples=50))
    assert "weighting recorded turns" in text
    assert not any(word in text for word in ("passes", "attempt", "pass_at"))
