"""Discounted returns, as tables and files."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data.files.reading import PathLike
from rewardlab.data.files.writing import write, write_csv, write_json, write_json_lines
from rewardlab.data.formats.chat import as_conversation
from rewardlab.data.returns import (
    discounted_returns,
    positive_returns,
)
from rewardlab.data.scores import Scores, turn_table
from rewardlab.errors import InputError, listing, unknown
from rewardlab.export.advantages import advantages, paying, with_returns
from rewardlab.export.values import redistribution

FORMATS = ("parquet", "csv", "jsonl", "trl", "caspi")
_MESSAGE_FIELDS = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name")


def export_returns(
    scores: Scores,
    path: PathLike,
    *,
    gamma: float | None = None,
    format: str | None = None,
    with_advantages: bool = False,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
) -> Path:
    """Write each turn's reward and discounted return to a file, with its text unmasked.

    Parameters
    ----------
    scores : The rewards.
    path : The file. With `format="caspi"`, a folder will do.
    gamma : The discount. By default 0.9, or with advantages 1, as in `advantages`. CASPI's file name states
        it.
    format : "parquet", "csv", "jsonl", "trl" or "caspi"; by default the path's suffix. In a CSV, text that a
        spreadsheet would run as a formula gets a leading `'`. "trl" is JSON Lines with `prompt` and
        `completion` as messages, and a `label` that is true for a positive advantage.
    with_advantages : Whether to write the table of `advantages`.
    keep_outcome, lam : As in `advantages`. Plain returns keep the outcome only if `keep_outcome=True`.

    Returns
    -------
    The file's path.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: 1, rl.demo_corpus(dialogues=2))
    >>> rl.export_returns(scores, getfixture("tmp_path") / "returns.csv").name
    'returns.csv'
    """
    path = Path(path)
    if named := re.fullmatch(r"fn_Gs_\d+_([\d.]+)_\w+\.json", path.name):
        if gamma not in (None, float(named[1])):
            raise InputError(
                f"The name {path.name} says that γ is {named[1]}, and gamma is {gamma}. Change one of them."
            )
        gamma = float(named[1])
    if gamma is None:
        gamma = 1.0 if with_advantages else 0.9
    format = format or ("caspi" if path.name.startswith("fn_Gs_") else path.suffix.lower()[1:])
    if format not in FORMATS:
        raise InputError(f"{path}: {unknown('export format', format, FORMATS)}")
    if with_advantages and format == "caspi":
        raise InputError(
            "CASPI's trainer multiplies its likelihood loss by the file's numbers, so they cannot be "
            "advantages, which are often negative. Leave with_advantages out, or choose another format."
        )
    if lam != 1 and not with_advantages:
        raise InputError("lam has an effect only on advantages. Pass with_advantages=True, or leave lam out.")
    if with_advantages or format == "trl":
        keep_outcome = keep_outcome if with_advantages else bool(keep_outcome)
        table = advantages(scores, gamma=gamma, keep_outcome=keep_outcome, lam=lam)
    else:
        scores = paying(scores, redistribution(scores, True)) if keep_outcome else scores
        if format == "caspi":
            return _write_for_caspi(scores, path, gamma)
        table = with_returns(scores, gamma)
    if format == "trl":
        return write_json_lines(path, _for_trl(scores, table))
    table = table.assign(**turn_table(scores)[["user", "response"]])  # a trainer needs the text as it is
    if format == "jsonl":
        return write_json_lines(path, table.to_dict("records"))  # DataFrame.to_json would round
    return write_csv(table, path) if format == "csv" else write(path, partial(table.to_parquet, index=False))


def _for_trl(scores: Scores, table: pd.DataFrame) -> Iterator[dict[str, Any]]:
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


def _write_for_caspi(scores: Scores, path: Path, gamma: float) -> Path:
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
        if "k" not in origin:
            raise InputError(
                "These scores do not come from CASPI's reward reports, so K is unknown. "
                f"Give the file's whole name, such as {path / 'fn_Gs_10_0.0_resp_soft.json'}."
            )
        action = "act" if scores.training.action == "act" else "resp"
        path = path / f"fn_Gs_{origin['k']}_{float(gamma)}_{action}_{origin['metric']}.json"
    humans = [
        (rollout, discounted_returns(rewards, gamma))
        for rollout, rewards in scores.items()
        if rollout.is_reference
    ]
    weights = iter(positive_returns(np.concatenate([returns for _, returns in humans])).tolist())
    return write_json(
        path,
        {
            r.dialogue_id: {str(n): {"G": next(weights), "gamma": float(gamma)} for n in r.turn_numbers}
            for r, _ in humans
        },
    )
