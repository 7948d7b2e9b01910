"""`TurnCreditTrainer`, with the options that people train with."""

import json
import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from datasets import Dataset
from trl import GRPOTrainer

import rewardlab as rl
from rewardlab.export.grpo import Completion, with_credit_added, with_outcome_kept
from tests.export.scripted import UNEVEN, advantages, likes_good, model_that_likes, trainer
from tests.helpers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")

MIXED = [(1, "good", "more", "done </s>"), (0, "bad", "more", "done </s>")]
LOSSES = ("grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo")
SETTINGS = [
    {},
    {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4},
    {"per_device_train_batch_size": 2, "steps_per_generation": 4},
    {"per_device_train_batch_size": 2, "generation_batch_size": 8, "pad_to_multiple_of": 4},
    {"num_iterations": 2, "epsilon": 0.01, "epsilon_high": 0.02, "delta": 1.5},
    {"mask_truncated_completions": True},
    {"mask_truncated_completions": True, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 4},
    {"scale_rewards": "none"},
    {"scale_rewards": "batch"},
    {"reward_weights": [0.3]},
    {"multi_objective_aggregation": "normalize_then_sum"},
    {"importance_sampling_level": "sequence", "num_iterations": 2},
    {"off_policy_mask_threshold": 0.0, "num_iterations": 2},
    {"top_entropy_quantile": 0.5, "entropy_coef": 0.1},
    {"loss_type": "luspo", "importance_sampling_level": "sequence"},
    *({"loss_type": name} for name in LOSSES),
]


@pytest.fixture(scope="module")
def liking():
    return model_that_likes("good")


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_constant_credit_gives_the_weights_of_plain_grpo(settings, tmp_path):
    settings = {
        "per_device_train_batch_size": 8,
        "optim": "sgd",
        "learning_rate": 0.1,
        "max_steps": 2,
    } | settings

    def weights(kind=None, **options):
        made = trainer(UNEVEN, tmp_path, kind, settings=settings, **options)
        made.train()
        return made.model.state_dict()

    plain = weights(GRPOTrainer)
    assert not torch.equal(
        plain["lm_head.weight"], trainer(UNEVEN, tmp_path, GRPOTrainer).model.lm_head.weight
    )
    torch.testing.assert_close(weights(credit=lambda one: 0.7), plain)
    torch.testing.assert_close(weights(credit=lambda one: [0.7] * len(one.turns), keep_outcome=True), plain)


def test_added_credit_by_hand():
    group = [Completion(1, 1, np.array([5, 0, 0])), Completion(0, -1, np.array([5, -2, 0]))]
    assert np.array(with_credit_added([group], 1, "group")) == pytest.approx(
        np.array([[1, 1 + 3**0.5, 1], [-1, -1 - 3**0.5, -1]]), abs=1e-3
    )
    assert np.array(with_credit_added([group], 0.5, "none")).tolist() == [[1, 1.5, 1], [-1, -1.5, -1]]


def test_the_kept_outcome_by_hand():
    """The first leads the others by 0.2 after its first turn, and their outcomes span 2."""
    group = [
        Completion(outcome, outcome - 1, np.array([lead, 9]))
        for outcome, lead in ((1, 0.3), (2, 0.2), (0, 0))
    ]
    assert with_outcome_kept([group], 1, "none")[0] == pytest.approx([0, -0.4])
    assert with_outcome_kept([group], 0.5, "none")[0] == pytest.approx([0.2, -0.4])


@pytest.mark.parametrize("scale", ["group", "batch", "none"])
def test_at_lambda_one_the_expected_gradient_is_grpos_however_bad_the_model(scale):
    """Over every group of three, of a policy that makes one choice, and after a 1 a second."""
    p, q = 0.6, 0.3
    plays = {(0,): (1 - p, 0.2, [7]), (1, 0): (p * (1 - q), 0, [-3, 5]), (1, 1): (p * q, 1, [-3, -8])}

    def gradient(by_turn):
        total = np.zeros(2)
        for drawn in product(plays, repeat=3):
            chances, outcomes, credits = zip(*map(plays.get, drawn), strict=True)
            grpo = (outcomes - np.mean(outcomes)) / (
                1 if scale == "none" else np.std(outcomes, ddof=1) + 1e-4
            )
            group = list(map(Completion, outcomes, grpo, map(np.array, credits)))
            for actions, gains in zip(drawn, by_turn(group), strict=True):
                total[: len(actions)] += (
                    np.prod(chances) * gains * np.subtract(actions, (p, q)[: len(actions)])
                )
        return total

    plain = gradient(lambda group: [np.full(len(one.credit), one.advantage) for one in group])
    assert gradient(lambda group: with_outcome_kept([group], 1, scale)) == pytest.approx(plain, abs=1e-12)
    assert gradient(lambda group: with_outcome_kept([group], 0, scale)) != pytest.approx(plain, abs=1e-2)


def test_with_one_prompt_a_model_and_its_opposite_differ(liking, tmp_path):
    right, opposite = (
        advantages(MIXED, tmp_path, credit=model) for model in (liking, model_that_likes("bad"))
    )
    assert right[0][0] == opposite[0][0] == pytest.approx(0.866, abs=1e-3)
    assert (
        abs(right[0][1]) < 0.866 < opposite[0][1]
    )  # the first turn had decided, so less is left for the second


def test_the_level_of_the_rewards_changes_nothing_and_their_unit_follows_scale_rewards(liking, tmp_path):
    def gains(times, plus, scale):
        plays = [(times * outcome + plus, *turns) for outcome, *turns in MIXED]
        return np.array(advantages(plays, tmp_path, credit=liking, settings={"scale_rewards": scale}))

    assert gains(1, 10, "group") == pytest.approx(gains(1, 0, "group"), abs=2e-3)
    assert gains(100, 0, "none") == pytest.approx(100 * gains(1, 0, "none"), abs=0.1)


def test_tied_groups_and_unscored_completions_get_nothing(liking, tmp_path):
    tied = [(1, *turns) for _, *turns in MIXED]
    assert not np.any(advantages(tied, tmp_path, credit=liking, lam=0.5))
    for credit in (liking, likes_good):
        gains = advantages([*MIXED, MIXED[1], (None, "good", "done </s>")], tmp_path, credit=credit)
        assert (any(gains[0]), any(gains[3])) == (True, False)
        assert not np.any(advantages([(None, *turns) for _, *turns in MIXED], tmp_path, credit=credit))


@pytest.mark.parametrize("name", ["d1", None])
def test_groups_stay_apart_whatever_their_dialogue_id(name, tmp_path):
    tasks = []

    def rule(batch, grpo):
        tasks.append(len(batch))
        return [[gain] for gain in grpo]

    plays = [(1, "good </s>")] * 4 + [(0, "bad </s>")] * 4
    given = {
        "data": {"prompt": ["ask", "ask"], "dialogue_id": [name] * 2},
        "settings": {"per_device_train_batch_size": 8},
    }
    assert not np.any(advantages(plays, tmp_path, credit=likes_good, **given))
    advantages(plays, tmp_path, advantages=rule, **given)
    assert tasks == [2]


def test_a_data_sets_messages_are_not_taken_for_the_policys(tmp_path):
    written = [{"role": "user", "content": "ask"}, {"role": "assistant", "content": "good"}]
    data = {"prompt": [written[:1]], "messages": [written]}
    gains = advantages([(0, "good </s>"), (0, "bad </s>")], tmp_path, data=data, credit=likes_good)
    assert gains == [[1], [-1]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"advantages": lambda batch, grpo: np.full((4, 3), np.nan)}, "would ruin"),
        ({"credit": lambda one: np.nan}, "finite"),
        ({"credit": likes_good, "lam": 0.5}, "lam has an effect only"),
        ({"credit": likes_good, "keep_outcome": True, "settings": {"num_generations": 2}}, "3 or more"),
    ],
)
def test_what_cannot_work_is_refused(options, message, tmp_path):
    with pytest.raises(rl.InputError, match=message):
        trainer(MIXED, tmp_path, **options).train()


def test_evaluation_with_one_generation(liking, tmp_path):
    settings = {"num_generations_eval": 1, "per_device_eval_batch_size": 4}
    held_out = Dataset.from_dict({"prompt": ["ask"] * 5})
    assert (
        trainer(MIXED, tmp_path, credit=liking, eval_dataset=held_out, settings=settings).evaluate()[
            "eval_loss"
        ]
        == 0
    )


SHARED_BATCH = """
import json, os, sys
from pathlib import Path
from tests.export.scripted import UNEVEN, advantages, likes_good

rank, scored = int(os.environ["RANK"]), []
credit = lambda one: scored.append(1) or likes_good(one)
settings = {"per_device_train_batch_size": 2}
gains = advantages(UNEVEN[2 * rank :], sys.argv[1], credit=credit, settings=settings)
Path(sys.argv[1], f"{rank}.json").write_text(json.dumps([gains, len(scored)]))
"""


@pytest.mark.slow
def test_two_processes_share_a_group_and_score_each_completion_once(tmp_path):
    (tmp_path / "script.py").write_text(SHARED_BATCH)
    start = (
        "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0".split()
    )
    names = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, *start, "--local-addr", "127.0.0.1", tmp_path / "script.py", tmp_path]
    subprocess.run(command, env=os.environ | names, check=True)
    gains, scored = zip(
        *(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)), strict=True
    )
    assert (gains[0] + gains[1], scored) == (advantages(UNEVEN, tmp_path, credit=likes_good), (2, 2))
