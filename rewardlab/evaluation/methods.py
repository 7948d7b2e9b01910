"""Methods × seeds × measures: the one table, and the one set of curves, of every experiment."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Scores
from rewardlab.errors import InputError, listing, unknown
from rewardlab.evaluation.baselines import BASELINES, BEST_BASELINE
from rewardlab.evaluation.bootstrap import Estimate, over_seeds
from rewardlab.evaluation.comparison import ACCURACIES, Ranking, main_metrics
from rewardlab.evaluation.judging import judged
from rewardlab.evaluation.turn_credit import CREDIT_MEASURES, measure_credit
from rewardlab.files.reading import without_folders
from rewardlab.runs.folder import stored_settings

Figure = Estimate | float
Run = Mapping[str, Figure]  # one seed's figure for each measure
_DIFFERENCES = {"value": "difference", "low": "difference_low", "high": "difference_high"}


def methods_table(runs: Mapping[str, Sequence[Run]], against: str | Mapping[str, str] = "") -> pd.DataFrame:
    """method, metric, value, low, high, seeds; and the difference from a control, or from each one's own.

    `value` is the mean over seeds. Estimates must share their resamples, and the interval then draws
    both tasks and seeds. A plain number gets Student's interval over the seeds alone.
    """
    controls = {name: against for name in runs if name != against} if isinstance(against, str) else against
    rows = []
    for method, seeds in runs.items():
        base = controls.get(method, "")
        for metric in (name for name in seeds[0] if all(name in seed for seed in seeds)):
            of_seeds = [seed[metric] for seed in seeds]
            row = {"method": method, "metric": metric, **_mean(of_seeds)}
            row |= {"seeds": len(seeds), "against": base}
            if base in runs and all(metric in seed for seed in runs[base]):
                gap = _mean(_differences(of_seeds, [seed[metric] for seed in runs[base]]))
                row |= {column: gap[name] for name, column in _DIFFERENCES.items()}
            rows.append(row)
    return pd.DataFrame(rows)


def curves_table(histories: Mapping[str, Sequence[pd.DataFrame]], x: str, *measures: str) -> pd.DataFrame:
    """method, `x`, and each measure's mean over seeds. With several seeds, the last has `low` and `high`."""
    curves = ((name, history) for name, seeds in histories.items() for history in seeds)
    rows = pd.concat(history[[x, *measures]].assign(method=name) for name, history in curves)
    groups = rows.groupby(["method", x], sort=False)
    bounds = pd.DataFrame(_mean(values.tolist()) for _, values in groups[measures[-1]])[["low", "high"]]
    return pd.concat([groups.mean().reset_index(), bounds.dropna(axis=1, how="all")], axis=1)


def within_percent(table: pd.DataFrame, rows: Any = None) -> pd.DataFrame:
    """Cut the intervals of these rows, by default all, to the range of a percentage."""
    rows = table.index if rows is None else rows
    bounds = table.columns.intersection(["low", "high"])
    table.loc[rows, bounds] = table.loc[rows, bounds].clip(0, 100)
    return table


def _mean(seeds: Sequence[Figure]) -> dict[str, float]:
    if estimates := [seed for seed in seeds if isinstance(seed, Estimate)]:
        return over_seeds(estimates, np.random.default_rng(0)).columns()
    from scipy import stats

    values = np.array(seeds, dtype=float)
    reach = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else np.nan
    return {"value": values.mean(), "low": values.mean() - reach, "high": values.mean() + reach}


def _differences(of_seeds: Sequence[Figure], theirs: Sequence[Figure]) -> list[Figure]:
    """Seed by seed, or from the other's mean where their numbers of seeds differ."""
    if len(of_seeds) != len(theirs):
        estimates = [seed for seed in theirs if isinstance(seed, Estimate)]
        mean = over_seeds(estimates, np.random.default_rng(1)) if estimates else _mean(theirs)["value"]
        theirs = [mean] * len(of_seeds)
    pairs: Iterable[tuple[Any, Any]] = zip(of_seeds, theirs, strict=True)
    return [ours.minus(other) if isinstance(ours, Estimate) else ours - other for ours, other in pairs]


def compare_methods(
    methods: Mapping[str, Any], *, baseline: str | None = None, resamples: int = 1000
) -> pd.DataFrame:
    """Methods on the held-out tasks that they share, beside the best simple baseline.

    Args:
        methods: Each name with its seeds, as `Scores` or runs' folders: `{"mine": [a, b], "theirs": [c]}`.
            For several data sets, each set's name with such a mapping.
        baseline: The method that differences are taken from; by default the first.
        resamples: Of the bootstrap over tasks and seeds.

    Returns:
        A row for each data set, method and measure: value, low, high, seeds, and the paired difference. In
        the rows of "best baseline", `baseline` names it. A method that reads the outcome has no ranking.

    Example:
        >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=10))
        >>> rl.compare_methods({"oracle": [scores]})["method"].unique().tolist()
        ['oracle', 'best baseline']
    """
    tables, scopes = [], []
    for data, of_data in by_data_set(methods).items():
        names = [name for name, runs in of_data.items() for _ in runs]
        seeds = [run if isinstance(run, Scores) else Scores.load(run) for run in chain(*of_data.values())]
        compared = judged([scores.renamed(f"seed {i}") for i, scores in enumerate(seeds)])
        scopes.append(compared.scope)
        ranking = Ranking(compared, resamples)
        outcomes = main_metrics(compared.informed)
        measured = ranking.accuracy(outcomes) | measure_credit(compared, resamples)
        named = {
            CREDIT_MEASURES.get(metric)
            or (metric if statistic in ACCURACIES else f"{metric}, balanced"): estimates
            for (metric, statistic), estimates in measured.items()
            if statistic != "balanced_accuracy" or metric == outcomes[0]
        }
        runs: dict[str, list[Run]] = {name: [] for name in of_data}
        for scorer, name in zip(compared.scorers, names, strict=True):
            runs[name].append({measure: estimates[scorer] for measure, estimates in named.items()})
        best = {measure: _best_baseline(estimates) for measure, estimates in named.items()}
        runs[BEST_BASELINE] = [{measure: named[measure][name] for measure, name in best.items()}]
        if (base := baseline or next(iter(of_data))) not in runs:
            raise unknown("baseline", base, runs)
        table = methods_table(runs, base)
        rules = table["metric"].map(best).where(table["method"] == BEST_BASELINE, "")
        tables.append(table.assign(data=data, baseline=rules))
    table = pd.concat(tables, ignore_index=True)
    table.attrs["scope"] = " ".join(scopes)
    return table[["data", *table.columns.drop("data")]]


def _best_baseline(estimates: Mapping[str, Estimate]) -> str:
    return max((name for name in estimates if name in BASELINES), key=lambda name: estimates[name].value)


def winners(methods: Mapping[str, Any]) -> str:
    """In sentences: the best method at ranking and at credit, and those that it does not clearly beat."""
    table = compare_methods(methods).dropna(subset="value")
    is_credit = table["metric"].isin(CREDIT_MEASURES.values())
    sentences = [table.attrs["scope"]]
    for task, rows in (("ranking rollouts", table[~is_credit]), ("crediting turns", table[is_credit])):
        if rows.empty:
            sentences.append(f"The data has no labels by which to judge {task}.")
            continue
        measure = rows["metric"].iloc[0]
        best = rows[rows["metric"] == measure].nlargest(1, "value").iloc[0]
        paired = compare_methods(methods, baseline=best["method"]).dropna(subset="value")
        level = paired[(paired["metric"] == measure) & (paired["difference_high"] >= 0)]
        names = listing(map(_name, level.to_dict("records")))
        lead = f"but not clearly better than {names}" if len(level) else "and clearly better than every other"
        winner = f"{_name(best)} with {best['value']:.2f}"
        sentences.append(f"At {task} ({measure}), the best is {winner}, {lead}.")
    return " ".join(sentences)


def _name(row: Mapping[Any, Any]) -> str:
    return f"the rule “{row['baseline']}”" if row["method"] == BEST_BASELINE else str(row["method"])


def differing_settings(methods: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each setting in which the methods' runs differ, and a column for each method."""
    folders = {name: runs[0] for of_data in by_data_set(methods).values() for name, runs in of_data.items()}
    shown = {}
    for name, run in folders.items():
        if not isinstance(run, Scores) and (stored := stored_settings(Path(run))):
            shown[name] = {key: without_folders(value) for key, value in stored.items()}
    table = pd.DataFrame(shown).drop(["seed", "corpus.jsonl", "split.json"], errors="ignore").fillna("–")
    return table[table.nunique(axis=1) > 1].rename_axis("setting").reset_index()


def by_data_set(methods: Mapping[str, Any]) -> dict[str, dict[str, list[Any]]]:
    is_nested = isinstance(methods, Mapping) and all(isinstance(one, Mapping) for one in methods.values())
    sets = methods if is_nested else {"": methods}
    have_runs = (isinstance(one, Mapping) and one and all(one.values()) for one in sets.values())
    if not methods or not all(have_runs):
        example = '{"mine": ["runs/a", "runs/b"], "theirs": ["runs/c"]}'
        raise InputError(f"Name each method with its runs, as in {example}.")
    return {
        data: {name: list(runs) if isinstance(runs, list | tuple) else [runs] for name, runs in one.items()}
        for data, one in sets.items()
    }
