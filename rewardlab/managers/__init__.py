"""A simulated user, and dialogue managers that learn against it. `docs/simulator.md` is the manual."""

from rewardlab.data.simulator.conversation import exploring as exploring
from rewardlab.data.simulator.conversation import hand_written as hand_written
from rewardlab.data.simulator.conversation import random_agent as random_agent
from rewardlab.managers.environment import DialogueEnv as DialogueEnv
from rewardlab.managers.learned import LearnedReward as LearnedReward
from rewardlab.managers.learned import collect as collect
from rewardlab.managers.learned import true_credit as true_credit
from rewardlab.managers.learning import evaluate as evaluate
from rewardlab.managers.learning import train_manager as train_manager
from rewardlab.managers.network import load_manager as load_manager
from rewardlab.managers.study import Study as Study
from rewardlab.managers.venues import load_domain as load_domain
