"""Opening models that an earlier release stored."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import digest, read_json
from rewardlab.data.labels import passes
from rewardlab.data.scores import Scores
from rewardlab.evaluation.calibration import beats_chance, fit_platt


def from_format_1(manifest: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 had only networks. Its folds shared a reader, which held the goals' start as text."""
    style = dict(manifest["style"])
    record = dict(manifest["experience"])
    config = manifest["config"]
    shared = style.pop("shared_goal")
    member = {
        "style": style
        | {"version": manifest["input_version"], "shared_start": [len(shared), digest(shared)]},
        "layout": manifest["layout"],
        "architecture": manifest["architecture"],
        "tokenizer": "tokenizer.json",
    }
    # It did not record which fields training had. These tokens exist only if a state met a goal.
    tokens = {token["content"] for token in read_json(folder / "tokenizer.json")["added_tokens"]}
    has_goals = bool(style["values"] or tokens & {"[open]", "[offered]"})
    has_states = (
        has_goals if config["input"] == "published" else bool(tokens & {"[agrees]", "[lacks]", "[differs]"})
    )
    had = {
        "belief states": has_states,
        "structured goals": has_goals,
        "dialogue acts": config["action"] == "act",
    }
    record |= {"tasks": record["dialogues"], "fields": [name for name in had if had[name]]}
    del record["dialogues"]
    return {
        "kind": "neural",
        "config": config,
        "members": [member] * (config["folds"] or 1),
        "record": record,
    }


def calibrated_by_run(record: Any, members: int, run: Path) -> Any:
    """Formats 1 and 2 stored no calibration, but the held-out scores of a run give one."""
    if not (run / "run.json").is_file() or not (run / "scores" / "scores.json").is_file():
        return record
    scores = Scores.load(run / "scores")
    passed = passes(scores.corpus, scores.label)
    keys = [key for key in passed if scores.part_of(key[0]) != "train"]
    if not keys:
        return record
    totals = [float(scores[key].sum()) for key in keys]
    outcomes = [passed[key] for key in keys]
    return replace(
        record,
        calibrations=[fit_platt(totals, outcomes)] * members,
        beats_chance=beats_chance(totals, outcomes, [scores.corpus.copies[name] for name, _ in keys]),
    )


def current_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that only steered a kind of training that is gone."""
    settings = {name: value for name, value in stored.items() if name != "wording_penalty"}
    if "without" in settings:
        settings["without"] = [name for name in settings["without"] if name != "actions"]
    return settings
