"""A grid of training runs through papermill, and one table of their results."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from rewardlab.data.files.reading import PathLike, digest, fingerprint, read_json, without_folders
from rewardlab.data.files.writing import write_text
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.labels import outcome_metrics
from rewardlab.data.scores import Scores
from rewardlab.errors import InputError, listing, unknown
from rewardlab.evaluation.bootstrap import Estimate
from rewardlab.evaluation.comparison import ACCURACIES, Ranking
from rewardlab.evaluation.judging import judged
from rewardlab.evaluation.methods import methods_table
from rewardlab.plots.tables import headline
from rewardlab.reward.model import RewardModel
from rewardlab.reward.options import configure, kind_by_keywords
from rewardlab.runs.folder import stored_settings
from rewardlab.runs.function_ids import function_id
from rewardlab.runs.functions import function


@dataclass(frozen=True)
class Trial:
    """One setting with one seed."""

    setting: str
    seed: int
    folder: Path
    options: Mapping[str, Any]
    error: str = ""


def settings_of(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of the grid's values, by a name that says what it is."""
    for name, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The grid needs a list of values for {name}, not {values!r}.")
        if name == "seed":
            raise InputError("Give the seeds as seeds=[0, 1, 2], apart from the grid.")
        if len(set(map(without_folders, values))) < len(set(map(str, values))):
            raise InputError(f"The grid's folders for {name} need different names: {listing(values)}.")
    combinations = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {
        ", ".join(f"{k}={without_folders(v)}" for k, v in setting.items()) or "default": setting
        for setting in combinations
    }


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
    inputs = {
        name: fingerprint(Path(parameters[name]))
        for name in ("data", "split", "outcomes")
        if name in parameters
    }
    plans = []
    for (name, setting), seed in product(settings_of(grid).items(), dict.fromkeys(seeds)):
        chosen = {**(options or {}), **setting, "seed": seed}
        # A slip in the grid stops the sweep before any training. A changed function is another setting.
        _, functions = configure((kind_by_keywords(chosen) or ["trace"])[0], chosen)
        if any(map(callable, chosen.values())):
            raise InputError("A sweep runs in other processes. Name your function as 'module:function'.")
        versions = {f"{name} function": function_id(given) for name, given in functions.items()}
        asked = parameters | {"options": chosen, "score_all": False}
        trial = Trial(
            name, seed, Path(out, "trials", f"{digest(asked | inputs | versions)[:10]}-seed{seed}"), chosen
        )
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
    failure = trial.folder / "failure.json"
    failure.unlink(missing_ok=True)
    command = [sys.executable, "-m", "rewardlab", "--error-file", str(failure), "run", "train"]
    for name, value in {"out": str(trial.folder), **parameters}.items():
        command += ["-p", name, value if isinstance(value, str) else repr(value)]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
    done = subprocess.run(command, env=os.environ | limits, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return trial
    write_text(trial.folder / "failure.log", done.stderr)
    return replace(
        trial, error=read_json(failure)["error"] if failure.is_file() else f"exit status {done.returncode}"
    )


def failures(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [(t.setting, t.seed, t.error, str(t.folder / "failure.log")) for t in trials if t.error]
    return pd.DataFrame(rows, columns=["setting", "seed", "error", "log"])


def sweep_table(trials: Sequence[Trial], baseline: str | Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Accuracy on the validation tasks by setting and metric, as the mean over seeds.

    Intervals resample both the tasks and the seeds. `difference` is from the `baseline` setting, by
    default the first, on the same resamples. The best setting on the first metric is `chosen`, and it
    alone gets a `test` figure, so that the choice cannot flatter it.
    """
    if not (finished := [trial for trial in trials if not trial.error]):
        raise InputError(f"Every run of the sweep failed. The first said: {trials[0].error}")
    base = baseline_name(list(dict.fromkeys(trial.setting for trial in trials)), baseline)
    stored = [stored_settings(trial.folder) or {} for trial in finished]
    by_halves = any(settings.get("folds") or settings.get("kind") != "neural" for settings in stored)
    valid, test = zip(*(_validation_and_test(trial, by_halves) for trial in finished), strict=True)
    metrics = outcome_metrics(test[0].corpus) or list(test[0].label)
    metrics = headline(
        [*(name for name in test[0].label if all(name in of_trial.label for of_trial in test)), *metrics]
    )

    def accuracies(scores: Sequence[Scores]) -> dict[str, list[dict[str, Estimate]]]:
        # Runs that chose their own validation tasks, or have folds, may not share them.
        shared = [
            name for name in scores[0].corpus.ids if all(name in of_trial.corpus.tasks for of_trial in scores)
        ]
        runs: dict[str, list[dict[str, Estimate]]] = {}
        for trial, of_trial in zip(finished, scores, strict=True):
            measured = Ranking(
                judged([(of_trial.select(shared) if shared else of_trial).renamed("")], held_out=False)
            ).accuracy(metrics)
            runs.setdefault(trial.setting, []).append(
                {
                    m: by_scorer[""]
                    for (m, statistic), by_scorer in measured.items()
                    if statistic in ACCURACIES
                }
            )
        return runs

    runs = accuracies(valid)
    table = methods_table(runs, dict.fromkeys(runs, base)).drop(columns="against")
    best = table["method"][table["value"].where(table["metric"] == metrics[0]).fillna(-1).idxmax()]
    tested = methods_table({best: accuracies(test)[best]})[["method", "metric", "value", "low", "high"]]
    tested = tested.rename(columns={"value": "test", "low": "test_low", "high": "test_high"})
    return (
        table.assign(chosen=table["method"] == best)
        .merge(tested, how="left")
        .rename(columns={"method": "setting"})
    )


def _validation_and_test(trial: Trial, by_halves: bool) -> tuple[Scores, Scores]:
    """Folds and linear models also fit their validation tasks. Then the held-out tasks are halved."""
    test = Scores.load(trial.folder).held_out()
    if by_halves:
        first, second, _ = test.corpus.split(valid=0.5, test=0)
        return test.on(first), test.on(second)
    if not (trial.folder / "validation" / "scores.json").is_file():
        features = trial.options.get("features")
        model = RewardModel.load(trial.folder, features=function(features) if features else None)
        corpus = load_corpus(trial.folder)
        ids = [dialogue.id for dialogue in corpus if model.record.role(dialogue.rollouts) == "valid"]
        model.score(corpus.select(ids)).save(trial.folder / "validation")
    return Scores.load(trial.folder / "validation"), test


def baseline_name(names: Sequence[str], baseline: str | Mapping[str, Any] | None) -> str:
    """The first setting that has the baseline's values."""
    if isinstance(baseline, str):
        wanted = set(baseline.split(", "))
    else:
        wanted = {f"{name}={without_folders(value)}" for name, value in (baseline or {}).items()}
    for name in names:
        if wanted <= set(name.split(", ")):
            return name
    raise unknown("baseline", baseline, names)
