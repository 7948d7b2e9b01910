"""Reading and writing so that a half-written file is never taken for a whole one."""

import gzip
import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rewardlab.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and rename it to `path` once the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept because writers choose their format by it.
    temporary = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_json_lines(path: PathLike, records: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read_bytes(path: PathLike) -> bytes:
    """A file's content, unpacked if its name ends in .gz."""
    path = Path(path)
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None


def read_text(path: PathLike) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            "(in a spreadsheet: 'CSV UTF-8' or .xlsx)."
        ) from None


def parse_json(text: str, place: object, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}, line {first_line + error.lineno - 1}, column {error.colno}: "
            f"broken JSON ({error.msg}). Repair or remove it."
        ) from None
    except RecursionError:
        raise InputError(f"{place}, line {first_line}: JSON is nested too deeply.") from None


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), path)


def read_zipped_json(path: Path, member: str, download: str) -> Any:
    """A file inside an archive that `rewardlab download` fetches under that name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return parse_json(archive.read(member).decode(), path)
    except (OSError, KeyError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Fetch it with `rewardlab download {download}`."
        ) from None


def digest(value: Any) -> str:
    """A short, stable fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(path: Path) -> str:
    """A digest of a file's content, or of all the files in a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return digest([_checksum(file) for file in files])


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(path: Path, version: int, content: Mapping[str, Any], files: Iterable[str] = ()) -> None:
    """Write the file that makes a folder whole. Call it last: it vouches for `files`."""
    checksums = {name: _checksum(path.parent / name) for name in files}
    write_json(path, {"format": version, **content, "files": checksums})


def read_manifest(path: Path, version: int) -> dict[str, Any]:
    """Read a folder's manifest, refusing a newer format and files that it does not vouch for."""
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
            f"{path} has format {manifest['format']}, newer than this rewardlab reads "
            f"({version}). Upgrade rewardlab."
        )
    for name, checksum in manifest.get("files", {}).items():
        file = path.parent / name
        if not file.is_file() or _checksum(file) != checksum:
            raise InputError(
                f"{file} is missing, or is not the file that {path.name} was written with. "
                f"Copy the folder again, or save the {path.stem} again."
            )
    return manifest
