"""A stored folder: its files, and a manifest that gives its format and vouches for them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike, checksum, read_json
from rewardlab.files.writing import as_json, write_together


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
