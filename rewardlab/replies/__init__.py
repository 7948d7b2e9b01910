"""Rewards for whole replies, and the estimators that learn from them. `docs/replies.md` is the manual."""

from rewardlab.replies.chats import load_chats
from rewardlab.replies.metrics import HEADLINE
from rewardlab.replies.results import curve_figures, on_test, results_table, token_credit
from rewardlab.replies.rewards import PretrainedSentiment, SequenceReward
from rewardlab.replies.settings import make_settings
from rewardlab.replies.study import Study, method_name

__all__ = [
    "HEADLINE",
    "PretrainedSentiment",
    "SequenceReward",
    "Study",
    "curve_figures",
    "load_chats",
    "make_settings",
    "method_name",
    "on_test",
    "results_table",
    "token_credit",
]
