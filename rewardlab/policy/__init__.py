"""Dialogue policies, and the ways to train them with a reward. `docs/policies.md` is the manual."""

from rewardlab.policy.decoding import Context as Context
from rewardlab.policy.decoding import Sampling as Sampling
from rewardlab.policy.decoding import reply_to as reply_to
from rewardlab.policy.methods import choose_methods as choose_methods
from rewardlab.policy.methods import curve_figures as curve_figures
from rewardlab.policy.methods import old_and_new as old_and_new
from rewardlab.policy.methods import results_table as results_table
from rewardlab.policy.methods import train_methods as train_methods
from rewardlab.policy.methods import train_rewards as train_rewards
from rewardlab.policy.settings import make_settings as make_settings
from rewardlab.policy.storage import load_policy as load_policy
from rewardlab.policy.supervised import k_fold_rollouts as k_fold_rollouts
from rewardlab.policy.tasks import load_task as load_task
