"""Harbor and Terminal-Bench: trajectories in ATIF, and a job's folder of trials."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from rewardlab.agents.readers import COPIED, NO_MESSAGE, SUBAGENTS, Entry, Format, Message, Notes, without
from rewardlab.data import Rollout, grouped
from rewardlab.data.formats.assembly import Found
from rewardlab.data.formats.dialects import chat_message, result_message, states_failure
from rewardlab.data.formats.endings import total_usage
from rewardlab.data.formats.folders import BENCHMARK, Layout
from rewardlab.data.formats.metrics import is_outage, without_outage
from rewardlab.data.formats.native import without_reply
from rewardlab.data.formats.records import FILE, Record, as_list, as_text, at
from rewardlab.data.turns import results_of
from rewardlab.files.reading import read_json

_AGENTS_LIMITS = ("AgentTimeoutError", "ContextLengthExceededError", "OutputLengthExceededError")
_RESULTS = ("result.json", "results.json")
_AGENT_FOLDERS = ("agent", "agent-logs")


def recognizes(values: Entry) -> object:
    return as_text(values.get("schema_version")).startswith("ATIF") and "steps" in values


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """A run may continue in another file, and its subagents have files of their own."""
    logs = list(records)
    by_file = {str(Path(log[FILE])).lower(): log for _, log in logs if log.get(FILE)}

    def beside(log: Any, name: object) -> Any:
        if not (name and log.get(FILE)):
            return None
        return by_file.get(str(Path(log[FILE]).parent / str(name)).lower())

    def continuation(log: Any) -> Any:
        return beside(log, log.get("continued_trajectory_ref"))

    parts = {id(continuation(log)) for _, log in logs}
    references = [(log, reference) for _, log in logs for reference in _subagent_references(log)]
    subagents = {id(beside(log, reference.get("trajectory_path"))) for log, reference in references}
    for place, log in logs:
        if id(log) in subagents:
            notes.add(SUBAGENTS, place)
        elif id(log) not in parts:
            chain = [log]
            while (part := continuation(chain[-1])) and part not in chain:
                chain.append(part)
            yield Record(place, _run(chain, notes))


def _subagent_references(log: Any) -> Iterator[Entry]:
    for step in log["steps"]:
        for result in as_list(at(step, "observation.results")):
            yield from as_list(result.get("subagent_trajectory_ref"))


def _run(chain: Sequence[Any], notes: Notes) -> Entry:
    log = chain[0]
    steps = []
    for part in chain:
        for step in part["steps"]:
            if at(step, "extra.is_sidechain"):
                notes.add(SUBAGENTS, f"step {step.get('step_id')}")
            elif step.get("is_copied_context") and (part is not log or step.get("source") == "agent"):
                notes.add(COPIED, f"step {step.get('step_id')}")
            elif step.get("model_name") == "<synthetic>":
                notes.add(NO_MESSAGE, "a notice of the harness")
            else:
                steps.append(step)
    used = "steps agent schema_version final_metrics continued_trajectory_ref subagent_trajectories".split()
    return without(log, *used) | {
        "messages": steps,
        "source": at(log, "agent.model_name") or at(log, "agent.name"),
        "metadata": log.get("extra"),
        "usage": chain[-1].get("final_metrics"),
        "tags": {"agent_name": at(log, "agent.name"), "agent_version": at(log, "agent.version")},
        "tools": at(log, "agent.tool_definitions"),
    }


def messages(entry: Entry, notes: Notes) -> list[Message] | None:
    if "step_id" not in entry or "source" not in entry:
        return None
    metrics = entry["metrics"] if isinstance(entry.get("metrics"), dict) else {}
    results = [result for result in as_list(at(entry, "observation.results")) if isinstance(result, dict)]
    # The spec says not to train on a step that no model made.
    weight = {"weight": 0} if entry.get("llm_call_count") == 0 else {}
    is_only_results = results and not (entry.get("message") or entry.get("tool_calls"))
    step = metrics | entry | weight | {"role": entry["source"]}
    said = [] if is_only_results else chat_message(step, notes) or []
    for result in results:
        failed = states_failure(result) or states_failure(result.get("extra") or {})
        said.append(result_message(result.get("content"), result.get("source_call_id"), failed))
    return said


def layout(files: Sequence[Path], tops: Collection[Path]) -> Layout | None:
    results = {file.parent: read_json(file) for file in files if file.name.lower() in _RESULTS}
    named = {folder: result for folder, result in results.items() if at(result, "trial_name")}
    trials = {folder: result for folder, result in named.items() if result.keys() & {"task_name", "task_id"}}
    if not trials:
        return None
    trial_of = {file: folder for file in files for folder in file.parents if folder in trials}
    with_atif = {trial_of.get(file) for file in files if file.name.lower() == "trajectory.json"}
    jobs = {trial.parent for trial in trials}

    def is_transcript(file: Path) -> bool:
        """Of a trial, only its trajectory is. Its other files hold the same run again, or none."""
        if not (trial := trial_of.get(file)):
            return file.parent not in jobs
        is_agents = file.relative_to(trial).parts[0] in _AGENT_FOLDERS or "agent" in file.parts[-2:]
        return is_agents and (trial not in with_atif or file.name.lower().startswith("trajectory"))

    def placed(entries: Sequence[Found], notes: Notes) -> list[Found]:
        by_trial = grouped((entry.file and trial_of.get(entry.file), entry) for entry in entries)
        runs = by_trial.get(None, [])
        for trial, result in trials.items():
            steps = [step["step_name"] for step in result.get("step_results") or ()]
            runs.append(_as_trial(_one_run(by_trial.get(trial, []), trial, steps, notes), result, notes))
        return runs

    return Layout(list(filter(is_transcript, files)), placed, trial_of)


def _one_run(transcripts: Sequence[Found], trial: Path, steps: Sequence[str], notes: Notes) -> Found:
    if not transcripts:
        empty = without_reply(Rollout(dialogue_id="", rollout_id="", turns=()), trial.name, notes)
        return Found(empty, trial.name, trial, job=trial.parent)
    *others, longest = by_length = sorted(transcripts, key=lambda entry: len(entry.rollout.turns))
    by_step = {entry.file.relative_to(trial).parts[:2]: entry for entry in by_length if entry.file}
    keys = [("steps", name) for name in steps or sorted(key[-1] for key in by_step)]
    if parts := [by_step[key] for key in keys if key in by_step]:
        whole = reduce(_followed_by, (part.rollout for part in parts))
        return parts[0]._replace(rollout=whole, job=trial.parent)
    for other in others:
        notes.add("Further transcripts of a trial left out", other.place)
    return longest._replace(job=trial.parent)


def _followed_by(first: Rollout, second: Rollout) -> Rollout:
    seen = (*results_of(first.turns[-1].calls), *second.turns[0].observations)
    turns = (*first.turns, replace(second.turns[0], observations=seen), *second.turns[1:])
    return replace(first, turns=turns, closing=second.closing, usage=total_usage([first.usage, second.usage]))


def _as_trial(entry: Found, result: Mapping[str, Any], notes: Notes) -> Found:
    rewards = at(result, "verifier_result.rewards") or {"resolved": result.get("is_resolved")}
    metrics = {name: float(value) for name, value in rewards.items() if isinstance(value, int | float)}
    error = as_text(at(result, "exception_info.exception_type"))
    if result.get("reward_valid") is False:
        notes.add("Trials whose reward the harness calls invalid, and which count as ungraded", entry.place)
        metrics = {}
    elif is_outage({"error": error}) and not result.get("reward_valid"):
        metrics = without_outage(metrics, entry.place, notes)
    elif not metrics and error in _AGENTS_LIMITS:
        metrics = {"reward": 0.0}
    about = {"agent_name": at(result, "agent_info.name"), "exception": error}
    rollout = replace(
        entry.rollout,
        dialogue_id=as_text(result.get("task_name") or result["task_id"]),
        rollout_id=as_text(result["trial_name"]),
        source=as_text(at(result, "agent_info.model_info.name")) or entry.rollout.source,
        metrics=metrics,
        stop_reason=error,
        tags={**entry.rollout.tags, **{name: value for name, value in about.items() if value}},
    )
    return entry._replace(rollout=rollout, scope=BENCHMARK)


FORMAT = Format(recognizes, read, joins_files=True, messages=messages, layout=layout)
