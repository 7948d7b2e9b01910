"""Discounted returns and advantages, as tables and files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.core.corpus import Rollout
from rewardlab.core.returns import Floats, advantages_from_values, discounted_returns, positive_returns
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, listing, unknown
from rewardlab.export.values import outcome_values
from rewardlab.storage.reading import PathLike
from rewardlab.storage.writing import write, write_csv, write_json, write_json_lines

FORMATS = ("parquet", "csv", "jsonl", "caspi")


def advantages(
    scores: Scores, *, gamma: float = 1.0, keep_outcome: bool = False, lam: float = 0.9
) -> pd.DataFrame:
    """`scores.turns` with `discounted_return` and `advantage`.

    The baseline of a turn is the mean return, at that turn, of the task's other rollouts, or for a
    task's only attempt, of the other tasks' rollouts. A reference is in nobody's baseline.

    With `keep_outcome`, the learned rewards only move credit: each rollout's `reward` adds up to its
    outcome. At `lam` = `gamma` = 1 the gradient is the outcome's own, and a lower `lam` has less variance.

    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: len(rollout.turns), rl.demo_corpus(dialogues=4), label="success")
    >>> table = rl.advantages(scores, keep_outcome=True)
    >>> totals = table.groupby(["dialogue_id", "rollout_id"])["reward"].sum()
    >>> sorted(set(totals.round(6).abs()))
    [0.0, 1.0]
    """
    if keep_outcome:
        values = outcome_values(scores)
        gains = [advantages_from_values(own, gamma, lam) for own in values]
        scores = _redistributed(scores, values)
    else:
        gains = _against_others(scores, gamma)
    return _with_returns(scores, gamma).assign(advantage=np.concatenate([[], *gains]))


def _with_returns(scores: Scores, gamma: float) -> pd.DataFrame:
    returns = (discounted_returns(rewards, gamma) for rewards in scores.rewards)
    return scores.turns.assign(discounted_return=np.concatenate([[], *returns]))


def _redistributed(scores: Scores, values: Sequence[Floats]) -> Scores:
    return replace(scores, rewards=[np.diff(own[1:], prepend=0) for own in values])


def _against_others(scores: Scores, gamma: float) -> list[Floats]:
    """Each rollout's returns, less the other samples' mean return at the same turn.

    One that has ended counts as 0.
    """

    def summed(one: Scores, rollouts: Sequence[Rollout]) -> tuple[Floats, int]:
        samples = [
            discounted_returns(one[rollout.key], gamma) for rollout in rollouts if not rollout.is_reference
        ]
        total = np.zeros(max(map(len, samples), default=0))
        for own in samples:
            total[: len(own)] += own
        return total, len(samples)

    whole = scores.selected_from or scores
    everyone, gains = cache(lambda: summed(whole, whole.corpus.rollouts)), []
    for dialogue in scores.corpus:
        group = summed(scores, dialogue.rollouts)
        for rollout in dialogue.rollouts:
            own, is_sample = discounted_returns(scores[rollout.key], gamma), not rollout.is_reference
            total, count = group if group[1] > is_sample else everyone()
            if count == is_sample:
                total, count = group[0] * np.nan, 2
                if is_sample:
                    raise InputError("An advantage needs other rollouts to compare with. Score at least two.")
            total = np.pad(
                total, (0, max(len(own) - len(total), 0)), constant_values=0 if len(total) else np.nan
            )
            gains.append(own - (total[: len(own)] - is_sample * own) / (count - is_sample))
    return gains


def export_returns(
    scores: Scores,
    path: PathLike,
    *,
    gamma: float = 0.9,
    format: str | None = None,
    with_advantages: bool = False,
    keep_outcome: bool = False,
    lam: float = 0.9,
) -> Path:
    """Write `scores.turns` with `discounted_return`, and return the file's path.

    The format follows the suffix. With `format="caspi"`, `path` may be a folder. Parquet and JSON
    Lines are exact; in a CSV, text that a spreadsheet would run as a formula gets a leading `'`.
    `keep_outcome` and `lam` are those of `advantages`.
    """
    path = Path(path)
    format = format or ("caspi" if path.name.startswith("fn_Gs_") else path.suffix.lower()[1:])
    if format not in FORMATS:
        raise InputError(f"{path}: {unknown('export format', format, FORMATS)}")
    if with_advantages and format != "caspi":
        table = advantages(scores, gamma=gamma, keep_outcome=keep_outcome, lam=lam)
    else:
        scores = _redistributed(scores, outcome_values(scores)) if keep_outcome else scores
        if format == "caspi":
            return _write_for_caspi(scores, path, gamma)
        table = _with_returns(scores, gamma)
    if format == "jsonl":
        return write_json_lines(path, table.to_dict("records"))  # DataFrame.to_json would round
    return write_csv(table, path) if format == "csv" else write(path, partial(table.to_parquet, index=False))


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
