"""Rewards for whole replies, and the estimators that learn from them. `docs/replies.md` is the manual."""

from rewardlab.replies.chats import load_chats as load_chats
from rewardlab.replies.results import HEADLINE as HEADLINE
from rewardlab.replies.results import curve_figures as curve_figures
from rewardlab.replies.results import on_test as on_test
from rewardlab.replies.results import results_table as results_table
from rewardlab.replies.results import token_credit as token_credit
from rewardlab.replies.rewards import PretrainedSentiment as PretrainedSentiment
from rewardlab.replies.rewards import SequenceReward as SequenceReward
from rewardlab.replies.study import Study as Study
from rewardlab.replies.study import method_name as method_name
from rewardlab.replies.tuning import make_settings as make_settings
