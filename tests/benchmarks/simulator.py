"""The simulator on CamRest676's venues: python -m tests.benchmarks.simulator [PART ...]

A part is a setting's number, or "learned". With parts, it only trains those. It resumes.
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
from rewardlab import managers
from rewardlab.managers.learned import BEHAVIOUR_POLICIES
from rewardlab.managers.study import over_runs
from rewardlab.plots.figures import save_figures
from rewardlab.plots.markup import by_method
from rewardlab.simulator.conversation import SETTINGS, SUCCESS_REWARD
from tests.benchmarks.common import FIGURES, WORK
from tests.helpers import SHARED

SEEDS = range(5)
DOMAIN = managers.load_domain(SHARED / "camrest")
PPO = {"n_steps": 256, "policy_kwargs": {"net_arch": [130, 50]}}
REWARD_USERS = 200
# The best of the same grid from which REINFORCE has its defaults, on seeds 100 to 102.
WITH_TURN_REWARDS = {"learning_rate": 6e-3, "gamma": 0.7}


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
    tests = pd.read_json(path).assign(method="MaskablePPO")
    theirs = (
        over_runs(tests, ["method"], metric).assign(metric=metric)
        for metric in ("success", "turns", "return")
    )
    table = pd.concat([table, *theirs]).assign(setting=setting)
    return table[["setting", "method", "metric", "value", "low", "high"]]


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
    print(rl.credit(reward.score(study.true_credit())).to_string())
    enac = {
        "eNAC, true reward": study.train("enac"),
        "eNAC, learned reward": study.train("enac", reward, rollouts),
        "eNAC, relearned reward": second_round(reward, rollouts),
    }
    print(by_method(study.results_table(enac)).to_string())
    short = {"dialogues": 1200, "test_every": 50, "test_dialogues": 200}
    plain = {
        "outcome alone": study.train("reinforce", **short),
        "learned turn rewards": study.train("reinforce", reward, rollouts, **short, **WITH_TURN_REWARDS),
    }
    for name, seeds in plain.items():
        print(name, [one.history.query("success >= 85")["dialogues"].min() for one in seeds])
    return {
        "progress-enac": study.curves(enac, "success"),
        "progress-reinforce": study.curves(plain, "success"),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = sys.argv[1:] or [*map(str, SETTINGS), "learned"]
    tables = [in_setting(int(part)) for part in parts if part != "learned"]
    curves = with_a_learned_reward() if "learned" in parts else {}
    for table in tables:
        print(by_method(table).to_string())
    if not sys.argv[1:]:
        save_figures({"table-simulator": pd.concat(tables), **curves}, FIGURES)
