"""The closed loop as an experiment: the same tuning for each arm, several seeds, several horizons."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.errors import InputError
from rewardlab.evaluation.methods import curves_table, methods_table, within_percent
from rewardlab.files.reading import digest
from rewardlab.files.writing import write_csv
from rewardlab.policy import closed_loop
from rewardlab.progress import progress_bar
from rewardlab.runs.functions import function_id

LEARNING_RATES = (1e-3, 3e-3)
OUTCOME_ONLY = "outcome-only GRPO"
# Each with its rule, and the three values of its trade-off that tuning tries. The first is the default.
ARMS: dict[str, tuple[closed_loop.Rule, Sequence[float]]] = {
    OUTCOME_ONLY: (closed_loop.outcome_only, (1.0, 0.5, 0.0)),
    "GRPO + learned credit": (closed_loop.learned_credit, (1.0, 0.5, 0.25)),
    "redistributed outcome": (closed_loop.redistributed, (0.9, 0.5, 1.0)),
    "learned reward alone": (closed_loop.learned_alone, (0.0, 0.5, 1.0)),
    "true value (a ceiling)": (closed_loop.true_value, (0.5, 0.9, 0.0)),
}
_TUNING_SEED = 100


@dataclass(frozen=True)
class Arm:
    name: str
    learning_rate: float
    trade_off: float


Curves = Mapping[Arm, Sequence[pd.DataFrame]]  # for each arm, a curve for each seed


def run_study(
    out: Path,
    steps: int,
    rollouts: int,
    seeds: Sequence[int],
    *,
    tune: bool = False,
    arms: Mapping[str, tuple[closed_loop.Rule, Sequence[float]]] = ARMS,
) -> Curves:
    """With `tune`, each arm gets the one of six settings that has the highest mean success on another seed.

    Finished runs are kept in `out`, and reused while their rule's code stays the same.
    """
    if not seeds or _TUNING_SEED in seeds:
        raise InputError(f"Give one or more seeds, other than {_TUNING_SEED}, which tuning uses.")

    def curve(arm: Arm, seed: int) -> pd.DataFrame:
        rule = arms[arm.name][0]
        name = digest([asdict(arm), function_id(rule), steps, rollouts])[:10]
        if not (path := out / "curves" / f"{name}-seed{seed}.csv").is_file():
            history = closed_loop.run_arm(rule, arm.learning_rate, arm.trade_off, steps, rollouts, seed)
            path = write_csv(history, path)
        return pd.read_csv(path)

    curves = {}
    for name, (_, trade_offs) in arms.items():
        grid = [Arm(name, *setting) for setting in product(LEARNING_RATES, trade_offs)]
        tried = progress_bar(grid, f"Tuning {name}", unit="run") if tune else ()
        arm = max(tried, key=lambda one: curve(one, _TUNING_SEED)["success"].mean(), default=grid[0])
        shown = progress_bar(seeds, f"{name}, {steps} steps", unit="seed")
        curves[arm] = [curve(arm, seed) for seed in shown]
    return curves


def learning_curves(curves: Curves) -> pd.DataFrame:
    by_name = {arm.name: seeds for arm, seeds in curves.items()}
    return within_percent(curves_table(by_name, "rollouts", "success"))


def results(curves: Curves) -> pd.DataFrame:
    """Success at the end, half-way and on average, and the rollouts used to reach 80%, each against GRPO.

    A run that never reaches 80% is charged all its rollouts.
    """

    def measures(curve: pd.DataFrame) -> dict[str, float]:
        success = curve["success"].to_numpy()
        used = curve["rollouts"].to_numpy()
        return {
            "final success": success[-1],
            "success half-way": success[len(success) // 2],
            "mean success": success.mean(),
            "rollouts to 80%": used[np.argmax(success >= 80) if (success >= 80).any() else -1],
        }

    runs = {arm.name: list(map(measures, seeds)) for arm, seeds in curves.items()}
    table = methods_table(runs, OUTCOME_ONLY)
    table = within_percent(table, table["metric"] != "rollouts to 80%")
    return table.assign(low=table["low"].clip(lower=0))


def settings(curves: Curves) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, curves))
