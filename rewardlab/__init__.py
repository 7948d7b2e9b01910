"""Learn what each turn of a dialogue or agent rollout was worth, from outcomes alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewardlab import losses, multiwoz
    from rewardlab.analysis import plots
    from rewardlab.analysis.comparison import compare, shortcuts, systems
    from rewardlab.analysis.explorer import explore
    from rewardlab.analysis.turn_credit import agreement, credit, doubt
    from rewardlab.analysis.verdicts import verdict
    from rewardlab.corpus import Corpus, Rollout, Turn
    from rewardlab.errors import InputError
    from rewardlab.formats.export import advantages, export_returns
    from rewardlab.formats.load import load_corpus
    from rewardlab.formats.native import save_corpus
    from rewardlab.pivotal import mark_pivotal
    from rewardlab.probing import probe
    from rewardlab.reward.classifier import ClassifierScorer
    from rewardlab.reward.model import RewardModel
    from rewardlab.reward.trainers import best_of, reward_function, token_advantages
    from rewardlab.reward.training import train
    from rewardlab.scorers import score
    from rewardlab.scores import Scores
    from rewardlab.simulator.restaurants import demo_corpus

__version__ = "0.1.0"

__all__ = [
    "ClassifierScorer",
    "Corpus",
    "InputError",
    "RewardModel",
    "Rollout",
    "Scores",
    "Turn",
    "advantages",
    "agreement",
    "best_of",
    "compare",
    "credit",
    "demo_corpus",
    "doubt",
    "explore",
    "export_returns",
    "load_corpus",
    "losses",
    "mark_pivotal",
    "multiwoz",
    "plots",
    "probe",
    "reward_function",
    "save_corpus",
    "score",
    "shortcuts",
    "systems",
    "token_advantages",
    "train",
    "verdict",
]

# Each name is imported at its first use, so that torch loads only when something needs it.
_MODULES = {"losses": "losses", "multiwoz": "multiwoz", "plots": "analysis.plots"}
_HOMES = {
    "analysis.comparison": ("compare", "shortcuts", "systems"),
    "analysis.explorer": ("explore",),
    "analysis.turn_credit": ("agreement", "credit", "doubt"),
    "analysis.verdicts": ("verdict",),
    "corpus": ("Corpus", "Rollout", "Turn"),
    "errors": ("InputError",),
    "formats.export": ("advantages", "export_returns"),
    "formats.load": ("load_corpus",),
    "formats.native": ("save_corpus",),
    "pivotal": ("mark_pivotal",),
    "probing": ("probe",),
    "reward.classifier": ("ClassifierScorer",),
    "reward.model": ("RewardModel",),
    "reward.trainers": ("best_of", "reward_function", "token_advantages"),
    "reward.training": ("train",),
    "scorers": ("score",),
    "scores": ("Scores",),
    "simulator.restaurants": ("demo_corpus",),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"rewardlab.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"rewardlab.{home}"), name)
    raise AttributeError(f"module 'rewardlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
