"""Everything that decides how a trace model is trained."""

from collections.abc import Sequence
from typing import Any, Literal

from rewardlab.reward.kinds import CommonSettings
from rewardlab.runs.settings import Count, Positive, Weight, checked, settings_class

Ingredient = Literal["results", "arguments", "request", "order", "words", "signs", "difficulty"]


@settings_class
class Config(CommonSettings):
    """`docs/reference.md` explains each one."""

    regularization: Positive | None = None
    probe_weight: Weight = 1.0
    min_tasks: Count = 5
    without: Sequence[Ingredient] = ()


def make_config(**options: Any) -> Config:
    return checked(Config, options, "option of the trace kind")
