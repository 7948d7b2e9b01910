"""What a run leaves: its tables and figures in its folder, and the text that a command prints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, Image, Markdown, Pretty, display

from rewardlab.agents.diagnosis.attempts import attempts_of
from rewardlab.agents.diagnosis.tasks import cause_table, pass_rate_sentence
from rewardlab.data import Corpus, Scores
from rewardlab.data.outcomes import corpus_of
from rewardlab.display import number
from rewardlab.evaluation import verdicts
from rewardlab.evaluation.blaming import Blame, blame_table
from rewardlab.evaluation.methods import by_data_set, compare_methods, differing_settings, winners
from rewardlab.evaluation.trust import can_be_judged
from rewardlab.files.reading import read_text
from rewardlab.files.writing import write_csv, write_json, write_text
from rewardlab.job.parameters import located
from rewardlab.plots.explorer.pages import findings_html
from rewardlab.plots.markup import as_text, by_method, methods_by_measures, to_markdown, with_intervals
from rewardlab.plots.tables import strongest
from rewardlab.runs.folder import RunFolder

_FOLDERS = r"(?<!\S)(?:[A-Z]:)?[/\\]\S*[/\\]"
_PRINTED = 8  # causes, and findings


def _image(picture: Path) -> Any:
    return Image(picture.read_bytes(), retina=True)


def keep(run: Path, **tables: pd.DataFrame) -> None:
    for name, table in tables.items():
        write_csv(table, run / "exports" / f"{name}.csv")


def keep_verdict(run: Path, verdict: verdicts.Verdict) -> None:
    write_text(run / "exports" / "verdict.txt", f"{verdict}\n")
    write_json(run / "exports" / "verdict.json", verdict.as_json())


def verdict_of(run: Path, scores: Scores) -> Any:
    """The verdict that `compare` saved, with its probes, or else one from the scores alone."""
    if saved := RunFolder(run).export("verdict.txt"):
        return Pretty(read_text(saved))
    unjudged = Pretty("This reward was judged on no held-out tasks.")
    return verdicts.verdict(scores) if can_be_judged(scores) else unjudged


def keep_findings(run: Path, data: Corpus | Scores, table: pd.DataFrame, behaviours: Any = None) -> Any:
    """Save the findings, the causes, and the blame for each failure. Returns the findings for display."""
    blame = Blame(data, behaviours)
    rollouts = corpus_of(data).rollouts
    shares = cause_table(blame, rollouts)
    keep(run, findings=table, causes=shares, blame=blame_table(blame, rollouts))
    write_text(run / "exports" / "findings.txt", diagnosis_text(data, shares, table))
    return HTML(findings_html(table))


def keep_methods(
    run: Path, methods: Mapping[str, Any], baseline: str, resamples: int = 1000, width: Any = ""
) -> list[Any]:
    """Compare named methods, and save the tables and the figure. Returns what a notebook shows of them."""
    from rewardlab.plots.figures import save_figures

    methods = {
        data: {name: list(map(located, runs)) for name, runs in of_data.items()}
        for data, of_data in by_data_set(methods).items()
    }
    table = compare_methods(methods, baseline=baseline or None, resamples=resamples)
    settings = differing_settings(methods)
    tables = {"methods": table} | ({"table-settings": settings} if len(settings) else {})
    [picture] = save_figures(tables, run / "figures", width=width or None)
    text = to_markdown(methods_by_measures(table))
    if len(methods) == 1:
        text += f"\n{winners(methods)}\n"
    write_text(run / "exports" / "methods.txt", text)
    return [*([as_text(settings)] if len(settings) else []), _image(picture), Markdown(text)]


def keep_results(run: Path, table: pd.DataFrame, headline: Sequence[str] = ()) -> None:
    """A table of methods as CSV, and its `headline` metrics as the text that the command prints."""
    keep(run, results=table)
    shown = table[table["metric"].isin(headline)] if headline else table
    write_text(run / "exports" / "results.txt", by_method(shown).to_string() + "\n")


def keep_sweep(run: Path, table: pd.DataFrame, failures: pd.DataFrame) -> None:
    from rewardlab.plots.figures import save_figures

    save_figures({"sweep": table}, run / "figures")
    errors = failures["error"].astype(str).str.replace(_FOLDERS, "", regex=True)
    rows = failures.assign(error=errors).itertuples()
    failed = "".join(f"Failed: {row.setting}, seed {row.seed}: {row.error}\n" for row in rows)
    write_text(run / "exports" / "sweep.txt", f"{with_intervals(table).to_string(index=False)}\n{failed}")


def draw(run: Path, **tables: pd.DataFrame) -> None:
    """Show each table as the plot of its name, and save both. Text after `__` only tells files apart."""
    from rewardlab.plots.figures import save_figures

    for name, table in tables.items():
        [picture] = save_figures({name.replace("__", "-"): table}, run / "figures")
        display(_image(picture))


def figure_tables(run: Path, scores: Scores, dialogue_id: str = "") -> dict[str, pd.DataFrame]:
    """The numbers of every figure that a run allows, by the figure's name."""
    from rewardlab.plots import figures

    tables = figures.figure_tables(scores, dialogue_id=str(dialogue_id))
    # These need the model or an outcome function, so they come from earlier notebooks.
    for name in ("credit", "probes"):
        if (path := RunFolder(run).export(f"{name}.csv")) and (table := figures.read_table(path))["n"].any():
            tables[name] = table
    if path := RunFolder(run).export("weights.csv"):
        tables["weights"] = strongest(figures.read_table(path))
    if (path := run / "history.jsonl").is_file():
        history = pd.read_json(path, lines=True)
        tables |= {"learning_curve": history} if history["fold"].duplicated().any() else {}
    return tables


def keep_figure(run: Path, tables: Mapping[str, pd.DataFrame], name: str, ax: Any) -> None:
    """Save a figure as PDF and PNG beside its table, and show it."""
    from rewardlab.plots.figures import save_drawn

    write_csv(tables[name].round(4), path := run / "figures" / f"{name}.csv")
    [picture] = save_drawn(path, tables[name], ax)
    display(_image(picture))


def draw_figures(run: Path, scores: Scores, *, dialogue_id: str = "", width: Any = "") -> dict[Path, str]:
    """Draw all of a run's figures into its folder. Returns each PNG with its caption."""
    from rewardlab.plots.figures import CAPTIONS, save_figures

    pictures = save_figures(figure_tables(run, scores, dialogue_id), run / "figures", width=width or None)
    return {picture: CAPTIONS[picture.stem.partition("-")[0]] for picture in pictures}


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
