"""A grid of training runs through papermill, and one table of their results."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from rewardlab.analysis.bootstrap import Estimate, over_seeds
from rewardlab.analysis.comparison import accuracies
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.plots.tables import headline
from rewardlab.reward.neural.settings import make_config
from rewardlab.storage.reading import PathLike, digest, fingerprint
from rewardlab.storage.writing import write_text


@dataclass(frozen=True)
class Trial:
    """One setting with one seed."""

    setting: str
    seed: int
    folder: Path
    error: str = ""


def settings_of(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of the grid's values, by a name that says what it is."""
    for name, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The grid needs a list of values for {name}, not {values!r}.")
        if name == "seed":
            raise InputError("Give the seeds as seeds=[0, 1, 2], apart from the grid.")
    combinations = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {", ".join(f"{k}={v}" for k, v in one.items()) or "default": one for one in combinations}


def run_sweep(
    grid: Mapping[str, Sequence[Any]],
    out: PathLike,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    jobs: int = 1,
    options: Mapping[str, Any] | None = None,
    **parameters: Any,
) -> list[Trial]:
    """Run the train notebook for each setting and seed, `jobs` at a time.

    The grid and `options` hold keywords of `rl.train`; `parameters` go to the notebook. Finished
    runs are reused and unfinished ones resumed. A failed run is reported, and the others go on.
    """
    if jobs < 1 or not seeds:
        raise InputError("A sweep needs jobs of at least 1, and at least one seed.")
    parameters = {name: value for name, value in parameters.items() if value}
    inputs = {name: fingerprint(Path(parameters[name])) for name in ("data", "split") if name in parameters}
    plans = []
    for (name, setting), seed in product(settings_of(grid).items(), dict.fromkeys(seeds)):
        chosen = {**(options or {}), **setting, "seed": seed}
        make_config(**chosen)  # a slip in the grid stops the sweep before any training
        asked = parameters | {"options": chosen, "score_all": False}
        trial = Trial(name, seed, Path(out, "trials", f"{digest(asked | inputs)[:10]}-seed{seed}"))
        plans.append((trial, asked))
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            return list(
                tqdm(
                    pool.map(lambda plan: _run(plan[0], plan[1], threads), plans),
                    "Sweep",
                    len(plans),
                    unit="run",
                )
            )
        finally:
            pool.shutdown(cancel_futures=True)


def _run(trial: Trial, parameters: Mapping[str, Any], threads: int) -> Trial:
    if (trial.folder / "scores" / "scores.json").is_file():
        return trial
    command = [sys.executable, "-m", "rewardlab", "run", "train", "-p", "out", str(trial.folder)]
    for name, value in parameters.items():
        command += ["-p", name, value if isinstance(value, str) else repr(value)]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
    done = subprocess.run(command, env=os.environ | limits, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return trial
    write_text(trial.folder / "failure.log", done.stderr)
    message = (
        done.stderr.rpartition("rewardlab: ")[2]
        if done.returncode == 2
        else done.stderr.strip().rpartition("\n")[2]
    )
    return Trial(trial.setting, trial.seed, trial.folder, message.strip() or f"exit status {done.returncode}")


def failures(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [(t.setting, t.seed, t.error, str(t.folder / "failure.log")) for t in trials if t.error]
    return pd.DataFrame(rows, columns=["setting", "seed", "error", "log"])


def sweep_table(trials: Sequence[Trial], baseline: str | Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Held-out pairwise accuracy by setting and metric, as the mean over seeds.

    Intervals resample both the dialogues and the seeds. `difference` is from the `baseline`
    setting, by default the first, on the same resamples of dialogues.
    """
    finished: dict[str, list[dict[str, Estimate]]] = {}
    for trial in trials:
        if not trial.error:
            finished.setdefault(trial.setting, []).append(accuracies(Scores.load(trial.folder).held_out()))
    if not finished:
        raise InputError(f"Every run of the sweep failed. The first said: {trials[0].error}")
    base = baseline_name(list(dict.fromkeys(trial.setting for trial in trials)), baseline)
    rng = np.random.default_rng(0)
    means = {
        setting: {
            metric: over_seeds([run[metric] for run in runs], rng) for metric in headline(list(runs[0]))
        }
        for setting, runs in finished.items()
    }
    rows = []
    for setting, estimates in means.items():
        for metric, estimate in estimates.items():
            nothing = Estimate(np.nan, np.array([]), 0)  # the baseline's own runs may have failed
            gap = (estimate.minus(means[base][metric]) if base in means else nothing).columns()
            rows.append(
                {
                    "setting": setting,
                    "metric": metric,
                    **estimate.columns(),
                    "seeds": len(finished[setting]),
                    "difference": gap["value"],
                    "difference_low": gap["low"],
                    "difference_high": gap["high"],
                }
            )
    return pd.DataFrame(rows)


def baseline_name(names: Sequence[str], baseline: str | Mapping[str, Any] | None) -> str:
    """The first setting that has the baseline's values."""
    if isinstance(baseline, str):
        wanted = set(baseline.split(", "))
    else:
        wanted = {f"{name}={value}" for name, value in (baseline or {}).items()}
    for name in names:
        if wanted <= set(name.split(", ")):
            return name
    raise unknown("baseline", baseline, names)
