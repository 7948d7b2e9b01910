"""The keywords of `rl.train`, and how they become a kind and its checked settings."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Literal, TypedDict

from rewardlab.data import Corpus, Rollout
from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import PathLike
from rewardlab.reward.kinds import KINDS, Family, Features, Functions
from rewardlab.reward.linear import settings as linear
from rewardlab.runs.functions import function, function_id, function_name, is_function_name
from rewardlab.runs.settings import checked, names_of


class Options(TypedDict, total=False):
    # Of every kind. A function may also be named, as "module:function".
    label: str | Mapping[str, float] | Callable[[Rollout], Any] | None
    loss: str | Callable[..., Any]
    features: str | Features | None
    folds: int | None
    seed: int
    turn_labels: bool

    # Of the linear kinds.
    regularization: float | None
    probe_weight: float
    min_tasks: int
    reaction: bool
    embeddings: PathLike | None
    without: Sequence[linear.Ingredient]

    # Of the network.
    encoder: PathLike
    input: Literal["ledger", "memory", "published"]
    action: Literal["response", "act"]
    head: Literal["causal", "signed", "sigmoid"]
    zero_point: Literal["silence", "learned"]
    max_tokens: int
    dropout: float | None
    transform: Literal["exp", "power"]
    power: float
    temperature: float
    list_size: int | None
    damage: float
    idle_penalty: float
    learning_rate: float | None
    lists_per_step: int
    accumulate: int
    clip: float
    max_epochs: int | None
    validations_per_epoch: int
    min_gain: float
    schedule: Literal["linear", "plateau"]
    decay: float
    decay_after: int
    min_learning_rate: float
    patience: int
    token_budget: int
    checkpointing: bool | None
    precision: Literal["auto", "fp32", "bf16"]


def config_class(kind: str) -> Any:
    if kind != "neural":
        return {"ledger": linear.LedgerConfig, "chat": linear.ChatConfig, "trace": linear.TraceConfig}[kind]
    from rewardlab.reward.neural.settings import Config

    return Config


def family_of(kind: str) -> Family:
    """Imported only now, since the network needs torch."""
    if kind == "neural":
        require_torch("The neural kind")
        from rewardlab.reward.neural import kind as networks

        return networks
    from rewardlab.reward.linear import kind as regressions

    return regressions


def require_torch(what: str) -> None:
    if not find_spec("torch"):
        raise InputError(
            f"{what} needs torch, which is not installed, and has no build for Intel Macs. "
            "The default model and loss need none."
        )


def choose_kind(corpus: Corpus, options: Mapping[str, Any], stored: dict[str, Any] | None) -> tuple[str, str]:
    """The kind that suits a corpus, and why. `stored` are the settings of a run that is already there."""
    if chosen := kind_by_keywords(options):
        return chosen
    if stored and stored["kind"] in KINDS:
        return stored["kind"], "the folder already holds a run of that kind"
    if corpus.is_chats:
        return "chat", "there are no structured goals, and few calls or none"
    if corpus.has_goals:
        return "ledger", "the goals are structured"
    return "trace", "the rollouts call tools"


def kind_by_keywords(options: Mapping[str, Any]) -> tuple[str, str] | None:
    """A keyword that only one kind has chooses that kind."""
    if options.get("kind", "auto") != "auto":
        return options["kind"], "as asked"
    if options.get("preset") or options.get("loss") == "value":
        return "neural", f"{'a preset' if options.get('preset') else 'that loss'} is for a network"
    for name in (name for name in options if options[name] is not None and name != "kind"):
        kinds = [kind for kind in KINDS if name in names_of(config_class(kind))]
        if len(kinds) == 1:
            return kinds[0], f"{name} is a keyword of that kind"
    return None


def configure(kind: str, options: Mapping[str, Any]) -> tuple[Any, Functions]:
    """The settings, in which a user's function stands as its id, and those functions by keyword."""
    if kind not in KINDS:
        raise unknown("kind", kind, ["auto", *KINDS])
    options = {name: value for name, value in options.items() if name not in ("kind", "device")}
    functions: Functions = {}
    for name in ("loss", "features", "label"):
        given = options.get(name)
        if isinstance(given, str) and (name == "features" or is_function_name(given)):
            given = function(given)
        if callable(given):
            functions[name] = given
            options[name] = function_name(given).strip("<>") if name == "label" else function_id(given)
    if kind == "neural":
        from rewardlab.reward.neural.settings import make_config

        return make_config(**options), functions
    if hasattr(options.get("embeddings"), "__fspath__"):
        options["embeddings"] = str(options["embeddings"])
    given = {name: value for name, value in options.items() if value is not None}
    config = checked(config_class(kind), given, f"option of the {kind} kind")
    if config.loss not in ("auto", "pairwise", "pointwise"):
        require_torch("That loss")
    if given.get("embeddings"):
        require_torch("An encoder")
    return config, functions
