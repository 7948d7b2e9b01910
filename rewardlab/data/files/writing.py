"""Writing by rename, so that a half-written file is never taken for a whole one."""

import json
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rewardlab.data.files.reading import PathLike, checksum, read_json
from rewardlab.errors import InputError

Content = bytes | Callable[[Path], object]  # or a function that writes them to the path that it is given

CHECKSUMS = ".checksums.json"  # in a run's folder: each output as the run last wrote it
_OUTPUTS: tuple[str, ...] = (
    "notebooks/*",
    "figures/*",
    "exports/*",
    "example_logs.jsonl",
    "rollouts/rollouts.jsonl",
)
_OUTPUTS += ("report.html", "blame.csv", "verdict.json")  # of `rewardlab score`
_runs: set[Path] = set()


def protect(run: Path) -> None:
    """From now on, this process replaces one of the run's outputs only if the run wrote it as it stands."""
    _runs.add(run.resolve())


def write(path: PathLike, content: Content) -> Path:
    """Returns the path, or the one beside it that was used because `path` holds a user's own file."""
    return write_together({Path(path): content})[0]


def write_text(path: PathLike, text: str) -> Path:
    return write(path, text.encode())


def write_json(path: PathLike, value: Any) -> Path:
    return write(path, as_json(value))


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()


def write_json_lines(path: PathLike, records: Iterable[Mapping[str, Any]]) -> Path:
    def write_to(temporary: Path) -> None:
        with temporary.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)

    return write(path, write_to)


def write_together(files: Mapping[Path, Content]) -> list[Path]:
    """No file is replaced until all are on the disk, so a full disk leaves the old ones whole."""
    # The suffix is kept because writers choose their format by it.
    temporary = {path: path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}") for path in files}
    written = []
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                temporary[path].write_bytes(content)
            else:
                content(temporary[path])
            with temporary[path].open("ab") as file:
                os.fsync(file)
        for path in files:
            written.append(_move(temporary[path], path))
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        for leftover in temporary.values():
            with suppress(OSError):
                leftover.unlink()
    return written


def cannot_write(path: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"Cannot write {path}: {reason}. Make room there, or choose another place.")


def locked(folder: Path, doing: str) -> AbstractContextManager[object]:
    """Hold a folder for this process alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is {doing} into {folder}. Wait, or choose another out.") from None
    except OSError as error:
        raise cannot_write(folder, error) from None


def own_output(run: Path, name: str) -> Path | None:
    """Where the run last wrote the output `name`, if that file is still as it was written."""
    if not (record := _checksums(run).get(name)):
        return None
    path: Path = run / record["path"]
    return path if path.is_file() and checksum(path) == record["checksum"] else None


def _checksums(run: Path) -> dict[str, Any]:
    return read_json(run / CHECKSUMS) if (run / CHECKSUMS).is_file() else {}


def is_protected(path: Path) -> tuple[Path, Path] | None:
    """The run whose output this is, and its name there."""
    whole = path.parent.parent.resolve() / path.parent.name / path.name
    for run in filter(whole.is_relative_to, _runs):
        name = whole.relative_to(run)
        if any(name.match(pattern) and len(name.parts) == len(Path(pattern).parts) for pattern in _OUTPUTS):
            return run, name
    return None


def _move(temporary: Path, path: Path) -> Path:
    if not (output := is_protected(path)):
        return temporary.replace(path)
    run, name = output
    with FileLock(run / ".checksums.lock"):
        records = _checksums(run)
        new = checksum(temporary)
        ours = (new, records.get(name.as_posix(), {}).get("checksum"))
        options = (path.with_stem(path.stem + "-new" * n) for n in count())
        target = next(
            option
            for option in options
            if not option.exists() or (option.is_file() and checksum(option) in ours)
        )
        temporary.replace(target)
        records[name.as_posix()] = {"path": name.with_name(target.name).as_posix(), "checksum": new}
        write_json(run / CHECKSUMS, records)
    if target != path:
        print(
            f"Kept {name}, which is not as this run wrote it. See {target.name} beside it.", file=sys.stderr
        )
    return target


def write_csv(table: Any, path: PathLike) -> Path:
    """A CSV in which text stays text when a spreadsheet opens it."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky else cell

    return write(
        path, partial(table.map(guarded).rename(columns=guarded).to_csv, index=False, lineterminator="\r\n")
    )
