"""A model's folder, in today's format and in earlier ones."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rewardlab.data import Scores, passes
from rewardlab.data.grades import Grader
from rewardlab.errors import InputError, unknown
from rewardlab.evaluation.calibration import Logistic, beats_chance, fit_platt
from rewardlab.files.reading import digest, read_json, without_folders
from rewardlab.files.writing import opened, save_folder, within_run
from rewardlab.reward.kinds import Features, Opening
from rewardlab.reward.model import RewardModel, TrainingRecord
from rewardlab.reward.options import config_class, family_of
from rewardlab.runs.functions import is_same_function
from rewardlab.runs.settings import checked

MODEL_FORMAT = 5


def save_model(model: RewardModel, folder: Path) -> None:
    members, files = family_of(model.kind).files(model.members)
    config = {k: without_folders(v) if isinstance(v, str) else v for k, v in asdict(model.config).items()}
    content = {"id": model.id, "kind": model.kind, "config": config, "members": members}
    save_folder(folder / "model.json", MODEL_FORMAT, content | {"record": asdict(model.record)}, files)


def load_model(opening: Opening) -> RewardModel:
    if opening.precision not in ("fp32", "bf16", "auto"):
        raise unknown("precision", opening.precision, ("fp32", "bf16", "auto"))
    folder = within_run(opening.folder, "model")
    with opened(folder / "model.json", MODEL_FORMAT) as stored:
        manifest = from_format_1(stored, folder) if stored["format"] == 1 else stored
        kind = manifest["kind"]
        config = checked(config_class(kind), current_settings(manifest["config"]))
        features = _same_function(opening.features, config.features, folder) if config.features else None
        opening = opening._replace(folder=folder, features=features)
        members = family_of(kind).load(config, manifest["members"], opening)
        record = TrainingRecord(**manifest["record"])
        calibrations = [Logistic(*pair) for pair in record.calibrations]
        record = replace(record, calibrations=calibrations, graders=[Grader(*one) for one in record.graders])
    if stored["format"] < 3:
        record = calibrated_by_run(record, len(members), folder.parent)
    return RewardModel(kind, config, members, record, stored_id=stored.get("id", ""))


def _same_function(given: Features | None, stored_id: str, folder: Path) -> Features:
    if given and is_same_function(given, stored_id):
        return given
    name = stored_id.rpartition("@")[0]
    raise InputError(
        f"{folder} was trained with the features function {name}"
        f"{', and the one given differs from it' if given else ''}. Pass it as it was, with "
        f"features={name} (in a command, features MODULE:{name}), or train again."
    )


def from_format_1(manifest: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 had only networks. Its folds shared a reader, which held the goals' start as text."""
    style = dict(manifest["style"])
    record = dict(manifest["experience"])
    config = manifest["config"]
    shared = style.pop("shared_goal")
    style |= {"version": manifest["input_version"], "shared_start": [len(shared), digest(shared)]}
    member = {name: manifest[name] for name in ("layout", "architecture")}
    members = [member | {"style": style, "tokenizer": "tokenizer.json"}] * (config["folds"] or 1)
    # It did not record which fields training had. These tokens exist only if a state met a goal.
    tokens = {token["content"] for token in read_json(folder / "tokenizer.json")["added_tokens"]}
    has_goals = style["values"] or tokens & {"[open]", "[offered]"}
    compared = tokens & {"[agrees]", "[lacks]", "[differs]"}
    has_states = has_goals if config["input"] == "published" else compared
    had = {"belief states": has_states, "structured goals": has_goals}
    had["dialogue acts"] = config["action"] == "act"
    record |= {"tasks": record.pop("dialogues"), "fields": [name for name in had if had[name]]}
    return {"kind": "neural", "config": config, "members": members, "record": record}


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
    is_useful = beats_chance(totals, outcomes, [scores.corpus.copies[name] for name, _ in keys])
    return replace(record, calibrations=[fit_platt(totals, outcomes)] * members, beats_chance=is_useful)


def current_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that only steered a kind of training that is gone."""
    settings = {name: value for name, value in stored.items() if name != "wording_penalty"}
    if "without" in settings:
        settings["without"] = [name for name in settings["without"] if name != "actions"]
    return settings
