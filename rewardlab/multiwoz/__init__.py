"""MultiWOZ 2.1: the corpus, systems' predictions, and inform, success and BLEU."""

from rewardlab.multiwoz.rollouts import evaluate, load

__all__ = ["evaluate", "load"]
