from itertools import permutations, product
from random import Random

import numpy as np
import pytest

import rewardlab as rl
from rewardlab.agents.diagnosis.statistics import Counts, change_between
from rewardlab.cli.commands import main
from tests.helpers import SHARED, figure, logged, needs_data, refund, write_lines


def test_a_task_report_by_hand():
    outcomes = [(1, 1, 1), (1, 1, 0), (0, 0, 0)]
    records = [refund(task, ok) for task, own in enumerate(outcomes) for ok in own]
    records += [refund(3, True), refund(3, True, success=False)]
    report = rl.task_report(rl.load_corpus(records))
    assert report["status"].tolist() == ["solved", "flaky", "never solved", "flaky"]
    assert report["why"].tolist() == ["", "", "", "the same steps both pass and fail"]
    assert report["suspect"].tolist() == [False, False, False, True]
    assert report.attrs["pass^k"] == pytest.approx({1: (1 + 2 / 3 + 1 / 2) / 4, 2: (1 + 1 / 3) / 4, 3: 1 / 3})


@needs_data
def test_pass_k_is_the_published_one_on_tau_bench():
    report = rl.task_report(rl.load_corpus(SHARED / "tau-bench" / "gpt-4o-airline.json"))
    assert report.attrs["pass^k"] == pytest.approx({1: 0.420, 2: 0.273, 3: 0.220, 4: 0.200}, abs=5e-4)


def version(name, failing):
    return [refund(task, task not in failing, model=name) for task in range(40)]


def test_versions_are_paired_by_task():
    records = [*version("v1", range(22)), *version("v2", range(20, 24)), refund(99, False, model="v2")]
    compared = rl.versus(rl.load_corpus(records), "v1", "v2")
    assert (compared.before, compared.after, compared.unpaired) == (0.45, 0.9, 1)
    # 22 tasks differ. In 95% of all shuffles, 6 to 16 of them fall to v2: a change of at most 10 in 40.
    assert (compared.gain, compared.low, compared.high) == pytest.approx((0.45, 0.2, 0.7))
    assert set(compared.fixed) == {f"t{task}" for task in range(20)}
    assert compared.broken == ["t22", "t23"]
    assert figure(compared.causes, cause="Wrong `id` in `refund`")[["before", "after"]].tolist() == [
        0.5,
        0.05,
    ]
    assert repr(compared).startswith("answer: v2 is better than v1.")


def test_an_unknown_version_is_refused_with_those_there_are():
    with pytest.raises(rl.InputError, match="v1"):
        rl.versus(rl.load_corpus(version("v1", ())), "v0", "v1")


@pytest.mark.parametrize(("failing", "status"), [(range(3), 0), (range(20), 1), ((), 0)])
def test_a_build_fails_only_on_a_clear_drop(tmp_path, failing, status):
    earlier = write_lines(tmp_path / "earlier.jsonl", version("v1", range(2)))
    now = write_lines(tmp_path / "now.jsonl", version("v2", failing))
    assert main(["check", str(now), "--against", str(earlier)]) == status


def test_a_task_that_mostly_passed_before_is_not_fixed():
    outcomes = {"v1": (1, 1, 0), "v2": (1, 1, 1)}
    records = [refund(0, ok, model=name) for name, of_version in outcomes.items() for ok in of_version]
    assert rl.versus(rl.load_corpus(records), "v1", "v2").fixed == []


def test_the_test_is_that_of_all_shuffles():
    old, new = [(1, 1, 1), (1, 0), (1,), (1, 1)], [(0,), (0, 0, 1), (0, 0), (1, 0)]

    def change(pairs):
        return np.mean([np.mean(after) - np.mean(before) for before, after in pairs])

    shuffles = [
        [(order[: len(a)], order[len(a) :]) for order in permutations(a + b)]
        for a, b in zip(old, new, strict=True)
    ]
    observed = change(zip(old, new, strict=True))
    exact = np.mean([change(pairs) <= observed + 1e-9 for pairs in product(*map(set, shuffles))])
    counts = (Counts(np.array(list(map(sum, side))), np.array(list(map(len, side)))) for side in (old, new))
    assert change_between(*counts).p == pytest.approx(2 * exact, abs=0.01)


@pytest.mark.parametrize(
    ("tasks", "attempts", "skill"), [(30, (1, 8), 25), (30, (8, 1), 25), (100, (1, 1), 1), (10, (4, 4), 3)]
)
def test_an_agent_is_worse_than_itself_at_the_stated_rate(tasks, attempts, skill):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        chances = rng.beta(skill, 1, tasks)
        alarms += (
            change_between(*(Counts(rng.binomial(n, chances), np.full(tasks, n)) for n in attempts)).high < 0
        )
    assert alarms <= 10  # 5 are due


def test_no_cause_moves_between_two_samples_of_one_agent():
    def sampled(seed):
        rng = Random(seed)
        for task, name in product(range(40), "aaaaaab"):
            ok, given = rng.random() < 0.6, {f"x{i}": task for i in range(4)}
            given[f"x{rng.randrange(4)}"] += not ok
            yield logged(task, [(f"update_{'abc'[task % 3]}", given, "ok")], ok, model=name)

    compared = [rl.versus(rl.load_corpus(list(sampled(seed))), "a", "b") for seed in range(10)]
    assert sum(one.causes["clear"].any() or one.habits["clear"].any() for one in compared) <= 1


HEALTHY = [refund(task, True, trial=trial) for task in range(100) for trial in range(2)]
UNGRADED = {"success": None}


@pytest.mark.parametrize(
    ("now", "bounds", "status", "said"),
    [
        (HEALTHY[4:], [], 0, "98 compared; 2 missing and 0 ungraded"),
        (HEALTHY[:16], [], 1, "8 compared; 92 missing and 0 ungraded"),
        (HEALTHY[:16], ["--min", "compared=0.05"], 0, "8 compared"),
        (
            HEALTHY[:20] + [one | UNGRADED for one in HEALTHY[20:]],
            [],
            1,
            "10 compared; 0 missing and 90 ungraded",
        ),
        ([one | UNGRADED if one["trial"] else one for one in HEALTHY], [], 1, "100 of 200 in this run"),
        ([refund(task, task >= 30) for task in range(100)], [], 1, "-30.0 points"),
    ],
)
def test_a_build_passes_only_on_evidence_of_health(tmp_path, capsys, now, bounds, status, said):
    paths = [
        str(write_lines(tmp_path / f"{name}.jsonl", logs)) for name, logs in (("now", now), ("old", HEALTHY))
    ]
    assert main(["check", paths[0], "--against", paths[1], *bounds]) == status
    assert said in capsys.readouterr().out


def rated(**reading):
    ratings = [(1, 1)] * 20 + [(2, 2), (5, 4)]
    return rl.load_corpus(
        [logged(task, [], rating=one) for task, own in enumerate(ratings) for one in own], **reading
    )


@pytest.mark.parametrize("table", [rl.task_report, rl.blame, rl.causes])
def test_an_outcome_of_unknown_scale_needs_a_bar(table):
    with pytest.raises(rl.InputError, match=r"rating goes from 1 to 5.*pass_at"):
        table(rated())


def test_with_a_bar_low_ratings_are_not_solved_and_without_one_no_page_says_so(tmp_path):
    assert rl.task_report(rated(pass_at=4))["status"].tolist() == ["never solved"] * 21 + ["solved"]
    assert '"solved"' not in rl.explore(rated()).save_html(tmp_path / "report.html").read_text()
