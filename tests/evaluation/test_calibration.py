import numpy as np
import pytest
from scipy import special

from rewardlab.evaluation.calibration import beats_chance, calibration_gap, fit_platt


def test_the_calibration_error_by_hand():
    # One bin says 0.2 of a rate of 0.5, and the other 0.9 of 0.5.
    assert calibration_gap([0.2, 0.9, 0.2, 0.9], [True, True, False, False], bins=2) == pytest.approx(0.35)


def test_platt_scaling_finds_a_known_curve():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=5000)
    fitted = fit_platt(scores, rng.random(5000) < special.expit(2 * scores - 1))
    assert (*fitted.slopes, fitted.intercept) == pytest.approx((2, -1), abs=0.15)


def test_noise_seldom_beats_chance_and_a_signal_does():
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    passed = rng.random(120) < 0.5
    assert np.mean([beats_chance(rng.normal(size=120), passed, tasks) for _ in range(200)]) <= 0.05
    assert beats_chance(rng.normal(size=120) + passed, passed, tasks)


def test_one_large_group_does_not_set_the_curve():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=8000)
    # The first half is one group, in which the scores say nothing.
    groups = ["large"] * 4000 + [str(row // 10) for row in range(4000)]
    passed = rng.random(8000) < special.expit(np.repeat([0, 2], 4000) * scores)
    assert fit_platt(scores, passed).slopes[0] < 1
    assert fit_platt(scores, passed, groups).slopes[0] == pytest.approx(2, abs=0.15)
