"""One training in a run's folder: what was asked, and a refusal to mix it with anything else."""

import hashlib
import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.manifests import opened, save_folder
from rewardlab.data.files.reading import read_text
from rewardlab.data.files.writing import locked, write_json_lines, write_text
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.formats.native import as_record
from rewardlab.data.rollouts import Key
from rewardlab.errors import InputError

RUN_FORMAT = 2
_WRITTEN = ("history.jsonl", "predictions.json", "scores", "checkpoint")
# A setting that an older run lacks has the value that the older code behaved as, or else None.
_BEFORE_THEY_EXISTED: dict[str, Any] = {"kind": "neural", "turn_labels": False, "loss": "auto"}


@dataclass(frozen=True)
class Run:
    """A folder, and the settings and data that are asked of it."""

    folder: Path
    settings: Mapping[str, Any]
    files: Mapping[str, str]  # the text of corpus.jsonl and split.json
    result: str = "model/model.json"  # the last file to be written
    corpus: Corpus | None = None

    @classmethod
    def of(cls, folder: Path, settings: Mapping[str, Any], parts: Mapping[str, Corpus]) -> "Run":
        corpus = Corpus(tuple(dialogue for part in parts.values() for dialogue in part))
        lines = (json.dumps(as_record(rollout), ensure_ascii=False) + "\n" for rollout in corpus.rollouts)
        files = {
            "corpus.jsonl": "".join(lines),
            "split.json": json.dumps({name: part.ids for name, part in parts.items()}) + "\n",
        }
        digests = {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in files.items()}
        return cls(folder, json.loads(json.dumps({**settings, **digests})), files, corpus=corpus)

    def checkpoint(self, name: object) -> Path:
        return self.folder / "checkpoint" / f"{name}.safetensors"

    def write_history(self, rows: Iterable[Mapping[str, Any]]) -> None:
        write_json_lines(self.folder / "history.jsonl", rows)

    def is_finished(self) -> bool:
        """Whether the folder holds this run's result. Raises if it holds anything in the way."""
        stored = stored_settings(self.folder)
        if stored is None:
            self._require_free()
            return False
        self._require_same(stored)
        if finished := (self.folder / self.result).exists():
            self._remove_checkpoints()  # a kill may have left them
        return finished

    @contextmanager
    def started(self) -> Iterator[None]:
        """Hold the folder for this process alone, with the settings and data written into it.

        A block that ends well has stored its result, so the checkpoint goes.
        """
        folder = self.folder
        with locked(folder, "training"):
            self.is_finished()  # someone may have started a run here since the first look
            if not (folder / "run.json").exists():
                for name, text in self.files.items():
                    write_text(folder / name, text)
                versions = {n: version(n) for n in ("rewardlab", "torch", "transformers") if find_spec(n)}
                versions["python"] = platform.python_version()
                content = {"settings": self.settings, "versions": versions}
                save_folder(folder / "run.json", RUN_FORMAT, content, {})
            yield
            self._remove_checkpoints()

    def _require_free(self) -> None:
        for name in (*self.files, Path(self.result).parts[0], *_WRITTEN):
            path = self.folder / name
            if path.exists() and not (path.is_file() and read_text(path) == self.files.get(name)):
                risk = f"its {name} would be overwritten"
                raise InputError(f"{self.folder} is no run, and {risk}. Choose another out.")

    def _require_same(self, stored: Mapping[str, Any]) -> None:
        differing = [name for name, value in self.settings.items() if stored.get(name) != value]
        if "kind" in differing:
            differing = ["kind"]
        if differing == ["corpus.jsonl"] and self.corpus:  # a later reader may keep more of the same file
            earlier = load_corpus(self.folder)
            if same_rollouts(earlier, self.corpus, stored["label"], labels=stored["turn_labels"]):
                differing = []
        if differing:
            lines = [f"  {key}: {stored.get(key)!r} there, {self.settings[key]!r} now" for key in differing]
            opening = f"{self.folder} holds a run with other settings or data:"
            raise InputError("\n".join([opening, *lines, "Choose another out, or delete that folder."]))

    def _remove_checkpoints(self) -> None:
        for pattern in ("[0-9]*.safetensors", "policy.safetensors", ".partial-*"):
            for path in (self.folder / "checkpoint").glob(pattern):
                path.unlink(missing_ok=True)
        with suppress(OSError):  # it stays if it holds anything else
            (self.folder / "checkpoint").rmdir()


def stored_settings(folder: Path) -> dict[str, Any] | None:
    """Those of the run in this folder, if there is one."""
    if not (folder / "run.json").exists():
        return None
    with opened(folder / "run.json", RUN_FORMAT) as manifest:
        return _BEFORE_THEY_EXISTED | dict(manifest["settings"])


def same_rollouts(first: Corpus, second: Corpus, metrics: Iterable[str], *, labels: bool = False) -> bool:
    """Whether training would read the same in both. Other tags and metrics may differ."""

    def read(corpus: Corpus) -> dict[Key, object]:
        return {
            rollout.key: (
                rollout.goal,
                [rollout.metrics.get(name) for name in metrics],
                [(t.user, t.response, t.state, t.act, labels and t.label) for t in rollout.turns],
                [(call.result, call.failed) for call in rollout.calls],
                rollout.source,
                rollout.is_reference,
                rollout.tags.get(first.given.group_by or "template"),
            )
            for rollout in corpus.rollouts
        }

    return read(first) == read(second)
