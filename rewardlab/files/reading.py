"""Reading files, with errors that name the place, and fingerprinting them."""

import gzip
import hashlib
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

from rewardlab.errors import InputError
from rewardlab.files import limits

PathLike = str | os.PathLike[str]

_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Unpacked if its name ends in .gz."""
    try:
        if path.suffix.lower() != ".gz":
            with path.open("rb") as plain:
                yield plain
            return
        with gzip.open(path) as file:
            limits.check_unpacked(file.seek(limits.MAX_UNPACKED_BYTES + 1), path)  # seeking keeps nothing
            file.seek(0)
            yield cast(IO[bytes], file)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None


def read_bytes(path: PathLike) -> bytes:
    with _opened(Path(path)) as file:
        return file.read()


def read_text(path: PathLike) -> str:
    return _decoded(read_bytes(path), path, 1)


def read_lines(path: Path) -> Iterator[str]:
    """One at a time, so that a large file need not be held whole."""
    with _opened(path) as file:
        for number, line in enumerate(file, 1):
            yield _decoded(line, path, number)


def _decoded(content: bytes, path: PathLike, first_line: int) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            "(in a spreadsheet: 'CSV UTF-8' or .xlsx)."
        ) from None


def parse_json(text: str, place: object) -> Any:
    value, end = next_json(text, len(text) - len(text.lstrip()), place)
    if text[end:].strip():
        raise InputError(f"{place}: more follows the end of the JSON. Remove {text[end:].strip()!r:.40}.")
    return value


# Logs repeat their keys, prompts and results. This returns a recent equal text, so that memory holds one.
_shared = lru_cache(maxsize=2**12)(str)
_DECODER = json.JSONDecoder(
    object_pairs_hook=lambda pairs: {_shared(k): _shared(v) if type(v) is str else v for k, v in pairs}
)


def next_json(text: str, start: int, place: object) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        where = f"{error.msg}: line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: broken JSON ({where}). Repair or remove it.") from None
    except RecursionError:
        raise limits.too_deep(place) from None
    except ValueError:
        raise InputError(f"{place}: a number is too long. Put it in quotes, or remove it.") from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > limits.MAX_DEPTH and limits.is_too_deep(value):
        raise limits.too_deep(place)
    if _SURROGATE_ESCAPE.search(text, start, end):
        # A log cut inside an emoji keeps half of its escape, which UTF-8 cannot hold.
        value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value, end


def read_json(path: PathLike) -> Any:
    return parse_json(read_text(path), path)


def zipped_json(path: Path, wanted: Callable[[str], bool], advice: str) -> Iterator[tuple[str, Any]]:
    """The wanted members of an archive, by name."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:  # Inspect compresses with Zstandard
        from backports.zstd import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist() if wanted(member.filename)}
            limits.check_unpacked(sum(member.file_size for member in members.values()), path)
            for name, member in members.items():
                yield name, parse_json(archive.read(member).decode(), path)
    except InputError:
        raise
    except Exception as error:  # each compression has its own errors
        raise InputError(f"{path} cannot be read ({error}). {advice}") from None


def read_zipped_json(path: Path, member: str, download: str) -> Any:
    """A file inside an archive that `rewardlab download` fetches under that name."""
    advice = f"Fetch it with `rewardlab download {download}`."
    for _, value in zipped_json(path, member.__eq__, advice):
        return value
    raise InputError(f"{path} lacks {member}. {advice}")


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


def without_folders(name: object) -> str:
    """An absolute path as its last part, for whatever users share. Any other name stays."""
    return Path(str(name)).name if Path(str(name)).is_absolute() else str(name)
