from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rewardlab as rl
from rewardlab.data.scores import Provenance
from tests.helpers import figure, refund, rollout, scored


def lists(*dialogues, **options):
    """Scores from dialogues, each a list of (total, metric)."""
    pairs = (
        (rollout(f"d{d}", str(i), **({} if metric is None else {"quality": metric})), total)
        for d, items in enumerate(dialogues)
        for i, (total, metric) in enumerate(items)
    )
    return scored(*pairs, **options)


def own(table, statistic):
    return figure(table, statistic=statistic, scorer="model")


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 3)), min_size=2, max_size=5))
def test_every_statistic_equals_scipys_or_brute_force(items):
    totals, metric = np.array(items, dtype=float).T
    found = rl.compare(lists(items), resamples=5).query("scorer == 'model'").set_index("statistic")["value"]
    # Every order that the totals allow, so that ties are averaged.
    orders = [list(p) for p in permutations(range(len(items))) if (np.diff(totals[list(p)]) <= 0).all()]
    assert found["best_of_list"] == pytest.approx(np.mean([metric[order[0]] for order in orders]))
    if not np.ptp(metric):
        assert found[["pairwise_accuracy", "spearman", "kendall", "ndcg"]].isna().all()
        return
    wins = [(a > b) + (a == b) / 2 for a, x in items for b, y in items if x > y]
    discounts = 1 / np.log2(np.arange(len(items)) + 2)
    dcg = np.mean([metric[order] @ discounts for order in orders])
    assert found["pairwise_accuracy"] == pytest.approx(np.mean(wins))
    assert found["ndcg"] == pytest.approx(dcg / (np.sort(metric)[::-1] @ discounts))
    if np.ptp(totals):
        assert found["spearman"] == pytest.approx(stats.spearmanr(totals, metric).statistic)
        assert found["kendall"] == pytest.approx(stats.kendalltau(totals, metric).statistic)


def test_a_constant_model_is_at_chance_with_its_ties_counted():
    table = rl.compare(lists([(1, 0), (1, 1), (1, 2)]))
    assert own(table, "pairwise_accuracy")[["value", "n"]].tolist() == [0.5, 3]
    assert own(table, "tied_pairs")["value"] == 1
    assert np.isnan(own(table, "spearman")["value"])


def test_rollouts_meet_only_within_their_dialogue_and_a_missing_metric_is_left_out():
    table = rl.compare(lists([(100, 0), (101, 1), (500, None)], [(0, 5), (1, 6)]))
    assert own(table, "pairwise_accuracy")[["value", "n"]].tolist() == [1, 2]
    assert list(table) == ["metric", "statistic", "scorer", "value", "low", "high", "n"]


def test_the_reference_stays_out():
    scores = scored(
        (rollout(name="a", bleu=10), 0),
        (rollout(name="b", bleu=20), 1),
        (rollout(name="h", reference=True, bleu=100), -9),
    )
    assert own(rl.compare(scores), "pairwise_accuracy")["value"] == 1


def test_intervals_resample_dialogues_not_pairs():
    right, wrong = [(i, i) for i in range(10)], [(-i, i) for i in range(10)]
    row = own(rl.compare(lists(*[right, wrong] * 8), resamples=4000), "pairwise_accuracy")
    assert [row["low"], row["high"]] == pytest.approx(stats.binom.ppf([0.025, 0.975], 16, 0.5) / 16, abs=0.01)


def test_two_scorers_are_compared_on_the_same_resamples():
    scores = lists(*[[(0, 0), (1, 1)], [(1, 0), (0, 1)]] * 5)
    row = figure(rl.compare(scores, scores, against="model"), statistic="pairwise_accuracy", scorer="model 2")
    assert row[["value", "low", "high"]].tolist() == [0, 0, 0]


def test_single_rollouts_get_the_pooled_auc():
    totals, passed = [0.1, 0.4, 0.4, 0.8, 0.3], [0, 0, 1, 1, 1]
    row = own(rl.compare(lists(*([pair] for pair in zip(totals, passed, strict=True)))), "pooled_auc")
    assert row["value"] == pytest.approx(stats.mannwhitneyu([0.4, 0.8, 0.3], [0.1, 0.4]).statistic / 6)


def test_baselines_and_shortcuts_worked_by_hand():
    scores = scored(
        (rollout(name="a", source="seen", responses=["[name] " * 20], success=1), 3),
        (rollout(name="b", source="new", responses=["word " * 10], success=1), 0),
        (rollout(name="c", source="newer", responses=["word " * 11], success=0), 1),
        training=Provenance(source_means={"seen": 0.2, "absent": 0.8}),
    )
    table = rl.compare(scores).query("statistic == 'pairwise_accuracy'").set_index("scorer")["value"]
    assert table.to_dict() == {
        "model": 0.5,
        "length": 0.5,
        "fewer words": 0.5,
        "placeholders": 0.75,
        "source mean": 0.25,
    }
    for subset in ("similar_length", "unseen_sources"):
        assert own(rl.shortcuts(scores), subset)[["value", "n"]].tolist() == [0, 1]


def test_systems_stand_in_the_order_of_their_rewards(oracle):
    table = rl.systems(oracle)
    assert table["source"].iloc[0] == "careful"
    assert "reference" not in set(table["source"])
    expected = stats.spearmanr(table["relative_reward"], table["success"]).statistic
    assert table.attrs["spearman"]["success"] == pytest.approx(expected)


def test_tasks_of_one_group_are_resampled_together():
    """Ten teams of ten tasks, and a scorer that is right for five of them: ten observations."""
    records = [refund(task, ok, team=task % 10) for task in range(100) for ok in (0, 1)]

    def width(table, low="low", high="high"):
        return table.loc[0, high] - table.loc[0, low]

    def compared(group_by):
        corpus = rl.load_corpus(records, group_by=group_by)
        return rl.compare(rl.score(lambda r: r.metrics["success"] * (-1) ** int(r.dialogue_id[-1]), corpus))

    assert width(compared("team")) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 10), abs=0.05)
    assert width(compared("dialogue_id")) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 100), abs=0.03)

    uneven = [
        refund(task, ok, success=ok or task % 2, team=task % 10) for task in range(100) for ok in (0, 1)
    ]
    by_team, by_task = (
        rl.findings(rl.load_corpus(uneven, group_by=name)) for name in ("team", "dialogue_id")
    )
    assert width(by_team) > 2.5 * width(by_task)
