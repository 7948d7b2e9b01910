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

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.scores import Provenance, Scores, turn_table
from rewardlab.core.turns import Call, Turn
from rewardlab.errors import InputError
from rewardlab.formats.chat import from_stored
from rewardlab.formats.native import stated_fields
from rewardlab.storage.manifests import opened, save_folder, within_run
from rewardlab.storage.reading import read_json

SCORES_FORMAT = 4
_ROLLOUT_COLUMNS = ("dialogue_id", "rollout_id", "source", "is_reference")


def save_scores(scores: Scores, folder: Path) -> None:
    rollouts = scores.corpus.rollouts
    evidence = (scores.evidence.get(r.key, rewards * np.nan) for r, rewards in scores.items())
    tables = {
        "turns.parquet": turn_table(scores).assign(
            evidence=np.concatenate([[], *evidence]),
            details=[_details(turn, "user", "response") for rollout in rollouts for turn in rollout.turns],
        ),
        "rollouts.parquet": scores.rollouts.assign(
            _details=[_details(rollout, *_ROLLOUT_COLUMNS, "turns", "metrics") for rollout in rollouts],
            _turns=[len(rewards) for rewards in scores.rewards],
        ),
    }
    content = {
        "name": scores.name,
        "label": scores.label,
        "notes": scores.notes,
        "metrics": scores.corpus.metrics,
        "corpus": {"notes": scores.corpus.notes, "origin": scores.corpus.origin},
        "training": asdict(scores.training),
    }
    files = {name: table.to_parquet(index=False) for name, table in tables.items()}
    save_folder(folder / "scores.json", SCORES_FORMAT, content, files)


def load_scores(folder: Path) -> Scores:
    model = folder / "model" / "model.json"
    folder = (
        folder / "scores" if (folder / "scores" / "scores.json").is_file() else within_run(folder, "scores")
    )
    with opened(folder / "scores.json", SCORES_FORMAT) as manifest:
        training = Provenance(**manifest["training"])
        if model.is_file() and read_json(model).get("id") != training.model_id:
            raise InputError(f"{folder} comes from another model than {model.parent}. Score again.")
        turns, rollouts = (pd.read_parquet(folder / f"{name}.parquet") for name in ("turns", "rollouts"))
        stored = _rollouts(turns, rollouts, manifest["metrics"])
        corpus = Corpus.from_rollouts(map(from_stored, stored), **manifest["corpus"])
        keys = [rollout.key for rollout in corpus.rollouts]
        by_turn = turns.reindex(columns=["reward", "evidence"])
        rewards, evidence = (
            np.split(by_turn[name].to_numpy(), rollouts["_turns"].cumsum())[:-1] for name in by_turn
        )
        probabilities = rollouts["pass_probability"] if manifest["format"] > 2 else ()
        return Scores(
            corpus,
            rewards,
            manifest["name"],
            manifest["label"],
            training,
            tuple(manifest["notes"]),
            pass_probability={key: p for key, p in zip(keys, probabilities, strict=False) if pd.notna(p)},
            evidence={
                key: of_rollout
                for key, of_rollout in zip(keys, evidence, strict=True)
                if not np.isnan(of_rollout[0])
            },
        )


def _details(value: Turn | Rollout, *columns: str) -> str:
    """The fields that have no column of their own."""
    details = {name: item for name, item in stated_fields(value).items() if name not in columns}
    return json.dumps(details, ensure_ascii=False)


def _rollouts(turn_table: pd.DataFrame, table: pd.DataFrame, metrics: Sequence[str]) -> Iterator[Rollout]:
    details = cache(_read_details)
    columns = (turn_table[c].tolist() for c in ("user", "response", "details"))
    turns = (
        Turn(user=user, response=said, **details(rest)) for user, said, rest in zip(*columns, strict=True)
    )
    for row in table.to_dict("records"):
        yield Rollout(
            **{name: row[name] for name in _ROLLOUT_COLUMNS},
            **details(row["_details"]),
            turns=tuple(islice(turns, row["_turns"])),
            metrics={name: row[name] for name in metrics if pd.notna(row[name])},
        )


def _read_details(text: str) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(text)
    if "domains" in details:
        details["domains"] = tuple(details["domains"])
    for name in details.keys() & {"calls", "expected"}:
        details[name] = tuple(Call(**call) for call in details[name])
    return details
