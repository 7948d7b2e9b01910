"""The `rewardlab` command: what notebooks cannot do for themselves."""

import argparse
import io
import sys
import time
from collections import ChainMap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rewardlab import __version__
from rewardlab.cli.execution import MAIN_JOB, NotebookError, execute, find_notebook
from rewardlab.errors import InputError, listing
from rewardlab.files.reading import read_text
from rewardlab.files.writing import write_json, write_text
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of, typed

Add = Callable[..., object]  # a parser's `add_argument`
_PATHS = {"data", "split", "outcomes", "labels", "behaviours", "others", "methods", "reward_model"}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        return options.command(options) or 0
    except (InputError, NotebookError, OSError) as error:
        print(f"rewardlab: {error}", file=sys.stderr)
        if options.error_file:
            write_json(options.error_file, {"error": str(error)})
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nrewardlab: interrupted. Run the same command to go on.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rewardlab", description="Learn what each turn was worth.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--error-file", type=Path, help=argparse.SUPPRESS)  # for sweeps
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable[[argparse.Namespace], int | None], about: str) -> Add:
        """Returns the function that adds its arguments."""
        own = commands.add_parser(name, help=about)
        own.set_defaults(command=action)
        return own.add_argument

    _add_data(command("inspect", _inspect, "show what is understood of some logs"))

    add = command("score", _score, "score new logs with a trained model; they need no outcomes")
    add("model", type=Path, help="a run's folder, or a model's")
    _add_data(add)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--features", metavar="MODULE:FUNCTION", help="if the model was trained with one")

    add = command("check", _check, "exit with 1 if a run's figures miss their bounds")
    add("run", type=Path)
    for bound, example in (("min", "success=0.8"), ("max", "probes=0.1")):
        add(f"--{bound}", action="append", default=[], metavar="NAME=VALUE", help=f"such as {example}")
    add("--against", type=Path, metavar="RUN", help="an earlier run: fail on a clear drop in passes")
    add("--pass-at", type=float, help="the outcome from which a run counts as passed")

    add = command("run", _run, "run notebooks with checked parameters")
    add("notebooks", nargs="*", metavar="NOTEBOOK", help=f"a name or a path; by default {' '.join(MAIN_JOB)}")
    setting = "set a parameter, such as -p data logs.jsonl"
    add("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help=setting)

    add = command("init", _init, "copy the notebooks into a folder, to edit them")
    add("folder", type=Path)

    add = command("download", _download, "fetch a public data set, pinned and checksummed")
    add("name", help="workbench, multiwoz, uss, camrest or dailydialog")
    add("--to", metavar="FOLDER", help="by default data/NAME")
    add("--mirror", metavar="URL", help="a server with the same paths as raw.githubusercontent.com")

    add = command("redraw", _redraw, "draw a folder's figures again from the tables beside them")
    add("folder", type=Path)
    add("--width", choices=("single", "double"), help="by default each figure's own")
    return parser


def _add_data(add: Add) -> None:
    add("data", nargs="+", help="files or folders")
    add("--fields", default="{}", help='your names for the fields: \'{"dialogue_id": "task.id"}\'')
    add("--format", help="the reader, such as inspect or chat, where the guess is wrong")
    add("--outcomes", metavar="FILE", help="a table of outcomes, joined by id")
    add("--speakers", default="[]", help="the agents whose turns earn rewards")
    add("--label", help="a metric, or weights such as '{\"cost\": -1}'")
    add("--pass-at", type=float, help="the outcome from which a run counts as passed")
    add("--writes", default="[]", help="all the tools that change something")
    add("--failed", metavar="MODULE:FUNCTION", help="says whether a call failed")
    add("--group-by", metavar="FIELD", help="names the groups of tasks that stay together")
    add("--no-join-tasks", action="store_true", help="keep equal runs with their own ids apart")
    add("--expected", metavar="FIELD", help="holds the task's right calls")
    add("--keep-grades", action="store_true", help="let models and findings read a grader's reply")


# Each command imports what it needs, so that `--help` stays quick.
def _inspect(options: argparse.Namespace) -> None:
    from rewardlab.cli.logs import inspect

    inspect(options)


def _score(options: argparse.Namespace) -> None:
    from rewardlab.cli.logs import score

    score(options)


def _check(options: argparse.Namespace) -> int:
    from rewardlab.cli.checks import check

    return check(options)


def _run(options: argparse.Namespace) -> None:
    from rewardlab.job.outputs import report
    from rewardlab.job.parameters import check, folder

    notebooks = {path: defaults_of(path) for path in map(find_notebook, options.notebooks or MAIN_JOB)}
    defaults = dict(ChainMap(*notebooks.values()))
    given = typed(dict(options.p), defaults)
    first = next(iter(notebooks))
    start = time.time()
    check(given)
    if defaults.get("out") == "..":  # a notebook that a run saved in its folder
        defaults["out"] = str(first.resolve().parents[1])
    chosen = defaults | given
    out = folder(chosen.get("data", ""), chosen.get("out", ""), first.stem)
    names_runs = not isinstance(given.get("methods"), list)  # a list names methods
    paths = [name for name in given if name in _PATHS and (name != "methods" or names_runs)]
    given |= {name: _absolute(given[name]) for name in paths}
    given["out"] = str(out.absolute())
    for number, (path, declared) in enumerate(notebooks.items(), 1):
        print(f"[{number}/{len(notebooks)}] {path.stem}", file=sys.stderr, flush=True)
        own = {name: value for name, value in given.items() if name in declared}
        execute(path, own, out / "notebooks" / path.name)
    print(report(out, start))


def _absolute(value: Any) -> Any:
    """So that the saved notebooks run again from where they lie."""
    if isinstance(value, dict):
        return {name: _absolute(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_absolute, value))
    return str(path.absolute()) if value and (path := Path(str(value)).expanduser()).exists() else value


def _init(options: argparse.Namespace) -> None:
    texts = {options.folder / path.name: read_text(path) for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    if edited := [path for path, text in texts.items() if path.exists() and read_text(path) != text]:
        raise InputError(f"These would be overwritten: {listing(edited)}. Choose another folder.")
    for path, text in texts.items():
        write_text(path, text)
    print(f"Copied {len(texts)} notebooks. Open them with: jupyter lab {options.folder}")


def _download(options: argparse.Namespace) -> None:
    from rewardlab.cli.download import DATASETS, GITHUB, download

    folder = download(options.name, options.to, mirror=options.mirror or GITHUB)
    about = DATASETS[options.name]
    run = f"rewardlab run {about.get('notebook', '')}".strip()
    split = Path(folder).with_name(f"{options.name}.split.json")
    print(f"{about['credit']}\nNext: {run} -p data {folder}" + f" -p split {split}" * split.is_file())


def _redraw(options: argparse.Namespace) -> None:
    from rewardlab.plots.figures import redraw

    print(f"Drew {len(redraw(options.folder, width=options.width))} figures in {options.folder}.")
