"""Writing by rename, so that a half-written file is never taken for a whole one."""

import glob
import json
import os
import platform
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rewardlab.errors import InputError
from rewardlab.storage import processes
from rewardlab.storage.reading import PathLike, digest

Content = bytes | Callable[[Path], object]  # or a function that writes them to the path that it is given

_PARTIAL = f".partial-{digest(platform.node())[:4]}"


def write(path: PathLike, content: Content) -> None:
    write_together({Path(path): content})


def write_text(path: PathLike, text: str) -> None:
    write(path, text.encode())


def write_json(path: PathLike, value: Any) -> None:
    write(path, as_json(value))


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()


def write_json_lines(path: PathLike, records: Iterable[Mapping[str, Any]]) -> None:
    def write_to(temporary: Path) -> None:
        with temporary.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)

    write(path, write_to)


def write_together(files: Mapping[Path, Content]) -> None:
    """No file is replaced until all are on the disk, so a full disk leaves the old ones whole."""
    processes.once(str(list(files)[-1].absolute()), lambda: _replace(files))


def cannot_write(path: Path, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"Cannot write {path}: {reason}. Make room there, or choose another place.")


def _replace(files: Mapping[Path, Content]) -> None:
    # The suffix is kept because writers choose their format by it.
    temporary = {path: path.with_name(f"{_PARTIAL}-{os.getpid()}-{path.name}") for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_leftovers(path)
            if isinstance(content, bytes):
                temporary[path].write_bytes(content)
            else:
                content(temporary[path])
            with temporary[path].open("ab") as file:
                os.fsync(file)
        for path in files:
            temporary[path].replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        for leftover in temporary.values():
            with suppress(OSError):
                leftover.unlink()


def _remove_leftovers(path: Path) -> None:
    """Of earlier attempts on this machine whose process was killed."""
    for leftover in path.parent.glob(f"{_PARTIAL}-*-{glob.escape(path.name)}"):
        if not psutil.pid_exists(int(leftover.name.split("-")[2])):
            leftover.unlink(missing_ok=True)
