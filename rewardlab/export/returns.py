"""Discounted returns and advantages, as tables and files."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.core.returns import discounted_returns, leave_one_out
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.formats.caspi import write_returns
from rewardlab.storage.reading import PathLike
from rewardlab.storage.writing import write, write_json_lines

FORMATS = ("parquet", "csv", "jsonl", "caspi")


def advantages(scores: Scores, *, gamma: float = 1.0) -> pd.DataFrame:
    """`scores.turns` with `discounted_return` and `advantage`.

    The baseline of a turn is the mean return, at that turn, of the dialogue's other rollouts.
    A reference rollout is no sample of the policy, so it is in nobody's baseline.
    """
    returns, gains = [], []
    for dialogue in scores.corpus:
        own = [discounted_returns(scores[rollout.key], gamma) for rollout in dialogue.rollouts]
        sampled = [g for g, r in zip(own, dialogue.rollouts, strict=True) if not r.is_reference]
        among_samples = iter(leave_one_out(sampled))
        returns += own
        gains += [
            leave_one_out([g, *sampled])[0] if rollout.is_reference else next(among_samples)
            for g, rollout in zip(own, dialogue.rollouts, strict=True)
        ]
    return scores.turns.assign(
        discounted_return=np.concatenate([[], *returns]), advantage=np.concatenate([[], *gains])
    )


def export_returns(
    scores: Scores,
    path: PathLike,
    *,
    gamma: float = 0.9,
    format: str | None = None,
    with_advantages: bool = False,
) -> Path:
    """Write `scores.turns` with `discounted_return`, and return the file's path.

    The format follows the suffix. With `format="caspi"`, `path` may be a folder. Parquet and JSON
    Lines are exact; in a CSV, text that a spreadsheet would run as a formula gets a leading `'`.
    """
    path = Path(path)
    format = format or ("caspi" if path.name.startswith("fn_Gs_") else path.suffix.lower()[1:])
    if format not in FORMATS:
        raise InputError(f"{path}: {unknown('export format', format, FORMATS)}")
    if format == "caspi":
        return write_returns(scores, path, gamma)
    table = advantages(scores, gamma=gamma)
    if not with_advantages:
        table = table.drop(columns="advantage")
    if format == "jsonl":
        write_json_lines(path, table.to_dict("records"))  # DataFrame.to_json would round
    elif format == "csv":
        write_csv(table, path)
    else:
        write(path, partial(table.to_parquet, index=False))
    return path


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """A CSV in which text stays text when a spreadsheet opens it."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky else cell

    write(
        path, partial(table.map(guarded).rename(columns=guarded).to_csv, index=False, lineterminator="\r\n")
    )
