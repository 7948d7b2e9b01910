"""A benchmark's output folder, in which the outcomes lie beside the trajectories: Harbor, SWE-bench, tau2."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import read_json
from rewardlab.data.formats.assembly import Found
from rewardlab.data.formats.chat import without_reply
from rewardlab.data.formats.failures import is_outage
from rewardlab.data.formats.joins import is_swe_report, swe_outcomes
from rewardlab.data.formats.logs import NO_TASK_ID
from rewardlab.data.formats.metrics import without_outage
from rewardlab.data.formats.values import as_text, at
from rewardlab.data.notes import Notes
from rewardlab.data.rollouts import Rollout

_RESULTS = ("result.json", "results.json", "report.json")
_PATCHES = ("preds.json", "all_preds.jsonl", "preds.jsonl")
_AGENT_FOLDERS = ("agent", "agent-logs")
_SCOPE = "job"  # task ids are the benchmark's own, so they hold across files


@dataclass
class Jobs:
    """What the result files among some files say."""

    trials: dict[Path, Mapping[str, Any]] = field(default_factory=dict)  # Harbor's, by folder
    reports: dict[Path, Mapping[str, Any]] = field(default_factory=dict)  # SWE-bench's, by file
    simulations: list[Path] = field(default_factory=list)  # tau2's folders

    @classmethod
    def among(cls, files: Iterable[Path], tops: Collection[Path]) -> "Jobs":
        jobs = cls()
        files = list(files)
        has_trajectories = any(map(_is_trajectory, files))
        for file in files:
            # SWE-bench's harness names its summary after the model and the run.
            is_plain_json = file.suffix.lower() == ".json" and not _is_trajectory(file)
            may_be_summary = has_trajectories and file.parent in tops and is_plain_json
            if file.name.lower() not in _RESULTS and not may_be_summary:
                continue
            if not isinstance(result := read_json(file), dict):
                continue
            if "trial_name" in result and result.keys() & {"task_name", "task_id"}:
                jobs.trials[file.parent] = result
            elif is_swe_report(result):
                jobs.reports[file] = result
            elif "simulation_index" in result:
                jobs.simulations.append(file.parent)
        return jobs

    def trial_of(self, file: Path) -> Path | None:
        return next((folder for folder in file.parents if folder in self.trials), None)

    def transcripts(self, files: Sequence[Path]) -> list[Path]:
        """Of a trial, only its trajectory. Its other files hold the same run again, or none."""
        with_atif = {file.parent.parent for file in files if file.name.lower() == "trajectory.json"}
        job_folders = {trial.parent for trial in self.trials}
        kept = []
        for file in files:
            if trial := self.trial_of(file):
                is_agents = file.relative_to(trial).parts[0] in _AGENT_FOLDERS or "agent" in file.parts[-2:]
                is_kept = is_agents and (trial not in with_atif or file.name.lower().startswith("trajectory"))
            else:
                holds_patches = bool(self.reports) and file.name.lower() in _PATCHES
                is_kept = not (file in self.reports or file.parent in job_folders or holds_patches)
            if is_kept:
                kept.append(file)
        return kept

    def applied(self, entries: Sequence[Found], notes: Notes) -> list[Found]:
        """The rollouts with their task's name and their outcome. Each of several jobs is a source."""
        if not (self.trials or self.reports or self.simulations):
            return list(entries)
        by_trial: dict[Path | None, list[Found]] = defaultdict(list)
        for entry in entries:
            by_trial[self.trial_of(entry.file) if entry.file else None].append(entry)
        placed = [self._with_report(entry) for entry in by_trial[None]]
        for trial, result in self.trials.items():
            if not by_trial[trial]:
                empty = without_reply(Rollout(dialogue_id="", rollout_id="", turns=()), trial.name, notes)
                by_trial[trial].append(Found(empty, trial.name, trial, _SCOPE, False))
            *others, longest = sorted(by_trial[trial], key=lambda entry: len(entry.rollout.turns))
            for other in others:
                notes.add("Further transcripts of a trial left out", other.place)
            placed.append((_as_trial(longest, result, notes), trial.parent))
        if all(entry.scope for entry, _ in placed):
            notes.discard(NO_TASK_ID)
        folders = {folder for _, folder in placed if folder}
        if len(folders) < 2:
            return [entry for entry, _ in placed]
        top = Path(os.path.commonpath([folder.absolute() for folder in folders]))
        return [
            _as_version(entry, folder.absolute().relative_to(top).as_posix()) if folder else entry
            for entry, folder in placed
        ]

    def _with_report(self, entry: Found) -> tuple[Found, Path | None]:
        """With the outcome from the nearest report that names its instance; and the folder of its job."""
        file = entry.file
        rollout = entry.rollout
        if file is None or not self.reports:
            return entry, next(
                (folder for folder in self.simulations if file and folder in file.parents), None
            )
        instance = rollout.dialogue_id
        if _is_trajectory(file):
            instance = file.name[: file.name.lower().rindex(".traj")]
        known = [
            (Path(os.path.commonpath([path.absolute(), file.absolute()])), outcomes[name])
            for path, report in self.reports.items()
            for name in {instance, rollout.dialogue_id}
            if name in (outcomes := swe_outcomes(report, [instance]))
        ]
        folder, resolved = max(known, key=lambda pair: len(pair[0].parts), default=(None, None))
        if folder and folder.name == instance:
            folder = folder.parent
        metrics = {**rollout.metrics, **({} if resolved is None else {"resolved": float(resolved)})}
        return entry._replace(
            rollout=replace(rollout, dialogue_id=instance, metrics=metrics), scope=_SCOPE
        ), folder


def _is_trajectory(file: Path) -> bool:
    return ".traj" in file.name.lower()


def _as_trial(entry: Found, result: Mapping[str, Any], notes: Notes) -> Found:
    rewards = at(result, "verifier_result.rewards") or {"resolved": result.get("is_resolved")}
    metrics = {name: float(value) for name, value in rewards.items() if isinstance(value, int | float)}
    error = as_text(at(result, "exception_info.exception_type"))
    if is_outage({"error": error}):
        metrics = without_outage(metrics, entry.place, notes)
    about = {"agent_name": at(result, "agent_info.name"), "exception": error}
    rollout = replace(
        entry.rollout,
        dialogue_id=as_text(result.get("task_name") or result["task_id"]),
        rollout_id=as_text(result["trial_name"]),
        source=as_text(at(result, "agent_info.model_info.name")) or entry.rollout.source,
        metrics=metrics,
        tags={**entry.rollout.tags, **{name: value for name, value in about.items() if value}},
    )
    return entry._replace(rollout=rollout, scope=_SCOPE)


def _as_version(entry: Found, name: str) -> Found:
    rollout = entry.rollout
    tags = {**rollout.tags, "model_name": rollout.source} if rollout.source else rollout.tags
    return entry._replace(rollout=replace(rollout, source=name, tags=tags))
