"""A folder of scores: two Parquet tables, which hold the corpus too, and a manifest."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Call, Corpus, Provenance, Rollout, Scores, Turn, Usage
from rewardlab.data.formats.native import from_stored, stated_fields
from rewardlab.data.origin import Origin
from rewardlab.data.scores import turn_table
from rewardlab.errors import InputError
from rewardlab.files.reading import read_json
from rewardlab.files.writing import opened, save_folder, within_run

SCORES_FORMAT = 4
_ROLLOUT_COLUMNS = ("dialogue_id", "rollout_id", "source", "is_reference")


def save_scores(scores: Scores, folder: Path) -> None:
    corpus = scores.corpus
    evidence = (scores.evidence.get(rollout.key, rewards * np.nan) for rollout, rewards in scores.items())
    turns = turn_table(scores).assign(
        evidence=np.concatenate([[], *evidence]),
        details=[_details(turn, "user", "response") for rollout in corpus.rollouts for turn in rollout.turns],
    )
    rollouts = scores.rollouts.assign(
        _details=[_details(rollout, *_ROLLOUT_COLUMNS, "turns", "metrics") for rollout in corpus.rollouts],
        _turns=[len(rollout.turns) for rollout in corpus.rollouts],
    )
    content = {
        "name": scores.name,
        "label": scores.label,
        "notes": scores.notes,
        "training": asdict(scores.training),
        "lowered_by": [[*key, parts] for key, parts in scores.lowered_by.items()],
        "metrics": corpus.metrics,
        "corpus": {"notes": corpus.notes, "origin": corpus.origin.as_json()},
    }
    tables = {"turns": turns, "rollouts": rollouts}
    files = {f"{name}.parquet": table.to_parquet(index=False) for name, table in tables.items()}
    save_folder(folder / "scores.json", SCORES_FORMAT, content, files)


def load_scores(given: Path) -> Scores:
    """From their own folder, or from a run's."""
    folder = given / "scores" if (given / "scores" / "scores.json").is_file() else within_run(given, "scores")
    with opened(folder / "scores.json", SCORES_FORMAT) as manifest:
        training = Provenance(**manifest["training"])
        model = given / "model" / "model.json"
        if model.is_file() and read_json(model).get("id") != training.model_id:
            raise InputError(f"{folder} comes from another model than {model.parent}. Score again.")
        turns, rollouts = (pd.read_parquet(folder / f"{name}.parquet") for name in ("turns", "rollouts"))
        corpus = Corpus.from_rollouts(
            map(from_stored, _rollouts(turns, rollouts, manifest["metrics"])),
            notes=manifest["corpus"]["notes"],
            origin=Origin.from_json(manifest["corpus"]["origin"]),
        )
        keys = [rollout.key for rollout in corpus.rollouts]
        by_turn = turns.reindex(columns=["reward", "evidence"])  # format 1 has no evidence
        ends = rollouts["_turns"].cumsum()
        rewards, evidence = (np.split(by_turn[name].to_numpy(), ends)[:-1] for name in by_turn)
        probabilities = rollouts["pass_probability"] if manifest["format"] > 2 else ()
        return Scores(
            corpus,
            rewards,
            name=manifest["name"],
            label=manifest["label"],
            training=training,
            notes=tuple(manifest["notes"]),
            pass_probability={key: p for key, p in zip(keys, probabilities, strict=False) if pd.notna(p)},
            evidence={key: part for key, part in zip(keys, evidence, strict=True) if not np.isnan(part[0])},
            lowered_by={(task, name): parts for task, name, parts in manifest.get("lowered_by", ())},
        )


def _details(value: Turn | Rollout, *columns: str) -> str:
    """The fields that have no column of their own."""
    details = {name: item for name, item in stated_fields(value).items() if name not in columns}
    return json.dumps(details, ensure_ascii=False)


def _rollouts(turn_table: pd.DataFrame, table: pd.DataFrame, metrics: Sequence[str]) -> Iterator[Rollout]:
    details = cache(_read_details)
    columns = (turn_table[c].tolist() for c in ("user", "response", "details"))
    rows = zip(*columns, strict=True)
    turns = (Turn(user=user, response=said, **details(rest)) for user, said, rest in rows)
    for row in table.to_dict("records"):
        yield Rollout(
            **{name: row[name] for name in _ROLLOUT_COLUMNS},
            **details(row["_details"]),
            turns=tuple(islice(turns, row["_turns"])),
            metrics={name: row[name] for name in metrics if pd.notna(row[name])},
        )


def _read_details(text: str) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(text)
    for name in details.keys() & {"domains", "failed_checks"}:
        details[name] = tuple(details[name])
    if "usage" in details:
        details["usage"] = Usage(**details["usage"])
    for name in details.keys() & {"calls", "expected"}:
        details[name] = tuple(Call(**call) for call in details[name])
    return details
