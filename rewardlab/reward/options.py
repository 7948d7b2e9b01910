"""From the keywords of `rl.train` to a kind and its checked settings."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, cast

from rewardlab.data.corpus import Corpus
from rewardlab.data.multiwoz.slots import goal_domains
from rewardlab.errors import InputError, unknown
from rewardlab.parts import part
from rewardlab.reward.kinds import KINDS, CommonSettings, Kind
from rewardlab.reward.neural import settings as neural_settings
from rewardlab.runs.functions import function, function_name, is_function_name
from rewardlab.runs.settings import names_of

Functions = dict[str, Callable[..., Any]]


def settings_of(kind: str) -> Any:
    """The module with the kind's `Config` and `make_config`."""
    return part("trace settings") if kind == "trace" else neural_settings


def kind_named(name: str) -> Kind:
    """Imported only now, since the neural kind needs torch."""
    if name == "trace":
        return cast(Kind, part("trace kind"))
    if not find_spec("torch"):
        raise InputError(
            "The neural kind needs torch, which is not installed, and has no build for Intel Macs. "
            'For logs of tool calls, pass kind="trace".'
        )
    from rewardlab.reward.neural import kind as neural

    return neural


def choose_kind(
    corpus: Corpus, options: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> tuple[str, str]:
    """The kind that suits a corpus, and why. `stored` are the settings of a run that is already there."""
    if chosen := kind_by_keywords(options):
        return chosen
    if stored and stored["kind"] in KINDS:
        return stored["kind"], "the folder already holds a run of that kind"
    rollouts = corpus.rollouts
    if any(goal_domains(rollout.goal) for rollout in rollouts):
        return "neural", "the goals are structured, which its ledger can use"
    if 10 * sum(any(turn.calls for turn in rollout.turns) for rollout in rollouts) >= len(rollouts):
        return "trace", "the rollouts call tools"
    return "neural", "few rollouts or none call tools, so only their words can be read"


def kind_by_keywords(options: Mapping[str, Any]) -> tuple[str, str] | None:
    if options.get("kind", "auto") != "auto":
        return options["kind"], "as asked"
    common = names_of(CommonSettings)
    for kind in KINDS:
        keywords = ["preset", *names_of(settings_of(kind).Config)]
        if given := [
            name for name in options if name in keywords and name not in common and options[name] is not None
        ]:
            return kind, f"{given[0]} is a keyword of that kind"
    return None


def configure(kind: str, options: Mapping[str, Any]) -> tuple[Any, Functions]:
    """The settings, in which a user's function stands as its id, and those functions by keyword."""
    options = {name: value for name, value in options.items() if name not in ("kind", "device")}
    functions: Functions = {}
    for name in ("loss", "features", "label"):
        given = options.get(name)
        if isinstance(given, str) and (name == "features" or is_function_name(given)):
            given = function(given)
        if callable(given):
            from rewardlab.runs.function_ids import function_id

            functions[name] = given
            options[name] = function_name(given).strip("<>") if name == "label" else function_id(given)
    if kind not in KINDS:
        raise unknown("kind", kind, ["auto", *KINDS])
    return settings_of(kind).make_config(**options), functions
