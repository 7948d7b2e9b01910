"""The simulator on CamRest676's venues: python -m benchmarks.simulator [PART ...]

The parts are settings, with_a_learned_reward, credit and reinforce. It resumes.
"""

import json
import sys
import time

import gymnasium as gym
import pandas as pd
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

import rewardlab as rl
from benchmarks.common import FIGURES, WORK, wide
from rewardlab import managers
from rewardlab.data.simulator.conversation import SETTINGS, SUCCESS_REWARD
from rewardlab.evaluation.methods import curves_table, methods_table, within_percent
from rewardlab.files.reading import digest
from rewardlab.managers.learned import BEHAVIOUR_POLICIES
from rewardlab.plots.figures import save_figures
from tests.helpers import SHARED

SEEDS = range(5)
DOMAIN = managers.load_domain(SHARED / "camrest")
PPO = {"n_steps": 256, "policy_kwargs": {"net_arch": [130, 50]}}
REWARD_USERS = 200
VALUE_USERS = 20


def study_of(setting):
    return managers.Study(DOMAIN, setting, WORK / "simulator" / str(setting), SEEDS)


def peer(setting, seed, **options):
    """It has eNAC's network, scale of rewards, number of dialogues and test users."""
    env = gym.wrappers.TransformReward(
        managers.DialogueEnv(DOMAIN, setting), lambda paid: paid / SUCCESS_REWARD
    )
    model = MaskablePPO("MlpPolicy", env, seed=seed, device="cpu", **PPO | options)
    model.learn(10**9, callback=StopTrainingOnMaxEpisodes(4000))

    def agent(belief, mask, rng):
        return int(model.predict(belief.vector(), action_masks=mask, deterministic=True)[0])

    return managers.evaluate(agent, DOMAIN, setting, seed=seed)


def in_setting(setting):
    study, began = study_of(setting), time.monotonic()
    table = study.results_table({"eNAC": study.train("enac")})
    print(f"Setting {setting}: {(time.monotonic() - began) / len(SEEDS):.0f} s a run of eNAC", flush=True)
    if not (path := study.out / "peer.json").exists():
        path.write_text(json.dumps([peer(setting, seed) for seed in SEEDS]))
    theirs = methods_table({"MaskablePPO": json.loads(path.read_text())})
    table = wide(pd.concat([table, theirs]))
    return table.assign(setting=setting)[["setting", *table]]


def second_round(reward, rollouts):
    """A new reward, from rollouts that include those of a policy which exploits the first."""
    study = managers.Study(DOMAIN, 3, WORK / "simulator" / "exploiter", [100])
    [exploiter] = study.train("enac", reward, rollouts, dialogues=2000)
    agents = {f"exploiter {e}": managers.exploring(exploiter.policy.greedy, e) for e in (0, 0.1, 0.2)}
    more = managers.collect(DOMAIN, 3, 3 * REWARD_USERS, agents=BEHAVIOUR_POLICIES | agents)
    study = managers.Study(DOMAIN, 3, WORK / "simulator" / "second", SEEDS)
    return study.train("enac", study.learn_reward(more), more)


def with_a_learned_reward():
    study, rollouts = study_of(3), managers.collect(DOMAIN, 3, REWARD_USERS)
    reward = study.learn_reward(rollouts)
    enac = {
        "eNAC, true reward": study.train("enac"),
        "eNAC, learned reward": study.train("enac", reward, rollouts),
        "eNAC, relearned reward": second_round(reward, rollouts),
    }
    save_figures({"progress-enac": study.curves(enac, "success")}, FIGURES / "simulator")


def credit():
    """The ceiling is a second estimate of the truth, from as many continuations as the first."""
    study, rollouts = study_of(3), managers.collect(DOMAIN, 3, REWARD_USERS)
    truth, again = study.true_credit(), study.true_credit(seed=1, step=0)
    labels = {one.key: [turn.label for turn in one.turns] for one in again.rollouts}
    table = rl.credit(
        rl.score(lambda one: labels[one.key], truth, name="a second estimate"),
        study.learn_value(rollouts).score(truth).renamed("value loss"),
        study.learn_reward(rollouts).score(truth).renamed("pointwise loss"),
    )
    rows = table.query("metric == 'turn_label'")[["scorer", "value", "low", "high"]]
    save_figures({"table-true_credit": rows}, FIGURES / "simulator")


def reinforce():
    """Each arm gets the best of four settings on other seeds, and is charged for its model's dialogues."""
    rollouts = managers.collect(DOMAIN, 3, VALUE_USERS)
    value = managers.Study(DOMAIN, 3, WORK / "simulator" / "reinforce").learn_value(rollouts)
    arms = {
        "outcome alone": (None, 0, [{"gamma": 0.9}, {"gamma": 0.7}]),
        "redistributed": (
            value,
            len(rollouts.rollouts),
            [{"keep_outcome": True, "lam": x} for x in (1, 0.7)],
        ),
    }

    def histories(name, options, seeds):
        model, charged, _ = arms[name]
        study = managers.Study(DOMAIN, 3, WORK / "simulator" / "reinforce" / digest(options)[:8], seeds)
        runs = study.train(
            "reinforce", model, dialogues=1200 - charged, test_every=120, test_dialogues=100, **options
        )
        return [one.history.assign(dialogues=one.history["dialogues"] + charged) for one in runs]

    curves = {}
    for name, (*_, settings) in arms.items():
        grid = [own | {"learning_rate": rate} for own in settings for rate in (3e-3, 6e-3)]
        best = max(grid, key=lambda own: pd.concat(histories(name, own, [100, 101]))["success"].mean())
        curves[name] = histories(name, best, SEEDS)
        print(name, best, flush=True)
    at = {
        name: [
            {f"success at {n:,}": one.set_index("dialogues")["success"][n] for n in (600, 1200)}
            for one in seeds
        ]
        for name, seeds in curves.items()
    }
    table, lines = map(within_percent, (methods_table(at), curves_table(curves, "dialogues", "success")))
    save_figures({"progress-reinforce": lines, "table-reinforce": wide(table)}, FIGURES / "simulator")


def settings():
    save_figures({"table-simulator": pd.concat(map(in_setting, SETTINGS))}, FIGURES / "simulator")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (settings, with_a_learned_reward, credit, reinforce)}
    for name in sys.argv[1:] or parts:
        parts[name]()
