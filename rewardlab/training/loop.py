"""The one training loop of all policies. A method is a `Plan`: what to minimize, and what to keep."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Generic, TypeVar

import pandas as pd
import torch
from torch import Tensor, nn
from tqdm import tqdm

from rewardlab.storage.writing import write_json_lines
from rewardlab.training import runs
from rewardlab.training.checkpoints import load_checkpoint, save_checkpoint
from rewardlab.training.steps import descend, diverged, seeded
from rewardlab.training.weights import snapshot

Measures = dict[str, float]
Learner = TypeVar("Learner", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Learner]):
    """`loss` gets the step and its random generator, and may return None to change nothing."""

    policy: Learner
    optimizer: torch.optim.Optimizer
    steps: int
    loss: Callable[[int, Random], Tensor | None]
    every: int  # steps between validations
    measure: Callable[[int], Measures]
    merit: Callable[[Measures], float]  # the weights with the highest are kept; the start competes too
    clip: float = 5.0
    anneal: bool = False  # whether the rate falls to 0 over the steps
    helpers: nn.Module | None = None  # whatever else changes, so that the checkpoint holds it
    patience: int | None = None  # validations without a gain; until then each halves the rate


@dataclass(frozen=True)
class Store(Generic[Learner]):
    """How a kind of learner is kept: in a folder of this name, whose manifest has that name too."""

    name: str
    save: Callable[[Learner, Path], None]
    load: Callable[[Path], Learner]


@dataclass(frozen=True)
class Trained(Generic[Learner]):
    policy: Learner
    history: pd.DataFrame  # a row for each validation


def train(
    plan_of: Callable[[], Plan[Learner]],
    *,
    title: str,
    settings: Mapping[str, Any],
    out: Path,
    store: Store[Learner],
    on_end: Callable[[Learner], None] = lambda policy: None,
) -> Trained[Learner]:
    """Follow a plan, or reuse or resume the run in `out` if it has these settings.

    `on_end` gets the best policy, after an interrupt too.
    """
    request = runs.Request(json.loads(json.dumps(settings)), {}, f"{store.name}/{store.name}.json")
    if not runs.is_finished(out, request):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings["seed"])
            plan = plan_of()
            with runs.started(out, request):
                try:
                    _follow(plan, title, settings["seed"], out)
                except KeyboardInterrupt:
                    on_end(plan.policy)
                    raise
                on_end(plan.policy)
                store.save(plan.policy, out / store.name)
    history = pd.read_json(out / "history.jsonl", lines=True, precise_float=True)
    return Trained(store.load(out / store.name), history)


def adam(parameters: Iterable[Any], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, rate, fused=True)


def _follow(plan: Plan[Any], title: str, seed: int, out: Path) -> None:
    module = nn.ModuleList([plan.policy, plan.helpers or nn.Module()])
    checkpoint = out / "checkpoint" / "policy.safetensors"
    best, progress = load_checkpoint(checkpoint, module, plan.optimizer)
    rates = [group["lr"] for group in plan.optimizer.param_groups]

    def validate() -> None:
        nonlocal best
        torch.manual_seed(seed)
        with torch.no_grad():
            module.eval()
            measured = plan.measure(progress.step)
        if gain := progress.is_gain(-plan.merit(measured), 0):
            best = snapshot(module)
        elif plan.patience:
            progress.rate_factor /= 2
        progress.finished = progress.step == plan.steps or progress.stale == plan.patience
        progress.history.append({"step": progress.step, **measured, "best": gain})
        write_json_lines(out / "history.jsonl", progress.history)
        save_checkpoint(checkpoint, module, plan.optimizer, best, progress)

    try:
        if not progress.history:
            validate()
        with tqdm(total=plan.steps, initial=progress.step, desc=title, unit="step", mininterval=1) as bar:
            while not progress.finished:
                module.train()
                if (loss := plan.loss(progress.step, seeded(f"{seed}:{progress.step}"))) is not None:
                    plan.optimizer.zero_grad()
                    loss.backward()
                    pace = progress.rate_factor * (1 - plan.anneal * progress.step / plan.steps)
                    if not descend(plan.optimizer, [rate * pace for rate in rates], plan.clip):
                        where = f"{title}: the gradient was not finite at step {progress.step + 1}."
                        diverged(f"{where} Lower the learning rate.", has_best=bool(best))
                        break
                progress.step += 1
                bar.update()
                if progress.step % plan.every == 0 or progress.step == plan.steps:
                    validate()
    finally:
        if best:
            module.load_state_dict(best)
