"""Simulations with a known truth: intervals must hold it as often as they say, and not be too wide."""

import numpy as np
import pytest
from scipy import sparse, stats

from rewardlab.agents.diagnosis.statistics import Regression, share_with_interval
from tests.helpers import rollout


def estimate(has, outcome, tasks, sources):
    rollouts = [rollout(source=str(source)) for source in sources]
    regression = Regression(rollouts, outcome.astype(float), list(map(str, tasks)), list(map(str, tasks)))
    effects = regression.effects(
        sparse.csc_array(has[:, None]), np.array([True]), np.ones(len(has), bool), False
    )
    return effects.effect[0], effects.reach[0], effects.z[0]


def test_the_effect_is_that_of_least_squares_with_dummies():
    rng = np.random.default_rng(0)
    tasks, sources = np.repeat(np.arange(20), 5), rng.integers(3, size=100)
    has = rng.random(100) < 0.2 + 0.2 * sources
    outcome = rng.normal(size=100) + sources + tasks / 10 - has
    design = np.column_stack([has, np.eye(20)[tasks], np.eye(3)[sources]])
    assert estimate(has, outcome, tasks, sources)[0] == pytest.approx(
        np.linalg.lstsq(design, outcome)[0][0], abs=1e-3
    )


@pytest.mark.parametrize("count", [10, 60])
def test_intervals_cover_an_effect_that_task_and_source_confound(count):
    rng, hits, errors, reaches = np.random.default_rng(0), [], [], []
    tasks, sources = np.repeat(np.arange(count), 6), np.tile([0, 1], 3 * count)
    for _ in range(300):
        hardness = rng.random(count)[tasks]
        has = rng.random(len(tasks)) < 0.2 + 0.3 * hardness + 0.3 * sources
        outcome = rng.random(len(tasks)) < 0.95 - 0.3 * hardness - 0.2 * sources - 0.4 * has
        effect, reach, _ = estimate(has, outcome, tasks, sources)
        hits.append(abs(effect + 0.4) <= reach)
        errors.append(effect + 0.4)
        reaches.append(reach)
    assert np.mean(hits) >= 0.92
    assert abs(np.mean(errors)) < 0.02
    assert np.mean(reaches) < 3 * np.std(errors)


def test_without_an_effect_a_test_rejects_no_more_than_its_level():
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(20), 4)
    deviates = [estimate(rng.random(80) < 0.3, rng.random(80) < 0.6, tasks, 0 * tasks)[2] for _ in range(400)]
    assert 0 < np.mean(np.abs(deviates) > 1.96) <= 0.06


def test_a_share_of_independent_runs_has_wilsons_interval():
    has = np.arange(200) < 50
    wilson = stats.binomtest(50, 200).proportion_ci(method="wilson")
    assert share_with_interval(has, np.arange(200)) == pytest.approx((0.25, *wilson), abs=1e-3)


def test_copies_of_a_run_do_not_narrow_a_share():
    has = np.arange(200) < 50
    copied = share_with_interval(np.repeat(has, 5), np.repeat(np.arange(200), 5))
    assert copied == pytest.approx(share_with_interval(has, np.arange(200)))
