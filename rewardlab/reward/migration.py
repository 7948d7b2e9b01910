"""Opening models that an earlier release stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardlab.data.files.reading import digest, read_json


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
