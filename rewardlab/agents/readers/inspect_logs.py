"""The logs of Inspect, the evaluation framework."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rewardlab.agents.readers import Entry, Format, Notes, Record
from rewardlab.data.formats.endings import total_usage, usage_of
from rewardlab.data.formats.records import FILE, SCOPE, as_list, as_text, at, is_number

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


def recognizes(values: Entry) -> object:
    scores = values.get("scores") if values.keys() >= {"epoch", "messages", "id"} else None
    each = scores.values() if isinstance(scores, dict) else [None]
    are_scores = all(isinstance(score, dict) and "value" in score for score in each)
    return at(values, "eval.task") or are_scores


def read(records: Iterable[Record], notes: Notes) -> Iterator[Record]:
    by_task: dict[object, list[_Sample]] = defaultdict(list)
    for place, log in records:
        for sample in as_list(log.get("samples")) if "eval" in log else [dict(log)]:
            where = f"{place}, sample {sample['id']}, epoch {sample['epoch']}"
            by_task[at(log, "eval.task")].append(_Sample(where, log, sample, _scores(sample)))
    for samples in by_task.values():
        yield from _of_task(samples, notes)


class _Sample(NamedTuple):
    place: str
    log: Mapping[str, Any]
    values: Entry
    scores: dict[tuple[str, str], Any]  # by scorer and name, since a scorer may give several


def _scores(sample: Entry) -> dict[tuple[str, str], Any]:
    scores = {}
    for scorer, score in (sample.get("scores") or {}).items():
        named = score["value"] if isinstance(score["value"], dict) else {scorer: score["value"]}
        for name, value in named.items():
            scores[scorer, name] = _GRADES.get(as_text(value), value)
    return scores


def _of_task(samples: Sequence[_Sample], notes: Notes) -> Iterator[Record]:
    """`score` is the first scorer's, always. The task's arguments count if they change its samples."""
    declared = [scorer["name"] for scorer in as_list(at(samples[0].log, "eval.scorers"))]
    keys = list(dict.fromkeys(key for sample in samples for key in sample.scores))
    keys.sort(key=lambda key: declared.index(key[0]) if key[0] in declared else len(declared))
    times = Counter(name for _, name in keys)
    names = {key: key[1] if times[key[1]] == 1 else "_".join(key) for key in keys}
    numeric = [key for key in keys if any(is_number(sample.scores.get(key)) for sample in samples)]
    asked = {(sample.values["id"], _input(sample.values)) for sample in samples}
    arguments_matter = len(asked) > len({name for name, _ in asked})

    for place, log, sample, scores in samples:
        given = {key: scores[key] for key in numeric if is_number(scores.get(key))}
        metrics = {"score": given[numeric[0]]} if numeric and numeric[0] in given else {}
        if len(numeric) > 1:
            metrics |= {names[key]: value for key, value in given.items()}
        if sample.get("invalidation"):
            notes.add("Samples that were invalidated, whose scores count as missing", sample["id"])
            metrics = {}
        scope = at(log, "eval.task")
        if arguments_matter and (arguments := at(log, "eval.task_args")):
            scope = f"{scope}({','.join(f'{name}={value}' for name, value in arguments.items())})"
        words = {names[key]: value for key, value in scores.items() if key not in numeric}
        usage = total_usage(map(usage_of, (sample.get("model_usage") or {}).values()))
        record = {
            FILE: log.get(FILE),
            SCOPE: scope,
            "dialogue_id": sample["id"],
            "rollout_id": sample["epoch"],
            "source": at(log, "eval.model"),
            "messages": _attached(sample.get("messages") or [], sample.get("attachments") or {}),
            "metrics": metrics,
            "stop_reason": (limit := at(sample, "limit.type")) and f"{limit} limit",
            "usage": usage._replace(seconds=sample.get("total_time"))._asdict(),
            "tags": (sample.get("metadata") or {}) | words,
            "error": at(sample, "error.message"),
        }
        yield Record(place, record)


def _input(sample: Entry) -> str:
    given = sample.get("input") or sample.get("messages") or []
    if isinstance(given, str):
        return given
    return as_text(next((message.get("content") for message in given if message.get("role") == "user"), ""))


def _attached(value: Any, attachments: Entry) -> Any:
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    return [_attached(item, attachments) for item in value] if isinstance(value, list) else value


FORMAT = Format(recognizes, read, joins_files=True)
