"""A run's folder: what was asked, and a refusal to mix it with anything else."""

import hashlib
import json
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rewardlab.core.corpus import Corpus
from rewardlab.errors import InputError
from rewardlab.formats.native import as_record
from rewardlab.storage.manifests import opened, save_folder
from rewardlab.storage.reading import read_text
from rewardlab.storage.writing import cannot_write, write_text

RUN_FORMAT = 1


@dataclass(frozen=True)
class Request:
    """The settings and data of a run."""

    settings: Mapping[str, Any]
    files: Mapping[str, str]  # the text of corpus.jsonl and split.json
    result: str = "model/model.json"  # the last file to be written

    @classmethod
    def of(cls, settings: Mapping[str, Any], parts: Mapping[str, Corpus]) -> "Request":
        records = (as_record(rollout) for part in parts.values() for rollout in part.rollouts)
        files = {
            "corpus.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
            "split.json": json.dumps({name: part.ids for name, part in parts.items()}) + "\n",
        }
        digests = {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in files.items()}
        return cls(json.loads(json.dumps({**settings, **digests})), files)


def is_finished(folder: Path, request: Request) -> bool:
    """Whether the folder holds this run's result. Raises if it holds anything in the way."""
    if not (folder / "run.json").exists():
        for name in (*request.files, Path(request.result).parts[0], "history.jsonl", "scores", "checkpoint"):
            path = folder / name
            if path.exists() and not (path.is_file() and read_text(path) == request.files.get(name)):
                raise InputError(
                    f"{folder} is no run, and its {name} would be overwritten. Choose another out."
                )
        return False
    with opened(folder / "run.json", RUN_FORMAT) as manifest:
        stored = dict(manifest["settings"])
    differences = [
        f"  {name}: {stored[name]!r} there, {value!r} now"
        for name, value in request.settings.items()
        if stored.get(name, value) != value
    ]
    if differences:
        lines = [f"{folder} holds a run with other settings or data:", *differences]
        raise InputError("\n".join([*lines, "Choose another out, or delete that folder."]))
    if finished := (folder / request.result).exists():
        shutil.rmtree(folder / "checkpoint", ignore_errors=True)  # a kill may have left it
    return finished


@contextmanager
def started(folder: Path, request: Request) -> Iterator[None]:
    """Hold the folder for this process alone, with the request written into it.

    A block that ends well has stored its result, so the checkpoint goes.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is training into {folder}. Wait, or choose another out.") from None
    except OSError as error:
        raise cannot_write(folder, error) from None
    with lock:
        is_finished(folder, request)  # someone may have started a run here since the first look
        if not (folder / "run.json").exists():
            for name, text in request.files.items():
                write_text(folder / name, text)
            versions = {name: version(name) for name in ("rewardlab", "torch", "transformers")}
            content = {
                "settings": request.settings,
                "versions": versions | {"python": platform.python_version()},
            }
            save_folder(folder / "run.json", RUN_FORMAT, content, {})
        yield
        shutil.rmtree(folder / "checkpoint", ignore_errors=True)
