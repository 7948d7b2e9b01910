"""Policies on MultiWOZ: python -m benchmarks.policies [SEED ...]

With seeds, it only trains those, so that each can have a core. It resumes.
"""

import sys
import time

from benchmarks.common import FIGURES, MULTIWOZ, WORK, wide
from rewardlab import policy as policies
from rewardlab.plots.figures import save_figures
from rewardlab.plots.markup import by_method
from rewardlab.policy.methods import METHODS

SEEDS = (0, 1)


def run(task, seed):
    """What the notebook does with its defaults."""
    began, out, methods = time.process_time(), WORK / "policies" / str(seed), list(METHODS)
    settings = policies.make_settings(seed=seed)
    rollouts = policies.k_fold_rollouts(task, settings, out=out / "rollouts")
    reward, soft = policies.train_rewards(rollouts, methods, settings, out=out)
    results = policies.train_methods(
        methods, task, settings, reward=reward, soft_reward=soft, out=out / "policies"
    )
    print(f"Seed {seed}: {(time.process_time() - began) / 60:.1f} min", flush=True)
    return results


if __name__ == "__main__":
    task = policies.load_task(MULTIWOZ)
    seeds = [run(task, int(seed)) for seed in sys.argv[1:] or SEEDS]
    if not sys.argv[1:]:
        table = policies.results_table(task, *seeds)
        save_figures(
            {"table-policies": wide(table, "combined"), **policies.curve_figures(*seeds)},
            FIGURES / "policies",
        )
        print(by_method(table).to_string(), by_method(table, "difference").to_string(), sep="\n\n")
