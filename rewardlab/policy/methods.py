"""The methods by name: training each from its supervised start, and comparing what came of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.data import Corpus, Rollout
from rewardlab.data.scorers import ScorerLike, as_scorer, name_of
from rewardlab.errors import InputError, unknown
from rewardlab.evaluation.bootstrap import task_resamples
from rewardlab.evaluation.methods import curves_table, methods_table
from rewardlab.files.reading import PathLike, read_json
from rewardlab.files.writing import write_json
from rewardlab.policy import tuning
from rewardlab.policy.decoding import Policy
from rewardlab.policy.settings import Settings
from rewardlab.policy.storage import LATENT, POLICIES, copy_of
from rewardlab.policy.supervised import responses, supervised_plan, supervised_request
from rewardlab.policy.tasks import Task, answered, estimates
from rewardlab.policy.tuning import episodes_plan
from rewardlab.reward.model import RewardModel
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.train import train as train_reward
from rewardlab.runs.loop import Plan, train
from rewardlab.runs.settings import names_of

SUPERVISED = "supervised"
LATENT_SUPERVISED = "latent-supervised"
# Each method, with the one that it is compared against.
METHODS = {
    "likelihood": SUPERVISED,
    "uniform": "likelihood",
    "weighted": "likelihood",
    "gumbel": "likelihood",
    "leave-one-out": "likelihood",
    "words-success": SUPERVISED,
    "words-reward": SUPERVISED,
    "latent-success": LATENT_SUPERVISED,
    "latent-reward": LATENT_SUPERVISED,
}
_UNLEARNED = ("likelihood", "uniform", "words-success", "latent-success")
_REWARD_EPOCHS = 2


@dataclass(frozen=True, repr=False)
class Result:
    """A method's best policy, its validation curve, and its answers to the test dialogues."""

    policy: Policy
    history: pd.DataFrame
    rollouts: Sequence[Rollout]


def choose_methods(methods: Sequence[str], task: Task) -> list[str]:
    """These methods, checked; or with none named, all that the task allows."""
    is_judged = "success" in task.judge(task.train[0])
    for method in methods:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if method.endswith("-success") and not is_judged:
            raise InputError(
                f"{method} needs to know when a new rollout succeeds. "
                "Give an outcome function, or leave this method out."
            )
    return list(methods) or [method for method in METHODS if is_judged or not method.endswith("-success")]


def train_rewards(
    rollouts: Corpus, methods: Sequence[str], settings: Settings, *, out: PathLike, **options: Any
) -> tuple[RewardModel, RewardModel | None]:
    """The reward, with `options` as keywords of `rl.train`, and for "gumbel" one that takes soft tokens.

    That one is a network. It reads the reply itself, not a ledger of it, and in the policy's own tokens.
    """
    if_neural = {"max_epochs": _REWARD_EPOCHS} | options.pop("if_neural", {})
    options = {"seed": settings.seed, "if_neural": if_neural} | options
    reward = train_reward(rollouts, out=Path(out, "reward"), **options)
    if "gumbel" not in methods:
        return reward, None
    options = {name: options[name] for name in ("if_neural", *names_of(Config)) if name in options}
    options |= {"encoder": settings.policy, "input": "memory", "head": "signed"}
    return reward, train_reward(rollouts, out=Path(out, "soft-reward"), **options)


def train_methods(
    methods: Sequence[str],
    task: Task,
    settings: Settings,
    *,
    reward: ScorerLike | None = None,
    soft_reward: RewardModel | None = None,
    out: PathLike,
) -> dict[str, Result]:
    """Train each method and its supervised start, each in a folder of its name in `out`.

    `reward` is a model, or a function of a rollout. `soft_reward` is the model that "gumbel" trains
    through, if `reward` cannot take soft tokens.
    """
    methods = choose_methods(methods, task)
    through = soft_reward or reward
    if reward is None and (needing := [method for method in methods if method not in _UNLEARNED]):
        raise InputError(f"{needing[0]} needs a learned reward. Pass reward=.")
    if "gumbel" in methods:
        if not isinstance(through, RewardModel):
            raise InputError(
                "gumbel needs a reward that takes soft tokens, which a function cannot. "
                "Pass soft_reward=, a model trained with input='memory'."
            )
        tuning.token_map(supervised_plan(task, settings).policy.vocabulary, through, task)
    results: dict[str, Result] = {}

    def run(name: str, request: Mapping[str, Any], plan_of: Callable[[], Plan[Policy]]) -> None:
        folder = Path(out, name)
        file = folder / "predictions.json"

        def predict(policy: Policy) -> None:
            said = iter(responses(policy, task, task.test, settings))
            write_json(file, {r.dialogue_id: [{"response": next(said)} for _ in r.turns] for r in task.test})

        trained = train(plan_of, title=name, settings=request, out=folder, store=POLICIES, on_end=predict)
        said = [turn["response"] for turns in read_json(file).values() for turn in turns]
        results[name] = Result(trained.policy, trained.history, answered(task.test, said, name))

    for method in methods:
        is_latent = method.startswith(LATENT)
        start = LATENT_SUPERVISED if is_latent else SUPERVISED
        of_method = settings
        if is_latent:  # a rate chosen for a pretrained policy does not suit one from scratch
            rate = settings.learning_rate if settings.policy == Settings.policy else None
            of_method = replace(settings, policy=LATENT, learning_rate=rate)
        if start not in results:
            run(start, supervised_request(task, of_method), partial(supervised_plan, task, of_method))
        used: list[Any] = [] if method in _UNLEARNED else [reward]
        if method == "gumbel":
            used.append(through)
        request = asdict(of_method) | {"task": task.fingerprint, "rewards": list(map(name_of, used))}
        rewards = map(as_scorer, used)
        run(method, request, partial(_plan, method, results[start].policy, task, of_method, *rewards))
    return results


def _plan(method: str, start: Policy, task: Task, settings: Settings, *rewards: Any) -> Plan[Policy]:
    policy = copy_of(start)
    if method.startswith(("words", LATENT)):
        return episodes_plan(policy, task, settings, rewards[0] if rewards else None)
    returns = None
    term = None
    if method == "uniform":
        returns = tuning.uniform_returns(task, settings.gamma)
    if method in ("weighted", "gumbel"):
        returns = tuning.learned_returns(rewards[0], task, settings.gamma)
    if method == "gumbel":
        term = tuning.gumbel_term(policy, task, settings, rewards[1])
    if method == "leave-one-out":
        term = tuning.leave_one_out_term(policy, task, settings, rewards[0])
    return tuning.tuning_plan(policy, task, settings, returns, term)


def results_table(task: Task, *seeds: Mapping[str, Result]) -> pd.DataFrame:
    """The test figures, as means over the seeds given, each with its paired difference from its control."""
    resamples = task_resamples(Corpus.from_rollouts(task.test))
    by_method = {
        name: [estimates(seed[name].rollouts, task.test, task.judge, resamples) for seed in seeds]
        for name in seeds[0]
    }
    tuned = (name for name in by_method if name in METHODS)
    controls = {name: METHODS[name] if METHODS[name] in by_method else SUPERVISED for name in tuned}
    return methods_table(by_method, controls)


def curve_figures(*seeds: Mapping[str, Result]) -> dict[str, pd.DataFrame]:
    """Each method's validations, as means over these seeds, under the name of a plot that suits them."""
    histories = {name: [seed[name].history for seed in seeds] for name in seeds[0] if name in METHODS}
    if "success" not in next(iter(histories.values()))[0]:
        return {"progress": curves_table(histories, "step", "bleu")}
    return {"success_vs_bleu": curves_table(histories, "step", "bleu", "success")}


def old_and_new(task: Task, results: Mapping[str, Result], *names: str) -> Corpus:
    """Some methods' judged answers to the test dialogues: by default, the old and the new.

    The new one is the method with the best combined score on the validation dialogues.
    """
    if not names:
        histories = {name: results[name].history for name in results if name in METHODS}
        best = max(histories, key=lambda name: histories[name].query("best")["combined"].iloc[-1])
        names = (LATENT_SUPERVISED if best.startswith(LATENT) else SUPERVISED, best)
    for name in names:
        if name not in results:
            raise unknown("method", name, results)
    judged = (map(task.judged, results[name].rollouts, task.test) for name in names)
    return Corpus.from_rollouts(rollout for of_method in judged for rollout in of_method)
