"""Writing by rename, so that a half-written file is never taken for a whole one."""

import json
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike

if sys.platform == "win32":
    from pathlib import WindowsPath as _SystemPath
else:
    from pathlib import PosixPath as _SystemPath

Content = bytes | Callable[[Path], object]  # or a function that writes them to the path that it is given


class OutputPath(_SystemPath):
    """A path that decides for itself where a finished file goes. Joining a name to it keeps its type."""

    def receive(self, finished: Path) -> Path:
        raise NotImplementedError


def as_path(path: PathLike) -> Path:
    """`Path(path)` would make a plain one of an `OutputPath`."""
    return path if isinstance(path, Path) else Path(path)


def write(path: PathLike, content: Content) -> Path:
    """Returns the path, or the one beside it that was used because `path` holds a user's own file."""
    return write_together({as_path(path): content})[0]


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
            finished = temporary[path]
            written.append(path.receive(finished) if isinstance(path, OutputPath) else finished.replace(path))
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


def write_csv(table: Any, path: PathLike) -> Path:
    """A CSV in which text stays text when a spreadsheet opens it."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky else cell

    safe = table.map(guarded).rename(columns=guarded)
    return write(path, partial(safe.to_csv, index=False, lineterminator="\r\n"))
