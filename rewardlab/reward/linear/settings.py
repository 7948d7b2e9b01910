"""Everything that decides how a linear model is trained. `docs/reference.md` explains each setting."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from rewardlab.data import Corpus
from rewardlab.errors import InputError
from rewardlab.reward.kinds import CommonSettings
from rewardlab.runs.settings import Count, Positive, Weight, settings_class

Ingredient = Literal["results", "arguments", "request", "order", "words", "signs", "difficulty"]


@settings_class
class Config(CommonSettings):
    kind: ClassVar[str]

    regularization: Positive | None = None
    probe_weight: Weight = 1.0
    min_tasks: Count = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss == "value":
            raise InputError("loss='value' is for the neural kind. Leave out kind, or choose another loss.")

    def least_tasks(self, pool: Corpus) -> int:
        """That must have a feature. In a small corpus a quarter of the tasks will do."""
        return min(self.min_tasks, max(len(set(pool.copies.values())) // 4, 2))


@settings_class
class LedgerConfig(Config):
    kind = "ledger"


@settings_class
class ChatConfig(Config):
    kind = "chat"

    reaction: bool = True
    embeddings: str | None = None


@settings_class
class TraceConfig(Config):
    kind = "trace"

    without: Sequence[Ingredient] = ()
