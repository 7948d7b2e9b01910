"""A folder of figures, each beside the table that it is drawn from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab import plots
from rewardlab.agents.diagnosis.associations import findings
from rewardlab.agents.diagnosis.tasks import causes
from rewardlab.data import Scores, is_rated, pass_rule
from rewardlab.errors import InputError
from rewardlab.evaluation.comparison import main_metrics
from rewardlab.evaluation.judging import judged
from rewardlab.evaluation.turn_credit import credit
from rewardlab.files.reading import PathLike, digest
from rewardlab.files.writing import as_path, write_csv, write_text
from rewardlab.plots import tables
from rewardlab.plots.markup import methods_by_measures, to_latex, to_markdown
from rewardlab.plots.style import Width
from rewardlab.plots.view import Viewer, all_rollouts, dialogue, extremes
from rewardlab.progress import progress_bar

_TEXT_COLUMNS = (
    "task goal rollout_id outcome user response reason closing patch metric level scorer source sources kind "
    "setting probe group method against data finding cause baseline feature"
).split()

CAPTIONS = {
    "causes": "The share of all tasks' failures that each cause explains.",
    "findings": "What goes with a better or a worse outcome. These are associations, not causes.",
    "methods": "Each method on each measure, as the mean over its seeds.",
    "transcript": "A better rollout beside a worse one. Blue turns earned most, orange ones least, "
    "and ◆ is the turn to blame.",
    "turn_rewards": "The same two rollouts as lines. Look for the turn where they differ.",
    "heatmap": "More rollouts, turn by turn. The better ones should be bluer.",
    "agreement": "How often the better of two rollouts has the higher total. Baselines are grey.",
    "credit": "How often the turn that mattered earns more than another turn of its rollout.",
    "by_position": "Where in a rollout the reward is paid, and where better and worse outcomes differ.",
    "by_kind": "What each kind of turn earns on average.",
    "total_vs_metric": "Totals at each level of a metric. The less they overlap, the better.",
    "system_ranking": "Systems in the reward's order. A marker on the diagonal agrees with it.",
    "probes": "How often a change that makes a rollout no better raises its total. Lower is better.",
    "weights": "What the reward pays for, and what it charges for.",
    "learning_curve": "The loss during training. The ring marks the fit that was kept.",
}
_ALSO_AS_TABLES = "agreement credit probes system_ranking sweep findings causes methods weights table".split()


def figure_tables(scores: Scores, *, dialogue_id: str | None = None) -> dict[str, pd.DataFrame]:
    """The numbers of every figure that the held-out scores allow, by the figure's name."""
    held = judged([scores]).first
    has_causes = not scores.corpus.is_chats and pass_rule(scores.corpus, scores.label)
    if is_rated(scores.corpus, scores.label):
        many = extremes(held, 6)
        pair = dialogue(scores, dialogue_id) if dialogue_id else extremes(held, 1).assign(task="", goal="")
    else:
        gaps = Viewer([held]).widest_gap()
        dialogue_id = dialogue_id or max(gaps, key=gaps.__getitem__)
        pair, many = dialogue(scores, dialogue_id), all_rollouts(scores, dialogue_id)
    kinds = tables.by_kind(held)
    words = ["task", "goal", "user", "response", "reason", "closing", "patch", "focus", "total"]
    by_name = {
        "causes": causes(scores).drop(columns="examples") if has_causes else pd.DataFrame(),
        "findings": findings(scores).drop(columns="examples") if scores.label else pd.DataFrame(),
        "transcript": pair,
        "turn_rewards": pair.drop(columns=words),
        "heatmap": many.drop(columns=words),
        "agreement": tables.accuracy(held),
        "credit": credit(held),
        "by_position": tables.by_position(held),
        "by_kind": kinds if len(kinds) > 1 else pd.DataFrame(),
    }
    for metric in main_metrics(held)[:4]:
        name = metric if metric.isidentifier() else digest(metric)[:8]
        by_name[f"total_vs_metric-{name}"] = tables.totals_by_metric(held, metric)
    if len(held.corpus.sources) > 1:
        by_name["system_ranking"] = tables.system_means(held)
    return {name: table for name, table in by_name.items() if len(table)}


def save_figures(
    by_name: dict[str, pd.DataFrame], folder: PathLike, *, width: Width | None = None
) -> list[Path]:
    """Write each table as CSV and draw it. A name is a plot's, with anything after a dash."""
    by_path = {as_path(folder) / f"{name}.csv": table for name, table in by_name.items()}
    return _draw_all({path: write_csv(table.round(4), path) for path, table in by_path.items()}, width)


def redraw(folder: PathLike, *, width: Width | None = None) -> list[Path]:
    """Draw every table in or below a folder again, as PDF and PNG. This needs no model."""
    if not (paths := sorted(Path(folder).rglob("*.csv"))):
        raise InputError(f"{folder} holds no tables to draw. Give a folder that the figures notebook wrote.")
    return _draw_all(dict(zip(paths, paths, strict=True)), width)


def read_table(path: PathLike) -> pd.DataFrame:
    """A figure's table, with its text as it was before spreadsheets were guarded against."""
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(_TEXT_COLUMNS):
        table[column] = table[column].fillna("").str.replace(r"^'(?=[-=+@\t\r])", "", regex=True)
    return table


def _draw_all(paths: Mapping[Path, Path], width: Width | None) -> list[Path]:
    """`paths` gives the name of each figure, and the file that holds its table. Returns the pictures."""
    pictures = []
    for path in progress_bar(paths, desc="Drawing", unit="figure"):
        kind = path.stem.partition("-")[0]
        table = read_table(paths[path])
        if kind != "table" and (kind not in plots.__all__ or kind in ("save", "to_latex")):
            raise InputError(f"{path} is named after no plot. Rename it, or move it out of this folder.")
        ax = None if kind == "table" else getattr(plots, kind)(table, **({"width": width} if width else {}))
        pictures += save_drawn(path, table, ax)
    return pictures


def save_drawn(path: Path, table: pd.DataFrame, ax: Any) -> list[Path]:
    """Beside `path`: the main tables for a paper, and the figure as PDF and PNG. Returns the PNG, if any."""
    if (kind := path.stem.partition("-")[0]) in _ALSO_AS_TABLES:
        printed = _for_a_paper(kind, table)
        write_text(path.with_suffix(".tex"), to_latex(printed, intervals=True))
        write_text(path.with_suffix(".md"), to_markdown(printed))
    return [] if ax is None else [plots.save(ax, path.with_suffix(suffix)) for suffix in (".pdf", ".png")][1:]


def _for_a_paper(kind: str, table: pd.DataFrame) -> pd.DataFrame:
    if kind == "methods":
        return methods_by_measures(table)
    if kind in ("findings", "causes"):
        without_ids = table.drop(columns=["behaviour", "tool", "argument", "value"], errors="ignore")
        return without_ids.assign(**{table.columns[0]: table.iloc[:, 0].str.replace("`", "")})
    if kind == "table":  # a gap in it is a measure that does not apply, not an undefined one
        return table.astype(object).fillna("–").infer_objects()
    return table
