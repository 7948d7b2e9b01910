"""What the notebooks share: from their parameters to the library's calls, and a run's files.

Copied notebooks import these names, so they stay supported.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rewardlab.core.corpus import Corpus
from rewardlab.core.returns import discounted_returns
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.export.returns import FORMATS, write_csv
from rewardlab.formats.load import load_corpus
from rewardlab.plots.markup import by_method, side_by_side, with_intervals
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.simulator.restaurants import demo_corpus
from rewardlab.simulator.tool_use import tool_use_logs
from rewardlab.storage.reading import read_text
from rewardlab.storage.writing import write_json_lines, write_text

if TYPE_CHECKING:
    from rewardlab.analysis.verdicts import Verdict

__all__ = [
    "as_text",
    "by_method",
    "draw",
    "draw_figures",
    "example_logs",
    "export_plan",
    "folder",
    "function",
    "keep",
    "keep_results",
    "keep_sweep",
    "keep_verdict",
    "load",
    "scores_of",
    "side_by_side",
    "split",
    "training_options",
    "with_intervals",
]

FEW_DIALOGUES = 250  # with fewer, a tenth is too small a test, so every dialogue takes its turn
AUTO_FOLDS = 5
_APART = ("sweep", "policy", "empathy", "simulator")  # notebooks whose runs are not the main job's


def folder(data: str, out: str, notebook: str = "train") -> Path:
    """`out`, or else a folder in runs/ named after the data."""
    name = (
        Path(data).absolute().name.partition(".")[0] if data else "agents" if notebook == "agents" else "demo"
    )
    return (
        Path(out).expanduser() if out else Path("runs", f"{name}-{notebook}" if notebook in _APART else name)
    )


def load(
    data: str, *, fields: Mapping[str, str] | None = None, caspi_k: int | None = None, caspi_metric: str = ""
) -> Corpus:
    """The user's data, or the demo if there is none."""
    if not data:
        return demo_corpus()
    return load_corpus(data, fields=fields, caspi_k=caspi_k, caspi_metric=caspi_metric or None)


def example_logs(run: Path) -> str:
    """Write the generated tool-use logs into a run's folder, and return their path."""
    write_json_lines(run / "example_logs.jsonl", tool_use_logs())
    return str(run / "example_logs.jsonl")


def split(
    corpus: Corpus, file: str, folds: int | None, unseen_sources: Sequence[str] = ()
) -> tuple[Corpus, Corpus, Corpus, int | None]:
    """Train, valid, test and the number of folds: None decides by the corpus's size, 0 means none."""
    if folds is None and not file and len(corpus) < FEW_DIALOGUES:
        folds = max(2, min(AUTO_FOLDS, len(corpus)))
    if file:
        train, valid, test = corpus.split_by(file)
    else:
        train, valid, test = corpus.split(valid=0, test=0) if folds else corpus.split(valid=0.1, test=0.15)
    if not folds and not len(test):
        raise InputError(
            "The split leaves no test dialogue to judge the reward on. Add some, or pass folds 5."
        )
    corpus.without_sources(unseen_sources)  # checks the names
    train, valid = (
        part.filter(lambda rollout: rollout.source not in unseen_sources) for part in (train, valid)
    )
    return train, valid, test, folds or None


def training_options(options: Mapping[str, Any], *, demo: bool, **parameters: Any) -> dict[str, Any]:
    """The parameters that were set, as keywords of `rl.train`. The demo needs no download."""
    chosen = {name: value for name, value in parameters.items() if value not in (None, "")}
    return ({"encoder": SCRATCH, "max_epochs": 6} if demo else {}) | chosen | dict(options)


def policy_options(options: Mapping[str, Any], *, demo: bool, **parameters: Any) -> dict[str, Any]:
    """Keywords of `policy.make_settings`. The demo is small, so a new policy needs more and larger steps."""
    chosen = parameters | dict(options)
    quick = {"batch_size": 16, "learning_rate": 5e-3, "dropout": 0.1, "episodes": 600}
    return (quick if demo and chosen["policy"] == SCRATCH else {}) | chosen


def function(name: str) -> Callable[..., Any]:
    """The user's function, named as `module:function`."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot find the function {name!r} ({error}). Name it as module:function."
        ) from None
    if not callable(found):
        raise InputError(f"{name!r} is no function. Name one as module:function.")
    return found


def scores_of(runs: Sequence[str]) -> list[Scores]:
    """Other runs' scores, each named after its folder."""
    return [Scores.load(run).renamed(Path(run).name) for run in runs]


def keep(run: Path, **tables: pd.DataFrame) -> None:
    for name, table in tables.items():
        write_csv(table, run / "exports" / f"{name}.csv")


def keep_verdict(run: Path, verdict: "Verdict") -> None:
    write_text(run / "exports" / "verdict.txt", f"{verdict}\n")


def keep_results(run: Path, table: pd.DataFrame, headline: Sequence[str] = ()) -> None:
    """A table of methods as CSV, and its `headline` metrics as the text that the command prints."""
    keep(run, results=table)
    shown = table[table["metric"].isin(headline)] if headline else table
    write_text(run / "exports" / "results.txt", by_method(shown).to_string() + "\n")


def as_text(table: pd.DataFrame) -> Any:
    """A table of people's words, whole and aligned left."""
    look = [{"selector": "td, th", "props": "text-align: left; vertical-align: top"}]
    styled = (
        table.style.format(escape="html").format_index(escape="html", axis=1).hide().set_table_styles(look)
    )
    return styled.set_table_attributes('class="tex2jax_ignore mathjax_ignore"')


def draw(run: Path, **tables: pd.DataFrame) -> None:
    """Show each table as the plot of its name, and save both. Text after `__` only tells files apart."""
    from IPython.display import Image, display

    from rewardlab.plots.figures import save_figures

    for name, table in tables.items():
        [picture] = save_figures({name.replace("__", "-"): table}, run / "figures")
        display(Image(picture.read_bytes(), retina=True))


def keep_sweep(run: Path, table: pd.DataFrame, failures: pd.DataFrame) -> None:
    from rewardlab.plots.figures import save_figures

    save_figures({"sweep": table}, run / "figures")
    failed = [f"Failed: {row.setting}, seed {row.seed}: {row.error}" for row in failures.itertuples()]
    write_text(
        run / "exports" / "sweep.txt", "\n".join([with_intervals(table).to_string(index=False), *failed, ""])
    )


def export_plan(run: Path, scores: Scores, format: str, gamma: float | None) -> tuple[Path, str, float]:
    """The path, format and γ of a run's export. CASPI's data goes back as CASPI's file."""
    format = format or ("caspi" if "k" in scores.corpus.origin else "parquet")
    if format == "caspi":
        return run / "exports", format, gamma or 0.0
    return run / "exports" / f"returns.{format}", format, 0.9 if gamma is None else gamma


def draw_figures(run: Path, scores: Scores, *, dialogue_id: str = "", width: Any = "") -> dict[Path, str]:
    """Draw all of a run's figures into its folder. Returns each PNG with its caption."""
    from rewardlab.plots.figures import CAPTIONS, figure_tables, read_table, save_figures

    tables = figure_tables(scores, dialogue_id=dialogue_id)
    # These need the model or an outcome function, so they come from earlier notebooks.
    for name in ("credit", "probes"):
        if (path := run / "exports" / f"{name}.csv").is_file() and (table := read_table(path))["n"].any():
            tables[name] = table
    if (history := run / "history.jsonl").is_file():
        tables["learning_curve"] = pd.read_json(history, lines=True)
    pictures = save_figures(tables, run / "figures", width=width or None)
    return {picture: CAPTIONS[picture.stem.partition("-")[0]] for picture in pictures}


def check(parameters: Mapping[str, Any]) -> None:
    """Refuse now what a later notebook would refuse only after training."""
    discounted_returns([], parameters.get("gamma") or 0)
    for name, known in (("format", FORMATS), ("width", ("single", "double"))):
        if parameters.get(name) and parameters[name] not in known:
            raise unknown(name, parameters[name], known)
    scores_of(parameters.get("others", ()))
    for name in filter(None, [parameters.get("outcome"), *parameters.get("probes", ())]):
        function(name)
    if parameters.get("resamples", 1) < 1:
        raise InputError("resamples must be at least 1.")


def report(run: Path) -> str:
    """The headline result, and where to look."""
    paths = (run / "exports" / f"{name}.txt" for name in ("verdict", "sweep", "results"))
    results = [read_text(path) for path in paths if path.is_file()]
    places = {
        "notebooks": "the story, with its pictures",
        "figures": "PDF and PNG, each beside its numbers",
        "exports": "the tables above, and any returns",
        "model": "for rl.RewardModel.load",
        "policies": "each method's policy and its curve",
    }
    lines = [
        f"  {f'{run / name}/':<{len(str(run)) + 13}}{what}"
        for name, what in places.items()
        if (run / name).is_dir()
    ]
    return "\n".join(["", *results, "Where to look:", *lines])
