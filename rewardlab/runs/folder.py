"""A run's folder: the outputs that it may replace, and the data that it belongs to."""

import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from rewardlab.data.files.reading import checksum, read_json
from rewardlab.data.files.writing import OutputPath, write_json
from rewardlab.data.formats.load import data_fingerprint, load_corpus
from rewardlab.data.formats.records import at
from rewardlab.data.origin import Origin
from rewardlab.data.scores import Scores
from rewardlab.errors import InputError, listing
from rewardlab.runs.training import same_rollouts

CHECKSUMS = ".checksums.json"  # each output as the run last wrote it
_IN_THE_WAY = ("run.json", "scores", "turns.parquet", "rollouts.parquet")  # of `rewardlab score`
_OUTPUTS = "notebooks/* figures/* exports/* rollouts/rollouts.jsonl".split()
_OUTPUTS += "example_logs.jsonl report.html blame.csv verdict.json".split()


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
