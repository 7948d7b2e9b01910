"""A simulated user, and dialogue managers that learn against it. `docs/simulator.md` is the manual."""

from rewardlab.data.simulator.agents import exploring, hand_written, random_agent
from rewardlab.managers.credit import true_credit
from rewardlab.managers.environment import DialogueEnv
from rewardlab.managers.learned import LearnedReward, collect
from rewardlab.managers.learning import evaluate, train_manager
from rewardlab.managers.network import load_manager
from rewardlab.managers.study import Study
from rewardlab.managers.venues import load_domain

__all__ = [
    "DialogueEnv",
    "LearnedReward",
    "Study",
    "collect",
    "evaluate",
    "exploring",
    "hand_written",
    "load_domain",
    "load_manager",
    "random_agent",
    "train_manager",
    "true_credit",
]
