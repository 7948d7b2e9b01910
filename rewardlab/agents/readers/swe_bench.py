"""A SWE-bench run's folder, in which the harness's reports lie beside any agent's trajectories."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.agents.readers import Format, Notes
from rewardlab.data.formats.assembly import Found
from rewardlab.data.formats.endings import checks_of
from rewardlab.data.formats.folders import BENCHMARK, Layout
from rewardlab.data.formats.records import at
from rewardlab.files.reading import read_json

_PATCHES = ("preds.json", "all_preds.jsonl", "preds.jsonl")


class _Said(NamedTuple):
    file: Path
    resolved: bool | None
    failed_tests: tuple[str, ...]


def is_swe_report(report: Mapping[str, Any]) -> bool:
    """SWE-bench's summary, a leaderboard's results.json, or the report.json of one instance."""
    is_summary = any(isinstance(report.get(key), list) for key in ("resolved_ids", "resolved"))
    return is_summary or (len(report) == 1 and isinstance(at(next(iter(report.values())), "resolved"), bool))


def swe_outcomes(report: Mapping[str, Any], instances: Iterable[str]) -> dict[str, bool | None]:
    """Whether each instance was resolved; None where the harness itself failed."""
    lists = {key.removesuffix("_ids"): names for key, names in report.items() if isinstance(names, list)}
    if "resolved" not in lists:
        return {name: None if one.get("infra_failure") else one["resolved"] for name, one in report.items()}
    # A leaderboard lists only the passes.
    failed = [*lists.get("unresolved", instances), *lists.get("empty_patch", ())]
    broken = [*lists.get("infra_failure", ()), *lists.get("error", ())]
    return dict.fromkeys(failed, False) | dict.fromkeys(broken) | dict.fromkeys(lists["resolved"], True)


def layout(files: Sequence[Path], tops: Collection[Path]) -> Layout | None:
    has_trajectories = any(map(_is_trajectory, files))

    def may_report(file: Path) -> bool:
        """The harness names its summary after the model and the run."""
        is_summary = has_trajectories and file.parent in tops and file.suffix.lower() == ".json"
        is_named = file.name.lower() in ("results.json", "report.json")
        return is_named or (is_summary and not _is_trajectory(file))

    reports = {}
    for file in filter(may_report, files):
        report = read_json(file)
        # A report without its instance's id around it lies in a folder of that name.
        if isinstance(at(report, "resolved"), bool) and file.name.lower() == "report.json":
            report = {file.parent.name: report}
        if isinstance(report, dict) and is_swe_report(report):
            reports[file] = report
    if not reports:
        return None

    def placed(entries: Sequence[Found], notes: Notes) -> list[Found]:
        instances = list(map(_instance, entries))
        said: dict[str, list[_Said]] = defaultdict(list)
        for file, report in reports.items():
            for instance, resolved in swe_outcomes(report, instances).items():
                tests = at(report.get(instance), "tests_status") or {}
                groups = (group for group in ("FAIL_TO_PASS", "PASS_TO_PASS") if group in tests)
                failed = {group: tests[group].get("failure") for group in groups}
                said[instance].append(_Said(file, resolved, tuple(checks_of(failed))))
        return [
            _with_outcome(entry, instance, said[instance] or said[entry.rollout.dialogue_id])
            for entry, instance in zip(entries, instances, strict=True)
        ]

    transcripts = [file for file in files if file not in reports and file.name.lower() not in _PATCHES]
    return Layout(transcripts, placed)


def _instance(entry: Found) -> str:
    if entry.file and _is_trajectory(entry.file):
        return entry.file.name[: entry.file.name.lower().rindex(".traj")]
    return entry.rollout.dialogue_id


def _with_outcome(entry: Found, instance: str, reports: Sequence[_Said]) -> Found:
    """From the nearest report that names its instance. The folder that holds both is its job."""
    assert entry.file
    file = entry.file.absolute()
    shared = [(Path(os.path.commonpath([said.file.absolute(), file])), said) for said in reports]
    job, nearest = max(shared, key=lambda pair: len(pair[0].parts), default=(None, None))
    resolved = nearest and nearest.resolved
    failed = next((said.failed_tests for folder, said in shared if folder == job and said.failed_tests), ())
    if job and job.name == instance:
        job = job.parent
    metrics = {**entry.rollout.metrics, **({} if resolved is None else {"resolved": float(resolved)})}
    checks = failed or entry.rollout.failed_checks
    rollout = replace(entry.rollout, dialogue_id=instance, metrics=metrics, failed_checks=checks)
    return entry._replace(rollout=rollout, scope=BENCHMARK, job=job)


def _is_trajectory(file: Path) -> bool:
    return ".traj" in file.name.lower()


FORMAT = Format(layout=layout)
