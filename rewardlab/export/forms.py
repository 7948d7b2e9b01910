"""Returns in the forms that TRL's and CASPI's trainers read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data import Scores, discounted_returns
from rewardlab.data.formats.chat import as_conversation
from rewardlab.data.returns import positive_returns
from rewardlab.errors import InputError, listing
from rewardlab.files.writing import write_json, write_json_lines

_MESSAGE_FIELDS = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name")


def write_for_trl(scores: Scores, table: pd.DataFrame, path: Path) -> Path:
    return write_json_lines(path, _rows_for_trl(scores, table))


def _rows_for_trl(scores: Scores, table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    columns = ["dialogue_id", "rollout_id", "turn", "reward", "discounted_return", "advantage"]
    rows = iter(table[columns].to_dict("records"))
    for rollout in scores.corpus.rollouts:
        prompt: list[dict[str, Any]] = []
        for logged in as_conversation(rollout):
            message = {name: logged[name] for name in _MESSAGE_FIELDS if name in logged}
            if message["role"] == "assistant":
                if not prompt or prompt[-1]["role"] not in ("user", "tool"):
                    prompt.append({"role": "user", "content": ""})  # or TRL continues the message before
                row = next(rows)
                yield {"prompt": list(prompt), "completion": [message], "label": row["advantage"] > 0, **row}
            prompt.append(message)


def write_for_caspi(scores: Scores, path: Path, gamma: float) -> Path:
    """The human turns' returns, never negative, since its trainer multiplies the likelihood loss by them.

    Given a folder, the file gets the name that its reader splits.
    """
    if lacking := [d.id for d in scores.corpus if not any(r.is_reference for r in d.rollouts)]:
        raise InputError(
            f"CASPI's file holds the human turns, and these dialogues have no reference rollout: "
            f"{listing(lacking, 3)}. Export as Parquet, CSV or JSON Lines instead."
        )
    if path.suffix != ".json":
        origin = scores.corpus.origin
        if origin.k is None:
            raise InputError(
                "These scores do not come from CASPI's reward reports, so K is unknown. "
                f"Give the file's whole name, such as {path / 'fn_Gs_10_0.0_resp_soft.json'}."
            )
        action = "act" if scores.training.action == "act" else "resp"
        path = path / f"fn_Gs_{origin.k}_{float(gamma)}_{action}_{origin.metric}.json"
    humans = [rollout for rollout in scores.corpus.rollouts if rollout.is_reference]
    returns = np.concatenate([discounted_returns(scores[rollout.key], gamma) for rollout in humans])
    entries = ({"G": weight, "gamma": float(gamma)} for weight in positive_returns(returns).tolist())
    return write_json(path, {r.dialogue_id: {str(n): next(entries) for n in r.turn_numbers} for r in humans})
