"""What a command prints."""

import pandas as pd

from rewardlab.agents.diagnosis.attempts import attempts_of
from rewardlab.agents.diagnosis.tasks import pass_rate_sentence
from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import read_text
from rewardlab.data.scores import Scores
from rewardlab.display import number
from rewardlab.runs.folder import RunFolder

_PRINTED = 8  # causes, and findings


def diagnosis_text(data: Corpus | Scores, shares: pd.DataFrame, habits: pd.DataFrame | None) -> str:
    """What a command prints first."""
    lines = [pass_rate_sentence(data)]
    is_rated = attempts_of(data).is_rated
    bad, topic = ("those below the mean", "the rating") if is_rated else ("the failures", "failure")
    if not attempts_of(data).judged:
        bad = "the likely failures"
    explained = shares[shares["kind"] != "unexplained"]
    if len(explained):
        lines.append(f"Causes, as a share of {bad}:")
        lines += [f"  {row.share:4.0%}  {row.cause}" for row in explained.head(_PRINTED).itertuples()]
        if len(rare := explained.iloc[_PRINTED:]):
            by_kind = rare.groupby("kind")["share"].sum().sort_values(ascending=False)
            kinds = ", ".join(f"{kind} {share:.0%}" for kind, share in by_kind.items())
            lines.append(f"  {rare['share'].sum():4.0%}  {len(rare)} rarer causes: {kinds}")
        lines.append(f"  {shares['share'].iloc[-1]:4.0%}  unexplained")
    elif len(shares) and not is_rated:
        lines.append("No failure has a known cause. A passing attempt at the same task would explain more.")
    if habits is not None:
        rows = habits.to_dict("records") or habits.attrs.get("nearest", [])
        is_clear = any(row["clear"] for row in rows)
        lines.append(f"What goes with {topic}:" if is_clear else f"No behaviour clearly goes with {topic}.")
        for row in rows[:_PRINTED]:
            effect = f"{number(row['effect'])} ({number(row['low'])} to {number(row['high'])})"
            name = row["finding"] if row["clear"] else f"Unclear: {row['finding']}"
            if pd.isna(row["effect"]):
                effect = "unknown"
            lines.append(f"  {row['share']:4.0%} of {bad.removeprefix('the ')}, outcome {effect}: {name}")
        if is_clear:
            lines.append(f"  {habits.attrs['note']}")
    return "\n".join([*lines, ""])


def report(run: RunFolder, since: float = 0) -> str:
    """The headline results that were written since that time, and where to look."""
    names = ("findings", "verdict", "methods", "sweep", "results")
    paths = (run.output(f"exports/{name}.txt") for name in names)
    results = [read_text(path) for path in paths if path and path.stat().st_mtime >= since]
    places = {
        "notebooks": "each step, with its pictures",
        "figures": "PDF and PNG, each beside its numbers",
        "exports": "the tables above, and any returns",
        "model": "for rl.RewardModel.load",
        "policies": "each method's policy and its curve",
    }
    shown = {f"{run / name}/": what for name, what in places.items() if (run / name).is_dir()}
    if page := run.output("report.html"):
        shown = {str(page): "every failure beside a pass; open it in a browser"} | shown
    lines = [f"  {place:<{len(str(run)) + 13}}{what}" for place, what in shown.items()]
    return "\n".join(["", *results, "Where to look:", *lines])
