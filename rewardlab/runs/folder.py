"""A run's folder: the settings and data that it belongs to, and the outputs that it may replace."""

import hashlib
import json
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from rewardlab.data import Corpus, Key, Scores
from rewardlab.data.formats.load import data_fingerprint, load_corpus
from rewardlab.data.formats.native import as_record
from rewardlab.data.formats.records import at
from rewardlab.data.origin import Origin
from rewardlab.errors import InputError, listing
from rewardlab.files.reading import checksum, read_json, read_text
from rewardlab.files.writing import (
    OutputPath,
    locked,
    opened,
    save_folder,
    write_json,
    write_json_lines,
    write_text,
)

RUN_FORMAT = 2
_WRITTEN = ("history.jsonl", "predictions.json", "scores", "checkpoint")
# A setting that an older run lacks has the value that the older code behaved as, or else None.
_BEFORE_THEY_EXISTED: dict[str, Any] = {"kind": "neural", "turn_labels": False, "loss": "auto"}
CHECKSUMS = ".checksums.json"  # each output as the run last wrote it
_IN_THE_WAY = ("run.json", "scores", "turns.parquet", "rollouts.parquet")  # of `rewardlab score`
_OUTPUTS = "notebooks/* figures/* exports/* rollouts/rollouts.jsonl".split()
_OUTPUTS += "example_logs.jsonl report.html blame.csv verdict.json".split()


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


class RunFolder(OutputPath):
    """A run's folder, or a path in it.

    What is written to such a path replaces an output only if the run wrote it, and nobody has changed it.
    """

    def receive(self, finished: Path) -> Path:
        pattern = next(filter(self.match, _OUTPUTS), None)
        if pattern is None:
            return finished.replace(self)
        run = self.parents[pattern.count("/")]
        name = self.relative_to(run)
        with FileLock(run / ".checksums.lock"):
            records = run._records()
            new = checksum(finished)
            ours = new, records.get(name.as_posix(), {}).get("checksum")
            options = (self.with_stem(self.stem + "-new" * n) for n in count())
            free = (one for one in options if not one.exists() or (one.is_file() and checksum(one) in ours))
            target = next(free)
            finished.replace(target)
            records[name.as_posix()] = {"path": target.relative_to(run).as_posix(), "checksum": new}
            write_json(run / CHECKSUMS, records)
        if target != self:
            remark = f"Kept {name}, which is not as this run wrote it. See {target.name} beside it."
            print(remark, file=sys.stderr)
        return target

    def output(self, name: str) -> Path | None:
        """Where the run last wrote the output `name`, if that file is still as it was written."""
        if not (record := self._records().get(name)):
            return None
        path: Path = self / record["path"]
        return path if path.is_file() and checksum(path) == record["checksum"] else None

    def export(self, name: str) -> Path | None:
        """The same for a file in exports/. A run of format 1 kept no checksums."""
        path = self / "exports" / name
        return path if path.is_file() and not self._records() else self.output(f"exports/{name}")

    def _records(self) -> dict[str, Any]:
        return read_json(self / CHECKSUMS) if (self / CHECKSUMS).is_file() else {}

    def require_data(self, paths: Sequence[Path]) -> None:
        """Refuse these files if the run's scores are of other data."""
        if (self / "scores" / "scores.json").is_file() and self._has_other_data(self / "scores", paths):
            raise InputError(
                f"{self} holds a run on other data than {listing(paths)}. Choose another out, or leave data "
                f"out to use the run's own. To score new logs with its model: rewardlab score {self} DATA "
                "--out DIR."
            )

    def require_scores(self, paths: Sequence[Path], model_id: str) -> None:
        """For `rewardlab score`, which replaces only the same model's scores of the same logs."""
        advice = "Choose another --out, or delete it."
        if not (self / "scores.json").exists():
            if any((self / name).exists() for name in _IN_THE_WAY):
                raise InputError(
                    f"{self} holds a run, or files that would be overwritten. Choose another --out."
                )
        elif self._has_other_data(self, paths):
            raise InputError(f"{self} holds the scores of other logs. {advice}")
        elif at(read_json(self / "scores.json"), "training.model_id") != model_id:
            raise InputError(f"{self} holds another model's scores. {advice}")

    def _has_other_data(self, scores: Path, paths: Sequence[Path]) -> bool:
        """Other bytes may hold the same rollouts, so such files are read as the run's own were."""
        origin = Origin.from_json(at(read_json(scores / "scores.json"), "corpus.origin") or {})
        if origin.data == data_fingerprint(paths):
            return False
        try:
            options = origin.as_json()["options"]
            given = load_corpus(paths, caspi_k=origin.k, caspi_metric=origin.metric, **options)
            stored = Scores.load(scores)
        except InputError:
            return bool(origin.data)  # a run of format 1 does not say how its data was read
        scored = {rollout.key for rollout in stored.corpus.rollouts}
        trained = load_corpus(self).rollouts if (self / "corpus.jsonl").is_file() else ()
        if any(rollout.key not in scored for rollout in trained):  # it scored only its test tasks
            given = given.filter(lambda rollout: rollout.key in scored)
        return not same_rollouts(given, stored.corpus, set(stored.label) & set(given.metrics))
