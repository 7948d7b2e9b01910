"""WorkBench (Styles et al., 2024): its published runs as chat logs.

A run passes if it ends by itself, and its writes that took effect are the task's right ones. That rule is
ours: the paper's evaluator compares the state of the databases. The step labels come from the same rule.
"""

import ast
import csv
import gzip
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardlab.data.formats.chat import openai_call, openai_result
from rewardlab.data.formats.records import as_text
from rewardlab.data.tasks import hashed_fraction
from rewardlab.files.reading import read_text
from rewardlab.files.writing import write, write_json
from rewardlab.progress import progress_bar

_WRITES = re.compile(r"\w+\.(create|delete|update|send|forward|reply|add)_")
_TOOK_EFFECT = re.compile(r"\d+|plots/.*|.* successfully\.")  # a refused write changed nothing
_STOPPED = "Agent stopped due to"  # the harness's words, and not the agent's
_MAX_RESULT = 1500  # characters


def build_workbench(root: Path) -> Path:
    """From the downloaded files, write the logs, and a split that keeps each template in one part."""
    tasks = {
        (path.name.removesuffix("_queries_and_answers.csv"), row["query"]): row
        for path in sorted(root.glob("tasks/*.csv"))
        for row in _rows(path)
    }
    logs = []
    unreadable = 0
    for path in progress_bar(sorted(root.glob("results/*/*.csv")), desc="Converting", unit="file"):
        domain = path.parent.name
        setup = ":".join(path.name.split("_")[:2])
        for row in _rows(path):
            try:
                logs.append({"model": setup} | _log(row, tasks[domain, row["query"]], domain))
            except (SyntaxError, ValueError, KeyError):
                unreadable += 1
    print(f"Converted {len(logs):,} runs, and left out {unreadable:,} whose record is missing or unreadable.")
    split: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
    for task, template in sorted({(log["task_id"], log["template"]) for log in logs}):
        draw = hashed_fraction(template, 0)
        split["test" if draw < 0.2 else "valid" if draw < 0.35 else "train"].append(task)
    write_json(root / "workbench.split.json", split)
    text = "".join(json.dumps(log) + "\n" for log in logs)
    return write(root / "workbench.jsonl.gz", gzip.compress(text.encode(), mtime=0))


def _rows(path: Path) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.DictReader(io.StringIO(read_text(path), newline=""))


def _log(row: dict[str, str], task: dict[str, str], domain: str) -> dict[str, Any]:
    run = _literal(ast.parse(row["full_response"].strip(), mode="eval").body)
    needed = Counter(_right_call(text) for text in ast.literal_eval(task["answer"]))
    messages: list[dict[str, Any]] = [{"role": "user", "content": row["query"]}]
    labels = {}
    for number, (action, seen) in enumerate(run["intermediate_steps"]):
        given = action["tool_input"]
        name = action["tool"]
        arguments = given if isinstance(given, dict) else {"input": given}
        result = seen if isinstance(seen, str) else json.dumps(seen, default=str)
        labels[str(len(messages))] = 0
        if _WRITES.match(name) and _TOOK_EFFECT.fullmatch(result):
            key = _comparable(name, arguments)
            labels[str(len(messages))] = 1 if needed[key] > 0 else -1
            needed[key] = max(needed[key] - 1, 0)
        call = openai_call(f"c{number}", name, json.dumps(arguments))
        thought = action["log"].partition("Action:")[0].strip() or None
        messages.append({"role": "assistant", "content": thought, "tool_calls": [call]})
        messages.append(openai_result(call, result[:_MAX_RESULT]))
    if has_ended := not as_text(run["output"]).startswith(_STOPPED):
        messages.append({"role": "assistant", "content": as_text(run["output"])})
    return {
        "task_id": f"{domain}-{_short_hash(row['query'])}",
        "template": f"t-{_short_hash(task['base_template'])}",
        "success": int(has_ended and not needed.total() and -1 not in labels.values()),
        "step_labels": labels,
        "messages": messages,
    }


def _literal(node: ast.expr) -> Any:
    """A run is stored as Python prints it. It is parsed, and never executed."""
    if isinstance(node, ast.Call):
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        items = zip(node.keys, node.values, strict=True)
        return {_literal(key): _literal(value) for key, value in items if key}
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    return None if isinstance(node, ast.Name) else ast.literal_eval(node)


def _right_call(text: str) -> str:
    call = ast.parse(text.replace("\n", "\\n"), mode="eval").body
    return _comparable(text.partition(".func(")[0], _literal(call))


def _comparable(name: str, arguments: dict[str, Any]) -> str:
    texts = {key: as_text(value) for key, value in arguments.items() if value is not None}
    plain = {key: " ".join(text.replace("\\n", " ").lower().split()) for key, text in texts.items()}
    return json.dumps([name, plain], sort_keys=True)


def _short_hash(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:8]
