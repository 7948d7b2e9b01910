"""`rewardlab check`: a run's figures against bounds, or its pass rate against an earlier run's."""

import argparse
import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.agents.diagnosis.versions import Versus, versus
from rewardlab.data import Scores, Usage, passes
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.scorers import score
from rewardlab.data.tasks import repeats_under_own_ids
from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import read_json
from rewardlab.runs.folder import RunFolder

Figures = dict[str, float | None]
MIN_COVERAGE = 0.9  # a job that skipped or did not grade more than a tenth is no evidence of health
_BOUNDS = {"min": (operator.ge, "at least"), "max": (operator.le, "at most")}


class _Row(NamedTuple):
    figure: str
    value: str
    bound: str
    passes: bool


def check(options: argparse.Namespace) -> int:
    """Prints a Markdown table. A figure that is undefined misses its bound."""
    bounds = {(kind, name): bound for kind in _BOUNDS for name, bound in map(_parsed, getattr(options, kind))}
    rows: list[_Row] = []
    remarks = []
    figures: Figures = {}
    if options.against:
        rows, figures, summary = _against(options.against, options.run, options.pass_at)
        remarks.append(summary)
        bounds = {("min", name): MIN_COVERAGE for name in ("compared", "graded")} | bounds
    if not bounds or any(name not in figures for _, name in bounds):
        verdict = _verdict_of(RunFolder(options.run))
        figures = verdict["figures"] | figures
        remarks.append(verdict["scope"])
    if not bounds:
        advice = "Give a bound, such as --min ranking=0.8, or --against RUN."
        raise InputError(f"{advice} The figures are: {', '.join(figures)}.")
    rows += [_bounded(kind, name, bound, figures) for (kind, name), bound in bounds.items()]
    print("| Figure | Value | Bound | Result |", "|---|---|---|---|", sep="\n")
    for row in rows:
        print(f"| {row.figure} | {row.value} | {row.bound} | {'pass' if row.passes else '**FAIL**'} |")
    print("", "\n\n".join(remarks), sep="\n")
    return int(not all(row.passes for row in rows))


def _verdict_of(run: RunFolder) -> Any:
    path = run.output("exports/verdict.json") or run.output("verdict.json")
    if path is None:
        advice = f"Make one with: rewardlab run compare -p out {run}"
        raise InputError(f"{run} holds no verdict.json of its own. {advice}")
    return read_json(path)


def _parsed(text: str) -> tuple[str, float]:
    name, _, written = text.rpartition("=")
    try:
        bound = float(written)
    except ValueError:
        bound = math.nan
    if not name or not math.isfinite(bound):
        raise InputError(f"--min and --max take NAME=VALUE, such as ranking=0.8, not {text!r}.")
    return name, bound


def _bounded(kind: str, name: str, bound: float, figures: Figures) -> _Row:
    if name not in figures:
        raise unknown("figure", name, figures)
    holds, words = _BOUNDS[kind]
    value = figures[name]
    shown = "undefined" if value is None else f"{value:.4g}"
    is_met = value is not None and holds(value, bound)
    return _Row(name.replace("|", "\\|"), shown, f"{words} {bound:g}", is_met)


def _against(earlier: Path, later: Path, pass_at: float | None) -> tuple[list[_Row], Figures, str]:
    """Each may be a run, a folder of scores, or logs."""

    def opened(path: Path) -> Scores:
        is_stored = (path / "scores.json").is_file() or (path / "scores" / "scores.json").is_file()
        return Scores.load(path) if is_stored else score(lambda rollout: 0, load_corpus(path))

    old, new = versions = opened(earlier), opened(later)
    names = "the earlier run", "this run"
    rollouts = [
        replace(rollout, rollout_id=f"{name}/{rollout.rollout_id}", source=name)
        for name, scores in zip(names, versions, strict=True)
        for rollout in scores.corpus.rollouts
        if not rollout.is_reference
    ]
    both = new.corpus.with_rollouts(rollouts).with_given(join_tasks=repeats_under_own_ids(rollouts))
    if pass_at is not None:
        both = both.with_given(pass_at=pass_at)
    label = new.label or old.label
    compared = versus(score(lambda rollout: 0, both, label=label or None), *names)

    passed = passes(both, label)
    graded = Counter(rollout.source for rollout in rollouts if rollout.key in passed)
    runs = Counter(rollout.source for rollout in rollouts)
    runs.update({name: scores.corpus.origin.unstarted for name, scores in zip(names, versions, strict=True)})
    figures: Figures = {
        "compared": compared.tasks / (compared.tasks + len(compared.missing) + len(compared.ungraded)),
        "graded": graded[names[1]] / runs[names[1]],
        "new_stops": sum(compared.new_stops.values()),
        # A ratio that the logs do not allow is undefined, and misses any bound.
        **{f"ratio.{measure}": None for measure in Usage._fields},
        **{f"ratio.{row.measure}": row.ratio for row in compared.costs.itertuples()},
    }
    counts = "; ".join(f"{graded[name]:,} of {runs[name]:,} in {name}" for name in names)
    lines = compared.summary() | {"runs graded": counts}
    summary = "\n".join(f"- {name}: {text}" for name, text in lines.items())
    return list(_falls(compared)), figures, summary


def _falls(compared: Versus) -> Iterator[_Row]:
    """A drop is clear if its whole interval lies below 0. A test that sees too little excuses none."""
    bound, holds = "no clear drop", compared.high >= 0
    if not compared.could_fall:
        bound, holds = "no drop, with so few tasks", compared.gain >= 0
    elif holds and compared.after < compared.before / 2:
        bound, holds = "at least half of the earlier rate", False
    yield _Row("change in pass rate", compared.points, bound, holds)
    if score := compared.score:
        bound, holds = "no clear drop", score.high >= 0
        if not score.could_fall:
            bound, holds = "no drop, with so few tasks", score.change >= 0
        yield _Row("change in mean score", compared.score_change, bound, holds)
