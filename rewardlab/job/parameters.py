"""From a notebook's parameters to the library's arguments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rewardlab.agents.examples import tool_use_logs
from rewardlab.agents.steps.description import step_table
from rewardlab.data import Corpus, Scores, discounted_returns, masked
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.grades import graders_of, without_grades
from rewardlab.data.labels import with_metric
from rewardlab.data.simulator.restaurants import demo_corpus
from rewardlab.errors import InputError, NothingToLearn, listing, unknown
from rewardlab.evaluation.methods import by_data_set
from rewardlab.export.returns import FORMATS
from rewardlab.files.writing import write_json_lines
from rewardlab.reward.linear.kind import reader_class
from rewardlab.reward.model import RewardModel
from rewardlab.reward.neural.inputs import Style, turn_texts
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.reward.options import choose_kind, config_class
from rewardlab.reward.train import plan_of
from rewardlab.runs.folder import CHECKSUMS, RunFolder
from rewardlab.runs.functions import function, function_name, is_function_name
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of, refuse_unknown_parameters, retyped

Data = str | Sequence[str]

FEW_TASKS = 250  # with fewer, a share of them is too small a test, so all are tested, in folds
AUTO_FOLDS = 5
_FILES = ("data", "split", "outcomes", "labels")
# The runs of these notebooks are not the main job's.
_APART = ("sweep", "policy", "empathy", "simulator", "closed_loop", "methods")


def start(names: dict[str, Any], notebook: str) -> RunFolder:
    """Read and check the parameters among a notebook's `globals()`, in place. Returns its run's folder."""
    defaults = defaults_of(NOTEBOOKS / f"{notebook}.ipynb")
    names |= retyped(names, defaults)
    names |= {name: located(names[name]) for name in _FILES if name in defaults and name in names}
    if isinstance(failed := names.get("reading", {}).get("failed"), str):
        names["reading"] = names["reading"] | {"failed": function(failed)}
    check({name: names[name] for name in defaults if name in names})
    return folder(names["data"], names["out"], notebook)


def folder(data: Data, out: str, notebook: str = "train") -> RunFolder:
    """`out`, or a folder in runs/ named after the data. It is refused if it holds a run on other data."""
    refuse_unknown_parameters()
    name = "agents" if notebook == "agents" else "demo"
    if data:
        name = _paths(data)[0].absolute().name.partition(".")[0]
    name = f"{name}-{notebook}" if notebook in _APART else name
    run = RunFolder(out).expanduser() if out else RunFolder("runs", name)
    pd.set_option("display.html.use_mathjax", False)  # users' dollar signs are no mathematics
    if data:
        run.require_data(_paths(data))
    return run


def _paths(data: Data) -> list[Path]:
    return [Path(located(path)).expanduser() for path in ([data] if isinstance(data, str | Path) else data)]


def load(data: Data, *, label: Any = None, **parameters: Any) -> Corpus:
    """The user's data, or the demo if there is none. Parameters that are empty are not passed on."""
    options = {name: value for name, value in parameters.items() if value not in (None, "", [])}
    for name in options.keys() & {"outcomes", "labels"}:
        options[name] = located(options[name])
    source = _paths(data) if data else demo_corpus()
    if isinstance(options.get("failed"), str):
        options["failed"] = function(options["failed"])
    if not is_function_name(label):
        return load_corpus(source, label=label, **options)
    corpus = load_corpus(source, **options)
    name = function_name(function(label))
    return with_metric(corpus, name, function(label)).with_given(label={name: 1.0})


def located(path: Any) -> Any:
    """A run's notebooks lie in a folder of their own, while people name paths from the folder above."""
    if not path or not isinstance(path, str | Path) or Path(path).expanduser().exists():
        return path
    is_in_run = (Path.cwd().parent / CHECKSUMS).is_file()
    above = (folder / path for folder in (Path.cwd().parents if is_in_run else ()))
    return next((str(candidate) for candidate in above if candidate.exists()), path)


def for_a_judge(corpus: Corpus) -> Corpus:
    """With secrets masked, and without the messages that give the outcome away."""
    return masked(without_grades(corpus, graders_of(corpus)))


def as_read(corpus: Corpus, options: Mapping[str, Any]) -> pd.DataFrame:
    """The first rollout of several turns, as the model that these keywords train will read it."""
    rollout = next((one for one in for_a_judge(corpus).rollouts if len(one.turns) > 2), corpus.rollouts[0])
    kind, _ = choose_kind(corpus, options, None)
    if kind == "trace":
        return step_table(Corpus.from_rollouts([rollout])).drop(columns=["dialogue_id", "rollout_id"]).head(4)
    said = [response[:300] for response in rollout.responses]
    if kind != "neural":
        config = config_class(kind)(**({"reaction": options["reaction"]} if "reaction" in options else {}))
        noticed = reader_class(kind).of(config, corpus, None, quiet=True).texts(rollout)
        features = [listing(of_turn, 6) for of_turn in noticed]
        return pd.DataFrame({"the system said": said, "its features": features}).head(4)
    form = options.get("input", "published" if options.get("preset") else "ledger")
    texts = turn_texts(rollout, Style.of(corpus, form, options.get("action", "response")))
    read = [" ".join(text[:4] if text.silence is None else text[:2])[:500] for text in texts]
    return pd.DataFrame({"the system said": said, "the network reads": read}).head(4)


def require_same_run(run: Path, corpus: Corpus, options: Mapping[str, Any]) -> None:
    """Refuse now what `rl.train(corpus, out=run, **options)` would, before a notebook writes anything."""
    try:
        plan_of(corpus, out=run, **options)
    except NothingToLearn as why:
        if (run / "run.json").exists():
            raise InputError(f"{run} holds a run on other data. Choose another out. {why}") from None


def model_of(run: Path, features: str = "") -> RewardModel:
    return RewardModel.load(run, features=function(features) if features else None)


def example_logs(run: Path) -> str:
    """Write the generated tool-use logs into a run's folder, and return their path."""
    if (run / "run.json").exists() and not (run / "example_logs.jsonl").exists():
        advice = "Give its data, or another out."
        raise InputError(f"{run} holds a run on other data than the generated logs. {advice}")
    return str(write_json_lines(run / "example_logs.jsonl", tool_use_logs()))


def split(
    corpus: Corpus,
    file: str,
    folds: int | None,
    unseen_sources: Sequence[str] = (),
    hold_out: Mapping[str, Any] | None = None,
    tasks: int | None = None,
) -> tuple[Corpus, Corpus, Corpus, int | None]:
    """Train, valid, test and the number of folds: None decides by the corpus's size, 0 means none.

    `tasks` keeps that many, in the parts that they have in the whole corpus.
    """
    kept = corpus.sample(tasks)
    count = len(set(kept.copies.values()))
    # People read all of their rated conversations, so each is scored by a fit that never saw its rating.
    if folds is None and not (file or hold_out) and (count < FEW_TASKS or corpus.is_chats):
        folds = max(2, min(AUTO_FOLDS, count))
    if file and hold_out:
        raise InputError("Give a split file or hold_out, not both.")
    if file or hold_out:
        train, valid, test = corpus.split(valid=0.15, test=hold_out) if hold_out else corpus.split_by(file)
    else:
        train, valid, test = corpus.split(valid=0, test=0) if folds else corpus.split(valid=0.1, test=0.15)
    if tasks:
        ids = set(kept.ids)
        train, valid, test = (part.filter(lambda r: r.dialogue_id in ids) for part in (train, valid, test))
    if not folds and not len(test):
        raise InputError("The split leaves no test task to judge the reward on. Add some, or pass folds 5.")
    corpus.without_sources(unseen_sources)  # checks the names
    train, valid = (part.filter(lambda r: r.source not in unseen_sources) for part in (train, valid))
    return train, valid, test, folds or None


def training_options(options: Mapping[str, Any], *, demo: bool, **parameters: Any) -> dict[str, Any]:
    """The parameters that were set, as keywords of `rl.train`. The demo needs no download."""
    chosen = {name: value for name, value in parameters.items() if value not in (None, "")}
    return ({"if_neural": {"encoder": SCRATCH, "max_epochs": 6}} if demo else {}) | chosen | dict(options)


def policy_options(options: Mapping[str, Any], *, demo: bool, **parameters: Any) -> dict[str, Any]:
    """Keywords of `policy.make_settings`. The demo is small, so a new policy needs more and larger steps."""
    chosen = parameters | dict(options)
    quick = {"batch_size": 16, "learning_rate": 3e-3, "dropout": 0.1, "fold_epochs": 4, "episodes": 600}
    return (quick if demo and chosen["policy"] == SCRATCH else {}) | chosen


def scores_of(runs: Sequence[str]) -> list[Scores]:
    """Other runs' scores, each named after its folder."""
    return [Scores.load(located(run)).renamed(Path(run).name) for run in runs]


def export_plan(run: Path, scores: Scores, format: str, gamma: float | None) -> tuple[Path, str, float]:
    """The path, format and γ of a run's export. CASPI's data goes back as CASPI's file."""
    format = format or ("caspi" if scores.corpus.origin.k else "parquet")
    if format == "caspi":
        return run / "exports", format, gamma or 0.0
    name = "turns.jsonl" if format == "trl" else f"returns.{format}"
    return run / "exports" / name, format, 0.9 if gamma is None else gamma


def check(parameters: Mapping[str, Any]) -> None:
    """Refuse now what a later notebook would refuse only after training."""
    discounted_returns([], parameters.get("gamma") or 0)
    for name, known in (("format", FORMATS), ("width", ("single", "double"))):
        if parameters.get(name) and parameters[name] not in known:
            raise unknown(name, parameters[name], known)
    scores_of(parameters.get("others", ()))
    if isinstance(methods := parameters.get("methods"), Mapping) and methods:
        for of_data in by_data_set(methods).values():
            scores_of([run for runs in of_data.values() for run in runs])
    functions = [parameters.get("outcome"), parameters.get("features"), *parameters.get("probes", ())]
    for name in filter(None, functions):
        function(name)
    if parameters.get("resamples", 1) < 1:
        raise InputError("resamples must be at least 1.")
