"""`rewardlab check`: a run's figures against bounds, for a CI job."""

import argparse
import math
import operator

from rewardlab.errors import InputError, unknown
from rewardlab.storage.reading import read_json
from rewardlab.storage.writing import own_output

_BOUNDS = {"min": (operator.ge, "at least"), "max": (operator.le, "at most")}


def check(options: argparse.Namespace) -> int:
    """Prints a Markdown table. A figure that is undefined misses its bound."""
    path = own_output(options.run, "exports/verdict.json") or own_output(options.run, "verdict.json")
    if path is None:
        raise InputError(
            f"{options.run} holds no verdict.json as a run wrote it. Make one with: rewardlab run compare "
            f"-p out {options.run}"
        )
    verdict, rows = read_json(path), []
    for kind, (holds, words) in _BOUNDS.items():
        for text in getattr(options, kind):
            name, _, written = text.rpartition("=")
            try:
                bound = float(written)
            except ValueError:
                bound = math.nan
            if not name or not math.isfinite(bound):
                raise InputError(f"--{kind} takes NAME=VALUE, such as ranking=0.8, not {text!r}.")
            if name not in verdict["figures"]:
                raise unknown("figure", name, verdict["figures"])
            value = verdict["figures"][name]
            shown = "undefined" if value is None else f"{value:.4g}"
            rows.append(
                (
                    name.replace("|", "\\|"),
                    shown,
                    f"{words} {bound:g}",
                    value is not None and holds(value, bound),
                )
            )
    if not rows:
        raise InputError(
            f"Give a bound, such as --min ranking=0.8. The figures are: {', '.join(verdict['figures'])}."
        )
    lines = [
        f"| {name} | {value} | {bound} | {'pass' if passed else '**FAIL**'} |"
        for name, value, bound, passed in rows
    ]
    print("| Figure | Value | Bound | Result |", "|---|---|---|---|", *lines, "", verdict["scope"], sep="\n")
    return int(not all(passed for *_, passed in rows))
