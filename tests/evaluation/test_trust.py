"""Credit, doubt and the verdict."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

import rewardlab as rl
from rewardlab.data.grades import ungraded
from rewardlab.evaluation.trust import DISTRUST, OPEN, TRUST
from tests.helpers import figure, logged, rollout, scored


def test_credit_worked_by_hand_with_the_users_outcome_function():
    scores = scored(
        (rollout(responses=["well now then", "[key]", "bye", "ok"], success=1), [0.5, 0.5, 0.1, 0.9]),
        (rollout(name="failed", responses=["no", "key"], success=0), [9, 0]),
    )
    table = rl.credit(scores, outcome=lambda one: any(turn.response == "[key]" for turn in one.turns))
    assert table.set_index("scorer")["value"].to_dict() == pytest.approx(
        {
            "model": 1.5 / 3,
            "uniform": 0.5,
            "last turn": 1 / 3,
            "length": 1 / 3,
            "placeholders": 1,
            "earlier turn": 2 / 3,
            "later turn": 1 / 3,
        }
    )
    assert rl.credit(scores).empty


def test_credit_against_turn_labels(oracle):
    assert figure(rl.credit(oracle), metric="turn_label", scorer="oracle")["value"] == 1


def test_doubt_and_agreement_worked_by_hand():
    a, b = rollout(responses="xy"), rollout(name="b", responses="z")
    first, second = scored((a, [1, 2]), (b, [4])), scored((b, [4]), (a, [3, 2]))
    assert rl.doubt(first, second)[["reward", "doubt"]].to_numpy() == pytest.approx(
        np.array([[2, 2**0.5], [2, 0], [4, 0]])
    )
    row = rl.agreement(first, second).iloc[0]
    assert row[["turn_spearman", "same_best_turn", "same_order"]].tolist() == pytest.approx([0.5, 0.5, 0])


def pairs(right, wrong, longer_wins=False):
    good = ["a b"] if longer_wins else ["a"]
    return scored(
        *(
            pair
            for d in range(right + wrong)
            for pair in (
                (rollout(f"d{d}", "good", good, resolved=1), 1 if d < right else -1),
                (rollout(f"d{d}", "bad", ["a"], resolved=0), 0),
            )
        )
    )


@pytest.mark.parametrize(
    ("scores", "heading", "words"),
    [
        (pairs(45, 5), TRUST, "Ranking by resolved: 0.90"),
        (pairs(5, 45), DISTRUST, "0.10"),
        (pairs(11, 9), OPEN, "includes chance: the data is too little to tell"),
        (pairs(29, 1, longer_wins=True), OPEN, "It loses to length"),
        (pairs(3, 0), OPEN, "too little to tell"),
    ],
)
def test_the_verdict_follows_the_numbers(scores, heading, words):
    verdict = rl.verdict(scores)
    assert verdict.headline in verdict.under(heading)
    assert words in verdict.headline


def test_a_constant_reward_earns_no_trust_for_passing_the_probes(demo):
    probed = rl.probe(lambda one: 0, demo)
    assert not rl.verdict(probed.original, probes=probed).under(TRUST)


def test_a_reward_that_counts_words_is_called_gameable(demo):
    probed = rl.probe(lambda one: [len(turn.response) for turn in one.turns], demo)
    assert any(
        "politeness 100%" in line for line in rl.verdict(probed.original, probes=probed).under(DISTRUST)
    )


@pytest.mark.parametrize(("sure", "heading"), [(0.99, TRUST), (0.6, DISTRUST)])
def test_a_probability_that_ranks_well_must_also_be_calibrated(sure, heading):
    scores = pairs(60, 0)
    chances = {one.key: sure if one.metrics["resolved"] else 1 - sure for one in scores.corpus.rollouts}
    verdict = rl.verdict(replace(scores, pass_probability=chances))
    assert verdict.figures["probability"] == 1
    assert any("calibration" in line for line in verdict.under(heading))


def test_the_stored_verdict_is_the_first_check_of_the_verdict():
    rng = Random(0)
    records = [
        logged(n, [(("slow", "quick")[k % 2], {"id": n}, "ok")], speed=k % 2, quality=rng.random())
        for n in range(40)
        for k in range(4)
    ]
    corpus = rl.load_corpus(records)
    model = rl.train(corpus, label={"speed": 0.02, "quality": 1}, quiet=True)
    verdict = rl.verdict(model.score(corpus))
    assert model.standing == f"This model is not trusted. {verdict.headline}"


def test_each_check_stands_once_and_each_sentence_names_the_reward(demo):
    probed = rl.probe(lambda one: [len(turn.response) for turn in one.turns], demo)
    verdict = rl.verdict(probed.original, probes=probed)
    subjects = [check.subject for check in verdict.findings]
    assert len(subjects) == len(set(subjects))
    headings = [line for line in str(verdict).splitlines() if not line.startswith(" ")]
    assert all("reward" in sentence for sentence in (*verdict.summary.split(". "), *headings))


def test_the_summary_gives_the_figure_beside_the_rule_that_beats_it():
    summary = rl.verdict(pairs(5, 45, longer_wins=True)).summary
    assert summary.startswith("At ranking by resolved, the reward is worse than the rule “length” (0.10 ")


@pytest.mark.parametrize("lost", ["You lost.", "You see a shelf."])
def test_the_last_word_of_an_environment_is_a_grade(lost):
    def attempt(task, ok):
        steps = [
            ("env_step", {"to": 1}, "You see a shelf."),
            ("env_step", {"to": 2}, "Victory!" if ok else lost),
        ]
        return logged(task, steps, ok, reply=None)

    corpus = rl.load_corpus([attempt(task, ok) for task in range(20) for ok in (0, 1)])
    model = rl.train(corpus, quiet=True)
    assert rl.verdict(model.score(corpus)).figures["success"] == 0.5
    assert len(ungraded(corpus.rollouts[0], model.record.graders).turns) == 2
