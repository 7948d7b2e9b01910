"""The `rewardlab` command: what notebooks cannot do for themselves."""

import argparse
import io
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rewardlab import __version__
from rewardlab.cli.execution import MAIN_JOB, NotebookError, execute, find_notebook
from rewardlab.data.files.writing import write_json, write_text
from rewardlab.errors import InputError, listing
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of, typed

_PATHS = ("data", "split", "outcomes", "labels", "behaviours", "others", "methods", "reward_model")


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

    inspect = commands.add_parser("inspect", help="show what is understood of some logs")
    _add_data(inspect)
    inspect.set_defaults(command=_inspect)

    score = commands.add_parser("score", help="score new logs with a trained model; they need no outcomes")
    score.add_argument("model", type=Path, help="a run's folder, or a model's")
    _add_data(score)
    score.add_argument("--out", type=Path, required=True, metavar="DIR")
    score.add_argument("--features", metavar="MODULE:FUNCTION", help="if the model was trained with one")
    score.set_defaults(command=_score)

    check = commands.add_parser("check", help="exit with 1 if a run's figures miss their bounds")
    check.add_argument("run", type=Path)
    for bound, example in (("min", "success=0.8"), ("max", "probes=0.1")):
        check.add_argument(
            f"--{bound}", action="append", default=[], metavar="NAME=VALUE", help=f"such as {example}"
        )
    check.add_argument(
        "--against", type=Path, metavar="RUN", help="an earlier run: fail on a clear drop in passes"
    )
    check.add_argument("--pass-at", type=float, help="the outcome from which a run counts as passed")
    check.set_defaults(command=_check)

    run = commands.add_parser("run", help="run notebooks with checked parameters")
    run.add_argument(
        "notebooks", nargs="*", metavar="NOTEBOOK", help=f"a name or a path; by default {' '.join(MAIN_JOB)}"
    )
    run.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter, such as -p data logs.jsonl",
    )
    run.set_defaults(command=_run)

    init = commands.add_parser("init", help="copy the notebooks into a folder, to edit them")
    init.add_argument("folder", type=Path)
    init.set_defaults(command=_init)

    download = commands.add_parser("download", help="fetch a public data set, pinned and checksummed")
    download.add_argument("name", help="workbench, multiwoz, uss, camrest or dailydialog")
    download.add_argument("--to", metavar="FOLDER", help="by default data/NAME")
    download.add_argument(
        "--mirror", metavar="URL", help="a server with the same paths as raw.githubusercontent.com"
    )
    download.set_defaults(command=_download)

    redraw = commands.add_parser("redraw", help="draw a folder's figures again from the tables beside them")
    redraw.add_argument("folder", type=Path)
    redraw.add_argument("--width", choices=("single", "double"), help="by default each figure's own")
    redraw.set_defaults(command=_redraw)
    return parser


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", help="files or folders")
    parser.add_argument(
        "--fields", default="{}", help='your names for the fields: \'{"dialogue_id": "task.id"}\''
    )
    parser.add_argument("--format", help="the reader, such as inspect or chat, where the guess is wrong")
    parser.add_argument("--outcomes", metavar="FILE", help="a table of outcomes, joined by id")
    parser.add_argument("--speakers", default="[]", help="the agents whose turns earn rewards")
    parser.add_argument("--label", help="a metric, or weights such as '{\"cost\": -1}'")
    parser.add_argument("--pass-at", type=float, help="the outcome from which a run counts as passed")
    parser.add_argument("--writes", default="[]", help="all the tools that change something")
    parser.add_argument("--failed", metavar="MODULE:FUNCTION", help="says whether a call failed")
    parser.add_argument("--group-by", metavar="FIELD", help="names the groups of tasks that stay together")
    parser.add_argument(
        "--no-join-tasks", action="store_true", help="keep equal runs with their own ids apart"
    )
    parser.add_argument("--expected", metavar="FIELD", help="holds the task's right calls")
    parser.add_argument(
        "--keep-grades", action="store_true", help="let models and findings read a grader's reply"
    )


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
    from rewardlab.job.parameters import check, folder
    from rewardlab.job.summaries import report

    notebooks = {path: defaults_of(path) for path in map(find_notebook, options.notebooks or MAIN_JOB)}
    defaults = {
        name: value for of_notebook in reversed(notebooks.values()) for name, value in of_notebook.items()
    }
    given = typed(dict(options.p), defaults)
    first = next(iter(notebooks))
    start = time.time()
    check(given)
    if defaults.get("out") == "..":  # a notebook that a run saved in its folder
        defaults["out"] = str(first.resolve().parents[1])
    chosen = defaults | given
    out = folder(chosen.get("data", ""), chosen.get("out", ""), first.stem)
    given = {
        name: _absolute(value)
        if name in _PATHS and not (name == "methods" and isinstance(value, list))
        else value
        for name, value in given.items()
    }
    given["out"] = str(out.absolute())
    for number, (path, declared) in enumerate(notebooks.items(), 1):
        print(f"[{number}/{len(notebooks)}] {path.stem}", file=sys.stderr, flush=True)
        execute(
            path,
            {name: value for name, value in given.items() if name in declared},
            out / "notebooks" / path.name,
        )
    print(report(out, start))


def _absolute(value: Any) -> Any:
    """So that the saved notebooks run again from where they lie."""
    if isinstance(value, dict):
        return {name: _absolute(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_absolute, value))
    return str(path.absolute()) if value and (path := Path(str(value)).expanduser()).exists() else value


def _init(options: argparse.Namespace) -> None:
    texts = {
        options.folder / path.name: path.read_text(encoding="utf-8")
        for path in sorted(NOTEBOOKS.glob("*.ipynb"))
    }
    if edited := [
        path for path, text in texts.items() if path.exists() and path.read_text(encoding="utf-8") != text
    ]:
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
