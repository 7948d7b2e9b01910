"""tau2-bench: its results file, or its folder with a file for each simulation."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from rewardlab.agents.readers import Entry, Format, Notes, Record, without
from rewardlab.data.formats.assembly import Found
from rewardlab.data.formats.endings import never_said
from rewardlab.data.formats.folders import Layout
from rewardlab.data.formats.records import FILE, SCOPE, as_text, at
from rewardlab.files.reading import read_json

_BASES = ("DB", "COMMUNICATE", "ACTION", "ENV_ASSERTION", "NL_ASSERTION")


def recognizes(values: Entry) -> object:
    is_simulation = values.keys() >= {"reward_info", "messages", "task_id"}
    return is_simulation or values.keys() & {"simulations", "simulation_index"}


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    """In its folder form, `results.json` holds all but the simulations, which have a file each."""
    logs = list(records)
    headers = {Path(log[FILE]).parent: log for _, log in logs if "simulation_index" in log and log.get(FILE)}
    for place, log in logs:
        header = headers.get(Path(log.get(FILE) or "").parent.parent, log) if "messages" in log else log
        criteria = {task.get("id"): task.get("evaluation_criteria") for task in header.get("tasks") or ()}
        is_solo = at(header, "info.user_info.implementation") == "dummy_user"
        for number, run in enumerate([log] if "messages" in log else log.get("simulations") or (), 1):
            shared = {
                FILE: header.get(FILE),
                SCOPE: at(header, "info.environment_info.domain_name") or "tau2",
                "source": at(header, "info.agent_info.llm"),
                "goal": at(header, "info.environment_info.policy"),
                "reward": at(run, "reward_info.reward"),
            } | _grading(run.get("reward_info") or {}, criteria.get(run.get("task_id")) or {}, is_solo)
            logged = run.get("messages") or ()
            entries = [one for entry in logged for one in entry.get("tool_messages", [entry])]
            values = without(run, "info", "reward_info") | shared | {"messages": entries}
            yield Record(f"{place}, simulation {number}", values)


def _grading(info: Entry, criteria: Entry, is_solo: bool) -> Entry:
    """Only the check of the database sees every write. In solo mode, the agent also acts for the customer."""
    basis = info.get("reward_basis") or criteria.get("reward_basis") or _BASES
    actions = criteria.get("actions")
    return {
        "expected_actions": actions and [without(one, "requestor") if is_solo else one for one in actions],
        "failed_checks": list(_failed_checks(info, basis, is_solo)),
        "grades_writes": "DB" in basis and at(info, "reward_breakdown.DB") != 1,
    }


def _failed_checks(info: Entry, basis: Collection[str], is_solo: bool) -> Iterator[str]:
    """Of the parts that count for the reward. A missed action also explains a wrong state."""
    parts = info.get("reward_breakdown") or {}
    is_state_wrong = any(parts.get(name) == 0 for name in ("DB", "ENV_ASSERTION")) or not parts
    for check in info.get("action_checks") or ():
        action = check["action"]
        if check.get("action_match") is False:
            if action.get("requestor") == "user" and not is_solo and (is_state_wrong or "ACTION" in basis):
                yield f"the customer never made the expected {_call(action['name'], action)}"
            elif "ACTION" in basis and parts.get("ACTION") == 0:
                yield f"the required {_call(action['name'], action)} was not called as expected"
    for check in info.get("communicate_checks") or ():
        if "COMMUNICATE" in basis and check.get("met") is False:
            yield never_said(check["info"])
    for check in info.get("env_assertions") or ():
        if "ENV_ASSERTION" in basis and check.get("met") is False:
            assertion = check["env_assertion"]
            yield f"{_call(assertion['func_name'], assertion)} does not hold at the end"
    for check in info.get("nl_assertions") or ():
        if "NL_ASSERTION" in basis and check.get("met") is False:
            yield f"it was judged untrue that “{check['nl_assertion']}”"


def _call(name: str, entry: Entry) -> str:
    listed = ", ".join(f"{key}={as_text(value)}" for key, value in (entry.get("arguments") or {}).items())
    return f"`{name}({listed})`" if listed else f"`{name}`"


def layout(files: Sequence[Path], tops: Collection[Path]) -> Layout | None:
    results = (file for file in files if file.name.lower() == "results.json")
    folders = [file.parent for file in results if at(read_json(file), "simulation_index") is not None]

    def job_of(entry: Found) -> Path | None:
        return next((folder for folder in folders if entry.file and folder in entry.file.parents), entry.job)

    def placed(entries: Sequence[Found], notes: Notes) -> list[Found]:
        return [entry._replace(job=job_of(entry)) for entry in entries]

    return Layout(list(files), placed) if folders else None


FORMAT = Format(recognizes, read, joins_files=True, layout=layout)
