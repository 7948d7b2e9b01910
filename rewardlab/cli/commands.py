"""The `rewardlab` command: what notebooks cannot do for themselves."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from rewardlab import __version__
from rewardlab.cli.execution import MAIN_JOB, NOTEBOOKS, NotebookError, execute, find_notebook
from rewardlab.cli.parameters import defaults_of, typed
from rewardlab.errors import InputError, listing
from rewardlab.storage.writing import write_text


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
    except (InputError, NotebookError, OSError) as error:
        print(f"rewardlab: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nrewardlab: interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rewardlab", description="Learn what each turn was worth.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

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
    download.add_argument("name", help="multiwoz, camrest or dailydialog")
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


def _run(options: argparse.Namespace) -> None:
    from rewardlab import job

    notebooks = {path: defaults_of(path) for path in map(find_notebook, options.notebooks or MAIN_JOB)}
    defaults = {name: value for own in reversed(notebooks.values()) for name, value in own.items()}
    given = typed(dict(options.p), defaults)
    job.check(given)
    chosen = defaults | given
    # Absolute, so that the saved notebooks run again from where they lie.
    out = job.folder(chosen.get("data", ""), chosen.get("out", ""), next(iter(notebooks)).stem)
    given |= {
        name: str(Path(given[name]).expanduser().absolute()) for name in ("data", "split") if given.get(name)
    }
    given["out"] = str(out.absolute())
    for number, (path, own) in enumerate(notebooks.items(), 1):
        print(f"[{number}/{len(notebooks)}] {path.stem}", file=sys.stderr, flush=True)
        execute(
            path, {name: value for name, value in given.items() if name in own}, out / "notebooks" / path.name
        )
    print(job.report(out))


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
    from rewardlab.formats.download import DATASETS, GITHUB, download

    folder = download(options.name, options.to, mirror=options.mirror or GITHUB)
    about = DATASETS[options.name]
    run = f"rewardlab run {about.get('notebook', '')}".strip()
    print(f"{about['credit']}\nNext: {run} -p data {folder}")


def _redraw(options: argparse.Namespace) -> None:
    from rewardlab.plots.figures import redraw

    print(f"Drew {len(redraw(options.folder, width=options.width))} figures in {options.folder}.")
