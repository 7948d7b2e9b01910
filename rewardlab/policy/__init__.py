"""Dialogue policies, and the ways to train them with a reward. `docs/policies.md` is the manual."""

from rewardlab.policy.decoding import Context, Sampling, reply_to
from rewardlab.policy.methods import (
    choose_methods,
    curve_figures,
    old_and_new,
    results_table,
    train_methods,
    train_rewards,
)
from rewardlab.policy.settings import make_settings
from rewardlab.policy.storage import load_policy
from rewardlab.policy.supervised import k_fold_rollouts
from rewardlab.policy.tasks import load_task

__all__ = [
    "Context",
    "Sampling",
    "choose_methods",
    "curve_figures",
    "k_fold_rollouts",
    "load_policy",
    "load_task",
    "make_settings",
    "old_and_new",
    "reply_to",
    "results_table",
    "train_methods",
    "train_rewards",
]
