"""Writing by rename, so that a half-written file is never taken for a whole one, and folders' manifests."""

import hashlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike, checksum, read_json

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


def save_folder(manifest: Path, version: int, content: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """The manifest goes last, since it makes the folder whole."""
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    paths = {manifest.parent / name: data for name, data in files.items()}
    write_together(paths | {manifest: as_json({"format": version, **content, "files": checksums})})


def within_run(folder: PathLike, part: str) -> Path:
    """That part of a run's folder. Any other folder is taken to be the part itself."""
    return Path(folder, part) if Path(folder, "run.json").is_file() else Path(folder)


@contextmanager
def opened(path: Path, version: int) -> Iterator[dict[str, Any]]:
    """A manifest, once its format and its files are checked. What fails in the block is blamed on it."""
    if not path.is_file():
        raise InputError(
            f"{path.parent} holds no finished {path.stem}: {path.name} is missing. "
            "Check the path, or run the step that writes it."
        )
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{path} was not written by rewardlab. Choose another folder.")
    if manifest["format"] > version:
        raise InputError(
            f"{path} has format {manifest['format']}, newer than this rewardlab reads ({version}). "
            "Upgrade rewardlab."
        )
    advice = f"Copy the folder again, or save the {path.stem} again."
    try:
        for name, expected in manifest["files"].items():
            if not (file := path.parent / name).is_file() or checksum(file) != expected:
                raise InputError(
                    f"{file} is missing, or is not the file that {path.name} was written with. {advice}"
                )
        yield manifest
    except InputError:
        raise
    except Exception as error:  # each library has its own way to refuse a stored value
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{path} is damaged, or does not fit its files ({cause:.200}). {advice}") from error
