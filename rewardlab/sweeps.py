"""A grid of training runs, and one table of their results."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab import job
from rewardlab.data import Corpus, Scores, grouped
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.labels import as_sum, outcome_metrics
from rewardlab.errors import InputError, listing, unknown
from rewardlab.evaluation.bootstrap import Estimate
from rewardlab.evaluation.comparison import ACCURACIES, Ranking
from rewardlab.evaluation.judging import judged
from rewardlab.evaluation.methods import Run, methods_table
from rewardlab.files.reading import PathLike, digest, fingerprint, read_json, without_folders
from rewardlab.files.writing import write_text
from rewardlab.plots.tables import headline
from rewardlab.progress import progress_bar
from rewardlab.reward.model import RewardModel
from rewardlab.reward.options import choose_kind, configure
from rewardlab.reward.rescoring import Rescorer
from rewardlab.reward.train import fitted, plan_of
from rewardlab.runs.folder import stored_settings
from rewardlab.runs.functions import function, function_id


@dataclass(frozen=True)
class Trial:
    """One setting with one seed."""

    setting: str
    seed: int
    folder: Path
    options: Mapping[str, Any]
    error: str = ""
    scores: Scores | None = None  # of a linear model, which is quick to fit again and so is not stored


def settings_of(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of the grid's values, by a name that says what it is."""
    for name, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The grid needs a list of values for {name}, not {values!r}.")
        if name == "seed":
            raise InputError("Give the seeds as seeds=[0, 1, 2], apart from the grid.")
        if len(set(map(_shown, values))) < len(set(map(str, values))):
            raise InputError(f"The grid's folders for {name} need different names: {listing(values)}.")
    combinations = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {", ".join(_terms(setting)) or "default": setting for setting in combinations}


def _terms(setting: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_shown(value)}" for name, value in setting.items()]


def _shown(value: Any) -> str:
    """A label's weights read as their sum."""
    is_label = isinstance(value, Mapping) and all(isinstance(one, int | float) for one in value.values())
    return as_sum(value) if is_label else without_folders(value)


def run_sweep(
    grid: Mapping[str, Sequence[Any]],
    out: PathLike,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    jobs: int = 1,
    options: Mapping[str, Any] | None = None,
    corpus: Corpus | None = None,
    **parameters: Any,
) -> list[Trial]:
    """Train each setting with each seed. A failed run is reported, and the others go on.

    The grid and `options` hold keywords of `rl.train`, and `parameters` those of the train notebook.
    `corpus` is their data, if it is loaded already. Linear models are fitted here, on features that are built
    once. Networks go through that notebook, `jobs` at a time, and are reused or resumed by a second call.
    """
    if jobs < 1 or not seeds:
        raise InputError("A sweep needs jobs of at least 1, and at least one seed.")
    parameters = {name: value for name, value in parameters.items() if value}
    files = parameters.keys() & {"data", "split", "outcomes"}
    inputs = {name: fingerprint(Path(parameters[name])) for name in files}
    reading = {name: parameters.get(name) for name in ("fields", "outcomes")}
    corpus = corpus or job.load(parameters.get("data", ""), **reading)
    linear, neural = [], []
    for (name, setting), seed in product(settings_of(grid).items(), dict.fromkeys(seeds)):
        chosen = {**(options or {}), **setting, "seed": seed}
        # A slip in the grid stops the sweep before any training. A changed function is another setting.
        kind, _ = choose_kind(corpus, chosen, None)
        _, functions = configure(kind, {name: value for name, value in chosen.items() if name != "if_neural"})
        versions = {f"{name} function": function_id(given) for name, given in functions.items()}
        asked = parameters | {"options": chosen, "score_all": False}
        folder = Path(out, "trials", f"{digest(asked | inputs | versions)[:10]}-seed{seed}")
        trial = Trial(name, seed, folder, chosen)
        if kind != "neural":
            linear.append(trial)
        elif any(map(callable, chosen.values())):
            raise InputError("Networks train in other processes. Name your function as 'module:function'.")
        else:
            neural.append((trial, asked))
    done = [*_fit_linear(linear, corpus, parameters.get("split", "")), *_train_networks(neural, jobs)]
    return sorted(done, key=lambda trial: list(settings_of(grid)).index(trial.setting))


def _fit_linear(trials: Sequence[Trial], corpus: Corpus, split: str) -> Iterator[Trial]:
    train, valid, test, folds = job.split(corpus, split, None)
    rescore = Rescorer(corpus.select(train.ids + valid.ids + test.ids))
    for trial in progress_bar(trials, "Sweep", unit="run"):
        try:
            plan = plan_of(train, valid, test=test, **{"folds": folds, **trial.options})
            yield replace(trial, scores=rescore(fitted(plan, None, quiet=True, is_reward_only=True)))
        except InputError as error:
            yield replace(trial, error=str(error))


def _train_networks(plans: Sequence[tuple[Trial, Mapping[str, Any]]], jobs: int) -> list[Trial]:
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            finished = pool.map(lambda plan: _run(plan[0], plan[1], threads), plans)
            return list(progress_bar(finished, "Sweep", total=len(plans), unit="run"))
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
    error = read_json(failure)["error"] if failure.is_file() else f"exit status {done.returncode}"
    return replace(trial, error=error)


def failures(trials: Sequence[Trial]) -> pd.DataFrame:
    logs = ((trial, trial.folder / "failure.log") for trial in trials if trial.error)
    rows = [(trial.setting, trial.seed, trial.error, str(log) * log.exists()) for trial, log in logs]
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
    by_halves = any(trial.scores or (stored_settings(trial.folder) or {}).get("folds") for trial in finished)
    valid, test = zip(*(_validation_and_test(trial, by_halves) for trial in finished), strict=True)
    in_every_label = (name for name in test[0].label if all(name in scores.label for scores in test))
    metrics = headline([*in_every_label, *(outcome_metrics(test[0].corpus) or test[0].label)])
    runs = _accuracies(finished, valid, metrics)
    table = methods_table(runs, dict.fromkeys(runs, base)).drop(columns="against")
    best = table["method"][table["value"].where(table["metric"] == metrics[0]).fillna(-1).idxmax()]
    tested = methods_table({best: _accuracies(finished, test, metrics)[best]})
    tested = tested.rename(columns={"value": "test", "low": "test_low", "high": "test_high"})
    table = table.assign(chosen=table["method"] == best)
    table = table.merge(tested[["method", "metric", "test", "test_low", "test_high"]], how="left")
    return table.rename(columns={"method": "setting"})


def _accuracies(
    trials: list[Trial], scores: Sequence[Scores], metrics: list[str]
) -> Mapping[str, Sequence[Run]]:
    """For each setting and seed. They are paired on the tasks that all hold, if there are any."""
    named = [of_trial.renamed(f"trial {number}") for number, of_trial in enumerate(scores)]
    is_shared = any(all(name in other.corpus.tasks for other in scores) for name in scores[0].corpus.ids)
    by_scorer: dict[str, dict[str, Estimate]] = {of_trial.name: {} for of_trial in named}
    for together in [named] if is_shared else [[of_trial] for of_trial in named]:
        measured = Ranking(judged(together, held_out=False)).accuracy(metrics)
        for (metric, statistic), estimates in measured.items():
            for of_trial in together if statistic in ACCURACIES else ():
                by_scorer[of_trial.name][metric] = estimates[of_trial.name]
    return grouped(zip((trial.setting for trial in trials), by_scorer.values(), strict=True))


def _validation_and_test(trial: Trial, by_halves: bool) -> tuple[Scores, Scores]:
    """Folds and linear models also fit their validation tasks. Then the held-out tasks are halved."""
    test = (trial.scores or Scores.load(trial.folder)).held_out()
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
    wanted = set(baseline.split(", ") if isinstance(baseline, str) else _terms(baseline or {}))
    for name in names:
        if wanted <= set(name.split(", ")):
            return name
    raise unknown("baseline", baseline, names)
