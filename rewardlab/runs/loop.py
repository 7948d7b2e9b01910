"""The one training loop, of reward networks and of policies. A `Plan` says what to minimize and keep."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path
from random import Random
from typing import Any, Generic, TypeVar

import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from rewardlab.errors import InputError
from rewardlab.files.writing import write
from rewardlab.progress import progress_bar
from rewardlab.runs import processes
from rewardlab.runs.devices import average_gradients, own_random_state
from rewardlab.runs.folder import Run
from rewardlab.runs.weights import Store, Tensors, prefixed, snapshot, under

Measures = dict[str, float]
Report = Callable[[list[Measures]], object]  # gets the history after each validation
Learner = TypeVar("Learner", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Learner]):
    """`loss` gets the step and its random generator. It gives a loss, several to accumulate, or None."""

    policy: Learner  # what is trained
    optimizer: torch.optim.Optimizer
    steps: int
    loss: Callable[[int, Random], Tensor | Iterator[Tensor] | None]
    every: int | Fraction  # steps between validations
    measure: Callable[[int], Measures]
    merit: Callable[[Measures], float]  # the weights with the highest are kept
    start_competes: bool = True
    min_gain: float = 0.0  # the relative rise in merit that counts as a gain
    patience: int | None = None  # validations without a gain before training stops
    decay: float = 1.0  # multiplies the rate after every `decay_after` of those
    decay_after: int = 1
    schedule: Callable[[int], float] = lambda step: 1.0  # multiplies the rate at each step
    min_rate: float = 0.0
    clip: float = 5.0
    helpers: nn.Module | None = None  # whatever else changes, so that the checkpoint holds it
    is_shared: bool = False  # among the processes of torchrun, each of which has a gradient for every weight
    advice: Callable[[int], str] = lambda step: "Lower the learning rate."  # for a step that diverges


@dataclass
class Progress:
    """Where a loop stands. With the weights and the optimizer, it is all that a resume needs."""

    step: int = 0
    best_loss: float = math.inf
    stale: int = 0  # validations since the last gain
    rate_factor: float = 1.0
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def is_gain(self, loss: float, min_gain: float) -> bool:
        """Record a validation loss, and say whether it fell by the relative `min_gain`."""
        gain = loss < self.best_loss * (1 - math.copysign(min_gain, self.best_loss))
        self.best_loss, self.stale = (loss, 0) if gain else (self.best_loss, self.stale + 1)
        return gain


@dataclass(frozen=True)
class TrainedPolicy(Generic[Learner]):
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
) -> TrainedPolicy[Learner]:
    """Follow a plan, or reuse or resume the run in `out` if it has these settings.

    `on_end` gets the best policy, after an interrupt too.
    """
    run = Run(out, json.loads(json.dumps(settings)), {}, f"{store.name}/{store.name}.json")
    if not run.is_finished():
        with own_random_state():
            torch.manual_seed(settings["seed"])
            plan = plan_of()
            with run.started():
                try:
                    follow(plan, title, settings["seed"], run.checkpoint("policy"), run.write_history)
                except KeyboardInterrupt:
                    on_end(plan.policy)
                    raise
                on_end(plan.policy)
                store.save(plan.policy, out / store.name)
    rows = pd.read_json(out / "history.jsonl", lines=True, precise_float=True)
    return TrainedPolicy(store.load(out / store.name), rows)


def adam(parameters: Iterable[Any], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, rate, fused=True)


def follow(plan: Plan[Any], title: str, seed: int, checkpoint: Path | None, report: Report) -> Progress:
    """Train until the steps or the patience run out, and leave the best weights in the policy."""
    module = nn.ModuleList([plan.policy, plan.helpers or nn.Module()])
    rates = [group["lr"] for group in plan.optimizer.param_groups]
    best, progress = load_checkpoint(checkpoint, module, plan.optimizer)
    is_main = not (plan.is_shared and processes.rank())

    def validate() -> bool:
        nonlocal best
        torch.manual_seed(seed)
        with torch.no_grad():
            module.eval()
            measured = plan.measure(progress.step)
        if math.isnan(merit := plan.merit(measured)):
            return False
        if gain := progress.is_gain(-merit, plan.min_gain):
            best = snapshot(module)
        elif progress.stale % plan.decay_after == 0:
            progress.rate_factor *= plan.decay
        progress.finished = progress.step == plan.steps or progress.stale == plan.patience
        progress.history.append({"step": progress.step, **measured, "best": gain})
        if is_main:
            report(progress.history)
            if checkpoint:
                save_checkpoint(checkpoint, module, plan.optimizer, best, progress)
        return True

    try:
        if plan.start_competes and not progress.history:
            validate()
        is_shown = is_main and title
        steps = progress_bar(range(progress.step, plan.steps), desc=title, unit="step", disable=not is_shown)
        for step in () if progress.finished else steps:
            module.train()
            pace = progress.rate_factor * plan.schedule(step)
            paced = [max(rate * pace, min(plan.min_rate, rate)) for rate in rates]
            is_finite = take_step(plan, plan.loss(step, _seeded(f"{seed}:{step}")), paced)
            progress.step += 1
            if is_finite and ((step + 1) // plan.every > step // plan.every or step + 1 == plan.steps):
                is_finite = validate()
            if not is_finite:
                message = f"{title}: the loss was not finite at step {step + 1}. {plan.advice(step)}"
                if not best:
                    raise InputError(message)
                progress.notes.append(f"{message} Training stopped, and the best weights so far were kept.")
                warnings.warn(progress.notes[-1], stacklevel=2)
            if progress.finished or not is_finite:
                break
        steps.close()
    finally:
        if best:
            module.load_state_dict(best)
    return progress


def take_step(plan: Plan[Any], losses: Tensor | Iterator[Tensor] | None, rates: Sequence[float]) -> bool:
    """Clip each group's gradient, and update at its rate. A loss that is not finite changes nothing."""
    if losses is None:
        return True
    plan.optimizer.zero_grad(set_to_none=not plan.is_shared)
    total = 0.0
    for loss in [losses] if isinstance(losses, Tensor) else losses:
        loss.backward()
        total += loss.item()
    if plan.is_shared:
        average_gradients(plan.policy)
    for group, rate in zip(plan.optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
        if not math.isfinite(total + nn.utils.clip_grad_norm_(group["params"], plan.clip).item()):
            return False
    plan.optimizer.step()
    return True


def _seeded(name: str) -> Random:
    """Seed torch and a new generator by a step's name alone, so that a resumed run equals an unbroken one."""
    rng = Random(name)
    torch.manual_seed(rng.getrandbits(32))
    return rng


def save_checkpoint(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, best: Tensors, progress: Progress
) -> None:
    """One file, so that its parts can never be of different steps."""
    weights = prefixed("best", best)
    if not progress.finished:
        weights |= prefixed("now", snapshot(module))
        for index, state in optimizer.state_dict()["state"].items():
            weights |= prefixed(f"optimizer{index}", {name: value.cpu() for name, value in state.items()})
    write(path, safetensors.torch.save(weights, {"progress": json.dumps(asdict(progress))}))


def load_checkpoint(
    path: Path | None, module: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[Tensors, Progress]:
    """Restore the module and optimizer; return the best weights and the progress so far."""
    if path is None or not path.exists():
        return {}, Progress()
    try:
        with safe_open(path, "pt") as file:
            progress = Progress(**json.loads(file.metadata()["progress"]))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        module.load_state_dict(under("best" if progress.finished else "now", weights))
    except (SafetensorError, RuntimeError) as error:
        advice = "Delete it to train from the start."
        raise InputError(f"{path} is damaged, or from another version ({error!s:.80}). {advice}") from None
    if not progress.finished:
        stored = optimizer.state_dict()
        indexes = [index for group in stored["param_groups"] for index in group["params"]]
        stored["state"] = {i: state for i in indexes if (state := under(f"optimizer{i}", weights))}
        optimizer.load_state_dict(stored)
    return under("best", weights), progress
