"""Reading files, with errors that name the place, and fingerprinting them."""

import gzip
import hashlib
import json
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rewardlab.errors import InputError
from rewardlab.storage import limits

PathLike = str | os.PathLike[str]

_DECODER = json.JSONDecoder()
_SURROGATE, _SURROGATE_ESCAPE = re.compile("[\ud800-\udfff]"), re.compile(r"\\u[dD][89a-fA-F]")


def read_bytes(path: PathLike) -> bytes:
    """A file's content, unpacked if its name ends in .gz."""
    path = Path(path)
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            limits.check_unpacked(file.seek(limits.MOST_UNPACKED + 1), path)  # seeking keeps nothing
            file.seek(0)
            return file.read()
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


def parse_json(text: str, place: object) -> Any:
    value, end = next_json(text, len(text) - len(text.lstrip()), place)
    if text[end:].strip():
        raise InputError(f"{place}: more follows the end of the JSON. Remove {text[end:].strip()!r:.40}.")
    return value


def next_json(text: str, start: int, place: object) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}: broken JSON ({error.msg}: line {error.lineno}, column {error.colno}). "
            "Repair or remove it."
        ) from None
    except RecursionError:
        raise limits.too_deep(place) from None
    except ValueError:
        raise InputError(f"{place}: a number is too long. Put it in quotes, or remove it.") from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > limits.MOST_DEPTH and limits.is_too_deep(value):
        raise limits.too_deep(place)
    if _SURROGATE_ESCAPE.search(text, start, end):
        # A log cut inside an emoji keeps half of its escape, which UTF-8 cannot hold.
        value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value, end


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), path)


def read_zipped_json(path: Path, member: str, download: str) -> Any:
    """A file inside an archive that `rewardlab download` fetches under that name."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(archive.getinfo(member).file_size, path)
            return parse_json(archive.read(member).decode(), path)
    except (OSError, KeyError, EOFError, RuntimeError, UnicodeError, zlib.error, zipfile.BadZipFile) as error:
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
    return digest([checksum(file) for file in files])


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
