"""The file that a click on "good" or "bad" writes to. A later line overrides an earlier one."""

import csv
import json
import os
import warnings
from pathlib import Path

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike, read_text
from rewardlab.data.formats.joins import TRANSCRIPT, read_labels, transcript_hash
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.errors import InputError, listing

_COLUMNS = ("dialogue_id", "rollout_id", "turn", "label")


class LabelFile:
    """Each line holds a hash of its transcript, so the labels of other logs in the same file do not apply."""

    def __init__(self, path: PathLike, corpus: Corpus) -> None:
        self.path = Path(path)
        if self.path.suffix not in (".jsonl", ".csv"):
            raise InputError(f"{path}: labels are kept in a file that ends in .jsonl or .csv.")
        self._corpus = corpus
        self._read: tuple[object, dict[Key, dict[int, float | None]]] = (None, {})
        _ = self.labels  # a damaged file is refused now

    @property
    def labels(self) -> dict[Key, dict[int, float | None]]:
        """Read again whenever the file has changed, since another explorer may write to it."""
        stamp = (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.exists() else None
        if stamp != self._read[0]:
            with warnings.catch_warnings(action="ignore"):
                self._read = stamp, read_labels(self._corpus, self.path, Notes()) if stamp else {}
        return self._read[1]

    def put(self, rollout: Rollout, index: int, label: float | None) -> None:
        """None takes a label back, and the log's own then stands. It is on the disk on return."""
        row = dict(zip(_COLUMNS, (*rollout.key, rollout.turn_numbers[index], label), strict=True))
        self._append(row | {TRANSCRIPT: transcript_hash(rollout)})

    def _append(self, row: dict[str, object]) -> None:
        old = read_text(self.path) if self.path.exists() else ""
        header = next(csv.reader(old.splitlines()), list(row))
        if self.path.suffix == ".csv" and not set(_COLUMNS) <= set(header):
            advice = "Choose another file for labels."
            raise InputError(f"{self.path} lacks one of the columns {listing(_COLUMNS)}. {advice}")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            if old and not old.endswith("\n"):
                file.write("\n")
            if self.path.suffix == ".jsonl":
                file.write(json.dumps(row) + "\n")
            else:
                csv.writer(file).writerows([*([] if old else [header]), [row.get(name) for name in header]])
            file.flush()
            os.fsync(file)
